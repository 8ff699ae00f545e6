"""The twins of bench/twins/markets.cc."""

import math
from collections.abc import Callable
from functools import partial

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

COSINES = 256
SWEEPS = 10
BLOCK = 10
WINDOW = 252
NEWTON_STEPS = 10

HESTON_INPUTS = ("parameters", "strikes", "years", "quotes")
LOGIT_INPUTS = ("attributes", "choices", "draws")
PANEL_INPUTS = ("data", "worker", "firm", "worker_rows", "firm_rows")


def heston_surface(
    xp: Array, k: Array, parameters: Array, strikes: Array, years: Array, quotes: Array
) -> State:
    v0, kappa, theta, sigma, rho = (parameters[:, i, None, None] for i in range(5))
    t = years[:, None]
    half = 0.5 + 12 * xp.sqrt(xp.maximum(v0, theta) * t)
    angle = k * (math.pi / 2)
    u = angle / half
    iu = 1j * u
    beta = kappa - rho * sigma * iu
    d = xp.sqrt(beta * beta + sigma**2 * (u * u + iu))
    g = (beta - d) / (beta + d)
    decay = xp.exp(-d * t)
    drift = (beta - d) * t - 2 * xp.log((1 - g * decay) / (1 - g))
    loading = (beta - d) * (1 - decay) / (1 - g * decay)
    phi = xp.exp((kappa * theta * drift + v0 * loading) / sigma**2)
    chi = (xp.cos(angle) - xp.exp(-half) + u * xp.sin(angle)) / (1 + u * u)
    psi = xp.sin(angle) / xp.where(k == 0, 1.0, u)
    payoff = xp.where(k == 0, (half - chi) / 2, psi - chi) / half
    terms = (phi * payoff)[:, :, None]
    phase = u[:, :, None] * (half - xp.log(strikes))[..., None]
    prices = strikes * (terms.real * xp.cos(phase) - terms.imag * xp.sin(phase)).sum(3)
    return prices, xp.sqrt(((prices - quotes) ** 2).mean((1, 2)))


def heston_surface_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def surface(*arrays: Array) -> State:
        k = torch.arange(COSINES, dtype=torch.float64, device=arrays[0].device)
        return heston_surface(torch, k, *arrays)

    function = optimise(surface)
    return lambda: function(*(inputs[name] for name in HESTON_INPUTS))


def heston_surface_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    def surface(*arrays: Array) -> State:
        return heston_surface(jnp, jnp.arange(COSINES, dtype=jnp.float64), *arrays)

    function = optimise(surface)
    return lambda: function(*(inputs[name] for name in HESTON_INPUTS))


def heston_surface_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    arrays = [inputs[name] for name in HESTON_INPUTS]
    return lambda: heston_surface(xp, xp.arange(COSINES, dtype=xp.float64), *arrays)


def mixed_logit_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def likelihood(
        centre: Array, factor: Array, attributes: Array, choices: Array, draws: Array
    ) -> State:
        normal = centre + draws @ factor.tril().T
        tastes = torch.cat([-normal[..., :1].exp(), normal[..., 1:]], 2)
        utility = torch.einsum("ntjk,nrk->ntjr", attributes, tastes)
        index = choices[:, :, None, None].expand(-1, -1, 1, draws.shape[1])
        panel = utility.log_softmax(2).gather(2, index).sum((1, 2))
        return (panel.logsumexp(1).mean() - math.log(draws.shape[1]),)

    function = optimise(likelihood)

    def call() -> State:
        weights = [inputs[name].detach().requires_grad_() for name in ("centre", "factor")]
        with torch.enable_grad():
            (value,) = function(*weights, *(inputs[name] for name in LOGIT_INPUTS))
            return (value.detach(), *torch.autograd.grad(value, weights))

    return call


def mixed_logit_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def likelihood(
        centre: Array, factor: Array, attributes: Array, choices: Array, draws: Array
    ) -> Array:
        normal = centre + jnp.matmul(draws, jnp.tril(factor).T, precision="highest")
        tastes = jnp.concatenate([-jnp.exp(normal[..., :1]), normal[..., 1:]], 2)
        utility = jnp.einsum("ntjk,nrk->ntjr", attributes, tastes, precision="highest")
        chosen = jnp.take_along_axis(utility, choices[:, :, None, None], 2)
        panel = (chosen[:, :, 0] - jax.nn.logsumexp(utility, 2)).sum(1)
        return jax.nn.logsumexp(panel, 1).mean() - math.log(draws.shape[1])

    def fit(*arrays: Array) -> State:
        value, gradients = jax.value_and_grad(likelihood, (0, 1))(*arrays)
        return (value, *gradients)

    function = optimise(fit)
    return lambda: function(*(inputs[name] for name in ("centre", "factor", *LOGIT_INPUTS)))


Totals = Callable[[Array, Array, int], Array]


def sweep(
    totals: Totals, data: Array, worker: Array, firm: Array, worker_rows: Array, firm_rows: Array
) -> Array:
    for group, counts in ((worker, worker_rows), (firm, firm_rows)):
        data = data - (totals(data, group, counts.shape[0]) / counts[:, None])[group]
    return data


