#include "braze/reductions.h"

#include <limits>

#include "braze/elementwise.h"
#include "braze/manipulation.h"
#include "braze/operators.h"
#include "braze/statistics.h"
#include "frontend/complex/arithmetic.h"
#include "frontend/ops/reduction.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;
using ir::Op;

namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

DType same_dtype(DType dtype) { return dtype; }
DType averaged_dtype(DType dtype) { return is_float(dtype) ? dtype : working_float(dtype); }
DType truth_dtype(DType /*unused*/) { return DType::boolean; }

Tensor reduce(const char* name, Op op, DType (*computed_in)(DType), Input& x, const Axes& axes,
              KeepDims keep, std::optional<double> if_empty = {}) {
  const Call call(name, x.location());
  const Reduction reduction(Access::tensor(x), axes);
  Tensor operand = cast(x.tensor(), computed_in(x.tensor().dtype()));
  return reduction.finish(reduction.apply(op, std::move(operand), if_empty), keep);
}

Axes one_or_all(std::optional<Int> axis) { return axis ? Axes(axis->value) : Axes(); }

// Floats whose differences along the axes are those of `x`. Not even f64 holds 64-bit integers, so
// they count from one element of each row.
Tensor shifted_floats(const Tensor& x, const Reduction& reduction) {
  if (x.size() == 0 || (x.dtype() != DType::i64 && x.dtype() != DType::u64))
    return cast(x, working_float(x.dtype()));
  const Tensor base = reduction.one_element(x);
  const auto distance = [](const Tensor& high, const Tensor& low) {
    return cast(cast(high - low, DType::u64), DType::f64);
  };
  return where(base <= x, distance(x, base), -distance(base, x));
}

// Half types are rounded once, at the end: their squares would overflow.
Tensor spread(const char* name, bool root, Input& input, const Axes& axes, KeepDims keep,
              double correction) {
  const Call call(name, input.location());
  const Reduction reduction(Access::tensor(input), axes);
  const DType dtype = part_dtype(as_float(input.tensor().dtype()));
  const Tensor x = shifted_floats(input.tensor(), reduction);
  const Tensor deviation = reduction.visible(x - reduction.apply(Op::kMean, x, kNaN));
  const Tensor squares = reduction.apply(Op::kSum, squared_magnitude(deviation), 0);
  const Tensor variance = squares / reduction.divisor(correction, squares.dtype());
  return reduction.finish(cast(root ? sqrt(variance) : variance, dtype), keep);
}

Tensor scan(const char* name, Op op, const Input& input, int axis, IncludeInitial initial) {
  const Call call(name, input.location());
  const Tensor x = input.tensor().ndim() == 0 ? reshaped(input.tensor(), {1}) : input.tensor();
  const int along = normalize_axis(axis, x);
  const DType dtype = sum_dtype(x.dtype());
  Tensor result = trace(op, dtype, x.shape(), {cast(x, dtype)}, {along});
  if (initial == IncludeInitial::no) return result;
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim());
  widths[along].first = 1;
  return pad(result, widths, constant(op == Op::kCumulativeSum ? 0 : 1, dtype, {}, x.device()));
}

// Scans exchange whole words.
Tensor scan_extremes(const char* name, Op op, const Input& input, int axis) {
  const Call call(name, input.location());
  const Tensor x = input.tensor().ndim() == 0 ? reshaped(input.tensor(), {1}) : input.tensor();
  const bool is_narrow = !is_float(x.dtype()) && ir::byte_size(to_ir(x.dtype())) < 4;
  const DType dtype = is_narrow ? DType::i32 : x.dtype();
  return cast(trace(op, dtype, x.shape(), {cast(x, dtype)}, {normalize_axis(axis, x)}), x.dtype());
}

}  // namespace

Tensor sum(Input x, const Axes& axes, KeepDims keep) {
  return reduce("sum", Op::kSum, sum_dtype, x, axes, keep, 0);
}

Tensor prod(Input x, const Axes& axes, KeepDims keep) {
  return reduce("prod", Op::kProd, sum_dtype, x, axes, keep, 1);
}

Tensor max(Input x, const Axes& axes, KeepDims keep) {
  return reduce("max", Op::kMax, same_dtype, x, axes, keep);
}

Tensor min(Input x, const Axes& axes, KeepDims keep) {
  return reduce("min", Op::kMin, same_dtype, x, axes, keep);
}

Tensor all(Input x, const Axes& axes, KeepDims keep) {
  return reduce("all", Op::kMin, truth_dtype, x, axes, keep, 1);
}

Tensor any(Input x, const Axes& axes, KeepDims keep) {
  return reduce("any", Op::kMax, truth_dtype, x, axes, keep, 0);
}

Tensor mean(Input x, const Axes& axes, KeepDims keep) {
  const Call call("mean", x.location());
  Tensor result = reduce("mean", Op::kMean, averaged_dtype, x, axes, keep, kNaN);
  return cast(std::move(result), as_float(x.tensor().dtype()));
}

Tensor var(Input x, const Axes& axes, KeepDims keep, double correction) {
  return spread("var", /*root=*/false, x, axes, keep, correction);
}

Tensor stddev(Input x, const Axes& axes, KeepDims keep, double correction) {
  return spread("stddev", /*root=*/true, x, axes, keep, correction);
}

Tensor argmax(Input x, std::optional<Int> axis, KeepDims keep) {
  return reduce("argmax", Op::kArgMax, same_dtype, x, one_or_all(axis), keep);
}

Tensor argmin(Input x, std::optional<Int> axis, KeepDims keep) {
  return reduce("argmin", Op::kArgMin, same_dtype, x, one_or_all(axis), keep);
}

Tensor cumulative_sum(Input x, int axis) {
  return cumulative_sum(std::move(x), axis, IncludeInitial::no);
}

Tensor cumulative_prod(Input x, int axis) {
  return cumulative_prod(std::move(x), axis, IncludeInitial::no);
}

Tensor cumulative_sum(Input x, int axis, IncludeInitial initial) {
  return scan("cumulative_sum", Op::kCumulativeSum, x, axis, initial);
}

Tensor cumulative_prod(Input x, int axis, IncludeInitial initial) {
  return scan("cumulative_prod", Op::kCumulativeProd, x, axis, initial);
}

Tensor cumulative_max(Input x, int axis) {
  return scan_extremes("cumulative_max", Op::kCumulativeMax, x, axis);
}

Tensor cumulative_min(Input x, int axis) {
  return scan_extremes("cumulative_min", Op::kCumulativeMin, x, axis);
}

Tensor diff(Input x, int axis, int order) {
  const Call call("diff", x.location());
  if (order < 0) fail("the order cannot be ", order);
  Tensor result = x.tensor();
  const int along = normalize_axis(axis, result);
  for (int i = 0; i < order && result.shape()[along] > 0; ++i) {
    const Tensor later = along_axis(result, along, slice(1, none));
    const Tensor earlier = along_axis(result, along, slice(none, -1));
    result = result.dtype() == DType::boolean ? later != earlier : later - earlier;
  }
  return result;
}

Tensor count_nonzero(Input x, const Axes& axes, KeepDims keep) {
  const Call call("count_nonzero", x.location());
  return sum(x.tensor().astype(DType::boolean), axes, keep);
}

}  // namespace braze
