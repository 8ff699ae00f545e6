// Programs of medical imaging, biomedical signals, epidemiology and genetics.
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// Interpolates a volume at `places` [3, ...]. Beyond its edges it is level.
Tensor trilinear(const Tensor& volume, const Tensor& places) {
  Tensors low;
  Tensors part;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t last = volume.shape()[axis] - 1;
    const Tensor place = clip(places[axis], 0, last);
    const Tensor cell = minimum(floor(place), last - 1);
    low.push_back(cell.astype(DType::i32));
    part.push_back(place - cell);
  }
  const auto mix = [](const Tensor& a, const Tensor& b, const Tensor& t) {
    return a + t * (b - a);
  };
  const auto line = [&](int z, int y) {
    return mix(volume[{low[0] + z, low[1] + y, low[2]}],
               volume[{low[0] + z, low[1] + y, low[2] + 1}], part[2]);
  };
  return mix(mix(line(0, 0), line(0, 1), part[1]), mix(line(1, 0), line(1, 1), part[1]), part[0]);
}

// Aligns two MRI volumes by ten steps of Thirion's demons, and gives the field and the warped scan.
TwinnedProgram demons_registration(Size size, Generator& random) {
  const Shape shape{pick(size, 157, 43, 9), pick(size, 189, 51, 11), pick(size, 163, 45, 10)};
  const Tensor voxels =
      stack(meshgrid({arange(shape[0]), arange(shape[1]), arange(shape[2])}, GridOrder::ij))
          .astype(DType::f32);
  const auto scanned = [&](const Tensor& p) {
    return sin(0.31 * p[0] + cos(0.2 * p[1])) + cos(0.27 * p[1]) * sin(0.37 * p[2]) +
           0.02 * random.normal(shape);
  };
  const Tensor bell = exp(-square(linspace(-3, 3, 7)) / 4.5);
  return by_name(
      {{"fixed", scanned(voxels)},
       {"moving", scanned(voxels + 1.5 * sin(0.07 * roll(voxels, 1, 0)))},
       {"taps", bell / sum(bell)}},
      [shape](const NamedTensors& in) {
        const Tensor& fixed = in.at("fixed");
        const Tensor grid =
            stack(meshgrid({arange(shape[0]), arange(shape[1]), arange(shape[2])}, GridOrder::ij))
                .astype(DType::f32);
        const Tensor wide = pad(fixed, {{1, 1}}, PadMode::edge);
        const auto up = slice(2, none);
        const auto mid = slice(1, -1);
        const auto down = slice(none, -2);
        const Tensor slope = 0.5 * stack({wide[{up, mid, mid}] - wide[{down, mid, mid}],
                                          wide[{mid, up, mid}] - wide[{mid, down, mid}],
                                          wide[{mid, mid, up}] - wide[{mid, mid, down}]});
        const Tensor steepness = sum(square(slope), 0) + 1e-3;
        const Tensor taps = tile(in.at("taps"), {3, 1});
        const auto step = [&](const Tensor&, const Tensors& state) {
          const Tensor gap = fixed - trilinear(in.at("moving"), grid + state[0]);
          Tensor u = state[0] + slope * (gap / (steepness + square(gap)));
          u = nn::conv(u, reshape(taps, {3, 1, 7, 1, 1}), {.padding = {3, 0, 0}, .groups = 3});
          u = nn::conv(u, reshape(taps, {3, 1, 1, 7, 1}), {.padding = {0, 3, 0}, .groups = 3});
          u = nn::conv(u, reshape(taps, {3, 1, 1, 1, 7}), {.padding = {0, 0, 3}, .groups = 3});
          return Tensors{u};
        };
        const Tensor field = fori_loop(0, 10, step, {zeros_like(grid)})[0];
        return Tensors{field, trilinear(in.at("moving"), grid + field)};
      });
}

