"""The twins of bench/twins/analytics.cc."""

from collections.abc import Callable
from functools import partial

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

YEAR, QUARTER, MONTH = 252, 63, 21
IRLS_STEPS = 6
CHANNELS, PAGES, SPAN, TIMEOUT = 23, 211, 1 << 22, 1800
REGISTERS, HOPS = 64, 7


def backtest(xp: Array, centred_ranks: Callable[[Array], Array], inputs: Inputs) -> State:
    def ago(x: Array, lag: int) -> Array:
        return x[YEAR - lag : -1 - lag]

    logs = xp.log1p(inputs["returns"])
    level, power = logs.cumsum(0), xp.square(logs).cumsum(0)
    drift = (ago(level, 0) - ago(level, QUARTER)) / QUARTER
    variance = (ago(power, 0) - ago(power, QUARTER)) / QUARTER - xp.square(drift)
    order = xp.argsort((ago(level, MONTH) - ago(level, YEAR)) / xp.sqrt(variance), 1)
    ranks = centred_ranks(order)

    ahead = inputs["returns"][YEAR + 1 :]
    correlation = (ranks * centred_ranks(xp.argsort(ahead, 1))).sum(1) / xp.square(ranks).sum(1)
    ranked = (xp.take_along_dim if xp.__name__ == "torch" else xp.take_along_axis)(ahead, order, 1)
    decile = ahead.shape[1] // 10
    spread = ranked[:, -decile:].mean(1) - ranked[:, :decile].mean(1)
    weights = ranks / xp.abs(ranks).sum(1)[:, None]
    paid = (xp.abs(weights[1:] - weights[:-1]) * inputs["costs"]).sum(1)
    profit = (weights * ahead).sum(1)[1:] - paid
    return correlation, spread, (1 + profit).cumprod(0)


def backtest_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def centred_ranks(order: Array) -> Array:
        places = torch.linspace(-1, 1, order.shape[1], dtype=torch.float64, device=order.device)
        return places.new_empty(order.shape).scatter_(1, order, places.expand(order.shape))

    function = optimise(lambda given: backtest(torch, centred_ranks, given))
    return lambda: function(inputs)


def backtest_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    def centred_ranks(order: Array) -> Array:
        days, stocks = order.shape
        places = jnp.zeros(order.shape).at[jnp.arange(days)[:, None], order]
        return places.set(jnp.linspace(-1, 1, stocks), unique_indices=True)

    function = optimise(partial(backtest, jnp, centred_ranks))
    return lambda: function(inputs)


def backtest_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def centred_ranks(order: Array) -> Array:
        days, stocks = order.shape
        ranks = xp.empty(order.shape)
        ranks[xp.arange(days)[:, None], order] = xp.linspace(-1, 1, stocks)
        return ranks

    return lambda: backtest(xp, centred_ranks, inputs)


def project_year(
    xp: Array,
    sigmoid: Callable[[Array], Array],
    inputs: Inputs,
    mortality: Array,
    state: State,
    year: Array,
    growth: Array,
) -> State:
    guarantee, share = inputs["guarantee"][:, None], inputs["equity_share"][:, None]
    age, term = inputs["age"][:, None], inputs["term"][:, None]
    grown = state[0] * (share * growth + (1 - share) * 1.03)
    fund = 0.985 * grown
    weight = xp.where(year < term, state[1] / 1.03, 0.0)
    dying = mortality[age + year]
    claiming = xp.where(year + 1 == term, 1.0, dying)
    cost = claiming * xp.clip(guarantee - fund, min=0) - 0.005 * grown
    lapsing = 0.01 + 0.1 * sigmoid(5 * (fund / guarantee - 1))
    return fund, weight * (1 - dying) * (1 - lapsing), state[2] + weight * cost


def annuity_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def project(mortality: Array, state: State, year: Array, growth: Array) -> State:
        return project_year(torch, torch.sigmoid, inputs, mortality, state, year, growth)

    step = optimise(project)
    growth = inputs["growth"]

    def call() -> State:
        funds = inputs["funds"].detach().requires_grad_()
        mortality = inputs["mortality"].detach().requires_grad_()
        start = funds[:, None].repeat(1, growth.shape[1])
        # The first state needs gradients like the later ones, so that the step compiles once.
        state = (
            start,
            torch.ones_like(start, requires_grad=True),
            torch.zeros_like(start, requires_grad=True),
        )
        for year, row in zip(torch.arange(len(growth), device=growth.device), growth, strict=True):
            state = step(mortality, state, year, row)
        reserves = state[2].mean(1)
        return reserves.detach(), *torch.autograd.grad(reserves.sum(), (funds, mortality))

    return call


def annuity_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def liability(funds: Array, mortality: Array, given: Inputs) -> State:
        def project(state: State, row: State) -> tuple[State, None]:
            return project_year(jnp, jax.nn.sigmoid, given, mortality, state, *row), None

        years, scenarios = given["growth"].shape
        start = jnp.broadcast_to(funds[:, None], (len(funds), scenarios))
        state = (start, jnp.ones_like(start), jnp.zeros_like(start))
        end, _ = jax.lax.scan(project, state, (jnp.arange(years), given["growth"]))
        reserves = end[2].mean(1)
        return reserves.sum(), reserves

    def program(given: Inputs) -> State:
        gradient = jax.grad(liability, (0, 1), has_aux=True)
        slopes, reserves = gradient(given["funds"], given["mortality"], given)
        return reserves, *slopes

    function = optimise(program)
    return lambda: function(inputs)


