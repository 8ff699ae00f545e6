// Moves one operation beneath the permutation of its operands.
#pragma once

#include "passes/route/match.h"

namespace braze::passes {

ir::Dims inverse_permutation(const ir::Dims& permutation);

// The value of `node`, as a kPermute of the same work on operands whose `permutation` is undone.
// Simplification then cancels the permutations that meet. The node is elementwise, a slice, a roll,
// a pad, or a reduction that does not number its terms.
ir::NodeId compute_beneath(Replacement& out, ir::Node node, const ir::Dims& permutation);

}  // namespace braze::passes
