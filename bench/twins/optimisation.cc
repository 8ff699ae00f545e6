// Programs of optimisation, control, operations research and inverse problems.
#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"
#include "braze/sparse.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// Interpolates a square map at positions in cells, which stop at its border.
Tensor terrain_cost(const Tensor& map, const Tensor& x, const Tensor& y) {
  const auto last = static_cast<double>(map.shape()[0] - 2);
  const Tensor u = clip(x, 0, last);
  const Tensor v = clip(y, 0, last);
  const Tensor i = floor(u).astype(DType::i32);
  const Tensor j = floor(v).astype(DType::i32);
  const Tensor s = u - floor(u);
  const Tensor t = v - floor(v);
  return (1 - s) * ((1 - t) * map[{i, j}] + t * map[{i, j + 1}]) +
         s * ((1 - t) * map[{i + 1, j}] + t * map[{i + 1, j + 1}]);
}

// One update of a car's plan by model predictive path integral control, over a map of costs.
TwinnedProgram mppi_car(Size size, Generator& random) {
  const int64_t rollouts = pick(size, 262'147, 5'003, 37);
  const int64_t steps = 75;
  const Tensor axis = linspace(0, 40, 1201);
  const Tensor map =
      square(sin(axis[{slice(), newaxis}]) * cos(0.7 * axis)) + 0.05 * random.uniform({1201, 1201});
  return by_name(
      {{"map", map},
       {"plan", 0.05 * random.normal({steps, 2, 1})},
       {"noise", 0.3 * random.normal({steps, 2, rollouts})}},
      [rollouts](const NamedTensors& in) {
        const double dt = 0.04;
        const double wheelbase = 2.7;
        const Tensor controls = clip(in.at("plan") + in.at("noise"), -0.6, 0.6);
        const auto drive = [&](const Tensors& state, const Tensors& slices) {
          const Tensor throttle = slices[0][0];
          const Tensor steering = slices[0][1];
          const Tensor speed = state[3] + dt * (5 * throttle - 0.002 * square(state[3]));
          const Tensor turning = speed * tan(steering) / wheelbase;
          const Tensor heading = state[2] + dt * turning;
          const Tensor x = state[0] + dt * speed * cos(heading);
          const Tensor y = state[1] + dt * speed * sin(heading);
          const Tensor cost = 10 * terrain_cost(in.at("map"), 600 + 10 * x, 600 + 10 * y) +
                              square(speed - 12) + 0.02 * square(speed * turning);
          return Scanned{.state = {x, y, heading, speed, state[4] + dt * cost}, .outputs = {}};
        };
        const Tensor zero = zeros({rollouts});
        const Tensors end = scan(drive, {zero, zero, zero, zero + 10, zero}, {controls}).state;
        const Tensor cost = end[4] + 0.5 * hypot(end[0] - 30, end[1] - 8);
        return Tensors{sum(controls * nn::softmax(-cost / 3), -1), cost};
      });
}

