#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Lengthens the last axis of a loop's state to whole warps, where that makes the loop one kernel.
// The lanes of a warp share a row only in equal parts, so 45 hidden states would otherwise run step
// by step, although 64 do not.
ir::Graph widen_loop_rows(ir::Graph graph, const ir::Target& target);

// Whether that would happen to this loop, which need not be a node of the graph yet.
bool can_widen_rows(const ir::Graph& graph, const ir::Node& loop, const ir::Target& target);

}  // namespace braze::passes
