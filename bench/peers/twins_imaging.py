"""The twins of bench/twins/imaging.cc."""

import math
from collections.abc import Callable

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

PADDED = 2048
TILES = 8
LEVELS = 256
PATCH = 5
SEARCH = 11
RIM = PATCH // 2
REACH = SEARCH // 2
NOISE = 0.08
HOP = 160


def mix(start: Array, end: Array, share: Array) -> Array:
    return start + share * (end - start)


def ct_reconstruction_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def reconstruct(sinogram: Array, angles: Array, pixels: Array) -> State:
        detectors = sinogram.shape[1]
        frequency = torch.fft.rfftfreq(PADDED, device=sinogram.device)
        ramp = frequency * torch.cos(math.pi * frequency)
        filtered = torch.fft.irfft(torch.fft.rfft(sinogram, PADDED) * ramp)[:, :detectors]
        angle = angles[:, None, None]
        x = pixels * (2 / (detectors - 1))
        position = x * angle.cos() + x[:, None] * angle.sin()
        grid = torch.stack([position, position.new_zeros(()).expand_as(position)], -1)
        rays = functional.grid_sample(filtered[:, None, None], grid, align_corners=True)
        return (math.pi * rays[:, 0].mean(0),)

    function = optimise(reconstruct)
    return lambda: function(inputs["sinogram"], inputs["angles"], inputs["pixels"])


def ct_reconstruction_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp
    from jax import lax

    def reconstruct(sinogram: Array, angles: Array, pixels: Array) -> State:
        views, detectors = sinogram.shape
        frequency = jnp.fft.rfftfreq(PADDED)
        ramp = frequency * jnp.cos(math.pi * frequency)
        filtered = jnp.fft.irfft(jnp.fft.rfft(sinogram, PADDED) * ramp)[:, :detectors]
        angle = angles[:, None, None]
        # Without the barrier XLA may round a position differently for its index and its fraction.
        across, down = lax.optimization_barrier(
            (pixels * jnp.cos(angle) + (detectors - 1) / 2, pixels[:, None] * jnp.sin(angle))
        )
        position = across + down
        left = jnp.floor(position).astype(jnp.int32)
        view = jnp.arange(views)[:, None, None]
        rays = mix(filtered[view, left], filtered[view, left + 1], position - left)
        return (math.pi * rays.mean(0),)

    function = optimise(reconstruct)
    return lambda: function(inputs["sinogram"], inputs["angles"], inputs["pixels"])


def ct_reconstruction_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, ndimage = library.np, library.scipy("ndimage")
    sinogram, pixels = inputs["sinogram"], inputs["pixels"]
    views, detectors = sinogram.shape

    def reconstruct() -> State:
        frequency = xp.fft.rfftfreq(PADDED).astype(xp.float32)
        ramp = frequency * xp.cos(math.pi * frequency)
        filtered = xp.fft.irfft(xp.fft.rfft(sinogram, PADDED) * ramp)[:, :detectors]
        angle = inputs["angles"][:, None, None]
        places = xp.empty((2, views, pixels.size, pixels.size), xp.float32)
        places[0] = xp.arange(views, dtype=xp.float32)[:, None, None]
        across = pixels * xp.cos(angle) + (detectors - 1) / 2
        xp.add(across, pixels[:, None] * xp.sin(angle), out=places[1])
        return (math.pi * ndimage.map_coordinates(filtered, places, order=1).mean(0),)

    return reconstruct


def equalising_tables(counts: Array, area: int) -> Array:
    clipped = (counts / area).clip(None, 3 / LEVELS)
    excess = 1 - clipped.sum(-1)[..., None]
    return 255 * (clipped + excess / LEVELS).cumsum(-1)


def neighbouring_tiles(xp: Array, pixels: int) -> State:
    position = (xp.arange(pixels, dtype=xp.float32) + 0.5) * (TILES / pixels) - 0.5
    position = position.clip(0, TILES - 1)
    first = position.astype(xp.int32)
    return first, xp.minimum(first + 1, TILES - 1), position - xp.floor(position)


