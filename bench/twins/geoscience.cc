// Programs of geoscience, astronomy and engineering physics.
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;

// Generalised Lomb-Scargle periodograms of unevenly sampled stars, and each one's best period.
TwinnedProgram lomb_scargle(Size size, Generator& random) {
  const int64_t stars = pick(size, 31, 7, 3);
  const int64_t epochs = pick(size, 293, 293, 37);
  const int64_t trials = pick(size, 10'007, 907, 53);
  const Tensor days = sort(random.uniform({stars, epochs}, DType::f64) * 400);
  const Tensor errors = 0.02 + 0.05 * random.uniform({stars, epochs}, DType::f64);
  const Tensor pulsation = 0.2 + 4 * random.uniform({stars, 1}, DType::f64);
  const Tensor magnitudes =
      15 + 0.3 * sin(two_pi * pulsation * days) + errors * random.normal(days.shape(), DType::f64);
  return by_name(
      {{"days", days},
       {"magnitudes", magnitudes},
       {"errors", errors},
       {"frequencies", linspace(0.05, 5, trials, DType::f64)}},
      [](const NamedTensors& in) {
        const Tensor& frequencies = in.at("frequencies");
        Tensor w = 1 / square(in.at("errors"));
        w /= sum(w, 1, keepdims);
        const Tensor y = in.at("magnitudes") - sum(w * in.at("magnitudes"), 1, keepdims);
        const Tensor phase = two_pi * expand_dims(frequencies, 1) * expand_dims(in.at("days"), 1);
        const Tensor cosine = cos(phase);
        const Tensor sine = sin(phase);
        const auto average = [&](const Tensor& x) { return sum(expand_dims(w, 1) * x, 2); };
        const Tensor c = average(cosine);
        const Tensor s = average(sine);
        const Tensor yc = average(expand_dims(y, 1) * cosine);
        const Tensor ys = average(expand_dims(y, 1) * sine);
        const Tensor squares = average(square(cosine));
        const Tensor cc = squares - c * c;
        const Tensor ss = 1 - squares - s * s;
        const Tensor cs = average(cosine * sine) - c * s;
        const Tensor power = (ss * yc * yc + cc * ys * ys - 2 * cs * yc * ys) /
                             (sum(w * y * y, 1, keepdims) * (cc * ss - cs * cs));
        return Tensors{power, 1 / take(frequencies, argmax(power, 1))};
      });
}

// Nash-Sutcliffe efficiencies of a year of the HBV runoff model, and the gradient of its misfit.
TwinnedProgram runoff_calibration(Size size, Generator& random) {
  const int64_t basins = pick(size, 671, 53, 5);
  const int64_t starts = pick(size, 47, 12, 3);
  const int64_t days = pick(size, 365, 365, 29);
  const Shape series{days, basins, 1};
  const Tensor season = reshape(-cos(linspace(0, two_pi, days, DType::f64)), {days, 1, 1});
  const Tensor low = asarray({-2., 1., 100., 1., 0.5, 5., 0.1, 0.02, 0.002}, {9, 1, 1});
  const Tensor high = asarray({2., 6., 500., 4., 3., 40., 0.5, 0.2, 0.05}, {9, 1, 1});
  return by_name(
      {{"parameters", low + (high - low) * random.uniform({9, basins, starts}, DType::f64)},
       {"rain", 12 * maximum(random.normal(series, DType::f64) - 0.3, 0)},
       {"temperature", 7 + 12 * season + 4 * random.normal(series, DType::f64)},
       {"demand", 2 + 1.5 * season + 0.4 * random.uniform(series, DType::f64)},
       {"observed", exp(0.6 * random.normal(series, DType::f64))}},
      [](const NamedTensors& in) {
        const auto misfit = [&](const Tensors& x) {
          const Tensors p = unstack(x[0]);
          const Tensor& freezing = p[0];
          const Tensor& melt_rate = p[1];
          const Tensor& capacity = p[2];
          const auto day = [&](const Tensors& stores, const Tensors& weather) {
            const Tensor warmth = weather[1] - freezing;
            const Tensor liquid = weather[0] * nn::sigmoid(warmth);
            const Tensor snow = stores[0] + weather[0] - liquid;
            const Tensor melt = minimum(melt_rate * nn::relu(warmth), snow);
            const Tensor recharge = (liquid + melt) * pow(minimum(stores[1] / capacity, 1), p[3]);
            const Tensor soil = stores[1] + liquid + melt - recharge;
            const Tensor evaporation = weather[2] * minimum(soil / (0.7 * capacity), 1);
            const Tensor percolation = minimum(stores[2] + recharge, p[4]);
            const Tensor upper = stores[2] + recharge - percolation;
            const Tensor quick = p[6] * nn::relu(upper - p[5]) + p[7] * upper;
            const Tensor lower = stores[3] + percolation;
            const Tensor base = p[8] * lower;
            return Scanned{.state = {snow - melt, soil - evaporation, upper - quick, lower - base},
                           .outputs = {quick + base}};
          };
          const Tensor filled = full_like(capacity, 10);
          const Tensor flow = scan(day, {filled, 0.5 * capacity, filled, filled},
                                   {in.at("rain"), in.at("temperature"), in.at("demand")})
                                  .outputs[0];
          const Tensor& observed = in.at("observed");
          const Tensor error = mean(square(flow - observed), 0) / var(observed, 0);
          return Tensors{sum(error), 1 - error};
        };
        const Derived fit = value_and_grad(misfit, {in.at("parameters")});
        return Tensors{fit.values[1], fit.derivatives[0]};
      });
}

// The cofactors of each 3 x 3 matrix, which are its inverse's transpose times its determinant.
Tensor cofactors(const Tensor& m) { return linalg::cross(roll(m, -1, 1), roll(m, -2, 1)); }

// Nodal forces, von Mises stresses and strain energy of a neo-Hookean solid of linear tetrahedra.
TwinnedProgram hyperelastic_forces(Size size, Generator& random) {
  const int64_t n = pick(size, 79, 22, 4);
  const Tensor ids = reshape(arange(n * n * n), {n, n, n});
  const Tensor origins = reshape(ids[{slice(0, -1), slice(0, -1), slice(0, -1)}], {-1, 1, 1});
  // Each cube is cut into six tetrahedra, one for each order of walking along its axes.
  const Tensor walks = asarray({{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}});
  const Tensor strides = asarray({n * n, n, int64_t{1}});
  const Tensor offsets = cumulative_sum(take(strides, walks), 1, IncludeInitial::yes);
  const Tensor cells = reshape(origins + offsets, {-1, 4}).astype(DType::i32);
  const Tensor lattice = floor_divide(reshape(ids, {-1, 1}), strides) % n;
  const Tensor points =
      lattice.astype(DType::f64) + 0.2 * random.uniform(lattice.shape(), DType::f64);
  return by_name(
      {{"points", points},
       {"displacements", 0.05 * random.uniform(points.shape(), DType::f64) + 0.03 * points},
       {"cells", cells},
       {"shear", 1 + random.uniform({cells.shape()[0]}, DType::f64)}},
      [](const NamedTensors& in) {
        const Tensor& corners = in.at("cells");
        const Tensor& mu = in.at("shear");
        const Tensor lambda = 4 * mu;
        const auto edges = [&](const Tensor& field) {
          const Tensor values = take(field, corners);
          return values[{slice(), slice(1, none)}] - values[{slice(), slice(0, 1)}];
        };
        const auto each = [](const Tensor& x) { return reshape(x, {-1, 1, 1}); };
        const Tensor rest = edges(in.at("points"));
        const Tensor normals = cofactors(rest);
        const Tensor determinant = vecdot(rest[{slice(), 0}], normals[{slice(), 0}]);
        const Tensor volume = abs(determinant) / 6;
        const Tensor slopes = normals / each(determinant);
        const Tensor identity = eye(3).astype(DType::f64);
        const Tensor f = identity + matmul(edges(in.at("displacements")).T(), slopes);
        const Tensor h = cofactors(f);
        const Tensor j = vecdot(f[{slice(), 0}], h[{slice(), 0}]);
        const Tensor log_j = log(j);
        const Tensor piola = each(mu) * f + each((lambda * log_j - mu) / j) * h;
        const Tensor pulls = each(volume) * matmul(slopes, piola.T());
        const Tensor forces =
            scatter_add(zeros_like(in.at("points")), {reshape(corners, {-1, 1}), none},
                        reshape(concat({-sum(pulls, 1, keepdims), pulls}, 1), {-1, 3}));
        const Tensor stretch = sum(square(f), {1, 2});
        const Tensor deviator = matmul(f, f.T()) - each(stretch / 3) * identity;
        const Tensor von_mises = mu / j * sqrt(1.5 * sum(square(deviator), {1, 2}));
        const Tensor density = mu * ((stretch - 3) / 2 - log_j) + lambda / 2 * square(log_j);
        return Tensors{forces, von_mises, sum(volume * density)};
      });
}

// Stacked cross-correlations of whitened ambient seismic noise, for every pair of stations.
TwinnedProgram noise_correlation(Size size, Generator& random) {
  const int64_t stations = pick(size, 61, 11, 3);
  const int64_t windows = pick(size, 95, 13, 2);
  constexpr int64_t samples = 7200;
  constexpr int64_t padded = 8192;
  constexpr int64_t lags = 600;
  const Tensor ground = random.normal({1, windows, samples});
  const Tensor gains = exp(random.normal({stations, windows, 1}));
  const Tensor frequency = fft::rfftfreq(padded);
  return by_name(
      {{"records", gains * (0.3 * ground + random.normal({stations, windows, samples})) + 2},
       {"taper", minimum(10 * sin(linspace(0, std::numbers::pi, samples)), 1)},
       {"band", exp(-square(square((frequency - 0.15) / 0.1)))}},
      [=](const NamedTensors& in) {
        const Tensor ramp = linspace(-1, 1, samples);
        const Tensor centred = in.at("records") - mean(in.at("records"), 2, keepdims);
        const Tensor level = centred - ramp * sum(centred * ramp, 2, keepdims) / sum(square(ramp));
        // Dividing by the running amplitude keeps earthquakes from dominating the stack.
        const Tensor amplitude =
            mean(sliding_window(pad(abs(level), {{0, 0}, {0, 0}, {25, 25}}), {51}, 2), 3);
        const Tensor spectra = fft::rfft(level / amplitude * in.at("taper"), padded);
        const Tensor white = spectra * (in.at("band") / (abs(spectra) + 1));
        const Tensor cross = einsum("awf,bwf->abf", {conj(white), white}) / white.shape()[1];
        const Tensor circular = fft::irfft(cross, padded);
        return Tensors{concat(
            {circular[{ellipsis, slice(-lags, none)}], circular[{ellipsis, slice(0, lags + 1)}]},
            2)};
      });
}

// Calibrates and aligns dithered CCD frames, and co-adds them with outliers clipped by the MAD.
TwinnedProgram clipped_coadd(Size size, Generator& random) {
  const int64_t frames = pick(size, 23, 23, 7);
  const int64_t height = pick(size, 1361, 211, 29);
  const int64_t width = pick(size, 1663, 233, 31);
  constexpr int64_t margin = 16;
  const Shape exposures{frames, height, width};
  const Tensor dark = 100 + 3 * random.normal({height, width});
  const Tensor flat = 0.9 + 0.2 * random.uniform({height, width});
  const Tensor noise = 5 + 5 * random.uniform({frames, 1, 1});
  const Tensor cosmic_rays = where(random.uniform(exposures) < 0.002, 3000.F, zeros(exposures));
  const Tensor light = 200 + noise * random.normal(exposures) + cosmic_rays;
  return by_name(
      {{"raw", dark + flat * light},
       {"dark", dark},
       {"flat", flat},
       {"weights", 1 / square(noise)},
       {"dithers", random.integers(0, margin + 1, {2, frames, 1, 1})}},
      [=](const NamedTensors& in) {
        const Tensor calibrated = (in.at("raw") - in.at("dark")) / in.at("flat");
        const Tensor rows = in.at("dithers")[0] + reshape(arange(height - margin), {-1, 1});
        const Tensor columns = in.at("dithers")[1] + arange(width - margin);
        const Tensor aligned = calibrated[{reshape(arange(frames), {-1, 1, 1}), rows, columns}];
        const Tensor centre = median(aligned, 0);
        const Tensor deviation = abs(aligned - centre);
        const Tensor sigma = 1.4826 * median(deviation, 0);
        const Tensor kept = where(deviation <= 4 * sigma, in.at("weights"), 0);
        const Tensor exposure = sum(kept, 0);
        return Tensors{sum(kept * aligned, 0) / exposure, rsqrt(exposure), sigma};
      });
}

}  // namespace

TwinnedPrograms geoscience_programs() {
  return {{"lomb_scargle", lomb_scargle},
          {"runoff_calibration", runoff_calibration},
          {"hyperelastic_forces", hyperelastic_forces},
          {"noise_correlation", noise_correlation},
          {"clipped_coadd", clipped_coadd}};
}

}  // namespace braze::bench
