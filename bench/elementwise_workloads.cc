// Workloads with no reduction in them.
#include <cmath>
#include <numbers>

#include "bench/workload.h"

namespace braze::bench {
namespace {

Shape binary_shape(Size size) { return {pick(size, 10000, 4000, 30), pick(size, 1000, 1000, 50)}; }
int64_t square_side(Size size) { return pick(size, 8192, 2048, 70); }

Workload add(Size size) {
  const Shape shape = binary_shape(size);
  const auto compute = [](const Tensors& in) { return Tensors{in[0] + in[1]}; };
  const auto reference = [n = element_count(shape)](const HostInputs& in) {
    return std::vector{sample_elements(n, [&](int64_t i) { return in[0][i] + in[1][i]; })};
  };
  return {"add", {{shape}, {shape}}, compute, reference};
}

Workload power(Size size) {
  const Shape shape = binary_shape(size);
  const auto compute = [](const Tensors& in) { return Tensors{pow(in[0], in[1])}; };
  const auto reference = [n = element_count(shape)](const HostInputs& in) {
    return std::vector{sample_elements(n, [&](int64_t i) { return std::pow(in[0][i], in[1][i]); })};
  };
  return {"pow", {{shape, DType::f32, 0.5, 2}, {shape, DType::f32, -2, 2}}, compute, reference};
}

Workload bias_gelu(Size size) {
  const int64_t n = square_side(size);
  const auto compute = [](const Tensors& in) {
    const Tensor h = in[0] + in[1];
    return Tensors{0.5 * h * (1 + tanh(0.7978845608028654 * (h + 0.044715 * h * h * h))) + in[2]};
  };
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_elements(
        n * n, [&](int64_t i) { return gelu_of(in[0][i] + in[1][i % n]) + in[2][i]; })};
  };
  return {"bias_gelu", {{{n, n}, DType::f32, -3, 3}, {{n}}, {{n, n}}}, compute, reference};
}

Workload black_scholes(Size size) {
  constexpr double kRate = 0.02;
  constexpr double kVolatility = 0.3;
  constexpr double kDrift = kRate + 0.5 * kVolatility * kVolatility;
  const int64_t n = pick(size, 1 << 25, 1 << 21, 1000);
  const auto compute = [](const Tensors& in) {
    const auto cdf = [](const Tensor& x) { return 0.5 * (1 + erf(x * 0.7071067811865476)); };
    const Tensor &spot = in[0], &strike = in[1], &years = in[2];
    const Tensor spread = kVolatility * sqrt(years);
    const Tensor d1 = (log(spot / strike) + kDrift * years) / spread;
    const Tensor discounted = strike * exp(-kRate * years);
    const Tensor call = spot * cdf(d1) - discounted * cdf(d1 - spread);
    return Tensors{call, call - spot + discounted};
  };
  const auto reference = [=](const HostInputs& in) {
    // The call's price for a sign of 1, and the put's for -1.
    const auto price = [&](double sign) {
      return sample_elements(n, [&](int64_t i) {
        const auto cdf = [](double x) { return 0.5 * std::erfc(-x / std::numbers::sqrt2); };
        const double spot = in[0][i], strike = in[1][i], years = in[2][i];
        const double spread = kVolatility * std::sqrt(years);
        const double d1 = (std::log(spot / strike) + kDrift * years) / spread;
        const double discounted = strike * std::exp(-kRate * years);
        return sign * (spot * cdf(sign * d1) - discounted * cdf(sign * (d1 - spread)));
      });
    };
    return std::vector{price(1), price(-1)};
  };
  return {"black_scholes",
          {{{n}, DType::f32, 5, 30}, {{n}, DType::f32, 1, 100}, {{n}, DType::f32, 0.25, 10}},
          compute,
          reference};
}

Workload tiny_chain() {
  constexpr int64_t kLength = 1024;
  constexpr int kSteps = 5;
  const auto compute = [](const Tensors& in) {
    Tensor x = in[0];
    for (int step = 0; step < kSteps; ++step) x = tanh(x * in[1] + 0.5) - in[1];
    return Tensors{x};
  };
  const auto reference = [](const HostInputs& in) {
    return std::vector{sample_elements(kLength, [&](int64_t i) {
      double x = in[0][i];
      for (int step = 0; step < kSteps; ++step) x = std::tanh(x * in[1][i] + 0.5) - in[1][i];
      return x;
    })};
  };
  return {.name = "tiny_chain",
          .inputs = {{{kLength}}, {{kLength}}},
          .compute = compute,
          .reference = reference,
          .host_bound = true};
}

