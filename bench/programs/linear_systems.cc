// A triangular system, which follows NPBench's trisolv, and a least-squares fit.
#include "bench/programs/programs.h"

namespace braze::bench {

WholeProgram trisolv_program(Size size) {
  const int64_t n = pick(size, 1000, 1000, 41);
  const auto reference = [=](const HostInputs& in) {
    Values x;
    for (int64_t row = 0; row < n; ++row) {
      const double known = sum_of(row, [&](int64_t i) { return in[0][row * n + i] * x[i]; });
      x.push_back((in[1][row] - known) / (in[0][row * n + row] + static_cast<double>(n)));
    }
    return std::vector{sample_values(x)};
  };
  const auto compute = [](const Tensors& in) {
    return Tensors{linalg::solve_triangular(in[0], in[1], linalg::Triangle::lower)};
  };
  const auto prepare = [=](const Tensors& in) {
    return Tensors{tril(in[0]) + n * eye(n, DType::f64, in[0].device()), in[1]};
  };
  return {.plain = {.name = "trisolv",
                    .inputs = {unit_f64({n, n}), unit_f64({n})},
                    .compute = compute,
                    .reference = reference,
                    .tolerance = kF64Tolerance,
                    .prepare = prepare}};
}

// Each row is measured twice, with opposite errors. So the best fit is known.
WholeProgram lstsq_program(Size size) {
  const int64_t half = pick(size, 100'000, 10'000, 101);
  const int64_t n = pick(size, 128, 64, 8);
  const auto prepare = [](const Tensors& in) {
    const Tensor exact = matmul(in[0], in[1]);
    return Tensors{concat({in[0], in[0]}), concat({exact + in[2], exact - in[2]})};
  };
  return {.plain = {
              .name = "lstsq",
              .inputs = {unit_f64({half, n}), unit_f64({n}), unit_f64({half})},
              .compute = [](const Tensors& in) { return Tensors{linalg::lstsq(in[0], in[1])}; },
              .reference =
                  [=](const HostInputs& in) { return std::vector{sample_values(in[1].first(n))}; },
              .tolerance = kF64Tolerance,
              .prepare = prepare}};
}

}  // namespace braze::bench
