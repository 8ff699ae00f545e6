#pragma once

#include "ir/graph.h"
#include "passes/machine.h"

namespace braze::passes {

// Sends a large product of windows to cuDNN or oneDNN, whose kernels read each element for several
// taps at once. Runs before the other routes of products, which would store or gather the windows.
ir::Graph route_convolutions(const ir::Graph& graph, const Machine& machine);

}  // namespace braze::passes
