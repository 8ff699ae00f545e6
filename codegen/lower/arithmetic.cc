#include "codegen/lower/arithmetic.h"

#include "codegen/lower/butterflies.h"

namespace braze::codegen {
namespace {

using enum ir::Op;

int bit_count(DType dtype) { return 8 * byte_size(dtype); }

// Rounding to f32 and then to a narrower float would round twice. So the first step rounds to odd:
// it truncates, and sets the last bit if anything was lost.
Value to_odd_f32(Builder& b, Value wide) {
  const Value nearest = b.cast(wide, DType::kF32);
  const Value back = b.cast(nearest, DType::kF64);
  const Value too_far = b.compute(kLess, b.compute(kAbs, wide), b.compute(kAbs, back));
  const Value inexact = b.compute(kOr, b.compute(kLess, wide, back), b.compute(kLess, back, wide));
  const Value truncated =
      b.compute(kSubtract, b.bitcast(nearest, DType::kU32), b.cast(too_far, DType::kU32));
  return b.bitcast(b.compute(kOr, truncated, b.cast(inexact, DType::kU32)), DType::kF32);
}

// The same from a 64-bit integer to f64: beyond 2^53, the low 11 bits fold into one.
Value to_odd_f64(Builder& b, Value value) {
  const DType dtype = b.dtype(value);
  const Value low = b.integer(dtype, (1 << 11) - 1);
  const Value sticky = b.compute(kAdd, b.compute(kAnd, value, low), low);
  const Value folded = b.compute(kAnd, b.compute(kOr, value, sticky), b.compute(kNot, low));
  const Value plain = b.cast(value, DType::kF64);
  const Value exact = b.compute(kLess, b.compute(kAbs, plain), b.number(DType::kF64, 0x1p53));
  return b.select(exact, plain, b.cast(folded, DType::kF64));
}

Value sign(Builder& b, Value x) {
  const DType dtype = b.dtype(x);
  const Value zero = b.integer(dtype, 0);
  Value result = is_float(dtype) ? b.select(b.compute(kEqual, x, zero), zero, x) : zero;
  if (!is_unsigned_integer(dtype)) {
    result = b.select(b.compute(kLess, x, zero), b.integer(dtype, -1), result);
  }
  return b.select(b.compute(kLess, zero, x), b.integer(dtype, 1), result);
}

// Whether C's remainder has to move by one divisor to take the divisor's sign.
Value needs_flooring(Builder& b, Value remainder, Value divisor) {
  const Value zero = b.integer(b.dtype(divisor), 0);
  return b.both(
      b.compute(kNotEqual, remainder, zero),
      b.compute(kXor, b.compute(kLess, remainder, zero), b.compute(kLess, divisor, zero)));
}

Value divide_integers(Builder& b, Op op, Value x, Value y) {
  const DType dtype = b.dtype(x);
  const Value zero = b.integer(dtype, 0);
  const Value one = b.integer(dtype, 1);
  const Value by_zero = b.compute(kEqual, y, zero);
  if (is_unsigned_integer(dtype)) {
    const Value safe = b.select(by_zero, one, y);
    if (op == kRemainder) return b.compute(Code::kModulo, {x, safe});
    return b.select(by_zero, zero, b.compute(Code::kQuotient, {x, safe}));
  }
  // The lowest value divided by -1 traps on x86. For 0 and -1 alike, x * y is the quotient.
  const Value special = b.compute(kOr, by_zero, b.compute(kEqual, y, b.integer(dtype, -1)));
  const Value safe = b.select(special, one, y);
  const Value quotient = b.compute(Code::kQuotient, {x, safe});
  const Value remainder = b.compute(kSubtract, x, b.compute(kMultiply, quotient, safe));
  const Value floors = needs_flooring(b, remainder, safe);
  if (op == kRemainder) return b.select(floors, b.compute(kAdd, remainder, safe), remainder);
  return b.select(special, b.compute(kMultiply, x, y),
                  b.compute(kSubtract, quotient, b.cast(floors, dtype)));
}

Value divide_floats(Builder& b, Op op, Value x, Value y) {
  const DType dtype = b.dtype(x);
  const Value zero = b.number(dtype, 0);
  const Value one = b.number(dtype, 1);
  const Value remainder = b.compute(Code::kModulo, {x, y});
  const Value floors = needs_flooring(b, remainder, y);
  if (op == kRemainder) {
    return b.select(b.compute(kEqual, remainder, zero), b.compute(kCopySign, zero, y),
                    b.select(floors, b.compute(kAdd, remainder, y), remainder));
  }
  // The remainder is exact, so this is within a rounding of a whole number.
  Value quotient = b.compute(kDivide, b.compute(kSubtract, x, remainder), y);
  quotient = b.select(floors, b.compute(kSubtract, quotient, one), quotient);
  Value whole = b.compute(kFloor, quotient);
  whole = b.select(b.compute(kLess, b.number(dtype, 0.5), b.compute(kSubtract, quotient, whole)),
                   b.compute(kAdd, whole, one), whole);
  const Value plain = b.compute(kDivide, x, y);
  whole = b.select(b.compute(kEqual, quotient, zero), b.compute(kCopySign, zero, plain), whole);
  return b.select(b.compute(kEqual, y, zero), plain, whole);
}

// By squaring, with a fixed number of steps so that all lanes of a CPU vector stay together.
Value integer_power(Builder& b, Value base, Value exponent) {
  const DType dtype = b.dtype(base);
  const Value zero = b.integer(dtype, 0);
  const Value one = b.integer(dtype, 1);
  const Value result = b.variable(one);
  const Value square = b.variable(base);
  b.for_range(b.integer(DType::kI32, 0), b.integer(DType::kI32, bit_count(dtype)),
              b.integer(DType::kI32, 1), [&](Value bit) {
                const Value rest = b.compute(kShiftRight, exponent, b.cast(bit, dtype));
                const Value is_set = b.compute(kNotEqual, b.compute(kAnd, rest, one), zero);
                const Value factor = b.read(square);
                b.write(result,
                        b.compute(kMultiply, b.read(result), b.select(is_set, factor, one)));
                b.write(square, b.compute(kMultiply, factor, factor));
              });
  const Value power = b.read(result);
  if (is_unsigned_integer(dtype)) return power;
  const Value vanishes =
      b.both(b.compute(kLess, exponent, zero), b.compute(kNotEqual, b.compute(kAbs, base), one));
  return b.select(vanishes, zero, power);
}

Value shift(Builder& b, Op op, Value x, Value count) {
  const DType dtype = b.dtype(x);
  const int64_t last = bit_count(dtype) - 1;
  if (b[count].code == Code::kConstant && b[count].immediate >= 0 && b[count].immediate <= last) {
    return b.compute(op, x, count);
  }
  const Value zero = b.integer(dtype, 0);
  const Value in_range = b.compute(kEqual, b.compute(kAnd, count, b.integer(dtype, ~last)), zero);
  const Value shifted = b.compute(op, x, b.select(in_range, count, b.integer(dtype, last)));
  return op == kShiftRight && is_signed_integer(dtype) ? shifted
                                                       : b.select(in_range, shifted, zero);
}

Value unary(Builder& b, Op op, Value x) {
  if (op == kSign) return sign(b, x);
  return b.compute(op, is_approximate(op) ? b.opaque(x) : x);
}

Value binary(Builder& b, Op op, Value x, Value y) {
  const DType dtype = b.dtype(x);
  if (dtype == DType::kBool) {
    if (op == kMaximum || op == kMinimum) return b.compute(op == kMaximum ? kOr : kAnd, x, y);
    if (op == kLess || op == kLessEqual)
      return b.compute(op == kLess ? kAnd : kOr, b.compute(kNot, x), y);
  }
  if (op == kFloorDivide || op == kRemainder) {
    return is_float(dtype) ? divide_floats(b, op, x, y) : divide_integers(b, op, x, y);
  }
  if (op == kCosTurns || op == kSinTurns) {
    const Complex root = root_of_unity(b, x, y);
    return op == kCosTurns ? root.real : root.imaginary;
  }
  if (op == kPow && !is_float(dtype)) return integer_power(b, x, y);
  if (op == kShiftLeft || op == kShiftRight) return shift(b, op, x, y);
  if (is_approximate(op)) {
    x = b.opaque(x);
    y = b.opaque(y);
  }
  return b.compute(op, x, y);
}

}  // namespace

Value convert(Builder& b, Value value, DType to) {
  const DType from = b.dtype(value);
  if (from == to) return value;
  if (is_narrow_float(from)) return b.cast(b.cast(value, DType::kF32), to);
  if (!is_narrow_float(to)) return b.cast(value, to);
  if (from == DType::kF32 || byte_size(from) <= 2) return b.cast(b.cast(value, DType::kF32), to);
  const bool is_long = is_integer(from) && byte_size(from) == 8;
  return b.cast(to_odd_f32(b, is_long ? to_odd_f64(b, value) : b.cast(value, DType::kF64)), to);
}

Value apply(Builder& b, Op op, DType result, absl::Span<const Value> operands) {
  if (op == kCast) return convert(b, operands[0], result);
  if (op == kBitcast) return b.bitcast(operands[0], result);
  if (op == kSelect) return b.select(operands[0], operands[1], operands[2]);
  const DType working = arithmetic_type(b.dtype(operands[0]));
  const Value x = b.cast(operands[0], working);
  if (operands.size() == 2) return b.cast(binary(b, op, x, b.cast(operands[1], working)), result);
  return b.cast(unary(b, op, x), result);
}

std::array<Value, ir::kPhiloxWords> philox(Builder& b, Value seed, Value stream, Value counter) {
  constexpr int kRounds = 10;
  constexpr std::array<int64_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
  constexpr std::array<int64_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};
  const auto low = [&](Value wide) { return b.cast(wide, DType::kU32); };
  const auto high = [&](Value wide) {
    return low(b.compute(kShiftRight, wide, b.integer(DType::kU64, 32)));
  };
  const std::array key = {low(seed), high(seed)};
  std::array words = {low(counter), high(counter), low(stream), high(stream)};
  for (int round = 0; round < kRounds; ++round) {
    std::array<Value, 4> next{};
    for (const int half : {0, 1}) {
      const int other = 1 - half;
      const Value product = b.compute(kMultiply, b.cast(words[2 * other], DType::kU64),
                                      b.integer(DType::kU64, kMultipliers[other]));
      const Value round_key =
          b.compute(kAdd, key[half], b.integer(DType::kU32, round * kKeySteps[half]));
      next[2 * half] =
          b.compute(kXor, high(product), b.compute(kXor, words[2 * half + 1], round_key));
      next[2 * half + 1] = low(product);
    }
    words = next;
  }
  return words;
}

}  // namespace braze::codegen