// The gains and closed-loop paths of many time-varying linear-quadratic regulators.
TwinnedProgram riccati_lqr(Size size, Generator& random) {
  const int64_t systems = pick(size, 2'503, 53, 3);
  const int64_t steps = 50;
  const int64_t n = 13;
  const int64_t m = 4;
  const Tensor identity = eye(n).astype(DType::f64);
  return by_name(
      {{"a", identity + 0.04 * random.normal({steps, systems, n, n}, DType::f64)},
       {"b", 0.1 * random.normal({steps, systems, n, m}, DType::f64)},
       {"q", diag(1 + random.uniform({n}, DType::f64))},
       {"r", diag(0.1 + random.uniform({m}, DType::f64))},
       {"start", random.normal({systems, n, 1}, DType::f64)}},
      [=](const NamedTensors& in) {
        const auto backward = [&](const Tensors& state, const Tensors& slices) {
          const Tensor& a = slices[0];
          const Tensor& b = slices[1];
          const Tensor pa = matmul(state[0], a);
          const Tensor coupling = matmul(b.T(), pa);
          const Tensor curvature = in.at("r") + matmul(b.T(), matmul(state[0], b));
          const Tensor gain = linalg::solve(curvature, coupling);
          const Tensor p = in.at("q") + matmul(a.T(), pa) - matmul(coupling.T(), gain);
          return Scanned{.state = {(p + p.T()) / 2}, .outputs = {gain}};
        };
        const auto forward = [](const Tensors& state, const Tensors& slices) {
          const Tensor control = matmul(slices[2], state[0]);
          const Tensor x = matmul(slices[0], state[0]) - matmul(slices[1], control);
          return Scanned{.state = {x}, .outputs = {x}};
        };
        const Tensor terminal = broadcast_to(in.at("q"), {systems, n, n});
        const Tensor gains =
            scan(backward, {terminal}, {in.at("a"), in.at("b")}, 0, Direction::backward).outputs[0];
        const Scanned paths = scan(forward, {in.at("start")}, {in.at("a"), in.at("b"), gains});
        return Tensors{gains, paths.outputs[0]};
      });
}

// 100 preconditioned primal-dual steps on the sparse covering LP: min c.x, Ax >= b, 0 <= x <= 1.
TwinnedProgram primal_dual_lp(Size size, Generator& random) {
  const int64_t m = pick(size, 200'003, 4'001, 17);
  const int64_t n = pick(size, 500'009, 10'007, 41);
  const int64_t entries = 6 * n;
  // Real models have many short constraints and a few long ones.
  const Tensor rows = (square(random.uniform({entries}, DType::f64)) * m).astype(DType::i32);
  const Tensor columns = random.integers(0, n, {entries}, DType::i32);
  const sparse::Csr a =
      sparse::from_coo(rows, columns, 0.1 + random.uniform({entries}, DType::f64), {m, n});
  const sparse::Csr t = sparse::transpose(a);
  return by_name({{"a_offsets", a.offsets.astype(DType::i32)},
                  {"a_columns", a.columns.astype(DType::i32)},
                  {"a_values", a.values},
                  {"t_offsets", t.offsets.astype(DType::i32)},
                  {"t_columns", t.columns.astype(DType::i32)},
                  {"t_values", t.values},
                  {"b", sparse::matmul(a, 0.6 * random.uniform({n}, DType::f64))},
                  {"c", 0.5 + random.uniform({n}, DType::f64)},
                  {"sigma", 1 / (0.1 + sparse::segment_sum(a.values, a.offsets))},
                  {"tau", 1 / (0.1 + sparse::segment_sum(t.values, t.offsets))}},
                 [=](const NamedTensors& in) {
                   const auto matrix = [&](const std::string& name, const Shape& shape) {
                     return sparse::Csr{.offsets = in.at(name + "_offsets"),
                                        .columns = in.at(name + "_columns"),
                                        .values = in.at(name + "_values"),
                                        .shape = shape};
                   };
                   const sparse::Csr forward = matrix("a", {m, n});
                   const sparse::Csr adjoint = matrix("t", {n, m});
                   const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
                     const Tensor reduced = in.at("c") - sparse::matmul(adjoint, state[1]);
                     const Tensor x = clip(state[0] - in.at("tau") * reduced, 0, 1);
                     const Tensor shortfall =
                         in.at("b") - sparse::matmul(forward, 2 * x - state[0]);
                     return Tensors{x, maximum(state[1] + in.at("sigma") * shortfall, 0)};
                   };
                   const Tensors end =
                       fori_loop(0, 100, step, {zeros_like(in.at("c")), zeros_like(in.at("b"))});
                   return Tensors{end[0], end[1], vecdot(in.at("c"), end[0])};
                 });
}

