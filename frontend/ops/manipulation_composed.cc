// The manipulations that are made of the primitive views.
#include <algorithm>

#include "absl/numeric/int128.h"
#include "braze/indexing.h"
#include "braze/manipulation.h"
#include "braze/operators.h"
#include "braze/reductions.h"
#include "braze/searching.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

// Multiplies the extent of an axis, by broadcasting a new axis just before or after it.
Tensor multiply_axis(const Tensor& x, int axis, int64_t times, bool each_element) {
  if (times < 0) fail("a count cannot be ", times);
  if (times == 1) return x;
  const Extents all = extents(x.shape());
  const size_t split = axis + (each_element ? 1 : 0);
  const int64_t outer = ir::product(all.first(split));
  const int64_t inner = ir::product(all.subspan(split));
  Tensor repeated = broadcast(reshaped(x, {outer, 1, inner}), {outer, times, inner});
  ir::Dims shape = dims(x.shape());
  shape[axis] =
      static_cast<int64_t>(std::min<absl::int128>(absl::int128(shape[axis]) * times, INT64_MAX));
  return reshaped(std::move(repeated), make_shape(shape));
}

}  // namespace

Tensor roll(Input x, const std::vector<int64_t>& shifts, const std::vector<int>& axes) {
  const Call call("roll", x.location());
  if (shifts.size() != 1 && shifts.size() != axes.size()) {
    fail("there are ", shifts.size(), " shifts for ", axes.size(), " axes");
  }
  Tensor result = +x;
  for (size_t i = 0; i < axes.size(); ++i) {
    result = roll(result, shifts[shifts.size() == 1 ? 0 : i], axes[i]);
  }
  return result;
}

Tensors unstack(Input x, int axis) {
  const Call call("unstack", x.location());
  const int along = normalize_axis(axis, x.tensor());
  Tensors pieces;
  for (int64_t i = 0; i < x.tensor().shape()[along]; ++i) {
    pieces.push_back(along_axis(x.tensor(), along, i));
  }
  return pieces;
}

Tensor expand_dims(Input x, const Axes& axes) {
  const Call call("expand_dims", x.location());
  const Tensor& tensor = x.tensor();
  const Shape* listed = Access::listed(axes);
  if (listed == nullptr) fail("needs the places of the new axes");
  const int64_t rank = tensor.ndim() + std::ssize(*listed);
  ir::Dims shape(rank, -1);
  for (const int64_t axis : *listed) {
    if (axis < -rank || axis >= rank ||
        std::exchange(shape[axis < 0 ? axis + rank : axis], 1) == 1) {
      fail("cannot give ", describe(tensor), " the new axes ", describe(*listed));
    }
  }
  const int64_t* next = tensor.shape().begin();
  for (int64_t& extent : shape) {
    if (extent < 0) extent = *next++;
  }
  return reshaped(tensor, make_shape(shape));
}

Tensor squeeze(Input x, const Axes& axes) {
  const Call call("squeeze", x.location());
  const Tensor& tensor = x.tensor();
  ir::Dims shape = dims(tensor.shape());
  for (const int64_t axis : normalize_axes(axes, tensor)) {
    if (shape[axis] == 1) {
      shape[axis] = -1;
    } else if (Access::listed(axes) != nullptr) {
      fail("axis ", axis, " of ", describe(tensor), " does not have extent 1");
    }
  }
  shape.erase(std::remove(shape.begin(), shape.end(), -1), shape.end());
  return reshaped(tensor, make_shape(shape));
}

Tensor flip(Input x, const Axes& axes) {
  const Call call("flip", x.location());
  Tensor result = x.tensor();
  for (const int64_t axis : normalize_axes(axes, result)) {
    result = along_axis(result, static_cast<int>(axis), slice(none, none, -1));
  }
  return result;
}

Tensor moveaxis(Input x, const Axes& source, const Axes& destination) {
  const Call call("moveaxis", x.location());
  const Tensor& tensor = x.tensor();
  const ir::Dims from = normalize_axes(source, tensor);
  const ir::Dims to = normalize_axes(destination, tensor);
  if (from.size() != to.size()) {
    fail("there are ", to.size(), " places for ", from.size(), " axes of ", describe(tensor));
  }
  ir::Dims order(tensor.ndim(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int axis = 0; axis < tensor.ndim(); ++axis) {
    if (std::ranges::count(from, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return permuted(tensor, order);
}

Tensor tile(Input x, const Shape& repetitions) {
  const Call call("tile", x.location());
  ir::Dims shape = dims(x.tensor().shape());
  if (shape.size() < repetitions.size())
    shape.insert(shape.begin(), repetitions.size() - shape.size(), 1);
  Tensor result = reshaped(x.tensor(), make_shape(shape));
  for (int back = 1; back <= std::ssize(repetitions); ++back) {
    result =
        multiply_axis(result, result.ndim() - back, repetitions[-back], /*each_element=*/false);
  }
  return result;
}

Tensor repeat(Input x, Operand counts, std::optional<Int> axis) {
  const Call call("repeat", x.location());
  const Tensor source = axis ? x.tensor() : reshaped(x.tensor(), {x.tensor().size()});
  const int along = axis ? normalize_axis(axis->value, source) : 0;
  if (!is_integer(dtype_of(counts))) fail("counts must be integers, not ", describe(counts));
  if (is_scalar(counts)) {
    return multiply_axis(source, along, static_cast<int64_t>(scalar_bits(counts, DType::i64)),
                         /*each_element=*/true);
  }
  const Tensor each = cast(Access::tensor(counts), DType::i64);
  check_same_device(source, each);
  if (each.ndim() > 1 || (each.size() != 1 && each.size() != source.shape()[along])) {
    fail("needs a count for each position along axis ", along, " of ", describe(source), ", not ",
         describe(counts));
  }
  check_decides_shape(each);
  if (each.size() == 1)
    return multiply_axis(source, along, each.item<int64_t>(), /*each_element=*/true);
  // The total is first taken roughly, where it cannot wrap.
  if (any(each < 0).item<bool>() || sum(cast(each, DType::f64)).item<double>() > ir::kMaxElements) {
    fail("a count is negative, or their sum is above the limit of 2^48");
  }
  const Tensor positions = iota({sum(each).item<int64_t>()}, source.device());
  return take(source, searchsorted(cumulative_sum(each), positions, Side::right), along);
}

Shape broadcast_shapes(const std::vector<Shape>& shapes, Location location) {
  const Call call("broadcast_shapes", location);
  Shape result;
  for (const Shape& shape : shapes) {
    check_shape(shape);
    std::optional<Shape> merged = frontend::broadcast_shapes(result, shape);
    if (!merged) fail("shapes do not broadcast: ", describe(result), " and ", describe(shape));
    result = *std::move(merged);
  }
  return result;
}

Tensors broadcast_arrays(const Tensors& tensors, Location location) {
  const Call call("broadcast_arrays", location);
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  const Shape shape = broadcast_shapes(shapes);
  Tensors results;
  for (const Tensor& tensor : tensors) results.push_back(broadcast(tensor, shape));
  return results;
}

}  // namespace braze
