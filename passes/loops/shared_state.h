#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Gives each element of a loop's state its own copy of a smaller part that it reads through a
// broadcast, where that makes the loop one kernel that is quicker than its steps. So it is with a
// rate for each path, which drives a balance for each path and loan.
ir::Graph copy_shared_state(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
