"""The twins of bench/twins/chemistry.cc."""

import math
from collections.abc import Callable

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

GAP_OPEN = 11
HOT_MARGIN = 0.005
DT = 0.5
STEPS = 40
SHELLS = 56


def mp2_orbital(factors: Array, gaps: Array, factor: Array, gap: Array) -> State:
    integrals = (factors.reshape(-1, factors.shape[2]) @ factor.T).reshape(*gaps.shape, -1)
    amplitudes = integrals / (gaps[:, :, None] + gap)
    opposite = (amplitudes * integrals).sum((1, 2))
    return opposite, opposite - (amplitudes * integrals.swapaxes(1, 2)).sum((1, 2))


def mp2_loop(xp: Array, orbital: Callable[..., State], inputs: Inputs) -> State:
    factors = inputs["factors"]
    gaps = inputs["occupied"][:, None] - inputs["virtuals"]
    rows = [orbital(factors, gaps, factors[i], gaps[i]) for i in range(len(gaps))]
    return xp.stack([row[0] for row in rows]), xp.stack([row[1] for row in rows])


def mp2_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    orbital = optimise(mp2_orbital)
    return lambda: mp2_loop(torch, orbital, inputs)


def mp2_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax

    def energies(factors: Array, occupied: Array, virtuals: Array) -> State:
        gaps = occupied[:, None] - virtuals
        return tuple(jax.lax.map(lambda row: mp2_orbital(factors, gaps, *row), (factors, gaps)))

    function = optimise(energies)
    return lambda: function(inputs["factors"], inputs["occupied"], inputs["virtuals"])


def mp2_cupy(inputs: Inputs, library: Eager) -> Call:
    return lambda: mp2_loop(library.np, mp2_orbital, inputs)


def atomic_energies(
    xp: Array, bin_terms: Callable[[Array, Array, int], Array], positions: Array, inputs: Inputs
) -> Array:
    first, second, box = inputs["first"], inputs["second"], inputs["box"]
    bond = positions[inputs["neighbours"]] - positions[:, None]
    bond = bond - box * xp.round(bond / box)
    r = xp.sqrt((bond * bond).sum(-1))[..., None]
    fade = 0.5 + 0.5 * xp.cos(xp.clip(r, None, 3.5) * (math.pi / 3.5))
    element = inputs["species"][inputs["neighbours"]]
    radial = 0.25 * xp.exp(-16 * (r - inputs["radial_shifts"]) ** 2) * fade

    unit = bond / r
    theta = xp.arccos(0.95 * (unit[:, first] * unit[:, second]).sum(-1))[..., None]
    by_angle = (0.5 + 0.5 * xp.cos(theta - inputs["angles"])) ** 32
    middle = 0.5 * (r[:, first] + r[:, second])
    weight = 2 * fade[:, first] * fade[:, second]
    by_distance = xp.exp(-8 * (middle - inputs["angular_shifts"]) ** 2) * weight
    angular = (by_distance[..., None] * by_angle[..., None, :]).reshape(*theta.shape[:2], -1)
    kind = inputs["pair_kinds"][element[:, first], element[:, second]]
    features = xp.concatenate([bin_terms(radial, element, 4), bin_terms(angular, kind, 10)], 1)
    return (xp.tanh(features @ inputs["hidden"]) * inputs["readout"][inputs["species"]]).sum(1)


def ani_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def bin_terms(terms: Array, kind: Array, kinds: int) -> Array:
        atoms, _, width = terms.shape
        row = torch.arange(atoms, device=kind.device)[:, None] * kinds + kind
        bins = terms.new_zeros(atoms * kinds, width)
        return bins.index_add(0, row.flatten(), terms.flatten(0, 1)).reshape(atoms, -1)

    def energies(positions: Array) -> State:
        return (atomic_energies(torch, bin_terms, positions, inputs),)

    function = optimise(energies)

    def call() -> State:
        with torch.enable_grad():
            positions = inputs["positions"].detach().requires_grad_()
            (each,) = function(positions)
            (gradient,) = torch.autograd.grad(each.sum(), positions)
        return each.detach(), -gradient

    return call


