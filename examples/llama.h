// Llama in ordinary operations, with grouped heads and a key-value cache. llama.cc is the program
// around it, and llama/ has the config, the weights and the sampler. Under mpirun, the ranks divide
// each layer between them.
//
//   const llama::Model model("SmolLM2-135M-Instruct", {.quantisation = llama::Quantisation::int8});
//   const std::vector<int64_t> ids = model.generate({504, 3575, 282, 4649, 314}, {.count = 20});
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <numbers>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "braze/braze.h"
#include "braze/control.h"
#include "llama/config.h"
#include "llama/sampler.h"
#include "llama/weights.h"

namespace llama {

using namespace braze;
using Ids = std::vector<int64_t>;

struct Request {
  int64_t count = 0;  // the most tokens to add
  Sampler sampler = Sampler();
  bool stop_at_eos = true;                // the eos token is then the last of the result
  std::function<void(int64_t)> on_token;  // hears of each token as soon as it is chosen
};

// The angle by which each pair of a head's elements turns from one position to the next.
inline Tensor rotary_frequencies(const Config& config) {
  const Tensor exponents = arange(0, config.head_size, 2, DType::f64) / config.head_size;
  Tensor frequencies = pow(config.rope_theta, -exponents);
  if (const std::optional<RopeScaling>& scaling = config.rope_scaling) {
    const Tensor turns = frequencies * scaling->original_context / (2 * std::numbers::pi);
    const double band = scaling->high_frequency_factor - scaling->low_frequency_factor;
    const Tensor kept = clip((turns - scaling->low_frequency_factor) / band, 0, 1);
    frequencies *= kept + (1 - kept) / scaling->factor;
  }
  return frequencies.astype(DType::f32).eval();
}

class Model {
 public:
  explicit Model(const std::filesystem::path& folder, const Storage& storage = {})
      : group_(storage.group),
        config_(read_config(folder)),
        weights_(load_weights(folder, config_, storage)),
        frequencies_(rotary_frequencies(config_)) {}

  [[nodiscard]] const Config& config() const { return config_; }

  // For each of the ids, the f32 scores of the token after it.
  [[nodiscard]] Tensor logits(const Ids& ids) const {
    check(ids, 0);
    Cache cache;
    return scores(transform(asarray(ids), cache));
  }

  // The tokens that follow the prompt.
  [[nodiscard]] Ids generate(const Ids& prompt, Request request) const {
    check(prompt, std::max<int64_t>(request.count - 1, 0));
    Ids tokens;
    if (request.count <= 0) return tokens;
    Tensors state = read_prompt(prompt, request);
    const auto decode = [&](const Tensors& old) { return advance(old, request.sampler); };
    std::optional<Program> step;
    while (true) {
      const auto token = state[0].item<int64_t>();
      if (token == kNotFinite) {
        throw std::runtime_error("the scores are not finite; f16 may be too narrow for this model");
      }
      tokens.push_back(token);
      if (request.on_token) request.on_token(token);
      const bool is_last = request.stop_at_eos && config_.eos_ids.contains(token);
      if (is_last || std::ssize(tokens) == request.count) return tokens;
      if (!step) step = compile(decode, state);
      state = (*step)(std::move(state));  // moved in, so the cache is updated in place
    }
  }

 private:
  static constexpr int64_t kNotFinite = -1;  // stands for a token

  // For each layer, the keys and then the values: [key-value heads, 1, tokens, head size].
  struct Cache {
    Tensors tensors;
    std::optional<Tensor> position;  // of the one new token; without it, the ids start a text
  };

  struct Rotation {
    Tensor cosines;
    Tensor sines;

    // Hugging Face's weights pair each element of a head's first half with one of its second.
    [[nodiscard]] Tensor operator()(const Tensor& x) const {
      const int64_t half = x.shape()[-1] / 2;
      const Tensor a = x[{ellipsis, slice(none, half)}];
      const Tensor b = x[{ellipsis, slice(half, none)}];
      return concat({a * cosines - b * sines, b * cosines + a * sines}, -1).astype(x.dtype());
    }
  };

  void check(const Ids& ids, int64_t further) const {
    if (ids.empty()) throw std::invalid_argument("the prompt has no tokens");
    for (const int64_t id : ids) {
      if (id >= 0 && id < config_.vocabulary) continue;
      throw std::invalid_argument("the id " + std::to_string(id) +
                                  " is outside the vocabulary of " +
                                  std::to_string(config_.vocabulary));
    }
    if (further > config_.context - std::ssize(ids)) {
      throw std::invalid_argument("the model reads at most " + std::to_string(config_.context) +
                                  " tokens");
    }
  }

