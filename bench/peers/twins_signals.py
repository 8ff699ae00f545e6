"""The twins of bench/twins/signals.cc."""

from eager_framework import Eager
from expressions import Array
from science_library import State
from science_models import Call, Optimise
from twin import Inputs, Twins

TRAINING_CELLS = 9 * 21 - 3 * 5
DETECTIONS = 100
UNREACHED = -1_000_000
WPE_TAPS = 10
WPE_DELAY = 3
WPE_PASSES = 3
GATE = 11


def doppler_power(xp: Array, fft: Array, inputs: Inputs) -> Array:
    samples, taps = inputs["echo_i"].shape[-1], inputs["chirp_i"].shape[0]
    length = 1 << (samples - 1).bit_length()
    echoes = fft.fft(inputs["echo_i"] + 1j * inputs["echo_q"], length)
    matched = fft.fft(inputs["chirp_i"] + 1j * inputs["chirp_q"], length).conj()
    ranges = fft.ifft(echoes * matched)[..., : samples - taps + 1]
    doppler = fft.fft(ranges * inputs["taper"], None, 1)
    return fft.fftshift(xp.square(xp.abs(doppler)).sum(0), 0)


def range_doppler_cfar_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def detect(echo_i: Array, echo_q: Array, chirp_i: Array, chirp_q: Array, taper: Array) -> State:
        samples, taps = echo_i.shape[-1], chirp_i.shape[0]
        length = 1 << (samples - 1).bit_length()
        echoes = torch.fft.fft(torch.complex(echo_i, echo_q), length)
        matched = torch.fft.fft(torch.complex(chirp_i, chirp_q), length).conj()
        ranges = torch.fft.ifft(echoes * matched)[..., : samples - taps + 1]
        doppler = torch.fft.fft(ranges * taper, dim=1)
        power = torch.fft.fftshift(doppler.abs().square().sum(0), 0)
        padded = functional.pad(power[None], (10, 10, 4, 4), mode="circular")
        outer = functional.avg_pool2d(padded, (9, 21), 1, divisor_override=1)
        guard = functional.avg_pool2d(padded[:, 3:-3, 8:-8], (3, 5), 1, divisor_override=1)
        ratio = power * TRAINING_CELLS / (outer - guard)[0]
        return ratio, ratio.flatten().topk(DETECTIONS).values

    function = optimise(detect)
    names = ("echo_i", "echo_q", "chirp_i", "chirp_q", "taper")
    return lambda: function(*(inputs[name] for name in names))


def range_doppler_cfar_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp
    from jax import lax

    def detect(arrays: Inputs) -> State:
        power = doppler_power(jnp, jnp.fft, arrays)
        padded = jnp.pad(power, ((4, 4), (10, 10)), "wrap")
        outer = lax.reduce_window(padded, 0.0, lax.add, (9, 21), (1, 1), "VALID")
        guard = lax.reduce_window(padded[3:-3, 8:-8], 0.0, lax.add, (3, 5), (1, 1), "VALID")
        ratio = power * TRAINING_CELLS / (outer - guard)
        return ratio, lax.top_k(ratio.ravel(), DETECTIONS)[0]

    function = optimise(detect)
    return lambda: function(inputs)


def range_doppler_cfar_cupy(inputs: Inputs, library: Eager) -> Call:
    xp, fft, ndimage = library.np, library.scipy("fft"), library.scipy("ndimage")

    def detect() -> State:
        power = doppler_power(xp, fft, inputs)
        outer = ndimage.uniform_filter(power, (9, 21), mode="wrap") * (9 * 21)
        guard = ndimage.uniform_filter(power, (3, 5), mode="wrap") * (3 * 5)
        ratio = power * TRAINING_CELLS / (outer - guard)
        return ratio, xp.sort(ratio.ravel())[-DETECTIONS:][::-1]

    return detect


def add_compare_select(xp: Array, metrics: Array, soft: Array, symbols: Array) -> State:
    branches = soft[:, :1] * symbols[0] + soft[:, 1:] * symbols[1]
    paths = (metrics[:, :, None] + branches.reshape(-1, 64, 2)).reshape(-1, 128)
    low, high = paths[:, :64], paths[:, 64:]
    return xp.maximum(low, high), high > low