def clustered_fit(xp: Array, totals: Totals, swept: Array, firm: Array, firms: int) -> State:
    y, design = swept[:, 0], swept[:, 1:]
    bread = xp.linalg.inv(design.T @ design)
    slopes = bread @ (design.T @ y)
    residuals = y - design @ slopes
    scores = totals(design * residuals[:, None], firm, firms)
    return slopes, xp.sqrt(((scores @ bread) ** 2).sum(0)), residuals


def fixed_effects_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def totals(values: Array, group: Array, count: int) -> Array:
        return values.new_zeros(count, values.shape[1]).index_add_(0, group, values)

    step = optimise(lambda *arrays: (sweep(totals, *arrays),))
    fit = optimise(lambda swept, firm, rows: clustered_fit(torch, totals, swept, firm, len(rows)))

    def call() -> State:
        data, *groups = (inputs[name] for name in PANEL_INPUTS)
        for _ in range(SWEEPS):
            (data,) = step(data, *groups)
        return tuple(fit(data, inputs["firm"], inputs["firm_rows"]))

    return call


def fixed_effects_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    totals = jax.ops.segment_sum

    def regress(data: Array, *groups: Array) -> State:
        swept = jax.lax.fori_loop(0, SWEEPS, lambda _, x: sweep(totals, x, *groups), data)
        _, firm, _, firm_rows = groups
        return clustered_fit(jnp, totals, swept, firm, len(firm_rows))

    function = optimise(regress)
    return lambda: function(*(inputs[name] for name in PANEL_INPUTS))


def fixed_effects_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def totals(values: Array, group: Array, count: int) -> Array:
        result = xp.zeros((count, values.shape[1]), values.dtype)
        xp.add.at(result, group, values)
        return result

    def call() -> State:
        data, *groups = (inputs[name] for name in PANEL_INPUTS)
        for _ in range(SWEEPS):
            data = sweep(totals, data, *groups)
        return clustered_fit(xp, totals, data, inputs["firm"], len(inputs["firm_rows"]))

    return call


def studentised(xp: Array, returns: Array, weights: Array) -> State:
    """The observed t-statistics, their order, and the resampled ones in that order."""
    days = returns.shape[0]
    average = returns.mean(0)
    centred = returns - average
    observed = average / xp.sqrt((centred**2).mean(0) / days)
    order = xp.argsort(observed)
    centred = centred[:, order]
    first, second = weights @ centred, weights @ centred**2
    return observed, order, first / xp.sqrt((second - first**2) / days)


def romano_wolf_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def step_down(returns: Array, starts: Array) -> State:
        days, replicates = len(returns), len(starts)
        drawn = (starts[..., None] + torch.arange(BLOCK, device=starts.device)).flatten(1) % days
        share = returns.new_full((), 1 / days).expand(replicates, days)
        weights = returns.new_zeros(replicates, days).scatter_add_(1, drawn, share)
        observed, order, resampled = studentised(torch, returns, weights)
        largest = resampled.cummax(1).values
        raw = ((largest >= observed[order]).sum(0).double() + 1) / (replicates + 1)
        adjusted = torch.empty_like(raw).scatter_(0, order, raw.flip(0).cummax(0).values.flip(0))
        return observed, adjusted, largest[:, -1].quantile(0.95)

    function = optimise(step_down)
    return lambda: function(inputs["returns"], inputs["starts"])


def romano_wolf_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def step_down(returns: Array, starts: Array) -> State:
        days, replicates = len(returns), len(starts)
        drawn = (starts[..., None] + jnp.arange(BLOCK)).reshape(replicates, days) % days
        rows = jnp.arange(replicates)[:, None]
        weights = jnp.zeros((replicates, days), returns.dtype).at[rows, drawn].add(1 / days)
        observed, order, resampled = studentised(jnp, returns, weights)
        largest = jax.lax.cummax(resampled, 1)
        raw = ((largest >= observed[order]).sum(0) + 1) / (replicates + 1)
        adjusted = jnp.zeros_like(raw).at[order].set(jax.lax.cummax(raw, reverse=True))
        return observed, adjusted, jnp.quantile(largest[:, -1], 0.95)

    function = optimise(step_down)
    return lambda: function(inputs["returns"], inputs["starts"])


def romano_wolf_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def running_max(x: Array) -> Array:
        # CuPy has no maximum.accumulate, so the reach doubles in each pass. Overwrites x.
        reach = 1
        while reach < x.shape[-1]:
            x[..., reach:] = xp.maximum(x[..., reach:], x[..., :-reach])
            reach *= 2
        return x

    def call() -> State:
        returns, starts = inputs["returns"], inputs["starts"]
        days, replicates = len(returns), len(starts)
        drawn = (starts[..., None] + xp.arange(BLOCK)).reshape(replicates, days) % days
        weights = xp.zeros((replicates, days), returns.dtype)
        xp.add.at(weights, (xp.arange(replicates)[:, None], drawn), 1 / days)
        observed, order, resampled = studentised(xp, returns, weights)
        largest = running_max(resampled)
        raw = ((largest >= observed[order]).sum(0) + 1) / (replicates + 1)
        adjusted = xp.empty_like(raw)
        adjusted[order] = running_max(raw[::-1])[::-1]
        return observed, adjusted, xp.quantile(largest[:, -1], 0.95)

    return call


