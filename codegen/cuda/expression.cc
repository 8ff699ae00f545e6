#include "codegen/cuda/expression.h"

#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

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

Expression float_literal(ir::Bits bits, DType dtype) {
  const bool single = dtype == DType::kF32;
  const double value = ir::to_double(bits, dtype);
  const int sort = single ? std::fpclassify(static_cast<float>(value)) : std::fpclassify(value);
  if (sort != FP_NORMAL && sort != FP_ZERO) {
    return {absl::StrFormat("%s(%#x /* %g */)", single ? "__uint_as_float" : "__longlong_as_double",
                            bits, value),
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

Expression maths(const std::string& function, Operands operands) {
  const DType dtype = operands[0].dtype;
  return call(cuda_maths_name(function, dtype), operands, dtype);
}

Expression convert(const Expression& value, DType to, CudaHelpers& helpers) {
  const DType from = value.dtype;
  if (ir::is_half(from)) return call(helpers.half_to_float(from), {value}, to);
  if (ir::is_half(to)) return call(helpers.float_to_half(to), {value}, to);
  if (ir::is_float(from) && ir::is_integer(to))
    return call(helpers.saturate(from, to), {value}, to);
  return c_cast(value, to, helpers);
}

Expression bitcast(const Expression& value, DType to, CudaHelpers& helpers) {
  const DType from = value.dtype;
  if (from == to) return value;
  if (from == DType::kF32) {
    return call(to == DType::kI32 ? "__float_as_int" : "__float_as_uint", {value}, to);
  }
  if (to == DType::kF32) {
    return call(from == DType::kI32 ? "__int_as_float" : "__uint_as_float", {value}, to);
  }
  if (to == DType::kF64) return call("__longlong_as_double", {value}, to);
  if (from != DType::kF64) return c_cast(value, to, helpers);
  const Expression bits = call("__double_as_longlong", {value}, DType::kI64);
  return to == DType::kI64 ? bits : c_cast(bits, to, helpers);
}

// The operations that can overflow. C++ wraps only unsigned types that are at least as wide as int,
// and one such operand converts the other.
Expression wrapping(const ir::Instruction& instruction, Operands operands, CudaHelpers& helpers) {
  const DType dtype = instruction.dtype;
  const DType wraps = ir::byte_size(dtype) == 8 ? DType::kU64 : DType::kU32;
  const bool direct = ir::is_float(dtype) || dtype == wraps ||
                      (instruction.no_wrap && instruction.op != Op::kShiftLeft);
  const Expression a = direct ? operands[0] : c_cast(operands[0], wraps, helpers);
  Expression result;
  switch (instruction.op) {
    case Op::kNegate:
      result = prefix("-", a);
      break;
    case Op::kShiftLeft:
      result = bitwise(a, "<<", operands[1]);
      break;
    case Op::kMultiply:
      result = infix(a, "*", operands[1], Precedence::kProduct, dtype);
      break;
    default:
      result =
          infix(a, instruction.op == Op::kAdd ? "+" : "-", operands[1], Precedence::kSum, dtype);
  }
  return direct ? result : c_cast(result, dtype, helpers);
}

Expression elementwise(const ir::Instruction& instruction, Operands operands,
                       CudaHelpers& helpers) {
  const Op op = instruction.op;
  const DType dtype = instruction.dtype;
  const Expression& a = operands.front();
  const Expression& b = operands.back();
  const bool logical = dtype == DType::kBool;
  switch (op) {
    case Op::kCast:
      return convert(a, dtype, helpers);
    case Op::kBitcast:
      return bitcast(a, dtype, helpers);
    case Op::kNegate:
    case Op::kAdd:
    case Op::kSubtract:
    case Op::kMultiply:
    case Op::kShiftLeft:
      return wrapping(instruction, operands, helpers);
    case Op::kAbs:
      if (ir::is_float(dtype)) return maths("fabs", operands);
      return ir::is_signed_integer(dtype) ? call(helpers.wrapping_abs(dtype), operands, dtype) : a;
    case Op::kNot:
      if (logical) return prefix("!", a);
      return ir::byte_size(dtype) < 4 ? c_cast(prefix("~", a), dtype, helpers) : prefix("~", a);
    case Op::kRound:
      return maths("rint", operands);
    case Op::kDivide:
      return infix(a, "/", b, Precedence::kProduct, dtype);
    case Op::kMaximum:
    case Op::kMinimum:
      if (ir::is_float(dtype)) return call(helpers.float_extreme(op, dtype), operands, dtype);
      return call(op == Op::kMaximum ? "max" : "min", operands, dtype);
    case Op::kAnd:
      return logical ? infix(a, "&&", b, Precedence::kAnd, dtype) : bitwise(a, "&", b);
    case Op::kOr:
      if (!logical) return bitwise(a, "|", b);
      return {StrCat(a.within(Precedence::kComparison), " || ", b.within(Precedence::kComparison)),
              dtype, Precedence::kLoose};
    case Op::kXor:
      return bitwise(a, logical ? "!=" : "^", b);
    case Op::kShiftRight:
      return bitwise(a, ">>", b);
    case Op::kEqual:
      return infix(a, "==", b, Precedence::kComparison, dtype);
    case Op::kNotEqual:
      return infix(a, "!=", b, Precedence::kComparison, dtype);
    case Op::kLess:
      return infix(a, "<", b, Precedence::kComparison, dtype);
    case Op::kLessEqual:
      return infix(a, "<=", b, Precedence::kComparison, dtype);
    case Op::kSelect:
      return {StrCat(a.within(Precedence::kAnd), " ? ", operands[1].within(Precedence::kAnd), " : ",
                     b.within(Precedence::kAnd)),
              dtype, Precedence::kLoose};
    default:
      if (stays_out_of_line(op)) return call(helpers.out_of_line(op, dtype), operands, dtype);
      return maths(std::string(ir::name(op)), operands);
  }
}

Expression shuffle(const char* function, const ir::Instruction& instruction,
                   const Expression& value, CudaHelpers& helpers) {
  const DType dtype = instruction.dtype;
  const Expression result =
      call(function, {{"~0u"}, value, literal(instruction.immediate, DType::kI32)}, dtype);
  return ir::byte_size(dtype) < 4 ? c_cast(result, dtype, helpers) : result;
}

}  // namespace

Expression literal(ir::Bits bits, DType dtype) {
  bits &= ~ir::Bits{0} >> (64 - 8 * ir::byte_size(dtype));
  if (dtype == DType::kBool) return {bits != 0 ? "true" : "false", dtype};
  if (ir::is_half(dtype)) {
    return {absl::StrFormat("%#x /* %g */", bits, ir::to_double(bits, dtype)), dtype};
  }
  if (ir::is_float(dtype)) return float_literal(bits, dtype);
  const char* length = ir::byte_size(dtype) == 8 ? "ll" : "";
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

Expression c_cast(const Expression& operand, DType dtype, CudaHelpers& helpers) {
  return {StrCat("(", helpers.type(dtype), ")", operand.within(Precedence::kUnary)), dtype,
          Precedence::kUnary};
}

Expression call(const std::string& function, Operands arguments, DType result) {
  const auto append = [](std::string* text, const Expression& e) { *text += e.text; };
  return {StrCat(function, "(", absl::StrJoin(arguments, ", ", append), ")"), result};
}

Expression compute(const ir::Instruction& instruction, Operands operands, CudaHelpers& helpers) {
  const DType dtype = instruction.dtype;
  switch (instruction.code) {
    case Code::kFma:
      return maths("fma", operands);
    case Code::kRoughExp2:
    case Code::kRoughReciprocal:
      return call(helpers.rough(instruction.code), operands, dtype);
    case Code::kMulHigh:
      return call(dtype == DType::kU32 ? "__umulhi" : "__umul64hi", operands, dtype);
    case Code::kQuotient:
      return infix(operands[0], "/", operands[1], Precedence::kProduct, dtype);
    case Code::kModulo:
      if (ir::is_float(dtype)) return maths("fmod", operands);
      return infix(operands[0], "%", operands[1], Precedence::kProduct, dtype);
    case Code::kShuffleXor:
      return shuffle("__shfl_xor_sync", instruction, operands[0], helpers);
    case Code::kShuffleUp:
      return shuffle("__shfl_up_sync", instruction, operands[0], helpers);
    case Code::kShuffleFrom:
      return shuffle("__shfl_sync", instruction, operands[0], helpers);
    default:
      if (instruction.op == Op::kCustom) {
        return call(helpers.custom(instruction.immediate), operands, dtype);
      }
      return elementwise(instruction, operands, helpers);
  }
}

}  // namespace braze::codegen
