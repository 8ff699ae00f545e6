// Turns products into kernels of our own, for tensor cores.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Replaces a kMatmul by a kProduct where choose_products() says so.
//
// The shifts and masks that unpack streamed weights become constants, under guards, so that
// lowering can see which bits they take.
ir::Graph generate_products(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes
