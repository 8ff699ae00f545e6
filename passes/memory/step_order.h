#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Orders the steps as the program wrote them, which keeps few values alive, except that a change in
// place waits for the other readers of its buffer, and a large temporary for its own first reader.
void order_steps(ir::Plan& plan);

}  // namespace braze::passes
