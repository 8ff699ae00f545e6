#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "absl/container/inlined_vector.h"
#include "tests/support/reference/arithmetic.h"

namespace braze::test {
namespace {

using ir::Bits;
using ir::DType;
using ir::Op;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Floor division and remainder of floats, as NumPy defines them.
template <class Float>
Float divide_flooring(Op op, Float a, Float b) {
  Float rest = std::fmod(a, b);
  if (b == 0) return op == Op::kRemainder ? rest : a / b;
  Float quotient = (a - rest) / b;
  if (rest == 0) {
    rest = std::copysign(Float{0}, b);
  } else if ((b < 0) != (rest < 0)) {
    rest += b;
    quotient -= 1;
  }
  if (op == Op::kRemainder) return rest;
  if (quotient == 0) return std::copysign(Float{0}, a / b);
  const Float whole = std::floor(quotient);
  return quotient - whole > Float{0.5} ? whole + 1 : whole;
}

double extreme(Op op, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return kNaN;
  const bool a_is_lower = a < b || (a == b && std::signbit(a));
  return a_is_lower == (op == Op::kMinimum) ? a : b;
}

template <class Number>
bool compare(Op op, Number a, Number b) {
  if (op == Op::kEqual) return a == b;
  if (op == Op::kNotEqual) return a != b;
  return op == Op::kLess ? a < b : a <= b;
}

// The operations with one right answer. A double has more than twice the digits of a float, so
// rounding its result again gives the correctly rounded float.
double exact_function(Op op, DType dtype, double a, double b) {
  switch (op) {
    case Op::kCast:
      return a;
    case Op::kNegate:
      return -a;
    case Op::kAbs:
      return std::fabs(a);
    case Op::kSign:
      return std::isnan(a) ? a : static_cast<int>(a > 0) - static_cast<int>(a < 0);
    case Op::kFloor:
      return std::floor(a);
    case Op::kCeil:
      return std::ceil(a);
    case Op::kTrunc:
      return std::trunc(a);
    case Op::kRound:
      return std::nearbyint(a);
    case Op::kSqrt:
      return std::sqrt(a);
    case Op::kAdd:
      return a + b;
    case Op::kSubtract:
      return a - b;
    case Op::kMultiply:
      return a * b;
    case Op::kDivide:
      return a / b;
    case Op::kFloorDivide:
    case Op::kRemainder:
      if (dtype == DType::kF64) return divide_flooring(op, a, b);
      return divide_flooring(op, static_cast<float>(a), static_cast<float>(b));
    case Op::kMaximum:
    case Op::kMinimum:
      return extreme(op, a, b);
    case Op::kCopySign:
      return std::copysign(a, b);
    default:
      return compare(op, a, b) ? 1 : 0;
  }
}

bool is_maths_function(Op op) {
  return (op >= Op::kRsqrt && op <= Op::kErf) || op == Op::kPow || op == Op::kAtan2 ||
         op == Op::kHypot;
}

template <class Float>
Float maths_function(Op op, Float a, Float b) {
  switch (op) {
    case Op::kRsqrt:
      return 1 / std::sqrt(a);
    case Op::kExp:
      return std::exp(a);
    case Op::kExpm1:
      return std::expm1(a);
    case Op::kLog:
      return std::log(a);
    case Op::kLog1p:
      return std::log1p(a);
    case Op::kLog2:
      return std::log2(a);
    case Op::kLog10:
      return std::log10(a);
    case Op::kSin:
      return std::sin(a);
    case Op::kCos:
      return std::cos(a);
    case Op::kTan:
      return std::tan(a);
    case Op::kAsin:
      return std::asin(a);
    case Op::kAcos:
      return std::acos(a);
    case Op::kAtan:
      return std::atan(a);
    case Op::kSinh:
      return std::sinh(a);
    case Op::kCosh:
      return std::cosh(a);
    case Op::kTanh:
      return std::tanh(a);
    case Op::kAsinh:
      return std::asinh(a);
    case Op::kAcosh:
      return std::acosh(a);
    case Op::kAtanh:
      return std::atanh(a);
    case Op::kExp2:
      return std::exp2(a);
    case Op::kCbrt:
      return std::cbrt(a);
    case Op::kErfc:
      return std::erfc(a);
    case Op::kErf:
      return std::erf(a);
    case Op::kPow:
      // glibc's powl is wrong for -infinity to the power of -2^63.
      return std::isinf(a) ? std::pow(static_cast<double>(a), static_cast<double>(b))
                           : std::pow(a, b);
    case Op::kAtan2:
      return std::atan2(a, b);
    case Op::kHypot:
      return std::hypot(a, b);
    default:
      std::abort();
  }
}

// Narrow floats compute in f32, and then round.
Bits round_to(double value, DType dtype) {
  return ir::from_double(ir::is_narrow_float(dtype) ? static_cast<float>(value) : value, dtype);
}

// Lets `element` stand for `other` too.
void widen(Element& element, const Element& other, DType dtype) {
  double distance = 0;
  if (element.bits != other.bits) {
    const double a = ir::to_double(element.bits, dtype);
    const double b = ir::to_double(other.bits, dtype);
    if (ir::is_float(dtype) && std::isfinite(a) && std::isfinite(b)) {
      distance = std::max(std::fabs(a - b), std::numeric_limits<double>::denorm_min());
    } else if (!std::isnan(a) || !std::isnan(b)) {
      distance = kAnything;
    }
  }
  element.error = std::max(element.error, distance + other.error);
}

// The result for operands that are known exactly.
Element at_point(Op op, DType from, DType to, double a, double b) {
  if (!is_maths_function(op)) {
    const double value = exact_function(op, from, a, b);
    return {op == Op::kCast ? ir::from_double(value, to) : round_to(value, to)};
  }
  const bool wide = to == DType::kF64;
  const long double value = wide ? maths_function<long double>(op, a, b) : maths_function(op, a, b);
  if (value == 0 || !std::isfinite(value)) return {round_to(static_cast<double>(value), to)};
  const int last_place =
      wide ? std::max(std::ilogb(value) - 52, -1074) : std::max(std::ilogb(value) - 23, -149);
  const long double error = std::ldexp(op == Op::kRsqrt ? 2.0L : 4.0L, last_place);
  return rounded(value, std::min(error, std::fabs(value)), to);
}

struct Interval {
  double centre = 0;
  double radius = 0;

