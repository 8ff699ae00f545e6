// Programs of graphs and meshes, recommenders, and deep learning.
#include <cmath>
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/sparse.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// Low numbers are drawn most often, like hubs and popular items.
Tensor skewed_ids(int64_t count, const Shape& shape, Generator& random) {
  return minimum((square(random.uniform(shape)) * count).astype(DType::i32), count - 1);
}

// Brandes' betweenness and harmonic closeness, from sampled sources, over paths of up to 8 edges.
TwinnedProgram betweenness(Size size, Generator& random) {
  constexpr int64_t levels = 8;
  const int64_t nodes = pick(size, 200'003, 4'001, 53);
  const Tensor from = skewed_ids(nodes, {6 * nodes}, random);
  const Tensor to = random.integers(0, nodes, {6 * nodes}, DType::i32);
  const sparse::Csr edges =
      sparse::from_coo(concat({from, to}), concat({to, from}), ones({12 * nodes}), {nodes, nodes});
  return by_name(
      {{"offsets", edges.offsets.astype(DType::i32)},
       {"columns", edges.columns.astype(DType::i32)},
       {"values", ones_like(edges.values)},
       {"sources", random.integers(0, nodes, {32})}},
      [nodes](const NamedTensors& in) {
        const sparse::Csr graph{
            in.at("offsets"), in.at("columns"), in.at("values"), {nodes, nodes}};
        const Tensor is_source = expand_dims(arange(nodes), 1) == in.at("sources");
        Tensor frontier = is_source.astype(DType::f32);
        Tensor paths = frontier;
        Tensor depth = is_source.astype(DType::i32) - 1;
        for (int64_t level = 1; level <= levels; ++level) {
          frontier = where(depth < 0, sparse::matmul(graph, frontier), 0);
          depth = where(frontier > 0, level, depth);
          paths += frontier;
        }
        Tensor dependency = zeros_like(paths);
        for (int64_t level = levels; level > 1; --level) {
          const Tensor share = where(depth == level, (1 + dependency) / maximum(paths, 1), 0);
          dependency = where(depth == level - 1, paths * sparse::matmul(graph, share), dependency);
        }
        const Tensor nearness = where(depth > 0, 1 / maximum(depth, 1).astype(DType::f32), 0);
        return Tensors{sum(dependency, 1), sum(nearness, 0)};
      });
}

// A triangulated torus with a scanner's noise.
NamedTensors noisy_torus(int64_t rings, int64_t sides, Generator& random) {
  constexpr double turn = 2 * std::numbers::pi;
  const Tensor id = reshape(arange(rings * sides).astype(DType::i32), {rings, sides});
  const Tensor u = floor_divide(id, sides).astype(DType::f32) * turn / rings;
  const Tensor v = (id % sides).astype(DType::f32) * turn / sides;
  const Tensor smooth = stack({(2 + cos(v)) * cos(u), (2 + cos(v)) * sin(u), sin(v)}, -1);
  const Tensor noise = (random.uniform({rings, sides, 3}) - 0.5) * (0.4 * turn) / sides;
  const Tensor next = roll(id, -1, 0);
  const Tensor across = roll(next, -1, 1);
  return {{"vertices", reshape(smooth + noise, {-1, 3})},
          {"faces", reshape(stack({id, next, across, id, across, roll(id, -1, 1)}, -1), {-1, 3})}};
}

