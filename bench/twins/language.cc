// Programs of language, speech, retrieval and reinforcement learning.
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

Tensor ctc_losses(const Tensor& logits, const NamedTensors& in) {
  constexpr double impossible = -1e30;  // finite, so that its gradient is too
  const Tensor& labels = in.at("labels");
  const int64_t batch = labels.shape()[0];
  const int64_t states = (2 * labels.shape()[1]) + 1;
  Tensor symbols = zeros({batch, states}, DType::i64);
  symbols.set({slice(), slice(1, none, 2)}, labels);
  const Tensor may_skip = symbols != pad(symbols, {{0, 0}, {2, 0}})[{slice(), slice(none, -2)}];
  const Tensor emitted = take_along_axis(nn::log_softmax(logits), symbols[newaxis], 2);
  const auto step = [&](const Tensor& t, const Tensors& state) {
    const Tensor before = pad(state[0], {{0, 0}, {2, 0}}, impossible);
    const Tensor skip = where(may_skip, before[{slice(), slice(none, -2)}], impossible);
    const Tensor next = logaddexp(logaddexp(state[0], before[{slice(), slice(1, -1)}]), skip);
    return Tensors{where(expand_dims(t < in.at("frames"), 1), next + emitted[t], state[0])};
  };
  const Tensor first = where(arange(states) < 2, emitted[0], impossible);
  const Tensor alpha = fori_loop(1, logits.shape()[0], step, {first})[0];
  const Tensor ends = 2 * expand_dims(in.at("tokens"), 1) - arange(2);
  return -nn::logsumexp(take_along_axis(alpha, ends, 1), 1);
}

// The CTC loss of each utterance in a padded batch, and the gradient of their sum by the logits.
TwinnedProgram ctc_gradient(Size size, Generator& random) {
  const int64_t steps = pick(size, 499, 131, 23);
  const int64_t batch = pick(size, 48, 4, 3);
  const int64_t longest = pick(size, 101, 29, 5);
  const int64_t classes = pick(size, 1025, 1025, 7);
  const Tensor labels = random.integers(1, classes, {batch, longest});
  const Tensor frames = random.integers(2 * steps / 3, steps + 1, {batch});
  const Tensor tokens = random.integers(longest / 2, longest + 1, {batch});
  // A partly trained model: a spike for each token, with blanks between them.
  const Tensor progress = expand_dims(arange(steps), 1) * tokens;
  const Tensor position = minimum(floor_divide(progress, frames), tokens - 1);
  const Tensor spoken = labels[{arange(batch), position}];
  const Tensor peak = expand_dims(where(progress % frames < tokens, spoken, 0), 2);
  const Tensor noise = random.normal({steps, batch, classes});
  const Tensor logits = where(peak == arange(classes), noise + 8, noise);
  return by_name({{"logits", logits}, {"labels", labels}, {"frames", frames}, {"tokens", tokens}},
                 [](const NamedTensors& in) {
                   const auto loss = [&](const Tensors& x) {
                     const Tensor each = ctc_losses(x[0], in);
                     return Tensors{sum(each), each};
                   };
                   const Derived result = value_and_grad(loss, {in.at("logits")});
                   return Tensors{result.values[1], result.derivatives[0]};
                 });
}

