#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Turns the steps of a plain C++ loop, which the trace has one after another, into a kRepeat, so
// that they reach the kernels of an explicit loop. Offsets and integer scalars may grow evenly from
// step to step. A loop that would get no such kernel stays as it is, with a note that says why.
// Runs before the rewrites that would make the steps differ.
ir::Graph roll_loops(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
