// What llama_example does with no arguments: it saves a tiny random model as a sharded folder,
// loads it again, and compares it with the same model in plain loops.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "llama.h"
#include "llama/plain_model.h"
#include "temporary_folder.h"

namespace llama::self_check {

using Json = nlohmann::json;

inline void require(bool holds, const std::string& claim) {
  if (!holds) throw std::runtime_error("it is not true that " + claim);
}

// The files of a PlainModel, in a temporary folder.
class Folder : public example::TemporaryFolder {
 public:
  void write_shards(const PlainModel& model) const {
    std::map<std::string, NamedTensors> shards;
    Json index;
    for (const auto& [name, parameter] : model.parameters()) {
      const bool is_mlp = name.find(".mlp.") != std::string::npos;
      const std::string shard = is_mlp ? "model-2.safetensors" : "model-1.safetensors";
      shards[shard][name] = tensor_of(parameter).astype(is_mlp ? DType::bf16 : DType::f32);
      index["weight_map"][name] = shard;
    }
    for (const auto& [shard, tensors] : shards) save_all(path() / shard, tensors);
    std::ofstream(path() / "model.safetensors.index.json") << index;
  }

  void write_one_file(const PlainModel& model) const {
    NamedTensors tensors;
    for (const auto& [name, parameter] : model.parameters()) tensors[name] = tensor_of(parameter);
    save_all(path() / "model.safetensors", tensors);
  }

  // `changes` is JSON whose keys replace those of the model's own config.
  void write_config(const std::string& changes = "{}") const {
    Json config = Json::parse(R"({
      "model_type": "llama", "vocab_size": 48, "hidden_size": 32, "intermediate_size": 64,
      "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
      "max_position_embeddings": 64, "rms_norm_eps": 1e-3, "eos_token_id": 47,
      "rope_parameters": {"rope_type": "llama3", "rope_theta": 500, "factor": 8,
        "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32}})");
    config.update(Json::parse(changes));
    std::ofstream(path() / "config.json") << config;
  }

 private:
  static Tensor tensor_of(const PlainModel::Parameter& parameter) {
    return asarray(std::vector<float>(parameter.values.begin(), parameter.values.end()),
                   parameter.shape);
  }
};

inline double largest_difference(const std::vector<double>& a, const std::vector<double>& b) {
  require(a.size() == b.size(), "the results have the same size");
  double largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::isnan(a[i] - b[i])) return INFINITY;
    largest = std::max(largest, std::abs(a[i] - b[i]));
  }
  return largest;
}

// Compares the logits of a prompt, and then the tokens after it, which it returns.
inline Ids compare(const std::string& name, const Model& model, PlainModel plain, const Ids& prompt,
                   const Sampling& sampling) {
  constexpr int64_t kCount = 12;
  std::vector<double> logits;
  std::vector<double> scores;
  for (const int64_t id : prompt) {
    scores = plain.read(id);
    logits.insert(logits.end(), scores.begin(), scores.end());
  }
  const double error = largest_difference(model.logits(prompt).to_vector<double>(), logits);
  std::cout << name << ": the logits are within " << error << " of those of plain loops\n";
  require(error < 1e-4, "the logits match");

  Ids tokens;
  for (Sampler sampler(sampling); std::ssize(tokens) < kCount; scores = plain.read(tokens.back())) {
    const std::vector<float> row(scores.begin(), scores.end());
    tokens.push_back(sampler(asarray(row, {1, row.size()})).item<int64_t>());
  }
  const Request request{.count = kCount, .sampler = Sampler(sampling), .stop_at_eos = false};
  require(model.generate(prompt, request) == tokens,
          "decoding with the cache gives the same tokens");
  return tokens;
}

inline void check_greedy_decoding(const Folder& folder, const PlainModel& plain) {
  const Ids prompt = {3, 14, 15, 9, 26};
  folder.write_config();
  Ids tokens = compare("f32 and bf16 shards, greedy", Model(folder.path()), plain, prompt, {});

  const int64_t eos = tokens[tokens.size() / 2];
  std::ofstream(folder.path() / "generation_config.json") << Json{{"eos_token_id", {1000, eos}}};
  const Request request{.count = std::ssize(tokens)};
  tokens.erase(std::ranges::find(tokens, eos) + 1, tokens.end());
  require(Model(folder.path()).generate(prompt, request) == tokens, "decoding stops at an eos id");
}

