// Which library nodes one call can compute together.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Whether a node could share a call with any other.
bool is_batchable(const ir::Node& node, const ir::Target& target);
// Whether one call can compute two independent library nodes. It is an equivalence relation.
bool can_share_call(const ir::Graph& graph, ir::NodeId a, ir::NodeId b, const ir::Target& target);

}  // namespace braze::passes
