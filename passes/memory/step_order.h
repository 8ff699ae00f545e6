#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Orders the steps as the program wrote them, which keeps few values alive, except that a change in
// place waits for the other readers of its buffer, and a large temporary for its own first reader.
// An exchange between ranks starts as early as it can, and its readers come as late.
void order_steps(ir::Plan& plan);

}  // namespace braze::passes
