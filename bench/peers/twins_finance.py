"""The twins of bench/twins/finance.cc."""

import math

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

SPOT, STRIKE, RATE, VOLATILITY, DATES = 36.0, 40.0, 0.06, 0.2, 50
DRIFT = (RATE - VOLATILITY**2 / 2) / DATES
DIFFUSION = VOLATILITY / math.sqrt(DATES)
DISCOUNT = math.exp(-RATE / DATES)
DAMPING, RANK_STEPS = 0.85, 30
CREDIT_INPUTS = ("economy", "loadings", "threshold", "exposure", "severity")


def put_prices(xp: Array, shocks: Array) -> Array:
    return SPOT * xp.exp((DRIFT + DIFFUSION * shocks).cumsum(0))


def put_step(xp: Array, solve: Array, values: Array, prices: Array) -> Array:
    held = DISCOUNT * values
    payoff = STRIKE - prices
    x = prices / SPOT - 1
    squares = x * x
    basis = xp.stack([xp.ones_like(x), x, squares, squares * x])
    in_money = basis * (payoff > 0)
    fit = solve(in_money @ basis.T, in_money @ held)
    return xp.where(payoff > (fit @ basis).clip(0, None), payoff, held)


def american_put_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def solve(a: Array, b: Array) -> Array:
        # Plain solve would wait for the GPU to report errors.
        return torch.linalg.solve_ex(a, b)[0]

    simulate = optimise(lambda shocks: put_prices(torch, shocks))
    step = optimise(lambda values, prices: put_step(torch, solve, values, prices))

    def call() -> State:
        prices = simulate(inputs["shocks"])
        values = (STRIKE - prices[-1]).clamp(min=0)
        for date in reversed(range(DATES - 1)):
            values = step(values, prices[date])
        values = DISCOUNT * values
        return values.mean(), values

    return call


def american_put_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def step(values: Array, prices: Array) -> tuple[Array, None]:
        return put_step(jnp, jnp.linalg.solve, values, prices), None

    def program(shocks: Array) -> State:
        prices = put_prices(jnp, shocks)
        at_expiry = jnp.maximum(STRIKE - prices[-1], 0)
        values = DISCOUNT * jax.lax.scan(step, at_expiry, prices[:-1], reverse=True)[0]
        return values.mean(), values

    function = optimise(program)
    return lambda: function(inputs["shocks"])


def american_put_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        prices = put_prices(xp, inputs["shocks"])
        values = xp.maximum(STRIKE - prices[-1], 0)
        for date in reversed(range(DATES - 1)):
            values = put_step(xp, xp.linalg.solve, values, prices[date])
        values = DISCOUNT * values
        return values.mean(), values

    return call


