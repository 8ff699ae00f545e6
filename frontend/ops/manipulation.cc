#include "braze/manipulation.h"

#include <algorithm>
#include <numeric>

#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;
using ir::Op;

namespace {

// Sums of extents stop just past the limit, where they cannot overflow and are still refused.
int64_t add_extents(int64_t a, int64_t b) {
  return std::min(a + std::min(b, ir::kMaxElements + 1), ir::kMaxElements + 1);
}

Tensor roll_axis(const Tensor& x, int64_t shift, int axis) {
  const int64_t extent = x.shape()[axis];
  if (extent <= 1) return x;
  return trace(Op::kRoll, x.dtype(), x.shape(), {x}, {axis, (extent - shift % extent) % extent});
}

}  // namespace

Tensor Tensor::T(Location location) const {
  const Call call("T", location);
  if (ndim() < 2) fail("needs at least two axes, not ", describe(*this));
  ir::Dims axes(ndim());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[ndim() - 2], axes[ndim() - 1]);
  return permuted(*this, axes);
}

Tensor reshape(Input x, const Shape& shape) {
  const Call call("reshape", x.location());
  const Tensor& tensor = x.tensor();
  ir::Dims result = dims(shape);
  if (std::ranges::count(result, -1) > 1) {
    fail("only one extent can be -1: ", describe(tensor), " to ", describe(shape));
  }
  auto* const unknown = std::ranges::find(result, -1);
  if (unknown != result.end()) *unknown = 1;
  check_shape(make_shape(result));
  const int64_t known = ir::product(result);
  if (unknown != result.end() && known != 0) *unknown = tensor.size() / known;
  if (ir::product(result) != tensor.size() || (unknown != result.end() && known == 0)) {
    fail("cannot reshape ", describe(tensor), " to ", describe(shape));
  }
  return reshaped(tensor, make_shape(result));
}

Tensor broadcast_to(Input x, const Shape& shape) {
  const Call call("broadcast_to", x.location());
  check_shape(shape);
  if (broadcast_shapes(x.tensor().shape(), shape) != shape) {
    fail("cannot broadcast ", describe(x.tensor()), " to ", describe(shape));
  }
  return broadcast(x.tensor(), shape);
}

Tensor permute_dims(Input x, const std::vector<int>& axes) {
  const Call call("permute_dims", x.location());
  if (std::ssize(axes) != x.tensor().ndim()) {
    fail(describe(Shape(axes)), " is not a permutation of the axes of ", describe(x.tensor()));
  }
  return permuted(x.tensor(), normalize_axes(axes, x.tensor()));
}

Tensor roll(Input x, int64_t shift, std::optional<Int> axis) {
  const Call call("roll", x.location());
  const Tensor& tensor = x.tensor();
  if (axis) return roll_axis(tensor, shift, normalize_axis(axis->value, tensor));
  return reshaped(roll_axis(reshaped(tensor, {tensor.size()}), shift, 0), tensor.shape());
}

Tensor pad(Input x, const std::vector<std::pair<int64_t, int64_t>>& widths, Operand value) {
  const Call call("pad", x.location());
  const Tensor& tensor = x.tensor();
  if (widths.size() != 1 && std::ssize(widths) != tensor.ndim()) {
    fail(describe(tensor), " needs one pair of widths, or one for each axis, not ", widths.size());
  }
  ir::Dims padded = dims(tensor.shape());
  ir::Dims before;
  for (size_t axis = 0; axis < padded.size(); ++axis) {
    const auto [first, last] = widths[widths.size() == 1 ? 0 : axis];
    if (first < 0 || last < 0) fail("a width cannot be negative: (", first, ", ", last, ")");
    before.push_back(first);
    padded[axis] = add_extents(add_extents(padded[axis], first), last);
  }
  const Shape shape = make_shape(padded);
  const Tensor fill = assignable(std::move(value), tensor, {});
  if (shape == tensor.shape()) return tensor;
  if (tensor.size() == 0) return broadcast(fill, shape);
  return trace(Op::kPad, tensor.dtype(), shape, {tensor, fill}, before);
}

Tensor concat(const Tensors& tensors, int axis, Location location) {
  const Call call("concat", location);
  if (tensors.empty()) fail("needs at least one tensor");
  const Tensor& first = tensors[0];
  const int along = normalize_axis(axis, first);
  ir::Dims shape = dims(first.shape());
  int64_t total = 0;
  for (const Tensor& tensor : tensors) {
    check_same_device(first, tensor);
    if (tensor.ndim() == first.ndim()) shape[along] = tensor.shape()[along];
    if (extents(tensor.shape()) != Extents(shape)) {
      fail("shapes differ off axis ", along, ": ", describe(first), " and ", describe(tensor));
    }
    total = add_extents(total, shape[along]);
  }
  shape[along] = total;

  const DType dtype = promote(tensors);
  Tensors pieces;
  for (const Tensor& tensor : tensors) {
    if (tensor.size() > 0) pieces.push_back(cast(tensor, dtype));
  }
  if (pieces.empty()) return constant(0, dtype, make_shape(shape), first.device());
  if (pieces.size() == 1) return pieces[0];
  return trace(Op::kConcat, dtype, make_shape(shape), pieces, {along});
}

Tensor stack(const Tensors& tensors, int axis, Location location) {
  const Call call("stack", location);
  if (tensors.empty()) fail("needs at least one tensor");
  const Tensor& first = tensors[0];
  const int rank = first.ndim() + 1;
  if (axis < -rank || axis >= rank) {
    fail("axis ", axis, " is out of range for a stack of ", describe(first));
  }
  ir::Dims piece = dims(first.shape());
  piece.insert(piece.begin() + (axis < 0 ? axis + rank : axis), 1);
  Tensors pieces;
  for (const Tensor& tensor : tensors) {
    check_same_device(first, tensor);
    if (tensor.shape() != first.shape()) {
      fail("shapes differ: ", describe(first), " and ", describe(tensor));
    }
    pieces.push_back(reshaped(tensor, make_shape(piece)));
  }
  return concat(pieces, axis);
}

}  // namespace braze
