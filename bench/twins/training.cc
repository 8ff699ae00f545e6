// Programs that differentiate.
#include <cmath>

#include "bench/programs/layers.h"
#include "bench/slices.h"
#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/optim.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

using enum DType;

Tensors value_and_gradients(const Derived& result) {
  Tensors all = result.values;
  all.insert(all.end(), result.derivatives.begin(), result.derivatives.end());
  return all;
}

TwinnedProgram attn_train(Size size, Generator& random) {
  const Shape shape{pick(size, 8, 1, 1), pick(size, 12, 8, 2), pick(size, 1024, 1024, 33), 64};
  NamedTensors inputs;
  for (const char* name : {"cotangent", "keys", "queries", "values"})
    inputs[name] = random.normal(shape).astype(bf16);
  return {inputs, [](const Tensors& in) {
            const auto attend = [](const Tensors& x) {
              return Tensors{nn::attention(x[0], x[1], x[2], nn::Causal::yes)};
            };
            return value_and_gradients(vjp(attend, {in[2], in[1], in[3]}, {in[0]}));
          }};
}

TwinnedProgram linear_ce_train(Size size, Generator& random) {
  const int64_t tokens = pick(size, 4096, 1024, 17);
  const int64_t width = pick(size, 2048, 256, 32);
  const int64_t classes = pick(size, 128256, 16032, 200);
  return {{{"labels", random.integers(0, classes, {tokens})},
           {"weights", (random.normal({classes, width}) * fan_in_deviation(width)).astype(bf16)},
           {"x", random.normal({tokens, width}).astype(bf16)}},
          [](const Tensors& in) {
            const auto loss = [&](const Tensors& x) {
              return nn::cross_entropy(linear(x[0], x[1]).astype(f32), in[0]);
            };
            return value_and_gradients(value_and_grad(loss, {in[2], in[1]}));
          }};
}

// With f32 weights, residuals and norms, and the rest in bf16, as under PyTorch's autocast.
Tensor gpt2_loss(const NamedTensors& weights, int64_t layers, const Tensor& ids) {
  constexpr int64_t kHeadSize = 64;
  const auto dense = [&](const Tensor& x, const std::string& name) {
    return matmul(x.astype(bf16), weights.at(name + ".weight").astype(bf16)) +
           weights.at(name + ".bias").astype(bf16);
  };
  const auto norm = [&](const Tensor& x, const std::string& name) {
    return nn::layer_norm(x, weights.at(name + ".weight"), weights.at(name + ".bias"));
  };
  Tensor x = weights.at("wte.weight")[ids[{kAll, slice(0, -1)}]] + weights.at("wpe.weight");
  const Shape shape = x.shape();
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string name = "h." + std::to_string(layer) + ".";
    const Tensor packed = reshape(dense(norm(x, name + "ln_1"), name + "attn.c_attn"),
                                  {shape[0], shape[1], 3, -1, kHeadSize});
    const Tensor qkv = permute_dims(packed, {2, 0, 3, 1, 4});
    const Tensor mixed = nn::attention(qkv[0], qkv[1], qkv[2], nn::Causal::yes);
    x += dense(reshape(permute_dims(mixed, {0, 2, 1, 3}), shape), name + "attn.c_proj");
    x +=
        dense(nn::gelu_tanh(dense(norm(x, name + "ln_2"), name + "mlp.c_fc")), name + "mlp.c_proj");
  }
  const Tensor logits = linear(reshape(norm(x, "ln_f"), {-1, shape[2]}).astype(bf16),
                               weights.at("wte.weight").astype(bf16));
  return nn::cross_entropy(logits.astype(f32), reshape(ids[{kAll, slice(1, none)}], {-1}));
}

TwinnedProgram gpt2_step(Size size, Generator& random) {
  const int64_t layers = pick(size, 12, 2, 1);
  const int64_t width = pick(size, 768, 256, 64);
  const int64_t vocabulary = pick(size, 50304, 4096, 64);
  const int64_t context = pick(size, 1024, 256, 20);
  NamedTensors weights = {{"wte.weight", 0.02 * random.normal({vocabulary, width})},
                          {"wpe.weight", 0.02 * random.normal({context, width})}};
  const auto add = [&](const std::string& name, const Tensor& weight) {
    weights[name + ".weight"] = weight;
    weights[name + ".bias"] = zeros({weight.shape()[-1]});
  };
  add("ln_f", ones({width}));
  const double residual = 0.02 / std::sqrt(2 * layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string name = "h." + std::to_string(layer) + ".";
    add(name + "ln_1", ones({width}));
    add(name + "ln_2", ones({width}));
    add(name + "attn.c_attn", 0.02 * random.normal({width, 3 * width}));
    add(name + "attn.c_proj", residual * random.normal({width, width}));
    add(name + "mlp.c_fc", 0.02 * random.normal({width, 4 * width}));
    add(name + "mlp.c_proj", residual * random.normal({4 * width, width}));
  }
  // Words are as frequent as Zipf's law says, and every second one follows from the one before.
  const Shape pairs{pick(size, 200, 20, 5), pick(size, 16, 4, 2), context / 2 + 1};
  const Tensor words = exp(random.uniform(pairs) * std::log(vocabulary - 1)).astype(i64);
  const Tensor text = reshape(stack({words, words * 7 % vocabulary}, -1), {pairs[0], pairs[1], -1});

  std::vector<std::string> names;
  for (const auto& [name, weight] : weights) names.push_back(name);
  const auto step = [=](const Tensors& in) {
    Tensors own(in.begin(), in.begin() + std::ssize(names));
    Tensors state(in.begin() + std::ssize(names), in.end() - 1);
    const auto loss = [&](const Tensors& x) {
      NamedTensors named;
      for (size_t i = 0; i < x.size(); ++i) named[names[i]] = x[i];
      return gpt2_loss(named, layers, in.back());
    };
    const auto [value, gradients] = value_and_grad(loss, own);
    optim::adamw(own, state, optim::clip_by_global_norm(gradients, 1), 1e-4);
    own.insert(own.end(), state.begin(), state.end());
    own.push_back(value[0]);
    return own;
  };
  return {weights, step, text[{ellipsis, slice(0, context + 1)}]};
}

