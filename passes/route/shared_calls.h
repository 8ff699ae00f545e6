// Which library nodes one call can compute together.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Into how many parts to cut the depth of a batch of products of this type, so that it fills the
// device. A library does that by itself only for a single product.
int64_t parts_of_depth(const ir::Type& result, int64_t depth, const ir::Target& target);

// Whether a node could share a call with any other.
bool is_batchable(const ir::Node& node, const ir::Target& target);
// Whether one call can compute two independent library nodes. It is an equivalence relation.
bool can_share_call(const ir::Graph& graph, ir::NodeId a, ir::NodeId b, const ir::Target& target);

}  // namespace braze::passes
