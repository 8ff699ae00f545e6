// Programs of statistics, Bayesian inference, time series and classical machine learning.
#include <cmath>
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/fft.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

// Integrates a Hamiltonian Monte Carlo trajectory in each chain of a multilevel logistic model.
TwinnedProgram multilevel_hmc(Size size, Generator& random) {
  const int64_t chains = pick(size, 128, 16, 3);
  const int64_t rows = pick(size, 50'021, 8'009, 101);
  const int64_t groups = pick(size, 1'009, 163, 7);
  static constexpr int64_t kFeatures = 37;
  static constexpr int kSteps = 16;
  static constexpr double kStepSize = 0.004;
  const Tensor design = random.normal({rows, kFeatures});
  const Tensor chance = nn::sigmoid(matmul(design, 0.2 * random.normal({kFeatures})));
  // Each chain has the slopes, the groups' standardised effects, and the log of their scale.
  const Shape parameters = {chains, kFeatures + groups + 1};
  return by_name(
      {{"x", design},
       {"y", (random.uniform({rows}) < chance).astype(DType::f32)},
       {"group", random.integers(0, groups, {rows})},
       {"position", 0.1 * random.normal(parameters)},
       {"momentum", random.normal(parameters)}},
      [](const NamedTensors& in) {
        const auto potential = [&](const Tensor& q) {
          const Tensor slopes = q[{slice(), slice(0, kFeatures)}];
          const Tensor effects =
              q[{slice(), slice(kFeatures, -1)}] * exp(q[{slice(), slice(-1, none)}]);
          const Tensor logits = matmul(slopes, in.at("x").T()) + take(effects, in.at("group"), 1);
          return sum(logaddexp(logits, 0) - in.at("y") * logits, 1) + 0.5 * sum(square(q), 1);
        };
        const auto total = [&](const Tensors& q) { return sum(potential(q[0])); };
        const auto leapfrog = [&](const Tensor& /*step*/, const Tensors& state) {
          const Tensor middle = state[0] + 0.5 * kStepSize * state[1];
          const Tensor p = state[1] - kStepSize * grad(total, {middle})[0];
          return Tensors{middle + 0.5 * kStepSize * p, p};
        };
        const Tensors end = fori_loop(0, kSteps, leapfrog, {in.at("position"), in.at("momentum")});
        return Tensors{end[0], end[1], potential(end[0]) + 0.5 * sum(square(end[1]), 1)};
      });
}

// Kalman-filters daily series that have gaps, with a local trend and a weekly season.
TwinnedProgram structural_kalman(Size size, Generator& random) {
  const int64_t series = pick(size, 5'003, 101, 5);
  static constexpr int64_t kDays = 365;
  static constexpr int64_t kStates = 8;  // level, slope and six seasonal effects
  Tensor dynamics = eye(kStates, kStates, -1).astype(DType::f64);
  dynamics.set({slice(0, 3)}, 0);
  dynamics.set({0, slice(0, 2)}, 1);
  dynamics.set({1, 1}, 1);
  dynamics.set({2, slice(2, none)}, -1);
  const Tensor day = arange(kDays).astype(DType::f64)[{slice(), newaxis}];
  const Tensor level = cumulative_sum(0.2 * random.normal({kDays, series}, DType::f64), 0);
  const Tensor season = sin(kTwoPi * (day / 7 + random.uniform({series}, DType::f64)));
  const Tensor shocks = asarray({0.04, 1e-4, 0.01, 0.0, 0.0, 0.0, 0.0, 0.0});
  return by_name(
      {{"y", level + season + 0.5 * random.normal({kDays, series}, DType::f64)},
       {"seen", random.uniform({kDays, series}) < 0.93},
       {"transition", dynamics},
       {"design", asarray({1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0})},
       {"process", shocks * (0.5 + random.uniform({series, kStates}, DType::f64))},
       {"noise", 0.15 + 0.2 * random.uniform({series}, DType::f64)}},
      [series](const NamedTensors& in) {
        const Tensor& transition = in.at("transition");
        const Tensor& design = in.at("design");
        const Tensor identity = eye(kStates).astype(DType::f64);
        const Tensor process = in.at("process")[{ellipsis, newaxis}] * identity;
        const auto step = [&](const Tensors& state, const Tensors& today) {
          const Tensor forecast = vecdot(state[0], design);
          const Tensor cross = vecdot(state[1], design);
          const Tensor variance = vecdot(cross, design) + in.at("noise");
          const Tensor error = today[0] - forecast;
          const Tensor gain = cross * where(today[1], 1 / variance, 0)[{slice(), newaxis}];
          const Tensor filtered = state[0] + gain * error[{slice(), newaxis}];
          const Tensor covariance =
              state[1] - gain[{ellipsis, newaxis}] * cross[{slice(), newaxis}];
          const Tensor deviance = log(kTwoPi * variance) + square(error) / variance;
          return Scanned{.state = {matmul(filtered, transition.T()),
                                   matmul(matmul(transition, covariance), transition.T()) + process,
                                   state[2] - 0.5 * where(today[1], deviance, 0)},
                         .outputs = {forecast}};
        };
        const Tensors prior = {zeros({series, kStates}, DType::f64),
                               broadcast_to(10 * identity, {series, kStates, kStates}),
                               zeros({series}, DType::f64)};
        const Scanned run = scan(step, prior, {in.at("y"), in.at("seen")});
        return Tensors{run.state[2], run.state[0], run.outputs[0]};
      });
}

// Summarises MCMC draws by quantiles, rank-normalised split R-hat and bulk effective sample size.
TwinnedProgram mcmc_summary(Size size, Generator& random) {
  const int64_t parameters = pick(size, 3'001, 61, 5);
  static constexpr int64_t kChains = 4;
  static constexpr int64_t kDraws = 1'000;
  static constexpr int64_t kTotal = kChains * kDraws;
  static constexpr int64_t kHalf = kDraws / 2;
  const Tensor stickiness = 0.3 + 0.65 * random.uniform({parameters, 1});
  const auto walk = [&](const Tensors& state, const Tensors& shock) {
    const Tensor next = stickiness * state[0] + shock[0];
    return Scanned{.state = {next}, .outputs = {next}};
  };
  const Tensor shocks = random.normal({parameters, kChains, kDraws});
  const Tensor draws = scan(walk, {zeros({parameters, kChains})}, {shocks}, 2).outputs[0];
  return by_name({{"draws", draws}}, [parameters](const NamedTensors& in) {
    const Tensor pooled = reshape(in.at("draws"), {parameters, kTotal});
    const Tensor levels = (arange(kTotal).astype(DType::f32) + 0.625) / (kTotal + 0.25);
    const Tensor scores =
        broadcast_to(std::numbers::sqrt2 * erfinv(2 * levels - 1), pooled.shape());
    const Tensor ranked = scatter(scores, {none, argsort(pooled)}, pooled.shape());
    const Tensor z = reshape(ranked, {parameters, 2 * kChains, kHalf});
    const Tensor means = mean(z, 2, keepdims);
    const Tensor spectrum = fft::rfft(z - means, 2 * kHalf);
    const Tensor power = mean(square(real(spectrum)) + square(imag(spectrum)), 1);
    const Tensor autocovariance = fft::irfft(power, 2 * kHalf)[{slice(), slice(0, kHalf)}] / kHalf;
    const Tensor biased = autocovariance[{slice(), slice(0, 1)}];
    const Tensor within = biased * kHalf / (kHalf - 1);
    const Tensor overall = biased + var(means, 1, {}, 1);
    const Tensor correlation = 1 - (within - autocovariance) / overall;
    // Geyer's initial monotone sequence.
    const Tensor pairs = sum(reshape(correlation, {parameters, -1, 2}), 2);
    const Tensor time = 2 * sum(maximum(cumulative_min(pairs, 1), 0), 1) - 1;
    return Tensors{quantile(pooled, asarray({0.05F, 0.5F, 0.95F}), 1),
                   squeeze(sqrt(overall / within), 1), kTotal / time};
  });
}

// Fits an exact Gaussian process with a Matern 5/2 kernel, and gives predictions and the evidence.
TwinnedProgram matern_process(Size size, Generator& random) {
  const int64_t points = pick(size, 4'099, 907, 31);
  const int64_t queries = pick(size, 2'500, 500, 13);
  static constexpr int64_t kFeatures = 7;
  static constexpr double kNoise = 0.01;
  const Tensor sites = random.uniform({points, kFeatures}, DType::f64);
  return by_name(
      {{"x", sites},
       {"y", sum(sin(5 * sites), 1) + 0.1 * random.normal({points}, DType::f64)},
       {"query", random.uniform({queries, kFeatures}, DType::f64)},
       {"lengths", 0.5 + random.uniform({kFeatures}, DType::f64)}},
      [points](const NamedTensors& in) {
        const auto matern = [](const Tensor& a, const Tensor& b) {
          const Tensor r = sqrt(5 * sum(square(a[{slice(), newaxis}] - b), -1));
          return (1 + r + square(r) / 3) * exp(-r);
        };
        const Tensor x = in.at("x") / in.at("lengths");
        const Tensor lower =
            linalg::cholesky(matern(x, x) + kNoise * eye(points).astype(DType::f64));
        const Tensor white = linalg::solve_triangular(lower, in.at("y"), linalg::Triangle::lower);
        const Tensor basis = linalg::solve_triangular(
            lower, matern(x, in.at("query") / in.at("lengths")), linalg::Triangle::lower);
        const Tensor evidence = -0.5 * sum(square(white)) - sum(log(linalg::diagonal(lower))) -
                                0.5 * static_cast<double>(points) * std::log(kTwoPi);
        return Tensors{matmul(white, basis), 1 - sum(square(basis), 0), evidence};
      });
}

// Predicts class probabilities with a random forest, and how much its trees disagree on each row.
TwinnedProgram forest_predict(Size size, Generator& random) {
  const int64_t rows = pick(size, 100'003, 2'003, 17);
  const int64_t trees = pick(size, 200, 200, 5);
  static constexpr int64_t kFeatures = 54;
  static constexpr int64_t kClasses = 7;
  static constexpr int kDepth = 10;
  // The trees are complete, and the children of node n are 2n + 1 and 2n + 2.
  static constexpr int64_t kSplits = (int64_t{1} << kDepth) - 1;
  return by_name({{"x", random.normal({rows, kFeatures})},
                  {"feature", random.integers(0, kFeatures, {trees, kSplits})},
                  {"threshold", 0.6 * random.normal({trees, kSplits})},
                  {"leaves", nn::softmax(2 * random.normal({trees, kSplits + 1, kClasses}))}},
                 [rows, trees](const NamedTensors& in) {
                   const Tensor tree = arange(trees);
                   Tensor node = zeros({rows, trees}, DType::i64);
                   for (int level = 0; level < kDepth; ++level) {
                     const Tensor value =
                         take_along_axis(in.at("x"), in.at("feature")[{tree, node}], 1);
                     node = 2 * node + 1 + (value > in.at("threshold")[{tree, node}]);
                   }
                   const Tensor votes = in.at("leaves")[{tree, node - kSplits}];
                   return Tensors{mean(votes, 1), sum(var(votes, 1), 1)};
                 });
}

}  // namespace

TwinnedPrograms statistics_programs() {
  return {{"multilevel_hmc", multilevel_hmc},
          {"structural_kalman", structural_kalman},
          {"mcmc_summary", mcmc_summary},
          {"matern_process", matern_process},
          {"forest_predict", forest_predict}};
}

}  // namespace braze::bench
