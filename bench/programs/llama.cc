// Llama 3.2 1B in bf16, written as Hugging Face writes it: a step of decoding, and a prompt's
// layer.
#include "bench/programs/llama.h"

#include "bench/programs/layers.h"
#include "bench/programs/programs.h"
#include "bench/slices.h"

namespace braze::bench {
namespace {

// A norm, a projection, RoPE's products and sum, the softmax, its product, a projection and a
// residual sum; then a norm, a projection, SiLU, its product, a projection and a residual sum.
constexpr int64_t kRoundingsInALayer = 14;

// From [batch, time, heads * head_size] to [batch, heads, time, head_size], and back.
Tensor split_heads(const Tensor& x, const Llama& model) {
  return permute_dims(reshape(x, {x.shape()[0], x.shape()[1], -1, model.head_size}), {0, 2, 1, 3});
}
Tensor join_heads(const Tensor& x) {
  return reshape(permute_dims(x, {0, 2, 1, 3}), {x.shape()[0], x.shape()[2], -1});
}

Tensor rope(const Tensor& x, const Tensor& cosines, const Tensor& sines) {
  const int64_t half = x.shape()[-1] / 2;
  const Tensor turned =
      concat({-x[{ellipsis, slice(half, none)}], x[{ellipsis, slice(none, half)}]}, -1);
  return x * cosines + turned * sines;
}

struct Projections {
  Tensor queries, keys, values;
};

Projections project(const Tensor& x, const LlamaLayer<Tensor>& layer, const Tensor& cosines,
                    const Tensor& sines, const Llama& model) {
  const Tensor h = nn::rms_norm(x, layer.attention_gain, Llama::kEpsilon);
  return {rope(split_heads(linear(h, layer.query), model), cosines, sines),
          rope(split_heads(linear(h, layer.key), model), cosines, sines),
          split_heads(linear(h, layer.value), model)};
}

Tensor finish_layer(const Tensor& input, const Tensor& attended, const LlamaLayer<Tensor>& layer) {
  const Tensor x = input + linear(join_heads(attended), layer.output);
  const Tensor h = nn::rms_norm(x, layer.mlp_gain, Llama::kEpsilon);
  return x + linear(nn::silu(linear(h, layer.gate)) * linear(h, layer.up), layer.down);
}

// The updated caches, and then the result.
Tensors llama_decode(const Tensors& inputs, const Llama& model) {
  const DecodeInputs in(inputs, model);
  const Tensor cosines = in.cosines[in.position];
  const Tensor sines = in.sines[in.position];
  const Tensor mask = arange(model.length, DType::i64, in.position.device()) <= in.position;
  Tensor x = in.embedding[in.tokens];
  Tensors results = in.caches;
  for (int64_t i = 0; i < model.layers; ++i) {
    const Projections now = project(x, in.layers[i], cosines, sines, model);
    Tensor& keys = results[2 * i];
    Tensor& values = results[2 * i + 1];
    keys.set({kAll, kAll, in.position}, now.keys);
    values.set({kAll, kAll, in.position}, now.values);
    const Tensor attended = nn::attention(now.queries, repeat(keys, model.group(), 1),
                                          repeat(values, model.group(), 1), mask);
    x = finish_layer(x, attended, in.layers[i]);
  }
  if (model.has_logits) x = linear(nn::rms_norm(x, in.final_gain, Llama::kEpsilon), in.embedding);
  results.push_back(x);
  return results;
}

Tensors llama_prefill(const Tensors& inputs, const Llama& model) {
  const PrefillInputs in(inputs);
  const Projections all = project(in.x, in.layer, in.cosines, in.sines, model);
  const Tensor attended = nn::attention(all.queries, repeat(all.keys, model.group(), 1),
                                        repeat(all.values, model.group(), 1), nn::Causal::yes);
  return {finish_layer(in.x, attended, in.layer)};
}

Llama llama_of(Size size) {
  return {.width = pick(size, 2048, 512, 72),
          .heads = pick(size, 32, 8, 6),
          .kv_heads = pick(size, 8, 2, 2),
          .head_size = pick(size, 64, 64, 16),
          .hidden = pick(size, 8192, 2048, 100),
          .vocabulary = pick(size, 128256, 8192, 203)};
}

InputSpec gain_spec(const Llama& model) { return {{model.width}, DType::bf16, 0.5, 1.5}; }
InputSpec rope_spec(const Llama& model) { return {{model.length, model.head_size}, DType::bf16}; }

void add_layer_specs(std::vector<InputSpec>& specs, const Llama& model) {
  const auto weight = [](int64_t outputs, int64_t inputs, double gain = 1) {
    return centred({outputs, inputs}, gain * fan_in_deviation(inputs));
  };
  const int64_t all_heads = model.heads * model.head_size;
  const InputSpec key_or_value = weight(model.kv_heads * model.head_size, model.width);
  const InputSpec gate_or_up = weight(model.hidden, model.width);
  // With smaller queries, attention averages so many values that a check would hardly see it.
  specs.insert(specs.end(), {gain_spec(model), weight(all_heads, model.width, 2), key_or_value,
                             key_or_value, weight(model.width, all_heads), gain_spec(model),
                             gate_or_up, gate_or_up, weight(model.width, model.hidden)});
}

WholeProgram decode_program(const char* name, Llama model, Size size) {
  model.length = pick(size, 1024, 256, 37);
  // The tiny cache is not full, so that its mask hides something.
  const auto position = static_cast<float>(model.length - pick(size, 1, 1, 8));
  const auto caches = static_cast<size_t>(2 * model.layers);
  std::vector specs(caches, centred({model.batch, model.kv_heads, model.length, model.head_size}));
  specs.push_back({{model.batch, 1}, DType::i64, 0, static_cast<float>(model.vocabulary)});
  specs.push_back({{1}, DType::i64, position, position});
  const size_t passed = specs.size();
  specs.insert(specs.end(), {rope_spec(model), rope_spec(model),
                             centred({model.vocabulary, model.width}), gain_spec(model)});
  for (int64_t i = 0; i < model.layers; ++i) add_layer_specs(specs, model);

  // The caches count once, as outputs. Only the logits read the whole embedding.
  int64_t bytes = model.has_logits ? 0 : -byte_count({model.vocabulary, model.width}, DType::bf16);
  for (size_t i = caches; i < specs.size(); ++i)
    bytes += byte_count(specs[i].shape, specs[i].dtype);
  return {.plain = {.name = name,
                    .inputs = specs,
                    .compute = [=](const Tensors& in) { return llama_decode(in, model); },
                    .reference = [=](const HostInputs& in) { return host_llama_decode(in, model); },
                    .tolerance = bf16_tolerance(model.layers * kRoundingsInALayer),
                    .bytes_read = bytes,
                    .arguments = {{"layers", model.layers}, {"has_logits", model.has_logits}},
                    .state = caches,
                    .captured = specs.size() - passed}};
}

}  // namespace

WholeProgram llama_decode_program(Size size) {
  Llama model = llama_of(size);
  model.layers = pick(size, 16, 4, 2);
  model.has_logits = true;
  return decode_program("llama_decode", model, size);
}

WholeProgram llama_decode_b32_program(Size size) {
  Llama model = llama_of(size);
  model.batch = pick(size, 32, 32, 3);
  return decode_program("llama_decode_b32", model, size);
}

WholeProgram llama_prefill_program(Size size) {
  Llama model = llama_of(size);
  model.batch = pick(size, 4, 2, 2);
  model.length = pick(size, 2048, 256, 29);
  std::vector specs = {centred({model.batch, model.length, model.width}), rope_spec(model),
                       rope_spec(model)};
  add_layer_specs(specs, model);
  const int64_t weights =
      model.width * (2 * (model.heads + model.kv_heads) * model.head_size + 3 * model.hidden);
  const int64_t attention = model.length * model.heads * model.head_size;
  return {
      .plain = {.name = "llama_prefill",
                .inputs = specs,
                .compute = [=](const Tensors& in) { return llama_prefill(in, model); },
                .reference = [=](const HostInputs& in) { return host_llama_prefill(in, model); },
                .tolerance = bf16_tolerance(kRoundingsInALayer),
                .flops = 2 * model.batch * model.length * (weights + attention),
                .captured = specs.size() - 1}};
}

}  // namespace braze::bench
