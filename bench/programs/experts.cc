// A mixture of experts. Each token goes to its best two, and an expert that is full drops the rest.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "bench/programs/host_layers.h"
#include "bench/programs/layers.h"
#include "bench/programs/programs.h"
#include "bench/slices.h"

namespace braze::bench {
namespace {

constexpr int64_t kChosen = 2;

struct Mixture {
  int64_t tokens;
  int64_t width;
  int64_t hidden;
  int64_t experts;
  int64_t capacity;
};

Tensors moe(const Tensors& in, const Mixture& mixture) {
  const auto [tokens, width, hidden, experts, capacity] = mixture;
  const Tensor& x = in[0];
  const Tensor& router = in[1];  // [experts, width]
  const Tensor& up = in[2];      // [experts, width, hidden]
  const Tensor& down = in[3];    // [experts, hidden, width]

  const auto [scores, choices] = topk(linear(x.astype(DType::f32), router), kChosen);
  const Tensor expert = reshape(choices, {-1});
  const Tensor one_hot = expert == arange(experts, DType::i64, x.device())[{kAll, newaxis}];
  const Tensor rank = sum(cumulative_sum(one_hot, 1) * one_hot, 0) - 1;
  const Tensor kept = rank < capacity;

  // The dropped tokens all go to one spare slot.
  const int64_t slots = experts * capacity;
  const Tensor slot = where(kept, expert * capacity + rank, slots);
  Tensor buffer = zeros({slots + 1, width}, DType::bf16, x.device());
  buffer.set(slot, repeat(x, kChosen, 0));
  const Tensor batches = reshape(buffer[slice(none, -1)], {experts, capacity, width});
  const Tensor y = reshape(matmul(nn::silu(matmul(batches, up)), down), {-1, width});

  const Tensor answers = reshape(y[minimum(slot, slots - 1)], {tokens, kChosen, width});
  const Tensor gates = nn::softmax(scores) * reshape(kept, {tokens, kChosen});
  return {sum(answers * gates[{ellipsis, newaxis}], 1).astype(DType::bf16)};
}

struct Route {
  std::vector<std::pair<int64_t, double>> gates;  // of the experts that had room for the token
  bool is_certain = true;
};

// A router in f32 may break a near tie either way. That leaves in doubt the token's own route, and
// by one place the rank of each later token.
std::vector<Route> host_routes(const Rows& all_scores, const Mixture& mixture) {
  std::vector<Route> routes;
  std::vector<int64_t> load(mixture.experts);
  int64_t ties = 0;
  for (const Values& scores : all_scores) {
    std::vector<int64_t> order(mixture.experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](int64_t expert) { return scores[expert]; });
    Route& route = routes.emplace_back();
    if (scores[order[kChosen - 1]] - scores[order[kChosen]] < kF32SumTolerance) {
      route.is_certain = false;
      ++ties;
    }
    const Values gates = softmax_of(tabulate(kChosen, [&](int64_t i) { return scores[order[i]]; }));
    for (int64_t i = 0; i < kChosen; ++i) {
      const int64_t rank = load[order[i]]++;
      if (rank < mixture.capacity) route.gates.emplace_back(order[i], gates[i]);
      if (rank - ties < mixture.capacity && rank + ties >= mixture.capacity) {
        route.is_certain = false;
      }
    }
  }
  return routes;
}

Values times_expert(const Values& x, const HostInput& weights, int64_t expert, int64_t outputs) {
  Values y(outputs);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t first = (expert * std::ssize(x) + i) * outputs;
    for (int64_t j = 0; j < outputs; ++j) y[j] += x[i] * weights[first + j];
  }
  return y;
}

std::vector<Expected> host_moe(const HostInputs& in, const Mixture& mixture) {
  const Rows x = tabulate_rows(
      mixture.tokens, [&](int64_t token) { return read_row(in[0], token, mixture.width); });
  const std::vector<Route> routes = host_routes(host_linear(x, in[1], mixture.experts), mixture);
  std::vector<int64_t> sampled = spread(mixture.tokens, 64);
  std::erase_if(sampled, [&](int64_t token) { return !routes[token].is_certain; });
  const Rows y = tabulate_rows(std::ssize(sampled), [&](int64_t row) {
    Values total(mixture.width);
    for (const auto& [expert, gate] : routes[sampled[row]].gates) {
      Values h = times_expert(x[sampled[row]], in[2], expert, mixture.hidden);
      std::ranges::transform(h, h.begin(), silu_of);
      const Values answer = times_expert(h, in[3], expert, mixture.width);
      for (int64_t i = 0; i < mixture.width; ++i) total[i] += gate * answer[i];
    }
    return total;
  });
  Expected expected{.size = mixture.tokens * mixture.width};
  for (size_t row = 0; row < y.size(); ++row) expect_row(expected, sampled[row], y[row]);
  return {expected};
}

}  // namespace

WholeProgram moe_program(Size size) {
  const int64_t tokens = pick(size, 8192, 1024, 37);
  const int64_t width = pick(size, 1024, 256, 24);
  const int64_t hidden = pick(size, 2048, 512, 44);
  const int64_t experts = pick(size, 16, 16, 5);
  // A quarter more than an even share, except that the tiny experts must drop some tokens.
  const int64_t capacity = tokens * kChosen / experts * pick(size, 5, 5, 4) / 4;
  const Mixture mixture{tokens, width, hidden, experts, capacity};
  return {.plain = {.name = "moe",
                    .inputs = {centred({tokens, width}),
                               centred({experts, width}, fan_in_deviation(width), DType::f32),
                               centred({experts, width, hidden}, fan_in_deviation(width)),
                               centred({experts, hidden, width}, fan_in_deviation(hidden))},
                    .compute = [=](const Tensors& in) { return moe(in, mixture); },
                    .reference = [=](const HostInputs& in) { return host_moe(in, mixture); },
                    .tolerance = bf16_tolerance(4),  // two products, SiLU and the result
                    .flops = 4 * experts * capacity * width * hidden,
                    .arguments = {{"capacity", capacity}},
                    .captured = 3}};
}

}  // namespace braze::bench