def viterbi_decode_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def select(metrics: Array, soft: Array, symbols: Array) -> State:
        return add_compare_select(torch, metrics, soft, symbols)

    def trace_back(state: Array, choices: Array) -> Array:
        return torch.add(state >> 1, choices.gather(1, state), alpha=32)

    forward, backward = optimise(select), optimise(trace_back)

    def decode() -> State:
        soft = inputs["soft"]
        metrics = soft.new_full((soft.shape[0], 64), UNREACHED)
        metrics[:, 0] = 0
        choices = []
        for pair in soft.unbind(1):
            metrics, choice = forward(metrics, pair, inputs["symbols"])
            choices.append(choice)
        states = [soft.new_zeros((soft.shape[0], 1), dtype=torch.int64)]
        for choice in choices[:0:-1]:
            states.append(backward(states[-1], choice))
        return (torch.cat(states[::-1], 1) & 1).to(torch.uint8), metrics[:, 0]

    return decode


def viterbi_decode_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp
    from jax import lax

    def decode(soft: Array, symbols: Array) -> State:
        def select(metrics: Array, pair: Array) -> Array:
            return add_compare_select(jnp, metrics, pair, symbols)

        def trace_back(state: Array, choice: Array) -> tuple[Array, Array]:
            is_high = jnp.take_along_axis(choice, state[:, None], 1)[:, 0]
            return (state >> 1) + 32 * is_high, (state & 1).astype(jnp.uint8)

        frames = soft.shape[0]
        start = jnp.full((frames, 64), UNREACHED, jnp.int32).at[:, 0].set(0)
        metrics, choices = lax.scan(select, start, soft.swapaxes(0, 1))
        _, bits = lax.scan(trace_back, jnp.zeros(frames, jnp.int32), choices, reverse=True)
        return bits.T, metrics[:, 0]

    function = optimise(decode)
    return lambda: function(inputs["soft"], inputs["symbols"])


def viterbi_decode_cupy(inputs: Inputs, library: Eager) -> Call:
    xp = library.np

    def decode() -> State:
        soft = inputs["soft"]
        frames, steps, _ = soft.shape
        metrics = xp.full((frames, 64), UNREACHED, xp.int32)
        metrics[:, 0] = 0
        choices = []
        for step in range(steps):
            metrics, choice = add_compare_select(xp, metrics, soft[:, step], inputs["symbols"])
            choices.append(choice)
        rows = xp.arange(frames) * 64
        states = [xp.zeros(frames, xp.int64)]
        for choice in choices[:0:-1]:
            states.append((states[-1] >> 1) + 32 * choice.take(rows + states[-1]))
        return (xp.stack(states[::-1], 1) & 1).astype(xp.uint8), metrics[:, 0]

    return decode


def predict_and_subtract(xp: Array, heard: Array, padded: Array) -> State:
    bins, _, frames = heard.shape
    past = xp.stack([padded[..., tap : tap + frames] for tap in range(WPE_TAPS)], 2)
    past = past.reshape(bins, -1, frames)
    past_adjoint, heard_adjoint = past.conj().swapaxes(1, 2), heard.conj().swapaxes(1, 2)
    clean = heard
    for _ in range(WPE_PASSES):
        power = xp.square(xp.abs(clean)).mean(1)[:, None]
        weighted = past * (1 / xp.clip(power, 1e-2, None))
        filters = xp.linalg.solve(weighted @ past_adjoint, weighted @ heard_adjoint)
        clean = heard - filters.conj().swapaxes(1, 2) @ past
    return clean.real, clean.imag


def dereverberate(xp: Array, real: Array, imaginary: Array) -> State:
    heard = real + 1j * imaginary
    padded = xp.pad(heard, ((0, 0), (0, 0), (WPE_TAPS + WPE_DELAY - 1, 0)))
    return predict_and_subtract(xp, heard, padded)


