#pragma once

#include "ir/graph.h"

namespace braze::passes {

// The axis of the node at whose each position it reads the same position along `axis` of its
// operand number `side`, or -1. The node is elementwise, a view but no update, a product, a
// reduction, a scan or a sort.
int64_t followed_axis(const ir::Graph& graph, const ir::Node& node, size_t side, int64_t axis);

}  // namespace braze::passes
