#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Gives every stored value a place. A result takes the buffer of an input that dies in its step and
// is read only where it is written; values that do not outlive the run share one buffer. Adds a
// copy before a change in place whose base is still needed, and drops the steps of kAssemble.
void plan_buffers(ir::Plan& plan);

}  // namespace braze::passes
