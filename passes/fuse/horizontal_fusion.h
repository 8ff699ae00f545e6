#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Makes one launch of independent steps that run the same kernel, and one call of library steps
// that can share one. Then orders the steps as the program wrote them, which keeps few values
// alive, except that a change in place waits for the other readers of its buffer.
void merge_and_order_steps(ir::Plan& plan);

}  // namespace braze::passes
