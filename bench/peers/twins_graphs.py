"""The twins of bench/twins/graphs.cc."""

import math

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

LEVELS = 8
ALS_INPUTS = ("factors", "seen", "plays")
SCAN_INPUTS = ("x", "gate", "raw_step", "b", "c", "log_rate", "kernel", "skip")
EXPERT_INPUTS = ("x", "logits", "w_gate", "w_up", "w_down")


def visit(xp: Array, reached: Array, paths: Array, depth: Array, level: Array) -> State:
    frontier = xp.where(depth < 0, reached, 0)
    return frontier, paths + frontier, xp.where(frontier > 0, level, depth)


def share_out(xp: Array, dependency: Array, paths: Array, depth: Array, level: Array) -> Array:
    return xp.where(depth == level, (1 + dependency) / paths.clip(1, None), 0)


def betweenness_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    sources = inputs["sources"]
    nodes = len(inputs["offsets"]) - 1
    graph = torch.sparse_csr_tensor(
        inputs["offsets"], inputs["columns"], inputs["values"], (nodes, nodes)
    )
    # Levels are tensors, so that each step compiles once.
    levels = torch.arange(LEVELS + 1, dtype=torch.int32, device=sources.device).unbind()

    def start() -> State:
        is_source = torch.arange(nodes, device=sources.device)[:, None] == sources
        return is_source.float(), is_source.int() - 1

    def forward(reached: Array, paths: Array, depth: Array, level: Array) -> State:
        return visit(torch, reached, paths, depth, level)

    def share(dependency: Array, paths: Array, depth: Array, level: Array) -> Array:
        return share_out(torch, dependency, paths, depth, level)

    def collect(owed: Array, dependency: Array, paths: Array, depth: Array, level: Array) -> Array:
        return torch.where(depth == level - 1, paths * owed, dependency)

    def finish(dependency: Array, depth: Array) -> State:
        return dependency.sum(1), torch.where(depth > 0, 1 / depth, 0).sum(0)

    # torch.compile takes no sparse tensors, so the products stay outside.
    begin, expand, split, merge, end = map(optimise, (start, forward, share, collect, finish))

    def call() -> State:
        paths, depth = begin()
        frontier = paths
        for level in levels[1:]:
            frontier, paths, depth = expand(graph @ frontier, paths, depth, level)
        dependency = torch.zeros_like(paths)
        for level in levels[:1:-1]:
            owed = graph @ split(dependency, paths, depth, level)
            dependency = merge(owed, dependency, paths, depth, level)
        return tuple(end(dependency, depth))

    return call


def betweenness_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    nodes = len(inputs["offsets"]) - 1
    edge_rows = jnp.repeat(jnp.arange(nodes), jnp.diff(inputs["offsets"]))

    def program(rows: Array, columns: Array, values: Array, sources: Array) -> State:
        def spread(x: Array) -> Array:
            terms = values[:, None] * x[columns]
            return jax.ops.segment_sum(terms, rows, nodes, indices_are_sorted=True)

        def forward(level: Array, state: State) -> State:
            return visit(jnp, spread(state[0]), state[1], state[2], level)

        is_source = jnp.arange(nodes)[:, None] == sources
        first = is_source.astype(jnp.float32)
        start = (first, first, is_source.astype(jnp.int32) - 1)
        _, paths, depth = jax.lax.fori_loop(1, LEVELS + 1, forward, start)

        def backward(done: Array, dependency: Array) -> Array:
            owed = spread(share_out(jnp, dependency, paths, depth, LEVELS - done))
            return jnp.where(depth == LEVELS - done - 1, paths * owed, dependency)

        dependency = jax.lax.fori_loop(0, LEVELS - 1, backward, jnp.zeros_like(paths))
        return dependency.sum(1), jnp.where(depth > 0, 1 / depth, 0).sum(0)

    function = optimise(program)
    return lambda: function(edge_rows, inputs["columns"], inputs["values"], inputs["sources"])


