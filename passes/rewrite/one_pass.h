#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Online softmax and Welford's variance.
// Where a row is too long to wait in registers, frees sum(exp(x - max(x))) from the maximum and the
// sum of (x - mean(x))^2 from the mean. Each pair then takes one stable pass over x instead of two.
ir::Graph use_one_pass_reductions(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes
