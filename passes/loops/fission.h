#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Takes out of a loop the long reductions that it only records, such as the mean voltage or the
// energy of each step, if the rest is then a recurrence. They tie all the rows together, and would
// make the loop run step by step.
ir::Graph split_off_reductions(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
