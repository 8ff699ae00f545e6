"""The twins of bench/twins/learning.cc."""

import math

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

TREE_NODES = 64
LEVELS = 255
EM_STEPS = 10
NEWTON_STEPS = 5
HALF_LOG_TAU = 0.5 * math.log(math.tau)


def arguments(inputs: Inputs, names: str) -> State:
    return tuple(inputs[name] for name in names.split())


def split_gains(g_left: Array, h_left: Array) -> State:
    """Each split's gain and each node's leaf value, from sums of [nodes, levels, features]."""
    g, h = g_left[:, -1:], h_left[:, -1:]
    gain = g_left**2 / (h_left + 1) + (g - g_left) ** 2 / (h - h_left + 1) - g**2 / (h + 1)
    return gain, (-g / (h + 1))[:, 0, 0]


def boosting_splits_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def splits(binned: Array, label: Array, margin: Array, node: Array) -> State:
        p = torch.sigmoid(margin)
        cell = node.long()[:, None] * LEVELS + binned

        def left_sums(values: Array) -> Array:
            table = values.new_zeros(TREE_NODES * LEVELS, binned.shape[1])
            table.scatter_add_(0, cell, values[:, None].expand_as(cell))
            return table.view(TREE_NODES, LEVELS, -1).cumsum(1)

        gain, leaf = split_gains(left_sums(p - label.float()), left_sums(p * (1 - p)))
        return gain.amax(1), leaf

    function = optimise(splits)
    return lambda: function(*arguments(inputs, "binned label margin node"))


def boosting_splits_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def splits(binned: Array, label: Array, margin: Array, node: Array) -> State:
        p = jax.nn.sigmoid(margin)
        features = binned.shape[1]
        cell = node[:, None], binned.astype(jnp.int32), jnp.arange(features)
        pair = jnp.stack([p - label, p * (1 - p)], 1)
        left = jnp.zeros((TREE_NODES, LEVELS, features, 2)).at[cell].add(pair[:, None]).cumsum(1)
        gain, leaf = split_gains(left[..., 0], left[..., 1])
        return gain.max(1), leaf

    function = optimise(splits)
    return lambda: function(*arguments(inputs, "binned label margin node"))


def boosting_splits_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, special = library.np, library.scipy("special")
    binned, label, margin, node = arguments(inputs, "binned label margin node")
    features = binned.shape[1]

    def splits() -> State:
        p = special.expit(margin)
        cell = (node[:, None] * LEVELS + binned) * features + xp.arange(features, dtype=xp.int32)

        def left_sums(values: Array) -> Array:
            table = xp.zeros(TREE_NODES * LEVELS * features, xp.float32)
            xp.add.at(table, cell, values[:, None])
            return table.reshape(TREE_NODES, LEVELS, features).cumsum(1)

        gain, leaf = split_gains(left_sums(p - label), left_sums(p * (1 - p)))
        return gain.max(1), leaf

    return splits


def crf_gradient_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def advance(alpha: Array, transitions: Array, word: Array, live: Array) -> Array:
        following = torch.logsumexp(alpha[:, :, None] + transitions, 1) + word
        return torch.where(live[:, None], following, alpha)

    def gold_score(emissions: Array, transitions: Array, tags: Array, live: Array) -> Array:
        emitted = emissions.gather(2, tags[:, :, None])[:, :, 0]
        # The gradient of gather is a plain scatter, while that of indexing sorts.
        pairs = tags[:-1] * transitions.shape[1] + tags[1:]
        moved = transitions.flatten().gather(0, pairs.flatten()).view_as(pairs)
        return (emitted * live).sum(0) + (moved * live[1:]).sum(0)

    step, gold = optimise(advance), optimise(gold_score)
    tags, lengths = arguments(inputs, "tags lengths")

    def gradient() -> State:
        emissions = inputs["emissions"].detach().requires_grad_()
        transitions = inputs["transitions"].detach().requires_grad_()
        live = torch.arange(len(tags), device=tags.device)[:, None] < lengths
        with torch.enable_grad():
            alpha, *words = emissions.unbind()
            for word, is_live in zip(words, live[1:], strict=True):
                alpha = step(alpha, transitions, word, is_live)
            loss = (alpha.logsumexp(1) - gold(emissions, transitions, tags, live)).mean()
        return (loss.detach(), *torch.autograd.grad(loss, (emissions, transitions)))

    return gradient


def crf_gradient_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def loss(emissions: Array, transitions: Array, tags: Array, lengths: Array) -> Array:
        live = jnp.arange(len(tags))[:, None] < lengths
        emitted = jnp.take_along_axis(emissions, tags[:, :, None], 2)[:, :, 0]
        gold = (emitted * live).sum(0) + (transitions[tags[:-1], tags[1:]] * live[1:]).sum(0)

        def advance(alpha: Array, word: State) -> tuple[Array, None]:
            following = jax.nn.logsumexp(alpha[:, :, None] + transitions, 1) + word[0]
            return jnp.where(word[1][:, None], following, alpha), None

        last, _ = jax.lax.scan(advance, emissions[0], (emissions[1:], live[1:]))
        return (jax.nn.logsumexp(last, 1) - gold).mean()

    def gradient(*values: Array) -> State:
        value, slopes = jax.value_and_grad(loss, (0, 1))(*values)
        return (value, *slopes)

    function = optimise(gradient)
    return lambda: function(*arguments(inputs, "emissions transitions tags lengths"))


