// Mamba's selective scan, and the clipping of a model's gradients.
#include <algorithm>
#include <cmath>

#include "bench/programs/programs.h"
#include "bench/slices.h"
#include "braze/control.h"

namespace braze::bench {
namespace {

constexpr int64_t kStates = 16;

// h = exp(dt a) h + dt x b at each time, and y = h . c
struct StateSpace {
  explicit StateSpace(const Tensors& in) : x(in[0]), dt(in[1]), b(in[2]), c(in[3]), a(in[4]) {}
  Tensor x, dt;  // [batch, time, channel]
  Tensor b, c;   // [batch, time, state]
  Tensor a;      // [channel, state]
};

// By doubling, which is how a recurrence is written with whole-array operations.
Tensors selective_scan(const StateSpace& model) {
  Tensor decay = exp(model.dt[{ellipsis, newaxis}] * model.a);
  Tensor h = (model.dt * model.x)[{ellipsis, newaxis}] * model.b[{kAll, kAll, newaxis}];
  for (int64_t lag = 1; lag < model.x.shape()[1]; lag *= 2) {
    const auto delayed = [&](const Tensor& t, double fill) {
      return pad(t[{kAll, slice(none, -lag)}], {{0, 0}, {lag, 0}, {0, 0}, {0, 0}}, fill);
    };
    h = h + decay * delayed(h, 0);
    decay = decay * delayed(decay, 1);
  }
  return {sum(h * model.c[{kAll, kAll, newaxis}], -1)};
}

Tensors explicit_selective_scan(const StateSpace& model) {
  const auto body = [&](const Tensors& state, const Tensors& now) -> Scanned {
    const Tensor x = now[0][{ellipsis, newaxis}];
    const Tensor dt = now[1][{ellipsis, newaxis}];
    const Tensor h = exp(dt * model.a) * state[0] + dt * x * now[2][{kAll, newaxis}];
    return {{h}, {sum(h * now[3][{kAll, newaxis}], -1)}};
  };
  const Shape& shape = model.x.shape();
  const Tensor start = zeros({shape[0], shape[2], kStates}, DType::f32, model.x.device());
  return scan(body, {start}, {model.x, model.dt, model.b, model.c}, 1).outputs;
}

std::vector<Expected> host_selective_scan(const HostInputs& in, const Shape& shape) {
  const int64_t length = shape[1];
  const int64_t channels = shape[2];
  const auto output = [&](int64_t position) {
    const int64_t channel = position % channels;
    const int64_t last = position / channels;  // counted through the whole batch
    return sum_of(kStates, [&](int64_t state) {
      const double a = in[4][channel * kStates + state];
      double h = 0;
      for (int64_t t = last - last % length; t <= last; ++t) {
        const double dt = in[1][t * channels + channel];
        h = std::exp(dt * a) * h + dt * in[0][t * channels + channel] * in[2][t * kStates + state];
      }
      return h * in[3][last * kStates + state];
    });
  };
  return {sample_elements(element_count(shape), output, length * kStates)};
}

// The gradients, scaled to a norm of at most 1, and then their norm before that.
Tensors grad_clip(const Tensors& gradients) {
  Tensors squares;
  for (const Tensor& gradient : gradients) squares.push_back(sum(gradient * gradient));
  const Tensor norm = sqrt(sum(stack(squares)));
  const Tensor factor = minimum(1 / (norm + 1e-6), 1);
  Tensors results;
  for (const Tensor& gradient : gradients) results.push_back(gradient * factor);
  results.push_back(norm);
  return results;
}

std::vector<Expected> host_grad_clip(const HostInputs& in, const std::vector<InputSpec>& specs) {
  const double norm = std::sqrt(sum_of(std::ssize(in), [&](int64_t t) {
    return parallel_sum(element_count(specs[t].shape),
                        [&](int64_t i) { return in[t][i] * in[t][i]; });
  }));
  std::vector<Expected> expected;
  expected.reserve(in.size() + 1);
  for (size_t t = 0; t < in.size(); ++t) {
    expected.push_back(sample_elements(element_count(specs[t].shape), [&](int64_t i) {
      return in[t][i] / std::max(norm + 1e-6, 1.0);
    }));
  }
  expected.push_back(sample_values({norm}));
  return expected;
}

// Each of GPT-2's blocks has four linear layers and two layer norms.
std::vector<InputSpec> gpt2_gradients(int64_t blocks, int64_t d) {
  std::vector<InputSpec> specs;
  for (int64_t block = 0; block < blocks; ++block) {
    for (const Shape& weight : {Shape{3 * d, d}, Shape{d, d}, Shape{4 * d, d}, Shape{d, 4 * d}}) {
      specs.push_back({weight});
      specs.push_back({{weight[0]}});
    }
    specs.insert(specs.end(), 4, InputSpec{{d}});
  }
  return specs;
}

}  // namespace

WholeProgram selective_scan_program(Size size) {
  const Shape shape{2, pick(size, 1024, 256, 19), pick(size, 1536, 256, 8)};
  const InputSpec projection{{shape[0], shape[1], kStates}};
  return {
      .plain = {.name = "selective_scan",
                .inputs = {{shape},
                           {shape, DType::f32, 0.001, 0.1},
                           projection,
                           projection,
                           {{shape[2], kStates}, DType::f32, -4, -0.5}},
                .compute = [](const Tensors& in) { return selective_scan(StateSpace(in)); },
                .reference = [=](const HostInputs& in) { return host_selective_scan(in, shape); },
                .tolerance = kF32SumTolerance},
      .explicit_form = [](const Tensors& in) { return explicit_selective_scan(StateSpace(in)); }};
}

WholeProgram grad_clip_program(Size size) {
  const std::vector<InputSpec> specs =
      gpt2_gradients(pick(size, 12, 12, 2), pick(size, 768, 192, 8));
  return {.plain = {.name = "grad_clip",
                    .inputs = specs,
                    .compute = grad_clip,
                    .reference = [=](const HostInputs& in) { return host_grad_clip(in, specs); },
                    .tolerance = kF32SumTolerance,
                    .state = specs.size()}};
}

}  // namespace braze::bench