// The inputs are the biases and the weights of three layers, then the examples and their labels.
constexpr int kMlpParameters = 6;

NamedTensors mlp_inputs(int64_t examples, int64_t hidden, Generator& random) {
  const std::array<int64_t, 4> sizes = {784, hidden, hidden, 10};
  NamedTensors inputs = {{"x", random.normal({examples, sizes[0]})},
                         {"y", random.integers(0, sizes[3], {examples})}};
  for (size_t i = 0; i < 3; ++i) {
    inputs["b" + std::to_string(i)] = 0.1 * random.normal({sizes[i + 1]});
    inputs["w" + std::to_string(i)] =
        random.normal({sizes[i], sizes[i + 1]}) * fan_in_deviation(sizes[i]);
  }
  return inputs;
}

Tensor mlp_loss(const Tensors& p, const Tensor& x, const Tensor& labels) {
  const Tensor hidden = tanh(matmul(tanh(matmul(x, p[3]) + p[0]), p[4]) + p[1]);
  return nn::cross_entropy(matmul(hidden, p[5]) + p[2], labels);
}

TwinnedProgram per_example_gradients(Size size, Generator& random) {
  return {mlp_inputs(pick(size, 256, 64, 3), pick(size, 256, 128, 5), random),
          [](const Tensors& in) {
            const Tensors parameters(in.begin(), in.begin() + kMlpParameters);
            const auto of_one = [&](const Tensors& example) {
              return grad([&](const Tensors& p) { return mlp_loss(p, example[0], example[1]); },
                          parameters);
            };
            return vmap(of_one, {in[kMlpParameters], in.back()});
          }};
}

TwinnedProgram hessian_vector_product(Size size, Generator& random) {
  NamedTensors inputs = mlp_inputs(pick(size, 1024, 256, 3), pick(size, 512, 128, 5), random);
  for (const std::string name : {"b0", "b1", "b2", "w0", "w1", "w2"})
    inputs["z" + name] = random.normal(inputs.at(name).shape());
  return {inputs, [](const Tensors& in) {
            const auto loss = [&](const Tensors& p) {
              return mlp_loss(p, in[kMlpParameters], in[kMlpParameters + 1]);
            };
            return jvp([&](const Tensors& p) { return grad(loss, p); },
                       {in.begin(), in.begin() + kMlpParameters},
                       {in.end() - kMlpParameters, in.end()})
                .derivatives;
          }};
}

// The gradient of examples/inverse_diffusion.cc, at its full size.
TwinnedProgram inverse_diffusion(Size size, Generator& random) {
  constexpr int64_t kSteps = 480;
  const int64_t side = pick(size, 96, 96, 5);
  const auto compute = [](const Tensors& in) {
    const auto loss = [&](const Tensors& unknowns) {
      const Tensor k = nn::sigmoid(unknowns[0]) / 4;
      const Tensor k_down = (k + roll(k, -1, 0)) / 2;
      const Tensor k_right = (k + roll(k, -1, 1)) / 2;
      const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
        const Tensor& u = state[0];
        const Tensor down = k_down * (roll(u, -1, 0) - u);
        const Tensor right = k_right * (roll(u, -1, 1) - u);
        return Tensors{u + down - roll(down, 1, 0) + right - roll(right, 1, 1)};
      };
      const Tensor ends =
          vmap([&](const Tensors& u) { return fori_loop(0, kSteps, step, u); }, {in[1]})[0];
      return mean(square(ends - in[0])) +
             0.02 * mean(square(roll(k, 1, 0) - k) + square(roll(k, 1, 1) - k));
    };
    return value_and_gradients(value_and_grad(loss, {in[2]}));
  };
  return {{{"pictures", 0.1 * random.normal({3, side, side})},
           {"starts", random.normal({3, side, side})},
           {"unknowns", 0.3 * random.normal({side, side})}},
          compute};
}

}  // namespace

TwinnedPrograms training_programs() {
  return {{"attn_train", attn_train},
          {"linear_ce_train", linear_ce_train},
          {"gpt2_step", gpt2_step},
          {"per_example_gradients", per_example_gradients},
          {"hessian_vector_product", hessian_vector_product},
          {"inverse_diffusion", inverse_diffusion}};
}

}  // namespace braze::bench
