#include "frontend/transforms/batching.h"

#include "frontend/ops/products.h"
#include "frontend/transforms/rules.h"

namespace braze::frontend {

Tensor map_value(const Tensor& x, const ir::Type& type, int64_t size) {
  return broadcast(x, with_axes({size}, type.shape));
}

Tensors map_outputs(const ir::Graph& graph, Tensors outputs, int64_t size) {
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = map_value(outputs[i], graph[graph.outputs[i]].type, size);
  return outputs;
}

Tensor Batch::mapped(size_t i) const { return map_value(x[i], operation.operand_type(i), size); }

Tensor Batch::aligned(size_t i, int rank) const {
  if (!is_mapped(i)) return x[i];
  ir::Dims shape = dims(x[i].shape());
  shape.insert(shape.begin() + 1, std::max(rank + 1 - x[i].ndim(), 0), 1);
  return reshaped(x[i], make_shape(shape));
}

Tensors Batch::all_mapped() const {
  Tensors operands;
  for (size_t i = 0; i < x.size(); ++i) operands.push_back(mapped(i));
  return operands;
}

Tensors Batch::apply(Tensors operands, Extents attributes) const {
  std::vector<ir::Type> types;
  for (ir::Type type : operation.node().result_types()) {
    type.shape.insert(type.shape.begin(), size);
    types.push_back(std::move(type));
  }
  return operation.apply(std::move(operands), std::move(types), attributes);
}

Tensors apply_to_batch(const Operation& operation, Tensors operands, int64_t size) {
  Batch batch{operation, size, std::move(operands)};
  for (size_t i = 0; i < batch.x.size(); ++i) {
    if (batch.is_mapped(i) || ir::has_effects(*operation.graph, operation.node()))
      return rules_of(*operation.graph, operation.node()).batch(batch);
  }
  return operation.apply(std::move(batch.x));
}

Tensors interpret_batch(const ir::Graph& graph, const Tensors& arguments, int64_t size,
                        Device device) {
  return interpret_call(graph, arguments, device,
                        [&](const Operation& operation, Tensors operands) {
                          return apply_to_batch(operation, std::move(operands), size);
                        });
}

}  // namespace braze::frontend
