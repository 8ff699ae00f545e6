// Programs of finance and of graphs.
#include <cmath>
#include <cstdint>
#include <numbers>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/sparse.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// Prices an American put by Longstaff and Schwartz's regression on a cubic, over 50 dates.
TwinnedProgram american_put(Size size, Generator& random) {
  constexpr int64_t dates = 50;
  constexpr double spot = 36;
  constexpr double strike = 40;
  constexpr double rate = 0.06;
  constexpr double volatility = 0.2;
  constexpr double step = 1.0 / dates;
  const int64_t paths = pick(size, 500'009, 10'007, 211);
  // In f32, rounding would flip the exercise of paths near the boundary.
  return by_name(
      {{"shocks", random.normal({dates, paths}, DType::f64)}}, [=](const NamedTensors& in) {
        const double drift = (rate - volatility * volatility / 2) * step;
        const double discount = std::exp(-rate * step);
        const Tensor moves = drift + volatility * std::sqrt(step) * in.at("shocks");
        const Tensor prices = spot * exp(cumulative_sum(moves, 0));
        const auto step_back = [&](const Tensors& state, const Tensors& slices) {
          const Tensor held = discount * state[0];
          const Tensor payoff = strike - slices[0];
          const Tensor x = slices[0] / spot - 1;
          const Tensor basis = stack({ones_like(x), x, x * x, x * x * x});
          const Tensor in_money = where(payoff > 0, basis, 0);
          const Tensor fit = linalg::solve(matmul(in_money, basis.T()), matmul(in_money, held));
          const Tensor exercise = payoff > maximum(matmul(fit, basis), 0);
          return Scanned{.state = {where(exercise, payoff, held)}, .outputs = {}};
        };
        const Tensor at_expiry = maximum(strike - prices[-1], 0);
        const Scanned walked =
            scan(step_back, {at_expiry}, {prices[slice(none, -1)]}, 0, Direction::backward);
        const Tensor values = discount * walked.state[0];
        return Tensors{mean(values), values};
      });
}

// A loan book's 99% value at risk and shortfall in a Gaussian copula, and each loan's share.
TwinnedProgram credit_shortfall(Size size, Generator& random) {
  constexpr int64_t factors = 23;
  const int64_t scenarios = pick(size, 50'021, 5'003, 503);
  const int64_t loans = pick(size, 5'003, 1'001, 37);
  return by_name(
      {{"economy", random.normal({scenarios, factors})},
       {"loadings", 0.2 * random.uniform({loans, factors})},
       {"threshold", -1.5 - 1.5 * random.uniform({loans})},
       {"exposure", exp(random.normal({loans}))},
       {"severity", 0.2 + 0.5 * random.uniform({loans})}},
      [=](const NamedTensors& in) {
        const Tensor& loadings = in.at("loadings");
        const Tensor scale = rsqrt(1 - sum(square(loadings), 1)) / std::numbers::sqrt2;
        const Tensor at_stake = in.at("exposure") * in.at("severity");
        const auto default_rates = [&](const Tensor& economy) {
          return 0.5 * erfc((matmul(economy, loadings.T()) - in.at("threshold")) * scale);
        };
        const Tensor losses = matmul(default_rates(in.at("economy")), at_stake);
        const auto [worst, which] = topk(losses, scenarios / 100);
        const Tensor shares = at_stake * mean(default_rates(take(in.at("economy"), which)), 0);
        return Tensors{losses, worst[-1], mean(worst), shares};
      });
}