def fitted_means(xp: Array, inputs: Inputs, beta: Array) -> Array:
    return xp.exp(beta @ inputs["design"].T + inputs["offset"])


def information(inputs: Inputs, pairs: Array, mu: Array) -> Array:
    terms = inputs["design"].shape[1]
    return ((mu / (1 + inputs["dispersion"] * mu)) @ pairs).reshape(-1, terms, terms)


def irls_start(xp: Array, inputs: Inputs, y: Array) -> State:
    x = inputs["design"]
    pairs = (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)
    return pairs, (xp.log(y + 0.5) - inputs["offset"]) @ x @ xp.linalg.inv(x.T @ x)


def irls_step(xp: Array, inputs: Inputs, y: Array, pairs: Array, beta: Array) -> Array:
    mu = fitted_means(xp, inputs, beta)
    score = ((y - mu) / (1 + inputs["dispersion"] * mu)) @ inputs["design"]
    return beta + xp.linalg.solve(information(inputs, pairs, mu), score[:, :, None])[:, :, 0]


def irls_summary(xp: Array, inputs: Inputs, y: Array, pairs: Array, beta: Array) -> State:
    alpha = inputs["dispersion"]
    mu = fitted_means(xp, inputs, beta)
    errors = xp.sqrt(xp.linalg.inv(information(inputs, pairs, mu)).diagonal(0, 1, 2))
    misfit = y * xp.log(xp.clip(y, 1, None) / mu)
    misfit = misfit - (y + 1 / alpha) * xp.log((1 + alpha * y) / (1 + alpha * mu))
    return beta, beta / errors, 2 * misfit.sum(1)


def regressions(xp: Array, inputs: Inputs, y: Array) -> State:
    pairs, beta = irls_start(xp, inputs, y)
    for _ in range(IRLS_STEPS):
        beta = irls_step(xp, inputs, y, pairs, beta)
    return irls_summary(xp, inputs, y, pairs, beta)


def regressions_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    function = optimise(lambda given: regressions(torch, given, given["counts"].double()))
    return lambda: function(inputs)


def regressions_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def program(given: Inputs) -> State:
        y = given["counts"].astype(jnp.float64)
        pairs, start = irls_start(jnp, given, y)
        beta = jax.lax.fori_loop(
            0, IRLS_STEPS, lambda _, old: irls_step(jnp, given, y, pairs, old), start
        )
        return irls_summary(jnp, given, y, pairs, beta)

    function = optimise(program)
    return lambda: function(inputs)


def regressions_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    return lambda: regressions(xp, inputs, inputs["counts"].astype(xp.float64))


def sessions_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn.functional import pad

    def program(given: Inputs) -> State:
        key, order = torch.sort(given["user"].long() * SPAN + given["time"], stable=True)
        gap = key.diff()
        stays = gap <= TIMEOUT
        opens, closes = pad(~stays, (1, 0), value=True), pad(~stays, (0, 1), value=True)
        session = opens.cumsum(0) - 1
        first = torch.where(opens, given["channel"][order], 0)
        credited = torch.zeros_like(first).index_add_(0, session, first)[session]

        def by_channel(x: Array) -> Array:
            if torch.compiler.is_compiling():  # bincount's data-dependent shape breaks the graph
                return given["revenue"].new_zeros(CHANNELS).index_add_(0, credited, x.double())
            return torch.bincount(credited, x.double(), CHANNELS)

        sessions = by_channel(opens)
        seconds = by_channel(pad(torch.where(stays, gap, 0), (1, 0)))
        page = given["page"][order]
        moves = page.new_zeros(PAGES * PAGES)
        moves.index_add_(0, page[:-1] * PAGES + page[1:], stays.int())
        bounces, revenue = by_channel(opens & closes), by_channel(given["revenue"][order])
        return sessions, bounces / sessions, seconds / sessions, revenue, moves.view(PAGES, PAGES)

    function = optimise(program)
    return lambda: function(inputs)


def sessions_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def program(given: Inputs) -> State:
        key = given["user"].astype(jnp.int64) * SPAN + given["time"]
        key, order = jax.lax.sort_key_val(key, jnp.arange(len(key), dtype=jnp.int32))
        gap = jnp.diff(key)
        stays = gap <= TIMEOUT
        opens = jnp.pad(~stays, (1, 0), constant_values=True)
        closes = jnp.pad(~stays, (0, 1), constant_values=True)
        session = opens.cumsum() - 1
        first = jnp.where(opens, given["channel"][order], 0)
        credited = jax.ops.segment_sum(first, session, len(key), indices_are_sorted=True)[session]

        def by_channel(x: Array) -> Array:
            return jax.ops.segment_sum(x.astype(jnp.float64), credited, CHANNELS)

        sessions = by_channel(opens)
        seconds = by_channel(jnp.pad(jnp.where(stays, gap, 0), (1, 0)))
        page = given["page"][order]
        moves = jnp.zeros((PAGES, PAGES), jnp.int32)
        moves = moves.at[page[:-1], page[1:]].add(stays.astype(jnp.int32))
        bounces, revenue = by_channel(opens & closes), by_channel(given["revenue"][order])
        return sessions, bounces / sessions, seconds / sessions, revenue, moves

    function = optimise(program)
    return lambda: function(inputs)


