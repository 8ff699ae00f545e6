// Programs of machine learning and statistics.
#include <cmath>
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// One level of a boosted tree: the best gain of each node and feature, and each node's leaf value.
TwinnedProgram boosting_splits(Size size, Generator& random) {
  constexpr int64_t nodes = 64;
  constexpr int64_t levels = 255;
  constexpr int64_t features = 28;
  const int64_t rows = pick(size, 2'000'003, 40'009, 2'003);
  const Tensor binned = (square(random.uniform({rows, features})) * levels).astype(DType::u8);
  const Tensor signal = matmul(binned.astype(DType::f32) / levels - 0.3, random.normal({features}));
  const Tensor label = random.uniform({rows}) < nn::sigmoid(signal);
  const Tensor margin = 0.3 * random.normal({rows});
  const Tensor node = (square(random.uniform({rows})) * nodes).astype(DType::i32);
  return by_name(
      {{"binned", binned}, {"label", label}, {"margin", margin}, {"node", node}},
      [](const NamedTensors& in) {
        const Tensor p = nn::sigmoid(in.at("margin"));
        const auto left_sums = [&](const Tensor& values) {
          const Tensor table = scatter_add(
              zeros({nodes, features, levels}),
              {expand_dims(in.at("node"), 1), arange(features), in.at("binned").astype(DType::i32)},
              expand_dims(values, 1));
          return cumulative_sum(table, 2);
        };
        const Tensor g_left = left_sums(p - in.at("label").astype(DType::f32));
        const Tensor h_left = left_sums(p * (1 - p));
        const Tensor g = g_left[{ellipsis, slice(-1, none)}];
        const Tensor h = h_left[{ellipsis, slice(-1, none)}];
        const Tensor gain = square(g_left) / (h_left + 1) + square(g - g_left) / (h - h_left + 1) -
                            square(g) / (h + 1);
        return Tensors{max(gain, {2}), (-g / (h + 1))[{slice(), 0, 0}]};
      });
}

// A linear-chain CRF's loss on padded sentences, and its gradients by emissions and transitions.
TwinnedProgram crf_gradient(Size size, Generator& random) {
  const int64_t words = pick(size, 127, 127, 9);
  const int64_t batch = pick(size, 512, 10, 3);
  const int64_t kinds = pick(size, 37, 37, 5);
  return by_name(
      {{"emissions", random.normal({words, batch, kinds})},
       {"transitions", 0.5 * random.normal({kinds, kinds})},
       {"tags", random.integers(0, kinds, {words, batch})},
       {"lengths", random.integers(words / 4, words + 1, {batch})}},
      [=](const NamedTensors& in) {
        const Tensor& tags = in.at("tags");
        const Tensor live = expand_dims(arange(words), 1) < in.at("lengths");
        const auto loss = [&](const Tensors& w) {
          const Tensor emitted = squeeze(take_along_axis(w[0], expand_dims(tags, 2), 2), 2);
          const Tensor moved = w[1][{tags[slice(none, -1)], tags[slice(1, none)]}];
          const Tensor gold =
              sum(where(live, emitted, 0), 0) + sum(where(live[slice(1, none)], moved, 0), 0);
          const auto advance = [&](const Tensors& alpha, const Tensors& word) {
            const Tensor next = nn::logsumexp(expand_dims(alpha[0], 2) + w[1], 1) + word[0];
            return Scanned{.state = {where(expand_dims(word[1], 1), next, alpha[0])}};
          };
          const Tensor last =
              scan(advance, {w[0][0]}, {w[0][slice(1, none)], live[slice(1, none)]}).state[0];
          return mean(nn::logsumexp(last, 1) - gold);
        };
        const auto [values, slopes] =
            value_and_grad(loss, {in.at("emissions"), in.at("transitions")});
        return Tensors{values[0], slopes[0], slopes[1]};
      });
}

