#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Moves into a loop's body the large captures that cost less to compute than to load in each step,
// such as a mask that is made from two coordinate vectors. trim_loops() then drops the operands.
ir::Graph sink_captures(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
