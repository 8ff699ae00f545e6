// Turns a step into launches of kernel IR.
#pragma once

#include "absl/status/status.h"
#include "ir/plan.h"

namespace braze::codegen {

// Fills in the launches and the scratch of a step that has one scheduled part, or whose library
// nodes run as kernels. Reads the plan's target, graph and checks. The status is
// kOutOfRange if the kernel needs more arguments or shared memory than the target has.
absl::Status lower(const ir::Plan& plan, ir::Step& step);

}  // namespace braze::codegen
