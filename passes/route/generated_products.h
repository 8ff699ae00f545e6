// Chooses the half-precision products that become kernels of our own, for tensor cores.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Replaces a kMatmul by a kProduct where that moves fewer bytes than a library would, or saves a
// launch: if its larger operand would otherwise be stored for its sake, or if it has few tokens.
//
// The shifts and masks that unpack such an operand become constants, under guards, so that lowering
// can see which bits they take.
ir::Graph generate_products(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes
