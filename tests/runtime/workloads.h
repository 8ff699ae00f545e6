// One small computation of each kind that the CPU runs in its own way. Each checks its result.
#pragma once

#include <array>
#include <cmath>

#include "braze/braze.h"

namespace braze::test::workloads {

inline Tensor filled(const Shape& shape, double value) {
  return full(shape, value, DType::f32, Device::cpu()).eval();
}

inline Tensor counting(int64_t count) { return arange(count, DType::i32, Device::cpu()); }

inline bool elementwise() {
  return (counting(1 << 20).eval() * 2 + 1).to_vector<int>().back() == (1 << 21) - 1;
}

inline bool reduction() { return sum(filled({1 << 20}, 2)).item<float>() == 1 << 21; }

inline bool product() {
  const Tensor a = filled({300, 300}, 2);
  return min(matmul(a, a)).item<float>() == 1200;
}

inline bool batch_of_products() {
  const Tensor a = filled({64, 48, 48}, 1);
  return min(matmul(a, a)).item<float>() == 48;
}

inline bool solver() {
  const Tensor a = eye(200, DType::f32, Device::cpu()) * 4;
  return min(linalg::solve(a, filled({200, 8}, 8))).item<float>() == 2;
}

inline bool sorting() { return sort(-counting(1 << 18)).to_vector<int>().front() == 1 - (1 << 18); }

inline bool replay() {
  const Tensor x = filled({64}, 3);
  const Program program =
      compile([](const Tensors& in) { return Tensors{sum(in[0] * in[0])}; }, {x});
  return program(x)[0].item<float>() == 64 * 9;
}

// A kernel of its own for each length.
inline bool chain(int length) {
  Tensor x = filled({64}, 0);
  for (int i = 0; i < length; ++i) x = abs(x) + 1;
  return x.to_vector<int>().back() == length;
}

inline constexpr std::array kAll = {elementwise, reduction, product, batch_of_products,
                                    solver,      sorting,   replay};

}  // namespace braze::test::workloads
