#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Makes each exchange two steps: one that starts it, and a wait just before the first step that
// needs its result. Small exchanges that do not need each other start together, and so can share a
// message. The steps are in their final order.
void overlap_exchanges(ir::Plan& plan);

}  // namespace braze::passes
