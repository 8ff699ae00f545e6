// Programs of chemistry, materials, climate and bioinformatics.
#include <cmath>
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

constexpr double pi = std::numbers::pi;

// The opposite-spin and same-spin pair energies of density-fitted MP2.
TwinnedProgram mp2_pair_energies(Size size, Generator& random) {
  const int64_t occupied = pick(size, 41, 17, 3);
  const int64_t virtuals = pick(size, 373, 181, 7);
  const int64_t auxiliary = pick(size, 1'036, 508, 19);
  return by_name({{"factors", 0.003 * random.normal({occupied, virtuals, auxiliary}, DType::f64)},
                  {"occupied", sort(-0.3 - 1.2 * random.uniform({occupied}, DType::f64))},
                  {"virtuals", sort(0.1 + 4 * random.uniform({virtuals}, DType::f64))}},
                 [](const NamedTensors& in) {
                   const Tensor& factors = in.at("factors");
                   const Tensor gaps = in.at("occupied")[{slice(), newaxis}] - in.at("virtuals");
                   // One orbital at a time, since all the integrals together are too large to keep.
                   const auto orbital = [&](const Tensors& state, const Tensors& slices) {
                     const Tensor integrals = matmul(factors, slices[0].T());
                     const Tensor amplitudes = integrals / (gaps[{ellipsis, newaxis}] + slices[1]);
                     const Tensor opposite = sum(amplitudes * integrals, {1, 2});
                     return Scanned{
                         .state = state,
                         .outputs = {opposite, opposite - sum(amplitudes * integrals.T(), {1, 2})}};
                   };
                   return scan(orbital, {}, {factors, gaps}).outputs;
                 });
}

// ANI's radial and angular symmetry functions of each atom, for four elements in a periodic box.
Tensor atomic_environments(const Tensor& positions, const NamedTensors& in) {
  const Tensor& first = in.at("first");
  const Tensor& second = in.at("second");
  const Tensor& box = in.at("box");
  const int64_t atoms = positions.shape()[0];
  const auto bin = [&](const Tensor& terms, const Tensor& kind, int64_t kinds) {
    const int64_t width = terms.shape()[-1];
    const Tensor row = reshape(arange(atoms)[{slice(), newaxis}] * kinds + kind, {-1, 1});
    return reshape(scatter(reshape(terms, {-1, width}), {row, none}, {atoms * kinds, width}),
                   {atoms, -1});
  };
  Tensor bond = positions[in.at("neighbours")] - positions[{slice(), newaxis}];
  bond -= box * round(bond / box);
  const Tensor r = sqrt(sum(square(bond), -1, keepdims));
  const Tensor fade = 0.5 + 0.5 * cos(minimum(r, 3.5) * (pi / 3.5));
  const Tensor element = in.at("species")[in.at("neighbours")];
  const Tensor radial = 0.25 * exp(-16 * square(r - in.at("radial_shifts"))) * fade;

  const Tensor unit = bond / r;
  const Tensor theta = acos(0.95 * sum(take(unit, first, 1) * take(unit, second, 1), -1, keepdims));
  const Tensor by_angle = pow(0.5 + 0.5 * cos(theta - in.at("angles")), 32);
  const Tensor middle = 0.5 * (take(r, first, 1) + take(r, second, 1));
  const Tensor by_distance = 2 * exp(-8 * square(middle - in.at("angular_shifts"))) *
                             take(fade, first, 1) * take(fade, second, 1);
  const Tensor angular =
      reshape(expand_dims(by_distance, -1) * expand_dims(by_angle, -2), {atoms, first.size(), -1});
  const Tensor kind = in.at("pair_kinds")[{take(element, first, 1), take(element, second, 1)}];
  return concat({bin(radial, element, 4), bin(angular, kind, 10)}, 1);
}

// The atomic energies and the forces of an ANI-like neural potential.
TwinnedProgram ani_forces(Size size, Generator& random) {
  const int64_t side = pick(size, 23, 6, 3);
  const int64_t atoms = side * side * side;
  const Tensor strides = asarray<int64_t>({side * side, side, 1});
  const Tensor cell = floor_divide(arange(atoms)[{slice(), newaxis}], strides) % side;
  const Tensor around = concat({arange(13), arange(14, 27)})[{slice(), newaxis}];
  const Tensor offsets = floor_divide(around, asarray({9, 3, 1})) % 3 - 1;
  const auto pairs = nonzero(triu(ones({26, 26}), 1));
  return by_name(
      {{"positions", 2.2 * cell.astype(DType::f32) + 0.8 * random.uniform({atoms, 3})},
       {"box", full({3}, 2.2 * static_cast<double>(side))},
       {"species", random.integers(0, 4, {atoms})},
       {"neighbours", sum((cell[{slice(), newaxis}] + offsets + side) % side * strides, -1)},
       {"first", pairs[0]},
       {"second", pairs[1]},
       {"pair_kinds",
        asarray({{0, 1, 2, 3}, {1, 4, 5, 6}, {2, 5, 7, 8}, {3, 6, 8, 9}}).astype(DType::i64)},
       {"radial_shifts", linspace(0.9, 3.5, 16, Endpoint::no)},
       {"angular_shifts", linspace(0.9, 3.5, 4, Endpoint::no)},
       {"angles", linspace(pi / 16, 15 * pi / 16, 8)},
       {"hidden", 0.5 * random.normal({384, 96})},
       {"readout", 0.1 * random.normal({4, 96})}},
      [](const NamedTensors& in) {
        const auto energy = [&](const Tensors& x) {
          const Tensor hidden = tanh(matmul(atomic_environments(x[0], in), in.at("hidden")));
          const Tensor each = sum(hidden * in.at("readout")[in.at("species")], 1);
          return Tensors{sum(each), each};
        };
        const Derived result = value_and_grad(energy, {in.at("positions")});
        return Tensors{result.values[1], -result.derivatives[0]};
      });
}

// The best local alignment score of a protein with each one of a database, with affine gaps.
TwinnedProgram smith_waterman(Size size, Generator& random) {
  const int64_t subjects = pick(size, 8'191, 163, 5);
  const int64_t width = pick(size, 383, 383, 37);
  const Tensor lengths = random.integers(width / 2, width + 1, {subjects, 1});
  const Tensor letters = random.integers(0, 20, {subjects, width}, DType::i32);
  const Tensor noise = random.integers(-2, 2, {20, 20}, DType::i32);
  const Tensor scores = where(eye(20) > 0, 6 + noise, noise + noise.T() - 1);
  return by_name(
      // Letter 20 is padding, and matches nothing.
      {{"database", where(arange(width) < lengths, letters, 20)},
       {"query", random.integers(0, 20, {211})},
       {"scores", pad(scores, {{0, 0}, {0, 1}}, -1000)}},
      [](const NamedTensors& in) {
        constexpr int gap_open = 11;
        const Tensor& database = in.at("database");
        const Tensor profile = in.at("scores")[in.at("query")];
        const Tensor ramp = arange(database.shape()[1], DType::i32);
        const auto next_row = [&](const Tensor& i, const Tensors& state) {
          const Tensor vertical = maximum(state[1], state[0] - gap_open) - 1;
          const Tensor diagonal = pad(state[0][{slice(), slice(none, -1)}], {{0, 0}, {1, 0}});
          const Tensor direct = maximum(maximum(diagonal + profile[i][database], vertical), 0);
          // A gap grows by one for each letter, so those along the row are a running maximum.
          const Tensor row = maximum(direct, cumulative_max(direct + ramp, 1) - ramp - gap_open);
          return Tensors{row, vertical, maximum(state[2], max(row, {1}))};
        };
        const Tensor empty_row = zeros_like(database);
        const Tensors start = {empty_row, empty_row, zeros({database.shape()[0]}, DType::i32)};
        return Tensors{fori_loop(0, profile.shape()[0], next_row, start)[2]};
      });
}

// Each calendar day's 90th percentile, and each year's heatwave days, events and excess heat.
TwinnedProgram heatwave_indices(Size size, Generator& random) {
  const int64_t cells = pick(size, 3'001, 61, 3);
  const Tensor weather = sum(sliding_window(random.normal({30, 371, cells}), {7}, {1}), -1);
  const Tensor season = 15 - 10 * cos(linspace(0, 2 * pi, 365, Endpoint::no))[{slice(), newaxis}];
  return by_name(
      {{"tmax", round(10 * (season + 1.5 * weather + 5 * random.normal({cells}))) / 10}},
      [](const NamedTensors& in) {
        const Tensor& tmax = in.at("tmax");
        const Tensor wrapped =
            concat({tmax[{slice(), slice(-2, none)}], tmax, tmax[{slice(), slice(none, 2)}]}, 1);
        const Tensor threshold = quantile(sliding_window(wrapped, {5}, {1}), 0.9, {0, 3});
        const Tensor excess = tmax - threshold;
        // Readings are in tenths, so thresholds are in hundredths, and the margin breaks ties.
        const Tensor starts = all(sliding_window(excess > 0.005, {3}, {1}), -1);
        const Tensor padded = pad(starts, {{0, 0}, {2, 2}, {0, 0}});
        const Tensor in_wave = any(sliding_window(padded, {3}, {1}), -1);
        const Tensor onsets = starts && !padded[{slice(), slice(1, -3)}];
        return Tensors{threshold, sum(in_wave, 1), sum(onsets, 1),
                       sum(where(in_wave, excess, 0), 1)};
      });
}

// An alloy's spinodal decomposition by spectral Cahn-Hilliard steps, and its structure factor.
TwinnedProgram cahn_hilliard(Size size, Generator& random) {
  constexpr int64_t shells = 56;
  const int64_t nx = pick(size, 160, 40, 6);
  const int64_t ny = pick(size, 150, 42, 7);
  const int64_t nz = pick(size, 126, 36, 10);
  const Tensor k2 = 4 * pi * pi *
                    (square(fft::fftfreq(nx))[{slice(), newaxis, newaxis}] +
                     square(fft::fftfreq(ny))[{slice(), newaxis}] + square(fft::rfftfreq(nz)));
  return by_name(
      {{"composition", 0.2 * random.normal({nx, ny, nz})},
       {"k2", k2},
       {"shell", (10 * sqrt(k2)).astype(DType::i64)}},
      [](const NamedTensors& in) {
        constexpr double dt = 0.5;
        const Tensor& waves = in.at("k2");
        const Tensor damping = 1 / (1 + dt * square(waves));
        const auto step = [&](const Tensor& /*i*/, const Tensors& state) {
          const Tensor& c = state[0];
          const Tensor spectrum = (state[1] - dt * waves * fft::rfftn(c * c * c - c)) * damping;
          return Tensors{fft::irfftn(spectrum), spectrum};
        };
        const Tensor& start = in.at("composition");
        const Tensors end = fori_loop(0, 40, step, {start, fft::rfftn(start)});
        const Tensor power = square(abs(end[1])) / start.size();
        return Tensors{end[0],
                       scatter(reshape(power, {-1}), {reshape(in.at("shell"), {-1})}, {shells})};
      });
}

}  // namespace

TwinnedPrograms chemistry_programs() {
  return {{"mp2_pair_energies", mp2_pair_energies},
          {"ani_forces", ani_forces},
          {"smith_waterman", smith_waterman},
          {"heatwave_indices", heatwave_indices},
          {"cahn_hilliard", cahn_hilliard}};
}

}  // namespace braze::bench
