// Fourier transforms and sums of segments, by their definitions.
#pragma once

#include "tests/support/reference/reference.h"

namespace braze::test {

// Both fill in the elements of `result`, which has its type.

// The error that it allows grows with the logarithm of the length.
void transform(const ir::Node& fft, const Expected& x, Expected& result);
void sum_segments(const Expected& x, const Expected& offsets, bool contracted, Expected& result);

}  // namespace braze::test
