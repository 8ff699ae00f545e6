#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Whether it lays a few large values side by side, each in one run of memory or in long rows.
bool is_short_stack(const ir::Graph& graph, const ir::Node& node, const ir::Target& target);

// Works on each component of a short stack by itself, if the program takes the stack apart again,
// as it does with the fields of a fluid. One kernel can then compute all the components of a point.
ir::Graph separate_components(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
