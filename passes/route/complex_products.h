// Makes one real product of the four that tracing writes for a product of complex matrices.
#pragma once

#include "ir/graph.h"
#include "passes/machine.h"

namespace braze::passes {

// The library then reads stored complex matrices in place, and has larger tiles to work with. Takes
// a graph without dead nodes, so a product of which only one part is needed stays two real ones.
ir::Graph join_complex_products(ir::Graph graph, const Machine& machine);

}  // namespace braze::passes
