#pragma once

#include "ir/graph.h"
#include "passes/machine.h"

namespace braze::passes {

// Whether a library should take this kMatmul.
bool is_worth_a_call(const ir::Graph& graph, const ir::Node& matmul, const ir::Target& target);

// Replaces every kMatmul by a kGemm that reads its operands' views in place, or by a multiply and a
// sum, which fuse, where the product is of integers, small or thin.
ir::Graph route_products(const ir::Graph& graph, const Machine& machine);

// For a loop's body. Its products of small matrices then need not keep it from being one kernel.
ir::Graph write_short_products_as_sums(const ir::Graph& graph, const ir::Target& target);

}  // namespace braze::passes
