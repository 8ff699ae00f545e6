// A histogram, which follows NPBench's azimint_hist, and quartiles.
#include <algorithm>

#include "bench/programs/programs.h"

namespace braze::bench {

// The mean of the data in each ring of a detector.
WholeProgram azimint_hist_program(Size size) {
  const int64_t n = pick(size, 10'000'000, 1'000'000, 4001);
  const int64_t bins = pick(size, 1000, 1000, 20);
  const auto compute = [=](const Tensors& in) {
    const Tensor low = min(in[1]);
    const Tensor high = max(in[1]);
    return Tensors{histogram(in[1], bins, low, high, in[0]) / histogram(in[1], bins, low, high)};
  };
  const auto reference = [=](const HostInputs& in) {
    const Values radii = in[1].first(n);
    const auto range = std::ranges::minmax(radii);
    const double width = (range.max - range.min) / static_cast<double>(bins);
    const Values edges =
        tabulate(bins, [&](int64_t bin) { return static_cast<double>(bin) * width + range.min; });
    Values sums(bins);
    Values counts(bins);
    for (int64_t i = 0; i < n; ++i) {
      const auto bin = std::ranges::upper_bound(edges, radii[i]) - edges.begin() - 1;
      sums[bin] += in[0][i];
      ++counts[bin];
    }
    return std::vector{
        sample_values(tabulate(bins, [&](int64_t i) { return sums[i] / counts[i]; }))};
  };
  return {.plain = {.name = "azimint_hist",
                    .inputs = {unit_f64({n}), unit_f64({n})},
                    .compute = compute,
                    .reference = reference,
                    .tolerance = kF64Tolerance,
                    .arguments = {{"bins", bins}}}};
}

WholeProgram quantile_program(Size size) {
  const int64_t n = pick(size, 1 << 25, 1 << 21, 1000);
  const auto compute = [](const Tensors& in) {
    return Tensors{quantile(in[0], arange(1, 4, DType::f64, in[0].device()) / 4)};
  };
  const auto reference = [=](const HostInputs& in) {
    Values x = in[0].first(n);
    const auto quartile = [&](int64_t number) {
      const int64_t quarters = (number + 1) * (n - 1);
      const auto low = x.begin() + quarters / 4;
      std::ranges::nth_element(x, low);
      return *low +
             (*std::min_element(low + 1, x.end()) - *low) * static_cast<double>(quarters % 4) / 4;
    };
    return std::vector{sample_values(tabulate(3, quartile))};
  };
  return {.plain = {.name = "quantile",
                    .inputs = {unit_f64({n})},
                    .compute = compute,
                    .reference = reference,
                    .tolerance = kF64Tolerance}};
}

}  // namespace braze::bench