  [[nodiscard]] bool strays_to(double x) const {
    return radius > 0 && std::fabs(centre - x) <= radius;
  }

  // Where a function that is monotonic on each side of zero takes its extremes.
  [[nodiscard]] absl::InlinedVector<double, 4> extremes() const {
    if (radius == 0) return {centre};
    if (!strays_to(0)) return {centre - radius, centre + radius};
    return {centre - radius, -0.0, 0.0, centre + radius};
  }
};

// Whether the operation can jump or turn between the points that extremes() gives.
bool is_erratic(Op op, const Interval& a, const Interval& b) {
  switch (op) {
    case Op::kTan:
      return a.radius >= std::fabs(std::cos(a.centre));
    case Op::kRemainder:
      return true;
    case Op::kPow:
      return b.radius > 0 && (std::signbit(a.centre) || a.strays_to(0));
    case Op::kEqual:
    case Op::kNotEqual:
      return std::fabs(a.centre - b.centre) <= a.radius + b.radius;
    default:
      return false;
  }
}

Element apply_to_floats(Op op, DType from, DType to, const Interval& a, const Interval& b) {
  Element result = at_point(op, from, to, a.centre, b.centre);
  // The sign of a NaN is up to the device.
  if (op == Op::kCopySign && std::isnan(b.centre)) result.error = kAnything;
  if (a.radius == 0 && b.radius == 0) return result;
  if (is_erratic(op, a, b)) return {result.bits, kAnything};
  if (op == Op::kSin || op == Op::kCos) {
    if (!std::isfinite(a.centre)) return result;
    const long double value = maths_function<long double>(op, a.centre, 0);
    const long double own_error = to == DType::kF64 ? 0x1p-50 : 0x1p-21;
    widen(result, rounded(value, a.radius + own_error, to), to);
    return result;
  }
  for (const double x : a.extremes()) {
    for (const double y : b.extremes()) widen(result, at_point(op, from, to, x, y), to);
  }
  return result;
}

Bits integer_power(Bits base, Bits exponent, bool is_signed) {
  if (is_signed && static_cast<int64_t>(exponent) < 0) {
    if (base == ~Bits{0}) return exponent % 2 == 0 ? 1 : base;
    return base == 1 ? 1 : 0;
  }
  Bits result = 1;
  for (int bit = 63; bit >= 0; --bit) result *= result * ((exponent >> bit) % 2 == 1 ? base : 1);
  return result;
}

// Every integer dtype fits in this one, so nothing overflows before the result wraps.
__extension__ using Wide = __int128;

Wide integer_function(Op op, DType dtype, Wide a, Wide b) {
  const bool shifts_out = b < 0 || b >= 8 * ir::byte_size(dtype);
  const auto floor_quotient = [&] { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); };
  switch (op) {
    case Op::kNegate:
      return -a;
    case Op::kAbs:
      return a < 0 ? -a : a;
    case Op::kSign:
      return static_cast<int>(a > 0) - static_cast<int>(a < 0);
    case Op::kNot:
      return dtype == DType::kBool ? 1 - a : ~a;
    case Op::kAdd:
      return a + b;
    case Op::kSubtract:
      return a - b;
    case Op::kMultiply:
      return static_cast<Bits>(static_cast<Bits>(a) * static_cast<Bits>(b));
    case Op::kFloorDivide:
      return b == 0 ? 0 : floor_quotient();
    case Op::kRemainder:
      return b == 0 ? 0 : a - floor_quotient() * b;
    case Op::kPow:
      return integer_power(static_cast<Bits>(a), static_cast<Bits>(b),
                           ir::is_signed_integer(dtype));
    case Op::kMaximum:
      return std::max(a, b);
    case Op::kMinimum:
      return std::min(a, b);
    case Op::kAnd:
      return a & b;
    case Op::kOr:
      return a | b;
    case Op::kXor:
      return a ^ b;
    case Op::kShiftLeft:
      return shifts_out ? 0 : static_cast<Bits>(a) << b;
    case Op::kShiftRight:
      return a >> (shifts_out ? 64 : b);
    default:
      return compare(op, a, b) ? 1 : 0;
  }
}

Bits apply_to_integers(Op op, DType from, DType to, Bits a, Bits b) {
  if (op == Op::kCast) return ir::convert(a, from, to);
  const auto widened = [&](Bits bits) {
    return ir::is_signed_integer(from) ? Wide{ir::to_int(bits, from)} : Wide{bits};
  };
  return ir::from_int(static_cast<int64_t>(integer_function(op, from, widened(a), widened(b))), to);
}

}  // namespace

