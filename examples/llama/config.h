// The settings of a Llama model, from the JSON files of a Hugging Face folder. A setting that would
// change the model's results, and that llama.h does not implement, is an error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace llama {

// Llama 3.1 extends its context by slowing the rotations that have long wavelengths.
struct RopeScaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 1;
  int64_t original_context = 0;

  bool operator==(const RopeScaling&) const = default;
};

struct Config {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;  // each serves a group of the heads
  int64_t head_size = 0;
  int64_t context = 0;  // the most tokens that the model reads
  double norm_epsilon = 0;
  double rope_theta = 0;
  std::optional<RopeScaling> rope_scaling;
  bool tied_embeddings = false;
  std::set<int64_t> eos_ids;
  std::vector<std::string> unused_generation_settings;  // for the program to tell its user

  bool operator==(const Config&) const = default;
};

// A JSON object whose errors name the file and the key. A null counts as absent.
class Settings {
 public:
  using Json = nlohmann::json;

  explicit Settings(const std::filesystem::path& file) : prefix_(file.string() + ": ") {
    std::ifstream in(file);
    if (!in || !std::filesystem::is_regular_file(file)) fail("cannot open the file");
    try {
      json_ = Json::parse(in);
    } catch (const Json::exception& error) {
      fail(error.what());
    }
    if (!json_.is_object()) fail("the file is not a JSON object");
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw std::invalid_argument(prefix_ + cause);
  }

  [[nodiscard]] bool has(const std::string& key) const {
    return json_.contains(key) && !json_.at(key).is_null();
  }

  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> keys;
    for (const auto& item : json_.items()) {
      if (has(item.key())) keys.push_back(item.key());
    }
    return keys;
  }

  [[nodiscard]] Settings section(const std::string& key) const {
    if (has(key) && !at(key).is_object()) refuse(key, "an object");
    Settings inner = *this;
    inner.json_ = has(key) ? at(key) : Json::object();
    inner.prefix_ += key + ".";
    return inner;
  }

  template <class T>
  [[nodiscard]] T positive(const std::string& key, std::optional<T> fallback = {}) const {
    if (fallback && !has(key)) return *fallback;
    const Json& value = at(key);
    if constexpr (std::is_integral_v<T>) {
      // The product of two sizes has to fit in an int64_t.
      if (!value.is_number_integer() || value <= 0 || value > INT32_MAX) {
        refuse(key, "a whole number from 1 to " + std::to_string(INT32_MAX));
      }
    } else if (!value.is_number() || value <= 0) {
      refuse(key, "a positive number");
    }
    return value.get<T>();
  }

  [[nodiscard]] bool flag(const std::string& key) const {
    if (has(key) && !at(key).is_boolean()) refuse(key, "true or false");
    return has(key) && at(key).get<bool>();
  }

  [[nodiscard]] std::string text(const std::string& key) const {
    if (!at(key).is_string()) refuse(key, "a string");
    return at(key).get<std::string>();
  }

  [[nodiscard]] std::set<int64_t> ids(const std::string& key) const {
    std::set<int64_t> ids;
    if (!has(key)) return ids;
    for (const Json& id : at(key)) {  // a number iterates as a list of one
      if (at(key).is_object() || !id.is_number_integer())
        refuse(key, "a token id or a list of them");
      ids.insert(id.get<int64_t>());
    }
    return ids;
  }

  void allow_only(const std::string& key, const Json& supported) const {
    if (has(key) && at(key) != supported) {
      fail(key + " is " + at(key).dump() + ", and only " + supported.dump() + " is supported");
    }
  }

 private:
  [[nodiscard]] const Json& at(const std::string& key) const {
    if (!has(key)) fail(key + " is missing");
    return json_.at(key);
  }

  [[noreturn]] void refuse(const std::string& key, const std::string& expected) const {
    fail(key + " is " + at(key).dump() + ", and must be " + expected);
  }

  std::string prefix_;
  Json json_;
};

