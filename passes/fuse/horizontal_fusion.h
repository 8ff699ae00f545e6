#pragma once

#include "ir/plan.h"

namespace braze::passes {

// Makes one launch of independent steps that run the same kernel, and one call of library steps
// that can share one.
void fuse_horizontally(ir::Plan& plan);

}  // namespace braze::passes
