"""The twins of bench/twins/statistics.cc."""

import math

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

LEAPFROG_STEPS = 16
STEP_SIZE = 0.004
PRIOR_VARIANCE = 10
QUANTILES = (0.05, 0.5, 0.95)
NUGGET = 0.01
DEPTH = 10


def potential(softplus: Array, xp: Array, q: Array, data: State) -> Array:
    x, y, group = data
    features = x.shape[1]
    effects = q[:, features:-1] * xp.exp(q[:, -1:])
    # PyTorch's index_select has a quicker gradient than its general indexing.
    chosen = effects.index_select(1, group) if xp.__name__ == "torch" else effects[:, group]
    logits = q[:, :features] @ x.T + chosen
    return (softplus(logits) - y * logits).sum(1) + 0.5 * (q * q).sum(1)


def multilevel_hmc_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    data = (inputs["x"], inputs["y"], inputs["group"])

    def height(q: Array) -> Array:
        return potential(torch.nn.functional.softplus, torch, q, data)

    gradient = torch.func.grad(lambda q: height(q).sum())

    def leapfrog(q: Array, p: Array) -> State:
        middle = q + 0.5 * STEP_SIZE * p
        p = p - STEP_SIZE * gradient(middle)
        return middle + 0.5 * STEP_SIZE * p, p

    def finish(q: Array, p: Array) -> State:
        return q, p, height(q) + 0.5 * (p * p).sum(1)

    step, last = optimise(leapfrog), optimise(finish)

    def call() -> State:
        q, p = inputs["position"], inputs["momentum"]
        for _ in range(LEAPFROG_STEPS):
            q, p = step(q, p)
        return tuple(last(q, p))

    return call