def sessions_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        key = inputs["user"].astype(xp.int64) * SPAN + inputs["time"]
        order = xp.argsort(key, kind="stable")
        gap = xp.diff(key[order])
        stays = gap <= TIMEOUT
        opens = xp.pad(~stays, (1, 0), constant_values=True)
        closes = xp.pad(~stays, (0, 1), constant_values=True)
        credited = inputs["channel"][order[opens]][opens.cumsum() - 1]

        def by_channel(x: Array) -> Array:
            return xp.bincount(credited, x.astype(xp.float64, copy=False), CHANNELS)

        sessions = by_channel(opens)
        seconds = by_channel(xp.pad(xp.where(stays, gap, 0), (1, 0)))
        page = inputs["page"][order]
        moves = xp.zeros((PAGES, PAGES), xp.int32)
        xp.add.at(moves, (page[:-1], page[1:]), stays.astype(xp.int32))
        bounces, revenue = by_channel(opens & closes), by_channel(inputs["revenue"][order])
        return sessions, bounces / sessions, seconds / sessions, revenue, moves

    return call


def cardinality(xp: Array, ranks: Array) -> Array:
    raw = 0.709 * REGISTERS * REGISTERS / xp.exp2(-ranks).sum(1)
    unused = (ranks == 0).sum(1, dtype=xp.float32)
    linear = REGISTERS * xp.log(REGISTERS / xp.clip(unused, 1, None))
    return xp.where((raw <= 2.5 * REGISTERS) & (unused > 0), linear, raw)


def hyperball_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def program(given: Inputs) -> State:
        registers = torch.arange(REGISTERS, device=given["rank"].device)
        counters = torch.where(given["bucket"] == registers, given["rank"], 0)
        target = given["target"][:, None].expand(-1, REGISTERS)
        ball = cardinality(torch, counters.float())
        harmonic, pairs = torch.zeros_like(ball), []
        for distance in range(1, HOPS + 1):
            counters = counters.scatter_reduce(0, target, counters[given["source"]], "amax")
            inner, ball = ball, cardinality(torch, counters.float())
            harmonic = harmonic + (ball - inner) / distance
            pairs.append(ball.sum())
        return harmonic, torch.stack(pairs)

    function = optimise(program)
    return lambda: function(inputs)


def hyperball_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def program(given: Inputs) -> State:
        def spread(state: State, distance: Array) -> tuple[State, Array]:
            old, inner, harmonic = state
            counters = old.at[given["target"]].max(old[given["source"]], indices_are_sorted=True)
            ball = cardinality(jnp, counters.astype(jnp.float32))
            return (counters, ball, harmonic + (ball - inner) / distance), ball.sum()

        counters = jnp.where(given["bucket"] == jnp.arange(REGISTERS), given["rank"], 0)
        ball = cardinality(jnp, counters.astype(jnp.float32))
        distances = jnp.arange(1, HOPS + 1, dtype=jnp.float32)
        end, pairs = jax.lax.scan(spread, (counters, ball, jnp.zeros_like(ball)), distances)
        return end[2], pairs

    function = optimise(program)
    return lambda: function(inputs)


def hyperball_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        counters = xp.where(inputs["bucket"] == xp.arange(REGISTERS), inputs["rank"], 0)
        ball = cardinality(xp, counters.astype(xp.float32))
        harmonic, pairs = xp.zeros_like(ball), []
        for distance in range(1, HOPS + 1):
            xp.maximum.at(counters, inputs["target"], counters[inputs["source"]])
            inner, ball = ball, cardinality(xp, counters.astype(xp.float32))
            harmonic += (ball - inner) / distance
            pairs.append(ball.sum())
        return harmonic, xp.stack(pairs)

    return call


TWINS = {
    "momentum_backtest": Twins(
        1e-10, eager=backtest_torch, compile=backtest_torch, jax=backtest_jax, cupy=backtest_cupy
    ),
    "annuity_guarantees": Twins(1e-10, eager=annuity_torch, compile=annuity_torch, jax=annuity_jax),
    "count_regressions": Twins(
        1e-10,
        eager=regressions_torch,
        compile=regressions_torch,
        jax=regressions_jax,
        cupy=regressions_cupy,
    ),
    "click_sessions": Twins(
        1e-10, eager=sessions_torch, compile=sessions_torch, jax=sessions_jax, cupy=sessions_cupy
    ),
    "hyperball": Twins(
        1e-4, eager=hyperball_torch, compile=hyperball_torch, jax=hyperball_jax, cupy=hyperball_cupy
    ),
}
