// The parts of an LU factorisation, for lu_solve and for the factors' derivative.
#pragma once

#include "braze/linalg.h"

namespace braze::frontend {

Tensor unit_lower(const Tensor& factors);
// Matrices [..., n, r], after the exchanges of rows that pivots [..., n] list.
Tensor exchange_rows(const Tensor& matrices, const Tensor& pivots);
// Their product along the last axis is the determinant.
Tensor signed_pivots(const linalg::Lu& lu);

}  // namespace braze::frontend