def credit_shortfall(erfc: Array, topk: Array, book: State) -> State:
    economy, loadings, threshold, exposure, severity = book
    scale = (2 * (1 - (loadings * loadings).sum(1))) ** -0.5
    # The scale and erfc's half go on the small operands, to save passes over the large matrix.
    slopes, shift = loadings.T * scale, threshold * scale
    half_stake = 0.5 * exposure * severity
    losses = erfc(economy @ slopes - shift) @ half_stake
    worst, which = topk(losses, economy.shape[0] // 100)
    shares = half_stake * erfc(economy[which] @ slopes - shift).mean(0)
    return losses, worst[-1], worst.mean(), shares


def credit_shortfall_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    function = optimise(lambda book: credit_shortfall(torch.erfc, torch.topk, book))
    return lambda: function(tuple(inputs[name] for name in CREDIT_INPUTS))


def credit_shortfall_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax

    def program(book: State) -> State:
        # The default on a GPU is TF32, which would reorder the tail.
        with jax.default_matmul_precision("highest"):
            return credit_shortfall(jax.lax.erfc, jax.lax.top_k, book)

    function = optimise(program)
    return lambda: function(tuple(inputs[name] for name in CREDIT_INPUTS))


def credit_shortfall_cupy(inputs: Inputs, library: Eager) -> Call:
    erfc = library.scipy("special").erfc

    def topk(x: Array, count: int) -> State:
        which = library.np.argsort(-x)[:count]
        return x[which], which

    return lambda: credit_shortfall(erfc, topk, tuple(inputs[name] for name in CREDIT_INPUTS))


def garch_news(returns: Array, parameters: Array) -> State:
    errors = returns - parameters[0]
    squares = errors * errors
    news = parameters[1] + (parameters[2] + (errors < 0) * parameters[3]) * squares
    return squares, news, squares.mean(0)


def garch_loss(xp: Array, squares: Array, variances: Array) -> Array:
    return 0.5 * (xp.log(variances) + squares / variances).sum(0)


def garch_gradient_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    prepare = optimise(garch_news)
    loss = optimise(lambda squares, variances: garch_loss(torch, squares, variances))

    def call() -> State:
        parameters = inputs["parameters"].detach().requires_grad_()
        with torch.enable_grad():
            squares, news, first = prepare(inputs["returns"], parameters)
            beta = parameters[4]
            variances = [first]
            # The step is one kernel already, so compiling it would only add the guards' cost.
            for today in news.unbind()[:-1]:
                variances.append(torch.addcmul(today, beta, variances[-1]))
            each = loss(squares, torch.stack(variances))
            (gradient,) = torch.autograd.grad(each.sum(), parameters)
        return each.detach(), gradient

    return call


def garch_gradient_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def objective(parameters: Array, returns: Array) -> State:
        squares, news, first = garch_news(returns, parameters)
        beta = parameters[4]

        def day(variance: Array, today: Array) -> tuple[Array, Array]:
            return today + beta * variance, variance

        each = garch_loss(jnp, squares, jax.lax.scan(day, first, news, unroll=8)[1])
        return each.sum(), each

    def program(parameters: Array, returns: Array) -> State:
        gradient, each = jax.grad(objective, has_aux=True)(parameters, returns)
        return each, gradient

    function = optimise(program)
    return lambda: function(inputs["parameters"], inputs["returns"])


def rank_update(followed: Array, ranks: Array, dangling: Array) -> Array:
    return DAMPING * followed + (1 - DAMPING + DAMPING * (ranks @ dangling)) / ranks.shape[0]


def page_rank_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    dangling = inputs["dangling"]
    pages = dangling.shape[0]
    transitions = torch.sparse_csr_tensor(
        inputs["offsets"],
        inputs["columns"],
        inputs["weights"],
        (pages, pages),
        check_invariants=True,
    )
    update = optimise(rank_update)  # torch.compile does not take sparse tensors

    def call() -> State:
        ranks = torch.full_like(dangling, 1 / pages)
        for _ in range(RANK_STEPS):
            ranks = update(transitions @ ranks, ranks, dangling)
        return (ranks,)

    return call


def page_rank_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    pages = inputs["dangling"].shape[0]
    # The graph is kept in the form that segment_sum reads, as the others keep theirs.
    targets = jnp.repeat(jnp.arange(pages), jnp.diff(inputs["offsets"]))

    def program(rows: Array, columns: Array, weights: Array, dangling: Array) -> State:
        def surf(_: Array, ranks: Array) -> Array:
            terms = weights * ranks[columns]
            followed = jax.ops.segment_sum(terms, rows, pages, indices_are_sorted=True)
            return rank_update(followed, ranks, dangling)

        return (jax.lax.fori_loop(0, RANK_STEPS, surf, jnp.full_like(dangling, 1 / pages)),)

    function = optimise(program)
    return lambda: function(targets, inputs["columns"], inputs["weights"], inputs["dangling"])


def page_rank_cupy(inputs: Inputs, library: Eager) -> Call:
    dangling = inputs["dangling"]
    pages = dangling.shape[0]
    transitions = library.scipy("sparse").csr_matrix(
        (inputs["weights"], inputs["columns"], inputs["offsets"]), shape=(pages, pages)
    )

    def call() -> State:
        ranks = library.np.full_like(dangling, 1 / pages)
        for _ in range(RANK_STEPS):
            ranks = rank_update(transitions @ ranks, ranks, dangling)
        return (ranks,)

    return call


def merge_trees(xp: Array, scatter_min: Array, labels: Array, starts: Array, ends: Array) -> State:
    a, b = labels[starts], labels[ends]
    parents = scatter_min(labels, xp.where(a == b, starts, xp.maximum(a, b)), xp.minimum(a, b))
    parents = parents[parents]
    parents = parents[parents]
    return parents, (parents != labels).any()


def connected_components_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def scatter_min(base: Array, indices: Array, updates: Array) -> Array:
        return base.scatter_reduce(0, indices.long(), updates, "amin")

    merge = optimise(lambda *arrays: merge_trees(torch, scatter_min, *arrays))
    traffic = inputs["traffic"]

    def call() -> State:
        labels = torch.arange(traffic.shape[0], dtype=torch.int32, device=traffic.device)
        changed = True
        while changed:
            labels, changed = merge(labels, inputs["from"], inputs["to"])
        return labels, torch.zeros_like(traffic).index_add_(0, labels, traffic)

    return call


def connected_components_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def scatter_min(base: Array, indices: Array, updates: Array) -> Array:
        return base.at[indices].min(updates)

    def program(starts: Array, ends: Array, traffic: Array) -> State:
        def merge(state: State) -> State:
            return merge_trees(jnp, scatter_min, state[0], starts, ends)

        nodes = traffic.shape[0]
        first: State = (jnp.arange(nodes, dtype=jnp.int32), jnp.array(True))
        labels = jax.lax.while_loop(lambda state: state[1], merge, first)[0]
        return labels, jax.ops.segment_sum(traffic, labels, nodes)

    function = optimise(program)
    return lambda: function(inputs["from"], inputs["to"], inputs["traffic"])


def connected_components_cupy(inputs: Inputs, library: Eager) -> Call:
    # CuPy's csgraph.connected_components needs pylibcugraph, and numbers components differently.
    xp = library.np
    traffic = inputs["traffic"]

    def scatter_min(base: Array, indices: Array, updates: Array) -> Array:
        result = base.copy()
        xp.minimum.at(result, indices, updates)
        return result

    def call() -> State:
        labels = xp.arange(traffic.shape[0], dtype=xp.int32)
        changed = True
        while changed:
            labels, changed = merge_trees(xp, scatter_min, labels, inputs["from"], inputs["to"])
        totals = xp.zeros_like(traffic)
        xp.add.at(totals, labels, traffic)
        return labels, totals

    return call


TWINS = {
    "american_put": Twins(
        1e-10,
        eager=american_put_torch,
        compile=american_put_torch,
        jax=american_put_jax,
        cupy=american_put_cupy,
    ),
    "credit_shortfall": Twins(
        1e-4,
        eager=credit_shortfall_torch,
        compile=credit_shortfall_torch,
        jax=credit_shortfall_jax,
        cupy=credit_shortfall_cupy,
    ),
    "garch_gradient": Twins(
        1e-4,
        eager=garch_gradient_torch,
        compile=garch_gradient_torch,
        jax=garch_gradient_jax,
    ),
    "page_rank": Twins(
        1e-4,
        eager=page_rank_torch,
        compile=page_rank_torch,
        jax=page_rank_jax,
        cupy=page_rank_cupy,
    ),
    "connected_components": Twins(
        1e-12,  # the results are integers
        eager=connected_components_torch,
        compile=connected_components_torch,
        jax=connected_components_jax,
        cupy=connected_components_cupy,
    ),
}
