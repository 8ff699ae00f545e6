// Time-stepping codes, written from their equations as plain loops that never evaluate.
#include "bench/science.h"
#include "bench/slices.h"
#include "bench/workload.h"

namespace braze::bench {
namespace {

struct Neighbours {
  explicit Neighbours(const Tensor& f)
      : centre(f[{kIn, kIn}]),
        west(f[{kIn, kBefore}]),
        east(f[{kIn, kAfter}]),
        south(f[{kBefore, kIn}]),
        north(f[{kAfter, kIn}]) {}
  Tensor centre, west, east, south, north;
};

Tensors jacobi(Tensor a, int64_t steps) {
  for (int64_t step = 0; step < steps; ++step) {
    a.set({kIn, kIn}, 0.2 * (a[{kIn, kIn}] + a[{kIn, kBefore}] + a[{kIn, kAfter}] +
                             a[{kBefore, kIn}] + a[{kAfter, kIn}]));
  }
  return {a};
}

Tensors fdtd(Tensor ex, Tensor ey, Tensor hz, const Tensor& source) {
  for (int64_t step = 0; step < source.size(); ++step) {
    ey.set(0, source[step]);
    ey.set(kSecond, ey[kSecond] - 0.5 * (hz[kSecond] - hz[kFirst]));
    ex.set({kAll, kSecond}, ex[{kAll, kSecond}] - 0.5 * (hz[{kAll, kSecond}] - hz[{kAll, kFirst}]));
    hz.set({kFirst, kFirst},
           hz[{kFirst, kFirst}] - 0.7 * (ex[{kFirst, kSecond}] - ex[{kFirst, kFirst}] +
                                         ey[{kSecond, kFirst}] - ey[{kFirst, kFirst}]));
  }
  return {ex, ey, hz};
}

void relax_pressure(Tensor& p, const Tensor& source) {
  p.set({kIn, kIn},
        0.25 * (p[{kIn, kAfter}] + p[{kIn, kBefore}] + p[{kAfter, kIn}] + p[{kBefore, kIn}]) -
            source);
  p.set({kAll, -1}, p[{kAll, -2}]);
  p.set(0, p[1]);
  p.set({kAll, 0}, p[{kAll, 1}]);
  p.set(-1, 0);
}

Tensors cavity_flow(Tensor u, Tensor v, Tensor p, const Cavity& cavity) {
  const double h = cavity.spacing();
  const double dt = cavity.time_step();
  for (int64_t step = 0; step < cavity.steps; ++step) {
    const Neighbours un(u);
    const Neighbours vn(v);
    const Tensor ux = (un.east - un.west) / (2 * h);
    const Tensor uy = (un.north - un.south) / (2 * h);
    const Tensor vx = (vn.east - vn.west) / (2 * h);
    const Tensor vy = (vn.north - vn.south) / (2 * h);
    const Tensor source = h * h / 4 * ((ux + vy) / dt - ux * ux - 2 * uy * vx - vy * vy);
    for (int64_t i = 0; i < cavity.pressure_iterations; ++i) relax_pressure(p, source);

    const auto advanced = [&](const Neighbours& f, const Tensor& pressure_difference) {
      const Tensor carried = un.centre * (f.centre - f.west) + vn.centre * (f.centre - f.south);
      const Tensor spread = f.east + f.west + f.north + f.south - 4 * f.centre;
      return f.centre - dt / h * carried - dt / (2 * h) * pressure_difference +
             Cavity::kViscosity * dt / (h * h) * spread;
    };
    u.set({kIn, kIn}, advanced(un, p[{kIn, kAfter}] - p[{kIn, kBefore}]));
    v.set({kIn, kIn}, advanced(vn, p[{kAfter, kIn}] - p[{kBefore, kIn}]));
    u.set(-1, 1);
  }
  return {u, v, p};
}

Tensors floyd_warshall(Tensor distance) {
  for (int64_t k = 0; k < distance.shape()[0]; ++k) {
    distance = minimum(distance, distance[{kAll, k, newaxis}] + distance[k]);
  }
  return {distance};
}

}  // namespace

std::vector<Workload> time_stepping_workloads(Size size) {
  const int64_t side = pick(size, 2800, 400, 19);
  const int64_t jacobi_steps = pick(size, 1000, 500, 6);
  const Shape grid{pick(size, 1000, 300, 11), pick(size, 1200, 360, 14)};
  const int64_t fdtd_steps = pick(size, 500, 300, 5);
  const Cavity cavity{.side = pick(size, 101, 101, 9),
                      .steps = pick(size, 700, 40, 2),
                      .pressure_iterations = pick(size, 50, 50, 3)};
  const InputSpec at_rest{{cavity.side, cavity.side}, DType::f32, 0, 0};
  return {
      {.name = "jacobi",
       .inputs = {{{side, side}}},
       .compute = [=](const Tensors& in) { return jacobi(in[0], jacobi_steps); },
       .reference = [=](const HostInputs& in) { return host_jacobi(in, side, jacobi_steps); },
       .tolerance = kF32SumTolerance,
       .steps = jacobi_steps,
       .arguments = {{"steps", jacobi_steps}}},
      {.name = "fdtd",
       .inputs = {{grid}, {grid}, {grid}, {{fdtd_steps}}},
       .compute = [](const Tensors& in) { return fdtd(in[0], in[1], in[2], in[3]); },
       .reference = [=](const HostInputs& in) { return host_fdtd(in, grid, fdtd_steps); },
       .tolerance = kF32SumTolerance,
       .steps = fdtd_steps},
      {.name = "cavity_flow",
       .inputs = {at_rest, at_rest, at_rest},
       .compute = [=](const Tensors& in) { return cavity_flow(in[0], in[1], in[2], cavity); },
       .reference = [=](const HostInputs& in) { return host_cavity_flow(in, cavity); },
       .tolerance = kF32SumTolerance,
       .steps = cavity.steps,
       .arguments = {{"steps", cavity.steps}, {"iterations", cavity.pressure_iterations}}},
      {.name = "floyd_warshall",
       .inputs = {{{side, side}, DType::i32, 1, 1e6}},
       .compute = [](const Tensors& in) { return floyd_warshall(in[0]); },
       .reference = [=](const HostInputs& in) { return host_floyd_warshall(in, side); },
       .tolerance = 0,
       .steps = side},
  };
}

}  // namespace braze::bench