def ani_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def bin_terms(terms: Array, kind: Array, kinds: int) -> Array:
        atoms, _, width = terms.shape
        row = jnp.arange(atoms)[:, None] * kinds + kind
        bins = jax.ops.segment_sum(terms.reshape(-1, width), row.ravel(), atoms * kinds)
        return bins.reshape(atoms, -1)

    def energy(positions: Array, arrays: Inputs) -> State:
        each = atomic_energies(jnp, bin_terms, positions, arrays)
        return each.sum(), each

    def forces(arrays: Inputs) -> State:
        with jax.default_matmul_precision("highest"):
            gradient, each = jax.grad(energy, has_aux=True)(arrays["positions"], arrays)
        return each, -gradient

    function = optimise(forces)
    return lambda: function(dict(inputs))


def smith_waterman_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def next_row(
        row: Array, vertical: Array, best: Array, scores: Array, database: Array, ramp: Array
    ) -> State:
        vertical = torch.maximum(vertical, row - GAP_OPEN) - 1
        diagonal = torch.nn.functional.pad(row[:, :-1], (1, 0))
        direct = torch.maximum(diagonal + scores[database], vertical).clamp_min(0)
        row = torch.maximum(direct, (direct + ramp).cummax(1).values - (ramp + GAP_OPEN))
        return row, vertical, torch.maximum(best, row.amax(1))

    step = optimise(next_row)

    def call() -> State:
        database = inputs["database"]
        ramp = torch.arange(database.shape[1], dtype=database.dtype, device=database.device)
        best = database.new_zeros(len(database))
        state: State = (torch.zeros_like(database), torch.zeros_like(database), best)
        for scores in inputs["scores"][inputs["query"]]:
            state = step(*state, scores, database, ramp)
        return (state[2],)

    return call


def smith_waterman_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def align(database: Array, query: Array, table: Array) -> State:
        ramp = jnp.arange(database.shape[1], dtype=database.dtype)

        def next_row(state: State, scores: Array) -> tuple[State, None]:
            row, vertical, best = state
            vertical = jnp.maximum(vertical, row - GAP_OPEN) - 1
            diagonal = jnp.pad(row[:, :-1], ((0, 0), (1, 0)))
            direct = jnp.maximum(jnp.maximum(diagonal + scores[database], vertical), 0)
            row = jnp.maximum(direct, jax.lax.cummax(direct + ramp, 1) - ramp - GAP_OPEN)
            return (row, vertical, jnp.maximum(best, row.max(1))), None

        empty = jnp.zeros_like(database)
        start: State = (empty, empty, empty[:, 0])
        return (jax.lax.scan(next_row, start, table[query])[0][2],)

    function = optimise(align)
    return lambda: function(inputs["database"], inputs["query"], inputs["scores"])


def smith_waterman_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def call() -> State:
        database = inputs["database"]
        width = database.shape[1]
        ramp = xp.arange(width, dtype=database.dtype)
        row, vertical, best = (xp.zeros_like(database) for _ in range(3))
        for scores in inputs["scores"][inputs["query"]]:
            vertical = xp.maximum(vertical, row - GAP_OPEN) - 1
            direct = scores.take(database)
            direct[:, 1:] += row[:, :-1]
            direct = xp.maximum(xp.maximum(direct, vertical), 0)
            running = direct + ramp
            # CuPy has no maximum.accumulate, so the reach is doubled in each pass.
            for level in range((width - 1).bit_length()):
                reach = 1 << level
                running[:, reach:] = xp.maximum(running[:, reach:], running[:, :-reach])
            row = xp.maximum(direct, running - (ramp + GAP_OPEN))
            xp.maximum(best, row, out=best)
        return (best.max(1),)

    return call


def calendar_samples(xp: Array, tmax: Array) -> Array:
    """For each day and cell, the readings of all years within two days of it."""
    days, cells = tmax.shape[1:]
    wrapped = xp.moveaxis(xp.concatenate([tmax[:, -2:], tmax, tmax[:, :2]], 1), 0, 2)
    return xp.stack([wrapped[i : i + days] for i in range(5)], 2).reshape(days, cells, -1)


def heatwaves(xp: Array, tmax: Array, threshold: Array) -> State:
    excess = tmax - threshold
    hot = excess > HOT_MARGIN
    starts = hot[:, :-2] & hot[:, 1:-1] & hot[:, 2:]
    edge = xp.zeros_like(starts[:, :2])
    padded = xp.concatenate([edge, starts, edge], 1)
    in_wave = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    onsets = starts & ~padded[:, 1:-3]
    return threshold, in_wave.sum(1), onsets.sum(1), (excess * in_wave).sum(1)


