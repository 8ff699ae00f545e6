// Plans the bodies of loops, and makes steps of them. See ir/loop_plan.h.
#pragma once

#include "passes/pipeline.h"

namespace braze::passes {

// Fills in Plan::loops, and adds the bodies' guards and notes to the graph. It precedes fusion.
// Fails with kAborted if later rewrites have taken a rolled loop's kernel away.
absl::Status plan_loops(ir::Plan& plan, const Machine& machine, const Lowering& lower);

// Fusion stores all of a loop's operands. This drops the kernels that fill those which the loop
// does not read from memory after all.
void drop_unread_operands(ir::Plan& plan);

// Turns the library steps of loop nodes into kernels, or into steps that run a body.
void make_loop_steps(ir::Plan& plan);

}  // namespace braze::passes
