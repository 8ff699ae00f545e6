// Programs of physics and optimisation.
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

constexpr double pi = std::numbers::pi;

// Advances a periodic 2D plasma: cloud-in-cell deposit, spectral Poisson solve, gather and push.
TwinnedProgram particle_in_cell(Size size, Generator& random) {
  const int64_t count = pick(size, 4'000'037, 80'021, 503);
  const int64_t nx = pick(size, 384, 54, 8);
  const int64_t ny = pick(size, 320, 46, 6);
  const Tensor box = asarray({nx, ny}, {2, 1}).astype(DType::f32);
  const Tensor even = random.uniform({2, count});
  const Tensor position = box * (even + 0.02 * sin(2 * pi * even));
  const Tensor k2 =
      4 * pi * pi * (square(fft::fftfreq(nx))[{slice(), newaxis}] + square(fft::rfftfreq(ny)));
  const auto run = [=](const NamedTensors& in) {
    constexpr double dt = 0.1;
    const double weight = static_cast<double>(nx * ny) / static_cast<double>(count);
    const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
      // Positions stay unwrapped, so that they also give each particle's displacement.
      const Tensor cell = floor(state[0]);
      const Tensor part = state[0] - cell;
      const Tensor low = cell.astype(DType::i32);
      const Tensor i = stack({low[0], low[0] + 1})[{slice(), newaxis}] % nx;
      const Tensor j = stack({low[1], low[1] + 1}) % ny;
      const Tensor share =
          stack({1 - part[0], part[0]})[{slice(), newaxis}] * stack({1 - part[1], part[1]});
      const Tensor charge = scatter(share, {i, j}, {nx, ny}) * weight - 1;
      const Tensor phi = fft::irfftn(fft::rfftn(charge) * in.at("green"), {0, 1}, Shape{nx, ny});
      const Tensor ex = 0.5 * (roll(phi, 1, 0) - roll(phi, -1, 0));
      const Tensor ey = 0.5 * (roll(phi, 1, 1) - roll(phi, -1, 1));
      const Tensor force =
          stack({sum(share * ex[{i, j}], {0, 1}), sum(share * ey[{i, j}], {0, 1})});
      const Tensor velocity = state[1] + dt * force;
      return Tensors{state[0] + dt * velocity, velocity, 0.5 * sum(square(ex) + square(ey))};
    };
    return fori_loop(0, 5, step, {in.at("position"), in.at("velocity"), zeros({})});
  };
  return by_name({{"position", position},
                  {"velocity", random.normal({2, count})},
                  {"green", where(k2 > 0, 1 / k2, 0)}},
                 run);
}

// The steps, in half cells, from a site of an fcc lattice to the 42 of its first three shells.
Tensor fcc_shells() {
  std::vector<int> steps;
  for (int n = 0; n < 125; ++n) {
    const std::array<int, 3> d = {(n / 25) - 2, (n / 5 % 5) - 2, (n % 5) - 2};
    const int r2 = (d[0] * d[0]) + (d[1] * d[1]) + (d[2] * d[2]);
    if (r2 == 2 || r2 == 4 || r2 == 6) steps.insert(steps.end(), d.begin(), d.end());
  }
  return asarray(steps, {42, 3});
}

// Each atom's energy in warm copper by Gupta's many-body potential, and the forces by its gradient.
TwinnedProgram embedded_atom(Size size, Generator& random) {
  constexpr double half_cell = 3.615 / 2;
  const int64_t cells = pick(size, 41, 11, 3);
  const int64_t side = 2 * cells;
  const int64_t count = side * side * cells;
  const Tensor atom = arange(count);
  const Tensor i = floor_divide(atom, side * cells);
  const Tensor j = floor_divide(atom, cells) % side;
  const Tensor site = stack({i, j, 2 * (atom % cells) + (i + j) % 2}, 1);
  const Tensor other = (site[{slice(), newaxis}] + fcc_shells()) % side;
  const Tensor neighbours = (other[{ellipsis, 0}] * side + other[{ellipsis, 1}]) * cells +
                            floor_divide(other[{ellipsis, 2}], 2);
  const Tensor position =
      half_cell * site.astype(DType::f64) + 0.07 * random.normal({count, 3}, DType::f64);
  const auto run = [](const NamedTensors& in) {
    const Tensor& box = in.at("box");
    const auto energy = [&](const Tensors& x) {
      const Tensor apart = take(x[0], in.at("neighbours")) - x[0][{slice(), newaxis}];
      const Tensor r = linalg::vector_norm(apart - box * round(apart / box), -1);
      const Tensor t = clip((r - 4.2) / 0.7, 0, 1);
      const Tensor taper = 1 - t * t * (3 - 2 * t);
      const Tensor strain = r / 2.556 - 1;
      const Tensor each = 0.0855 * sum(taper * exp(-10.96 * strain), 1) -
                          1.224 * sqrt(sum(taper * exp(-4.556 * strain), 1));
      return Tensors{sum(each), each};
    };
    const auto [values, derivatives] = value_and_grad(energy, {in.at("position")});
    return Tensors{values[1], -derivatives[0]};
  };
  return by_name({{"position", position},
                  {"neighbours", neighbours.astype(DType::i32)},
                  {"box", full({3}, half_cell * static_cast<double>(side), DType::f64)}},
                 run);
}