// The GJR-GARCH negative log-likelihood of two years of each stock's returns, and its gradient.
TwinnedProgram garch_gradient(Size size, Generator& random) {
  constexpr int64_t days = 504;
  const int64_t stocks = pick(size, 30'011, 601, 7);
  const Tensor returns = random.normal({days, stocks}) * exp(0.4 * random.normal({days, 1}));
  const Tensor centre = asarray({{0.03F}, {0.05F}, {0.04F}, {0.08F}, {0.85F}});
  const Tensor parameters = centre * (0.95 + 0.1 * random.uniform({5, stocks}));
  return by_name({{"returns", returns}, {"parameters", parameters}}, [](const NamedTensors& in) {
    const auto objective = [&](const Tensors& x) {
      const Tensor omega = x[0][1];
      const Tensor alpha = x[0][2];
      const Tensor gamma = x[0][3];
      const Tensor beta = x[0][4];
      const Tensor errors = in.at("returns") - x[0][0];
      const Tensor squares = square(errors);
      const Tensor news = omega + (alpha + where(errors < 0, gamma, 0)) * squares;
      const auto day = [&](const Tensors& state, const Tensors& slices) {
        return Scanned{.state = {slices[0] + beta * state[0]}, .outputs = {state[0]}};
      };
      const Tensor variances = scan(day, {mean(squares, 0)}, {news}).outputs[0];
      const Tensor each = 0.5 * sum(log(variances) + squares / variances, 0);
      return Tensors{sum(each), each};
    };
    const Derived result = value_and_grad(objective, {in.at("parameters")});
    return Tensors{result.values[1], result.derivatives[0]};
  });
}

// Thirty steps of PageRank on a graph with power-law degrees, in compressed rows.
TwinnedProgram page_rank(Size size, Generator& random) {
  constexpr int64_t steps = 30;
  constexpr double damping = 0.85;
  const int64_t pages = pick(size, 1'632'803, 32'653, 101);
  const int64_t links = 14 * pages;
  const auto draw_ends = [&](int skew) {
    const Tensor popularity = pow(random.uniform({links}, DType::f64), skew) * pages;
    return take(argsort(random.uniform({pages})), popularity.astype(DType::i64));
  };
  const Tensor targets = draw_ends(3);
  // A tenth of the pages link nowhere, as at the edge of a crawl.
  const Tensor sources = draw_ends(2) % (pages - pages / 10);
  const Tensor degrees = bincount(sources, pages).astype(DType::f32);
  const sparse::Csr graph =
      sparse::from_coo(targets, sources, 1 / take(degrees, sources), {pages, pages});
  return by_name({{"offsets", graph.offsets.astype(DType::i32)},
                  {"columns", graph.columns.astype(DType::i32)},
                  {"weights", graph.values},
                  {"dangling", (degrees == 0).astype(DType::f32)}},
                 [=](const NamedTensors& in) {
                   const sparse::Csr transitions{.offsets = in.at("offsets"),
                                                 .columns = in.at("columns"),
                                                 .values = in.at("weights"),
                                                 .shape = {pages, pages}};
                   const auto surf = [&](const Tensor& /*step*/, const Tensors& state) {
                     const Tensor stuck = vecdot(state[0], in.at("dangling"));
                     const Tensor jump = (1 - damping + damping * stuck) / pages;
                     return Tensors{damping * sparse::matmul(transitions, state[0]) + jump};
                   };
                   return fori_loop(0, steps, surf, {ones({pages}) / pages});
                 });
}

// Labels a network's connected components by hooking and pointer jumping, and sums their traffic.
TwinnedProgram connected_components(Size size, Generator& random) {
  const int64_t nodes = pick(size, 4'000'037, 80'021, 211);
  const int64_t edges = pick(size, 5'000'011, 100'003, 173);
  return by_name({{"from", random.integers(0, nodes, {edges}, DType::i32)},
                  {"to", random.integers(0, nodes, {edges}, DType::i32)},
                  {"traffic", random.integers(1, 100, {nodes}, DType::i32)}},
                 [=](const NamedTensors& in) {
                   const auto merge = [&](const Tensors& state) {
                     const Tensor a = take(state[0], in.at("from"));
                     const Tensor b = take(state[0], in.at("to"));
                     // A settled edge writes to its own end, so that not all write to the largest
                     // tree's root.
                     const Tensor hooks = where(a == b, in.at("from"), maximum(a, b));
                     Tensor parents = scatter_min(state[0], {hooks}, minimum(a, b));
                     parents = take(parents, parents);
                     parents = take(parents, parents);
                     return Tensors{parents, any(parents != state[0])};
                   };
                   const auto changed = [](const Tensors& state) { return state[1]; };
                   const Tensor labels = while_loop(
                       changed, merge, {arange(nodes, DType::i32), ones({}, DType::boolean)})[0];
                   return Tensors{labels, scatter(in.at("traffic"), {labels}, {nodes})};
                 });
}

}  // namespace

TwinnedPrograms finance_programs() {
  return {{"american_put", american_put},
          {"credit_shortfall", credit_shortfall},
          {"garch_gradient", garch_gradient},
          {"page_rank", page_rank},
          {"connected_components", connected_components}};
}

}  // namespace braze::bench
