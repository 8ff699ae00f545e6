// What the Fourier transforms share with their derivatives.
#pragma once

#include "braze/tensor.h"
#include "ir/fourier.h"

namespace braze::frontend {

// A kFft for a signal of length `n`. `x` has the dtype and the extent that it needs.
Tensor trace_fft(const Tensor& x, ir::FftKind kind, int axis, int64_t n);

}  // namespace braze::frontend
