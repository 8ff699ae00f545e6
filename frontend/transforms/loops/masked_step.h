// One step of a loop under vmap, for the examples that are still `running`, a bool for each.
//
// The others stand in for one that is: they repeat its work, so they raise no fault and make no NaN
// of their own, and then keep their state. A gather or a scatter costs what it touches, as it does
// without vmap.
#pragma once

#include "frontend/transforms/rules.h"

namespace braze::frontend {

// All the state is mapped. The captures are the loop's.
Tensors masked_step(const Batch& loop, const ir::Graph& body, const Tensors& state,
                    const Tensor& running);

}  // namespace braze::frontend
