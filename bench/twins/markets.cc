// Programs of finance, econometrics, statistics and optimisation.
#include <cmath>
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// Prices a surface of Heston puts by Fourier cosines for each candidate of a calibration.
TwinnedProgram heston_surface(Size size, Generator& random) {
  const int64_t candidates = pick(size, 509, 11, 3);
  // Initial variance, speed of reversion, long-run variance, volatility of variance, correlation.
  const Tensor low = asarray({0.02, 0.5, 0.02, 0.2, -0.9});
  const Tensor span = asarray({0.07, 3.0, 0.07, 0.5, 0.7});
  const Tensor strikes = linspace(0.7, 1.3, 41, DType::f64);
  const Tensor years = linspace(0.1, 2.5, 13, DType::f64);
  return by_name(
      {{"parameters", low + span * random.uniform({candidates, 5}, DType::f64)},
       {"strikes", strikes},
       {"years", years},
       {"quotes", maximum(strikes - 1, 0) + 0.05 * sqrt(expand_dims(years, 1))}},
      [](const NamedTensors& in) {
        const Tensors columns = unstack(expand_dims(in.at("parameters"), {2, 3}), 1);
        const Tensor& v0 = columns[0];
        const Tensor& kappa = columns[1];
        const Tensor& theta = columns[2];
        const Tensor& sigma = columns[3];
        const Tensor& rho = columns[4];
        const Tensor t = expand_dims(in.at("years"), 1);
        const Tensor k = arange(256, DType::f64);
        const Tensor half = 0.5 + 12 * sqrt(maximum(v0, theta) * t);
        const Tensor angle = k * (std::numbers::pi / 2);
        const Tensor u = angle / half;
        const Tensor iu = complex(zeros_like(u), u);
        const Tensor beta = kappa - rho * sigma * iu;
        const Tensor d = sqrt(beta * beta + square(sigma) * (u * u + iu));
        const Tensor g = (beta - d) / (beta + d);
        const Tensor decay = exp(-d * t);
        const Tensor drift = (beta - d) * t - 2 * log((1 - g * decay) / (1 - g));
        const Tensor loading = (beta - d) * (1 - decay) / (1 - g * decay);
        const Tensor phi = exp((kappa * theta * drift + v0 * loading) / square(sigma));
        const Tensor chi = (cos(angle) - exp(-half) + u * sin(angle)) / (1 + u * u);
        const Tensor payoff = where(k == 0, (half - chi) / 2, sin(angle) / u - chi) / half;
        const Tensor terms = expand_dims(phi * payoff, 2);
        const Tensor phase = expand_dims(u, 2) * expand_dims(half - log(in.at("strikes")), 3);
        const Tensor prices =
            in.at("strikes") * sum(real(terms) * cos(phase) - imag(terms) * sin(phase), 3);
        return Tensors{prices, sqrt(mean(square(prices - in.at("quotes")), {1, 2}))};
      });
}

