#pragma once

#include "ir/graph.h"

namespace braze::passes {

// Drops the nodes that no output depends on. The parameters that stay keep their numbers.
ir::Graph remove_dead_nodes(const ir::Graph& graph);

}  // namespace braze::passes
