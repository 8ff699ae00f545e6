// What the programs that are parts of a bf16 model share: their inputs, and their tolerance.
#pragma once

#include <cmath>
#include <numbers>

#include "bench/workload.h"

namespace braze::bench {

inline Tensor linear(const Tensor& x, const Tensor& weight) { return matmul(x, weight.T()); }

// With a mean of 0, and the given standard deviation.
inline InputSpec centred(const Shape& shape, double deviation = 1, DType dtype = DType::bf16) {
  const auto bound = static_cast<float>(std::numbers::sqrt3 * deviation);
  return {shape, dtype, -bound, bound};
}

// The deviation of the weights with which a sum of so many terms keeps the size of its input.
inline double fan_in_deviation(int64_t terms) { return 1 / std::sqrt(static_cast<double>(terms)); }

// For a result with so many roundings to bf16 on its longest path. One rounding's relative error
// has a deviation of 0.43 * 2^-8, and independent errors add in squares. This is six deviations.
inline double bf16_tolerance(int64_t roundings) {
  return 6 * 0.43 * kBf16Tolerance * std::sqrt(static_cast<double>(roundings));
}

}  // namespace braze::bench
