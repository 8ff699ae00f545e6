"""The twins of bench/twins/medicine.cc."""

import math
from collections.abc import Callable

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

DEMONS_STEPS = 10


def given(function: Callable[..., State], inputs: Inputs, *names: str) -> Call:
    arguments = [inputs[name] for name in names]
    return lambda: function(*arguments)


def central_slopes(xp: Array, wide: Array) -> Array:
    return 0.5 * xp.stack(
        [
            wide[2:, 1:-1, 1:-1] - wide[:-2, 1:-1, 1:-1],
            wide[1:-1, 2:, 1:-1] - wide[1:-1, :-2, 1:-1],
            wide[1:-1, 1:-1, 2:] - wide[1:-1, 1:-1, :-2],
        ]
    )


def smooth_by_shifts(wide: Array, taps: Array) -> Array:
    """Compilers fuse shifted slices, which suits them better than a thin convolution."""
    _, depth, height, width = (extent - 6 for extent in wide.shape)
    u: Array = sum(taps[k] * wide[:, k : k + depth] for k in range(7))
    v: Array = sum(taps[k] * u[:, :, k : k + height] for k in range(7))
    return sum(taps[k] * v[..., k : k + width] for k in range(7))


def demons_torch(inputs: Inputs, optimise: Optimise, fused: bool) -> Call:
    import torch
    from torch.nn import functional

    fixed, moving, taps = inputs["fixed"], inputs["moving"], inputs["taps"]

    def warp(places: Array) -> Array:
        unit = [places[axis] * (2 / (moving.shape[axis] - 1)) - 1 for axis in (2, 1, 0)]
        return functional.grid_sample(
            moving[None, None],
            torch.stack(unit, -1)[None],
            padding_mode="border",
            align_corners=True,
        )[0, 0]

    def prepare() -> State:
        axes = [torch.arange(n, dtype=fixed.dtype, device=fixed.device) for n in fixed.shape]
        slope = central_slopes(torch, functional.pad(fixed[None], (1,) * 6, "replicate")[0])
        grid = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        return grid, slope, slope.square().sum(0) + 1e-3

    def step(field: Array, grid: Array, slope: Array, steepness: Array) -> Array:
        gap = fixed - warp(grid + field)
        u = field + slope * (gap / (steepness + gap * gap))
        if fused:
            return smooth_by_shifts(functional.pad(u, (3,) * 6), taps)
        weights = taps.repeat(3)
        u = functional.conv3d(u[None], weights.view(3, 1, 7, 1, 1), padding=(3, 0, 0), groups=3)
        u = functional.conv3d(u, weights.view(3, 1, 1, 7, 1), padding=(0, 3, 0), groups=3)
        return functional.conv3d(u, weights.view(3, 1, 1, 1, 7), padding=(0, 0, 3), groups=3)[0]

    start, advance, finish = optimise(prepare), optimise(step), optimise(warp)

    def call() -> State:
        grid, slope, steepness = start()
        field = torch.zeros_like(grid)
        for _ in range(DEMONS_STEPS):
            field = advance(field, grid, slope, steepness)
        return field, finish(grid + field)

    return call


def demons_eager(inputs: Inputs, optimise: Optimise) -> Call:
    return demons_torch(inputs, optimise, fused=False)


def demons_compiled(inputs: Inputs, optimise: Optimise) -> Call:
    return demons_torch(inputs, optimise, fused=True)


def demons_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp
    from jax.scipy.ndimage import map_coordinates

    def register(fixed: Array, moving: Array, taps: Array) -> State:
        grid = jnp.indices(fixed.shape, fixed.dtype)
        slope = central_slopes(jnp, jnp.pad(fixed, 1, "edge"))
        steepness = (slope * slope).sum(0) + 1e-3

        def warp(field: Array) -> Array:
            return map_coordinates(moving, list(grid + field), order=1, mode="nearest")

        def step(_: Array, field: Array) -> Array:
            gap = fixed - warp(field)
            u = field + slope * (gap / (steepness + gap * gap))
            return smooth_by_shifts(jnp.pad(u, ((0, 0), (3, 3), (3, 3), (3, 3))), taps)

        field = jax.lax.fori_loop(0, DEMONS_STEPS, step, jnp.zeros_like(grid))
        return field, warp(field)

    return given(optimise(register), inputs, "fixed", "moving", "taps")