// A graph attention layer of four heads, on an edge list of the size of ogbn-arxiv.
TwinnedProgram graph_attention(Size size, Generator& random) {
  constexpr int64_t heads = 4;
  constexpr int64_t width = 32;
  const int64_t nodes = pick(size, 169'343, 3'389, 23);
  const int64_t edges = pick(size, 1'166'243, 23'327, 101);
  const Tensor citing = random.integers(0, nodes, {edges});
  // Squaring makes a few nodes hubs, as in a citation graph.
  const Tensor cited = (square(random.uniform({edges})) * (nodes - 1)).astype(DType::i64);
  return by_name({{"x", random.normal({nodes, 128})},
                  {"weight", random.normal({128, heads * width}) / std::sqrt(128.0)},
                  {"attend", 0.2 * random.normal({2, heads, width})},
                  {"source", concat({citing, arange(nodes)})},
                  {"target", concat({cited, arange(nodes)})}},
                 [=](const NamedTensors& in) {
                   const Tensor& source = in.at("source");
                   const Tensor& target = in.at("target");
                   const Tensor h =
                       reshape(matmul(in.at("x"), in.at("weight")), {nodes, heads, width});
                   const Tensor raw = sum(h * in.at("attend")[0], 2)[source] +
                                      sum(h * in.at("attend")[1], 2)[target];
                   const Tensor score = where(raw > 0, raw, 0.2 * raw);
                   const Tensor row = expand_dims(target, 1);
                   const Tensor top = scatter_max(full({nodes, heads}, -1e30F), {row, none}, score);
                   const Tensor e = exp(score - top[target]);
                   const Tensor share = e / scatter(e, {row, none}, {nodes, heads})[target];
                   const Tensor pooled = scatter(h[source] * expand_dims(share, 2),
                                                 {expand_dims(row, 2), none, none}, h.shape());
                   return Tensors{reshape(where(pooled > 0, pooled, expm1(pooled)), {nodes, -1})};
                 });
}

// Ten EM steps of a Gaussian mixture with full covariances: its parameters and log-likelihood.
TwinnedProgram mixture_em(Size size, Generator& random) {
  const int64_t points = pick(size, 200'003, 4'001, 211);
  const int64_t parts = pick(size, 16, 16, 3);
  const int64_t dims = pick(size, 13, 13, 4);
  const Tensor centres = 1.5 * random.normal({parts, dims});
  const Tensor member = random.integers(0, parts, {points});
  const Tensor spread = 0.5 + random.uniform({parts, dims});
  const Tensor data = centres[member] + spread[member] * random.normal({points, dims});
  return by_name(
      {{"x", data}, {"start", centres + 0.3 * random.normal({parts, dims})}},
      [=](const NamedTensors& in) {
        const Tensor& x = in.at("x");
        const double constant = 0.5 * static_cast<double>(dims) * std::log(2 * std::numbers::pi);
        const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
          const Tensor lower = linalg::cholesky(state[2]);
          const Tensor whiten = linalg::solve_triangular(lower, eye(dims), linalg::Triangle::lower);
          const Tensor z = matmul(x - expand_dims(state[1], 1), whiten.T());
          const Tensor prior = log(state[0]) - sum(log(linalg::diagonal(lower)), 1) - constant;
          const Tensor joint = expand_dims(prior, 1) - 0.5 * sum(square(z), 2);
          const Tensor evidence = nn::logsumexp(joint, 0);
          const Tensor share = exp(joint - evidence);
          const Tensor count = sum(share, 1, keepdims);
          const Tensor means = matmul(share, x) / count;
          const Tensor centred = x - expand_dims(means, 1);
          const Tensor moments = matmul((centred * expand_dims(share, 2)).T(), centred);
          return Tensors{squeeze(count, 1) / points, means,
                         moments / expand_dims(count, 2) + 1e-6 * eye(dims), mean(evidence)};
        };
        return fori_loop(0, 10, step,
                         {ones({parts}) / parts, in.at("start"),
                          broadcast_to(eye(dims), {parts, dims, dims}), zeros({})});
      });
}

// Cox regression with Breslow's ties, by five Newton steps: the coefficients and standard errors.
TwinnedProgram cox_regression(Size size, Generator& random) {
  const int64_t people = pick(size, 300'007, 6'007, 101);
  const int64_t terms = pick(size, 23, 23, 3);
  const Tensor covariates = random.normal({terms, people}, DType::f64);
  const Tensor rate = exp(matmul(0.15 * random.normal({terms}, DType::f64), covariates));
  const Tensor death = -1500 * log1p(-random.uniform({people}, DType::f64)) / rate;
  const Tensor censored = 3650 * random.uniform({people}, DType::f64);
  return by_name(
      {{"x", covariates},
       {"days", ceil(minimum(death, censored)).astype(DType::i32)},
       {"died", death < censored}},
      [=](const NamedTensors& in) {
        // With the longest times first, each risk set is a prefix.
        const Tensor order = argsort(-in.at("days"));
        const Tensor key = -in.at("days")[order];
        const Tensor x = take(in.at("x"), order, 1);
        const Tensor died = in.at("died")[order].astype(DType::f64);
        const Tensor first = searchsorted(key, key);
        const Tensor last = searchsorted(key, key, Side::right) - 1;
        const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
          const Tensor risk = exp(matmul(state[0], x));
          const Tensor at_risk = cumulative_sum(risk)[last];
          const Tensor centre = take(cumulative_sum(x * risk, 1), last, 1) / at_risk;
          const Tensor expected = risk * flip(cumulative_sum(flip(died / at_risk, 0)), 0)[first];
          const Tensor information =
              matmul(x * expected, x.T()) - matmul(centre * died, centre.T());
          const Tensor covariance = linalg::inv(information);
          return Tensors{state[0] + matmul(covariance, matmul(x, died - expected)),
                         sqrt(linalg::diagonal(covariance))};
        };
        return fori_loop(0, 5, step, {zeros({terms}, DType::f64), zeros({terms}, DType::f64)});
      });
}

}  // namespace

TwinnedPrograms learning_programs() {
  return {{"boosting_splits", boosting_splits},
          {"crf_gradient", crf_gradient},
          {"graph_attention", graph_attention},
          {"mixture_em", mixture_em},
          {"cox_regression", cox_regression}};
}

}  // namespace braze::bench
