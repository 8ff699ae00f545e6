#include "frontend/ops/reduction.h"

#include <algorithm>

#include "braze/elementwise.h"
#include "braze/indexing.h"
#include "braze/operators.h"
#include "frontend/ops/selection.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"
#include "frontend/transforms/wrappers.h"

namespace braze::frontend {
namespace {

using ir::Op;

// Elements that change nothing in the reduction of `x`.
Tensor neutral_like(Op op, const Tensor& x) {
  if (op == Op::kSum || op == Op::kProd) return constant_like(op == Op::kSum ? 0 : 1, x);
  const ir::DType dtype = to_ir(x.dtype());
  return bits_like(op == Op::kMax || op == Op::kArgMax ? ir::lowest(dtype) : ir::highest(dtype), x);
}

}  // namespace

Reduction::Reduction(Tensor& x, const Axes& axes) {
  if (std::optional<Selected> from = is_deferred(x) ? selected(x) : std::nullopt;
      from && std::ranges::count(normalize_axes(axes, from->dense), from->axis) > 0) {
    mask_ = mask_along(from->mask, from->axis, from->dense.ndim());
    x = std::move(from->dense);
  }
  axes_ = normalize_axes(axes, x);
  std::ranges::sort(axes_);
  ir::Dims kept = dims(x.shape());
  for (const int64_t axis : axes_) count_ *= std::exchange(kept[axis], 1);
  kept_ = make_shape(kept);
}

Tensor Reduction::apply(Op op, Tensor x, std::optional<double> if_empty) const {
  if (mask_) return if_empty ? reduce_selected(op, x) : refuse_empty(reduce_selected(op, x));
  if (count_ > 0) return reduce_all(op, std::move(x));
  if (!if_empty) fail("there are no elements to reduce in ", describe(x));
  return constant(*if_empty, x.dtype(), kept_, x.device());
}

Tensor Reduction::visible(const Tensor& x) const {
  return mask_ ? stop_gradient_unless(x, *mask_) : x;
}

Tensor Reduction::one_element(Tensor x) const {
  if (mask_) return reduce_selected(Op::kMin, x);
  for (const int64_t axis : axes_) x = along_axis(x, static_cast<int>(axis), slice(0, 1));
  return x;
}

Operand Reduction::divisor(double correction, DType dtype) const {
  if (!mask_) return std::max(static_cast<double>(count_) - correction, 0.0);
  Tensor count = sum(*mask_);
  if (count_ != mask_->size()) count *= count_ / mask_->size();
  if (correction != 0) count = maximum(cast(count, DType::f64) - correction, 0);
  return cast(count, dtype);
}

Tensor Reduction::finish(Tensor result, KeepDims keep) const {
  if (keep == KeepDims::yes) return result;
  ir::Dims shape = dims(kept_);
  for (size_t i = axes_.size(); i-- > 0;) shape.erase(shape.begin() + axes_[i]);
  return reshaped(std::move(result), make_shape(shape));
}

Tensor Reduction::reduce_all(Op op, Tensor x) const {
  const bool finds_position = ir::has_flag(op, ir::kFindsPosition);
  const DType dtype = finds_position ? DType::i64 : x.dtype();
  const Device device = x.device();
  if (axes_.empty()) return finds_position ? constant(0, dtype, kept_, device) : std::move(x);
  return record(op, dtype, kept_, device, {&x, 1}, axes_);
}

Tensor Reduction::reduce_selected(Op op, const Tensor& x) const {
  if (op == Op::kMean) {
    const DType wide = arithmetic_dtype(x.dtype());
    const Tensor total = reduce_selected(Op::kSum, cast(x, wide));
    return cast(total / divisor(0, wide), x.dtype());
  }
  Tensor result = reduce_all(op, where(*mask_, x, neutral_like(op, x)));
  if (!ir::has_flag(op, ir::kFindsPosition)) return result;
  // The position among the selected is the number of them before it. A hidden element wins only if
  // all are equal, and then it is the first, so the answer is still 0.
  const Tensor positions = iota(axes_.size() == 1 ? mask_->shape() : x.shape(), x.device());
  return reduce_all(Op::kSum, cast(*mask_ && positions < result, DType::i64));
}

// The index is out of range if nothing is selected. throw_failure() words the error.
Tensor Reduction::refuse_empty(const Tensor& result) const {
  const Tensor index = cast(!any(*mask_), DType::i32);
  return reshaped(take(reshaped(result, {1, result.size()}), index), kept_);
}

}  // namespace braze::frontend
