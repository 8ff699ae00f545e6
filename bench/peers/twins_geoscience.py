"""The twins of bench/twins/geoscience.cc."""

import math
from collections.abc import Callable
from functools import partial

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

PADDED = 8192
LAGS = 600
SMOOTHING = 51
MARGIN = 16

CURVES = ("days", "magnitudes", "errors", "frequencies")
BASINS = ("parameters", "rain", "temperature", "demand", "observed")
MESH = ("points", "displacements", "cells", "shear")
NOISE = ("records", "taper", "band")
FRAMES = ("raw", "dark", "flat", "weights", "dithers")


def bound(function: Callable[..., State], inputs: Inputs, names: tuple[str, ...]) -> Call:
    arguments = [inputs[name] for name in names]
    return lambda: function(*arguments)


def lomb_scargle(
    xp: Array, fused: bool, days: Array, magnitudes: Array, errors: Array, frequencies: Array
) -> State:
    w = 1 / errors**2
    w = w / w.sum(1)[:, None]
    y = magnitudes - (w * magnitudes).sum(1)[:, None]

    def total(x: Array, weights: Array) -> Array:
        # A compiler fuses the sum; without one, a product saves a temporary.
        return (x * weights[:, None]).sum(2) if fused else (x @ weights[:, :, None])[:, :, 0]

    phase = 2 * math.pi * frequencies[:, None] * days[:, None]
    cosine, sine = xp.cos(phase), xp.sin(phase)
    c, s = total(cosine, w), total(sine, w)
    yc, ys = total(cosine, w * y), total(sine, w * y)
    squares = total(cosine * cosine, w)
    cc, ss = squares - c * c, 1 - squares - s * s
    cs = total(cosine * sine, w) - c * s
    explained = ss * yc * yc + cc * ys * ys - 2 * cs * yc * ys
    power = explained / ((w * y * y).sum(1)[:, None] * (cc * ss - cs * cs))
    return power, 1 / frequencies[power.argmax(1)]


