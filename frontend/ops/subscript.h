// Indexing, for operations that are written with it.
#pragma once

#include "braze/tensor.h"

namespace braze::frontend {

// x[:, :, entry], with `axis` colons.
Tensor along_axis(const Tensor& x, int axis, Index entry);

}  // namespace braze::frontend
