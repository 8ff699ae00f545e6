#pragma once

#include "ir/graph.h"

namespace braze::passes {

// Follows each node that has several results by a kResult for every one of them, in order. A step
// writes all of its results, so those that nothing reads need a place too. This runs last, since
// removing dead nodes would undo it.
ir::Graph complete_results(ir::Graph graph);

}  // namespace braze::passes