Solve = Callable[[Array, Array], Array]


def ledoit_wolf(xp: Array, windows: Array, identity: Array) -> State:
    """The shrunk covariances, their shrinkage, and a first portfolio for each."""
    assets = len(identity)
    x = windows - windows.mean(2)[..., None]
    sample = x @ x.swapaxes(1, 2) / WINDOW
    target = sample.diagonal(0, 1, 2).mean(1)[:, None, None] * identity
    noise = ((x**2).sum(1) ** 2).mean(1) - (sample**2).sum((1, 2))
    shrinkage = (noise / WINDOW / ((sample - target) ** 2).sum((1, 2))).clip(None, 1)
    covariance = sample + shrinkage[:, None, None] * (target - sample)
    scale = xp.sqrt(assets / covariance.sum((1, 2)))
    return covariance, shrinkage, scale[:, None, None] * xp.ones_like(identity[:, :1])


def newton_step(xp: Array, solve: Solve, covariance: Array, identity: Array, y: Array) -> Array:
    slope = covariance @ y - 1 / y
    move = solve(covariance + identity / y**2, slope)
    return y - move / (1 + xp.sqrt(xp.abs((slope * move).sum(1))))[:, None]


def portfolio(xp: Array, covariance: Array, y: Array) -> State:
    weights = y / y.sum(1)[:, None]
    return weights[..., 0], xp.sqrt((weights * (covariance @ weights)).sum((1, 2)))


def risk_parity_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def solve(matrix: Array, right: Array) -> Array:
        lower = torch.linalg.cholesky_ex(matrix).L
        half = torch.linalg.solve_triangular(lower, right, upper=False)
        return torch.linalg.solve_triangular(lower.mT, half, upper=True)

    estimate = optimise(lambda x, identity: ledoit_wolf(torch, x.unfold(0, WINDOW, 1), identity))
    step = optimise(lambda *arrays: (newton_step(torch, solve, *arrays),))
    finish = optimise(lambda covariance, y: portfolio(torch, covariance, y))

    def call() -> State:
        returns = inputs["returns"]
        identity = torch.eye(returns.shape[1], device=returns.device)
        covariance, shrinkage, y = estimate(returns, identity)
        for _ in range(NEWTON_STEPS):
            (y,) = step(covariance, identity, y)
        return (*finish(covariance, y), shrinkage)

    return call


def risk_parity_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import cho_solve

    def solve(matrix: Array, right: Array) -> Array:
        return cho_solve((jnp.linalg.cholesky(matrix, symmetrize_input=False), True), right)

    def rebalance(returns: Array) -> State:
        days, assets = returns.shape
        windows = returns[jnp.arange(days - WINDOW + 1)[:, None] + jnp.arange(WINDOW)]
        identity = jnp.eye(assets, dtype=returns.dtype)
        with jax.default_matmul_precision("highest"):
            covariance, shrinkage, start = ledoit_wolf(jnp, windows.swapaxes(1, 2), identity)
            step = partial(newton_step, jnp, solve, covariance, identity)
            solution = jax.lax.fori_loop(0, NEWTON_STEPS, lambda _, y: step(y), start)
            return (*portfolio(jnp, covariance, solution), shrinkage)

    function = optimise(rebalance)
    return lambda: function(inputs["returns"])


def risk_parity_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        returns = inputs["returns"]
        windows = xp.lib.stride_tricks.sliding_window_view(returns, WINDOW, 0)
        identity = xp.eye(returns.shape[1], dtype=returns.dtype)
        covariance, shrinkage, y = ledoit_wolf(xp, windows, identity)
        for _ in range(NEWTON_STEPS):
            # LU is the batched solver that CuPy shares with NumPy.
            y = newton_step(xp, xp.linalg.solve, covariance, identity, y)
        return (*portfolio(xp, covariance, y), shrinkage)

    return call


TWINS = {
    "heston_surface": Twins(
        1e-10,
        eager=heston_surface_torch,
        compile=heston_surface_torch,
        jax=heston_surface_jax,
        cupy=heston_surface_cupy,
    ),
    "mixed_logit": Twins(
        1e-4,
        eager=mixed_logit_torch,
        compile=mixed_logit_torch,
        jax=mixed_logit_jax,
    ),
    "fixed_effects": Twins(
        1e-10,
        eager=fixed_effects_torch,
        compile=fixed_effects_torch,
        jax=fixed_effects_jax,
        cupy=fixed_effects_cupy,
    ),
    "romano_wolf": Twins(
        1e-10,
        eager=romano_wolf_torch,
        compile=romano_wolf_torch,
        jax=romano_wolf_jax,
        cupy=romano_wolf_cupy,
    ),
    "risk_parity": Twins(
        1e-4,
        eager=risk_parity_torch,
        compile=risk_parity_torch,
        jax=risk_parity_jax,
        cupy=risk_parity_cupy,
    ),
}