// Transformers 5 writes everything in rope_parameters. Earlier versions write rope_theta beside
// rope_scaling, and the earliest of them call rope_type "type".
inline void read_rope(const Settings& settings, Config& config) {
  const Settings rope =
      settings.section(settings.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  config.rope_theta =
      rope.positive<double>("rope_theta", settings.positive<double>("rope_theta", 10000));
  if (settings.has("rope_scaling") && settings.has("rope_parameters")) {
    settings.fail("rope_scaling and rope_parameters are both given; keep one of them");
  }
  settings.allow_only("partial_rotary_factor", 1);
  rope.allow_only("partial_rotary_factor", 1);

  const std::string type_key = rope.has("type") && !rope.has("rope_type") ? "type" : "rope_type";
  if (!rope.has(type_key) && !rope.has("factor")) return;
  const std::string type = rope.text(type_key);
  if (type == "default") return;
  if (type != "llama3") {
    rope.fail(type_key + " is " + type + ", and only default and llama3 are supported");
  }
  config.rope_scaling =
      RopeScaling{.factor = rope.positive<double>("factor"),
                  .low_frequency_factor = rope.positive<double>("low_freq_factor"),
                  .high_frequency_factor = rope.positive<double>("high_freq_factor"),
                  .original_context = rope.positive<int64_t>("original_max_position_embeddings")};
  if (config.rope_scaling->high_frequency_factor <= config.rope_scaling->low_frequency_factor) {
    rope.fail("high_freq_factor must be greater than low_freq_factor");
  }
}

// An instruction-tuned model may list the id that ends a turn only in generation_config.json.
inline void read_generation(const Settings& settings, Config& config) {
  if (settings.has("eos_token_id")) config.eos_ids = settings.ids("eos_token_id");
  for (const std::string& key : settings.keys()) {
    const bool is_harmless = key.starts_with('_') || key == "transformers_version" ||
                             key == "bos_token_id" || key == "pad_token_id" || key == "use_cache" ||
                             key.starts_with("output_");
    if (!is_harmless && key != "eos_token_id") config.unused_generation_settings.push_back(key);
  }
}

// The defaults are those of Transformers' LlamaConfig.
inline Config read_config(const std::filesystem::path& folder) {
  const Settings settings(folder / "config.json");
  settings.allow_only("model_type", "llama");
  settings.allow_only("hidden_act", "silu");
  for (const char* key : {"attention_bias", "mlp_bias", "rope_interleaved"}) {
    settings.allow_only(key, false);
  }
  for (const std::string key : {"quantization_config", "sliding_window"}) {
    if (settings.has(key)) settings.fail("a model with a " + key + " is not supported");
  }

  Config config;
  config.vocabulary = settings.positive<int64_t>("vocab_size");
  config.width = settings.positive<int64_t>("hidden_size");
  config.mlp_width = settings.positive<int64_t>("intermediate_size");
  config.layers = settings.positive<int64_t>("num_hidden_layers");
  config.heads = settings.positive<int64_t>("num_attention_heads");
  config.key_value_heads = settings.positive<int64_t>("num_key_value_heads", config.heads);
  config.head_size = settings.positive<int64_t>("head_dim", config.width / config.heads);
  config.context = settings.positive<int64_t>("max_position_embeddings", 2048);
  config.norm_epsilon = settings.positive<double>("rms_norm_eps", 1e-6);
  config.tied_embeddings = settings.flag("tie_word_embeddings");
  config.eos_ids = settings.ids("eos_token_id");
  if (config.heads % config.key_value_heads != 0) {
    settings.fail("num_attention_heads must be a multiple of num_key_value_heads");
  }
  if (config.head_size == 0 || config.head_size % 2 != 0) {
    settings.fail("head_dim is " + std::to_string(config.head_size) +
                  ", and must be positive and even");
  }
  read_rope(settings, config);
  if (const auto file = folder / "generation_config.json"; std::filesystem::exists(file)) {
    read_generation(Settings(file), config);
  }
  return config;
}

}  // namespace llama