constexpr double adiabatic_index = 1.4;

// Density, the two velocities and pressure, from density, the two momenta and energy.
Tensor primitives(const Tensor& q) {
  const Tensor u = q[1] / q[0];
  const Tensor v = q[2] / q[0];
  return stack({q[0], u, v, (adiabatic_index - 1) * (q[3] - 0.5 * (q[1] * u + q[2] * v))});
}

// The net Rusanov flux out of each cell along axis 1 or 2, with minmod slopes.
Tensor outflow(const Tensor& w, int axis) {
  const auto face = [&](const Tensor& s) {
    const Tensor energy = s[3] / (adiabatic_index - 1) + 0.5 * s[0] * (square(s[1]) + square(s[2]));
    const Tensor q = stack({s[0], s[0] * s[1], s[0] * s[2], energy});
    Tensor flux = q * s[axis];
    flux.at(axis) += s[3];
    flux.at(3) += s[3] * s[axis];
    return Tensors{q, flux, abs(s[axis]) + sqrt(adiabatic_index * s[3] / s[0])};
  };
  const Tensor back = w - roll(w, 1, axis);
  const Tensor ahead = roll(w, -1, axis) - w;
  const Tensor slope = clip(back, minimum(ahead, 0), maximum(ahead, 0));
  const Tensors left = face(w + 0.5 * slope);
  const Tensors right = face(roll(w - 0.5 * slope, -1, axis));
  const Tensor flux =
      0.5 * (left[1] + right[1] - maximum(left[2], right[2]) * (right[0] - left[0]));
  return flux - roll(flux, 1, axis);
}

// A blast wave in a clumpy gas: finite-volume Euler equations, with Heun steps at the CFL limit.
TwinnedProgram blast_wave(Size size, Generator& random) {
  const int64_t nx = pick(size, 1021, 149, 13);
  const int64_t ny = pick(size, 1531, 211, 17);
  const Tensor r2 =
      square(linspace(-1, 1, nx))[{slice(), newaxis}] + square(linspace(-1.5, 1.5, ny));
  const Tensor density = 1 + 0.2 * random.uniform({nx, ny});
  const Tensor gas = stack({density, 0.3 * density, -0.2 * density, where(r2 < 0.2, 25.0, 2.5)});
  return by_name({{"gas", gas}}, [](const NamedTensors& in) {
    const auto step = [](const Tensor& /*i*/, const Tensors& state) {
      const Tensor w = primitives(state[0]);
      const Tensor sound = sqrt(adiabatic_index * w[3] / w[0]);
      const Tensor dt = 0.6 / max(abs(w[1]) + abs(w[2]) + 2 * sound);
      const Tensor trial = state[0] - dt * (outflow(w, 1) + outflow(w, 2));
      const Tensor next = primitives(trial);
      return Tensors{0.5 * (state[0] + trial - dt * (outflow(next, 1) + outflow(next, 2))),
                     state[1] + dt};
    };
    return fori_loop(0, 8, step, {in.at("gas"), zeros({})});
  });
}

// A Lorentzian line on a sloping baseline. A row of `p` is height, centre, width, offset and slope.
Tensor line_shape(const Tensor& p, const Tensor& x) {
  const Tensors c = unstack(p[{ellipsis, newaxis}], 1);
  return c[0] / (1 + square((x - c[1]) / c[2])) + c[3] + c[4] * x;
}

