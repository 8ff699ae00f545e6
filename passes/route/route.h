// Sends matrix products, attention and factorisations to the libraries that do them best.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

// Replaces every kMatmul: by a library call, with the views before it and the arithmetic after it
// folded in, or by a multiply and a sum where a call is impossible or not worth making. Runs after
// simplification and before fusion, which would claim the folded work first. Leaves dead nodes.
ir::Graph route_library_calls(const ir::Graph& graph, const ir::Target& target);

// The operand whose buffer the result of a library node may take if it dies there, or -1.
int overwritable_operand(const ir::Node& node);

// Whether a library node could share a call with any other.
bool is_batchable(const ir::Node& node);

// Whether one call can compute two independent library nodes. It is an equivalence relation.
bool can_share_call(const ir::Graph& graph, ir::NodeId a, ir::NodeId b);

// Whether a library node needs a flag among Plan::checks.
bool raises_fault(const ir::Node& node);

}  // namespace braze::passes
