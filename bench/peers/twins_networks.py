"""The twins of bench/twins/networks.cc."""

import math

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

BLOCK = ("x", "filters", "gain", "shift", "up", "bias", "gamma", "down")
NEIGHBOURS = 15
HALVINGS = 24
RATE = 0.025


def convnext_block_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def block(*leaves: Array) -> Array:
        x, filters, gain, shift, up, bias, gamma, down = leaves
        width = x.shape[-1]
        mixed = functional.conv2d(x.permute(0, 3, 1, 2), filters, padding=3, groups=width)
        normed = functional.layer_norm(mixed.permute(0, 2, 3, 1), (width,), gain, shift)
        hidden = functional.gelu(functional.linear(normed, up.T, bias))
        energy = torch.linalg.vector_norm(hidden, dim=(1, 2), keepdim=True)
        response = energy / (energy.mean(-1, keepdim=True) + 1e-6)
        return x + (gamma * (hidden * response) + hidden) @ down

    function = optimise(block)
    leaves = [inputs[name].detach().requires_grad_() for name in BLOCK]

    def call() -> State:
        with torch.enable_grad():
            y = function(*leaves)
            return (*torch.autograd.grad(y, leaves, inputs["upstream"]), y.detach())

    return call


def convnext_block_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def block(*leaves: Array) -> Array:
        x, filters, gain, shift, up, bias, gamma, down = leaves
        mixed = jax.lax.conv_general_dilated(
            x,
            filters,
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "OIHW", "NHWC"),
            feature_group_count=x.shape[-1],
        )
        normed = jax.nn.standardize(mixed, epsilon=1e-5) * gain + shift
        hidden = jax.nn.gelu(normed @ up + bias, approximate=False)
        energy = jnp.sqrt(jnp.square(hidden).sum((1, 2), keepdims=True))
        response = energy / (energy.mean(-1, keepdims=True) + 1e-6)
        return x + (gamma * (hidden * response) + hidden) @ down

    def both_ways(upstream: Array, *leaves: Array) -> State:
        y, backward = jax.vjp(block, *leaves)
        return (*backward(upstream), y)

    function = optimise(both_ways)
    return lambda: function(inputs["upstream"], *(inputs[name] for name in BLOCK))


def lstm_tagger_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    table = inputs["table"]
    width = inputs["recurrent"].shape[-1]
    lstm = torch.nn.LSTM(table.shape[1], width, bidirectional=True, device=table.device)
    weights = {}
    for side, suffix in enumerate(("l0", "l0_reverse")):
        weights[f"weight_ih_{suffix}"] = inputs["entry"][side]
        weights[f"weight_hh_{suffix}"] = inputs["recurrent"][side]
        weights[f"bias_ih_{suffix}"] = inputs["bias"][side]
        weights[f"bias_hh_{suffix}"] = torch.zeros_like(inputs["bias"][side])
    lstm.load_state_dict(weights)
    lstm.requires_grad_(False).eval().flatten_parameters()

    def classify(both: Array, head: Array) -> State:
        return ((both @ head).log_softmax(-1),)

    # torch.compile leaves nn.LSTM to cuDNN, so only the head is compiled.
    function = optimise(classify)
    embed = torch.nn.functional.embedding
    return lambda: function(lstm(embed(inputs["tokens"], table))[0], inputs["head"])


def lstm_tagger_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def tag(given: Inputs) -> State:
        x = given["table"][given["tokens"]]

        def read(side: int) -> Array:
            recurrent = given["recurrent"][side].T

            def step(state: State, driven: Array) -> tuple[State, Array]:
                enter, keep, new, show = jnp.split(driven + state[0] @ recurrent, 4, -1)
                cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(new)
                hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
                return (hidden, cell), hidden

            driven = x @ given["entry"][side].T + given["bias"][side]
            start = jnp.zeros((x.shape[1], recurrent.shape[0]), x.dtype)
            return jax.lax.scan(step, (start, start), driven, reverse=side == 1)[1]

        return (jax.nn.log_softmax(jnp.concatenate([read(0), read(1)], -1) @ given["head"]),)

    function = optimise(tag)
    return lambda: function(inputs)


def lstm_tagger_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    special = library.scipy("special")

    def call() -> State:
        length, batch = inputs["tokens"].shape
        width = inputs["recurrent"].shape[-1]
        x = inputs["table"][inputs["tokens"].ravel()]
        both = xp.empty((length, batch, 2, width), x.dtype)
        for side, times in enumerate((range(length), range(length - 1, -1, -1))):
            driven = (x @ inputs["entry"][side].T + inputs["bias"][side]).reshape(length, batch, -1)
            recurrent = inputs["recurrent"][side].T
            hidden = cell = xp.zeros((batch, width), x.dtype)
            for time in times:
                gates = (driven[time] + hidden @ recurrent).reshape(batch, 4, width)
                opened = special.expit(gates)
                cell = opened[:, 1] * cell + opened[:, 0] * xp.tanh(gates[:, 2])
                hidden = xp.multiply(opened[:, 3], xp.tanh(cell), out=both[time, :, side])
        logits = both.reshape(length * batch, -1) @ inputs["head"]
        return (special.log_softmax(logits, axis=-1).reshape(length, batch, -1),)

    return call