def graph_attention_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def layer(x: Array, weight: Array, attend: Array, source: Array, target: Array) -> State:
        h = (x @ weight).view(len(x), *attend.shape[1:])
        sent, received = (h * attend[0]).sum(2), (h * attend[1]).sum(2)
        score = functional.leaky_relu(sent[source] + received[target], 0.2)
        top = torch.full_like(sent, -1e30)
        top.scatter_reduce_(0, target[:, None].expand_as(score), score, "amax")
        e = (score - top[target]).exp()
        share = e / torch.zeros_like(sent).index_add_(0, target, e)[target]
        messages = h.index_select(0, source) * share[:, :, None]
        return (functional.elu(torch.zeros_like(h).index_add_(0, target, messages)).flatten(1),)

    function = optimise(layer)
    return lambda: function(*arguments(inputs, "x weight attend source target"))


def graph_attention_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def layer(x: Array, weight: Array, attend: Array, source: Array, target: Array) -> State:
        nodes = len(x)
        h = jnp.matmul(x, weight, precision="highest").reshape(nodes, *attend.shape[1:])
        raw = (h * attend[0]).sum(2)[source] + (h * attend[1]).sum(2)[target]
        score = jax.nn.leaky_relu(raw, 0.2)
        e = jnp.exp(score - jax.ops.segment_max(score, target, nodes)[target])
        share = e / jax.ops.segment_sum(e, target, nodes)[target]
        pooled = jax.ops.segment_sum(h[source] * share[:, :, None], target, nodes)
        return (jax.nn.elu(pooled).reshape(nodes, -1),)

    function = optimise(layer)
    return lambda: function(*arguments(inputs, "x weight attend source target"))


def graph_attention_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    x, weight, attend, source, target = arguments(inputs, "x weight attend source target")

    def layer() -> State:
        h = (x @ weight).reshape(len(x), *attend.shape[1:])
        sent, received = (h * attend[0]).sum(2), (h * attend[1]).sum(2)
        raw = sent[source] + received[target]
        score = xp.maximum(raw, 0.2 * raw)
        top, total, pooled = xp.full_like(sent, -1e30), xp.zeros_like(sent), xp.zeros_like(h)
        xp.maximum.at(top, target, score)
        e = xp.exp(score - top[target])
        xp.add.at(total, target, e)
        xp.add.at(pooled, target, h[source] * (e / total[target])[:, :, None])
        return (xp.where(pooled > 0, pooled, xp.expm1(pooled)).reshape(len(x), -1),)

    return layer


def maximise(x: Array, share: Array, identity: Array) -> State:
    """A mixture's weights, means and covariances, from each part's share of each point."""
    count = share.sum(1)
    means = share @ x / count[:, None]
    centred = x - means[:, None]
    moments = (centred * share[:, :, None]).swapaxes(1, 2) @ centred
    return count / len(x), means, moments / count[:, None, None] + 1e-6 * identity


def log_joint(x: Array, means: Array, whiten: Array, prior: Array) -> Array:
    z = (x - means[:, None]) @ whiten.swapaxes(1, 2)
    return (prior - x.shape[1] * HALF_LOG_TAU)[:, None] - 0.5 * (z * z).sum(2)


def mixture_em_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def improve(x: Array, identity: Array, weights: Array, means: Array, spread: Array) -> State:
        lower = torch.linalg.cholesky_ex(spread).L  # which does not wait for the device
        whiten = torch.linalg.solve_triangular(lower, identity, upper=False)
        joint = log_joint(x, means, whiten, weights.log() - lower.diagonal(0, 1, 2).log().sum(1))
        evidence = joint.logsumexp(0)
        return (*maximise(x, (joint - evidence).exp(), identity), evidence.mean())

    step = optimise(improve)
    x, start = arguments(inputs, "x start")
    parts, dims = start.shape

    def fit() -> State:
        identity = torch.eye(dims, device=x.device)
        state: State = (x.new_full((parts,), 1 / parts), start, identity.repeat(parts, 1, 1))
        for _ in range(EM_STEPS):
            state = step(x, identity, *state[:3])
        return state

    return fit


def mixture_em_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def fit(x: Array, start: Array) -> State:
        parts, dims = start.shape
        identity = jnp.tile(jnp.eye(dims), (parts, 1, 1))

        def step(_: Array, state: State) -> State:
            lower = jnp.linalg.cholesky(state[2])
            whiten = jax.scipy.linalg.solve_triangular(lower, identity, lower=True)
            prior = jnp.log(state[0]) - jnp.log(lower.diagonal(0, 1, 2)).sum(1)
            joint = log_joint(x, state[1], whiten, prior)
            evidence = jax.nn.logsumexp(joint, 0)
            return (*maximise(x, jnp.exp(joint - evidence), identity), evidence.mean())

        state = (jnp.ones(parts) / parts, start, identity, jnp.zeros(()))
        with jax.default_matmul_precision("highest"):
            return tuple(jax.lax.fori_loop(0, EM_STEPS, step, state))

    function = optimise(fit)
    return lambda: function(*arguments(inputs, "x start"))


