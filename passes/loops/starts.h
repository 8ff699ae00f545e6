#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Where a loop overwrites most of a tensor without reading it, as in
//
//   out = zeros(...);  for (t = 1; t < n; ++t) out.set(t, ...)
//
// only the rest of that tensor is filled, or copied from an input.
ir::Graph narrow_loop_starts(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