def halve(xp: Array, gaps: Array, low: Array, high: Array) -> State:
    middle = (low + high) / 2
    wide = xp.exp(-gaps / middle).sum(1)[:, None] > math.log2(NEIGHBOURS)
    return xp.where(wide, low, middle), xp.where(wide, middle, high)


def umap_memberships_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def search(points: Array) -> State:
        distances = torch.cdist(points, points).topk(NEIGHBOURS + 1, largest=False).values
        return distances[:, 1:2], distances[:, 1:] - distances[:, 1:2]

    def step(gaps: Array, low: Array, high: Array) -> State:
        return halve(torch, gaps, low, high)

    nearest, narrow = optimise(search), optimise(step)

    def call() -> State:
        rho, gaps = nearest(inputs["points"])
        high = gaps.amax(1, keepdim=True)
        low = torch.zeros_like(high)
        for _ in range(HALVINGS):
            low, high = narrow(gaps, low, high)
        return rho, high, torch.exp(-gaps / high)

    return call


def umap_memberships_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def memberships(points: Array) -> State:
        norms = jnp.square(points).sum(1, keepdims=True)
        squares = norms + norms.T - 2 * jnp.matmul(points, points.T, precision="highest")
        distances = jnp.sqrt(-jax.lax.top_k(-squares, NEIGHBOURS + 1)[0][:, 1:])
        rho = distances[:, :1]
        gaps = distances - rho
        start = (jnp.zeros_like(rho), gaps.max(1, keepdims=True))
        sigma = jax.lax.fori_loop(0, HALVINGS, lambda _, ends: halve(jnp, gaps, *ends), start)[1]
        return rho, sigma, jnp.exp(-gaps / sigma)

    function = optimise(memberships)
    return lambda: function(inputs["points"])


def umap_memberships_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        points = inputs["points"]
        norms = xp.square(points).sum(1, keepdims=True)
        squares = (-2 * points) @ points.T
        squares += norms.T  # a row's own norm does not change its order, so it is added later
        squares.partition(NEIGHBOURS, axis=1)
        distances = xp.sqrt(xp.sort(squares[:, : NEIGHBOURS + 1], axis=1)[:, 1:] + norms)
        rho = distances[:, :1]
        gaps = distances - rho
        low, high = xp.zeros_like(rho), gaps.max(1, keepdims=True)
        for _ in range(HALVINGS):
            low, high = halve(xp, gaps, low, high)
        return rho, high, xp.exp(-gaps / high)

    return call


def skip_gram_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    signs = torch.tensor([1.0] + [-1.0] * 5, device=inputs["source"].device)

    def step(source: Array, target: Array, centres: Array, contexts: Array) -> Array:
        centre, context = source[centres][:, None], target[contexts]
        margin = signs * (centre * context).sum(-1)
        pull = (RATE * signs * torch.sigmoid(-margin))[..., None]
        source.index_add_(0, centres, (pull * context).sum(1))
        target.index_add_(0, contexts.flatten(), (pull * centre).flatten(0, 1))
        return torch.nn.functional.softplus(-margin).mean()

    function = optimise(step)

    def call() -> State:
        source, target = inputs["source"].clone(), inputs["target"].clone()
        batches = zip(inputs["centres"], inputs["contexts"], strict=True)
        losses = [function(source, target, *batch) for batch in batches]
        return source, target, torch.stack(losses)

    return call


def skip_gram_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def step(tables: State, batch: State) -> tuple[State, Array]:
        (source, target), (centres, contexts) = tables, batch
        signs = jnp.array([1.0] + [-1.0] * 5, source.dtype)
        centre, context = source[centres][:, None], target[contexts]
        margin = signs * (centre * context).sum(-1)
        pull = (RATE * signs * jax.nn.sigmoid(-margin))[..., None]
        source = source.at[centres].add((pull * context).sum(1))
        target = target.at[contexts].add(pull * centre)
        return (source, target), jax.nn.softplus(-margin).mean()

    def train(given: Inputs) -> State:
        batches = (given["centres"], given["contexts"])
        tables, losses = jax.lax.scan(step, (given["source"], given["target"]), batches)
        return (*tables, losses)

    function = optimise(train)
    return lambda: function(inputs)


def skip_gram_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    special = library.scipy("special")
    signs = xp.asarray([1.0] + [-1.0] * 5, dtype=xp.float32)

    def call() -> State:
        source, target = inputs["source"].copy(), inputs["target"].copy()
        losses = []
        for centres, contexts in zip(inputs["centres"], inputs["contexts"], strict=True):
            centre, context = source[centres][:, None], target[contexts]
            margin = signs * (context @ centre.transpose(0, 2, 1))[..., 0]
            pull = (RATE * signs * special.expit(-margin))[..., None]
            xp.add.at(source, centres, (pull.transpose(0, 2, 1) @ context)[:, 0])
            xp.add.at(target, contexts, pull * centre)
            losses.append(xp.logaddexp(-margin, 0).mean())
        return source, target, xp.stack(losses)

    return call