def betweenness_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    nodes = len(inputs["offsets"]) - 1
    graph = library.scipy("sparse").csr_matrix(
        (inputs["values"], inputs["columns"], inputs["offsets"]), shape=(nodes, nodes)
    )

    def call() -> State:
        is_source = xp.arange(nodes)[:, None] == inputs["sources"]
        frontier = paths = is_source.astype(xp.float32)
        depth = is_source.astype(xp.int32) - 1
        for level in range(1, LEVELS + 1):
            frontier, paths, depth = visit(xp, graph @ frontier, paths, depth, level)
        dependency = xp.zeros_like(paths)
        for level in range(LEVELS, 1, -1):
            owed = graph @ share_out(xp, dependency, paths, depth, level)
            dependency = xp.where(depth == level - 1, paths * owed, dependency)
        nearness = xp.where(depth > 0, 1 / xp.maximum(depth, 1).astype(xp.float32), 0)
        # NumPy adds a long column one term at a time, which loses digits in f32.
        return dependency.sum(1), nearness.sum(0, dtype=xp.float64).astype(xp.float32)

    return call


def corner_terms(xp: Array, corners: Array) -> Array:
    ahead = xp.roll(corners, -1, 1) - corners
    behind = xp.roll(corners, 1, 1) - corners
    normal = xp.cross(ahead, behind, axis=-1)
    twice_area = xp.linalg.norm(normal, axis=-1, keepdims=True)
    dot = (ahead * behind).sum(-1)[..., None]
    cotangent = dot / twice_area
    pull = xp.roll(cotangent, 1, 1) * ahead + xp.roll(cotangent, -1, 1) * behind
    terms = (normal, pull, twice_area / 6, xp.arctan2(twice_area, dot))
    return xp.concatenate(terms, -1).reshape(-1, 8)


def curvatures(xp: Array, totals: Array) -> State:
    unit = totals[:, :3] / xp.linalg.norm(totals[:, :3], axis=-1, keepdims=True)
    area = totals[:, 6]
    return unit, -(totals[:, 3:6] * unit).sum(1) / (4 * area), (math.tau - totals[:, 7]) / area


def mesh_curvature_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def program(vertices: Array, faces: Array) -> State:
        totals = vertices.new_zeros(len(vertices), 8)
        totals.index_add_(0, faces.flatten(), corner_terms(torch, vertices[faces]))
        return curvatures(torch, totals)

    function = optimise(program)
    return lambda: function(inputs["vertices"], inputs["faces"])


def mesh_curvature_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def program(vertices: Array, faces: Array) -> State:
        terms = corner_terms(jnp, vertices[faces])
        return curvatures(jnp, jax.ops.segment_sum(terms, faces.ravel(), len(vertices)))

    function = optimise(program)
    return lambda: function(inputs["vertices"], inputs["faces"])


def mesh_curvature_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    vertices, faces = inputs["vertices"], inputs["faces"]

    def call() -> State:
        totals = xp.zeros((len(vertices), 8), xp.float32)
        xp.add.at(totals, faces.ravel(), corner_terms(xp, vertices[faces]))
        return curvatures(xp, totals)

    return call


def normal_equations(xp: Array, factors: Array, seen: Array, plays: Array, eye: Array) -> State:
    extra = 40 * xp.log1p(plays)
    confidence = xp.where(plays > 0, 1 + extra, 0)
    rows = factors[seen]
    shared = factors.T @ factors + 0.1 * eye
    system = shared + (rows * extra[..., None]).swapaxes(1, 2) @ rows
    return system, rows.swapaxes(1, 2) @ confidence[..., None], rows, confidence


def with_errors(tastes: Array, rows: Array, confidence: Array) -> State:
    return tastes[..., 0], (confidence * (1 - (rows @ tastes)[..., 0]) ** 2).sum(1)


def implicit_als_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def program(factors: Array, seen: Array, plays: Array) -> State:
        eye = torch.eye(factors.shape[1], device=factors.device)
        system, target, rows, confidence = normal_equations(torch, factors, seen, plays, eye)
        lower = torch.linalg.cholesky_ex(system).L
        return with_errors(torch.cholesky_solve(target, lower), rows, confidence)

    function = optimise(program)
    return lambda: function(*(inputs[name] for name in ALS_INPUTS))


