#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Makes a long reduction of a transposed value walk it in the order of memory, by transposing the
// result instead. So sum(square(x.T())) becomes sum(square(x)).
ir::Graph reduce_in_memory_order(ir::Graph graph, const ir::Target& target);

}  // namespace braze::passes
