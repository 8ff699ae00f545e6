#include "codegen/lower/float8.h"

#include <cmath>
#include <limits>

namespace braze::codegen {

// The fields are moved to their places in an f16, whose conversion also handles the subnormals.
Value float8_to_f32(Builder& b, Value value) {
  const auto with = [&](Op op, Value word, int64_t number) {
    return b.compute(op, word, b.integer(DType::kU32, number));
  };
  const auto as_f16 = [&](Value word) {
    return b.cast(b.bitcast(b.cast(word, DType::kU16), DType::kF16), DType::kF32);
  };
  if (b.dtype(value) == DType::kF8E5M2) {
    return as_f16(with(Op::kShiftLeft, b.cast(b.bitcast(value, DType::kU8), DType::kU32), 8));
  }
  // Extending the sign puts it in bit 15. Bit 14, the highest of the exponent, is cleared.
  const Value extended = b.cast(b.bitcast(value, DType::kI8), DType::kU32);
  const Value fields = with(Op::kAnd, with(Op::kShiftLeft, extended, 7), 0xbf80);
  // Only a NaN's seven ones carry into bit 14, which makes the f16 a NaN too.
  const Value carry = with(Op::kAnd, with(Op::kAdd, fields, 0x80), 0x4000);
  // The exponents' biases are 15 and 7.
  return b.compute(Op::kMultiply, as_f16(b.compute(Op::kOr, fields, carry)),
                   b.number(DType::kF32, 0x1p8));
}

Value f32_to_float8(Builder& b, Value value, DType to) {
  const auto word = [&](int64_t number) { return b.integer(DType::kU32, number); };
  const auto with = [&](Op op, Value a, int64_t number) { return b.compute(op, a, word(number)); };
  const auto bits_of = [](double number) {
    return static_cast<int64_t>(ir::from_double(number, DType::kF32));
  };
  const int dropped = info(DType::kF32).fraction_bits - info(to).fraction_bits;
  const double least_normal = std::ldexp(1.0, least_normal_exponent(to));
  const Value bits = b.bitcast(value, DType::kU32);
  const Value magnitude = with(Op::kAnd, bits, 0x7fffffff);

  // The last place of this number is the smallest subnormal, so adding it rounds to one.
  const double anchor = std::ldexp(least_normal, dropped);
  const Value sum =
      b.compute(Op::kAdd, b.bitcast(magnitude, DType::kF32), b.number(DType::kF32, anchor));
  const Value subnormal = with(Op::kSubtract, b.bitcast(sum, DType::kU32), bits_of(anchor));

  // One addition changes the exponent's bias and rounds. A tie carries only into an odd last bit.
  const int64_t below_halfway = (int64_t{1} << (dropped - 1)) - 1;
  const Value is_odd = with(Op::kAnd, with(Op::kShiftRight, magnitude, dropped), 1);
  const Value raised = b.compute(
      Op::kAdd, with(Op::kSubtract, magnitude, bits_of(least_normal / 2) - below_halfway), is_odd);
  const Value normal = with(Op::kMinimum, with(Op::kShiftRight, raised, dropped),
                            static_cast<int64_t>(ir::highest(to)));

  const Value number =
      b.select(with(Op::kLess, magnitude, bits_of(least_normal)), subnormal, normal);
  const auto nan =
      static_cast<int64_t>(ir::from_double(std::numeric_limits<double>::quiet_NaN(), to));
  const Value is_number =
      with(Op::kLessEqual, magnitude, static_cast<int64_t>(ir::highest(DType::kF32)));
  const Value sign = with(Op::kAnd, with(Op::kShiftRight, bits, 24), 0x80);
  const Value result = b.compute(Op::kOr, b.select(is_number, number, word(nan)), sign);
  return b.bitcast(b.cast(result, DType::kU8), to);
}

}  // namespace braze::codegen
