#pragma once

#include "braze/tensor.h"
#include "ir/library/collective.h"

namespace braze::frontend {

// Gives the value, which has this shape, and the token.
Tensors record_collective(const ir::Collective& collective, const Tensor& x, ir::Dims shape);

// Such as "1 of 4".
std::string own_rank();

}  // namespace braze::frontend
