#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Drops the steps that only copy one element into a long concatenation. The kernel that computes
// the element stores it there instead. See ir::Plan::inlays. A piece that is undefined needs no
// step either.
void inlay_scalars(ir::Plan& plan);

}  // namespace braze::passes
