// Products of a matrix and a vector, which follow NPBench's atax and gesummv.
#include "bench/programs/host_layers.h"
#include "bench/programs/programs.h"

namespace braze::bench {

WholeProgram atax_program(Size size) {
  const int64_t m = pick(size, 18000, 1800, 91);
  const int64_t n = pick(size, 22000, 2200, 110);
  const auto compute = [](const Tensors& in) {
    return Tensors{matmul(matmul(in[0], in[1]), in[0])};
  };
  const auto reference = [=](const HostInputs& in) {
    const Values ax = host_linear({in[1].first(n)}, in[0], m)[0];
    const auto output = [&](int64_t column) {
      return sum_of(m, [&](int64_t row) { return ax[row] * in[0][row * n + column]; });
    };
    return std::vector{sample_elements(n, output, m)};
  };
  return {.plain = {.name = "atax",
                    .inputs = {unit_f64({m, n}), unit_f64({n})},
                    .compute = compute,
                    .reference = reference,
                    .tolerance = kF64Tolerance}};
}

WholeProgram gesummv_program(Size size) {
  const int64_t n = pick(size, 11200, 2000, 101);
  const auto compute = [](const Tensors& in) {
    return Tensors{matmul(1.5 * in[0], in[2]) + matmul(1.2 * in[1], in[2])};
  };
  const auto reference = [=](const HostInputs& in) {
    const auto output = [&](int64_t row) {
      return sum_of(n, [&](int64_t i) {
        return (1.5 * in[0][row * n + i] + 1.2 * in[1][row * n + i]) * in[2][i];
      });
    };
    return std::vector{sample_elements(n, output, 2 * n)};
  };
  return {.plain = {.name = "gesummv",
                    .inputs = {unit_f64({n, n}), unit_f64({n, n}), unit_f64({n})},
                    .compute = compute,
                    .reference = reference,
                    .tolerance = kF64Tolerance}};
}

}  // namespace braze::bench
