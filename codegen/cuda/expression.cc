#include "codegen/cuda/expression.h"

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
  if (to == DType::kF16) return call(helpers.float_to_f16(), {value}, to);
  if (ir::is_float(from) && ir::is_integer(to))
    return call(helpers.saturate(from, to), {value}, to);
  return c_cast(value, to, helpers);
}

Expression bitcast(const Expression& value, DType to, CudaHelpers& helpers) {
  const DType from = value.dtype;
  // A narrow float is held as its bits.
  const auto held = [](DType dtype) {
    return ir::is_narrow_float(dtype) ? ir::unsigned_dtype(ir::byte_size(dtype)) : dtype;
  };
  if (held(from) == held(to)) {
    return {value.text, to, value.precedence};
  }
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
  const Op op = instruction.op;
  const Expression& b = operands.back();
  const Expression result = op == Op::kNegate      ? prefix("-", a)
                            : op == Op::kShiftLeft ? bitwise(a, "<<", b)
                            : op == Op::kMultiply
                                ? infix(a, "*", b, Precedence::kProduct, dtype)
                                : infix(a, op == Op::kAdd ? "+" : "-", b, Precedence::kSum, dtype);
  return direct ? result : c_cast(result, dtype, helpers);
}

Expression elementwise(const ir::Instruction& instruction, Operands operands,
                       CudaHelpers& helpers) {
  const Op op = instruction.op;
  const DType dtype = instruction.dtype;
  const Expression& a = operands.front();
  const Expression& b = operands.back();
  const bool logical = dtype == DType::kBool;
  const std::string function(ir::info(op).maths_function);
  switch (ir::as_elementwise(op)) {
    case ir::ElementwiseOp::kCast:
      return convert(a, dtype, helpers);
    case ir::ElementwiseOp::kBitcast:
      return bitcast(a, dtype, helpers);
    case ir::ElementwiseOp::kNegate:
    case ir::ElementwiseOp::kAdd:
    case ir::ElementwiseOp::kSubtract:
    case ir::ElementwiseOp::kMultiply:
    case ir::ElementwiseOp::kShiftLeft:
      return wrapping(instruction, operands, helpers);
    case ir::ElementwiseOp::kAbs:
      if (ir::is_float(dtype)) return maths(function, operands);
      return ir::is_signed_integer(dtype) ? call(helpers.wrapping_abs(dtype), operands, dtype) : a;
    case ir::ElementwiseOp::kNot:
      if (logical) return prefix("!", a);
      return ir::byte_size(dtype) < 4 ? c_cast(prefix("~", a), dtype, helpers) : prefix("~", a);

    case ir::ElementwiseOp::kDivide:
      return infix(a, "/", b, Precedence::kProduct, dtype);
    case ir::ElementwiseOp::kMaximum:
    case ir::ElementwiseOp::kMinimum:
      if (ir::is_float(dtype)) return call(helpers.binary(instruction), operands, dtype);
      return call(op == Op::kMaximum ? "max" : "min", operands, dtype);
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
      if (stays_out_of_line(op)) return call(helpers.out_of_line(op, dtype), operands, dtype);
      return maths(function, operands);
    case ir::ElementwiseOp::kCustom:
      return call(helpers.custom(instruction.immediate), operands, dtype);
    case ir::ElementwiseOp::kOfParts:
    case ir::ElementwiseOp::kTurns:
    case ir::ElementwiseOp::kSign:
    case ir::ElementwiseOp::kFloorDivide:
    case ir::ElementwiseOp::kRemainder:
      break;  // lowering expands these
  }
  support::unreachable();
}

Expression exchange(const ir::Instruction& instruction, const Expression& value,
                    CudaHelpers& helpers) {
  const DType dtype = instruction.dtype;
  const Code code = instruction.code;
  if (code == Code::kMatchBit)
    return call(helpers.match_bit(static_cast<int>(instruction.immediate)), {value}, dtype);
  const char* function = code == Code::kShuffleXor  ? "__shfl_xor_sync"
                         : code == Code::kShuffleUp ? "__shfl_up_sync"
                                                    : "__shfl_sync";
  const Expression result =
      call(function, {{"~0u"}, value, literal(instruction.immediate, DType::kI32)}, dtype);
  return ir::byte_size(dtype) < 4 ? c_cast(result, dtype, helpers) : result;
}

}  // namespace

Expression literal(ir::Bits bits, DType dtype) {
  bits &= ~ir::Bits{0} >> (64 - 8 * ir::byte_size(dtype));
  if (dtype == DType::kBool) return {bits != 0 ? "true" : "false", dtype};
  if (ir::is_narrow_float(dtype)) {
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
  if (ir::is_exchange(instruction.code)) return exchange(instruction, operands[0], helpers);
  switch (ir::as_arithmetic(instruction.code)) {
    case ir::Arithmetic::kFma:
      return maths("fma", operands);
    case ir::Arithmetic::kRoughExp2:
    case ir::Arithmetic::kRoughReciprocal:
      return call(helpers.rough(instruction.code), operands, dtype);
    case ir::Arithmetic::kMulHigh:
      return call(dtype == DType::kU32 ? "__umulhi" : "__umul64hi", operands, dtype);
    case ir::Arithmetic::kQuotient:
      return infix(operands[0], "/", operands[1], Precedence::kProduct, dtype);
    case ir::Arithmetic::kModulo:
      if (ir::is_float(dtype)) return maths("fmod", operands);
      return infix(operands[0], "%", operands[1], Precedence::kProduct, dtype);
    case ir::Arithmetic::kPopCount:
      return c_cast(call("__popc", operands, DType::kI32), dtype, helpers);
    case ir::Arithmetic::kExtremeNumber:
    case ir::Arithmetic::kPackHalves:
      return call(helpers.binary(instruction), operands, dtype);
    case ir::Arithmetic::kFmaPairs:
      return call(helpers.fma_pairs(DType(instruction.immediate)), operands, dtype);
    case ir::Arithmetic::kPickBytes:
      return call("__byte_perm",
                  {operands[0], operands[1], {absl::StrFormat("%#06x", instruction.immediate)}},
                  dtype);
    case ir::Arithmetic::kCompute:
      return elementwise(instruction, operands, helpers);
  }
  support::unreachable();
}

}  // namespace braze::codegen
