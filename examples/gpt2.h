// GPT-2 in ordinary operations, with a key-value cache. gpt2.cc is the program around it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "braze/braze.h"
#include "braze/control.h"

namespace gpt2 {

using namespace braze;

constexpr int64_t kHeadSize = 64;  // in every size of GPT-2

// The keys and values of the tokens so far: for each layer, [heads, capacity, head size]. Its
// shapes never change, so every step after the prompt runs the same plan.
struct Cache {
  Tensors keys;
  Tensors values;
  int64_t length = 0;
  std::optional<Tensor> position = std::nullopt;  // stands for the length in a Program
};

class Model {
 public:
  // The names are those of openai-community/gpt2. Transformers saves them with a prefix.
  explicit Model(const NamedTensors& weights) {
    const std::string prefix = "transformer.";
    std::set<std::string> layer_names;
    for (const auto& [name, tensor] : weights) {
      const std::string key = name.substr(name.starts_with(prefix) ? prefix.size() : 0);
      weights_[key] = tensor;
      if (key.starts_with("h.")) layer_names.insert(key.substr(0, key.find('.', 2)));
    }
    layers_ = static_cast<int>(layer_names.size());
    const int64_t width = weight("wte.weight").shape()[1];
    if (width % kHeadSize != 0) throw std::invalid_argument("the model's heads are not 64 wide");
    heads_ = width / kHeadSize;
  }

  [[nodiscard]] int64_t vocabulary() const { return weight("wte.weight").shape()[0]; }

  // For each of the ids, the scores of the token after it.
  [[nodiscard]] Tensor logits(const Tensor& ids) const { return logits_of_embeddings(embed(ids)); }

  // The same, from the ids' rows of wte.weight.
  [[nodiscard]] Tensor logits_of_embeddings(const Tensor& embeddings) const {
    Cache cache = empty_cache(embeddings.shape()[0]);
    return scores(transform(embeddings, cache));
  }

  [[nodiscard]] Cache empty_cache(int64_t capacity) const {
    const Tensor& positions = weight("wpe.weight");
    if (const int64_t limit = positions.shape()[0]; capacity > limit) {
      throw std::invalid_argument("the model reads at most " + std::to_string(limit) + " tokens");
    }
    const Tensor empty = zeros({heads_, capacity, kHeadSize}, positions.dtype());
    return {Tensors(layers_, empty), Tensors(layers_, empty)};
  }

  // The likeliest token after those in the cache and then `ids`, which join the cache.
  [[nodiscard]] Tensor next_token(const Tensor& ids, Cache& cache) const {
    return argmax(scores(transform(embed(ids), cache)[-1]), 0, keepdims);
  }

  [[nodiscard]] Tensor generate(const Tensor& prompt, int count) const {
    const int64_t known = prompt.size();
    Cache cache = empty_cache(known + count - 1);
    if (count == 0) return zeros({0}, DType::i64);
    Tensors state = {pad(next_token(prompt, cache), {{known, count - 1}}),
                     full({}, known, DType::i64)};
    for (Tensors* layers : {&cache.keys, &cache.values}) {
      std::ranges::move(*layers, std::back_inserter(state));
    }
    // The state is moved in, so each step updates it in place.
    for (int i = 1; i < count; ++i) {
      const Program& step = decoder(state);
      state = step(std::move(state));
    }
    return state[0][slice(known, none)].eval();
  }

 private:
  // One step of decoding. The state is the text, the position of its last token, and the cache.
  const Program& decoder(const Tensors& example) const {
    const auto step = [this](const Tensors& state) {
      const auto keys = state.begin() + 2;
      Cache cache{.keys = {keys, keys + layers_},
                  .values = {keys + layers_, state.end()},
                  .position = state[1]};
      const Tensor token = next_token(dynamic_slice(state[0], state[1], 1), cache);
      Tensors next = {dynamic_update_slice(state[0], token, state[1] + 1), state[1] + 1};
      next.insert(next.end(), cache.keys.begin(), cache.keys.end());
      next.insert(next.end(), cache.values.begin(), cache.values.end());
      return next;
    };
    const int64_t length = example[0].size();
    if (!decoders_.contains(length)) decoders_.emplace(length, compile(step, example));
    return decoders_.at(length);
  }