// Fits each voxel's diffusion tensor by weighted least squares: diffusivity, anisotropy and misfit.
TwinnedProgram diffusion_tensors(Size size, Generator& random) {
  const int64_t voxels = pick(size, 700'001, 14'009, 37);
  const int64_t scans = 71;
  const Tensor raw = random.normal({3, scans});
  // The first seven scans have no diffusion weighting.
  const Tensor g = where(arange(scans) < 7, 0, raw / linalg::vector_norm(raw, 0, keepdims));
  const Tensor model = stack({-square(g[0]), -square(g[1]), -square(g[2]), -2 * g[0] * g[1],
                              -2 * g[0] * g[2], -2 * g[1] * g[2], ones({scans})},
                             1);
  const Tensor truth = concat({0.4 + random.uniform({voxels, 3}), 0.1 * random.normal({voxels, 3}),
                               0.2 * random.normal({voxels, 1})},
                              1);
  const Tensor measured =
      hypot(exp(matmul(truth, model.T())) + 0.03 * random.normal({voxels, scans}),
            0.03 * random.normal({voxels, scans}));
  return by_name(
      {{"signal", measured}, {"design", model}, {"inverse", linalg::pinv(model)}},
      [](const NamedTensors& in) {
        const Tensor& design = in.at("design");
        const Tensor logs = log(maximum(in.at("signal"), 1e-3));
        const Tensor weights = exp(2 * matmul(matmul(logs, in.at("inverse").T()), design.T()));
        const Tensor pairs = reshape(expand_dims(design, 2) * expand_dims(design, 1), {-1, 49});
        const Tensor normal = reshape(matmul(weights, pairs), {-1, 7, 7});
        const Tensor right = expand_dims(matmul(weights * logs, design), 2);
        const Tensor fit = squeeze(linalg::solve(normal, right), 2);
        const Tensor diagonal = fit[{slice(), slice(0, 3)}];
        const Tensor shear = 2 * sum(square(fit[{slice(), slice(3, 6)}]), 1);
        const Tensor diffusivity = mean(diagonal, 1);
        const Tensor spread = sum(square(diagonal - expand_dims(diffusivity, 1)), 1) + shear;
        const Tensor anisotropy = sqrt(1.5 * spread / (sum(square(diagonal), 1) + shear));
        const Tensor misfit = in.at("signal") - exp(matmul(fit, design.T()));
        return Tensors{diffusivity, anisotropy, sqrt(mean(square(misfit), 1))};
      });
}

// The weighted phase-lag index and envelope correlation of each pair of EEG channels, by band.
TwinnedProgram eeg_connectivity(Size size, Generator& random) {
  const int64_t epochs = pick(size, 47, 4, 2);
  const int64_t channels = pick(size, 63, 31, 5);
  const int64_t samples = pick(size, 1500, 1500, 250);
  const Tensor source = random.normal({epochs, 1, samples});
  const Tensor recorded = random.normal({epochs, channels, samples}) +
                          random.normal({channels, 1}) * source +
                          random.normal({channels, 1}) * roll(source, 4, 2);
  const Tensor hertz = fft::fftfreq(samples, 1.0 / 250);
  const Tensor centres = asarray({2.5F, 6.F, 10.5F, 21.F, 38.F}, {5, 1});
  const Tensor widths = asarray({1.5F, 2.F, 2.5F, 8.F, 8.F}, {5, 1});
  // Without negative frequencies, filtering gives the analytic signal.
  const Tensor gains = where(hertz > 0, 2 * rsqrt(1 + pow((hertz - centres) / widths, 8)), 0);
  return by_name({{"eeg", recorded}, {"gains", gains}}, [channels,
                                                         samples](const NamedTensors& in) {
    const Tensor analytic = fft::ifft(fft::fft(in.at("eeg")) * expand_dims(in.at("gains"), {1, 2}));
    const Tensor re = real(analytic);
    const Tensor im = imag(analytic);
    const Tensor lag =
        expand_dims(im, -2) * expand_dims(re, -3) - expand_dims(re, -2) * expand_dims(im, -3);
    const Tensor index = abs(sum(lag, -1)) / sum(abs(lag), -1);
    const Tensor envelope = abs(analytic);
    const Tensor scores =
        (envelope - mean(envelope, -1, keepdims)) / stddev(envelope, -1, keepdims);
    return Tensors{where(eye(channels) > 0, 0, mean(index, 1)),
                   mean(matmul(scores, scores.T()), 1) / samples};
  });
}

