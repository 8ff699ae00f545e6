#include "braze/statistics.h"

#include <cmath>

#include "braze/braze.h"
#include "frontend/complex/arithmetic.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

Tensor histogram_bound(Operand&& bound, const Tensor& x) {
  if (is_scalar(bound) && !std::isfinite(scalar_value(bound)))
    fail("the range must be finite, unlike ", describe(bound));
  if (is_scalar(bound)) return conform(std::move(bound), DType::f64, {{}, x.device()});
  const Tensor& given = Access::tensor(bound);
  if (given.size() != 1) fail("a bound is one number, not ", describe(given));
  check_same_device(x, given);
  return cast(reshaped(given, {}), DType::f64);
}

// `weights` has the shape of `x`, and a dtype that a scatter adds in.
Tensor sum_in_bins(const Tensor& x, int64_t bins, Operand&& low, Operand&& high,
                   const Tensor& weights) {
  if (bins < 1 || bins >= INT32_MAX) fail("the number of bins cannot be ", bins);
  if (is_scalar(low) && is_scalar(high) && scalar_value(low) > scalar_value(high))
    fail("the range is reversed: ", describe(low), " and ", describe(high));
  Tensor first = histogram_bound(std::move(low), x);
  Tensor last = histogram_bound(std::move(high), x);
  const Tensor margin = where(first == last, constant_like(0.5, first), constant_like(0, first));
  first -= margin;
  last += margin;
  // As in NumPy, the edges are rounded to a float's own dtype.
  const DType rounded = is_float(x.dtype()) && !is_float8(x.dtype()) ? x.dtype() : DType::f64;
  const DType dtype = arithmetic_dtype(rounded);
  const Tensor numbers = iota({bins + 1}, x.device());
  const Tensor exact = cast(numbers, DType::f64) * ((last - first) / bins) + first;
  const Tensor edges = cast(cast(where(numbers == bins, last, exact), rounded), dtype);

  const Tensor values = cast(x, dtype);
  const Tensor scale = cast(bins / (last - first), dtype);
  // The guess may be one off, and the edges decide.
  const Tensor guess = clip(cast((values - edges[0]) * scale, DType::i32), 0, bins - 1);
  const Tensor bin = clip(
      guess - cast(values < edges[guess], DType::i32) + (values >= edges[guess + 1]), 0, bins - 1);
  const Tensor is_inside = values >= edges[0] && values <= edges[-1];
  return scatter(where(is_inside, weights, zeros_like(weights)), {bin}, {bins});
}

// In f32 or f64, with zeros for NaN.
Tensor known_values(const Tensor& x) {
  return where(isnan(x), 0, x).astype(working_float(x.dtype()));
}

Tensor known_mean(const Tensor& x, const Axes& axes, KeepDims keep) {
  const Tensor total = sum(known_values(x), axes, keep);
  const Tensor count = cast(count_nonzero(!isnan(x), axes, keep), part_dtype(total.dtype()));
  return where(count > 0, total / maximum(count, 1), NAN);
}

Tensor known_variance(const Tensor& x, const Axes& axes, KeepDims keep, double correction) {
  const Tensor deviations = where(isnan(x), 0, known_values(x) - known_mean(x, axes, keepdims));
  const Tensor squares = sum(squared_magnitude(deviations), axes, keep);
  const Tensor freedom = cast(count_nonzero(!isnan(x), axes, keep), squares.dtype()) - correction;
  return where(freedom > 0, squares / where(freedom > 0, freedom, 1), NAN);
}

Tensor known_extreme(const char* name, bool is_max, const Input& input, const Axes& axes,
                     KeepDims keep) {
  const Call call(name, input.location());
  const Tensor& x = input.tensor();
  const auto extreme = [&](const Tensor& y) {
    return is_max ? max(y, axes, keep) : min(y, axes, keep);
  };
  if (!is_float(x.dtype())) return extreme(x);
  const Tensor is_missing = isnan(x);
  return where(all(is_missing, axes, keep), NAN,
               extreme(where(is_missing, is_max ? -INFINITY : INFINITY, x)));
}

}  // namespace

Tensor histogram(Input x, Int bins, Operand low, Operand high) {
  const Call call("histogram", x.location());
  const Tensor& values = x.tensor();
  // Shared memory has an instruction that adds 32 bits, but none for 64.
  const DType dtype = values.size() <= UINT32_MAX ? DType::u32 : DType::i64;
  return cast(sum_in_bins(values, bins.value, std::move(low), std::move(high),
                          constant(1, dtype, values.shape(), values.device())),
              DType::i64);
}

