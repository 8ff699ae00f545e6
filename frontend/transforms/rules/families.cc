#include "frontend/transforms/rules/families.h"

#include "frontend/transforms/batching.h"
#include "ir/library/loop.h"

namespace braze::frontend {

Tensor before_broadcast(Tensor x) {
  while (node_of(x).op == ir::Op::kBroadcast) x = handle_on(*node_of(x).operands[0]);
  return x;
}

Tensor summed_to(const Tensor& g, const Shape& shape) {
  const ir::Dims kept = with_rank(shape, g.ndim());
  std::vector<int> axes;
  for (int axis = 0; axis < g.ndim(); ++axis) {
    if (kept[axis] != g.shape()[axis]) axes.push_back(axis);
  }
  return reshaped(axes.empty() ? g : sum(g, axes), shape);
}

ir::Dims with_rank(const Shape& shape, int rank) {
  ir::Dims result = dims(shape);
  result.insert(result.begin(), rank - result.size(), 1);
  return result;
}

Tensors linear_jvp(const Step& step, const Tensors& tangents) {
  Tensors operands = step.x;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (is_inexact(operands[i].dtype())) operands[i] = or_zeros(tangents[i], operands[i]);
  }
  return step.operation.apply(std::move(operands));
}

Tensors batch_leading_axes(const Batch& batch) {
  return batch.apply(batch.all_mapped(), batch.operation.attributes());
}

Tensors batch_shifting_axes(const Batch& batch) {
  ir::Dims axes = batch.operation.attributes();
  for (int64_t& axis : axes) ++axis;
  return batch.apply(batch.all_mapped(), axes);
}

Tensors batch_within_call(const Batch& batch) {
  const Operation& call = batch.operation;
  const ir::Graph body = ir::body_of(*call.graph, call.node());
  const auto mapped_body = [&](const Tensors& inputs) {
    return map_outputs(body, interpret_batch(body, inputs, batch.size, call.device), batch.size);
  };
  return record_call(ir::Op::kCall, ir::callee(*call.graph, call.node()).name,
                     record_function(mapped_body, batch.x), batch.x);
}

Tensors batch_all_within_call(const Batch& batch) {
  return batch_within_call({batch.operation, batch.size, batch.all_mapped()});
}

}  // namespace braze::frontend
