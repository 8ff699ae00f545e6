#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Makes one scatter of a few large ones that have the same indices, such as a sum and a count.
// Their results lie side by side, and a GPU updates neighbours for the price of one.
ir::Graph share_scatter_indices(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
