// Iterative solvers. jacobi_1d follows the problem of that name in NPBench.
#include "bench/programs/programs.h"
#include "bench/slices.h"
#include "braze/control.h"

namespace braze::bench {
namespace {

constexpr double kThird = 0.33333;

void relax(Tensor& a, Tensor& b) {
  b.set(kIn, kThird * (a[kBefore] + a[kIn] + a[kAfter]));
  a.set(kIn, kThird * (b[kBefore] + b[kIn] + b[kAfter]));
}

Tensors jacobi_1d(Tensor a, Tensor b, int64_t steps) {
  for (int64_t step = 1; step < steps; ++step) relax(a, b);
  return {a, b};
}

Tensors explicit_jacobi_1d(const Tensors& grids, int64_t steps) {
  const auto body = [](const Tensor& /*step*/, Tensors state) {
    relax(state[0], state[1]);
    return state;
  };
  return fori_loop(1, steps, body, grids);
}

std::vector<Expected> host_jacobi_1d(const HostInputs& in, int64_t n, int64_t steps) {
  Values a = in[0].first(n);
  Values b = in[1].first(n);
  for (int64_t step = 1; step < steps; ++step) {
    for (int64_t i = 1; i < n - 1; ++i) b[i] = kThird * (a[i - 1] + a[i] + a[i + 1]);
    for (int64_t i = 1; i < n - 1; ++i) a[i] = kThird * (b[i - 1] + b[i] + b[i + 1]);
  }
  return {sample_values(a), sample_values(b)};
}

// Conjugate gradients, with no matrix, on a shifted Poisson problem whose border is zero.
constexpr double kDiagonal = 4.02;
constexpr double kResidualReduction = 1e-8;
constexpr double kSquaresReduction = kResidualReduction * kResidualReduction;
constexpr int kMostIterations = 1000;

Tensor shifted_poisson(const Tensor& u) {
  const Tensor p = pad(u, {{1, 1}});
  return kDiagonal * u - p[{kBefore, kIn}] - p[{kAfter, kIn}] - p[{kIn, kBefore}] -
         p[{kIn, kAfter}];
}

Tensors cg(const Tensor& b) {
  Tensor x = zeros_like(b);
  Tensor r = b;
  Tensor p = b;
  Tensor squares = sum(r * r);
  const double stop = kSquaresReduction * squares.item<double>();
  for (int i = 0; i < kMostIterations && squares.item<double>() > stop; ++i) {
    const Tensor ap = shifted_poisson(p);
    const Tensor alpha = squares / sum(p * ap);
    x += alpha * p;
    r -= alpha * ap;
    const Tensor next = sum(r * r);
    p = r + next / squares * p;
    squares = next;
  }
  return {x};
}

Tensors explicit_cg(const Tensor& b) {
  const Tensor first = sum(b * b);
  const auto body = [](const Tensors& state) -> Tensors {
    const Tensor& p = state[2];
    const Tensor& squares = state[3];
    const Tensor ap = shifted_poisson(p);
    const Tensor alpha = squares / sum(p * ap);
    const Tensor r = state[1] - alpha * ap;
    const Tensor next = sum(r * r);
    return {state[0] + alpha * p, r, r + next / squares * p, next};
  };
  const auto keep_going = [&](const Tensors& state) {
    return state[3] > kSquaresReduction * first;
  };
  return {while_loop(keep_going, body, {zeros_like(b), b, b, first})[0]};
}

std::vector<Expected> host_cg(const HostInput& b, int64_t side) {
  const int64_t n = side * side;
  Values x(n);
  Values r = b.first(n);
  Values p = r;
  Values ap(n);
  double squares = sum_of(n, [&](int64_t at) { return r[at] * r[at]; });
  const double stop = kSquaresReduction * squares;
  while (squares > stop) {
    double curvature = 0;
    for (int64_t i = 0, at = 0; i < side; ++i) {
      for (int64_t j = 0; j < side; ++j, ++at) {
        ap[at] = kDiagonal * p[at] - (i > 0 ? p[at - side] : 0) - (j > 0 ? p[at - 1] : 0) -
                 (i + 1 < side ? p[at + side] : 0) - (j + 1 < side ? p[at + 1] : 0);
        curvature += p[at] * ap[at];
      }
    }
    const double alpha = squares / curvature;
    double next = 0;
    for (int64_t at = 0; at < n; ++at) {
      x[at] += alpha * p[at];
      r[at] -= alpha * ap[at];
      next += r[at] * r[at];
    }
    const double beta = next / squares;
    for (int64_t at = 0; at < n; ++at) p[at] = r[at] + beta * p[at];
    squares = next;
  }
  return {sample_values(x)};
}

}  // namespace

WholeProgram jacobi_1d_program(Size size) {
  const int64_t n = pick(size, 32000, 32000, 300);
  const int64_t steps = pick(size, 1000, 1000, 50);
  return {.plain = {.name = "jacobi_1d",
                    .inputs = {unit_f64({n}), unit_f64({n})},
                    .compute = [=](const Tensors& in) { return jacobi_1d(in[0], in[1], steps); },
                    .reference = [=](const HostInputs& in) { return host_jacobi_1d(in, n, steps); },
                    .tolerance = kF64Tolerance,
                    .steps = steps - 1,
                    .arguments = {{"steps", steps}}},
          .explicit_form = [=](const Tensors& in) { return explicit_jacobi_1d(in, steps); }};
}

WholeProgram cg_program(Size size) {
  const int64_t side = pick(size, 1024, 256, 24);
  return {.plain = {.name = "cg",
                    .inputs = {unit_f64({side, side})},
                    .compute = [](const Tensors& in) { return cg(in[0]); },
                    .reference = [=](const HostInputs& in) { return host_cg(in[0], side); },
                    // Sums in another order may end the loop an iteration sooner or later.
                    .tolerance = kResidualReduction},
          .has_compiled_form = false,
          .explicit_form = [](const Tensors& in) { return explicit_cg(in[0]); }};
}

}  // namespace braze::bench
