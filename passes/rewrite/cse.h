#pragma once

#include <cstdint>
#include <limits>

#include "ir/graph.h"

namespace braze::passes {

// Makes one node of those that apply the same operation to the same operands, so that it is
// computed once and has one value.
//
// Merging scalars by value makes the plan depend on them, so it happens under a guard, and in two
// cases only. The offsets of windows on one operand share a slot if they are equal in this run, so
// that x.set(s, x[s] + 1) is seen to read only where it writes. So do the floats that one operation
// applies to one value of at least `costly_bytes`, as when a model is run again with one of its
// parameters changed. Only a graph's first plan does that, so that floats that vary from run to run
// need one more plan, and not one for each pattern.
ir::Graph merge_common_nodes(const ir::Graph& graph,
                             int64_t costly_bytes = std::numeric_limits<int64_t>::max());

}  // namespace braze::passes
