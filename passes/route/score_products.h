// Makes a kScoreProduct of each product with a function of attention's weights, so that neither
// those nor their gradient are stored. See softmax_state.h for where the weights come from.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

ir::Graph fuse_score_products(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes
