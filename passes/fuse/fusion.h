// The second half of fusion: roots join into kernels. A reader joins its producer if it reads
// only its own point or its own row, and siblings join if they stream the same input. Last,
// kernels take in their stages (stages.h), and in a loop's body the small kernels
// (small_kernels.h).
#pragma once

#include "ir/plan.h"
#include "ir/tuning.h"

namespace braze::passes {

// Fills in the steps, in an order that can run, and the reasons. A kernel step has one part, with
// its group. A kAssemble has a step without parts, which only stands for its pieces.
void fuse(ir::Plan& plan, const ir::KernelLimits& limits, bool is_loop_body);

}  // namespace braze::passes
