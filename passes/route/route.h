// Sends matrix products, attention and factorisations to the libraries that do them best.
#pragma once

#include "ir/graph.h"
#include "ir/plan.h"
#include "ir/target.h"
#include "passes/machine.h"

namespace braze::passes {

// Replaces every kMatmul: by a library call, with the views before it and the arithmetic after it
// folded in, or by a multiply and a sum where a call is impossible or not worth making. Runs after
// simplification and before fusion, which would claim the folded work first. Leaves dead nodes.
ir::Graph route_library_calls(const ir::Graph& graph, const Machine& machine);

// Whether a step of library nodes is better served by kernels, or has no library at all: a sort on
// a GPU, a batch of small products, or a user's kernel.
bool runs_as_kernels(const ir::Plan& plan, const ir::Step& step, const Machine& machine);

}  // namespace braze::passes
