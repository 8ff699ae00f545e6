// A low-pass filter through the Fourier transform, and NPBench's sparse product.
#include <cmath>
#include <numbers>

#include "bench/programs/programs.h"
#include "braze/fft.h"
#include "braze/sparse.h"

namespace braze::bench {

WholeProgram fft_filter_program(Size size) {
  const int64_t rows = pick(size, 1024, 256, 4);
  const int64_t n = pick(size, 4096, 4096, 64);
  const double width = static_cast<double>(n) / 16;
  const auto prepare = [=](const Tensors& in) {
    return Tensors{in[0], exp(-square(arange(n / 2 + 1, DType::f64, in[0].device()) / width))};
  };
  // The same filter, as a circular convolution with its impulse response.
  const auto reference = [=](const HostInputs& in) {
    Values response(n);
    for (int64_t lag = 0; lag < n; ++lag) {
      const auto wave = [&](int64_t k) {
        const double frequency = static_cast<double>(std::min(k, n - k)) / width;
        return std::exp(-frequency * frequency) *
               std::cos(2 * std::numbers::pi * static_cast<double>(k * lag % n) /
                        static_cast<double>(n));
      };
      response[lag] = sum_of(n, wave) / static_cast<double>(n);
    }
    const auto element = [&](int64_t at) {
      return sum_of(n,
                    [&](int64_t i) { return in[0][at - at % n + i] * response[(at + n - i) % n]; });
    };
    return std::vector{sample_elements(rows * n, element, n)};
  };
  return {.plain = {.name = "fft_filter",
                    .inputs = {unit_f64({rows, n})},
                    .compute =
                        [=](const Tensors& in) {
                          return Tensors{fft::irfft(fft::rfft(in[0]) * in[1], n)};
                        },
                    .reference = reference,
                    .tolerance = kF64Tolerance,
                    .prepare = prepare}};
}

// A row has 1 to 31 entries, in the 4,096 columns from its diagonal on.
WholeProgram spmv_program(Size size) {
  constexpr int64_t kLongestRow = 31;
  const int64_t n = pick(size, 2'000'000, 200'000, 500);
  const auto prepare = [=](const Tensors& in) {
    const Tensor offsets = cumulative_sum(in[0], 0, IncludeInitial::yes).astype(DType::i32);
    const Tensor rows = repeat(arange(n, DType::i32, in[0].device()), in[0]);
    const Slice entries = slice(0, rows.size());
    const Tensor keys = rows.astype(DType::i64) * n + (rows + in[1][entries]) % n;
    // The peers sort each row by its columns too.
    const Tensor order = argsort(keys);
    return Tensors{offsets, (keys[order] % n).astype(DType::i32), in[2][order], in[3]};
  };
  const auto reference = [=](const HostInputs& in) {
    std::vector<int64_t> offsets = {0};
    for (int64_t row = 0; row < n; ++row)
      offsets.push_back(offsets.back() + std::llround(in[0][row]));
    const auto element = [&](int64_t row) {
      return sum_of(offsets[row + 1] - offsets[row], [&](int64_t i) {
        return in[2][offsets[row] + i] * in[3][(row + std::llround(in[1][offsets[row] + i])) % n];
      });
    };
    return std::vector{sample_elements(n, element, kLongestRow)};
  };
  return {.plain = {.name = "spmv",
                    .inputs = {{{n}, DType::i32, 1, kLongestRow + 1},
                               {{n * kLongestRow}, DType::i32, 0, 4096},
                               unit_f64({n * kLongestRow}),
                               unit_f64({n})},
                    .compute =
                        [=](const Tensors& in) {
                          return Tensors{sparse::matmul({in[0], in[1], in[2], {n, n}}, in[3])};
                        },
                    .reference = reference,
                    .tolerance = kF64Tolerance,
                    .prepare = prepare}};
}

}  // namespace braze::bench
