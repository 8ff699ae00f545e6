#pragma once

#include "ir/graph.h"

namespace braze::passes {

// Removes operations that do nothing and shortens chains of views. Every rewrite keeps every bit of
// every result, and none reads the value of a scalar. Replaced nodes stay behind, dead.
//
// It also removes emptiness, so that later passes need not think of it: every empty value becomes a
// constant without operands, and no other node has an empty operand.
ir::Graph simplify(const ir::Graph& graph);

}  // namespace braze::passes
