// Views are linear. The adjoint of each is another view, or a sum.
#include "frontend/ops/subscript.h"
#include "frontend/transforms/rules/families.h"
#include "ir/attributes.h"

namespace braze::frontend {
namespace {

using ir::Op;

void broadcast_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  sums.add(step.x[0], summed_to(cotangents[0], step.x[0].shape()));
}

void permute_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const ir::Dims& order = ir::permutation(step.operation.node());
  ir::Dims inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  sums.add(step.x[0], permuted(cotangents[0], inverse));
}

void slice_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  sums.add_window(step.x[0], cotangents[0], step.operation.attributes());
}

void update_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const Tensor& g = cotangents[0];
  const Tensor& value = step.x[1];
  sums.add(value, trace(Op::kSlice, g.dtype(), value.shape(), {g}, step.operation.attributes()));
  sums.add(step.x[0], step.operation.apply({g, constant_like(0, value)})[0]);
}

void roll_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const ir::Node roll_by{.op = Op::kRoll, .attributes = step.operation.attributes()};
  sums.add(step.x[0], roll(cotangents[0], ir::shift_slot(roll_by), ir::axis_of(roll_by)));
}

// True where a pad has its operand's elements.
Tensor inside_padding(const Operation& pad) {
  const Shape shape = make_shape(pad.operand_type(0).shape);
  return trace(
      Op::kPad, DType::boolean, make_shape(pad.node().type.shape),
      {constant(1, DType::boolean, shape, pad.device), constant(0, DType::boolean, {}, pad.device)},
      ir::padding_before(pad.node()));
}

void pad_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  Tensor inner = cotangents[0];
  for (int axis = 0; axis < inner.ndim(); ++axis) {
    const int64_t start = ir::padding_before(step.operation.node())[axis];
    inner = along_axis(inner, axis, slice(start, start + step.x[0].shape()[axis]));
  }
  sums.add(step.x[0], inner);
  if (!sums.wants(step.x[1])) return;
  const Tensor& g = cotangents[0];
  sums.add(step.x[1], sum(where(inside_padding(step.operation), constant_like(0, g), g)));
}

void concat_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const auto axis = static_cast<int>(ir::axis_of(step.operation.node()));
  int64_t start = 0;
  for (const Tensor& piece : step.x) {
    const int64_t end = start + piece.shape()[axis];
    sums.add(piece, along_axis(cotangents[0], axis, slice(start, end)));
    start = end;
  }
}

Tensors batch_broadcast(const Batch& batch) {
  return batch.apply({batch.aligned(0, batch.operation.node().type.rank())}, {});
}

Tensors batch_permute(const Batch& batch) {
  ir::Dims order = {0};
  for (const int64_t axis : ir::permutation(batch.operation.node())) order.push_back(axis + 1);
  return batch.apply(batch.x, order);
}

Tensors batch_window(const Batch& batch) {
  ir::Dims window = ir::leading_window(1);
  for (const int64_t attribute : batch.operation.attributes()) window.push_back(attribute);
  return batch.apply(batch.all_mapped(), window);
}

Tensors batch_roll(const Batch& batch) {
  const ir::Node roll_by{.op = Op::kRoll, .attributes = batch.operation.attributes()};
  return batch.apply(batch.x, {ir::axis_of(roll_by) + 1, ir::shift_slot(roll_by)});
}

Tensors batch_pad(const Batch& batch) {
  ir::Dims before = batch.operation.attributes();
  before.insert(before.begin(), 0);
  const Tensor& fill = batch.x[1];
  if (!batch.is_mapped(1)) return batch.apply(batch.x, before);
  const Tensor zero = constant(0, fill.dtype(), {}, fill.device());
  const Tensor padded = batch.apply({batch.mapped(0), zero}, before)[0];
  return {where(inside_padding(batch.operation), padded, batch.aligned(1, padded.ndim() - 1))};
}

constexpr Rules view(Op op, VjpRule vjp, BatchRule batch) {
  return {.op = op, .jvp = linear_jvp, .vjp = vjp, .batch = batch};
}

constexpr auto kViewRules = std::to_array<Rules>({
    view(Op::kReshape, nullptr, batch_leading_axes),  // it shares its operand's cotangent
    view(Op::kBroadcast, broadcast_vjp, batch_broadcast),
    view(Op::kPermute, permute_vjp, batch_permute),
    view(Op::kSlice, slice_vjp, batch_window),
    view(Op::kUpdate, update_vjp, batch_window),
    view(Op::kRoll, roll_vjp, batch_roll),
    view(Op::kPad, pad_vjp, batch_pad),
    view(Op::kConcat, concat_vjp, batch_shifting_axes),
});

}  // namespace

absl::Span<const Rules> view_rules() { return kViewRules; }

}  // namespace braze::frontend
