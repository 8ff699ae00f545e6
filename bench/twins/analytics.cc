// Programs of finance, insurance, statistics, data analytics and graph analytics.
#include <cstdint>

#include "bench/twins/programs.h"
#include "braze/control.h"
#include "braze/transforms.h"

namespace braze::bench {
namespace {

// The place of each element in its row, from -1 to 1, given the row's argsort.
Tensor centred_ranks(const Tensor& order) {
  const Tensor places = linspace(-1, 1, order.shape()[1], DType::f64);
  return scatter(broadcast_to(places, order.shape()), {none, order}, order.shape());
}

// Backtests risk-adjusted momentum: daily rank correlations, decile spreads and equity after costs.
TwinnedProgram momentum_backtest(Size size, Generator& random) {
  const int64_t days = pick(size, 2'521, 631, 271);
  const int64_t stocks = pick(size, 3'001, 307, 23);
  const Tensor volatility = 0.01 + 0.02 * random.uniform({stocks}, DType::f64);
  const Tensor returns = 0.01 * random.normal({days, 1}, DType::f64) +
                         volatility * (0.03 + random.normal({days, stocks}, DType::f64));
  const Tensor costs = 2e-4 + 8e-4 * random.uniform({stocks}, DType::f64);
  return by_name({{"returns", returns}, {"costs", costs}}, [stocks](const NamedTensors& in) {
    constexpr int64_t year = 252;
    constexpr int64_t quarter = 63;
    constexpr int64_t month = 21;
    const Tensor logs = log1p(in.at("returns"));
    const Tensor level = cumulative_sum(logs, 0);
    const Tensor power = cumulative_sum(square(logs), 0);
    const auto ago = [](const Tensor& x, int64_t lag) { return x[slice(year - lag, -1 - lag)]; };
    const Tensor drift = (ago(level, 0) - ago(level, quarter)) / quarter;
    const Tensor variance = (ago(power, 0) - ago(power, quarter)) / quarter - square(drift);
    const Tensor order = argsort((ago(level, month) - ago(level, year)) / sqrt(variance), 1);
    const Tensor ranks = centred_ranks(order);

    const Tensor next = in.at("returns")[slice(year + 1, none)];
    const Tensor correlation =
        sum(ranks * centred_ranks(argsort(next, 1)), 1) / sum(square(ranks), 1);
    const Tensor ranked = take_along_axis(next, order, 1);
    const int64_t decile = stocks / 10;
    const Tensor spread = mean(ranked[{slice(), slice(-decile, none)}], 1) -
                          mean(ranked[{slice(), slice(none, decile)}], 1);
    const Tensor weights = ranks / sum(abs(ranks), 1, keepdims);
    const Tensor paid = sum(abs(diff(weights, 0)) * in.at("costs"), 1);
    const Tensor profit = sum(weights * next, 1)[slice(1, none)] - paid;
    return Tensors{correlation, spread, cumulative_prod(1 + profit)};
  });
}

// Values variable annuities' guarantees with dynamic lapses, and their deltas and mortality risk.
TwinnedProgram annuity_guarantees(Size size, Generator& random) {
  constexpr int64_t years = 30;
  const int64_t policies = pick(size, 2'503, 211, 13);
  const int64_t scenarios = pick(size, 251, 59, 7);
  const Tensor funds = 50 + 100 * random.uniform({policies}, DType::f64);
  const NamedTensors inputs = {
      {"funds", funds},
      {"guarantee", funds * (0.8 + 0.5 * random.uniform({policies}, DType::f64))},
      {"equity_share", 0.3 + 0.7 * random.uniform({policies}, DType::f64)},
      {"age", random.integers(40, 76, {policies})},
      {"term", random.integers(10, years + 1, {policies})},
      {"mortality", 5e-5 * exp(0.085 * arange(106, DType::f64))},
      {"growth", exp(0.014 + 0.18 * random.normal({years, scenarios}, DType::f64))}};
  return by_name(inputs, [policies, scenarios](const NamedTensors& in) {
    const Tensor guarantee = expand_dims(in.at("guarantee"), 1);
    const Tensor share = expand_dims(in.at("equity_share"), 1);
    const Tensor age = expand_dims(in.at("age"), 1);
    const Tensor term = expand_dims(in.at("term"), 1);
    const auto liability = [&](const Tensors& x) {
      // The weight is the share of policies still in force, discounted.
      const auto project = [&](const Tensor& year, const Tensors& state) {
        const Tensor grown = state[0] * (share * in.at("growth")[year] + (1 - share) * 1.03);
        const Tensor fund = 0.985 * grown;
        const Tensor weight = where(year < term, state[1] / 1.03, 0);
        const Tensor dying = take(x[1], age + year);
        const Tensor claiming = where(year + 1 == term, 1, dying);
        const Tensor cost = claiming * maximum(guarantee - fund, 0) - 0.005 * grown;
        const Tensor lapsing = 0.01 + 0.1 * nn::sigmoid(5 * (fund / guarantee - 1));
        return Tensors{fund, weight * (1 - dying) * (1 - lapsing), state[2] + weight * cost};
      };
      const Tensor start = broadcast_to(expand_dims(x[0], 1), {policies, scenarios});
      const Tensors end =
          fori_loop(0, years, project, {start, ones_like(start), zeros_like(start)});
      const Tensor reserves = mean(end[2], 1);
      return Tensors{sum(reserves), reserves};
    };
    const auto [values, slopes] = value_and_grad(liability, {in.at("funds"), in.at("mortality")});
    return Tensors{values[1], slopes[0], slopes[1]};
  });
}

// Fits a negative binomial regression to each gene's counts by IRLS, with Wald scores and deviance.
TwinnedProgram count_regressions(Size size, Generator& random) {
  constexpr int64_t terms = 7;
  const int64_t genes = pick(size, 30'011, 1'201, 17);
  const int64_t samples = pick(size, 307, 151, 41);
  const Tensor design =
      concat({ones({samples, 1}, DType::f64), random.normal({samples, terms - 1}, DType::f64)}, 1);
  const Tensor offset = 0.2 * random.normal({samples}, DType::f64);
  const Tensor dispersion = 0.05 + 0.3 * random.uniform({genes, 1}, DType::f64);
  const Tensor effects = matmul(0.2 * random.normal({genes, terms}, DType::f64), design.T());
  const Tensor noise = sqrt(dispersion) * random.normal({genes, samples}, DType::f64);
  const Tensor expression = 1.5 + 5 * random.uniform({genes, 1}, DType::f64);
  const NamedTensors inputs = {
      {"counts", exp(expression + effects + offset + noise).astype(DType::i32)},
      {"design", design},
      {"offset", offset},
      {"dispersion", dispersion}};
  return by_name(inputs, [](const NamedTensors& in) {
    const Tensor y = in.at("counts").astype(DType::f64);
    const Tensor& x = in.at("design");
    const Tensor& alpha = in.at("dispersion");
    const Tensor pairs = reshape(expand_dims(x, 2) * expand_dims(x, 1), {-1, terms * terms});
    const auto means = [&](const Tensor& beta) {
      return exp(matmul(beta, x.T()) + in.at("offset"));
    };
    const auto information = [&](const Tensor& mu) {
      return reshape(matmul(mu / (1 + alpha * mu), pairs), {-1, terms, terms});
    };
    const auto improve = [&](const Tensor& /*step*/, const Tensors& state) {
      const Tensor mu = means(state[0]);
      const Tensor score = matmul((y - mu) / (1 + alpha * mu), x);
      return Tensors{state[0] + squeeze(linalg::solve(information(mu), expand_dims(score, 2)), 2)};
    };
    const Tensor moments = matmul(log(y + 0.5) - in.at("offset"), x);
    const Tensor start = matmul(moments, linalg::inv(matmul(x.T(), x)));
    const Tensor beta = fori_loop(0, 6, improve, {start})[0];
    const Tensor mu = means(beta);
    const Tensor errors = sqrt(linalg::diagonal(linalg::inv(information(mu))));
    const Tensor misfit =
        y * log(maximum(y, 1) / mu) - (y + 1 / alpha) * log((1 + alpha * y) / (1 + alpha * mu));
    return Tensors{beta, beta / errors, 2 * sum(misfit, 1)};
  });
}

// Cuts a click log into sessions, and gives totals by landing channel and page transition counts.
TwinnedProgram click_sessions(Size size, Generator& random) {
  constexpr int64_t channels = 23;
  constexpr int64_t pages = 211;
  constexpr int64_t span = int64_t{1} << 22;  // more seconds than the log covers
  const int64_t clicks = pick(size, 8'000'009, 160'001, 2'003);
  const int64_t visits = clicks / 6;
  const Tensor visit = random.integers(0, visits, {clicks});
  const Tensor users = random.integers(0, visits / 4, {visits}, DType::i32);
  const Tensor arrivals = random.integers(0, 2'592'000, {visits}, DType::i32);
  const Tensor price = exp(3 + random.normal({clicks}, DType::f64));
  const NamedTensors inputs = {
      {"user", take(users, visit)},
      {"time", take(arrivals, visit) + random.integers(0, 3'600, {clicks}, DType::i32)},
      {"page", (pages * square(random.uniform({clicks}, DType::f64))).astype(DType::i32)},
      {"channel", random.integers(0, channels, {clicks}, DType::i32)},
      {"revenue", where(random.uniform({clicks}) < 0.03, price, 0)}};
  return by_name(inputs, [clicks](const NamedTensors& in) {
    // Users lie over a timeout apart in the key, so one comparison finds both kinds of break.
    const Tensor key = in.at("user").astype(DType::i64) * span + in.at("time");
    const Tensor order = argsort(key);
    const Tensor gap = diff(take(key, order));
    const Tensor stays = gap <= 1'800;
    const Tensor opens = pad(!stays, {{1, 0}}, true);
    const Tensor closes = pad(!stays, {{0, 1}}, true);
    const Tensor session = cumulative_sum(opens) - 1;
    const Tensor landing =
        scatter(where(opens, take(in.at("channel"), order), 0), {session}, {clicks});
    const Tensor credited = take(landing, session);
    const auto by_channel = [&](const Tensor& x) {
      return scatter(x.astype(DType::f64), {credited}, {channels});
    };
    const Tensor sessions = by_channel(opens);
    const Tensor seconds = by_channel(pad(where(stays, gap, 0), {{1, 0}}));
    const Tensor page = take(in.at("page"), order);
    const Tensor moves = scatter(stays.astype(DType::i32),
                                 {page[slice(none, -1)], page[slice(1, none)]}, {pages, pages});
    return Tensors{sessions, by_channel(opens && closes) / sessions, seconds / sessions,
                   by_channel(take(in.at("revenue"), order)), moves};
  });
}

// HyperBall: harmonic centralities and the neighbourhood function, from HyperLogLog counters.
TwinnedProgram hyperball(Size size, Generator& random) {
  constexpr int64_t registers = 64;
  constexpr int64_t hops = 7;
  const int64_t nodes = pick(size, 200'003, 4'001, 401);
  const int64_t edges = pick(size, 1'400'017, 28'001, 1'999);
  const auto skewed_nodes = [&] {
    return (nodes * square(random.uniform({edges}, DType::f64))).astype(DType::i64);
  };
  const NamedTensors inputs = {
      {"source", skewed_nodes()},
      {"target", sort(skewed_nodes())},
      {"bucket", random.integers(0, registers, {nodes, 1}, DType::i32)},
      {"rank", (1 - log2(1 - random.uniform({nodes, 1}))).astype(DType::i32)}};
  return by_name(inputs, [](const NamedTensors& in) {
    const auto cardinality = [](const Tensor& counters) {
      const Tensor raw = 0.709 * registers * registers / sum(exp2(-counters.astype(DType::f32)), 1);
      const Tensor unused = sum(counters == 0, 1).astype(DType::f32);
      const Tensor linear = registers * log(registers / maximum(unused, 1));
      return where(raw <= 2.5 * registers && unused > 0, linear, raw);
    };
    const auto spread = [&](const Tensors& state, const Tensors& distance) {
      const Tensor counters = scatter_max(state[0], {expand_dims(in.at("target"), 1), none},
                                          take(state[0], in.at("source")));
      const Tensor ball = cardinality(counters);
      return Scanned{.state = {counters, ball, state[2] + (ball - state[1]) / distance[0]},
                     .outputs = {sum(ball)}};
    };
    const Tensor counters = where(in.at("bucket") == arange(registers), in.at("rank"), 0);
    const Tensor ball = cardinality(counters);
    const Scanned end =
        scan(spread, {counters, ball, zeros_like(ball)}, {arange(1, hops + 1, DType::f32)});
    return Tensors{end.state[2], end.outputs[0]};
  });
}

}  // namespace

TwinnedPrograms analytics_programs() {
  return {{"momentum_backtest", momentum_backtest},
          {"annuity_guarantees", annuity_guarantees},
          {"count_regressions", count_regressions},
          {"click_sessions", click_sessions},
          {"hyperball", hyperball}};
}

}  // namespace braze::bench
