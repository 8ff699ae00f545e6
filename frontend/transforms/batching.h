// vmap. A value that differs between the examples has one more axis than in the graph, which comes
// first. What they share is computed once.
#pragma once

#include "frontend/trace/interpreter.h"

namespace braze::frontend {

Tensors apply_to_batch(const Operation& operation, Tensors operands, int64_t size);
Tensors interpret_batch(const ir::Graph& graph, const Tensors& arguments, int64_t size,
                        Device device);

// `x`, a value of this type in the graph, with the examples' axis if it lacks it.
Tensor map_value(const Tensor& x, const ir::Type& type, int64_t size);
Tensors map_outputs(const ir::Graph& graph, Tensors outputs, int64_t size);

}  // namespace braze::frontend