def demons_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, ndimage = library.np, library.scipy("ndimage")

    def register(fixed: Array, moving: Array, taps: Array) -> State:
        grid = xp.indices(fixed.shape, fixed.dtype)
        slope = central_slopes(xp, xp.pad(fixed, 1, "edge"))
        steepness = (slope * slope).sum(0) + 1e-3
        field = xp.zeros_like(grid)
        for _ in range(DEMONS_STEPS):
            gap = fixed - ndimage.map_coordinates(moving, grid + field, order=1, mode="nearest")
            field += slope * (gap / (steepness + gap * gap))
            for axis in (1, 2, 3):
                field = ndimage.correlate1d(field, taps, axis, mode="constant")
        return field, ndimage.map_coordinates(moving, grid + field, order=1, mode="nearest")

    return given(register, inputs, "fixed", "moving", "taps")


def tensor_fit(xp: Array, solve: Callable[[Array, Array], Array]) -> Callable[..., State]:
    def maps(signal: Array, design: Array, inverse: Array) -> State:
        logs = xp.log(signal.clip(1e-3, None))
        weights = xp.exp(2 * (logs @ inverse.T @ design.T))
        pairs = (design[:, :, None] * design[:, None]).reshape(-1, 49)
        normal = (weights @ pairs).reshape(-1, 7, 7)
        fit = solve(normal, ((weights * logs) @ design)[:, :, None])[:, :, 0]
        diagonal = fit[:, :3]
        shear = 2 * xp.square(fit[:, 3:6]).sum(1)
        diffusivity = diagonal.mean(1)
        spread = xp.square(diagonal - diffusivity[:, None]).sum(1) + shear
        anisotropy = xp.sqrt(1.5 * spread / (xp.square(diagonal).sum(1) + shear))
        misfit = signal - xp.exp(fit @ design.T)
        return diffusivity, anisotropy, xp.sqrt(xp.square(misfit).mean(1))

    return maps


def diffusion_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    # Unlike solve, solve_ex does not wait for the device.
    maps = tensor_fit(torch, lambda a, b: torch.linalg.solve_ex(a, b)[0])
    return given(optimise(maps), inputs, "signal", "design", "inverse")


def diffusion_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    # The normal equations magnify the errors of TF32.
    maps = jax.default_matmul_precision("highest")(tensor_fit(jnp, jnp.linalg.solve))
    return given(optimise(maps), inputs, "signal", "design", "inverse")


def diffusion_cupy(inputs: Inputs, library: Eager) -> Call:
    maps = tensor_fit(library.np, library.np.linalg.solve)
    return given(maps, inputs, "signal", "design", "inverse")


def envelope_correlation(xp: Array, envelope: Array) -> Array:
    centred = envelope - envelope.mean(-1)[..., None]
    scores = centred / xp.sqrt(xp.square(centred).sum(-1))[..., None]
    return (scores @ scores.swapaxes(-1, -2)).mean(-3)


def phase_lags(re: Array, im: Array) -> Array:
    return im[..., None, :] * re[..., None, :, :] - re[..., None, :] * im[..., None, :, :]


