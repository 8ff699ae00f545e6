#pragma once

#include "braze/tensor.h"
#include "ir/library/collective.h"

namespace braze::frontend {

// Gives the value, which has this shape, and the token.
Tensors record_collective(const ir::Collective& collective, const Tensor& x, ir::Dims shape);

// The function of the lines that take one rank's part of a tensor.
inline constexpr const char* kShardFunction = "shard";

}  // namespace braze::frontend
