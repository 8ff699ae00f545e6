"""The twins of bench/twins/language.cc."""

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

IMPOSSIBLE = -1e30
NEIGHBOURS = 100
RATE, FRAME, WINDOW, HOP, LAGS = 16_000, 1024, 512, 160, 321
DIP = 0.1
NUCLEUS_INPUTS = ("logits", "history", "temperature", "top_p")
VTRACE_INPUTS = ("behaviour", "actions", "rewards", "done")


def ctc_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    # ctc_loss reads the lengths on the host, so they stay there and it is not compiled.
    frames, tokens = inputs["frames"].tolist(), inputs["tokens"].tolist()
    normalise = optimise(lambda logits: logits.log_softmax(-1))

    def call() -> State:
        with torch.enable_grad():
            logits = inputs["logits"].detach().requires_grad_()
            each = torch.nn.functional.ctc_loss(
                normalise(logits), inputs["labels"], frames, tokens, reduction="none"
            )
            return each.detach(), torch.autograd.grad(each.sum(), logits)[0]

    return call


def ctc_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def loss(logits: Array, labels: Array, frames: Array, tokens: Array) -> State:
        states = 2 * labels.shape[1] + 1
        symbols = jnp.zeros((len(labels), states), labels.dtype).at[:, 1::2].set(labels)
        may_skip = symbols != jnp.pad(symbols, ((0, 0), (2, 0)))[:, :-2]
        emitted = jnp.take_along_axis(jax.nn.log_softmax(logits), symbols[None], 2)

        def step(alpha: Array, slices: State) -> tuple[Array, None]:
            t, emission = slices
            before = jnp.pad(alpha, ((0, 0), (2, 0)), constant_values=IMPOSSIBLE)
            skip = jnp.where(may_skip, before[:, :-2], IMPOSSIBLE)
            following = jnp.logaddexp(jnp.logaddexp(alpha, before[:, 1:-1]), skip)
            return jnp.where((t < frames)[:, None], following + emission, alpha), None

        first = jnp.where(jnp.arange(states) < 2, emitted[0], IMPOSSIBLE)
        alpha, _ = jax.lax.scan(step, first, (jnp.arange(1, len(logits)), emitted[1:]))
        ends = 2 * tokens[:, None] - jnp.arange(2)
        each = -jax.nn.logsumexp(jnp.take_along_axis(alpha, ends, 1), 1)
        return each.sum(), each

    function = optimise(jax.grad(loss, has_aux=True))

    def call() -> State:
        gradient, each = function(*(inputs[n] for n in ("logits", "labels", "frames", "tokens")))
        return each, gradient

    return call


def penalise(xp: Array, logits: Array, counts: Array) -> Array:
    damped = xp.where(logits > 0, logits / 1.2, logits * 1.2) - 0.1 * counts
    return xp.where(counts > 0, damped, logits)


def keep_nucleus(xp: Array, p: Array, ranked: Array, top_p: Array) -> State:
    cutoff = xp.amin(xp.where(ranked.cumsum(1) - ranked < top_p, ranked, 1), 1)
    kept = xp.where(p >= cutoff[:, None], p, 0)
    filtered = kept / kept.sum(1)[:, None]
    return filtered, -(filtered * xp.log(filtered.clip(1e-30, None))).sum(1)


def nucleus_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def program(logits: Array, history: Array, temperature: Array, top_p: Array) -> State:
        ones = torch.ones_like(history, dtype=logits.dtype)
        counts = torch.zeros_like(logits).scatter_add_(1, history, ones)
        p = (penalise(torch, logits, counts) / temperature).softmax(1)
        return keep_nucleus(torch, p, p.sort(dim=1, descending=True).values, top_p)

    function = optimise(program)
    return lambda: function(*(inputs[name] for name in NUCLEUS_INPUTS))


def nucleus_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def program(logits: Array, history: Array, temperature: Array, top_p: Array) -> State:
        counts = jnp.zeros_like(logits).at[jnp.arange(len(logits))[:, None], history].add(1)
        p = jax.nn.softmax(penalise(jnp, logits, counts) / temperature)
        return keep_nucleus(jnp, p, jnp.sort(p, 1, stable=False, descending=True), top_p)

    function = optimise(program)
    return lambda: function(*(inputs[name] for name in NUCLEUS_INPUTS))


