#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Turns a concat of many operands, or a stack of costly ones, into pieces that are written one by
// one. Fused as a view, it would make every element compute all of them and choose one.
ir::Graph split_long_concats(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes
