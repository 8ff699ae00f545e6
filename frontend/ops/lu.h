// The parts of an LU factorisation, for lu_solve and for the factors' derivative.
#pragma once

#include "braze/tensor.h"

namespace braze::frontend {

Tensor unit_lower(const Tensor& factors);
// Matrices [..., n, r], after the exchanges of rows that pivots [..., n] list.
Tensor exchange_rows(const Tensor& matrices, const Tensor& pivots);

}  // namespace braze::frontend
