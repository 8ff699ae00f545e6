// The arguments of a solver that takes a right-hand side.
#pragma once

#include "absl/functional/function_ref.h"
#include "braze/tensor.h"

namespace braze::frontend {

// Checks that `b` is one vector, or matrices with the rows of `a`. `solve` gets both as matrices in
// f32 or f64, whose batch axes broadcast. Its result is rounded, and is a vector if `b` is.
Tensor solve_for_sides(const Tensor& a, const Tensor& b,
                       absl::FunctionRef<Tensor(const Tensor& a, const Tensor& b)> solve);

}  // namespace braze::frontend