def hook(xp: Array, ids: Array, best: Array, start: Array, end: Array) -> Array:
    """Gives each tree's parent. Of two trees that choose each other, the lower is the root."""
    edges = start.shape[0]
    edge = best.clip(0, edges - 1)
    other = xp.where(best < edges, start[edge] + end[edge] - ids, ids)
    return xp.where((other[other] == ids) & (ids < other), ids, other)


def spanning_forest_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    ids, weights = inputs["ids"], inputs["weights"]
    edges = weights.shape[0]

    def choose(labels: Array, tails: Array, heads: Array) -> State:
        start, end = labels[tails], labels[heads]
        ranks = torch.arange(edges, dtype=ids.dtype, device=ids.device)
        offer = torch.where(start != end, ranks, edges)
        best = torch.full_like(ids, edges).scatter_reduce_(0, start.long(), offer, "amin")
        best.scatter_reduce_(0, end.long(), offer, "amin")
        return best, hook(torch, ids, best, start, end), (best < edges).any()

    function = optimise(choose)

    def call() -> State:
        order = weights.argsort(stable=True)
        tails, heads = inputs["tails"][order], inputs["heads"][order]
        chosen = torch.zeros(edges + 1, dtype=torch.bool, device=ids.device)
        labels, going = ids.clone(), True
        while going:
            best, parent, going = function(labels, tails, heads)
            chosen[best] = True
            while not torch.equal(above := parent[parent], parent):
                parent = above
            labels = parent[labels]
        forest = torch.empty_like(chosen[:edges])
        forest[order] = chosen[:edges]
        return forest, torch.where(forest, weights, 0).sum(), labels

    return call


def spanning_forest_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def span(given: Inputs) -> State:
        ids, weights = given["ids"], given["weights"]
        edges = weights.shape[0]
        order = jnp.argsort(weights)
        tails, heads = given["tails"][order], given["heads"][order]

        def merge(state: State) -> State:
            labels, chosen, _ = state
            start, end = labels[tails], labels[heads]
            offer = jnp.where(start != end, jnp.arange(edges, dtype=ids.dtype), edges)
            best = jnp.full_like(ids, edges).at[start].min(offer).at[end].min(offer)
            parent = hook(jnp, ids, best, start, end)
            roots = jax.lax.while_loop(lambda up: (up[up] != up).any(), lambda up: up[up], parent)
            return roots[labels], chosen.at[best].set(True, mode="drop"), (best < edges).any()

        first: State = (ids, jnp.zeros(edges, bool), jnp.array(True))
        labels, chosen, _ = jax.lax.while_loop(lambda state: state[2], merge, first)
        forest = jnp.zeros(edges, bool).at[order].set(chosen, unique_indices=True)
        return forest, jnp.where(forest, weights, 0).sum(), labels

    function = optimise(span)
    return lambda: function(inputs)


def spanning_forest_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    ids, weights = inputs["ids"], inputs["weights"]
    edges = weights.shape[0]

    def call() -> State:
        order = xp.argsort(weights)
        tails, heads = inputs["tails"][order], inputs["heads"][order]
        ranks = xp.arange(edges, dtype=ids.dtype)
        chosen = xp.zeros(edges + 1, dtype=bool)
        labels = ids
        while True:
            start, end = labels[tails], labels[heads]
            crossing = xp.flatnonzero(start != end)
            if crossing.size == 0:
                break
            best, offer = xp.full_like(ids, edges), ranks[crossing]
            xp.minimum.at(best, start[crossing], offer)
            xp.minimum.at(best, end[crossing], offer)
            chosen[best] = True
            parent = hook(xp, ids, best, start, end)
            while ((above := parent[parent]) != parent).any():
                parent = above
            labels = parent[labels]
        forest = xp.empty(edges, dtype=bool)
        forest[order] = chosen[:edges]
        return forest, xp.where(forest, weights, 0).sum(), labels

    return call


TWINS = {
    # cuDNN may use TF32, here and in the LSTM.
    "convnext_block": Twins(
        2e-3, eager=convnext_block_torch, compile=convnext_block_torch, jax=convnext_block_jax
    ),
    "lstm_tagger": Twins(
        2e-3,
        eager=lstm_tagger_torch,
        compile=lstm_tagger_torch,
        jax=lstm_tagger_jax,
        cupy=lstm_tagger_cupy,
    ),
    "umap_memberships": Twins(
        1e-4,
        eager=umap_memberships_torch,
        compile=umap_memberships_torch,
        jax=umap_memberships_jax,
        cupy=umap_memberships_cupy,
    ),
    "skip_gram": Twins(
        1e-4,
        eager=skip_gram_torch,
        compile=skip_gram_torch,
        jax=skip_gram_jax,
        cupy=skip_gram_cupy,
    ),
    "spanning_forest": Twins(
        1e-10,
        eager=spanning_forest_torch,
        compile=spanning_forest_torch,
        jax=spanning_forest_jax,
        cupy=spanning_forest_cupy,
    ),
}