// Next-token distributions and their entropies, after penalties, a temperature and a top-p cut.
TwinnedProgram nucleus_filter(Size size, Generator& random) {
  const int64_t batch = pick(size, 256, 5, 3);
  const int64_t words = pick(size, 50'257, 50'257, 101);
  const int64_t context = pick(size, 1000, 1000, 17);
  // Log-uniform ids follow Zipf's law, so that common words repeat.
  const Tensor history = pow(words - 1, random.uniform({batch, context})).astype(DType::i64);
  const auto filter = [](const NamedTensors& in) {
    const Tensor& logits = in.at("logits");
    const Tensor rows = expand_dims(arange(logits.shape()[0]), 1);
    const Tensor counts = scatter_add(zeros_like(logits), {rows, in.at("history")}, 1);
    const Tensor damped = where(logits > 0, logits / 1.2, logits * 1.2) - 0.1 * counts;
    const Tensor p = nn::softmax(where(counts > 0, damped, logits) / in.at("temperature"));
    const Tensor ranked = sort(p, -1, SortOrder::descending);
    const Tensor is_inside = cumulative_sum(ranked, 1) - ranked < in.at("top_p");
    const Tensor cutoff = min(where(is_inside, ranked, 1), 1, keepdims);
    const Tensor kept = where(p >= cutoff, p, 0);
    const Tensor filtered = kept / sum(kept, 1, keepdims);
    return Tensors{filtered, -sum(filtered * log(maximum(filtered, 1e-30)), 1)};
  };
  return by_name({{"logits", 3 * random.normal({batch, words})},
                  {"history", history},
                  {"temperature", 0.7 + 0.3 * random.uniform({batch, 1})},
                  {"top_p", 0.8 + 0.15 * random.uniform({batch, 1})}},
                 filter);
}

