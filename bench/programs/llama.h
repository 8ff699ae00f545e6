// The sizes of the Llama programs and the order of their inputs, which llama.cc and its references
// in host_llama.cc share. An `Array` is a Tensor or a HostInput.
#pragma once

#include <cstdint>
#include <vector>

#include "bench/inputs.h"
#include "bench/reference.h"

namespace braze::bench {

struct Llama {
  static constexpr double kEpsilon = 1e-5;

  int64_t width;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t hidden;
  int64_t vocabulary;
  int64_t layers = 1;
  int64_t batch = 1;
  int64_t length = 0;       // of the cache, or of the prompt
  bool has_logits = false;  // or else the last layer's output is the result

  [[nodiscard]] int64_t group() const { return heads / kv_heads; }
};

template <class Array>
struct LlamaLayer {
  static constexpr int64_t kInputs = 9;

  explicit LlamaLayer(const Array* in)
      : attention_gain(in[0]),
        query(in[1]),
        key(in[2]),
        value(in[3]),
        output(in[4]),
        mlp_gain(in[5]),
        gate(in[6]),
        up(in[7]),
        down(in[8]) {}

  Array attention_gain, query, key, value, output;
  Array mlp_gain, gate, up, down;
};

template <class Array>
struct PrefillInputs {
  explicit PrefillInputs(const std::vector<Array>& in)
      : x(in[0]), cosines(in[1]), sines(in[2]), layer(&in[3]) {}

  Array x;               // [batch, length, width]
  Array cosines, sines;  // [length, head_size]
  LlamaLayer<Array> layer;
};

template <class Array>
struct DecodeInputs {
  DecodeInputs(const std::vector<Array>& in, const Llama& model)
      : DecodeInputs(in.data(), &in[2 * model.layers], model.layers) {}

  std::vector<Array> caches;  // each layer's keys and values, [batch, kv_heads, length, head_size]
  Array tokens;               // [batch, 1]
  Array position;             // [1]
  Array cosines, sines;       // [length, head_size]
  Array embedding, final_gain;
  std::vector<LlamaLayer<Array>> layers;

 private:
  DecodeInputs(const Array* first, const Array* rest, int64_t layer_count)
      : caches(first, rest),
        tokens(rest[0]),
        position(rest[1]),
        cosines(rest[2]),
        sines(rest[3]),
        embedding(rest[4]),
        final_gain(rest[5]) {
    for (int64_t i = 0; i < layer_count; ++i) {
      layers.emplace_back(&rest[6 + i * LlamaLayer<Array>::kInputs]);
    }
  }
};

std::vector<Expected> host_llama_decode(const HostInputs& inputs, const Llama& model);
std::vector<Expected> host_llama_prefill(const HostInputs& inputs, const Llama& model);

}  // namespace braze::bench
