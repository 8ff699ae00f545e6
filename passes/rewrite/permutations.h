// Moves one operation beneath the permutation of its operands.
#pragma once

#include "passes/route/match.h"

namespace braze::passes {

ir::Dims inverse_permutation(const ir::Dims& permutation);

// Whether each axis of the node is that of its operands, and their order makes no difference.
bool can_move_beneath(const ir::Graph& graph, const ir::Node& node);

// The value of such a node, as a kPermute of the same work on operands whose `permutation` is
// undone. Simplification then cancels the permutations that meet.
ir::NodeId compute_beneath(Replacement& out, ir::Node node, const ir::Dims& permutation);

}  // namespace braze::passes
