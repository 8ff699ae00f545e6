#include "codegen/c/expression.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

using absl::StrCat;
using ir::Code;
using ir::DType;
using ir::Op;
using Operands = absl::Span<const Expression>;

Expression number(const std::string& text, DType dtype) {
  return {text, dtype, text[0] == '-' ? Precedence::kUnary : Precedence::kPrimary};
}

Expression float_literal(ir::Bits bits, DType dtype, const Dialect& dialect) {
  const bool single = dtype == DType::kF32;
  const double value = ir::to_double(bits, dtype);
  const int sort = single ? std::fpclassify(static_cast<float>(value)) : std::fpclassify(value);
  if (sort != FP_NORMAL && sort != FP_ZERO) {
    const char* suffix = single || bits >> 32 != 0 ? "" : dialect.suffix_of_64_bits();
    return {
        absl::StrFormat("%s(%#x%s /* %g */)", dialect.float_from_bits(dtype), bits, suffix, value),
        dtype};
  }
  // The shortest digits that read back as the same bits.
  std::array<char, 32> digits{};
  std::string text(digits.begin(),
                   single
                       ? std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr
                       : std::to_chars(digits.begin(), digits.end(), value).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return number(single ? text + "f" : text, dtype);
}

Expression infix(const Expression& a, const char* symbol, const Expression& b,
                 Precedence precedence, DType result) {
  const auto tighter = static_cast<Precedence>(static_cast<int>(precedence) - 1);
  const bool chains = precedence != Precedence::kComparison;
  return {StrCat(a.within(chains ? precedence : tighter), " ", symbol, " ", b.within(tighter)),
          result, precedence};
}

Expression bitwise(const Expression& a, const char* symbol, const Expression& b) {
  return {StrCat(a.within(Precedence::kUnary), " ", symbol, " ", b.within(Precedence::kUnary)),
          a.dtype, Precedence::kLoose};
}

Expression prefix(const char* symbol, const Expression& operand) {
  const Precedence limit = operand.text[0] == '-' ? Precedence::kPrimary : Precedence::kUnary;
  return {StrCat(symbol, operand.within(limit)), operand.dtype, Precedence::kUnary};
}

Expression convert(const ir::Instruction& cast, const Expression& value, Dialect& dialect) {
  const DType from = value.dtype;
  const DType to = cast.dtype;
  const bool is_plain =
      !ir::is_half(from) && to != DType::kF16 && !(ir::is_float(from) && ir::is_integer(to));
  return is_plain ? c_cast(value, to, dialect) : dialect.built_in(cast, {value});
}

Expression bitcast(const ir::Instruction& cast, const Expression& value, Dialect& dialect) {
  const DType from = value.dtype;
  const DType to = cast.dtype;
  // A narrow float is held as its bits.
  const auto held = [](DType dtype) {
    return ir::is_narrow_float(dtype) ? ir::unsigned_dtype(ir::byte_size(dtype)) : dtype;
  };
  if (held(from) == held(to)) return {value.text, to, value.precedence};
  return ir::is_wide_float(from) || ir::is_wide_float(to) ? dialect.built_in(cast, {value})
                                                          : c_cast(value, to, dialect);
}

Expression wrapping_abs(const Expression& value, Dialect& dialect) {
  const DType dtype = value.dtype;
  const std::string type = dialect.type(dtype);
  const std::string wraps = dialect.type(dtype == DType::kI64 ? DType::kU64 : DType::kU32);
  return call(dialect.define(type, StrCat("abs_", std::string(ir::name(dtype))),
                             StrCat("(", type, " x) { return x < 0 ? -(", wraps, ")x : x; }")),
              {value}, dtype);
}

// The operations that can overflow. C wraps only unsigned types that are at least as wide as int,
// and one such operand converts the other.
Expression wrapping(const ir::Instruction& instruction, Operands operands, Dialect& dialect) {
  const DType dtype = instruction.dtype;
  const DType wraps = ir::byte_size(dtype) == 8 ? DType::kU64 : DType::kU32;
  const bool direct = ir::is_float(dtype) || dtype == wraps ||
                      (instruction.no_wrap && instruction.op != Op::kShiftLeft);
  const Expression a = direct ? operands[0] : c_cast(operands[0], wraps, dialect);
  const Op op = instruction.op;
  const Expression& b = operands.back();
  const Expression result = op == Op::kNegate      ? prefix("-", a)
                            : op == Op::kShiftLeft ? bitwise(a, "<<", b)
                            : op == Op::kMultiply
                                ? infix(a, "*", b, Precedence::kProduct, dtype)
                                : infix(a, op == Op::kAdd ? "+" : "-", b, Precedence::kSum, dtype);
  return direct ? result : c_cast(result, dtype, dialect);
}

Expression elementwise(const ir::Instruction& instruction, Operands operands, Dialect& dialect) {
  const Op op = instruction.op;
  const DType dtype = instruction.dtype;
  const Expression& a = operands.front();
  const Expression& b = operands.back();
  const bool logical = dtype == DType::kBool;
  switch (ir::as_elementwise(op)) {
    case ir::ElementwiseOp::kCast:
      return convert(instruction, a, dialect);
    case ir::ElementwiseOp::kBitcast:
      return bitcast(instruction, a, dialect);
    case ir::ElementwiseOp::kNegate:
    case ir::ElementwiseOp::kAdd:
    case ir::ElementwiseOp::kSubtract:
    case ir::ElementwiseOp::kMultiply:
    case ir::ElementwiseOp::kShiftLeft:
      return wrapping(instruction, operands, dialect);
    case ir::ElementwiseOp::kAbs:
      if (ir::is_float(dtype)) return dialect.built_in(instruction, operands);
      return ir::is_signed_integer(dtype) ? wrapping_abs(a, dialect) : a;
    case ir::ElementwiseOp::kNot:
      if (logical) return prefix("!", a);
      return ir::byte_size(dtype) < 4 ? c_cast(prefix("~", a), dtype, dialect) : prefix("~", a);

    case ir::ElementwiseOp::kDivide:
      return infix(a, "/", b, Precedence::kProduct, dtype);
    case ir::ElementwiseOp::kAnd:
      return logical ? infix(a, "&&", b, Precedence::kAnd, dtype) : bitwise(a, "&", b);
    case ir::ElementwiseOp::kOr:
      if (!logical) return bitwise(a, "|", b);
      return {StrCat(a.within(Precedence::kComparison), " || ", b.within(Precedence::kComparison)),
              dtype, Precedence::kLoose};
    case ir::ElementwiseOp::kXor:
      return bitwise(a, logical ? "!=" : "^", b);
    case ir::ElementwiseOp::kShiftRight:
      return bitwise(a, ">>", b);
    case ir::ElementwiseOp::kEqual:
      return infix(a, "==", b, Precedence::kComparison, dtype);
    case ir::ElementwiseOp::kNotEqual:
      return infix(a, "!=", b, Precedence::kComparison, dtype);
    case ir::ElementwiseOp::kLess:
      return infix(a, "<", b, Precedence::kComparison, dtype);
    case ir::ElementwiseOp::kLessEqual:
      return infix(a, "<=", b, Precedence::kComparison, dtype);
    case ir::ElementwiseOp::kSelect:
      return {StrCat(a.within(Precedence::kAnd), " ? ", operands[1].within(Precedence::kAnd), " : ",
                     b.within(Precedence::kAnd)),
              dtype, Precedence::kLoose};
    case ir::ElementwiseOp::kFloor:
    case ir::ElementwiseOp::kCeil:
    case ir::ElementwiseOp::kTrunc:
    case ir::ElementwiseOp::kRound:
    case ir::ElementwiseOp::kSqrt:
    case ir::ElementwiseOp::kCopySign:
    case ir::ElementwiseOp::kMaths:
    case ir::ElementwiseOp::kMaximum:
    case ir::ElementwiseOp::kMinimum:
    case ir::ElementwiseOp::kCustom:
      return dialect.built_in(instruction, operands);
    case ir::ElementwiseOp::kOfParts:
    case ir::ElementwiseOp::kTurns:
    case ir::ElementwiseOp::kSign:
    case ir::ElementwiseOp::kFloorDivide:
    case ir::ElementwiseOp::kRemainder:
      break;  // lowering expands these
  }
  support::unreachable();
}

void add_once(std::vector<std::string>& list, const std::string& text) {
  if (std::ranges::find(list, text) == list.end()) list.push_back(text);
}

}  // namespace