def wpe_dereverberation_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch

    def run(real: Array, imaginary: Array) -> State:
        heard = torch.complex(real, imaginary)
        padded = torch.nn.functional.pad(heard, (WPE_TAPS + WPE_DELAY - 1, 0))
        return predict_and_subtract(torch, heard, padded)

    function = optimise(run)
    return lambda: function(inputs["real"], inputs["imaginary"])


def wpe_dereverberation_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax

    def run(real: Array, imaginary: Array) -> State:
        # The normal equations need more digits than TF32 has.
        with jax.default_matmul_precision("highest"):
            return dereverberate(jax.numpy, real, imaginary)

    function = optimise(run)
    return lambda: function(inputs["real"], inputs["imaginary"])


def wpe_dereverberation_cupy(inputs: Inputs, library: Eager) -> Call:
    return lambda: dereverberate(library.np, inputs["real"], inputs["imaginary"])


def moveout(xp: Array, vertical: Array, offsets: Array, velocities: Array) -> State:
    lag = xp.outer(250 / velocities, offsets)[..., None]
    time = xp.clip(xp.sqrt(xp.square(vertical) + xp.square(lag)), None, vertical.shape[0])
    mute = xp.clip((1.5 * vertical / time - 1) * 10, 0, 1)
    return xp.floor(time), time - xp.floor(time), mute


def stack_energies(data: Array, before: Array, fraction: Array, mute: Array) -> State:
    """Each row of `data` is a whole gather, and `before` indexes into it."""
    flat = data[:, before] * (mute * (1 - fraction)) + data[:, before + 1] * (mute * fraction)
    return flat.sum(2) ** 2, (flat * flat).sum(2) * mute.sum(1)


def gather_energies(xp: Array, inputs: Inputs) -> State:
    midpoints, traces, samples = inputs["gathers"].shape
    vertical = xp.arange(samples, dtype=xp.float32)
    whole, fraction, mute = moveout(xp, vertical, inputs["offsets"], inputs["velocities"])
    before = whole.astype(xp.int32) + xp.arange(traces, dtype=xp.int32)[:, None] * (samples + 2)
    data = xp.pad(inputs["gathers"], ((0, 0), (0, 0), (0, 2))).reshape(midpoints, -1)
    return stack_energies(data, before, fraction, mute)