Workload transpose_add(Size size) {
  const int64_t n = square_side(size);
  const auto compute = [](const Tensors& in) { return Tensors{in[0] + in[1].T()}; };
  const auto reference = [=](const HostInputs& in) {
    return std::vector{
        sample_elements(n * n, [&](int64_t i) { return in[0][i] + in[1][i % n * n + i / n]; })};
  };
  return {"transpose_add", {{{n, n}}, {{n, n}}}, compute, reference};
}

Workload stencil(Size size) {
  const int64_t n = square_side(size);
  const auto compute = [](const Tensors& in) {
    const Tensor& x = in[0];
    const Slice before = slice(none, -2), middle = slice(1, -1), after = slice(2, none);
    return Tensors{0.2 * (x[{middle, middle}] + x[{before, middle}] + x[{after, middle}] +
                          x[{middle, before}] + x[{middle, after}])};
  };
  const auto reference = [=](const HostInputs& in) {
    const HostInput& x = in[0];
    return std::vector{sample_elements((n - 2) * (n - 2), [&](int64_t i) {
      const int64_t at = (i / (n - 2) + 1) * n + i % (n - 2) + 1;
      return (x[at] + x[at - n] + x[at + n] + x[at - 1] + x[at + 1]) / 5;
    })};
  };
  return {"stencil", {{{n, n}}}, compute, reference};
}

// The weights, biases and layer norms of GPT-2's blocks.
std::vector<Shape> transformer_shapes(int64_t blocks, int64_t width) {
  std::vector<Shape> shapes;
  for (int64_t block = 0; block < blocks; ++block) {
    shapes.insert(shapes.end(), 4, Shape{width});
    for (const auto& [from, to] : {std::pair{1, 3}, {1, 1}, {1, 4}, {4, 1}}) {
      shapes.push_back({from * width, to * width});
      shapes.push_back({to * width});
    }
  }
  return shapes;
}

// Each tensor has four inputs (parameter, gradient, both moments) and three outputs.
Workload adam(Size size) {
  const std::vector<Shape> shapes =
      transformer_shapes(pick(size, 4, 4, 1), pick(size, 768, 192, 8));
  std::vector<InputSpec> inputs;
  for (const Shape& shape : shapes) {
    inputs.insert(inputs.end(), {{shape}, {shape}, {shape}, {shape, DType::f32, 0.01, 1}});
  }
  const auto compute = [](const Tensors& in) {
    Tensors outputs;
    for (size_t i = 0; i < in.size(); i += 4) {
      const Tensor& gradient = in[i + 1];
      const Tensor m = 0.9 * in[i + 2] + 0.1 * gradient;
      const Tensor v = 0.999 * in[i + 3] + 0.001 * gradient * gradient;
      outputs.insert(outputs.end(), {in[i] - 0.001 * m / (sqrt(v) + 1e-8), m, v});
    }
    return outputs;
  };
  const auto reference = [=](const HostInputs& in) {
    std::vector<Expected> outputs;
    for (size_t t = 0; t < in.size(); t += 4) {
      const auto m = [&](int64_t i) { return 0.9 * in[t + 2][i] + 0.1 * in[t + 1][i]; };
      const auto v = [&](int64_t i) {
        return 0.999 * in[t + 3][i] + 0.001 * in[t + 1][i] * in[t + 1][i];
      };
      const auto p = [&](int64_t i) { return in[t][i] - 0.001 * m(i) / (std::sqrt(v(i)) + 1e-8); };
      const int64_t n = element_count(shapes[t / 4]);
      outputs.insert(outputs.end(),
                     {sample_elements(n, p), sample_elements(n, m), sample_elements(n, v)});
    }
    return outputs;
  };
  return {"adam", inputs, compute, reference};
}

}  // namespace

std::vector<Workload> elementwise_workloads(Size size) {
  return {add(size),    power(size),         bias_gelu(size), black_scholes(size),
          tiny_chain(), transpose_add(size), stencil(size),   adam(size)};
}

}  // namespace braze::bench