def heatwave_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def indices(tmax: Array) -> State:
        samples = calendar_samples(torch, tmax)
        # torch.quantile limits the size of its input, and only the top tenth matters.
        place = 0.9 * (samples.shape[2] - 1)
        top = samples.topk(samples.shape[2] - int(place)).values
        return heatwaves(torch, tmax, torch.lerp(top[..., -1], top[..., -2], place - int(place)))

    function = optimise(indices)
    return lambda: function(inputs["tmax"])


def heatwave_indices(xp: Array, tmax: Array) -> State:
    threshold = xp.quantile(calendar_samples(xp, tmax), 0.9, axis=2)
    return heatwaves(xp, tmax, threshold.astype(tmax.dtype))


def heatwave_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    function = optimise(lambda tmax: heatwave_indices(jnp, tmax))
    return lambda: function(inputs["tmax"])


def heatwave_cupy(inputs: Inputs, library: Eager) -> Call:
    return lambda: heatwave_indices(library.np, inputs["tmax"])


def cahn_hilliard_step(fft: Array, c: Array, spectrum: Array, rate: Array, damping: Array) -> State:
    spectrum = (spectrum - rate * fft.rfftn(c * c * c - c)) * damping
    return fft.irfftn(spectrum), spectrum


def cahn_hilliard_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def advance(c: Array, spectrum: Array, rate: Array, damping: Array) -> State:
        # On real views, since Inductor generates no code for complex numbers.
        potential = torch.view_as_real(torch.fft.rfftn(c * c * c - c))
        spectrum = (spectrum - rate * potential) * damping
        return torch.fft.irfftn(torch.view_as_complex(spectrum)), spectrum

    step = optimise(advance)

    def call() -> State:
        c, k2 = inputs["composition"], inputs["k2"][..., None]
        rate, damping = DT * k2, 1 / (1 + DT * k2 * k2)
        spectrum = torch.view_as_real(torch.fft.rfftn(c))
        for _ in range(STEPS):
            c, spectrum = step(c, spectrum, rate, damping)
        power = spectrum.square().sum(-1) / c.numel()
        return c, torch.bincount(inputs["shell"].flatten(), power.flatten(), SHELLS)

    return call


def cahn_hilliard_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def decompose(start: Array, k2: Array, shell: Array) -> State:
        rate, damping = DT * k2, 1 / (1 + DT * k2 * k2)

        def step(_: Array, state: State) -> State:
            return cahn_hilliard_step(jnp.fft, state[0], state[1], rate, damping)

        c, spectrum = jax.lax.fori_loop(0, STEPS, step, (start, jnp.fft.rfftn(start)))
        power = jnp.abs(spectrum) ** 2 / c.size
        return c, jax.ops.segment_sum(power.ravel(), shell.ravel(), SHELLS)

    function = optimise(decompose)
    return lambda: function(inputs["composition"], inputs["k2"], inputs["shell"])


def cahn_hilliard_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, fft = library.np, library.scipy("fft")

    def call() -> State:
        c, k2 = inputs["composition"], inputs["k2"]
        rate, damping = DT * k2, 1 / (1 + DT * k2 * k2)
        spectrum = fft.rfftn(c)
        for _ in range(STEPS):
            c, spectrum = cahn_hilliard_step(fft, c, spectrum, rate, damping)
        power = xp.abs(spectrum) ** 2 / c.size
        return c, xp.bincount(inputs["shell"].ravel(), power.ravel(), SHELLS).astype(c.dtype)

    return call


TWINS = {
    "mp2_pair_energies": Twins(
        1e-10, eager=mp2_torch, compile=mp2_torch, jax=mp2_jax, cupy=mp2_cupy
    ),
    "ani_forces": Twins(1e-4, eager=ani_torch, compile=ani_torch, jax=ani_jax),
    "smith_waterman": Twins(
        1e-10,
        eager=smith_waterman_torch,
        compile=smith_waterman_torch,
        jax=smith_waterman_jax,
        cupy=smith_waterman_cupy,
    ),
    "heatwave_indices": Twins(
        1e-4, eager=heatwave_torch, compile=heatwave_torch, jax=heatwave_jax, cupy=heatwave_cupy
    ),
    "cahn_hilliard": Twins(
        1e-4,
        eager=cahn_hilliard_torch,
        compile=cahn_hilliard_torch,
        jax=cahn_hilliard_jax,
        cupy=cahn_hilliard_cupy,
    ),
}
