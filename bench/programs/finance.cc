// The Monte Carlo price of an Asian call of one year, with its delta and vega by differences.
#include <algorithm>
#include <cmath>

#include "bench/programs/programs.h"

namespace braze::bench {
namespace {

constexpr double kInterest = 0.05;
constexpr double kStrike = 100;

// The same in each call, with a row for each path.
Tensor shocks(const Shape& shape, Device device) {
  return Generator(1).normal(shape, DType::f32, device);
}

Tensors mc_asian(const Tensor& z) {
  const double dt = 1 / static_cast<double>(z.shape()[1]);
  const auto price = [&](double spot, double volatility) {
    const Tensor returns =
        (kInterest - volatility * volatility / 2) * dt + volatility * std::sqrt(dt) * z;
    const Tensor prices = spot * exp(cumulative_sum(returns, 1));
    return std::exp(-kInterest) * mean(maximum(mean(prices, 1) - kStrike, 0));
  };
  return {price(100, 0.2), (price(101, 0.2) - price(99, 0.2)) / 2,
          (price(100, 0.21) - price(100, 0.19)) / 0.02};
}

// It takes the same draws, so that no sampling error hides a mistake.
std::vector<Expected> host_mc_asian(const Tensor& draws) {
  const int64_t paths = draws.shape()[0];
  const int64_t steps = draws.shape()[1];
  const std::vector<float> z = draws.to_vector<float>();
  const double dt = 1 / static_cast<double>(steps);
  const auto price = [&](double spot, double volatility) {
    const double drift = (kInterest - volatility * volatility / 2) * dt;
    const double spread = volatility * std::sqrt(dt);
    const double payoffs = parallel_sum(paths, [&](int64_t path) {
      double stock = spot;
      double average = 0;
      for (int64_t step = 0; step < steps; ++step) {
        stock *= std::exp(drift + spread * z[path * steps + step]);
        average += stock * dt;
      }
      return std::max(average - kStrike, 0.0);
    });
    return std::exp(-kInterest) * payoffs / static_cast<double>(paths);
  };
  return {sample_values({price(100, 0.2)}), sample_values({(price(101, 0.2) - price(99, 0.2)) / 2}),
          sample_values({(price(100, 0.21) - price(100, 0.19)) / 0.02})};
}

}  // namespace

WholeProgram mc_asian_program(Size size, Device device) {
  const int64_t paths = pick(size, 1 << 20, 1 << 15, 20000);
  const int64_t steps = pick(size, 252, 252, 16);
  const auto draw = [=] { return shocks({paths, steps}, device); };
  return {.plain = {.name = "mc_asian",
                    .compute = [=](const Tensors&) { return mc_asian(draw()); },
                    .reference = [=](const HostInputs&) { return host_mc_asian(draw()); },
                    .tolerance = kF32SumTolerance,
                    .arguments = {{"paths", paths}, {"steps", steps}}}};
}

}  // namespace braze::bench