// Vertex normals, cotangent mean curvature and angle-defect Gaussian curvature of a triangle mesh.
TwinnedProgram mesh_curvature(Size size, Generator& random) {
  const NamedTensors mesh =
      noisy_torus(pick(size, 1'009, 149, 13), pick(size, 997, 139, 11), random);
  return by_name(mesh, [](const NamedTensors& in) {
    const Tensor& vertices = in.at("vertices");
    const Tensor corners = take(vertices, in.at("faces"));
    const Tensor ahead = roll(corners, -1, 1) - corners;
    const Tensor behind = roll(corners, 1, 1) - corners;
    const Tensor normal = linalg::cross(ahead, behind);
    const Tensor twice_area = linalg::vector_norm(normal, -1, keepdims);
    const Tensor dot = sum(ahead * behind, -1, keepdims);
    const Tensor cotangent = dot / twice_area;
    const Tensor pull = roll(cotangent, 1, 1) * ahead + roll(cotangent, -1, 1) * behind;
    const Tensor terms = concat({normal, pull, twice_area / 6, atan2(twice_area, dot)}, -1);
    const Tensor totals =
        scatter_add(zeros({vertices.shape()[0], 8}), {reshape(in.at("faces"), {-1, 1}), none},
                    reshape(terms, {-1, 8}));
    const Tensor direction = totals[{slice(), slice(0, 3)}];
    const Tensor unit = direction / linalg::vector_norm(direction, -1, keepdims);
    const Tensor area = totals[{slice(), 6}];
    return Tensors{unit, -vecdot(totals[{slice(), slice(3, 6)}], unit) / (4 * area),
                   (2 * std::numbers::pi - totals[{slice(), 7}]) / area};
  });
}

// The users' half of a sweep of implicit-feedback alternating least squares, and each user's error.
TwinnedProgram implicit_als(Size size, Generator& random) {
  const int64_t users = pick(size, 20'011, 401, 7);
  const int64_t items = pick(size, 50'021, 1'009, 61);
  const int64_t history = pick(size, 97, 97, 9);
  const int64_t rank = pick(size, 40, 40, 6);
  // Histories are padded with items that were played 0 times.
  const Tensor is_real = arange(history) < random.integers(3, history + 1, {users, 1});
  return by_name(
      {{"factors", random.normal({items, rank}) * 0.05},
       {"seen", skewed_ids(items, {users, history}, random)},
       {"plays", where(is_real, 1 + floor(20 * square(random.uniform({users, history}))), 0)}},
      [rank](const NamedTensors& in) {
        const Tensor& factors = in.at("factors");
        const Tensor extra = 40 * log1p(in.at("plays"));
        const Tensor confidence = where(in.at("plays") > 0, 1 + extra, 0);
        const Tensor rows = take(factors, in.at("seen"));
        const Tensor shared = matmul(factors.T(), factors) + 0.1 * eye(rank);
        const Tensor system = shared + matmul((rows * expand_dims(extra, -1)).T(), rows);
        const Tensor target = matmul(rows.T(), expand_dims(confidence, -1));
        const Tensor tastes = linalg::cholesky_solve(linalg::cholesky(system), target);
        const Tensor scores = squeeze(matmul(rows, tastes), -1);
        return Tensors{squeeze(tastes, -1), sum(confidence * square(1 - scores), 1)};
      });
}

// Mamba's mixer without its projections: a causal convolution, the selective scan and the gate.
TwinnedProgram selective_scan(Size size, Generator& random) {
  constexpr int64_t states = 16;
  constexpr int64_t taps = 4;
  const int64_t batch = pick(size, 6, 2, 2);
  const int64_t length = pick(size, 1'021, 251, 13);
  const int64_t channels = pick(size, 1'536, 384, 10);
  return by_name({{"x", random.normal({batch, length, channels})},
                  {"gate", random.normal({batch, length, channels})},
                  {"raw_step", random.normal({batch, length, channels}) - 3},
                  {"b", random.normal({batch, length, states})},
                  {"c", random.normal({batch, length, states})},
                  {"log_rate", log(1 + 15 * random.uniform({channels, states}))},
                  {"kernel", random.normal({channels, 1, taps}) * 0.5},
                  {"skip", random.normal({channels})}},
                 [=](const NamedTensors& in) {
                   const Tensor mixed = nn::conv(in.at("x").T(), in.at("kernel"),
                                                 {.padding = {taps - 1}, .groups = channels});
                   const Tensor u = nn::silu(mixed[{ellipsis, slice(0, length)}].T());
                   const Tensor step = logaddexp(in.at("raw_step"), 0);
                   const Tensor rate = -exp(in.at("log_rate"));
                   const auto advance = [&](const Tensors& state, const Tensors& now) {
                     const Tensor dt = expand_dims(now[0], -1);
                     const Tensor drive = dt * expand_dims(now[1], -1) * expand_dims(now[2], 1);
                     const Tensor h = exp(dt * rate) * state[0] + drive;
                     return Scanned{.state = {h}, .outputs = {sum(h * expand_dims(now[3], 1), -1)}};
                   };
                   const Scanned run = scan(advance, {zeros({batch, channels, states})},
                                            {step, u, in.at("b"), in.at("c")}, 1);
                   return Tensors{(run.outputs[0] + u * in.at("skip")) * nn::silu(in.at("gate")),
                                  run.state[0]};
                 });
}

// The loss and gradients of a top-2 mixture of SwiGLU experts in bf16, with a capacity for each.
TwinnedProgram expert_gradients(Size size, Generator& random) {
  const int64_t tokens = pick(size, 8'191, 1'021, 37);
  const int64_t width = pick(size, 512, 192, 16);
  const int64_t hidden = pick(size, 1'408, 576, 24);
  const int64_t experts = pick(size, 16, 16, 4);
  const int64_t capacity = 5 * tokens / (2 * experts) + 1;
  return by_name(
      {{"x", random.normal({tokens, width})},
       {"logits", random.normal({tokens, experts}) + 0.2 * random.normal({experts})},
       {"w_gate", random.normal({experts, width, hidden}) / std::sqrt(width)},
       {"w_up", random.normal({experts, width, hidden}) / std::sqrt(width)},
       {"w_down", random.normal({experts, hidden, width}) / std::sqrt(hidden)},
       {"target", random.normal({tokens, width})}},
      [=](const NamedTensors& in) {
        const auto loss = [&](const Tensors& p) {
          const auto [best, chosen] = topk(p[1], 2);
          const Tensor choice = reshape(chosen, {-1, 1});
          const Tensor counts = cumulative_sum((choice == arange(experts)).astype(DType::i32), 0);
          const Tensor place = reshape(take_along_axis(counts, choice, 1), {tokens, 2}) - 1;
          const Tensor kept = expand_dims(place < capacity, -1);
          const Tensor slot = chosen * capacity + minimum(place, capacity - 1);
          const Tensor sent = where(kept, expand_dims(p[0].astype(DType::bf16), 1), 0);
          const Tensor queues =
              reshape(scatter_add(zeros({experts * capacity, width}, DType::bf16),
                                  {reshape(slot, {-1, 1}), none}, reshape(sent, {-1, width})),
                      {experts, capacity, width});
          const Tensor inner = nn::silu(matmul(queues, p[2].astype(DType::bf16))) *
                               matmul(queues, p[3].astype(DType::bf16));
          const Tensor answers = reshape(matmul(inner, p[4].astype(DType::bf16)), {-1, width});
          const Tensor weight = where(kept, expand_dims(nn::softmax(best), -1), 0);
          const Tensor y = sum(weight * take(answers, slot).astype(DType::f32), 1);
          const Tensor load = counts[-1].astype(DType::f32) / (2 * tokens);
          const Tensor balance = experts * sum(load * mean(nn::softmax(p[1]), 0));
          return mean(square(y - in.at("target"))) + 0.01 * balance;
        };
        const Derived found = value_and_grad(
            loss, {in.at("x"), in.at("logits"), in.at("w_gate"), in.at("w_up"), in.at("w_down")});
        Tensors results = found.derivatives;
        results.push_back(found.values[0]);
        return results;
      });
}

}  // namespace

TwinnedPrograms graphs_programs() {
  return {{"betweenness", betweenness},
          {"mesh_curvature", mesh_curvature},
          {"implicit_als", implicit_als},
          {"selective_scan", selective_scan},
          {"expert_gradients", expert_gradients}};
}

}  // namespace braze::bench
