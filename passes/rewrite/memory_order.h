#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Makes a long reduction or a stencil of a transposed value walk it in the order of memory, by
// transposing the result instead. So sum(square(x.T())) becomes sum(square(x)), and a filter along
// the rows of x.T() one along the columns of x. Transposes around any such work cancel.
ir::Graph work_in_memory_order(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
