// Finding and counting elements. Where a result's shape depends on the data, the function evaluates
// at once and waits.
#pragma once

#include <cstdint>

#include "braze/tensor.h"

namespace braze {

// For each axis, the i64 positions of the elements that are not zero, in row-major order.
[[nodiscard]] Tensors nonzero(Input x);

// Where each value would go in the ascending vector `sorted`: before or after its equals. NaN
// counts as the largest.
enum class Side { left, right };
[[nodiscard]] Tensor searchsorted(Input sorted, Operand values, Side side = Side::left);

// How often each of 0, 1, 2... occurs in a vector of integers, or the sum of its weights.
[[nodiscard]] Tensor bincount(Input x, Int min_length = 0);
[[nodiscard]] Tensor bincount(Input x, Input weights, Int min_length = 0);

}  // namespace braze
