// Prices a European call by Monte Carlo, and gets its Greeks by differentiating the simulation.
// Each estimate is checked against Black and Scholes' closed form, in units of its standard error.
//
//   greeks_example [DEVICE] [--full]
#include <braze/control.h>
#include <braze/transforms.h>

#include <cmath>
#include <numbers>

#include "example.h"

namespace {

using namespace braze;
using namespace example;

constexpr double kSpot = 100, kVolatility = 0.25, kRate = 0.03, kYears = 1.5, kStrike = 105;
constexpr int64_t kBatches = 32;  // independent estimates, whose spread gives the standard error

// The derivatives of one path miss the kink of max(x, 0), so gamma would come out as 0. A softplus
// rounds the kink over about 1% of the strike, which biases the results by less than 0.1%.
Tensor payoff(const Tensor& price) {
  constexpr double kWidth = 0.5;
  return kWidth * logaddexp((price - kStrike) / kWidth, 0);
}

// The market is the spot price, the volatility, the interest rate and the years to expiry.
Tensor simulate(const Tensors& market, int64_t paths, int64_t steps, Generator& random) {
  const Tensor &spot = market[0], &volatility = market[1], &rate = market[2], &years = market[3];
  const Tensor dt = years / steps;
  const auto step = [&](const Tensor& /*i*/, const Tensors& prices) {
    const Tensor shock = sqrt(dt) * random.normal({paths}, spot.dtype(), spot.device());
    return Tensors{prices[0] * exp((rate - square(volatility) / 2) * dt + volatility * shock)};
  };
  const Tensor at_expiry = fori_loop(0, steps, step, {broadcast_to(spot, {paths})})[0];
  return exp(-rate * years) * mean(payoff(at_expiry));
}

struct Greek {
  const char* name;
  double value;
};

std::array<Greek, 6> closed_forms() {
  const auto cdf = [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; };
  const double deviation = kVolatility * std::sqrt(kYears);
  const double d1 = (std::log(kSpot / kStrike) + kRate * kYears) / deviation + deviation / 2;
  const double density = std::exp(-d1 * d1 / 2) / std::sqrt(2 * std::numbers::pi);
  const double owed = kStrike * std::exp(-kRate * kYears) * cdf(d1 - deviation);
  return {{{"price", kSpot * cdf(d1) - owed},
           {"delta", cdf(d1)},
           {"vega", kSpot * density * std::sqrt(kYears)},
           {"rho", kYears * owed},
           {"theta", -kSpot * density * deviation / (2 * kYears) - kRate * owed},
           {"gamma", density / (kSpot * deviation)}}};
}

void greeks(const Options& options) {
  const int64_t paths = options.size(32'768, 2048), steps = options.size(64, 8);
  Generator random(1);
  const auto price = [&](const Tensors& market) {
    return Tensors{simulate(market, paths, steps, random)};
  };
  // One backward pass gives the price's four derivatives.
  const auto first_order = [&](const Tensors& market) {
    const auto [value, slopes] = value_and_grad(price, market);
    return Tensors{value[0], slopes[0], slopes[1], slopes[2], -slopes[3]};
  };
  // Gamma is the derivative of delta by the spot price. The empty tangents stand for zeros.
  const auto estimate = [&](const Tensors& market) {
    auto [values, by_spot] = jvp(first_order, market, {ones_like(market[0]), {}, {}, {}});
    values.push_back(by_spot[1]);
    return Tensors{stack(values)};
  };

  // Every batch has the same market, and vmap gives each its own draws.
  Tensors markets;
  for (const double value : {kSpot, kVolatility, kRate, kYears}) {
    markets.push_back(full({kBatches}, value, DType::f32, options.device));
  }
  Tensor estimates;
  const double time =
      milliseconds(options.device, [&] { estimates = vmap(estimate, markets)[0].eval(); });
  report(std::to_string(kBatches * paths) + " paths, with compiling", time, "ms");

  const std::vector<double> means = mean(estimates, 0).to_vector<double>();
  const std::vector<double> errors = sqrt(var(estimates, 0, {}, 1) / kBatches).to_vector<double>();
  const std::array<Greek, 6> expected = closed_forms();
  std::printf("%-6s %12s %15s %12s\n", "", "simulated", "standard error", "closed form");
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto [name, value] = expected[i];
    std::printf("%-6s %12.5f %15.5f %12.5f\n", name, means[i], errors[i], value);
    require(errors[i] < 0.03 * std::abs(value), std::string(name) + " has a small standard error");
    require(std::abs(means[i] - value) < 4 * errors[i] + 1e-3 * std::abs(value),
            std::string(name) + " matches its closed form");
  }
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, greeks); }