def implicit_als_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import cho_solve

    def program(factors: Array, seen: Array, plays: Array) -> State:
        # JAX alone would multiply in TF32.
        with jax.default_matmul_precision("highest"):
            eye = jnp.eye(factors.shape[1], dtype=factors.dtype)
            system, target, rows, confidence = normal_equations(jnp, factors, seen, plays, eye)
            lower = jax.lax.linalg.cholesky(system, symmetrize_input=False)
            return with_errors(cho_solve((lower, True), target), rows, confidence)

    function = optimise(program)
    return lambda: function(*(inputs[name] for name in ALS_INPUTS))


def implicit_als_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    factors, seen, plays = (inputs[name] for name in ALS_INPUTS)

    def call() -> State:
        eye = xp.eye(factors.shape[1], dtype=factors.dtype)
        system, target, rows, confidence = normal_equations(xp, factors, seen, plays, eye)
        return with_errors(xp.linalg.solve(system, target), rows, confidence)

    return call


def advance(xp: Array, h: Array, rate: Array, now: State) -> State:
    step, u, b, c = now
    h = xp.exp(step[..., None] * rate) * h + (step * u)[..., None] * b[:, None]
    return h, (h * c[:, None]).sum(-1)


def causal_filter(xp: Array, x: Array, kernel: Array) -> Array:
    taps, length = kernel.shape[-1], x.shape[1]
    padded = xp.pad(x, ((0, 0), (taps - 1, 0), (0, 0)))
    mixed = padded[:, :length] * kernel[:, 0, 0]
    for tap in range(1, taps):
        mixed += padded[:, tap : tap + length] * kernel[:, 0, tap]
    return mixed


def selective_scan_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    x, gate, raw_step, b, c, log_rate, kernel, skip = (inputs[name] for name in SCAN_INPUTS)
    batch, length, channels = x.shape

    def before() -> State:
        mixed = functional.conv1d(x.mT, kernel, padding=kernel.shape[-1] - 1, groups=channels)
        u = functional.silu(mixed[..., :length].mT).contiguous()
        return functional.softplus(raw_step), u, -log_rate.exp()

    def one_step(h: Array, rate: Array, now: State) -> State:
        return advance(torch, h, rate, now)

    def after(y: Array, u: Array) -> Array:
        return (y + u * skip) * functional.silu(gate)

    prepare, update, finish = map(optimise, (before, one_step, after))

    def call() -> State:
        step, u, rate = prepare()
        h = x.new_zeros(batch, *rate.shape)
        outputs = []
        for now in zip(*(part.unbind(1) for part in (step, u, b, c)), strict=True):
            h, y = update(h, rate, now)
            outputs.append(y)
        return finish(torch.stack(outputs, 1), u), h

    return call


def selective_scan_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def program(*arrays: Array) -> State:
        x, gate, raw_step, b, c, log_rate, kernel, skip = arrays
        u = jax.nn.silu(causal_filter(jnp, x, kernel))
        rate = -jnp.exp(log_rate)

        def one_step(h: Array, now: State) -> tuple[Array, Array]:
            h, y = advance(jnp, h, rate, now)
            return h, y

        sequences = tuple(part.swapaxes(0, 1) for part in (jax.nn.softplus(raw_step), u, b, c))
        start = jnp.zeros((len(x), *rate.shape), x.dtype)
        h, y = jax.lax.scan(one_step, start, sequences, unroll=8)
        return (y.swapaxes(0, 1) + u * skip) * jax.nn.silu(gate), h

    function = optimise(program)
    return lambda: function(*(inputs[name] for name in SCAN_INPUTS))


def selective_scan_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    expit = library.scipy("special").expit
    x, gate, raw_step, b, c, log_rate, kernel, skip = (inputs[name] for name in SCAN_INPUTS)

    def call() -> State:
        mixed = causal_filter(xp, x, kernel)
        u, step, rate = mixed * expit(mixed), xp.logaddexp(raw_step, 0), -xp.exp(log_rate)
        h = xp.zeros((len(x), *rate.shape), x.dtype)
        y = xp.empty_like(x)
        for t in range(x.shape[1]):
            h, y[:, t] = advance(xp, h, rate, (step[:, t], u[:, t], b[:, t], c[:, t]))
        return (y + u * skip) * gate * expit(gate), h

    return call