def nucleus_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    logits, history, temperature, top_p = (inputs[name] for name in NUCLEUS_INPUTS)

    def call() -> State:
        counts = xp.zeros_like(logits)
        xp.add.at(counts, (xp.arange(len(logits))[:, None], history), 1)
        scores = penalise(xp, logits, counts) / temperature
        p = xp.exp(scores - scores.max(1, keepdims=True))
        p /= p.sum(1, keepdims=True)
        return keep_nucleus(xp, p, xp.sort(p, 1)[:, ::-1], top_p)

    return call


def distance_tables(queries: Array, books: Array) -> Array:
    return ((queries[:, :, None] - books) ** 2).sum(-1)


def search_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def program(queries: Array, books: Array, codes: Array) -> State:
        tables = distance_tables(queries, books).flatten(1).T.contiguous()
        rows = codes.int() + 256 * torch.arange(len(books), dtype=torch.int32, device=codes.device)
        # A bag sums its rows without storing them.
        distances = torch.nn.functional.embedding_bag(rows, tables, mode="sum")
        least, ids = distances.T.contiguous().topk(NEIGHBOURS, largest=False)
        return least, ids[:, 0]

    function = optimise(program)
    return lambda: function(inputs["queries"], inputs["books"], inputs["codes"])


def search_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax

    def program(queries: Array, books: Array, codes: Array) -> State:
        tables = distance_tables(queries, books)
        distances = sum(tables[:, part, codes[:, part]] for part in range(len(books)))
        negated, ids = jax.lax.top_k(-distances, NEIGHBOURS)
        return -negated, ids[:, 0]

    function = optimise(program)
    return lambda: function(inputs["queries"], inputs["books"], inputs["codes"])


def search_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        tables = distance_tables(inputs["queries"], inputs["books"])
        codes = xp.ascontiguousarray(inputs["codes"].T, dtype=xp.int32)
        distances = tables[:, 0].take(codes[0], axis=1)
        for part in range(1, len(codes)):
            distances += tables[:, part].take(codes[part], axis=1)
        ids = xp.argpartition(distances, NEIGHBOURS - 1, axis=1)[:, :NEIGHBOURS]
        least = xp.take_along_axis(distances, ids, 1)
        return xp.sort(least, 1), ids[xp.arange(len(ids)), least.argmin(1)]

    return call


def vtrace_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def terms(logits: Array, fixed: Array, rollout: State) -> State:
        behaviour, actions, rewards, done = rollout
        log_policy = logits.log_softmax(-1)
        log_taken = log_policy.gather(2, actions[..., None])[..., 0]
        log_behaviour = behaviour.log_softmax(-1).gather(2, actions[..., None])[..., 0]
        rho = (log_taken.detach() - log_behaviour).exp().clamp(max=1)
        discount = 0.99 * ~done
        delta = rho * (rewards.clamp(-1, 1) + discount * fixed[1:] - fixed[:-1])
        entropy = -(log_policy.exp() * log_policy).sum(-1)
        return log_taken, entropy, delta, rho * discount, 0.95 * rho * discount

    def objective(values: Array, corrections: Array, parts: State) -> Array:
        log_taken, entropy, delta, weight = parts
        advantage = delta + weight * corrections[1:]
        error = values[:-1].detach() + corrections[:-1] - values[:-1]
        return (0.25 * error**2 - advantage * log_taken - 0.01 * entropy).mean()

    prepare, finish = optimise(terms), optimise(objective)
    rollout = tuple(inputs[name] for name in VTRACE_INPUTS)

    def call() -> State:
        with torch.enable_grad():
            logits, values = (inputs[n].detach().requires_grad_() for n in ("logits", "values"))
            log_taken, entropy, delta, weight, decay = prepare(logits, inputs["values"], rollout)
            # A step is one kernel already, so compiling it would only add guards.
            traces = [torch.zeros_like(inputs["values"][0])]
            for term, factor in zip(delta.unbind()[::-1], decay.unbind()[::-1], strict=True):
                traces.append(torch.addcmul(term.detach(), factor.detach(), traces[-1]))
            loss = finish(values, torch.stack(traces[::-1]), (log_taken, entropy, delta, weight))
            return (loss.detach(), *torch.autograd.grad(loss, (logits, values)))

    return call