def multilevel_hmc_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def run(position: Array, momentum: Array, *data: Array) -> State:
        def height(q: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                return potential(jax.nn.softplus, jnp, q, data)

        def leapfrog(_: Array, state: State) -> State:
            middle = state[0] + 0.5 * STEP_SIZE * state[1]
            p = state[1] - STEP_SIZE * jax.grad(lambda q: height(q).sum())(middle)
            return middle + 0.5 * STEP_SIZE * p, p

        q, p = jax.lax.fori_loop(0, LEAPFROG_STEPS, leapfrog, (position, momentum))
        return q, p, height(q) + 0.5 * (p * p).sum(1)

    function = optimise(run)
    return lambda: function(*(inputs[name] for name in ("position", "momentum", "x", "y", "group")))


def kalman_step(xp: Array, model: State, state: State, y: Array, seen: Array) -> State:
    """Gives the next state, followed by the day's forecast."""
    transition, design, process, noise = model
    mean, covariance, likelihood = state
    forecast = mean @ design
    cross = (covariance * design).sum(2)
    variance = cross @ design + noise
    error = y - forecast
    gain = cross * (seen / variance)[:, None]
    covariance = covariance - gain[:, :, None] * cross[:, None]
    deviance = xp.log(2 * math.pi * variance) + error * error / variance
    return (
        (mean + gain * error[:, None]) @ transition.T,
        transition @ covariance @ transition.T + process,
        likelihood - 0.5 * seen * deviance,
        forecast,
    )


def kalman_start(xp: Array, inputs: Inputs, identity: Array) -> tuple[State, State]:
    process, noise = inputs["process"], inputs["noise"]
    model = (inputs["transition"], inputs["design"], process[:, :, None] * identity, noise)
    covariance = xp.tile(PRIOR_VARIANCE * identity, (len(noise), 1, 1))
    return model, (xp.zeros_like(process), covariance, xp.zeros_like(noise))


def kalman_loop(xp: Array, step: Array, inputs: Inputs, identity: Array) -> State:
    model, state = kalman_start(xp, inputs, identity)
    forecasts = []
    for y, seen in zip(inputs["y"], inputs["seen"], strict=True):
        result = step(model, state, y, seen)
        state = result[:3]
        forecasts.append(result[3])
    return state[2], state[0], xp.stack(forecasts)


def structural_kalman_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    step = optimise(lambda model, state, y, seen: kalman_step(torch, model, state, y, seen))
    identity = torch.diag(torch.ones_like(inputs["design"]))
    return lambda: kalman_loop(torch, step, inputs, identity)


def structural_kalman_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def run(given: Inputs) -> State:
        model, prior = kalman_start(jnp, given, jnp.eye(len(given["design"])))

        def step(state: State, today: State) -> tuple[State, Array]:
            result = kalman_step(jnp, model, state, today[0], today[1])
            return result[:3], result[3]

        end, forecasts = jax.lax.scan(step, prior, (given["y"], given["seen"]))
        return end[2], end[0], forecasts

    function = optimise(run)
    return lambda: function(dict(inputs))


def structural_kalman_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def step(model: State, state: State, y: Array, seen: Array) -> State:
        return kalman_step(xp, model, state, y, seen)

    identity = xp.eye(len(inputs["design"]))
    return lambda: kalman_loop(xp, step, inputs, identity)


def convergence(xp: Array, running_min: Array, ranked: Array, draws: Array) -> State:
    """Gives split R-hat and the effective sample size, from the draws' normal scores."""
    parameters, chains, length = draws.shape
    half = length // 2
    z = ranked.reshape(parameters, 2 * chains, half)
    means = z.mean(2)
    spectrum = xp.fft.rfft(z - means[:, :, None], 2 * half)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    autocovariance = xp.fft.irfft(power, 2 * half)[:, :half] / half
    biased = autocovariance[:, :1]
    within = biased * half / (half - 1)
    between = ((means - means.mean(1)[:, None]) ** 2).sum(1) / (2 * chains - 1)
    overall = biased + between[:, None]
    correlation = 1 - (within - autocovariance) / overall
    pairs = correlation[:, ::2] + correlation[:, 1::2]
    time = 2 * xp.clip(running_min(pairs), 0, None).sum(1) - 1
    return xp.sqrt(overall / within)[:, 0], chains * length / time


def mcmc_summary_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def run(draws: Array, quantiles: Array) -> State:
        pooled = draws.flatten(1)
        total = pooled.shape[1]
        levels = (torch.arange(total, device=draws.device) + 0.625) / (total + 0.25)
        scores = (math.sqrt(2) * torch.erfinv(2 * levels - 1)).expand_as(pooled)
        ranked = torch.empty_like(pooled).scatter_(1, pooled.argsort(dim=1, stable=True), scores)
        rhat, size = convergence(torch, lambda pairs: pairs.cummin(1).values, ranked, draws)
        return torch.quantile(pooled, quantiles, dim=1), rhat, size

    function = optimise(run)
    wanted = inputs["draws"].new_tensor(QUANTILES)
    return lambda: function(inputs["draws"], wanted)


def mcmc_summary_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def run(draws: Array) -> State:
        pooled = draws.reshape(len(draws), -1)
        total = pooled.shape[1]
        scores = jax.scipy.special.ndtri((jnp.arange(total) + 0.625) / (total + 0.25))
        places = (jnp.arange(len(draws))[:, None], jnp.argsort(pooled, axis=1))
        ranked = jnp.empty_like(pooled).at[places].set(scores, unique_indices=True)
        rhat, size = convergence(jnp, lambda pairs: jax.lax.cummin(pairs, 1), ranked, draws)
        return jnp.quantile(pooled, jnp.array(QUANTILES), axis=1), rhat, size

    function = optimise(run)
    return lambda: function(inputs["draws"])


def mcmc_summary_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, special = library.np, library.scipy("special")
    draws = inputs["draws"]
    wanted = xp.asarray(QUANTILES, dtype=xp.float32)

    def running_min(pairs: Array) -> Array:
        # CuPy has no minimum.accumulate.
        shift = 1
        while shift < pairs.shape[1]:
            pairs[:, shift:] = xp.minimum(pairs[:, shift:], pairs[:, :-shift])
            shift *= 2
        return pairs

    def call() -> State:
        pooled = draws.reshape(len(draws), -1)
        total = pooled.shape[1]
        scores = special.ndtri((xp.arange(total, dtype=xp.float32) + 0.625) / (total + 0.25))
        ranked = xp.empty_like(pooled)
        ranked[xp.arange(len(draws))[:, None], xp.argsort(pooled, axis=1, kind="stable")] = scores
        return xp.quantile(pooled, wanted, axis=1), *convergence(xp, running_min, ranked, draws)

    return call


def regress(xp: Array, distance: Array, solve: Array, inputs: Inputs, lower_of: Array) -> State:
    """`lower_of` factors a kernel matrix once it has added the noise."""

    def matern(a: Array, b: Array) -> Array:
        r = distance(a, b)
        return (1 + r + r * r / 3) * xp.exp(-r)

    scale = math.sqrt(5) / inputs["lengths"]
    x = inputs["x"] * scale
    lower = lower_of(matern(x, x))
    white = solve(lower, inputs["y"][:, None])[:, 0]
    basis = solve(lower, matern(x, inputs["query"] * scale))
    constant = 0.5 * len(x) * math.log(2 * math.pi)
    evidence = -0.5 * (white @ white) - xp.log(lower.diagonal()).sum() - constant
    return white @ basis, 1 - (basis * basis).sum(0), evidence


def matern_process_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def lower_of(kernel: Array) -> Array:
        kernel.diagonal().add_(NUGGET)
        return torch.linalg.cholesky_ex(kernel).L

    def solve(lower: Array, b: Array) -> Array:
        return torch.linalg.solve_triangular(lower, b, upper=False)

    function = optimise(lambda given: regress(torch, torch.cdist, solve, given, lower_of))
    return lambda: function(dict(inputs))


def matern_process_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def distance(a: Array, b: Array) -> Array:
        return jnp.sqrt(((a[:, None] - b) ** 2).sum(2))

    def lower_of(kernel: Array) -> Array:
        noisy = kernel + NUGGET * jnp.eye(len(kernel))
        return jnp.linalg.cholesky(noisy, symmetrize_input=False)

    def solve(lower: Array, b: Array) -> Array:
        return jax.scipy.linalg.solve_triangular(lower, b, lower=True)

    function = optimise(lambda given: regress(jnp, distance, solve, given, lower_of))
    return lambda: function(dict(inputs))


def matern_process_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, linalg = library.np, library.scipy("linalg")

    def distance(a: Array, b: Array) -> Array:
        # CuPy's cdist needs a further library.
        return xp.sqrt(xp.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T, 0))

    def lower_of(kernel: Array) -> Array:
        kernel.ravel()[:: len(kernel) + 1] += NUGGET
        return xp.linalg.cholesky(kernel)

    def solve(lower: Array, b: Array) -> Array:
        return linalg.solve_triangular(lower, b, lower=True, check_finite=False)

    return lambda: regress(xp, distance, solve, inputs, lower_of)