def expert_gradients_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def loss(target: Array, x: Array, logits: Array, *weights: Array) -> Array:
        (tokens, width), experts = x.shape, logits.shape[1]
        capacity = 5 * tokens // (2 * experts) + 1
        w_gate, w_up, w_down = (w.bfloat16() for w in weights)
        best, chosen = logits.topk(2)
        choice = chosen.reshape(1, -1)
        # PyTorch scans the last axis much more quickly than the first.
        counts = (choice == torch.arange(experts, device=x.device)[:, None]).cumsum(1)
        place = counts.gather(0, choice).view(tokens, 2) - 1
        kept = (place < capacity)[..., None]
        slot = (chosen * capacity + place.clamp(max=capacity - 1)).flatten()
        sent = torch.where(kept, x.bfloat16()[:, None], 0).view(-1, width)
        queues = sent.new_zeros(experts * capacity, width).index_add(0, slot, sent)
        queues = queues.view(experts, capacity, width)
        answers = (functional.silu(queues @ w_gate) * (queues @ w_up)) @ w_down
        returned = answers.view(-1, width).index_select(0, slot).view(tokens, 2, width)
        y = (torch.where(kept, best.softmax(-1)[..., None], 0) * returned).sum(1)
        balance = experts * (counts[:, -1] / (2 * tokens) * logits.softmax(-1).mean(0)).sum()
        return functional.mse_loss(y, target) + 0.01 * balance

    function = optimise(loss)
    leaves = [inputs[name].detach().requires_grad_() for name in EXPERT_INPUTS]

    def call() -> State:
        with torch.enable_grad():
            value = function(inputs["target"], *leaves)
            return (*torch.autograd.grad(value, leaves), value.detach())

    return call


def expert_gradients_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def loss(leaves: State, target: Array) -> Array:
        x, logits, *weights = leaves
        (tokens, width), experts = x.shape, logits.shape[1]
        capacity = 5 * tokens // (2 * experts) + 1
        w_gate, w_up, w_down = (w.astype(jnp.bfloat16) for w in weights)
        best, chosen = jax.lax.top_k(logits, 2)
        choice = chosen.reshape(-1, 1)
        counts = (choice == jnp.arange(experts)).cumsum(0)
        place = jnp.take_along_axis(counts, choice, 1).reshape(tokens, 2) - 1
        kept = (place < capacity)[..., None]
        slot = chosen * capacity + jnp.minimum(place, capacity - 1)
        sent = jnp.where(kept, x.astype(jnp.bfloat16)[:, None], 0)
        queues = jnp.zeros((experts * capacity, width), jnp.bfloat16).at[slot].add(sent)
        queues = queues.reshape(experts, capacity, width)
        answers = (jax.nn.silu(queues @ w_gate) * (queues @ w_up)) @ w_down
        weight = jnp.where(kept, jax.nn.softmax(best)[..., None], 0)
        y = (weight * answers.reshape(-1, width)[slot]).sum(1)
        balance = experts * (counts[-1] / (2 * tokens) * jax.nn.softmax(logits).mean(0)).sum()
        return jnp.square(y - target).mean() + 0.01 * balance

    def program(leaves: State, target: Array) -> State:
        value, gradients = jax.value_and_grad(loss)(leaves, target)
        return (*gradients, value)

    function = optimise(program)
    return lambda: function(tuple(inputs[name] for name in EXPERT_INPUTS), inputs["target"])


TWINS = {
    "betweenness": Twins(
        1e-4,
        eager=betweenness_torch,
        compile=betweenness_torch,
        jax=betweenness_jax,
        cupy=betweenness_cupy,
    ),
    "mesh_curvature": Twins(
        1e-4,
        eager=mesh_curvature_torch,
        compile=mesh_curvature_torch,
        jax=mesh_curvature_jax,
        cupy=mesh_curvature_cupy,
    ),
    "implicit_als": Twins(
        1e-4,
        eager=implicit_als_torch,
        compile=implicit_als_torch,
        jax=implicit_als_jax,
        cupy=implicit_als_cupy,
    ),
    "selective_scan": Twins(
        1e-4,
        eager=selective_scan_torch,
        compile=selective_scan_torch,
        jax=selective_scan_jax,
        cupy=selective_scan_cupy,
    ),
    "expert_gradients": Twins(
        2e-2,  # about ten roundings to bf16
        eager=expert_gradients_torch,
        compile=expert_gradients_torch,
        jax=expert_gradients_jax,
    ),
}
