// Programs of neural networks, other machine learning and graph algorithms.
#include <cmath>
#include <cstdint>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// Runs a ConvNeXt V2 block forwards and backwards, for the gradients of its input and weights.
TwinnedProgram convnext_block(Size size, Generator& random) {
  const int64_t batch = pick(size, 32, 3, 2);
  const int64_t side = pick(size, 56, 27, 9);
  const int64_t width = pick(size, 96, 96, 6);
  const auto block = [width](const Tensors& p) {
    const Tensor mixed = nn::conv(moveaxis(p[0], 3, 1), p[1], {.padding = {3}, .groups = width});
    const Tensor normed = nn::layer_norm(moveaxis(mixed, 1, 3), p[2], p[3]);
    const Tensor hidden = nn::gelu(matmul(normed, p[4]) + p[5]);
    const Tensor energy = sqrt(sum(square(hidden), {1, 2}, keepdims));
    const Tensor response = energy / (mean(energy, -1, keepdims) + 1e-6);
    return Tensors{p[0] + matmul(p[6] * (hidden * response) + hidden, p[7])};
  };
  return by_name({{"x", random.normal({batch, side, side, width})},
                  {"filters", random.normal({width, 1, 7, 7}) / 7},
                  {"gain", 1 + 0.1 * random.normal({width})},
                  {"shift", 0.1 * random.normal({width})},
                  {"up", 0.1 * random.normal({width, 4 * width})},
                  {"bias", 0.1 * random.normal({4 * width})},
                  {"gamma", 0.3 * random.normal({4 * width})},
                  {"down", 0.05 * random.normal({4 * width, width})},
                  {"upstream", random.normal({batch, side, side, width})}},
                 [block](const NamedTensors& in) {
                   const Derived pass =
                       vjp(block,
                           {in.at("x"), in.at("filters"), in.at("gain"), in.at("shift"),
                            in.at("up"), in.at("bias"), in.at("gamma"), in.at("down")},
                           {in.at("upstream")});
                   Tensors results = pass.derivatives;
                   results.push_back(pass.values[0]);
                   return results;
                 });
}

// Gives the log-probabilities of each word's tags, from a bidirectional LSTM over embeddings.
TwinnedProgram lstm_tagger(Size size, Generator& random) {
  const int64_t length = pick(size, 127, 31, 7);
  const int64_t batch = pick(size, 192, 16, 3);
  const int64_t words = pick(size, 50'021, 5'003, 29);
  const int64_t features = pick(size, 300, 300, 10);
  const int64_t width = pick(size, 256, 256, 6);
  const auto tag = [=](const NamedTensors& in) {
    const Tensor x = take(in.at("table"), in.at("tokens"));
    const auto read = [&](int side, Direction direction) {
      const auto step = [&](const Tensors& state, const Tensors& slices) {
        const Tensor gates = slices[0] + matmul(state[0], in.at("recurrent")[side].T());
        const Tensors gate = unstack(reshape(gates, {batch, 4, width}), 1);
        const Tensor cell = nn::sigmoid(gate[1]) * state[1] + nn::sigmoid(gate[0]) * tanh(gate[2]);
        const Tensor hidden = nn::sigmoid(gate[3]) * tanh(cell);
        return Scanned{.state = {hidden, cell}, .outputs = {hidden}};
      };
      const Tensor driven = matmul(x, in.at("entry")[side].T()) + in.at("bias")[side];
      const Tensor start = zeros({batch, width});
      return scan(step, {start, start}, {driven}, 0, direction).outputs[0];
    };
    const Tensor both = concat({read(0, Direction::forward), read(1, Direction::backward)}, -1);
    return Tensors{nn::log_softmax(matmul(both, in.at("head")))};
  };
  return by_name({{"tokens", random.integers(0, words, {length, batch})},
                  {"table", random.normal({words, features})},
                  {"entry", random.normal({2, 4 * width, features}) / std::sqrt(features)},
                  {"recurrent", random.normal({2, 4 * width, width}) / std::sqrt(width)},
                  {"bias", 0.1 * random.normal({2, 4 * width})},
                  {"head", 0.3 * random.normal({2 * width, 45})}},
                 tag);
}

// Finds UMAP's memberships of each point's 15 nearest neighbours, with bandwidths by bisection.
TwinnedProgram umap_memberships(Size size, Generator& random) {
  constexpr int64_t neighbours = 15;
  const int64_t count = pick(size, 20'011, 2'833, 41);
  const auto memberships = [=](const NamedTensors& in) {
    const Tensor& points = in.at("points");
    const Tensor norms = sum(square(points), 1, keepdims);
    const Tensor squares = norms + norms.T() - 2 * matmul(points, points.T());
    const Tensor nearest = topk(squares, neighbours + 1, -1, SortOrder::ascending).values;
    const Tensor distances = sqrt(nearest[{slice(), slice(1, none)}]);  // the first is the point
    const Tensor rho = distances[{slice(), slice(0, 1)}];
    const Tensor gaps = distances - rho;
    const auto halve = [&](const Tensor& /*step*/, const Tensors& bounds) {
      const Tensor middle = (bounds[0] + bounds[1]) / 2;
      const Tensor wide = sum(exp(-gaps / middle), 1, keepdims) > std::log2(neighbours);
      return Tensors{where(wide, bounds[0], middle), where(wide, middle, bounds[1])};
    };
    const Tensor sigma = fori_loop(0, 24, halve, {zeros_like(rho), max(gaps, 1, keepdims)})[1];
    return Tensors{rho, sigma, exp(-gaps / sigma)};
  };
  return by_name({{"points", random.normal({count, 50})}}, memberships);
}