def forest_votes(inputs: Inputs, tree: Array, node: Array, pick: Array) -> Array:
    feature, threshold = inputs["feature"], inputs["threshold"]
    for _ in range(DEPTH):
        value = pick(inputs["x"], feature[tree, node], 1)
        node = 2 * node + 1 + (value > threshold[tree, node])
    return inputs["leaves"][tree, node - feature.shape[1]]


def forest_predict_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def run(given: Inputs) -> State:
        tree = torch.arange(len(given["feature"]), device=given["x"].device)
        root = tree.new_zeros(len(given["x"]), len(tree))
        votes = forest_votes(given, tree, root, lambda x, index, axis: x.gather(axis, index))
        variance, mean = torch.var_mean(votes, 1, correction=0)
        return mean, variance.sum(1)

    function = optimise(run)
    return lambda: function(dict(inputs))


def forest_predict(xp: Array, inputs: Inputs) -> State:
    tree = xp.arange(len(inputs["feature"]))
    root = xp.zeros((len(inputs["x"]), len(tree)), dtype=tree.dtype)
    votes = forest_votes(inputs, tree, root, xp.take_along_axis)
    return votes.mean(1), votes.var(1).sum(1)


def forest_predict_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    function = optimise(lambda given: forest_predict(jnp, given))
    return lambda: function(dict(inputs))


def forest_predict_cupy(inputs: Inputs, library: Eager) -> Call:
    return lambda: forest_predict(library.np, inputs)


TWINS = {
    "multilevel_hmc": Twins(
        1e-4, eager=multilevel_hmc_torch, compile=multilevel_hmc_torch, jax=multilevel_hmc_jax
    ),
    "structural_kalman": Twins(
        1e-9,
        eager=structural_kalman_torch,
        compile=structural_kalman_torch,
        jax=structural_kalman_jax,
        cupy=structural_kalman_cupy,
    ),
    "mcmc_summary": Twins(
        1e-4,
        eager=mcmc_summary_torch,
        compile=mcmc_summary_torch,
        jax=mcmc_summary_jax,
        cupy=mcmc_summary_cupy,
    ),
    "matern_process": Twins(
        1e-9,
        eager=matern_process_torch,
        compile=matern_process_torch,
        jax=matern_process_jax,
        cupy=matern_process_cupy,
    ),
    "forest_predict": Twins(
        1e-4,
        eager=forest_predict_torch,
        compile=forest_predict_torch,
        jax=forest_predict_jax,
        cupy=forest_predict_cupy,
    ),
}
