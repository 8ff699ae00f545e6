#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Lists the nodes that can raise a fault, and which of them each output depends on.
void collect_checks(ir::Plan& plan);

}  // namespace braze::passes