def lomb_scargle_eager(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    return bound(optimise(partial(lomb_scargle, torch, False)), inputs, CURVES)


def lomb_scargle_compile(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    return bound(optimise(partial(lomb_scargle, torch, True)), inputs, CURVES)


def lomb_scargle_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    return bound(optimise(partial(lomb_scargle, jnp, True)), inputs, CURVES)


def lomb_scargle_cupy(inputs: Inputs, library: Eager) -> Call:
    return bound(partial(lomb_scargle, library.np, False), inputs, CURVES)


def runoff_day(xp: Array, nn: Array, p: State, stores: State, weather: State) -> State:
    """The four stores after one day, and then that day's flow."""
    freezing, melt_rate, capacity = p[:3]
    warmth = weather[1] - freezing
    liquid = weather[0] * nn.sigmoid(warmth)
    snow = stores[0] + weather[0] - liquid
    melt = xp.minimum(melt_rate * nn.relu(warmth), snow)
    recharge = (liquid + melt) * xp.clip(stores[1] / capacity, None, 1) ** p[3]
    soil = stores[1] + liquid + melt - recharge
    evaporation = weather[2] * xp.clip(soil / (0.7 * capacity), None, 1)
    percolation = xp.minimum(stores[2] + recharge, p[4])
    upper = stores[2] + recharge - percolation
    quick = p[6] * nn.relu(upper - p[5]) + p[7] * upper
    lower = stores[3] + percolation
    base = p[8] * lower
    return snow - melt, soil - evaporation, upper - quick, lower - base, quick + base


def runoff_calibration_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    day = optimise(partial(runoff_day, torch, torch))

    def calibrate(
        parameters: Array, rain: Array, temperature: Array, demand: Array, observed: Array
    ) -> State:
        with torch.enable_grad():
            leaf = parameters.detach().requires_grad_()
            p = leaf.unbind()
            # Stores that need gradients from the start let one compiled step serve every day.
            snow, upper, lower = (torch.full_like(p[2], 10).requires_grad_() for _ in range(3))
            stores = [snow, 0.5 * p[2], upper, lower]
            flows = []
            for weather in zip(rain, temperature, demand, strict=True):
                *stores, flow = day(p, tuple(stores), weather)
                flows.append(flow)
            error = ((torch.stack(flows) - observed) ** 2).mean(0) / observed.var(0, correction=0)
            (gradient,) = torch.autograd.grad(error.sum(), leaf)
        return 1 - error.detach(), gradient

    return bound(calibrate, inputs, BASINS)


def runoff_calibration_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def misfit(
        parameters: Array, rain: Array, temperature: Array, demand: Array, observed: Array
    ) -> State:
        p = tuple(parameters)

        def day(stores: State, weather: State) -> tuple[State, Array]:
            after = runoff_day(jnp, jax.nn, p, stores, weather)
            return after[:4], after[4]

        filled = jnp.full_like(p[2], 10)
        _, flow = jax.lax.scan(
            day, (filled, 0.5 * p[2], filled, filled), (rain, temperature, demand)
        )
        error = ((flow - observed) ** 2).mean(0) / observed.var(0)
        return error.sum(), 1 - error

    def calibrate(*arguments: Array) -> State:
        gradient, efficiency = jax.grad(misfit, has_aux=True)(*arguments)
        return efficiency, gradient

    return bound(optimise(calibrate), inputs, BASINS)


def small_product(a: Array, b: Array) -> Array:
    # Batched BLAS is slow on millions of 3 x 3 matrices, and does not fuse.
    return sum(a[:, :, k, None] * b[:, None, k] for k in range(3))


def hyperelastic_elements(
    xp: Array, identity: Array, points: Array, displacements: Array, cells: Array, mu: Array
) -> State:
    """The forces on each element's corners, its stress, and the total energy."""

    def edges(field: Array) -> Array:
        values = field[cells]
        return values[:, 1:] - values[:, :1]

    def cofactors(m: Array) -> Array:
        return xp.linalg.cross(xp.roll(m, -1, 1), xp.roll(m, -2, 1))

    def each(x: Array) -> Array:
        return x[:, None, None]

    lame = 4 * mu
    rest = edges(points)
    normals = cofactors(rest)
    determinant = (rest[:, 0] * normals[:, 0]).sum(1)
    volume = abs(determinant) / 6
    slopes = normals / each(determinant)
    f = identity + small_product(edges(displacements).swapaxes(1, 2), slopes)
    h = cofactors(f)
    j = (f[:, 0] * h[:, 0]).sum(1)
    log_j = xp.log(j)
    piola = each(mu) * f + each((lame * log_j - mu) / j) * h
    pulls = each(volume) * small_product(slopes, piola.swapaxes(1, 2))
    loads = xp.concatenate([-pulls.sum(1)[:, None], pulls], 1)
    stretch = (f * f).sum((1, 2))
    deviator = small_product(f, f.swapaxes(1, 2)) - each(stretch / 3) * identity
    von_mises = mu / j * xp.sqrt(1.5 * (deviator * deviator).sum((1, 2)))
    density = mu * ((stretch - 3) / 2 - log_j) + lame / 2 * log_j**2
    return loads.reshape(-1, 3), von_mises, (volume * density).sum()


def hyperelastic_forces_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def assemble(points: Array, displacements: Array, cells: Array, mu: Array) -> State:
        identity = torch.eye(3, dtype=points.dtype, device=points.device)
        loads, *rest = hyperelastic_elements(torch, identity, points, displacements, cells, mu)
        return (torch.zeros_like(points).index_add_(0, cells.reshape(-1), loads), *rest)

    return bound(optimise(assemble), inputs, MESH)


def hyperelastic_forces_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    def assemble(points: Array, displacements: Array, cells: Array, mu: Array) -> State:
        loads, *rest = hyperelastic_elements(jnp, jnp.eye(3), points, displacements, cells, mu)
        return (jnp.zeros_like(points).at[cells.reshape(-1)].add(loads), *rest)

    return bound(optimise(assemble), inputs, MESH)


def hyperelastic_forces_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def assemble(points: Array, displacements: Array, cells: Array, mu: Array) -> State:
        loads, *rest = hyperelastic_elements(xp, xp.eye(3), points, displacements, cells, mu)
        forces = xp.zeros_like(points)
        xp.add.at(forces, cells.reshape(-1), loads)
        return (forces, *rest)

    return bound(assemble, inputs, MESH)


def detrended(records: Array, ramp: Array) -> Array:
    centred = records - records.mean(2)[:, :, None]
    return centred - ramp * ((centred * ramp).sum(2) / (ramp * ramp).sum())[:, :, None]


def correlations(xp: Array, fft: Array, einsum: Array, traces: Array, band: Array) -> State:
    spectra = fft.rfft(traces, PADDED)
    white = spectra * (band / (abs(spectra) + 1))
    cross = einsum("awf,bwf->abf", white.conj(), white) / white.shape[1]
    circular = fft.irfft(cross, PADDED)
    return (xp.concatenate([circular[..., -LAGS:], circular[..., : LAGS + 1]], 2),)


def noise_correlation_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def correlate(records: Array, taper: Array, band: Array) -> State:
        level = detrended(records, torch.linspace(-1, 1, len(taper), device=records.device))
        amplitude = torch.nn.functional.avg_pool1d(level.abs(), SMOOTHING, 1, SMOOTHING // 2)
        return correlations(torch, torch.fft, torch.einsum, level / amplitude * taper, band)

    return bound(optimise(correlate), inputs, NOISE)


def noise_correlation_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def correlate(records: Array, taper: Array, band: Array) -> State:
        level = detrended(records, jnp.linspace(-1, 1, len(taper), dtype=records.dtype))
        sums = jax.lax.reduce_window(
            abs(level), 0.0, jax.lax.add, (1, 1, SMOOTHING), (1, 1, 1), "SAME"
        )
        einsum = partial(jnp.einsum, precision="highest")
        return correlations(jnp, jnp.fft, einsum, level / (sums / SMOOTHING) * taper, band)

    return bound(optimise(correlate), inputs, NOISE)


def noise_correlation_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, ndimage, fft = library.np, library.scipy("ndimage"), library.scipy("fft")

    def correlate(records: Array, taper: Array, band: Array) -> State:
        level = detrended(records, xp.linspace(-1, 1, len(taper), dtype=records.dtype))
        amplitude = ndimage.uniform_filter1d(abs(level), SMOOTHING, axis=2, mode="constant")
        return correlations(xp, fft, xp.einsum, level / amplitude * taper, band)

    return bound(correlate, inputs, NOISE)


def clipped_coadd(
    xp: Array,
    arange: Callable[[int], Array],
    median: Callable[[Array], Array],
    raw: Array,
    dark: Array,
    flat: Array,
    weights: Array,
    dithers: Array,
) -> State:
    frames, height, width = raw.shape
    rows = dithers[0] + arange(height - MARGIN)[:, None]
    columns = dithers[1] + arange(width - MARGIN)
    aligned = ((raw - dark) / flat)[arange(frames)[:, None, None], rows, columns]
    deviation = abs(aligned - median(aligned))
    sigma = 1.4826 * median(deviation)
    kept = (deviation <= 4 * sigma) * weights
    exposure = kept.sum(0)
    return (kept * aligned).sum(0) / exposure, 1 / xp.sqrt(exposure), sigma


def clipped_coadd_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    device = inputs["raw"].device

    def arange(count: int) -> Array:
        return torch.arange(count, device=device)

    def median(x: Array) -> Array:
        # The count of frames is odd, so PyTorch's lower median is the median.
        return x.median(0).values

    return bound(optimise(partial(clipped_coadd, torch, arange, median)), inputs, FRAMES)


def clipped_coadd_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    function = partial(clipped_coadd, jnp, jnp.arange, partial(jnp.median, axis=0))
    return bound(optimise(function), inputs, FRAMES)


def clipped_coadd_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np
    return bound(partial(clipped_coadd, xp, xp.arange, partial(xp.median, axis=0)), inputs, FRAMES)


TWINS = {
    "lomb_scargle": Twins(
        1e-10,
        eager=lomb_scargle_eager,
        compile=lomb_scargle_compile,
        jax=lomb_scargle_jax,
        cupy=lomb_scargle_cupy,
    ),
    "runoff_calibration": Twins(
        1e-10,
        eager=runoff_calibration_torch,
        compile=runoff_calibration_torch,
        jax=runoff_calibration_jax,
    ),
    "hyperelastic_forces": Twins(
        1e-10,
        eager=hyperelastic_forces_torch,
        compile=hyperelastic_forces_torch,
        jax=hyperelastic_forces_jax,
        cupy=hyperelastic_forces_cupy,
    ),
    "noise_correlation": Twins(
        1e-4,
        eager=noise_correlation_torch,
        compile=noise_correlation_torch,
        jax=noise_correlation_jax,
        cupy=noise_correlation_cupy,
    ),
    # In a few pixels of a million, rounding moves a sample across the clip, which shifts the
    # pixel's error by a few per cent.
    "clipped_coadd": Twins(
        3e-4,
        eager=clipped_coadd_torch,
        compile=clipped_coadd_torch,
        jax=clipped_coadd_jax,
        cupy=clipped_coadd_cupy,
    ),
}