Words Words::of(const ir::Instruction& access) {
  const DType dtype = access.dtype;
  return {.dtype = ir::is_narrow_float(dtype) ? ir::unsigned_dtype(ir::byte_size(dtype)) : dtype,
          .count = access.width};
}

std::string Dialect::define(const std::string& result, const std::string& name,
                            const std::string& rest) {
  declare_function(StrCat(inline_qualifiers_, " ", result, " ", name, rest, "\n"));
  return name;
}

void Dialect::declare_type(const std::string& text) { add_once(types_, text); }
void Dialect::declare_function(const std::string& text) { add_once(functions_, text); }

std::string Dialect::declarations() const {
  std::string text = absl::StrJoin(types_, "");
  if (!text.empty()) text += '\n';
  for (const std::string& function : functions_) absl::StrAppend(&text, function, "\n");
  return text;
}

bool is_maths_function(const std::string& name) {
  return !name.empty() && std::ranges::count(ir::kOps, name, &ir::OpInfo::maths_function) > 0;
}

Expression literal(ir::Bits bits, DType dtype, const Dialect& dialect) {
  bits &= ~ir::Bits{0} >> (64 - 8 * ir::byte_size(dtype));
  if (dtype == DType::kBool) return {bits != 0 ? "true" : "false", dtype};
  if (ir::is_narrow_float(dtype)) {
    return {absl::StrFormat("%#x /* %g */", bits, ir::to_double(bits, dtype)), dtype};
  }
  if (ir::is_float(dtype)) return float_literal(bits, dtype, dialect);
  const char* length = ir::byte_size(dtype) == 8 ? dialect.suffix_of_64_bits() : "";
  if (dtype == DType::kU32 || dtype == DType::kU64) {
    // Large unsigned constants are masks and multipliers.
    return {bits > 0xffff ? absl::StrFormat("%#xu%s", bits, length) : StrCat(bits, "u", length),
            dtype};
  }
  const int64_t value = ir::to_int(bits, dtype);
  // The most negative number has no literal of its own type.
  if (ir::byte_size(dtype) >= 4 && bits == ir::lowest(dtype)) {
    return {StrCat(value + 1, length, " - 1"), dtype, Precedence::kSum};
  }
  return number(StrCat(value, length), dtype);
}

Expression c_cast(const Expression& operand, DType dtype, Dialect& dialect) {
  return {StrCat("(", dialect.type(dtype), ")", operand.within(Precedence::kUnary)), dtype,
          Precedence::kUnary};
}

Expression call(const std::string& function, Operands arguments, DType result) {
  const auto append = [](std::string* text, const Expression& e) { *text += e.text; };
  return {StrCat(function, "(", absl::StrJoin(arguments, ", ", append), ")"), result};
}

Expression compute(const ir::Instruction& instruction, Operands operands, Dialect& dialect) {
  const Code code = instruction.code;
  const DType dtype = instruction.dtype;
  if (code == Code::kCompute) return elementwise(instruction, operands, dialect);
  if (code == Code::kQuotient || (code == Code::kModulo && !ir::is_float(dtype))) {
    return infix(operands[0], code == Code::kQuotient ? "/" : "%", operands[1],
                 Precedence::kProduct, dtype);
  }
  return dialect.built_in(instruction, operands);
}

}  // namespace braze::codegen
