#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Moves a scale, an accumulation, a bias and an activation into the kGemm they follow, so that the
// library applies them while the result is still in registers. `graph` has no dead nodes.
ir::Graph fold_gemm_epilogues(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes
