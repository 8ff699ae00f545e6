// Reductions, scans and sorts.
#include <cmath>
#include <numeric>

#include "braze/control.h"
#include "frontend/ops/subscript.h"
#include "frontend/transforms/rules/families.h"
#include "ir/attributes.h"

namespace braze::frontend {
namespace {

using ir::Op;

std::vector<int> reduced_axes(const Step& step) {
  const ir::Dims& axes = ir::reduced_axes(step.operation.node());
  return {axes.begin(), axes.end()};
}

Tensor sum_like_step(const Step& step, const Tensor& x) {
  return trace(Op::kSum, x.dtype(), step.y[0].shape(), {x},
               ir::reduced_axes(step.operation.node()));
}

// A reduction's partial takes a `t` that broadcasts to its operand.
Tensors reduction_jvp(const Step& step, const Tensors& tangents) {
  const Tensor terms = step.rules->partial(step, 0, widened(tangents[0]));
  return {cast(sum_like_step(step, terms), step.y[0].dtype())};
}

void reduction_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensor& x = step.x[0];
  const Tensor term = step.rules->partial(step, 0, widened(cotangents[0]));
  sums.add(x, broadcast(cast(term, x.dtype()), x.shape()));
}

void sum_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  sums.add(step.x[0], broadcast(cotangents[0], step.x[0].shape()));
}

Tensor mean_partial(const Step& step, int /*i*/, const Tensor& t) {
  return t * (static_cast<double>(step.y[0].size()) / static_cast<double>(step.x[0].size()));
}

// The elements that equal the extreme share its derivative. A NaN equals nothing, and gives NaN.
Tensor extreme_partial(const Step& step, int /*i*/, const Tensor& t) {
  const Tensor wins = step.x[0] == step.y[0];
  const Tensor winners = sum_like_step(step, cast(wins, t.dtype()));
  const Tensor zero = constant_like(0, winners);
  return where(wins || winners == zero,
               t / where(winners == zero, constant_like(NAN, zero), winners), zero);
}

Tensor prod_partial(const Step& step, int /*i*/, const Tensor& t) {
  const std::vector<int> axes = reduced_axes(step);
  std::vector<int> last(axes.size());
  std::iota(last.begin(), last.end(), -static_cast<int>(axes.size()));
  const Tensor rows = moveaxis(widened(step.x[0]), axes, last);
  const Tensor others = product_of_others(reshape(rows, {step.y[0].size(), -1}));
  return t * moveaxis(reshaped(others, rows.shape()), last, axes);
}

int scanned_axis(const Step& step) { return static_cast<int>(ir::axis_of(step.operation.node())); }

void cumulative_sum_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const int axis = scanned_axis(step);
  sums.add(step.x[0], flip(cumulative_sum(flip(cotangents[0], axis), axis), axis));
}

// Moved on by one place, with 1 in front.
Tensor delayed(const Tensor& x, int axis) {
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim());
  widths[axis].first = 1;
  return pad(along_axis(x, axis, slice(none, -1)), widths, constant(1, x.dtype(), {}, x.device()));
}

// y[k] = factors[k] * y[k - 1] + terms[k]. Dividing by the elements would fail at a zero.
Tensor linear_recurrence(const Tensor& factors, const Tensor& terms, int axis) {
  const auto combine = [site = Call::site()](const Tensors& earlier, const Tensors& later) {
    const ResumedCall call(site);
    return Tensors{earlier[0] * later[0], earlier[1] * later[0] + later[1]};
  };
  return associative_scan(combine, {factors, terms}, axis)[1];
}

Tensors cumulative_prod_jvp(const Step& step, const Tensors& tangents) {
  const int axis = scanned_axis(step);
  const Tensor terms = delayed(widened(step.y[0]), axis) * tangents[0];
  return {cast(linear_recurrence(widened(step.x[0]), terms, axis), step.y[0].dtype())};
}

void cumulative_prod_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const int axis = scanned_axis(step);
  const Tensor later = linear_recurrence(delayed(flip(widened(step.x[0]), axis), axis),
                                         flip(widened(cotangents[0]), axis), axis);
  sums.add(step.x[0], cast(delayed(step.y[0], axis) * flip(later, axis), step.x[0].dtype()));
}

// From the latest element that has set or equalled the extreme.
Tensors cumulative_extreme_jvp(const Step& step, const Tensors& tangents) {
  const int axis = scanned_axis(step);
  const Tensor& x = step.x[0];
  ir::Dims along(x.ndim(), 1);
  along[axis] = x.shape()[axis];
  const Tensor sources = where(x == step.y[0] || isnan(x), iota(make_shape(along), x.device()), 0);
  return {take_along_axis(tangents[0], cumulative_max(sources, axis), axis)};
}

Tensors sort_jvp(const Step& step, const Tensors& tangents) {
  const Tensor& x = step.x[0];
  return {take_along_axis(
      tangents[0], trace(Op::kArgSort, DType::i64, x.shape(), {x}, step.operation.attributes()))};
}

constexpr Rules reduction(Op op, JvpRule jvp, Partial partial) {
  return {op, Derivative::kByRule, jvp, reduction_vjp, batch_shifting_axes, partial};
}

constexpr auto kReductionRules = std::to_array<Rules>({
    {.op = Op::kSum, .jvp = linear_jvp, .vjp = sum_vjp, .batch = batch_shifting_axes},
    reduction(Op::kMean, linear_jvp, mean_partial),
    reduction(Op::kProd, reduction_jvp, prod_partial),
    reduction(Op::kMax, reduction_jvp, extreme_partial),
    reduction(Op::kMin, reduction_jvp, extreme_partial),
    {.op = Op::kArgMax, .derivative = Derivative::kZero, .batch = batch_shifting_axes},
    {.op = Op::kArgMin, .derivative = Derivative::kZero, .batch = batch_shifting_axes},
    {Op::kCumulativeSum, Derivative::kByRule, linear_jvp, cumulative_sum_vjp, batch_shifting_axes},
    {Op::kCumulativeProd, Derivative::kByRule, cumulative_prod_jvp, cumulative_prod_vjp,
     batch_shifting_axes},
    {.op = Op::kCumulativeMax, .jvp = cumulative_extreme_jvp, .batch = batch_shifting_axes},
    {.op = Op::kCumulativeMin, .jvp = cumulative_extreme_jvp, .batch = batch_shifting_axes},
    {.op = Op::kSort, .jvp = sort_jvp, .batch = batch_leading_axes},
    {.op = Op::kArgSort, .derivative = Derivative::kZero, .batch = batch_leading_axes},
});

}  // namespace

Tensor product_of_others(const Tensor& x) {
  const int axis = x.ndim() - 1;
  const auto of_earlier = [axis](const Tensor& y) {
    return cumulative_prod(delayed(y, axis), axis);
  };
  return of_earlier(x) * flip(of_earlier(flip(x, axis)), axis);
}

absl::Span<const Rules> reduction_rules() { return kReductionRules; }

}  // namespace braze::frontend
