#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Reduces an axis before the views that repeat it along other axes. So the sum or the maximum of
// each window of 9 by 21 takes 9 terms and then 21, rather than 189.
ir::Graph separate_window_reductions(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