  // The rows of a table that belong to `count` new tokens.
  static Tensor rows_for(const Tensor& table, const Cache& cache, int64_t count) {
    return cache.position ? dynamic_slice(table, *cache.position, count)
                          : table[slice(cache.length, cache.length + count)];
  }

  static Tensor with_rows(Tensor table, const Tensor& rows, const Cache& cache) {
    if (cache.position) return dynamic_update_slice(table, rows, *cache.position, 1);
    return table.set({slice(), slice(cache.length, cache.length + rows.shape()[1])}, rows);
  }
  static std::string layer_name(int layer) { return "h." + std::to_string(layer) + "."; }

  [[nodiscard]] const Tensor& weight(const std::string& name) const {
    const auto found = weights_.find(name);
    if (found == weights_.end()) throw std::invalid_argument("the model has no " + name);
    return found->second;
  }

  [[nodiscard]] Tensor linear(const Tensor& x, const std::string& name) const {
    return matmul(x, weight(name + ".weight")) + weight(name + ".bias");
  }

  [[nodiscard]] Tensor norm(const Tensor& x, const std::string& name) const {
    return nn::layer_norm(x, weight(name + ".weight"), weight(name + ".bias"));
  }

  [[nodiscard]] Tensor attend(const Tensor& x, int layer, Cache& cache) const {
    const std::string name = layer_name(layer) + "attn.";
    const int64_t count = x.shape()[0];
    const Tensor packed = reshape(linear(x, name + "c_attn"), {count, 3, heads_, kHeadSize});
    const Tensor qkv = permute_dims(packed, {1, 2, 0, 3});

    Tensor& keys = cache.keys[layer];
    Tensor& values = cache.values[layer];
    keys = with_rows(std::move(keys), qkv[1], cache);
    values = with_rows(std::move(values), qkv[2], cache);

    Tensor mixed;
    if (cache.length == 0 && !cache.position) {
      mixed = nn::attention(qkv[0], qkv[1], qkv[2], nn::Causal::yes);
    } else {
      const Tensor positions = arange(keys.shape()[1]);
      mixed = nn::attention(qkv[0], keys, values,
                            positions <= rows_for(positions, cache, count)[{slice(), newaxis}]);
    }
    return linear(reshape(permute_dims(mixed, {1, 0, 2}), {count, -1}), name + "c_proj");
  }

  [[nodiscard]] Tensor embed(const Tensor& ids) const { return weight("wte.weight")[ids]; }

  // The last layer's [ids, width] output for tokens that follow those in the cache.
  [[nodiscard]] Tensor transform(const Tensor& embeddings, Cache& cache) const {
    const int64_t count = embeddings.shape()[0];
    Tensor x = embeddings + rows_for(weight("wpe.weight"), cache, count);
    for (int layer = 0; layer < layers_; ++layer) {
      const std::string name = layer_name(layer);
      x += attend(norm(x, name + "ln_1"), layer, cache);
      const Tensor hidden = nn::gelu_tanh(linear(norm(x, name + "ln_2"), name + "mlp.c_fc"));
      x += linear(hidden, name + "mlp.c_proj");
    }
    cache.length += count;
    return x;
  }

  [[nodiscard]] Tensor scores(const Tensor& x) const {
    return matmul(norm(x, "ln_f"), weight("wte.weight").T());
  }

  NamedTensors weights_;
  int layers_ = 0;
  int64_t heads_ = 0;
  mutable std::map<int64_t, Program> decoders_;  // by the length of the text
};

}  // namespace gpt2
