// Lets a stencil's interior be computed while its halos travel. In
//
//   p = with_halo(u, 1);  v = p[:-2] + p[1:-1] + p[2:]
//
// one kernel for v would wait for the halos. So v is computed with zeros in their place, and its
// first and last rows are then computed again, and written over it.
#pragma once

#include "ir/graph.h"

namespace braze::passes {

// The graph has no dead nodes.
ir::Graph separate_interiors(ir::Graph graph);

}  // namespace braze::passes