// The Poisson loss of an ensemble of SEIR epidemics by district and age, and its gradients.
TwinnedProgram seir_calibration(Size size, Generator& random) {
  const int64_t districts = pick(size, 401, 67, 7);
  const int64_t members = pick(size, 48, 9, 3);
  const int64_t days = pick(size, 91, 91, 12);
  const int64_t ages = 17;
  const Tensor trips = pow(random.uniform({districts, districts}), 8);
  return by_name(
      {{"log_rate", -1.1 + 0.15 * random.normal({days, members, 1})},
       {"log_local", 0.1 * random.normal({districts, members, 1})},
       {"contacts", random.uniform({ages, ages}) * 2 / ages},
       {"mobility", 0.8 * eye(districts) + 0.2 * trips / sum(trips, 1, keepdims)},
       {"seeds", 1e-3 * random.uniform({districts, members, ages})},
       {"reported", 200 + 2000 * random.uniform({districts, 1, ages})},
       {"cases", floor(60 * random.uniform({days, districts, 1}))}},
      [districts](const NamedTensors& in) {
        const Tensor& seeds = in.at("seeds");
        const auto loss = [&](const Tensors& p) {
          const auto day = [&](const Tensors& state, const Tensors& today) {
            const Tensor& susceptible = state[0];
            const Tensor& exposed = state[1];
            const Tensor& infectious = state[2];
            const Tensor met = matmul(in.at("mobility"), reshape(infectious, {districts, -1}));
            const Tensor force = exp(today[0] + p[1]) * matmul(reshape(met, seeds.shape()), p[2]);
            const Tensor infected = -susceptible * expm1(-force);
            const Tensor onsets = 0.25 * exposed;
            const Tensor expected = sum(onsets * in.at("reported"), -1) + 0.1;
            return Scanned{.state = {susceptible - infected, exposed + infected - onsets,
                                     0.8 * infectious + onsets},
                           .outputs = {mean(expected - today[1] * log(expected))}};
          };
          return mean(scan(day, {1 - 2 * seeds, seeds, seeds}, {p[0], in.at("cases")}).outputs[0]);
        };
        const Derived found =
            value_and_grad(loss, {in.at("log_rate"), in.at("log_local"), in.at("contacts")});
        return Tensors{found.values[0], found.derivatives[0], found.derivatives[1],
                       found.derivatives[2]};
      });
}

// Tests PLINK-packed variants against traits, given covariates: effects, scores and FDR q-values.
TwinnedProgram association_scan(Size size, Generator& random) {
  const int64_t variants = pick(size, 30'011, 3'001, 23);
  const int64_t bytes = pick(size, 2'503, 501, 19);
  const int64_t people = 4 * bytes;
  const Tensor frequency = 0.15 + 0.35 * random.uniform({variants, 1});
  const Tensor copies = (random.uniform({variants, people}) < frequency).astype(DType::i32) +
                        (random.uniform({variants, people}) < frequency).astype(DType::i32);
  // The two-bit codes 0, 2 and 3 are none, one and two copies, and 1 is a missing call.
  const Tensor calls =
      where(random.uniform({variants, people}) < 0.02, 1, where(copies > 0, copies + 1, 0));
  const Tensor packed = sum(reshape(calls, {variants, bytes, 4}) * asarray({1, 4, 16, 64}), 2);
  const Tensor inherited =
      matmul(copies[slice(0, 20)].astype(DType::f32).T(), random.normal({20, 3}));
  const Tensor covariates = concat({ones({people, 1}), random.normal({people, 12})}, 1);
  return by_name(
      {{"packed", packed.astype(DType::u8)},
       {"basis", linalg::qr(covariates).q},
       {"traits", 0.05 * inherited + random.normal({people, 3})}},
      [variants, people](const NamedTensors& in) {
        const Tensor& basis = in.at("basis");
        const Tensor shifts = arange(0, 8, 2).astype(DType::u8);
        const Tensor code =
            reshape((expand_dims(in.at("packed"), 2) >> shifts) & 3, {variants, -1});
        const Tensor called = code != 1;
        const Tensor dose = maximum(code.astype(DType::f32) - 1, 0);
        const Tensor average = sum(dose, 1, keepdims) / sum(called.astype(DType::f32), 1, keepdims);
        const Tensor centred = where(called, dose - average, 0);
        const Tensor y = in.at("traits") - matmul(basis, matmul(basis.T(), in.at("traits")));
        const Tensor products = matmul(centred, concat({y, basis}, 1));
        const Tensor xy = products[{slice(), slice(0, 3)}];
        const Tensor xx = sum(square(centred), 1, keepdims) -
                          sum(square(products[{slice(), slice(3, none)}]), 1, keepdims);
        const Tensor effect = xy / xx;
        const Tensor score = effect * sqrt(xx * (people - 14) / (sum(square(y), 0) - effect * xy));
        const Tensor p = reshape(erfc(abs(score) / std::numbers::sqrt2), {-1});
        const Tensor order = argsort(p, 0, SortOrder::descending);
        const Tensor ranks = arange(p.size(), 0, -1).astype(DType::f32);
        Tensor q = zeros_like(p);
        q.set(order, cumulative_min(p[order] * p.size() / ranks));
        return Tensors{effect, score, reshape(q, score.shape())};
      });
}

}  // namespace

TwinnedPrograms medicine_programs() {
  return {{"demons_registration", demons_registration},
          {"diffusion_tensors", diffusion_tensors},
          {"eeg_connectivity", eeg_connectivity},
          {"seir_calibration", seir_calibration},
          {"association_scan", association_scan}};
}

}  // namespace braze::bench
