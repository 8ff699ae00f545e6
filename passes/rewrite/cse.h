#pragma once

#include "ir/graph.h"

namespace braze::passes {

// Makes one node of those that apply the same operation to the same operands, so that it is
// computed once and has one value.
//
// Scalars are never merged by value, or the plan would depend on them. The exception is the offsets
// of windows on one operand: those that are equal in this run share a slot, under a guard, so that
// x.set(s, x[s] + 1) is seen to read only where it writes.
ir::Graph merge_common_nodes(const ir::Graph& graph);

}  // namespace braze::passes