def vtrace_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def step(later: Array, slices: State) -> State:
        correction = slices[0] + slices[1] * later
        return correction, correction

    def loss(logits: Array, values: Array, rollout: State) -> Array:
        behaviour, actions, rewards, done = rollout

        def taken(x: Array) -> Array:
            return jnp.take_along_axis(x, actions[..., None], 2)[..., 0]

        log_policy = jax.nn.log_softmax(logits)
        log_taken = taken(log_policy)
        log_ratio = jax.lax.stop_gradient(log_taken) - taken(jax.nn.log_softmax(behaviour))
        rho = jnp.minimum(jnp.exp(log_ratio), 1)
        discount = jnp.where(done, 0, 0.99)
        reward = rewards.clip(-1, 1)
        fixed = jax.lax.stop_gradient(values)
        now = fixed[:-1]
        slices = rho * (reward + discount * fixed[1:] - now), 0.95 * discount * rho
        target = now + jax.lax.scan(step, jnp.zeros_like(now[0]), slices, reverse=True)[1]
        advantage = rho * (reward + discount * jnp.concatenate([target[1:], fixed[-1:]]) - now)
        entropy = -(jnp.exp(log_policy) * log_policy).sum(-1)
        return (0.25 * (target - values[:-1]) ** 2 - advantage * log_taken - 0.01 * entropy).mean()

    function = optimise(jax.value_and_grad(loss, (0, 1)))
    rollout = tuple(inputs[name] for name in VTRACE_INPUTS)

    def call() -> State:
        value, gradients = function(inputs["logits"], inputs["values"], rollout)
        return (value, *gradients)

    return call


def yin_differences(xp: Array, frames: Array, lags: Array) -> State:
    head = xp.fft.rfft(frames[..., 1 : WINDOW + 1], FRAME)
    products = xp.fft.irfft(xp.fft.rfft(frames) * head.conj())[..., 2 : LAGS + 2]
    running = (frames[..., : WINDOW + LAGS + 1] ** 2).cumsum(-1)
    energy = running[..., WINDOW:] - running[..., : LAGS + 1]
    difference = energy[..., :1] + energy[..., 1:] - 2 * products
    normalised = difference * lags / difference.cumsum(-1)
    middle = normalised[..., 1:-1]
    is_dip = (middle < DIP) & (middle < normalised[..., :-2]) & (middle <= normalised[..., 2:])
    return normalised, middle, is_dip


def yin_refine(y: Array, best: Array) -> State:
    shift = 0.5 * (y[..., 0] - y[..., 2]) / (y[..., 0] - 2 * y[..., 1] + y[..., 2])
    return RATE / (best + 2 + shift), 1 - y[..., 1]


def yin_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def program(audio: Array) -> State:
        lags = torch.arange(1, LAGS + 1, dtype=audio.dtype, device=audio.device)
        normalised, middle, is_dip = yin_differences(torch, audio.unfold(1, FRAME, HOP), lags)
        best = torch.where(is_dip.any(-1), is_dip.byte().argmax(-1), middle.argmin(-1))
        around = best[..., None] + torch.arange(3, device=audio.device)
        return yin_refine(normalised.gather(2, around), best)

    function = optimise(program)
    return lambda: function(inputs["audio"])


def yin_of_frames(xp: Array, frames: Array) -> State:
    lags = xp.arange(1, LAGS + 1, dtype=frames.dtype)
    normalised, middle, is_dip = yin_differences(xp, frames, lags)
    best = xp.where(is_dip.any(-1), is_dip.argmax(-1), middle.argmin(-1))
    y = xp.take_along_axis(normalised, best[..., None] + xp.arange(3), 2)
    return yin_refine(y, best.astype(frames.dtype))


def yin_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    def program(audio: Array) -> State:
        starts = jnp.arange(0, audio.shape[1] - FRAME + 1, HOP)
        return yin_of_frames(jnp, audio[:, starts[:, None] + jnp.arange(FRAME)])

    function = optimise(program)
    return lambda: function(inputs["audio"])


def yin_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    windows = xp.lib.stride_tricks.sliding_window_view
    return lambda: yin_of_frames(xp, windows(inputs["audio"], FRAME, 1)[:, ::HOP])


TWINS = {
    # The gradient is the exp of a difference of f32 logarithms in the hundreds.
    "ctc_gradient": Twins(1e-3, eager=ctc_torch, compile=ctc_torch, jax=ctc_jax),
    # Rounding in the running sum can move the cut by one word, of a probability near 5e-5.
    "nucleus_filter": Twins(
        5e-4, eager=nucleus_torch, compile=nucleus_torch, jax=nucleus_jax, cupy=nucleus_cupy
    ),
    "quantised_search": Twins(
        1e-4, eager=search_torch, compile=search_torch, jax=search_jax, cupy=search_cupy
    ),
    "vtrace_gradient": Twins(1e-4, eager=vtrace_torch, compile=vtrace_torch, jax=vtrace_jax),
    "yin_pitch": Twins(1e-4, eager=yin_torch, compile=yin_torch, jax=yin_jax, cupy=yin_cupy),
}
