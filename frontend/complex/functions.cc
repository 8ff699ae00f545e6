// The formulas are those of Kahan's "Branch cuts for complex elementary functions" (1987), and of
// Smith for division. Both sides of each choice are computed, so either may hold a NaN.
#include "frontend/complex/functions.h"

#include <cmath>
#include <numbers>

#include "braze/braze.h"

namespace braze::frontend {
namespace {

using ir::Op;
using std::numbers::ln2;
using std::numbers::pi;

FloatInfo limits(const Parts& z) { return finfo(z.x.dtype()); }

Parts choose(const Tensor& condition, const Parts& a, const Parts& b) {
  return {where(condition, a.x, b.x), where(condition, a.y, b.y)};
}
Tensor either(const Tensor& condition, double a, double b, const Tensor& like) {
  return where(condition, constant_like(a, like), constant_like(b, like));
}
Parts times(const Parts& z, const Operand& factor) { return {z.x * factor, z.y * factor}; }
Parts exchanged(const Parts& z) { return {z.y, z.x}; }
Parts times_i(const Parts& z) { return {-z.y, z.x}; }
Parts over_i(const Parts& z) { return {z.y, -z.x}; }
Tensor larger_part(const Parts& z) { return maximum(abs(z.x), abs(z.y)); }
Tensor is_zero(const Parts& z) { return z.x == 0 && z.y == 0; }

Parts quotient(const Parts& dividend, const Parts& divisor) {
  // The sums below could overflow otherwise.
  const auto shrink = [](const Parts& z) {
    return either(larger_part(z) > limits(z).max / 2, 0.5, 1, z.x);
  };
  const Parts z = times(dividend, shrink(dividend));
  const Parts w = times(divisor, shrink(divisor));
  const Tensor is_flat = abs(w.x) >= abs(w.y);
  const auto [a, b] = choose(is_flat, z, over_i(z));
  const auto [c, d] = choose(is_flat, w, over_i(w));
  const Tensor ratio = where(d == 0, d, d / c);
  const Tensor size = where(c == 0, abs(c), c + d * ratio);
  return times({(a + b * ratio) / size, (b - a * ratio) / size},
               shrink(divisor) / shrink(dividend));
}

// A power of four that takes a huge or a tiny number to where hypot keeps its digits.
Tensor safe_scale(const Parts& z) {
  const Tensor size = larger_part(z);
  return where(size > limits(z).max / 4, 0.25,
               either(size < limits(z).smallest_normal * 4, 0x1p56, 1, size));
}

Parts square_root(const Parts& given) {
  const Tensor scale = safe_scale(given);
  const auto [x, y] = times(given, scale);
  const Tensor large = sqrt((abs(x) + hypot(x, y)) / 2) / sqrt(scale);
  const Tensor small = where(large == 0, 0, abs(given.y) / (2 * large));
  const Parts root = choose(x < 0, {small, large}, {large, small});
  return choose(isinf(y), {abs(y), y}, {root.x, copysign(root.y, y)});
}

Tensor log_of_magnitude(const Parts& z) {
  const Tensor scale = safe_scale(z);
  const Tensor size = hypot(z.x * scale, z.y * scale);
  const Tensor a = larger_part(z);
  const Tensor b = minimum(abs(z.x), abs(z.y));
  return where(a > 0.6 && a < 1.5, log1p((a - 1) * (a + 1) + b * b) / 2, log(size) - log(scale));
}

Parts logarithm(const Parts& z) { return {log_of_magnitude(z), atan2(z.y, z.x)}; }

Parts logarithm_of_one_more(const Parts& z) {
  const Parts far = logarithm({1 + z.x, z.y});
  return {where(larger_part(z) < 0.25, log1p(z.x * (2 + z.x) + z.y * z.y) / 2, far.x), far.y};
}

// Where exp alone would overflow, it is split into two equal factors.
Tensor is_steep(const Tensor& x) { return x > std::log(finfo(x.dtype()).max) - 1; }

// With the sign of y, unless that is a NaN, whose sign differs between devices.
Tensor zero_beside(const Tensor& y) {
  return where(y < 0, constant_like(-0.0, y), constant_like(0, y));
}

// exp(z), given exp(x) as size * further.
Parts polar(const Parts& z, const Tensor& size, const Tensor& further) {
  const Parts plain = {size * cos(z.y) * further, where(z.y == 0, z.y, size * sin(z.y) * further)};
  const Tensor has_no_angle = isinf(z.x) && !isfinite(z.y);
  return {where(has_no_angle, size, plain.x),
          where(has_no_angle && z.x < 0, zero_beside(z.y), plain.y)};
}

Parts exponential(const Parts& z) {
  const Tensor size = exp(where(is_steep(z.x), z.x / 2, z.x));
  return polar(z, size, where(is_steep(z.x), size, 1));
}

Parts exponential_less_one(const Parts& z) {
  const Parts far = exponential(z);
  const Tensor sine = sin(z.y / 2);
  return {where(abs(z.x) < 1, expm1(z.x) * cos(z.y) - 2 * sine * sine, far.x - 1), far.y};
}

// a cos y + i b sin y, where a and b are sinh x and cosh x in either order.
Parts hyperbolic(const Parts& z, bool is_sine) {
  const Tensor is_far = is_steep(abs(z.x));
  const Tensor root = exp(abs(z.x) / 2);
  const Tensor odd = where(is_far, copysign(root / 2, z.x), sinh(z.x));
  const Tensor even = where(is_far, root / 2, cosh(z.x));
  const Tensor further = where(is_far, root, 1);
  const auto part = [&](const Tensor& size, const Tensor& wave) {
    return where(size == 0 && isnan(wave), size, size * wave * further);
  };
  const Tensor x = part(is_sine ? odd : even, cos(z.y));
  const Tensor y = part(is_sine ? even : odd, sin(z.y));
  const Tensor zero = is_sine ? z.y : where(signbit(z.x), -z.y, z.y);
  return {where(isinf(z.x) && !isfinite(z.y), abs(z.x), x), where(z.y == 0, zero, y)};
}

Parts hyperbolic_tangent(const Parts& z) {
  const Tensor t = tan(z.y);
  const Tensor s = sinh(z.x);
  const Tensor beta = 1 + t * t;
  const Tensor divisor = 1 + beta * s * s;
  const Tensor fading =
      where(isinf(z.x) && !isfinite(z.y), zero_beside(z.y), 4 * t / beta * exp(-2 * abs(z.x)));
  const Tensor is_flat =
      abs(z.x) > 2 - std::log(limits(z).eps) / 2 && (isinf(z.x) || isfinite(z.y));
  const Parts result =
      choose(is_flat, {sign(z.x), fading}, {beta * sqrt(1 + s * s) * s / divisor, t / divisor});
  return {where(z.x == 0, z.x, result.x), where(z.y == 0, z.y, result.y)};
}

// There, 1 is nothing beside z.
Tensor is_huge(const Parts& z) { return hypot(z.x, z.y) > 1 / limits(z).eps; }

Parts arcsine(const Parts& z) {
  const Parts a = square_root({1 - z.x, -z.y});
  const Parts b = square_root({1 + z.x, z.y});
  const Parts result = choose(is_huge(z), {atan2(z.x, abs(z.y)), log_of_magnitude(z) + ln2},
                              {atan2(z.x, a.x * b.x - a.y * b.y), asinh(a.x * b.y - a.y * b.x)});
  return {where(z.x == 0, z.x, result.x), copysign(result.y, z.y)};
}

Parts arccosine(const Parts& z) {
  const Parts a = square_root({1 - z.x, -z.y});
  const Parts b = square_root({1 + z.x, z.y});
  const Parts result = choose(is_huge(z), {atan2(abs(z.y), z.x), log_of_magnitude(z) + ln2},
                              {2 * atan2(a.x, b.x), asinh(a.x * b.y - a.y * b.x)});
  return {where(z.x == 0, pi / 2, result.x), -copysign(result.y, z.y)};
}

Parts hyperbolic_arccosine(const Parts& z) {
  const Parts angle = arccosine(z);
  return {abs(angle.y), copysign(angle.x, z.y)};
}

Parts hyperbolic_arctangent(const Parts& z) {
  const Tensor x = abs(z.x);
  const Tensor gap = hypot(1 - x, z.y);
  const Parts near = {
      where(gap < 0.25, (log(hypot(1 + x, z.y)) - log(gap)) / 2, log1p(4 * x / (gap * gap)) / 4),
      atan2(2 * z.y, (1 - x) * (1 + x) - z.y * z.y) / 2};
  const Tensor half = hypot(x / 2, z.y / 2);
  const Parts far = {where(isinf(half), 0, x / 4 / half / half),
                     where(isnan(z.y), z.y, copysign(constant_like(pi / 2, x), z.y))};
  const Parts result = choose(is_huge(z), far, near);
  return {copysign(where(x == 0, x, result.x), z.x), result.y};
}

Parts power(const Parts& z, const Parts& w) {
  const Parts general = exponential(Parts::of(w.joined() * logarithm(z).joined()));
  const Tensor of_zero = either(w.x > 0, 0, NAN, w.x);
  return choose(is_zero(w), Parts::of(constant_like(1, w.x)),
                choose(is_zero(z), {of_zero, of_zero}, general));
}

#define OF_Z(expression) [](const Parts& z, const Parts& /*w*/) -> Parts { return expression; }

constexpr auto kFunctions = std::to_array<std::pair<Op, ComplexFunction>>({
    {Op::kDivide, quotient},
    {Op::kPow, power},
    {Op::kSqrt, OF_Z(square_root(z))},
    {Op::kRsqrt, OF_Z(quotient(Parts::of(constant_like(1, z.x)), square_root(z)))},
    {Op::kExp, OF_Z(exponential(z))},
    {Op::kExp2, OF_Z(polar({z.x, ln2* z.y}, exp2(z.x), constant_like(1, z.x)))},
    {Op::kExpm1, OF_Z(exponential_less_one(z))},
    {Op::kLog, OF_Z(logarithm(z))},
    {Op::kLog1p, OF_Z(logarithm_of_one_more(z))},
    {Op::kLog2, OF_Z(times(logarithm(z), std::numbers::log2e))},
    {Op::kLog10, OF_Z(times(logarithm(z), std::numbers::log10e))},
    {Op::kSinh, OF_Z(hyperbolic(z, /*is_sine=*/true))},
    {Op::kCosh, OF_Z(hyperbolic(z, /*is_sine=*/false))},
    {Op::kTanh, OF_Z(hyperbolic_tangent(z))},
    {Op::kSin, OF_Z(over_i(hyperbolic(times_i(z), /*is_sine=*/true)))},
    {Op::kCos, OF_Z(hyperbolic(times_i(z), /*is_sine=*/false))},
    {Op::kTan, OF_Z(over_i(hyperbolic_tangent(times_i(z))))},
    {Op::kAsin, OF_Z(arcsine(z))},
    {Op::kAcos, OF_Z(arccosine(z))},
    {Op::kAtan, OF_Z(exchanged(hyperbolic_arctangent(exchanged(z))))},
    {Op::kAsinh, OF_Z(exchanged(arcsine(exchanged(z))))},
    {Op::kAcosh, OF_Z(hyperbolic_arccosine(z))},
    {Op::kAtanh, OF_Z(hyperbolic_arctangent(z))},
});
#undef OF_Z

}  // namespace

ComplexFunction find_complex_function(Op op) {
  const auto* found = std::ranges::find(kFunctions, op, &std::pair<Op, ComplexFunction>::first);
  return found == kFunctions.end() ? nullptr : found->second;
}

}  // namespace braze::frontend
