// Forward mode: each value that depends on the inputs has a tangent beside it.
#pragma once

#include "frontend/transforms/staging.h"

namespace braze::frontend {

// There is a tangent for each of `x`. It may be null, and so may the derivatives.
Derived push_forward(const Recording& f, const Tensors& x, const Tensors& tangents);

// The same within a transform's own trace, for a graph with an argument and a tangent for each
// parameter. Only the outputs that are `wanted` get a derivative.
Derived interpret_forward(const ir::Graph& graph, const Tensors& arguments, const Tensors& tangents,
                          const Marks& wanted, Device device);

}  // namespace braze::frontend
