#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Whether it is a reduction that may be done in parts. A half type's sum is rounded only once.
bool is_separable(const ir::Node& node);
// For those parts. A mean of means would round more often.
ir::Op combining_op(const ir::Node& reduction);

// Reduces an axis before the views that repeat it along other axes. So the sum or the maximum of
// each window of 9 by 21 takes 9 terms and then 21, rather than 189.
ir::Graph separate_window_reductions(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