// Searches product-quantised vectors: each query's 100 least distances, and its nearest vector.
TwinnedProgram quantised_search(Size size, Generator& random) {
  const int64_t vectors = pick(size, 1'000'003, 100'003, 211);
  const int64_t queries = pick(size, 61, 12, 3);
  constexpr int64_t parts = 16;
  constexpr int64_t width = 8;
  const Tensor books = random.normal({parts, 256, width});
  const Tensor codes = random.integers(0, 256, {vectors, parts}).astype(DType::u8);
  // Each query is near a stored vector, so its nearest one is no tie.
  const Tensor near = books[{arange(parts), codes[random.integers(0, vectors, {queries})]}];
  const auto search = [](const NamedTensors& in) {
    const Tensor tables = sum(square(expand_dims(in.at("queries"), 2) - in.at("books")), -1);
    const Tensor distances = sum(tables[{slice(), arange(tables.shape()[1]), in.at("codes")}], -1);
    const auto [least, ids] = topk(distances, 100, -1, SortOrder::ascending);
    return Tensors{least, ids[{slice(), 0}]};
  };
  return by_name({{"queries", near + 0.5 * random.normal({queries, parts, width})},
                  {"books", books},
                  {"codes", codes}},
                 search);
}

Tensor impala_loss(const Tensor& logits, const Tensor& values, const NamedTensors& in) {
  const auto taken = [&](const Tensor& x) {
    return squeeze(take_along_axis(x, expand_dims(in.at("actions"), 2), 2), 2);
  };
  const Tensor log_policy = nn::log_softmax(logits);
  const Tensor log_taken = taken(log_policy);
  const Tensor log_ratio = stop_gradient(log_taken) - taken(nn::log_softmax(in.at("behaviour")));
  const Tensor rho = minimum(exp(log_ratio), 1);
  const Tensor discount = where(in.at("done"), 0, full_like(rho, 0.99));
  const Tensor reward = clip(in.at("rewards"), -1, 1);
  const Tensor fixed = stop_gradient(values);
  const Tensor now = fixed[slice(none, -1)];
  const Tensor delta = rho * (reward + discount * fixed[slice(1, none)] - now);
  const auto step = [](const Tensors& state, const Tensors& slices) {
    const Tensor correction = slices[0] + slices[1] * state[0];
    return Scanned{.state = {correction}, .outputs = {correction}};
  };
  const Scanned traced =
      scan(step, {zeros_like(now[0])}, {delta, 0.95 * discount * rho}, 0, Direction::backward);
  const Tensor target = now + traced.outputs[0];
  const Tensor next = concat({target[slice(1, none)], fixed[slice(-1, none)]});
  const Tensor advantage = rho * (reward + discount * next - now);
  const Tensor entropy = -sum(exp(log_policy) * log_policy, -1);
  return mean(0.25 * square(target - values[slice(none, -1)]) - advantage * log_taken -
              0.01 * entropy);
}

// IMPALA's actor-critic loss with V-trace targets, and its gradients by the logits and the values.
TwinnedProgram vtrace_gradient(Size size, Generator& random) {
  constexpr int64_t steps = 80;
  constexpr int64_t actions = 18;
  const int64_t actors = pick(size, 8191, 163, 5);
  const Tensor logits = random.normal({steps, actors, actions});
  return by_name({{"logits", logits},
                  {"values", random.normal({steps + 1, actors})},
                  {"behaviour", logits + 0.3 * random.normal({steps, actors, actions})},
                  {"actions", random.integers(0, actions, {steps, actors})},
                  {"rewards", 0.3 + random.normal({steps, actors})},
                  {"done", random.uniform({steps, actors}) < 0.02}},
                 [](const NamedTensors& in) {
                   const auto loss = [&](const Tensors& x) { return impala_loss(x[0], x[1], in); };
                   const Derived result = value_and_grad(loss, {in.at("logits"), in.at("values")});
                   return Tensors{result.values[0], result.derivatives[0], result.derivatives[1]};
                 });
}

// YIN's pitch and periodicity for each 10 ms of clips that are sampled at 16 kHz.
TwinnedProgram yin_pitch(Size size, Generator& random) {
  constexpr int64_t rate = 16'000;
  static constexpr int64_t frame = 1024;
  constexpr int64_t window = 512;
  constexpr int64_t lags = 321;  // down to 50 Hz
  const int64_t clips = pick(size, 47, 3, 2);
  const int64_t samples = pick(size, 160'000, 50'000, 1999);
  const Tensor seconds = arange(samples).astype(DType::f32) / rate;
  const Tensor pitch = 130 + 170 * random.uniform({clips, 1});
  const Tensor phase = 2 * std::numbers::pi * pitch * (seconds + 0.01 * sin(5 * seconds));
  const Tensor audio = sin(phase) + 0.5 * sin(2 * phase) + 0.05 * random.normal({clips, samples});
  return by_name({{"audio", audio}}, [](const NamedTensors& in) {
    const auto part = [](const Tensor& x, int64_t begin, int64_t end) {
      return x[{ellipsis, slice(begin, end)}];
    };
    const Tensor frames = sliding_window(in.at("audio"), {frame}, {1}, {160});
    const Tensor head = fft::rfft(part(frames, 1, window + 1), frame);
    const Tensor products = part(fft::irfft(fft::rfft(frames) * conj(head)), 2, lags + 2);
    const Tensor running = cumulative_sum(square(part(frames, 0, window + lags + 1)), -1);
    const Tensor energy = part(running, window, window + lags + 1) - part(running, 0, lags + 1);
    const Tensor difference = part(energy, 0, 1) + part(energy, 1, lags + 1) - 2 * products;
    const Tensor normalised =
        difference * arange(1, lags + 1).astype(DType::f32) / cumulative_sum(difference, -1);
    const Tensor middle = part(normalised, 1, -1);
    const Tensor is_dip =
        middle < 0.1 && middle < part(normalised, 0, -2) && middle <= part(normalised, 2, lags);
    const Tensor best = where(any(is_dip, -1), argmax(is_dip, -1), argmin(middle, -1));
    const Tensors y = unstack(take_along_axis(normalised, expand_dims(best, 2) + arange(3)), 2);
    const Tensor shift = 0.5 * (y[0] - y[2]) / (y[0] - 2 * y[1] + y[2]);
    return Tensors{rate / (best.astype(DType::f32) + 2 + shift), 1 - y[1]};
  });
}

}  // namespace

TwinnedPrograms language_programs() {
  return {{"ctc_gradient", ctc_gradient},
          {"nucleus_filter", nucleus_filter},
          {"quantised_search", quantised_search},
          {"vtrace_gradient", vtrace_gradient},
          {"yin_pitch", yin_pitch}};
}

}  // namespace braze::bench