// The simulated log-likelihood of a panel mixed logit with correlated tastes, and its gradient.
TwinnedProgram mixed_logit(Size size, Generator& random) {
  const int64_t people = pick(size, 4'999, 101, 7);
  const int64_t draws = pick(size, 500, 500, 13);
  constexpr int64_t tasks = 9;
  constexpr int64_t options = 5;
  constexpr int64_t traits = 7;
  return by_name(
      {{"attributes", random.normal({people, tasks, options, traits})},
       {"choices", random.integers(0, options, {people, tasks})},
       {"draws", random.normal({people, draws, traits})},
       {"centre", 0.4 * random.normal({traits})},
       {"factor", 0.4 * eye(traits) + 0.1 * random.normal({traits, traits})}},
      [](const NamedTensors& in) {
        const auto likelihood = [&](const Tensors& w) {
          const Tensor normal = w[0] + matmul(in.at("draws"), tril(w[1]).T());
          // The first attribute is the price, which everyone dislikes.
          const Tensor tastes = concat(
              {-exp(normal[{ellipsis, slice(0, 1)}]), normal[{ellipsis, slice(1, none)}]}, 2);
          const Tensor utility = einsum("ntjk,nrk->ntjr", {in.at("attributes"), tastes});
          const Tensor chosen = take_along_axis(utility, expand_dims(in.at("choices"), {2, 3}), 2);
          const Tensor panel = sum(squeeze(chosen, 2) - nn::logsumexp(utility, 2), 1);
          return mean(nn::logsumexp(panel, 1)) - std::log(static_cast<double>(panel.shape()[1]));
        };
        const Derived fit = value_and_grad(likelihood, {in.at("centre"), in.at("factor")});
        return Tensors{fit.values[0], fit.derivatives[0], fit.derivatives[1]};
      });
}

// Regresses wages with worker and firm effects swept out, and clusters the errors by firm.
TwinnedProgram fixed_effects(Size size, Generator& random) {
  const int64_t rows = pick(size, 3'000'017, 60'013, 211);
  const int64_t workers = pick(size, 300'007, 6'007, 23);
  const int64_t firms = pick(size, 20'011, 401, 11);
  // The panel is ordered by worker, and a few firms are far larger than the others.
  const Tensor worker = sort(random.integers(0, workers, {rows}));
  const Tensor firm = (square(random.uniform({rows}, DType::f64)) * firms).astype(DType::i64);
  const Tensor effects = take(random.normal({workers, 1}, DType::f64), worker) +
                         take(random.normal({firms, 1}, DType::f64), firm);
  const Tensor x = random.normal({rows, 5}, DType::f64) + 0.5 * effects;
  const Tensor wage =
      matmul(x, random.normal({5, 1}, DType::f64)) + effects + random.normal({rows, 1}, DType::f64);
  return by_name(
      {{"data", concat({wage, x}, 1)},
       {"worker", worker},
       {"firm", firm},
       {"worker_rows", maximum(bincount(worker, workers), 1).astype(DType::f64)},
       {"firm_rows", maximum(bincount(firm, firms), 1).astype(DType::f64)}},
      [](const NamedTensors& in) {
        const auto totals = [](const Tensor& values, const Tensor& group, const Tensor& counts) {
          return scatter(values, {expand_dims(group, 1), none}, {counts.size(), values.shape()[1]});
        };
        const auto demean = [&](const Tensor& values, const Tensor& group, const Tensor& counts) {
          return values - take(totals(values, group, counts) / expand_dims(counts, 1), group);
        };
        const auto sweep = [&](const Tensor& /*step*/, const Tensors& state) {
          const Tensor within = demean(state[0], in.at("worker"), in.at("worker_rows"));
          return Tensors{demean(within, in.at("firm"), in.at("firm_rows"))};
        };
        const Tensor swept = fori_loop(0, 10, sweep, {in.at("data")})[0];
        const Tensor y = swept[{slice(), 0}];
        const Tensor design = swept[{slice(), slice(1, none)}];
        const Tensor bread = linalg::inv(matmul(design.T(), design));
        const Tensor slopes = matmul(bread, matmul(design.T(), y));
        const Tensor residuals = y - matmul(design, slopes);
        const Tensor scores =
            totals(design * expand_dims(residuals, 1), in.at("firm"), in.at("firm_rows"));
        return Tensors{slopes, sqrt(sum(square(matmul(scores, bread)), 0)), residuals};
      });
}

// Romano and Wolf's step-down p-values of many trading rules, by a circular block bootstrap.
TwinnedProgram romano_wolf(Size size, Generator& random) {
  const int64_t days = pick(size, 2'510, 1'250, 70);
  const int64_t rules = pick(size, 2'003, 401, 13);
  const int64_t replicates = pick(size, 9'999, 1'999, 49);
  constexpr int64_t block = 10;
  const Tensor returns = 0.01 * random.normal({days, rules}, DType::f64) +
                         0.005 * random.normal({days, 1}, DType::f64) +
                         0.0004 * random.normal({rules}, DType::f64);
  return by_name(
      {{"returns", returns}, {"starts", random.integers(0, days, {replicates, days / block})}},
      [=](const NamedTensors& in) {
        const Tensor& x = in.at("returns");
        const Tensor drawn =
            reshape((expand_dims(in.at("starts"), 2) + arange(block)) % days, {replicates, days});
        // Counting each day's draws turns the resampled moments into products.
        const Tensor weights =
            scatter(ones({replicates, days}, DType::f64), {none, drawn}, {replicates, days}) / days;
        const Tensor average = mean(x, 0);
        const Tensor observed = average / sqrt(var(x, 0) / days);
        const Tensor order = argsort(observed);
        const Tensor centred = take(x - average, order, 1);
        const Tensor first = matmul(weights, centred);
        const Tensor second = matmul(weights, square(centred));
        const Tensor largest = cumulative_max(first / sqrt((second - square(first)) / days), 1);
        const Tensor exceeded = sum(largest >= take(observed, order), 0).astype(DType::f64);
        const Tensor adjusted = flip(cumulative_max(flip((exceeded + 1) / (replicates + 1))));
        return Tensors{observed, scatter(adjusted, {order}, {rules}),
                       quantile(largest[{slice(), -1}], 0.95)};
      });
}

// Each day's equal-risk portfolio, by damped Newton steps on a rolling Ledoit-Wolf covariance.
TwinnedProgram risk_parity(Size size, Generator& random) {
  constexpr int64_t window = 252;
  const int64_t days = window - 1 + pick(size, 2'521, 53, 3);
  const int64_t assets = pick(size, 97, 97, 7);
  const Tensor common = matmul(random.normal({days, 4}), random.uniform({4, assets}) - 0.2);
  const Tensor own = random.normal({days, assets}) * (0.7 + random.uniform({assets}));
  return by_name({{"returns", common + own}}, [=](const NamedTensors& in) {
    const Tensor windows = sliding_window(in.at("returns"), {window}, 0);
    const Tensor x = windows - mean(windows, 2, keepdims);
    const Tensor sample = matmul(x, x.T()) / window;
    const Tensor target = expand_dims(linalg::trace(sample) / assets, {1, 2}) * eye(assets);
    const Tensor noise = mean(square(sum(square(x), 1)), 1) - sum(square(sample), {1, 2});
    const Tensor shrinkage = minimum(noise / window / sum(square(sample - target), {1, 2}), 1);
    const Tensor covariance = sample + expand_dims(shrinkage, {1, 2}) * (target - sample);
    // Minimises y'Cy / 2 - sum(log y). The damping keeps y positive.
    const auto newton = [&](const Tensor& /*step*/, const Tensors& state) {
      const Tensor& y = state[0];
      const Tensor slope = matmul(covariance, y) - 1 / y;
      const Tensor lower = linalg::cholesky(covariance + eye(assets) / square(y));
      const Tensor move = linalg::cholesky_solve(lower, slope);
      return Tensors{y - move / (1 + sqrt(abs(sum(slope * move, 1, keepdims))))};
    };
    const Tensor start = sqrt(assets / sum(covariance, {1, 2}, keepdims)) * ones({assets, 1});
    const Tensor solution = fori_loop(0, 10, newton, {start})[0];
    const Tensor weights = solution / sum(solution, 1, keepdims);
    const Tensor volatility = sqrt(sum(weights * matmul(covariance, weights), {1, 2}));
    return Tensors{squeeze(weights, 2), volatility, shrinkage};
  });
}

}  // namespace

TwinnedPrograms markets_programs() {
  return {{"heston_surface", heston_surface},
          {"mixed_logit", mixed_logit},
          {"fixed_effects", fixed_effects},
          {"romano_wolf", romano_wolf},
          {"risk_parity", risk_parity}};
}

}  // namespace braze::bench