Tensor histogram(Input x, Int bins, Operand low, Operand high, Input weights) {
  const Call call("histogram", x.location());
  if (weights.tensor().shape() != x.tensor().shape())
    fail("shapes differ: ", describe(x.tensor()), " and the weights ", describe(weights.tensor()));
  // A bin is summed one weight at a time, so f32 would soon stop taking them in.
  const DType dtype = sum_dtype(weights.tensor().dtype());
  return cast(sum_in_bins(x.tensor(), bins.value, std::move(low), std::move(high),
                          cast(weights.tensor(), is_float(dtype) ? DType::f64 : dtype)),
              dtype);
}

Tensor nansum(Input x, const Axes& axes, KeepDims keep) {
  const Call call("nansum", x.location());
  return sum(where(isnan(x), false, x), axes, keep);
}

Tensor nanmean(Input x, const Axes& axes, KeepDims keep) {
  const Call call("nanmean", x.location());
  return cast(known_mean(x.tensor(), axes, keep), as_float(x.tensor().dtype()));
}

Tensor nanmax(Input x, const Axes& axes, KeepDims keep) {
  return known_extreme("nanmax", /*is_max=*/true, x, axes, keep);
}

Tensor nanmin(Input x, const Axes& axes, KeepDims keep) {
  return known_extreme("nanmin", /*is_max=*/false, x, axes, keep);
}

Tensor nanvar(Input x, const Axes& axes, KeepDims keep, double correction) {
  const Call call("nanvar", x.location());
  if (!is_inexact(x.tensor().dtype())) return var(x, axes, keep, correction);
  return cast(known_variance(x.tensor(), axes, keep, correction), part_dtype(x.tensor().dtype()));
}

Tensor nanstd(Input x, const Axes& axes, KeepDims keep, double correction) {
  const Call call("nanstd", x.location());
  if (!is_inexact(x.tensor().dtype())) return stddev(x, axes, keep, correction);
  return cast(sqrt(known_variance(x.tensor(), axes, keep, correction)),
              part_dtype(x.tensor().dtype()));
}

Tensor cov(Input x, double correction) {
  const Call call("cov", x.location());
  const Tensor& given = x.tensor();
  if (given.ndim() != 1 && given.ndim() != 2)
    fail("needs a vector or a matrix, not ", describe(given));
  if (given.ndim() == 1 || given.shape()[0] == 1) return var(given, {}, {}, correction);
  const Tensor values = cast(given, working_float(given.dtype()));
  const Tensor centred = values - mean(values, 1, keepdims);
  const double freedom = std::max(static_cast<double>(given.shape()[1]) - correction, 0.0);
  return cast(matmul(centred, adjoint(centred)) / freedom, as_float(given.dtype()));
}

Tensor interp(Input x, Input xp, Input fp) {
  const Call call("interp", x.location());
  const int64_t count = xp.tensor().size();
  if (xp.tensor().ndim() != 1 || count == 0 || fp.tensor().shape() != xp.tensor().shape()) {
    fail("the points are two vectors of one length, with at least one element, not ",
         describe(xp.tensor()), " and ", describe(fp.tensor()));
  }
  const DType given = promote({x.tensor(), xp.tensor(), fp.tensor()});
  const DType dtype = promote(working_float(given), exact_float(xp.tensor().dtype()));
  const Tensor knots = cast(xp.tensor(), dtype);
  const Tensor heights = cast(fp.tensor(), dtype);
  const Tensor at = cast(x.tensor(), dtype);
  const Tensor next = searchsorted(knots, at, Side::right);
  const Tensor left = maximum(next - 1, 0);
  const Tensor right = minimum(next, count - 1);
  const Tensor is_level = left == right;
  const Tensor start = heights[left];
  const Tensor slope = (heights[right] - start) / where(is_level, 1, knots[right] - knots[left]);
  const Tensor run = where(is_level, 0, at - knots[left]);
  // Beside an infinite height, the line gives NaN from one end and may not from the other.
  const Tensor line = slope * run + start;
  const Tensor from_right = slope * where(is_level, 0, at - knots[right]) + heights[right];
  const Tensor rescued = where(run == 0 || start == heights[right], start, from_right);
  return cast(where(isnan(at), at, where(isnan(line), rescued, line)), as_float(given));
}

}  // namespace braze