Element rounded(long double value, long double error, DType dtype) {
  const auto at = [&](long double x) { return Element{round_to(static_cast<double>(x), dtype)}; };
  Element result = at(value);
  if (!std::isfinite(error)) return {result.bits, kAnything};
  if (error == 0) return result;
  // An end that is zero is on the value's own side.
  for (const long double end : {value - error, value + error}) {
    widen(result, at(end == 0 ? std::copysign(0.0L, value) : end), dtype);
  }
  return result;
}

Element apply(Op op, DType from, DType to, absl::Span<const Element> operands) {
  const Element& a = operands[0];
  if (op == Op::kSelect) {
    Element result = operands[a.bits != 0 ? 1 : 2];
    if (a.error > 0) result = {result.bits, kAnything};
    result.faulty |= a.faulty;
    return result;
  }
  const Element b = operands.size() > 1 ? operands[1] : Element{};
  Element result;
  if (op == Op::kBitcast) {
    const bool known = a.error == 0 && !std::isnan(ir::to_double(a.bits, from));
    result = {a.bits, known ? 0 : kAnything};
  } else if (ir::is_float(from)) {
    const bool known = a.error != kAnything && b.error != kAnything;
    result = apply_to_floats(op, from, to, {ir::to_double(a.bits, from), known ? a.error : 0},
                             {ir::to_double(b.bits, from), known ? b.error : 0});
    if (!known) result.error = kAnything;
  } else {
    result = {apply_to_integers(op, from, to, a.bits, b.bits), std::max(a.error, b.error)};
  }
  result.faulty = a.faulty || b.faulty;
  return result;
}

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key) {
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter[1] ^ key[0], static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter[3] ^ key[1], static_cast<uint32_t>(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

}  // namespace braze::test
