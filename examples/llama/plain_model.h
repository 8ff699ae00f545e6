// A tiny random Llama in plain loops over doubles, which the self-check compares with llama.h. It
// shares no code with that model, and uses no tensors.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <numbers>
#include <random>
#include <string>
#include <vector>

namespace llama::self_check {

class PlainModel {
 public:
  using Vector = std::vector<double>;
  struct Parameter {
    std::vector<int> shape;
    Vector values;
  };

  // The heads together are wider than the model, so head_dim has to be read.
  static constexpr int kVocabulary = 48, kWidth = 32, kMlpWidth = 64, kLayers = 2;
  static constexpr int kHeads = 4, kKeyValueHeads = 2, kHeadSize = 16;
  static constexpr double kEpsilon = 1e-3;
  // These put a frequency in each of llama3's three bands.
  static constexpr double kTheta = 500, kFactor = 8, kLow = 1, kHigh = 4, kOriginalContext = 32;

  explicit PlainModel(bool tied) : head_(tied ? "model.embed_tokens" : "lm_head") {
    add("model.embed_tokens", {kVocabulary, kWidth}, 8);
    for (int layer = 0; layer < kLayers; ++layer) {
      const std::string name = layer_name(layer);
      add(name + "input_layernorm", {kWidth});
      add(name + "self_attn.q_proj", {kHeads * kHeadSize, kWidth});
      add(name + "self_attn.k_proj", {kKeyValueHeads * kHeadSize, kWidth});
      add(name + "self_attn.v_proj", {kKeyValueHeads * kHeadSize, kWidth});
      add(name + "self_attn.o_proj", {kWidth, kHeads * kHeadSize});
      add(name + "post_attention_layernorm", {kWidth});
      add(name + "mlp.gate_proj", {kMlpWidth, kWidth});
      add(name + "mlp.up_proj", {kMlpWidth, kWidth});
      add(name + "mlp.down_proj", {kWidth, kMlpWidth});
    }
    add("model.norm", {kWidth});
    if (!tied) add("lm_head", {kVocabulary, kWidth}, 8);
  }

  [[nodiscard]] const std::map<std::string, Parameter>& parameters() const { return parameters_; }

  // Adds a token to the text, and gives the scores of the next.
  Vector read(int64_t id) {
    const auto row = weight("model.embed_tokens").begin() + id * kWidth;
    Vector x(row, row + kWidth);
    for (int layer = 0; layer < kLayers; ++layer) {
      const std::string name = layer_name(layer);
      Vector normed = norm(name + "input_layernorm", x);
      keys_[layer].push_back(rotate(linear(name + "self_attn.k_proj", normed)));
      values_[layer].push_back(linear(name + "self_attn.v_proj", normed));
      const Vector mixed = attend(layer, rotate(linear(name + "self_attn.q_proj", normed)));
      x = linear(name + "self_attn.o_proj", mixed, x);

      normed = norm(name + "post_attention_layernorm", x);
      const Vector gate = linear(name + "mlp.gate_proj", normed);
      Vector hidden = linear(name + "mlp.up_proj", normed);
      for (int i = 0; i < kMlpWidth; ++i) hidden[i] *= gate[i] / (1 + std::exp(-gate[i]));
      x = linear(name + "mlp.down_proj", hidden, x);
    }
    ++position_;
    return linear(head_, norm("model.norm", x));
  }

 private:
  static std::string layer_name(int layer) { return "model.layers." + std::to_string(layer) + "."; }

  // Each run of 32 weights is a scale of its own, which may be zero, times integers of `bits` bits
  // that reach their limit. So bf16 holds the weights exactly, and so does the quantised model.
  void add(const std::string& name, const std::vector<int>& shape, int bits = 4) {
    const bool is_gain = shape.size() == 1;
    const int highest = (1 << (bits - 1)) - 1;
    Vector values;
    while (std::ssize(values) < (is_gain ? shape[0] : shape[0] * shape[1])) {
      const double scale = std::ldexp(draw(2), -bits - 1);
      const int limit = bits == 4 ? -8 : highest;
      const int place_of_limit = 16 + draw(15);
      for (int i = 0; i < 32; ++i) {
        const int level = i == place_of_limit ? limit : draw(highest);
        values.push_back(is_gain ? 1 + level / 16.0 : scale * level);
      }
    }
    parameters_[name + ".weight"] = {.shape = shape, .values = values};
  }

  // From -limit to limit.
  int draw(int limit) { return static_cast<int>(random_() % (2 * limit + 1)) - limit; }

  [[nodiscard]] const Vector& weight(const std::string& name) const {
    return parameters_.at(name + ".weight").values;
  }

  [[nodiscard]] Vector linear(const std::string& name, const Vector& x, Vector sums = {}) const {
    const Vector& matrix = weight(name);
    sums.resize(matrix.size() / x.size());
    for (size_t i = 0; i < matrix.size(); ++i) sums[i / x.size()] += matrix[i] * x[i % x.size()];
    return sums;
  }

  [[nodiscard]] Vector norm(const std::string& name, Vector x) const {
    double squares = 0;
    for (const double value : x) squares += value * value;
    const Vector& gain = weight(name);
    for (int i = 0; i < kWidth; ++i) x[i] *= gain[i] / std::sqrt(squares / kWidth + kEpsilon);
    return x;
  }

  static double frequency(int pair) {
    const double unscaled = std::pow(kTheta, -2.0 * pair / kHeadSize);
    const double wavelength = 2 * std::numbers::pi / unscaled;
    if (wavelength < kOriginalContext / kHigh) return unscaled;
    if (wavelength > kOriginalContext / kLow) return unscaled / kFactor;
    const double smooth = (kOriginalContext / wavelength - kLow) / (kHigh - kLow);
    return (1 - smooth) * unscaled / kFactor + smooth * unscaled;
  }

  [[nodiscard]] Vector rotate(Vector x) const {
    for (size_t head = 0; head < x.size(); head += kHeadSize) {
      for (int pair = 0; pair < kHeadSize / 2; ++pair) {
        double& a = x[head + pair];
        double& b = x[head + pair + kHeadSize / 2];
        const double radius = std::hypot(a, b);
        const double angle = std::atan2(b, a) + position_ * frequency(pair);
        a = radius * std::cos(angle);
        b = radius * std::sin(angle);
      }
    }
    return x;
  }

  [[nodiscard]] Vector attend(int layer, const Vector& queries) const {
    Vector mixed(queries.size());
    for (int head = 0; head < kHeads; ++head) {
      const int own = head * kHeadSize;
      const int shared = head / (kHeads / kKeyValueHeads) * kHeadSize;
      double total = 0;
      for (int token = 0; token <= position_; ++token) {
        const Vector& key = keys_.at(layer)[token];
        const Vector& value = values_.at(layer)[token];
        double score = 0;
        for (int i = 0; i < kHeadSize; ++i) score += queries[own + i] * key[shared + i];
        const double share = std::exp(score / std::sqrt(kHeadSize));
        for (int i = 0; i < kHeadSize; ++i) mixed[own + i] += share * value[shared + i];
        total += share;
      }
      for (int i = 0; i < kHeadSize; ++i) mixed[own + i] /= total;
    }
    return mixed;
  }

  std::string head_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): the check has to repeat
  std::map<std::string, Parameter> parameters_;
  std::map<int, std::vector<Vector>> keys_, values_;  // by layer, and then by token
  int position_ = 0;
};

}  // namespace llama::self_check
