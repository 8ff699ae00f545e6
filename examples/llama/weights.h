// Loads the weights of a Hugging Face folder, and checks them against its config. Each tensor is
// converted before the next is read, so a quantised model never takes the memory of its files.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <numeric>
#include "braze/braze.h"
#include "braze/distributed.h"
#include "config.h"
#include "matrix.h"

namespace llama {

struct Storage {
  std::optional<DType> dtype;  // of the floats and the activations; by default, the checkpoint's
  Quantisation quantisation = Quantisation::none;
  distributed::Group group = distributed::world();  // whose ranks divide the matrices
};

struct Layer {
  Tensor attention_gain;
  Matrix query, key, value, output;
  Tensor mlp_gain;
  Matrix gate, up, down;
};

struct Weights {
  Matrix embedding;
  std::vector<Layer> layers;
  Tensor final_gain;
  Matrix head;
};

// The tensors of one file or of an index of shards. It knows which of them have not been read.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder) : file_(find_file(folder)) {
    for (const std::string& name : names_in(file_)) {
      // Old checkpoints hold the rotary frequencies, which Transformers also computes anew.
      if (!name.ends_with(".rotary_emb.inv_freq")) unread_.insert(name);
    }
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw std::invalid_argument(file_.string() + ": " + cause);
  }

  [[nodiscard]] const std::set<std::string>& unread() const { return unread_; }

  [[nodiscard]] Tensor read(const std::string& name, const Shape& shape) {
    if (unread_.erase(name) == 0) fail(name + " is missing");
    Tensor tensor = load_some(file_, {name}).at(name);
    if (tensor.shape() != shape || !isdtype(tensor.dtype(), "real floating")) {
      std::ostringstream cause;
      cause << name << " is " << tensor.dtype() << tensor.shape()
            << ", but config.json implies floats of shape " << shape;
      fail(cause.str());
    }
    return tensor;
  }

 private:
  static std::filesystem::path find_file(const std::filesystem::path& folder) {
    for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
      if (std::filesystem::exists(folder / name)) return folder / name;
    }
    throw std::invalid_argument(folder.string() +
                                " has neither model.safetensors nor model.safetensors.index.json, "
                                "and other formats are not supported");
  }

  std::filesystem::path file_;
  std::set<std::string> unread_;
};

inline Layer load_layer(Checkpoint& checkpoint, const Config& config, int64_t layer, DType dtype,
                        Quantisation quantisation) {
  const auto read = [&](const std::string& name, const Shape& shape) {
    return checkpoint.read("model.layers." + std::to_string(layer) + "." + name + ".weight", shape);
  };
  const auto gain = [&](const std::string& name) {
    return read(name, {config.width}).astype(dtype).eval();
  };
  const auto matrix = [&](const std::string& name, int64_t outputs, int64_t inputs) {
    return Matrix(read(name, {outputs, inputs}), dtype, quantisation);
  };
  const int64_t query_width = config.heads * config.head_size;
  const int64_t key_width = config.key_value_heads * config.head_size;
  Layer result;
  result.attention_gain = gain("input_layernorm");
  result.query = matrix("self_attn.q_proj", query_width, config.width);
  result.key = matrix("self_attn.k_proj", key_width, config.width);
  result.value = matrix("self_attn.v_proj", key_width, config.width);
  result.output = matrix("self_attn.o_proj", config.width, query_width);
  result.mlp_gain = gain("post_attention_layernorm");
  result.gate = matrix("mlp.gate_proj", config.mlp_width, config.width);
  result.up = matrix("mlp.up_proj", config.mlp_width, config.width);
  result.down = matrix("mlp.down_proj", config.width, config.mlp_width);
  return result;
}

// Returns the dtype of the activations. Errors in these two tables reach the scores directly, so
// they keep 8 bits where the layers have 4.
inline DType load_tables(Checkpoint& checkpoint, const Config& config, const Storage& storage,
                         Weights& weights) {
  const Shape shape = {config.vocabulary, config.width};
  const Tensor embedding = checkpoint.read("model.embed_tokens.weight", shape);
  const DType dtype = storage.dtype.value_or(embedding.dtype());
  const Quantisation quantisation =
      storage.quantisation == Quantisation::int4 ? Quantisation::int8 : storage.quantisation;
  weights.embedding = weights.head = Matrix(embedding, dtype, quantisation);

  const std::string head = "lm_head.weight";
  if (!config.tied_embeddings) {
    weights.head = Matrix(checkpoint.read(head, shape), dtype, quantisation);
  } else if (checkpoint.unread().contains(head) &&
             any(checkpoint.read(head, shape) != embedding).item<bool>()) {
    checkpoint.fail(head + " differs from the embedding, but config.json sets tie_word_embeddings");
  }
  return dtype;
}

// This rank's part of `count` blocks, each of this length.
inline std::pair<int64_t, int64_t> own_range(int64_t count, int64_t length,
                                             const distributed::Group& group) {
  return {count * group.rank() / group.size() * length,
          count * (group.rank() + 1) / group.size() * length};
}

// A rank takes some of the key-value heads, with their queries, and some of the MLP's hidden units.
// Each half of the layer then gives a term of a sum over the ranks.
inline void keep_own_part(Layer& layer, const Config& config, const distributed::Group& group) {
  const auto [first_key, last_key] = own_range(config.key_value_heads, config.head_size, group);
  const int64_t queries = config.heads / config.key_value_heads;
  layer.query = layer.query.with_outputs(queries * first_key, queries * last_key);
  layer.key = layer.key.with_outputs(first_key, last_key);
  layer.value = layer.value.with_outputs(first_key, last_key);
  layer.output = layer.output.with_inputs(queries * first_key, queries * last_key);
  const int64_t block = std::gcd(config.mlp_width, Matrix::kGroup);
  const auto [first, last] = own_range(config.mlp_width / block, block, group);
  layer.gate = layer.gate.with_outputs(first, last);
  layer.up = layer.up.with_outputs(first, last);
  layer.down = layer.down.with_inputs(first, last);
}

inline Weights load_weights(const std::filesystem::path& folder, const Config& config,
                            const Storage& storage) {
  Checkpoint checkpoint(folder);
  Weights weights;
  const DType dtype = load_tables(checkpoint, config, storage, weights);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    weights.layers.push_back(load_layer(checkpoint, config, layer, dtype, storage.quantisation));
    if (storage.group.size() > 1) keep_own_part(weights.layers.back(), config, storage.group);
  }
  if (storage.group.size() > 1) {
    const auto [first, last] = own_range(config.vocabulary, 1, storage.group);
    weights.head = weights.head.with_outputs(first, last);
  }
  weights.final_gain = checkpoint.read("model.norm.weight", {config.width}).astype(dtype).eval();
  if (!checkpoint.unread().empty()) {
    checkpoint.fail(*checkpoint.unread().begin() + " is not part of the model in config.json");
  }
  return weights;
}

}  // namespace llama
