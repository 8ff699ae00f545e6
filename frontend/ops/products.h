// What products and solvers share.
#pragma once

#include "frontend/trace/trace.h"

namespace braze::frontend {

// All but the last two axes.
Shape batch_shape(const Tensor& matrices);
Shape with_axes(const Shape& batch, Extents inner);

// A contraction keeps its dtype, where sum() widens it.
Tensor sum_in_dtype(const Tensor& x, const Axes& axes);

// Both throw at the current call.
void check_matrices(const Tensor& a);
void check_square_matrices(const Tensor& a);

}  // namespace braze::frontend