def eeg_eager(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def connect(eeg: Array, gains: Array) -> State:
        analytic = torch.fft.ifft(torch.fft.fft(eeg) * gains[:, None, None])
        re, im = analytic.real.contiguous(), analytic.imag.contiguous()
        signed = im @ re.mT
        totals = []
        # One band at a time bounds the memory.
        for a, b in zip(re, im, strict=True):
            lag = b[:, :, None] * a[:, None]
            lag.addcmul_(a[:, :, None], b[:, None], value=-1)
            totals.append(torch.linalg.vector_norm(lag, 1, -1))
        index = ((signed - signed.mT).abs() / torch.stack(totals)).mean(1)
        index.diagonal(0, 1, 2).zero_()
        return index, envelope_correlation(torch, analytic.abs())

    return given(optimise(connect), inputs, "eeg", "gains")


def eeg_compiled(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def measures(parts: Array) -> State:
        re, im = parts[..., 0], parts[..., 1]
        lag = phase_lags(re, im)
        index = (lag.sum(-1).abs() / lag.abs().sum(-1)).mean(1)
        same = torch.eye(re.shape[2], dtype=torch.bool, device=re.device)
        return index.masked_fill(same, 0), envelope_correlation(torch, torch.hypot(re, im))

    # Inductor generates no code for complex numbers, so the transforms stay outside.
    function = optimise(measures)
    eeg, gains = inputs["eeg"], inputs["gains"]
    return lambda: function(
        torch.view_as_real(torch.fft.ifft(torch.fft.fft(eeg) * gains[:, None, None]))
    )


def eeg_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def connect(eeg: Array, gains: Array) -> State:
        analytic = jnp.fft.ifft(jnp.fft.fft(eeg) * gains[:, None, None])
        lag = phase_lags(analytic.real, analytic.imag)
        index = (abs(lag.sum(-1)) / abs(lag).sum(-1)).mean(1)
        with jax.default_matmul_precision("highest"):
            correlation = envelope_correlation(jnp, abs(analytic))
        return jnp.where(jnp.eye(eeg.shape[1], dtype=bool), 0, index), correlation

    return given(optimise(connect), inputs, "eeg", "gains")


def eeg_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, fft = library.np, library.scipy("fft")

    def connect(eeg: Array, gains: Array) -> State:
        analytic = fft.ifft(fft.fft(eeg) * gains[:, None, None])
        re, im = xp.ascontiguousarray(analytic.real), xp.ascontiguousarray(analytic.imag)
        signed = im @ re.swapaxes(-1, -2)
        # One band at a time bounds the memory.
        totals = xp.stack([abs(phase_lags(a, b)).sum(-1) for a, b in zip(re, im, strict=True)])
        # The diagonal is then 0 / 1.
        totals += xp.eye(eeg.shape[1], dtype=eeg.dtype)
        index = (abs(signed - signed.swapaxes(-1, -2)) / totals).mean(1)
        return index, envelope_correlation(xp, abs(analytic))

    return given(connect, inputs, "eeg", "gains")


def seir_day(xp: Array, state: State, today: State, model: State) -> tuple[State, Array]:
    susceptible, exposed, infectious = state
    log_rate, cases = today
    log_local, contacts, mobility, reported = model
    met = (mobility @ infectious.reshape(mobility.shape[0], -1)).reshape(infectious.shape)
    force = xp.exp(log_rate + log_local) * (met @ contacts)
    infected = -susceptible * xp.expm1(-force)
    onsets = 0.25 * exposed
    expected = (onsets * reported).sum(-1) + 0.1
    after = (susceptible - infected, exposed + infected - onsets, 0.8 * infectious + onsets)
    return after, (expected - cases * xp.log(expected)).mean()


def seir_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def day(state: State, today: State, model: State) -> tuple[State, Array]:
        return seir_day(torch, state, today, model)

    advance = optimise(day)

    def call() -> State:
        names = ("log_rate", "log_local", "contacts")
        leaves = [inputs[name].detach().requires_grad_() for name in names]
        model = (*leaves[1:], inputs["mobility"], inputs["reported"])
        seeds = inputs["seeds"]
        # A first state like the later ones lets one compiled step serve every day.
        state = tuple(x.requires_grad_() for x in (1 - 2 * seeds, seeds.clone(), seeds.clone()))
        losses = []
        with torch.enable_grad():
            for today in zip(leaves[0].unbind(), inputs["cases"].unbind(), strict=True):
                state, term = advance(state, today, model)
                losses.append(term)
            loss = torch.stack(losses).mean()
        return (loss.detach(), *torch.autograd.grad(loss, leaves))

    return call


def seir_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def loss(log_rate: Array, log_local: Array, contacts: Array, *data: Array) -> Array:
        mobility, seeds, reported, cases = data
        model = (log_local, contacts, mobility, reported)

        def day(state: State, today: State) -> tuple[State, Array]:
            return seir_day(jnp, state, today, model)

        return jax.lax.scan(day, (1 - 2 * seeds, seeds, seeds), (log_rate, cases))[1].mean()

    def calibrate(*arguments: Array) -> State:
        with jax.default_matmul_precision("highest"):
            value, gradients = jax.value_and_grad(loss, (0, 1, 2))(*arguments)
        return (value, *gradients)

    names = ("log_rate", "log_local", "contacts", "mobility", "seeds", "reported", "cases")
    return given(optimise(calibrate), inputs, *names)


def association_scores(xp: Array, centred: Array, norms: Array, basis: Array, y: Array) -> State:
    y = y - basis @ (basis.T @ y)
    products = centred @ xp.hstack([y, basis])
    xy = products[:, :3]
    xx = (norms - xp.square(products[:, 3:]).sum(1))[:, None]
    effect = xy / xx
    freedom = basis.shape[0] - basis.shape[1] - 1
    return effect, effect * xp.sqrt(xx * freedom / (xp.square(y).sum(0) - effect * xy))


def association_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def associate(packed: Array, basis: Array, traits: Array) -> State:
        shifts = torch.arange(0, 8, 2, dtype=torch.uint8, device=packed.device)
        code = ((packed[:, :, None] >> shifts) & 3).flatten(1)
        called = code != 1
        dose = (code.clamp(min=1) - 1).float()
        average = dose.sum(1, keepdim=True) / called.sum(1, keepdim=True, dtype=dose.dtype)
        centred = torch.where(called, dose - average, 0)
        norms = torch.linalg.vector_norm(centred, dim=1).square()
        effect, score = association_scores(torch, centred, norms, basis, traits)
        p, order = torch.erfc(score.abs() / math.sqrt(2)).flatten().sort(descending=True)
        ranks = torch.arange(p.numel(), 0, -1, dtype=p.dtype, device=p.device)
        q = torch.empty_like(p).scatter_(0, order, (p * p.numel() / ranks).cummin(0).values)
        return effect, score, q.view(score.shape)

    return given(optimise(associate), inputs, "packed", "basis", "traits")


def centred_doses(xp: Array, packed: Array) -> Array:
    code = ((packed[:, :, None] >> xp.arange(0, 8, 2, dtype=xp.uint8)) & 3).reshape(len(packed), -1)
    called = code != 1
    dose = (xp.maximum(code, 1) - 1).astype(xp.float32)
    average = dose.sum(1, keepdims=True) / called.sum(1, keepdims=True, dtype=xp.float32)
    return (dose - average) * called


def association_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def associate(packed: Array, basis: Array, traits: Array) -> State:
        centred = centred_doses(jnp, packed)
        with jax.default_matmul_precision("highest"):
            norms = jnp.square(centred).sum(1)
            effect, score = association_scores(jnp, centred, norms, basis, traits)
        p = jax.lax.erfc(abs(score) / math.sqrt(2)).ravel()
        order = jnp.argsort(p, descending=True)
        least = jax.lax.cummin(p[order] * p.size / jnp.arange(p.size, 0, -1, dtype=p.dtype))
        q = jnp.zeros_like(p).at[order].set(least, unique_indices=True)
        return effect, score, q.reshape(score.shape)

    return given(optimise(associate), inputs, "packed", "basis", "traits")


def association_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, special = library.np, library.scipy("special")

    def associate(packed: Array, basis: Array, traits: Array) -> State:
        centred = centred_doses(xp, packed)
        effect, score = association_scores(xp, centred, xp.square(centred).sum(1), basis, traits)
        p = special.erfc(abs(score) / math.sqrt(2)).ravel()
        order = xp.argsort(-p)
        least = p[order] * p.size / xp.arange(p.size, 0, -1, dtype=p.dtype)
        # CuPy has no minimum.accumulate, so the reach doubles in each pass.
        for power in range((p.size - 1).bit_length()):
            least[2**power :] = xp.minimum(least[2**power :], least[: -(2**power)])
        q = xp.empty_like(p)
        q[order] = least
        return effect, score, q.reshape(score.shape)

    return given(associate, inputs, "packed", "basis", "traits")


TWINS = {
    "demons_registration": Twins(
        1e-4, eager=demons_eager, compile=demons_compiled, jax=demons_jax, cupy=demons_cupy
    ),
    "diffusion_tensors": Twins(
        1e-4, eager=diffusion_torch, compile=diffusion_torch, jax=diffusion_jax, cupy=diffusion_cupy
    ),
    "eeg_connectivity": Twins(
        1e-4, eager=eeg_eager, compile=eeg_compiled, jax=eeg_jax, cupy=eeg_cupy
    ),
    "seir_calibration": Twins(1e-4, eager=seir_torch, compile=seir_torch, jax=seir_jax),
    "association_scan": Twins(
        1e-4,
        eager=association_torch,
        compile=association_torch,
        jax=association_jax,
        cupy=association_cupy,
    ),
}