def velocity_semblance_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def gate(x: Array) -> Array:
        return functional.avg_pool1d(x, GATE, 1, GATE // 2) * GATE

    def analyse(gathers: Array, offsets: Array, velocities: Array) -> State:
        _, traces, samples = gathers.shape
        vertical = torch.arange(samples, dtype=gathers.dtype, device=gathers.device)
        whole, fraction, mute = moveout(torch, vertical, offsets, velocities)
        before = whole.long() + torch.arange(traces, device=gathers.device)[:, None] * (samples + 2)
        data = functional.pad(gathers, (0, 2)).flatten(1)
        coherent, total = stack_energies(data, before, fraction, mute)
        return (gate(coherent) / (gate(total) + 1),)

    function = optimise(analyse)
    return lambda: function(inputs["gathers"], inputs["offsets"], inputs["velocities"])


def velocity_semblance_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax.numpy as jnp
    from jax import lax

    def gate(x: Array) -> Array:
        return lax.reduce_window(x, 0.0, lax.add, (1, 1, GATE), (1, 1, 1), "SAME")

    def analyse(arrays: Inputs) -> State:
        coherent, total = gather_energies(jnp, arrays)
        return (gate(coherent) / (gate(total) + 1),)

    function = optimise(analyse)
    return lambda: function(inputs)


def velocity_semblance_cupy(inputs: Inputs, library: Eager) -> Call:
    ndimage = library.scipy("ndimage")

    def gate(x: Array) -> Array:
        return ndimage.uniform_filter1d(x, GATE, mode="constant") * GATE

    def analyse() -> State:
        coherent, total = gather_energies(library.np, inputs)
        return (gate(coherent) / (gate(total) + 1),)

    return analyse


def flow_penalty(xp: Array, local: Array, first: Array, warped: Array, flow: Array) -> Array:
    a, b = local(first), local(warped)
    variances = local(first**2 + warped**2) - a**2 - b**2
    covariance = local(first * warped) - a * b
    ssim = (2 * a * b + 1e-4) * (2 * covariance + 9e-4)
    ssim = ssim / ((a**2 + b**2 + 1e-4) * (variances + 9e-4))
    total = 0.425 * (1 - ssim).mean() + 0.15 * xp.sqrt((warped - first) ** 2 + 1e-3).mean()
    for axis in (2, 3):
        edges = xp.exp(-10 * xp.abs(xp.diff(first, 1, axis)).mean(1))[:, None]
        total = total + 0.1 * (edges * xp.sqrt(xp.diff(flow, 1, axis) ** 2 + 1e-3)).mean()
    return total


def optical_flow_loss_torch(inputs: Inputs, optimise: Optimise) -> Call:
    import torch
    from torch.nn import functional

    def local(x: Array) -> Array:
        return functional.avg_pool2d(x, 3, 1)

    def loss(flow: Array, first: Array, second: Array) -> Array:
        height, width = flow.shape[2:]
        x = torch.arange(width, device=flow.device) + flow[:, 0]
        y = torch.arange(height, device=flow.device)[:, None] + flow[:, 1]
        grid = torch.stack((x * (2 / (width - 1)) - 1, y * (2 / (height - 1)) - 1), -1)
        warped = functional.grid_sample(second, grid, padding_mode="border", align_corners=True)
        return flow_penalty(torch, local, first, warped, flow)

    function = optimise(loss)

    def differentiate() -> State:
        flow = inputs["flow"].detach().requires_grad_()
        with torch.enable_grad():
            value = function(flow, inputs["first"], inputs["second"])
        return value.detach(), torch.autograd.grad(value, flow)[0]

    return differentiate


def optical_flow_loss_jax(inputs: Inputs, optimise: Optimise) -> Call:
    import jax
    import jax.numpy as jnp
    from jax import lax
    from jax.scipy.ndimage import map_coordinates

    def local(x: Array) -> Array:
        return lax.reduce_window(x, 0.0, lax.add, (1, 1, 3, 3), (1, 1, 1, 1), "VALID") / 9

    def warp(plane: Array, flow: Array) -> Array:
        height, width = plane.shape
        places = [jnp.arange(height)[:, None] + flow[1], jnp.arange(width) + flow[0]]
        return map_coordinates(plane, places, order=1, mode="nearest")

    def loss(flow: Array, first: Array, second: Array) -> Array:
        warped = jax.vmap(jax.vmap(warp, (0, None)))(second, flow)
        return flow_penalty(jnp, local, first, warped, flow)

    function = optimise(jax.value_and_grad(loss))
    return lambda: function(inputs["flow"], inputs["first"], inputs["second"])


TWINS = {
    "range_doppler_cfar": Twins(
        1e-4,
        eager=range_doppler_cfar_torch,
        compile=range_doppler_cfar_torch,
        jax=range_doppler_cfar_jax,
        cupy=range_doppler_cfar_cupy,
    ),
    # All in integers, with one rule for ties, so the results are exact.
    "viterbi_decode": Twins(
        1e-10,
        eager=viterbi_decode_torch,
        compile=viterbi_decode_torch,
        jax=viterbi_decode_jax,
        cupy=viterbi_decode_cupy,
    ),
    "wpe_dereverberation": Twins(
        1e-4,
        eager=wpe_dereverberation_torch,
        compile=wpe_dereverberation_torch,
        jax=wpe_dereverberation_jax,
        cupy=wpe_dereverberation_cupy,
    ),
    # An f32 time near sample 1,500 is only good to 1e-4 of a sample.
    "velocity_semblance": Twins(
        3e-4,
        eager=velocity_semblance_torch,
        compile=velocity_semblance_torch,
        jax=velocity_semblance_jax,
        cupy=velocity_semblance_cupy,
    ),
    # grid_sample's scaled coordinates are good to 1e-4 of a pixel, and SSIM's variances cancel.
    "optical_flow_loss": Twins(
        1e-3,
        eager=optical_flow_loss_torch,
        compile=optical_flow_loss_torch,
        jax=optical_flow_loss_jax,
    ),
}