def mixture_em_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, special = library.np, library.scipy("special")
    x, start = arguments(inputs, "x start")
    parts, dims = start.shape

    def fit() -> State:
        identity = xp.eye(dims, dtype=x.dtype)
        state: State = (xp.full(parts, 1 / parts, x.dtype), start, xp.tile(identity, (parts, 1, 1)))
        for _ in range(EM_STEPS):
            lower = xp.linalg.cholesky(state[2])
            prior = xp.log(state[0]) - xp.log(lower.diagonal(0, 1, 2)).sum(1)
            joint = log_joint(x, state[1], xp.linalg.inv(lower), prior)
            evidence = special.logsumexp(joint, axis=0)
            state = (*maximise(x, xp.exp(joint - evidence), identity), evidence.mean())
        return state

    return fit


def cox_regression_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def arrange(x: Array, days: Array, died: Array) -> State:
        key, order = torch.sort(-days)
        first, last = torch.searchsorted(key, key), torch.searchsorted(key, key, right=True) - 1
        return x[:, order], died[order].double(), first, last

    def newton(beta: Array, x: Array, died: Array, first: Array, last: Array) -> State:
        risk = (beta @ x).exp()
        at_risk = risk.cumsum(0)[last]
        centre = (x * risk).cumsum(1)[:, last] / at_risk
        expected = risk * (died / at_risk).flip(0).cumsum(0).flip(0)[first]
        information = (x * expected) @ x.T - (centre * died) @ centre.T
        covariance = torch.linalg.inv_ex(information).inverse  # which does not wait for the device
        return beta + covariance @ (x @ (died - expected)), covariance.diagonal().sqrt()

    prepare, step = optimise(arrange), optimise(newton)

    def fit() -> State:
        cohort = prepare(*arguments(inputs, "x days died"))
        state: State = (inputs["x"].new_zeros(len(inputs["x"])),)
        for _ in range(NEWTON_STEPS):
            state = step(state[0], *cohort)
        return state

    return fit


def cox_cohort(xp: Array, x: Array, days: Array, died: Array) -> State:
    """The people with the longest times first, and the ends of each one's run of ties."""
    order = xp.argsort(-days)
    key = -days[order]
    first, last = xp.searchsorted(key, key), xp.searchsorted(key, key, side="right") - 1
    return x[:, order], died[order].astype(x.dtype), first, last


def cox_newton(xp: Array, beta: Array, cohort: State) -> State:
    x, died, first, last = cohort
    risk = xp.exp(beta @ x)
    at_risk = risk.cumsum()[last]
    centre = (x * risk).cumsum(1)[:, last] / at_risk
    expected = risk * (died / at_risk)[::-1].cumsum()[::-1][first]
    covariance = xp.linalg.inv((x * expected) @ x.T - (centre * died) @ centre.T)
    return beta + covariance @ (x @ (died - expected)), xp.sqrt(covariance.diagonal())


def cox_regression_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def fit(x: Array, days: Array, died: Array) -> State:
        cohort = cox_cohort(jnp, x, days, died)

        def step(_: Array, state: State) -> State:
            return cox_newton(jnp, state[0], cohort)

        zeros = jnp.zeros(len(x), x.dtype)
        return tuple(jax.lax.fori_loop(0, NEWTON_STEPS, step, (zeros, zeros)))

    function = optimise(fit)
    return lambda: function(*arguments(inputs, "x days died"))


def cox_regression_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def fit() -> State:
        cohort = cox_cohort(xp, *arguments(inputs, "x days died"))
        state: State = (xp.zeros(len(inputs["x"])),)
        for _ in range(NEWTON_STEPS):
            state = cox_newton(xp, state[0], cohort)
        return state

    return fit


TWINS = {
    "boosting_splits": Twins(
        1e-4,
        eager=boosting_splits_torch,
        compile=boosting_splits_torch,
        jax=boosting_splits_jax,
        cupy=boosting_splits_cupy,
    ),
    # Log-probabilities reach 500, where f32 resolves 3e-5, and that error compounds over the words.
    "crf_gradient": Twins(
        5e-4, eager=crf_gradient_torch, compile=crf_gradient_torch, jax=crf_gradient_jax
    ),
    "graph_attention": Twins(
        1e-4,
        eager=graph_attention_torch,
        compile=graph_attention_torch,
        jax=graph_attention_jax,
        cupy=graph_attention_cupy,
    ),
    "mixture_em": Twins(
        1e-4,
        eager=mixture_em_torch,
        compile=mixture_em_torch,
        jax=mixture_em_jax,
        cupy=mixture_em_cupy,
    ),
    "cox_regression": Twins(
        1e-10,
        eager=cox_regression_torch,
        compile=cox_regression_torch,
        jax=cox_regression_jax,
        cupy=cox_regression_cupy,
    ),
}