// Trains word2vec's skip-gram with five negative samples, for eight batches of sparse updates.
TwinnedProgram skip_gram(Size size, Generator& random) {
  constexpr int64_t steps = 8;
  const int64_t words = pick(size, 100'003, 2'003, 37);
  const int64_t pairs = pick(size, 32'768, 655, 13);
  const auto draw = [&](const Shape& shape) {  // a few words are far commoner than the rest
    return (square(random.uniform(shape)) * (words - 1)).astype(DType::i64);
  };
  const auto train = [](const NamedTensors& in) {
    const Tensor signs = where(arange(6) == 0, ones({6}), -1);  // the true context is first
    const auto step = [&](const Tensors& tables, const Tensors& batch) {
      const Tensor centre = expand_dims(take(tables[0], batch[0]), 1);
      const Tensor context = take(tables[1], batch[1]);
      const Tensor margin = signs * sum(centre * context, -1);
      const Tensor pull = expand_dims(0.025 * signs * nn::sigmoid(-margin), -1);
      return Scanned{.state = {scatter_add(tables[0], {expand_dims(batch[0], 1), none},
                                           sum(pull * context, 1)),
                               scatter_add(tables[1], {reshape(batch[1], {-1, 1}), none},
                                           reshape(pull * centre, {-1, 100}))},
                     .outputs = {mean(logaddexp(-margin, 0))}};
    };
    const Scanned run =
        scan(step, {in.at("source"), in.at("target")}, {in.at("centres"), in.at("contexts")});
    return Tensors{run.state[0], run.state[1], run.outputs[0]};
  };
  return by_name({{"source", 0.1 * random.normal({words, 100})},
                  {"target", 0.1 * random.normal({words, 100})},
                  {"centres", draw({steps, pairs})},
                  {"contexts", draw({steps, pairs, 6})}},
                 train);
}

// Finds a minimum spanning forest by Boruvka's method: its edges, its weight and each node's tree.
TwinnedProgram spanning_forest(Size size, Generator& random) {
  const int64_t nodes = pick(size, 500'009, 10'007, 31);
  const int64_t edges = pick(size, 2'000'003, 40'009, 53);
  const auto span = [=](const NamedTensors& in) {
    const Tensor& ids = in.at("ids");
    const Tensor order = argsort(in.at("weights"));  // ranks stand for the weights from here on
    const Tensor tails = take(in.at("tails"), order);
    const Tensor heads = take(in.at("heads"), order);
    const Tensor ranks = arange(edges).astype(DType::i32);
    const auto is_deep = [](const Tensors& up) { return any(take(up[0], up[0]) != up[0]); };
    const auto jump = [](const Tensors& up) { return Tensors{take(up[0], up[0])}; };
    const auto merge = [&](const Tensors& state) {
      const Tensor from = take(state[0], tails);
      const Tensor to = take(state[0], heads);
      const Tensor offer = where(from != to, ranks, edges);
      const Tensor best =
          scatter_min(scatter_min(full_like(ids, edges), {from}, offer), {to}, offer);
      const Tensor edge = minimum(best, edges - 1);
      const Tensor other = where(best < edges, take(from, edge) + take(to, edge) - ids, ids);
      // Of two trees that choose each other, the lower is the root.
      const Tensor parent = where(take(other, other) == ids && ids < other, ids, other);
      Tensor chosen = state[1];
      chosen.set(best, true);  // trees with no edge out write to a spare last place
      return Tensors{take(while_loop(is_deep, jump, {parent})[0], state[0]), chosen,
                     any(best < edges)};
    };
    const Tensors last =
        while_loop([](const Tensors& state) { return state[2]; }, merge,
                   {ids, zeros({edges + 1}, DType::boolean), ones({}, DType::boolean)});
    Tensor forest = zeros({edges}, DType::boolean);
    forest.set(order, last[1][slice(0, edges)]);
    return Tensors{forest, sum(where(forest, in.at("weights"), 0)), last[0]};
  };
  return by_name({{"ids", arange(nodes).astype(DType::i32)},
                  {"tails", random.integers(0, nodes, {edges}, DType::i32)},
                  {"heads", random.integers(0, nodes, {edges}, DType::i32)},
                  {"weights", random.uniform({edges}, DType::f64)}},
                 span);
}

}  // namespace

TwinnedPrograms networks_programs() {
  return {{"convnext_block", convnext_block},
          {"lstm_tagger", lstm_tagger},
          {"umap_memberships", umap_memberships},
          {"skip_gram", skip_gram},
          {"spanning_forest", spanning_forest}};
}

}  // namespace braze::bench