// One generation of a random-key genetic algorithm for a flow shop: makespans, then offspring.
TwinnedProgram flow_shop_generation(Size size, Generator& random) {
  const int64_t population = pick(size, 50'021, 1'009, 23);
  const int64_t jobs = pick(size, 200, 200, 11);
  const int64_t machines = 20;
  const int64_t elite = population / 5;
  return by_name({{"times", random.integers(1, 100, {machines, jobs}, DType::i32)},
                  {"keys", random.uniform({population, jobs})},
                  {"elite_rank", random.integers(0, elite, {population - elite})},
                  {"other_rank", random.integers(elite, population, {population - elite})},
                  {"inherit", random.uniform({population - elite, jobs}) < 0.7}},
                 [=](const NamedTensors& in) {
                   const Tensor& keys = in.at("keys");
                   const Tensor order = argsort(keys, 1);
                   Tensor finish = zeros({population, jobs}, DType::i32);
                   for (int64_t machine = 0; machine < machines; ++machine) {
                     // A job ends after all the work so far, plus the time that the machine has
                     // stood idle.
                     const Tensor work = take(in.at("times")[machine], order);
                     const Tensor busy = cumulative_sum(work, 1).astype(DType::i32);
                     finish = busy + cumulative_max(finish - busy + work, 1);
                   }
                   const Tensor makespan = finish[{slice(), -1}];
                   const Tensor ranking = argsort(makespan);
                   const Tensor children =
                       where(in.at("inherit"), keys[ranking[in.at("elite_rank")]],
                             keys[ranking[in.at("other_rank")]]);
                   return Tensors{makespan, concat({keys[ranking[slice(0, elite)]], children})};
                 });
}

// The far-field amplitudes at each scan position, of {absorption, phase, probe's two parts}.
Tensor diffract(const Tensors& model, const Tensor& corners) {
  const Tensor span = arange(model[2].shape()[0]);
  const Tensor rows = corners[{slice(), 0, newaxis, newaxis}] + span[{slice(), newaxis}];
  const Tensor columns = corners[{slice(), 1, newaxis, newaxis}] + span;
  const Tensor object = exp(complex(-model[0], model[1]));
  const Tensor wave = object[{rows, columns}] * complex(model[2], model[3]);
  const Tensor far = fft::fftn(wave, {-2, -1}, {}, fft::Norm::ortho);
  return sqrt(square(real(far)) + square(imag(far)) + 1e-3);
}

// The amplitude misfit of a ptychographic scan, and its gradients by the object and the probe.
TwinnedProgram ptychography_gradient(Size size, Generator& random) {
  const int64_t grid = pick(size, 41, 6, 3);
  const int64_t width = pick(size, 128, 128, 12);
  const int64_t pitch = pick(size, 22, 22, 4);
  const int64_t side = (grid - 1) * pitch + width + 5;
  const Tensor index = arange(grid * grid);
  const Tensor corners = pitch * stack({floor_divide(index, grid), index % grid}, 1) +
                         random.integers(0, 6, {grid * grid, 2});
  const Tensor axis = square(linspace(-2, 2, width));
  const Tensor radius = axis[{slice(), newaxis}] + axis;
  const Tensors truth = {0.3 * random.uniform({side, side}), 0.5 * random.normal({side, side}),
                         exp(-radius) * cos(6 * radius), exp(-radius) * sin(6 * radius)};
  return by_name({{"absorption", truth[0] + 0.1 * random.normal({side, side})},
                  {"phase", truth[1] + 0.3 * random.normal({side, side})},
                  {"probe_real", 0.9 * truth[2]},
                  {"probe_imag", 0.8 * truth[3]},
                  {"corners", corners},
                  {"measured", diffract(truth, corners)}},
                 [](const NamedTensors& in) {
                   const auto misfit = [&](const Tensors& model) {
                     return sum(square(diffract(model, in.at("corners")) - in.at("measured")));
                   };
                   const auto [loss, slopes] =
                       value_and_grad(misfit, {in.at("absorption"), in.at("phase"),
                                               in.at("probe_real"), in.at("probe_imag")});
                   return Tensors{loss[0], slopes[0], slopes[1], slopes[2], slopes[3]};
                 });
}

}  // namespace

TwinnedPrograms optimisation_programs() {
  return {{"mppi_car", mppi_car},
          {"riccati_lqr", riccati_lqr},
          {"primal_dual_lp", primal_dual_lp},
          {"flow_shop_generation", flow_shop_generation},
          {"ptychography_gradient", ptychography_gradient}};
}

}  // namespace braze::bench
