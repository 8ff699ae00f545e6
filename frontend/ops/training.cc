// The layers of nn.h that only training uses.
#include "braze/braze.h"
#include "frontend/trace/operands.h"

namespace braze::nn {

using namespace frontend;

Tensor cross_entropy(Input logits, Input labels, int64_t ignore) {
  const Call call("cross_entropy", logits.location());
  const Tensor& x = logits.tensor();
  const Tensor& given = labels.tensor();
  check_same_device(x, given);
  if (x.ndim() == 0) fail("the logits have no axis of classes: ", describe(x));
  if (!is_integer(given.dtype())) fail("the labels must be integers, not ", describe(given));
  const int axis = x.ndim() == 1 ? 0 : 1;
  ir::Dims rows = dims(x.shape());
  rows.erase(rows.begin() + axis);
  if (given.shape() != make_shape(rows)) {
    fail("the classes of ", describe(x), " are on axis ", axis, ", so the labels need the shape ",
         describe(make_shape(rows)), ", not ", describe(given.shape()),
         x.ndim() > 2 ? "; if they are on the last axis, reshape to [rows, classes]" : "");
  }
  const Tensor label = cast(given, DType::i64);
  const Tensor counts = label != ignore;
  // A negative index would wrap, so it is moved out of range.
  const Tensor index = where(counts, where(label < 0, x.shape()[axis], label), 0);
  const Tensor wide = cast(x, working_float(x.dtype()));
  const Tensor picked = squeeze(take_along_axis(wide, expand_dims(index, axis), axis), axis);
  const Tensor losses = where(counts, logsumexp(wide, axis) - picked, 0);
  return cast(sum(losses) / cast(sum(counts), wide.dtype()), as_float(x.dtype()));
}

Tensor dropout(Input x, double rate, Generator& random) {
  const Call call("dropout", x.location());
  if (!(rate >= 0 && rate <= 1)) fail("the rate must be from 0 to 1, not ", rate);
  const DType dtype = as_float(x.tensor().dtype());
  if (rate == 0) return cast(x.tensor(), dtype);
  const Tensor wide = cast(x.tensor(), working_float(x.tensor().dtype()));
  const Tensor draws = random.uniform(wide.shape(), DType::f32, wide.device());
  return cast(where(draws >= rate, wide * (rate < 1 ? 1 / (1 - rate) : 0), 0), dtype);
}

}  // namespace braze::nn
