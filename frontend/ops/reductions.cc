#include "braze/reductions.h"

#include <algorithm>
#include <limits>

#include "braze/elementwise.h"
#include "braze/manipulation.h"
#include "braze/operators.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;
using ir::Op;

namespace {

// Some axes of one shape.
class Reduction {
 public:
  Reduction(const Tensor& x, const Axes& axes) : axes_(normalize_axes(axes, x)) {
    std::ranges::sort(axes_);
    ir::Dims kept = dims(x.shape());
    for (const int64_t axis : axes_) count_ *= std::exchange(kept[axis], 1);
    kept_ = make_shape(kept);
  }

  [[nodiscard]] int64_t count() const { return count_; }

  // The reduced axes stay. `if_empty` is the result of reducing no elements.
  [[nodiscard]] Tensor apply(Op op, Tensor x, std::optional<double> if_empty = {}) const {
    const bool finds_position = op == Op::kArgMax || op == Op::kArgMin;
    const DType dtype = finds_position ? DType::i64 : x.dtype();
    const Device device = x.device();
    if (count_ == 0) {
      if (!if_empty) fail("there are no elements to reduce in ", describe(x));
      return constant(*if_empty, dtype, kept_, device);
    }
    if (axes_.empty()) return finds_position ? constant(0, dtype, kept_, device) : std::move(x);
    return record(op, dtype, kept_, device, {&x, 1}, axes_);
  }

  [[nodiscard]] Tensor first(Tensor x) const {
    for (const int64_t axis : axes_) x = along_axis(x, static_cast<int>(axis), slice(0, 1));
    return x;
  }

  [[nodiscard]] Tensor finish(Tensor result, KeepDims keep) const {
    if (keep == KeepDims::yes) return result;
    ir::Dims shape = dims(kept_);
    for (size_t i = axes_.size(); i-- > 0;) shape.erase(shape.begin() + axes_[i]);
    return reshaped(std::move(result), make_shape(shape));
  }

 private:
  ir::Dims axes_;
  Shape kept_;
  int64_t count_ = 1;
};

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

DType same_dtype(DType dtype) { return dtype; }
DType averaged_dtype(DType dtype) { return is_float(dtype) ? dtype : working_float(dtype); }
DType truth_dtype(DType /*unused*/) { return DType::boolean; }

Tensor reduce(const char* name, Op op, DType (*computed_in)(DType), const Input& x,
              const Axes& axes, KeepDims keep, std::optional<double> if_empty = {}) {
  const Call call(name, x.location());
  const Reduction reduction(x.tensor(), axes);
  Tensor operand = cast(x.tensor(), computed_in(x.tensor().dtype()));
  return reduction.finish(reduction.apply(op, std::move(operand), if_empty), keep);
}

Axes one_or_all(std::optional<Int> axis) { return axis ? Axes(axis->value) : Axes(); }

// Floats whose differences along the axes are those of `x`. Not even f64 holds 64-bit integers, so
// they count from the first of each row.
Tensor shifted_floats(const Tensor& x, const Reduction& reduction) {
  if (x.size() == 0 || (x.dtype() != DType::i64 && x.dtype() != DType::u64))
    return cast(x, working_float(x.dtype()));
  const Tensor first = reduction.first(x);
  const auto distance = [](const Tensor& high, const Tensor& low) {
    return cast(cast(high - low, DType::u64), DType::f64);
  };
  return where(first <= x, distance(x, first), -distance(first, x));
}

// Half types are rounded once, at the end: their squares would overflow.
Tensor spread(const char* name, bool root, const Input& input, const Axes& axes, KeepDims keep,
              double correction) {
  const Call call(name, input.location());
  const Reduction reduction(input.tensor(), axes);
  const DType dtype = as_float(input.tensor().dtype());
  const Tensor x = shifted_floats(input.tensor(), reduction);
  const Tensor deviation = x - reduction.apply(Op::kMean, x, kNaN);
  const double divisor = std::max(static_cast<double>(reduction.count()) - correction, 0.0);
  const Tensor variance = reduction.apply(Op::kSum, deviation * deviation, 0) / divisor;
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
  return cast(reduce("mean", Op::kMean, averaged_dtype, x, axes, keep, kNaN),
              as_float(x.tensor().dtype()));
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
  return sum(cast(x.tensor(), DType::boolean), axes, keep);
}

}  // namespace braze
