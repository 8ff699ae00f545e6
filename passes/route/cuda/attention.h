#pragma once

#include "ir/graph.h"
#include "ir/target.h"
#include "passes/machine.h"

namespace braze::passes {

// Replaces two products with a softmax between them by one kAttention, which never stores the
// scores. Where that is not possible, leaves a note that says why. `graph` has no dead nodes.
ir::Graph fuse_attention(const ir::Graph& graph, const Machine& machine);

}  // namespace braze::passes
