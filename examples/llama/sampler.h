// Chooses a token from its scores, with operations that a Program can record.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <stdexcept>

#include "braze/braze.h"

namespace llama {

using namespace braze;

// As in Transformers, the temperature applies first, then top-k, and then top-p.
struct Sampling {
  double temperature = 0;  // 0 is greedy
  int64_t top_k = 0;       // 0 keeps every token
  double top_p = 1;        // keeps the fewest likeliest tokens that have this much probability
  uint64_t seed = 0;
};

// Copies share one sequence of random numbers, as those of a Generator do.
class Sampler {
 public:
  explicit Sampler(const Sampling& sampling = {}) : sampling_(sampling), random_(sampling.seed) {
    if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
      throw std::invalid_argument("the temperature must be finite and not negative");
    }
    if (sampling.top_k < 0) throw std::invalid_argument("top-k must not be negative");
    if (std::isnan(sampling.top_p) || sampling.top_p <= 0 || sampling.top_p > 1) {
      throw std::invalid_argument("top-p must be above 0 and at most 1");
    }
  }

  // One id for each row of [rows, vocabulary] scores.
  [[nodiscard]] Tensor operator()(const Tensor& scores) {
    if (sampling_.temperature == 0) return argmax(scores, -1);
    // With the largest at zero, a small temperature cannot make two scores infinite.
    const Tensor logits = (scores - max(scores, -1, keepdims)) / sampling_.temperature;
    if (sampling_.top_k == 0 && sampling_.top_p == 1) return draw(logits);

    const int64_t vocabulary = scores.shape()[-1];
    auto [best, ids] =
        topk(logits, sampling_.top_k == 0 ? vocabulary : std::min(sampling_.top_k, vocabulary));
    if (sampling_.top_p < 1) {
      const Tensor probabilities = nn::softmax(best);
      const Tensor likelier = cumulative_sum(probabilities, -1) - probabilities;
      best = where(likelier < sampling_.top_p, best, -std::numeric_limits<float>::infinity());
    }
    return squeeze(take_along_axis(ids, expand_dims(draw(best), -1), -1), -1);
  }

 private:
  // The Gumbel-max trick: with this noise, the largest element is a draw from the softmax.
  Tensor draw(const Tensor& logits) {
    return argmax(logits - log(-log(random_.uniform(logits.shape(), DType::f32))), -1);
  }

  Sampling sampling_;
  Generator random_;
};

}  // namespace llama
