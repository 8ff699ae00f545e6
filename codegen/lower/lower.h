// Turns a scheduled group into kernel IR.
#pragma once

#include "absl/status/status.h"
#include "ir/plan.h"

namespace braze::codegen {

// Fills in the kernel, shared memory and scratch of a step that has one part, and that part's
// blocks, bindings and overwrites. Reads the plan's target, graph and checks. The status is
// kOutOfRange if the kernel needs more arguments or shared memory than the target has.
absl::Status lower(const ir::Plan& plan, ir::Step& step);

}  // namespace braze::codegen
