// What the sums of segments share with their derivatives.
#pragma once

#include "braze/tensor.h"

namespace braze::frontend {

// sparse::segment_sum in x's own dtype, for any axes after the first.
Tensor sum_segments(const Tensor& x, const Tensor& offsets);

// For each position below `count`, how many offsets are not above it: one more than its segment.
Tensor offsets_up_to_each(const Tensor& offsets, int64_t count);

}  // namespace braze::frontend
