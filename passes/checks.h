// What lowering asks of a plan's graph as a whole.
#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Fills in `has_one_use`, `checks` and `output_checks`. The plan's loops have been planned.
void find_uses_and_checks(ir::Plan& plan);

}  // namespace braze::passes
