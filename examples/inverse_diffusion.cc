// Recovers the diffusion coefficient of a periodic plate, which varies from place to place, from
// noisy pictures of how three patterns of heat have spread. The gradient goes back through the time
// loop, and vmap runs the three experiments.
//
//   inverse_diffusion_example [DEVICE] [--full]
#include <braze/control.h>
#include <braze/optim.h>
#include <braze/transforms.h>

#include <cmath>
#include <numbers>

#include "example.h"

namespace {

using namespace braze;
using namespace example;

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kNoise = 1e-3;
constexpr double kSmoothing = 0.02;

// Explicit steps of du/dt = div(k grad u), in units of cells and steps.
Tensor diffuse(const Tensor& start, const Tensor& k, int64_t steps) {
  const Tensor k_down = (k + roll(k, -1, 0)) / 2, k_right = (k + roll(k, -1, 1)) / 2;
  const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
    const Tensor& u = state[0];
    const Tensor down = k_down * (roll(u, -1, 0) - u), right = k_right * (roll(u, -1, 1) - u);
    return Tensors{u + down - roll(down, 1, 0) + right - roll(right, 1, 1)};
  };
  return fori_loop(0, steps, step, {start})[0];
}

// The steps are stable for a coefficient between 0 and 1/4, so no guess may leave that range.
Tensor coefficient(const Tensor& unknowns) { return nn::sigmoid(unknowns) / 4; }

Tensor roughness(const Tensor& k) {
  return mean(square(roll(k, 1, 0) - k) + square(roll(k, 1, 1) - k));
}

double relative_error(const Tensor& x, const Tensor& truth) {
  return sqrt(sum(square(x - truth)) / sum(square(truth))).item<double>();
}

// The gradient gives the slope along a direction, and so does a central difference.
void check_gradient(const std::function<Tensor(const Tensors&)>& loss, const Tensor& at,
                    const Tensor& direction) {
  constexpr double kStep = 0.02;
  const auto slope = sum(grad(loss, {at})[0] * direction).item<double>();
  const auto moved = [&](double by) { return loss({(at + by * direction).eval()}).item<double>(); };
  const double difference = (moved(kStep) - moved(-kStep)) / (2 * kStep);
  require(std::abs(slope / difference - 1) < 0.01, "the gradient matches a finite difference");
}

void inverse_diffusion(const Options& options) {
  const int64_t side = options.size(96, 24), steps = options.size(480, 30);
  const int64_t iterations = options.size(300, 150);
  const Tensor axis = linspace(0, 1, side, Endpoint::no, DType::f32, options.device);
  const Tensors xy = meshgrid({axis, axis});
  const Tensor &x = xy[0], &y = xy[1];
  const auto spot = [&](double at_x, double at_y) {
    return exp(-40 * (square(x - at_x) + square(y - at_y)));
  };
  const Tensor truth = (0.1 + 0.1 * spot(0.35, 0.4) - 0.06 * spot(0.7, 0.65)).eval();
  const Tensor starts =
      stack({sin(2 * kTurn * x), sin(2 * kTurn * y), cos(2 * kTurn * (x + y))}).eval();

  const auto simulate = [&](const Tensor& k) {
    return vmap([&](const Tensors& u) { return Tensors{diffuse(u[0], k, steps)}; }, {starts})[0];
  };
  const Tensor noise = kNoise * Generator(1).normal(starts.shape(), DType::f32, options.device);
  const Tensor pictures = (simulate(truth) + noise).eval();
  const auto loss = [&](const Tensors& unknowns) {
    const Tensor k = coefficient(unknowns[0]);
    const double weight = kSmoothing * std::pow(static_cast<double>(side) / 24, 2);
    return mean(square(simulate(k) - pictures)) + weight * roughness(k);
  };

  Tensors state = {zeros_like(truth)};
  check_gradient(loss, state[0], truth / 0.1);
  const double first_error = relative_error(coefficient(state[0]), truth);

  // The state is the unknowns, and then AdamW's own.
  std::ranges::move(optim::adamw_state(state), std::back_inserter(state));
  const auto descend = [&](const Tensors& in) {
    Tensors out = {in[0]}, adamw(in.begin() + 1, in.end());
    optim::adamw(out, adamw, grad(loss, out), 0.05, {.epsilon = 1e-12, .weight_decay = 0});
    out.insert(out.end(), adamw.begin(), adamw.end());
    return out;
  };
  const Program iterate = compile(descend, state);
  const double time = milliseconds(options.device, [&] {
    for (int64_t i = 0; i < iterations; ++i) state = iterate(std::move(state));
  });

  const double error = relative_error(coefficient(state[0]), truth);
  report(std::to_string(iterations) + " gradients of " + std::to_string(steps) + " steps", time,
         "ms");
  report("error of the first guess", 100 * first_error, "%");
  report("error of the recovered coefficient", 100 * error, "%");
  require(error < 0.03, "the coefficient is recovered to within 3%");
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, inverse_diffusion); }