// The layers are int4 and the tied embedding is int8.
inline void check_quantised_decoding() {
  const PlainModel plain(/*tied=*/true);
  const Folder folder;
  folder.write_one_file(plain);
  folder.write_config(R"({"tie_word_embeddings": true})");
  const Model model(folder.path(), {.quantisation = Quantisation::int4});
  compare("int4, tied, sampled", model, plain, {27, 18, 28, 1, 8}, {.temperature = 1, .seed = 1});
}

// Rounding to the nearest level leaves a mean error of a quarter of the step between levels.
inline void check_rounding(Quantisation quantisation, double step) {
  const Tensor weights = (2 * Generator(1).uniform({32, 32}) - 1).eval();
  const Tensor errors = abs(Matrix(weights, DType::f32, quantisation).floats() - weights);
  require(mean(errors).item<double>() < 0.3 * step, "quantising rounds to the nearest level");
}

// At this temperature the odds are 4:36:1:16:9:25. Top-k leaves 36:16:9:25, of which the three
// likeliest are the fewest that reach 0.87. Of all six, that would take four.
inline void check_sampling() {
  constexpr int kDraws = 4000;
  const Tensor scores = broadcast_to(log(asarray({2.f, 6.f, 1.f, 4.f, 3.f, 5.f})), {kDraws, 6});
  const auto draw = [&](uint64_t seed) {
    Sampler sampler({.temperature = 0.5, .top_k = 4, .top_p = 0.87, .seed = seed});
    return sampler(scores).to_vector<int64_t>();
  };
  const Ids ids = draw(1);
  std::vector<double> shares(6);
  for (const int64_t id : ids) shares.at(id) += 1.0 / kDraws;
  require(shares[0] + shares[2] + shares[4] == 0, "top-k and top-p exclude the unlikely tokens");
  require(largest_difference(shares, {0, 36.0 / 77, 0, 16.0 / 77, 0, 25.0 / 77}) < 0.03,
          "tokens are drawn with their probabilities");
  require(draw(1) == ids && draw(2) != ids, "the seed decides the draws");
}

inline void check_old_spelling(const Folder& folder) {
  folder.write_config();
  const Config config = read_config(folder.path());
  folder.write_config(R"({"rope_parameters": null, "rope_theta": 500, "rope_scaling": {
    "type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
    "original_max_position_embeddings": 32}})");
  require(read_config(folder.path()) == config, "both spellings of the config mean the same");
}

inline void check_refusal(const Folder& folder, const std::string& changes,
                          const std::string& cause) {
  folder.write_config(changes);
  std::string message = "no error";
  try {
    const Model model(folder.path());
  } catch (const std::invalid_argument& error) {
    message = error.what();
  }
  require(message.find(cause) != std::string::npos,
          changes + " is refused with '" + cause + "'; it gave " + message);
}

inline void run() {
  (void)distributed::world();  // which chooses the default device
  const PlainModel plain(/*tied=*/false);
  const Folder folder;
  folder.write_shards(plain);
  check_greedy_decoding(folder, plain);
  check_quantised_decoding();
  check_rounding(Quantisation::int8, 1.0 / 127);
  check_rounding(Quantisation::int4, 1.0 / 8);
  check_sampling();
  check_old_spelling(folder);
  check_refusal(folder, R"({"model_type": "qwen2"})", "model_type is \"qwen2\"");
  check_refusal(folder, R"({"rope_parameters": {"rope_type": "yarn"}})", "rope_type is yarn");
  check_refusal(folder, R"({"head_dim": null})", "q_proj.weight is f32[64,32]");
  check_refusal(folder, R"({"num_hidden_layers": 1})", "is not part of the model");
  check_refusal(folder, R"({"num_hidden_layers": 3})",
                "layers.2.input_layernorm.weight is missing");
  check_refusal(folder, R"({"tie_word_embeddings": true})", "differs from the embedding");
}

}  // namespace llama::self_check
