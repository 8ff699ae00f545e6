#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Computes only the part of a large value that a slice or a gather takes. Fusion does that by
// itself for elementwise work, but a product, a reduction, a scan or a sort is stored whole. So a
// row of matmul(a, b) becomes the product of a row of `a` with `b`.
ir::Graph narrow_to_excerpts(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
