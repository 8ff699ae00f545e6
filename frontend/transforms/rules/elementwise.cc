// The Jacobian of an elementwise operation is diagonal, so one partial derivative serves both
// modes.
#include <numbers>

#include "frontend/transforms/rules/families.h"

namespace braze::frontend {
namespace {

using ir::Op;

Tensors partial_jvp(const Step& step, const Tensors& tangents) {
  Tensor total;
  for (int i = 0; i < std::ssize(tangents); ++i) {
    if (!is_null(tangents[i])) total = add_terms(total, step.rules->partial(step, i, tangents[i]));
  }
  return {is_null(total) ? total : cast(total, step.y[0].dtype())};
}

// The partials are taken `at` the step, or at its copy in wider floats.
void add_partials(const Step& step, const Step& at, const Tensor& g, Cotangents& sums) {
  for (int i = 0; i < std::ssize(step.x); ++i) {
    if (!sums.wants(step.x[i])) continue;
    const Tensor term = step.rules->partial(at, i, g);
    if (!is_null(term)) sums.add(step.x[i], cast(term, step.x[i].dtype()));
  }
}

void partial_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  add_partials(step, step, cotangents[0], sums);
}

Step in_wide_floats(Step step) {
  for (Tensor& operand : step.x) operand = widened(operand);
  step.y[0] = widened(step.y[0]);
  return step;
}

// For a partial that rounds at most once...
constexpr Rules exact(Op op, Partial partial) {
  return {op, Derivative::kByRule, partial_jvp, partial_vjp, batch_leading_axes, partial};
}
// ...and for one whose steps might overflow a half type.
constexpr Rules smooth(Op op, Partial partial) {
  return {op, Derivative::kByRule, widened_jvp, widened_vjp, batch_leading_axes, partial};
}
constexpr Rules flat(Op op) {
  return {.op = op, .derivative = Derivative::kZero, .batch = batch_leading_axes};
}

// A tie shares equally, and a NaN loses to nothing.
Tensor winners_share(const Tensor& loses, const Step& s, const Tensor& t) {
  return where(loses, constant_like(0, t), where(s.x[0] == s.x[1], t * constant_like(0.5, t), t));
}

Tensor one_minus_square(const Tensor& x) {
  return (constant_like(1, x) - x) * (constant_like(1, x) + x);
}

// 0 ** y is constant for y > 0, and so is x ** 0. The formulas would give 0 times infinity.
Tensor pow_partial(const Step& s, int i, const Tensor& t) {
  const Tensor& base = s.x[0];
  const Tensor& exponent = s.x[1];
  const Tensor zero = constant_like(0, t);
  const Tensor one = constant_like(1, t);
  if (i == 1) return t * s.y[0] * log(where(base == zero, one, base));
  return t * exponent * pow(where(base == zero && exponent == zero, one, base), exponent - one);
}

// The parameters are the step, the operand's number, and the tangent or cotangent.
#define PARTIAL(expression)                                                     \
  []([[maybe_unused]] const Step& s, [[maybe_unused]] int i, const Tensor& t) { \
    return Tensor(expression);                                                  \
  }

constexpr auto kElementwiseRules = std::to_array<Rules>({
    exact(Op::kCast, PARTIAL(t)),
    exact(Op::kNegate, PARTIAL(-t)),
    exact(Op::kAbs, PARTIAL(sign(s.x[0]) * t)),
    exact(Op::kAdd, PARTIAL(t)),
    exact(Op::kSubtract, PARTIAL(i == 0 ? t : -t)),
    exact(Op::kMultiply, PARTIAL(s.x[1 - i] * t)),
    exact(Op::kRemainder, PARTIAL(i == 0 ? t : -floor_divide(s.x[0], s.x[1]) * t)),
    exact(Op::kMaximum, PARTIAL(winners_share(s.x[i] < s.x[1 - i], s, t))),
    exact(Op::kMinimum, PARTIAL(winners_share(s.x[i] > s.x[1 - i], s, t))),
    exact(Op::kCopySign,
          PARTIAL(i == 1 ? Tensor() : where(signbit(s.x[0]) == signbit(s.x[1]), t, -t))),
    exact(Op::kSelect, PARTIAL(i == 1 ? where(s.x[0], t, constant_like(0, t))
                                      : where(s.x[0], constant_like(0, t), t))),
    smooth(Op::kDivide, PARTIAL(i == 0 ? t / s.x[1] : -(t / s.x[1]) * s.y[0])),
    smooth(Op::kSqrt, PARTIAL(t / (s.y[0] + s.y[0]))),
    smooth(Op::kRsqrt, PARTIAL(constant_like(-0.5, t) * t * s.y[0] * s.y[0] * s.y[0])),
    smooth(Op::kExp, PARTIAL(s.y[0] * t)),
    smooth(Op::kExpm1, PARTIAL(exp(s.x[0]) * t)),
    smooth(Op::kLog, PARTIAL(t / s.x[0])),
    smooth(Op::kLog1p, PARTIAL(t / (s.x[0] + constant_like(1, t)))),
    smooth(Op::kLog2, PARTIAL(constant_like(std::numbers::log2e, t) * t / s.x[0])),
    smooth(Op::kLog10, PARTIAL(constant_like(std::numbers::log10e, t) * t / s.x[0])),
    smooth(Op::kSin, PARTIAL(cos(s.x[0]) * t)),
    smooth(Op::kCos, PARTIAL(-sin(s.x[0]) * t)),
    smooth(Op::kTan, PARTIAL((constant_like(1, t) + s.y[0] * s.y[0]) * t)),
    smooth(Op::kAsin, PARTIAL(rsqrt(one_minus_square(s.x[0])) * t)),
    smooth(Op::kAcos, PARTIAL(-rsqrt(one_minus_square(s.x[0])) * t)),
    smooth(Op::kAtan, PARTIAL(t / (constant_like(1, t) + s.x[0] * s.x[0]))),
    smooth(Op::kSinh, PARTIAL(cosh(s.x[0]) * t)),
    smooth(Op::kCosh, PARTIAL(sinh(s.x[0]) * t)),
    smooth(Op::kTanh, PARTIAL(one_minus_square(s.y[0]) * t)),
    smooth(Op::kAsinh, PARTIAL(t / hypot(s.x[0], constant_like(1, t)))),
    smooth(Op::kAcosh,
           PARTIAL(rsqrt(s.x[0] - constant_like(1, t)) * rsqrt(s.x[0] + constant_like(1, t)) * t)),
    smooth(Op::kAtanh, PARTIAL(t / one_minus_square(s.x[0]))),
    smooth(Op::kErf,
           PARTIAL(constant_like(2 * std::numbers::inv_sqrtpi, t) * exp(-s.x[0] * s.x[0]) * t)),
    smooth(Op::kErfc,
           PARTIAL(constant_like(-2 * std::numbers::inv_sqrtpi, t) * exp(-s.x[0] * s.x[0]) * t)),
    smooth(Op::kExp2, PARTIAL(constant_like(std::numbers::ln2, t) * s.y[0] * t)),
    smooth(Op::kCbrt, PARTIAL(t / (constant_like(3, t) * s.y[0] * s.y[0]))),
    smooth(Op::kPow, pow_partial),
    smooth(Op::kAtan2,
           [](const Step& s, int i, const Tensor& t) {
             const Tensor radius = hypot(s.x[0], s.x[1]);
             return (i == 0 ? s.x[1] : -s.x[0]) / radius / radius * t;
           }),
    smooth(Op::kHypot,
           PARTIAL(s.x[i] / where(s.y[0] == constant_like(0, t), constant_like(1, t), s.y[0]) * t)),
    flat(Op::kBitcast),
    flat(Op::kSign),
    flat(Op::kNot),
    flat(Op::kFloor),
    flat(Op::kCeil),
    flat(Op::kTrunc),
    flat(Op::kRound),
    flat(Op::kFloorDivide),
    flat(Op::kAnd),
    flat(Op::kOr),
    flat(Op::kXor),
    flat(Op::kShiftLeft),
    flat(Op::kShiftRight),
    flat(Op::kEqual),
    flat(Op::kNotEqual),
    flat(Op::kLess),
    flat(Op::kLessEqual),
});
#undef PARTIAL

}  // namespace

Tensors widened_jvp(const Step& step, const Tensors& tangents) {
  Tensors wide = tangents;
  for (Tensor& tangent : wide) {
    if (!is_null(tangent)) tangent = widened(tangent);
  }
  return {cast(partial_jvp(in_wide_floats(step), wide)[0], step.y[0].dtype())};
}

void widened_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  add_partials(step, in_wide_floats(step), widened(cotangents[0]), sums);
}

absl::Span<const Rules> elementwise_rules() { return kElementwiseRules; }

}  // namespace braze::frontend
