#include "braze/searching.h"

#include <algorithm>

#include <cmath>
#include "braze/elementwise.h"
#include "braze/indexing.h"
#include "braze/operators.h"
#include "braze/reductions.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

// NaN is the largest.
Tensor goes_before(const Tensor& element, const Operand& value, Side side) {
  if (!is_float(element.dtype()) && !is_float(dtype_of(value))) {
    return side == Side::left ? element < value : element <= value;
  }
  if (side == Side::left) return !(value <= element || isnan(element));
  if (is_scalar(value)) return element <= value || std::isnan(scalar_value(value));
  return element <= value || isnan(Access::tensor(value));
}

}  // namespace

Tensors nonzero(Input x) {
  const Call call("nonzero", x.location());
  const Tensor& tensor = x.tensor();
  if (tensor.ndim() == 0) fail("needs at least one axis, not ", describe(tensor));
  Tensors positions(tensor.ndim());
  positions[0] = true_positions(cast(tensor, DType::boolean));
  for (int axis = tensor.ndim() - 1; axis > 0; --axis) {
    positions[axis] = positions[0] % tensor.shape()[axis];
    positions[0] = floor_divide(positions[0], tensor.shape()[axis]);
  }
  return positions;
}

Tensor searchsorted(Input sorted, Operand values, Side side) {
  const Call call("searchsorted", sorted.location());
  const Tensor& table = sorted.tensor();
  if (table.ndim() != 1) fail("searches a vector, not ", describe(table));

  const Layout layout = is_scalar(values) ? Layout{{}, table.device()} : common_layout({&values});
  if (!is_scalar(values)) check_same_device(table, Access::tensor(values));

  // A binary search with the same steps for every value: the answer is from `first` to first +
  // left.
  Tensor first = constant(0, DType::i64, layout.shape, layout.device);
  if (table.size() == 0) return first;
  for (int64_t left = table.size(); left > 1; left -= left / 2) {
    const Tensor middle = first + left / 2;
    first = where(goes_before(take(table, middle), values, side), middle, first);
  }
  return first + goes_before(take(table, first), values, side);
}

Tensor bincount(Input x, Int min_length) {
  const Call call("bincount", x.location());
  return bincount(x, constant(1, DType::i64, x.tensor().shape(), x.tensor().device()), min_length);
}

Tensor bincount(Input x, Input weights, Int min_length) {
  const Call call("bincount", x.location());
  if (x.tensor().ndim() != 1 || is_float(x.tensor().dtype())) {
    fail("needs a vector of integers, not ", describe(x.tensor()));
  }
  if (weights.tensor().shape() != x.tensor().shape()) {
    fail("shapes differ: ", describe(x.tensor()), " and the weights ", describe(weights.tensor()));
  }
  if (min_length.value < 0) fail("the least length cannot be ", min_length.value);
  const Tensor bins =
      x.tensor().dtype() == DType::boolean ? cast(x.tensor(), DType::u8) : x.tensor();
  int64_t length = min_length.value;
  if (bins.size() > 0) {
    check_decides_shape(bins);
    // A negative bin is a huge unsigned one.
    const auto last = max(cast(bins, DType::u64)).item<uint64_t>();
    if (last >= ir::kMaxElements) fail("a value is negative, or is above the limit of 2^48");
    length = std::max(length, static_cast<int64_t>(last) + 1);
  }
  // A bin is summed one weight at a time, so f32 would soon stop taking them in.
  const DType dtype = sum_dtype(weights.tensor().dtype());
  return cast(
      scatter(cast(weights.tensor(), is_float(dtype) ? DType::f64 : dtype), {bins}, {length}),
      dtype);
}

}  // namespace braze