// Fits a line to each spectrum of a Raman map by Levenberg-Marquardt, giving parameters and costs.
TwinnedProgram peak_fit(Size size, Generator& random) {
  const int64_t count = pick(size, 50'021, 1009, 7);
  const Tensor axis = linspace(-1, 1, 127);
  const Tensor truth = asarray({1.F, -0.3F, 0.1F, 0.2F, -0.2F}) +
                       asarray({2.F, 0.6F, 0.15F, 0.5F, 0.4F}) * random.uniform({count, 5});
  const Tensor spectra = line_shape(truth, axis) + 0.02 * random.normal({count, 127});
  return by_name({{"x", axis}, {"spectra", spectra}}, [](const NamedTensors& in) {
    const Tensor& x = in.at("x");
    const Tensor& y = in.at("spectra");
    const auto cost = [&](const Tensor& p) { return sum(square(y - line_shape(p, x)), 1); };
    const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
      const Tensor& p = state[0];
      const Tensor& damping = state[2];
      const Tensors c = unstack(p[{ellipsis, newaxis}], 1);
      const Tensor z = (x - c[1]) / c[2];
      const Tensor bell = 1 / (1 + square(z));
      const Tensor shift = 2 * c[0] * z * square(bell) / c[2];
      const Tensor slopes =
          stack({bell, shift, shift * z, ones_like(z), broadcast_to(x, z.shape())}, 1);
      const Tensor normal =
          matmul(slopes, slopes.T()) * (1 + damping[{slice(), newaxis, newaxis}] * eye(5));
      const Tensor pull = matmul(slopes, (y - line_shape(p, x))[{ellipsis, newaxis}]);
      const Tensor trial = p + linalg::solve(normal, pull)[{ellipsis, 0}];
      const Tensor trial_cost = cost(trial);
      const Tensor better = trial_cost < state[1];
      return Tensors{where(better[{slice(), newaxis}], trial, p), minimum(trial_cost, state[1]),
                     where(better, damping / 5, damping * 5)};
    };
    const Tensor low = min(y, {1});
    const Tensor start =
        stack({max(y, {1}) - low, x[argmax(y, 1)], full_like(low, 0.15), low, zeros_like(low)}, 1);
    const Tensors fit = fori_loop(0, 8, step, {start, cost(start), full_like(low, 0.01)});
    return Tensors{fit[0], fit[1]};
  });
}

// Least squares on the simplex for many mixtures, by FISTA with a projection that sorts.
TwinnedProgram simplex_unmixing(Size size, Generator& random) {
  const int64_t count = pick(size, 94'249, 1889, 11);
  const int64_t parts = pick(size, 61, 61, 7);
  const int64_t bands = pick(size, 188, 188, 19);
  const Tensor library = square(random.uniform({parts, bands}));
  const Tensor truth = nn::softmax(3 * random.normal({count, parts}));
  const Tensor mixtures = matmul(truth, library) + 0.01 * random.normal({count, bands});
  return by_name({{"library", library}, {"mixtures", mixtures}}, [=](const NamedTensors& in) {
    // Weights sum to 1, so removing the mean keeps the problem and improves its conditioning.
    const Tensor centre = mean(in.at("library"), 0);
    const Tensor a = in.at("library") - centre;
    const Tensor y = in.at("mixtures") - centre;
    const Tensor gram = matmul(a, a.T());
    const Tensor target = matmul(y, a.T());
    const Tensor rate = 1 / max(sum(abs(gram), 1));
    const Tensor ranks = arange(1, parts + 1, DType::f32);
    const auto step = [&](const Tensor& i, const Tensors& state) {
      const Tensor v = state[1] - rate * (matmul(state[1], gram) - target);
      const Tensor levels = (cumulative_sum(sort(v, -1, SortOrder::descending), 1) - 1) / ranks;
      const Tensor next = maximum(v - max(levels, {1}, keepdims), 0);
      const Tensor k = i.astype(DType::f32);
      return Tensors{next, next + k / (k + 3) * (next - state[0])};
    };
    const Tensor start = full_like(target, 1 / static_cast<double>(parts));
    const Tensor weights = fori_loop(0, 30, step, {start, start})[0];
    return Tensors{weights, sqrt(mean(square(matmul(weights, a) - y), 1))};
  });
}

}  // namespace

TwinnedPrograms physics_programs() {
  return {{"particle_in_cell", particle_in_cell},
          {"embedded_atom", embedded_atom},
          {"blast_wave", blast_wave},
          {"peak_fit", peak_fit},
          {"simplex_unmixing", simplex_unmixing}};
}

}  // namespace braze::bench