def clahe(xp: Array, level: Array, count: Callable[[Array, int], Array]) -> State:
    frames, height, width = level.shape
    frame = xp.arange(frames, dtype=xp.int32)[:, None, None]
    row = xp.arange(height, dtype=xp.int32)[:, None] // (height // TILES)
    column = xp.arange(width, dtype=xp.int32) // (width // TILES)
    bins = ((frame * TILES + row) * TILES + column) * LEVELS + level
    counts = count(bins.ravel(), frames * TILES * TILES * LEVELS).astype(xp.float32)
    tables = equalising_tables(counts.reshape(-1, LEVELS), height * width // TILES**2).ravel()
    top, bottom, down = neighbouring_tiles(xp, height)
    left, right, across = neighbouring_tiles(xp, width)

    def along_row(tiles: Array) -> Array:
        start = (frame * TILES + tiles[:, None]) * (TILES * LEVELS) + level
        return mix(tables[start + left * LEVELS], tables[start + right * LEVELS], across)

    return (mix(along_row(top), along_row(bottom), down[:, None]),)


def median_clahe_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def enhance(video: Array) -> State:
        frames, height, width = video.shape
        device = video.device
        padded = functional.pad(video, (1, 1, 1, 1), mode="replicate")
        level = padded.unfold(1, 3, 1).unfold(2, 3, 1).flatten(3).median(-1).values
        tiled = level.reshape(frames, TILES, height // TILES, TILES, width // TILES)
        bins = tiled.transpose(2, 3).flatten(3).long()
        counts = torch.zeros(frames, TILES, TILES, LEVELS, device=device)
        counts.scatter_add_(3, bins, counts.new_ones(()).expand_as(bins))
        tables = equalising_tables(counts, bins.shape[3])
        # The tables form a volume, which is sampled at each pixel's level, column and row.
        z = (level + 0.5) * (2 / LEVELS) - 1
        x = (torch.arange(width, device=device) + 0.5) * (2 / width) - 1
        y = (torch.arange(height, device=device)[:, None] + 0.5) * (2 / height) - 1
        grid = torch.stack([z, x.expand_as(z), y.expand_as(z)], -1)
        result = functional.grid_sample(
            tables[:, None], grid[:, None], padding_mode="border", align_corners=False
        )
        return (result[:, 0, 0],)

    function = optimise(enhance)
    return lambda: function(inputs["video"])


def median_clahe_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp

    def enhance(video: Array) -> State:
        _, height, width = video.shape
        padded = jnp.pad(video, ((0, 0), (1, 1), (1, 1)), "edge")
        shifts = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
        level = jnp.median(jnp.stack(shifts, -1), -1).astype(jnp.int32)
        return clahe(jnp, level, lambda bins, length: jnp.bincount(bins, length=length))

    function = optimise(enhance)
    return lambda: function(inputs["video"])


def median_clahe_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, ndimage = library.np, library.scipy("ndimage")

    def enhance() -> State:
        level = ndimage.median_filter(inputs["video"], size=(1, 3, 3), mode="nearest")
        return clahe(xp, level, lambda bins, length: xp.bincount(bins, minlength=length))

    return enhance


def search_shifts(padded: Array) -> list[Array]:
    height, width = (extent - 2 * REACH for extent in padded.shape)
    return [padded[i : i + height, j : j + width] for i in range(SEARCH) for j in range(SEARCH)]


def non_local_means_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def add_offset(total: Array, weights: Array, shifted: Array, centre: Array) -> State:
        distance = functional.avg_pool2d((shifted - centre).square()[None], PATCH, 1)[0]
        weight = (2 - distance / NOISE**2).clamp(max=0).exp()
        return torch.addcmul(total, weight, shifted[RIM:-RIM, RIM:-RIM]), weights + weight

    step = optimise(add_offset)
    image = inputs["image"]

    def denoise() -> State:
        centre = functional.pad(image[None], (RIM,) * 4, mode="reflect")[0]
        padded = functional.pad(image[None], (RIM + REACH,) * 4, mode="reflect")[0]
        total, weights = torch.zeros_like(image), torch.zeros_like(image)
        for shifted in search_shifts(padded):
            total, weights = step(total, weights, shifted, centre)
        return (total / weights,)

    return denoise


def non_local_means_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp
    from jax import lax

    def denoise(image: Array) -> State:
        centre = jnp.pad(image, RIM, "reflect")
        padded = jnp.pad(image, RIM + REACH, "reflect")

        def add_offset(i: Array, sums: State) -> State:
            shifted = lax.dynamic_slice(padded, (i // SEARCH, i % SEARCH), centre.shape)
            squares = jnp.square(shifted - centre)
            distance = lax.reduce_window(squares, 0.0, lax.add, (PATCH, PATCH), (1, 1), "VALID")
            weight = jnp.exp(jnp.minimum(2 - distance / (PATCH * NOISE) ** 2, 0))
            return sums[0] + weight * shifted[RIM:-RIM, RIM:-RIM], sums[1] + weight

        zeros = jnp.zeros_like(image)
        total, weights = lax.fori_loop(0, SEARCH**2, add_offset, (zeros, zeros))
        return (total / weights,)

    function = optimise(denoise)
    return lambda: function(inputs["image"])


def non_local_means_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, ndimage = library.np, library.scipy("ndimage")
    image = inputs["image"]

    def denoise() -> State:
        centre = xp.pad(image, RIM, "reflect")
        total, weights = xp.zeros_like(image), xp.zeros_like(image)
        for shifted in search_shifts(xp.pad(image, RIM + REACH, "reflect")):
            distance = ndimage.uniform_filter(xp.square(shifted - centre), PATCH)
            weight = xp.exp(xp.minimum(2 - distance[RIM:-RIM, RIM:-RIM] / NOISE**2, 0))
            total += weight * shifted[RIM:-RIM, RIM:-RIM]
            weights += weight
        return (total / weights,)

    return denoise


def emphasise(audio: Array) -> Array:
    return audio[:, 1:] - 0.97 * audio[:, :-1]


def slopes(padded: Array) -> Array:
    return (padded[:, 3:-1] - padded[:, 1:-3] + 2 * (padded[:, 4:] - padded[:, :-4])) / 10


def mfcc_of_frames(xp: Array, frames: Array, filters: Array, cosines: Array) -> State:
    power = xp.square(xp.abs(xp.fft.rfft(frames)))
    decibels = 10 * xp.log10(xp.maximum(xp.tensordot(power, filters, 1), 1e-10))
    floored = xp.maximum(decibels, decibels.max((1, 2), keepdims=True) - 80)
    cepstra = xp.tensordot(floored, cosines, 1)
    normal = (cepstra - cepstra.mean(1, keepdims=True)) / cepstra.std(1, keepdims=True)
    padded = xp.pad(normal, ((0, 0), (2, 2), (0, 0)), "edge")
    return (xp.concatenate([normal, slopes(padded)], -1),)


def mfcc_features_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def features(audio: Array, window: Array, filters: Array, cosines: Array) -> State:
        frames = emphasise(audio).unfold(1, window.shape[0], HOP)
        power = torch.fft.rfft(frames * window).abs().square()
        decibels = 10 * (power @ filters).clamp(min=1e-10).log10()
        cepstra = torch.maximum(decibels, decibels.amax((1, 2), keepdim=True) - 80) @ cosines
        deviation, mean = torch.std_mean(cepstra, 1, correction=0, keepdim=True)
        normal = (cepstra - mean) / deviation
        padded = functional.pad(normal, (0, 0, 2, 2), mode="replicate")
        return (torch.cat([normal, slopes(padded)], -1),)

    function = optimise(features)
    return lambda: function(inputs["audio"], inputs["window"], inputs["filters"], inputs["cosines"])


def mfcc_features_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp

    def features(audio: Array, window: Array, filters: Array, cosines: Array) -> State:
        signal = emphasise(audio)

        def frame(start: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(signal, start, window.size, 1)

        starts = jnp.arange(0, signal.shape[1] - window.size + 1, HOP)
        frames = jax.vmap(frame, out_axes=1)(starts)
        # The default on a GPU is TF32, which the other libraries do not use here.
        with jax.default_matmul_precision("highest"):
            return mfcc_of_frames(jnp, frames * window, filters, cosines)

    function = optimise(features)
    return lambda: function(inputs["audio"], inputs["window"], inputs["filters"], inputs["cosines"])


def mfcc_features_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, window = library.np, inputs["window"]

    def features() -> State:
        signal = emphasise(inputs["audio"])
        shape = (signal.shape[0], (signal.shape[1] - window.size) // HOP + 1, window.size)
        row, sample = signal.strides
        frames = xp.lib.stride_tricks.as_strided(signal, shape, (row, HOP * sample, sample))
        return mfcc_of_frames(xp, frames * window, inputs["filters"], inputs["cosines"])

    return features


def adapt(weights: Array, recent: Array, heard: Array) -> State:
    error = heard - (weights * recent).sum(1)
    gain = 0.5 * error / ((recent * recent).sum(1) + 1e-3)
    return weights + gain[:, None] * recent, error


def cancel_echo(xp: Array, step: Callable[..., State], inputs: Inputs) -> State:
    far, microphone, weights = inputs["far"], inputs["microphone"], inputs["weights"]
    taps = weights.shape[1]
    errors = []
    for t in range(microphone.shape[1]):
        weights, error = step(weights, far[:, t : t + taps], microphone[:, t])
        errors.append(error)
    return xp.stack(errors, 1), weights


def echo_canceller_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    step = optimise(adapt)
    return lambda: cancel_echo(torch, step, inputs)


def echo_canceller_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp
    from jax import lax

    def cancel(far: Array, microphone: Array, initial: Array) -> State:
        def step(weights: Array, now: State) -> tuple[Array, Array]:
            recent = lax.dynamic_slice_in_dim(far, now[0], weights.shape[1], 1)
            weights, error = adapt(weights, recent, now[1])
            return weights, error

        weights, errors = lax.scan(step, initial, (jnp.arange(microphone.shape[1]), microphone.T))
        return errors.T, weights

    function = optimise(cancel)
    return lambda: function(inputs["far"], inputs["microphone"], inputs["weights"])


def echo_canceller_cupy(inputs: Inputs, library: Eager) -> Call:
    return lambda: cancel_echo(library.np, adapt, inputs)


TWINS = {
    "ct_reconstruction": Twins(
        1e-4,
        eager=ct_reconstruction_torch,
        compile=ct_reconstruction_torch,
        jax=ct_reconstruction_jax,
        cupy=ct_reconstruction_cupy,
    ),
    "median_clahe": Twins(
        1e-4,
        eager=median_clahe_torch,
        compile=median_clahe_torch,
        jax=median_clahe_jax,
        cupy=median_clahe_cupy,
    ),
    "non_local_means": Twins(
        1e-4,
        eager=non_local_means_torch,
        compile=non_local_means_torch,
        jax=non_local_means_jax,
        cupy=non_local_means_cupy,
    ),
    "mfcc_features": Twins(
        1e-4,
        eager=mfcc_features_torch,
        compile=mfcc_features_torch,
        jax=mfcc_features_jax,
        cupy=mfcc_features_cupy,
    ),
    "echo_canceller": Twins(
        1e-4,
        eager=echo_canceller_torch,
        compile=echo_canceller_torch,
        jax=echo_canceller_jax,
        cupy=echo_canceller_cupy,
    ),
}
