// Arranges products so that neither an operand nor the result needs a copy that only permutes it.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// A matrix that is applied along a middle axis, as in einsum("bchw,dc->bdhw"), becomes a batch over
// the axes before it. A product that is only needed transposed exchanges its operands. Takes a
// graph without dead nodes.
ir::Graph arrange_products(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