  // The state of decoding is the newest token, its position, and the cache. The cache has room for
  // the whole text, so its shapes never change and one Program serves every step.
  [[nodiscard]] Tensors read_prompt(const Ids& prompt, Request& request) const {
    Cache cache;
    Tensors state = {next_token(asarray(prompt), cache, request.sampler),
                     full({}, std::ssize(prompt), DType::i64)};
    for (const Tensor& tensor : cache.tensors) {
      state.push_back(pad(tensor, {{0, 0}, {0, 0}, {0, request.count - 1}, {0, 0}}));
    }
    cache.tensors.clear();
    eval(state);
    return state;
  }

  [[nodiscard]] Tensors advance(const Tensors& state, Sampler& sampler) const {
    Cache cache{.tensors = {state.begin() + 2, state.end()}, .position = state[1]};
    Tensors next = {next_token(state[0], cache, sampler), state[1] + 1};
    next.insert(next.end(), cache.tensors.begin(), cache.tensors.end());
    return next;
  }

  [[nodiscard]] Tensor next_token(const Tensor& ids, Cache& cache, Sampler& sampler) const {
    const Tensor last = scores(transform(ids, cache)[slice(-1, none)]);
    return where(all(isfinite(last), -1), sampler(last), kNotFinite);
  }

  // The last layer's [ids, width] output. The ids' keys and values join the cache.
  [[nodiscard]] Tensor transform(const Tensor& ids, Cache& cache) const {
    const Tensor positions = cache.position ? reshape(*cache.position, {1}) : arange(ids.size());
    const Tensor angles = outer(positions.astype(DType::f32), frequencies_);
    const Rotation rotate{.cosines = cos(angles), .sines = sin(angles)};
    cache.tensors.resize(2 * weights_.layers.size());

    Tensor x = weights_.embedding.floats()[ids];
    for (size_t i = 0; i < weights_.layers.size(); ++i) {
      const Layer& layer = weights_.layers[i];
      x += summed(attend(norm(x, layer.attention_gain), i, rotate, cache));
      const Tensor normed = norm(x, layer.mlp_gain);
      x += summed(layer.down(nn::silu(layer.gate(normed)) * layer.up(normed)));
    }
    return x;
  }

  [[nodiscard]] Tensor summed(const Tensor& term) const {
    return group_.size() == 1 ? term : distributed::all_reduce(term, {}, group_);
  }

  [[nodiscard]] Tensor attend(const Tensor& x, size_t index, const Rotation& rotate,
                              Cache& cache) const {
    const Layer& layer = weights_.layers[index];
    const Tensor q = rotate(split_heads(layer.query(x), config_.heads / config_.key_value_heads));
    const Tensor k = rotate(split_heads(layer.key(x), 1));
    const Tensor v = split_heads(layer.value(x), 1);

    Tensor& keys = cache.tensors[2 * index];
    Tensor& values = cache.tensors[2 * index + 1];
    Tensor mixed;
    if (const std::optional<Tensor>& position = cache.position) {
      keys = dynamic_update_slice(keys, k, *position, 2);
      values = dynamic_update_slice(values, v, *position, 2);
      mixed = nn::attention(q, keys, values, arange(keys.shape()[2]) <= *position);
    } else {
      keys = k;
      values = v;
      mixed = nn::attention(q, k, v, nn::Causal::yes);
    }
    return layer.output(reshape(permute_dims(mixed, {2, 0, 1, 3}), {x.shape()[0], -1}));
  }

  // Gives [key-value heads, group, tokens, head size]. Keys and values have a group of one, which
  // broadcasts over the queries' group, so the cache holds no copies.
  [[nodiscard]] Tensor split_heads(const Tensor& x, int64_t group) const {
    const Shape shape = {x.shape()[0], -1, group, config_.head_size};
    return permute_dims(reshape(x, shape), {1, 2, 0, 3});
  }

  [[nodiscard]] Tensor norm(const Tensor& x, const Tensor& gain) const {
    return nn::rms_norm(x, gain, config_.norm_epsilon);
  }

  [[nodiscard]] Tensor scores(const Tensor& x) const {
    const Tensor own = weights_.head(norm(x, weights_.final_gain)).astype(DType::f32);
    return group_.size() == 1 ? own : distributed::all_gather(own, -1, group_);
  }

  distributed::Group group_;
  Config config_;
  Weights weights_;
  Tensor frequencies_;
};

}  // namespace llama
