// Windows whose start is a tensor. They are gathers and scatters, and so check their range at run
// time.
#include "braze/control.h"
#include "braze/elementwise.h"
#include "braze/operators.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

// The window's positions. If it leaves the tensor at its front, all are past the end, since an
// index that is negative would wrap.
Tensor window_positions(const Tensor& x, const Tensor& start, int64_t length, int axis) {
  check_same_device(x, start);
  if (!is_integer(start.dtype()) || start.size() != 1)
    fail("the start must be one integer, not ", describe(start));
  const int64_t extent = x.shape()[axis];
  if (length < 0 || length > extent)
    fail("a window of ", length, " does not fit axis ", axis, " of ", describe(x));
  if (length == 1) return reshaped(start, {1});
  const Tensor given = reshaped(start, {});
  const Tensor first = cast(given, DType::i64);
  const Tensor wrapped = where(given < 0, first + extent, first);
  return where((wrapped >= 0) & (wrapped <= extent - length), wrapped, extent) +
         iota({length}, x.device());
}

}  // namespace

Tensor dynamic_slice(Input x, Input start, Int length, int axis) {
  const Call call("dynamic_slice", x.location());
  axis = normalize_axis(axis, x.tensor());
  return along_axis(x.tensor(), axis,
                    window_positions(x.tensor(), start.tensor(), length.value, axis));
}

Tensor dynamic_update_slice(Input x, Input values, Input start, int axis) {
  const Call call("dynamic_update_slice", x.location());
  const Tensor& whole = x.tensor();
  axis = normalize_axis(axis, whole);
  if (values.tensor().ndim() != whole.ndim()) {
    fail("the values ", describe(values.tensor()), " do not have the rank of ", describe(whole));
  }
  OptionalTensors indices(whole.ndim());
  indices[axis] = window_positions(whole, start.tensor(), values.tensor().shape()[axis], axis);
  const AdvancedIndex window(whole, indices, axis);
  return window.write_distinct(assignable(values.tensor(), whole, window.shape()));
}

}  // namespace braze
