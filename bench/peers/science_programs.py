"""The programs of bench/programs/, each as a user of the peer would write it.

jacobi_1d, hdiff, vadv, mandelbrot1, arc_distance, compute, atax and gesummv follow NPBench's
problems. The parts of models are in science_models.py.
"""

import math
from typing import TYPE_CHECKING

from eager_framework import Eager
from expressions import Array
from science_library import AFTER, ALL, BEFORE, HEAD, IN, TAIL, Library, Loops, State

if TYPE_CHECKING:
    from jax_framework import Jax


def jacobi_1d(xp: Loops, a: Array, b: Array, *, steps: int) -> State:
    def step(_: Array, state: State) -> State:
        a, b = state
        b = xp.set(b, IN, 0.33333 * (a[BEFORE] + a[IN] + a[AFTER]))
        return xp.set(a, IN, 0.33333 * (b[BEFORE] + b[IN] + b[AFTER])), b

    return xp.loop(range(1, steps), step, (a.copy(), b.copy()))


def cg(xp: Loops, b: Array) -> State:
    def step(state: State) -> State:
        x, r, p, squares = state
        q = xp.np.pad(p, 1)
        ap = 4.02 * p - q[BEFORE, IN] - q[AFTER, IN] - q[IN, BEFORE] - q[IN, AFTER]
        alpha = squares / xp.np.vdot(p, ap)
        r = r - alpha * ap
        new = xp.np.vdot(r, r)
        return x + alpha * p, r, r + new / squares * p, new

    squares = xp.np.vdot(b, b)
    stop = 1e-16 * squares
    start = (xp.np.zeros_like(b), b, b, squares)
    return xp.loop_while(lambda state: state[3] > stop, step, start)[:1]


def hdiff(xp: Library, f: Array, coefficient: Array) -> State:
    def limited(flux: Array, slope: Array) -> Array:
        return xp.np.where(flux * slope > 0, 0, flux)

    lap = 4.0 * f[IN, IN] - (f[AFTER, IN] + f[BEFORE, IN] + f[IN, AFTER] + f[IN, BEFORE])
    x = limited(lap[TAIL, IN] - lap[HEAD, IN], f[2:-1, 2:-2] - f[1:-2, 2:-2])
    y = limited(lap[IN, TAIL] - lap[IN, HEAD], f[2:-2, 2:-1] - f[2:-2, 1:-2])
    return (f[2:-2, 2:-2] - coefficient * (x[TAIL] - x[HEAD] + y[ALL, TAIL] - y[ALL, HEAD]),)


def vadv(xp: Loops, stage: Array, us: Array, wind: Array, u: Array, tendency: Array) -> State:
    rate, top = 3.0, u.shape[2] - 1

    def w(k: Array) -> Array:
        return wind[1:, :, k] + wind[:-1, :, k]

    def forcing(k: Array) -> Array:
        return rate * u[:, :, k] + tendency[:, :, k] + stage[:, :, k]

    def change(k: Array, to: Array) -> Array:
        return us[:, :, to] - us[:, :, k]

    def forward(k: Array, state: State) -> State:
        c, d = state
        below, above = -0.25 * w(k) * 0.5, 0.25 * w(k + 1) * 0.5
        right = forcing(k) + (-below * change(k, k - 1) - above * change(k, k + 1))
        scale = 1.0 / (rate - below - above - c[:, :, k - 1] * below)
        c = xp.set(c, (ALL, ALL, k), above * scale)
        return c, xp.set(d, (ALL, ALL, k), (right - d[:, :, k - 1] * below) * scale)

    above = 0.25 * w(1) * 0.5
    scale = 1.0 / (rate - above)
    c = xp.set(xp.np.zeros_like(u), (ALL, ALL, 0), above * scale)
    d = xp.set(xp.np.zeros_like(u), (ALL, ALL, 0), (forcing(0) + -above * change(0, 1)) * scale)
    c, d = xp.loop(range(1, top), forward, (c, d))

    def backward(depth: Array, state: State) -> State:
        k = top - 1 - depth
        solution = d[:, :, k] - c[:, :, k] * state[1]
        return xp.set(state[0], (ALL, ALL, k), rate * (solution - u[:, :, k])), solution

    below = -0.25 * w(top) * 0.5
    right = forcing(top) + -below * change(top, top - 1) - d[:, :, top - 1] * below
    solution = right / (rate - below - c[:, :, top - 1] * below)
    result = xp.set(xp.np.empty_like(u), (ALL, ALL, top), rate * (solution - u[:, :, top]))
    return xp.loop(range(top), backward, (result, solution))[:1]


def mandelbrot1(xp: Loops, *, side: int, iterations: int) -> State:
    c = xp.np.linspace(-2.25, 0.75, side) + xp.np.linspace(-1.25, 1.25, side)[:, None] * 1j

    def step(k: Array, state: State) -> State:
        z, count = state
        inside = xp.np.abs(z) < 2.0
        return xp.np.where(inside, z * z + c, z), xp.np.where(inside, k, count)

    start = (xp.np.zeros_like(c), xp.np.zeros((side, side), xp.np.int64))
    _, count = xp.loop(range(iterations), step, start)
    return (xp.np.where(count == iterations - 1, 0, count),)


def arc_distance(xp: Library, lat_1: Array, lon_1: Array, lat_2: Array, lon_2: Array) -> State:
    sin, cos, sqrt = xp.np.sin, xp.np.cos, xp.np.sqrt
    h = sin((lat_2 - lat_1) / 2) ** 2 + cos(lat_1) * cos(lat_2) * sin((lon_2 - lon_1) / 2) ** 2
    return (2 * xp.np.arctan2(sqrt(h), sqrt(1 - h)),)


def compute(xp: Library, a: Array, b: Array) -> State:
    return (xp.np.clip(a, 2, 10) * 4 + b * 3 + 9,)


def atax(xp: Library, a: Array, x: Array) -> State:
    return ((a @ x) @ a,)


def gesummv(xp: Library, a: Array, b: Array, x: Array) -> State:
    return (1.5 * a @ x + 1.2 * b @ x,)


def blur_sobel_by_scipy(xp: Eager, image: Array) -> State:
    ndimage = xp.scipy("ndimage")
    blurred = ndimage.gaussian_filter(image, 2.0)
    return (xp.np.hypot(ndimage.sobel(blurred, 1), ndimage.sobel(blurred, 0)),)


def blur_sobel_by_slices(xp: "Jax", image: Array) -> State:
    def correlate(x: Array, weights: list[float], axis: int) -> Array:
        radius = len(weights) // 2
        widths = [(radius, radius) if each == axis else (0, 0) for each in (0, 1)]
        padded = xp.np.pad(x, widths, mode="symmetric")
        return sum(
            weight * xp.jax.lax.slice_in_dim(padded, k, k + x.shape[axis], axis=axis)
            for k, weight in enumerate(weights)
        )

    bell = [math.exp(-k * k / 8) for k in range(-8, 9)]
    gaussian = [value / sum(bell) for value in bell]
    blurred = correlate(correlate(image, gaussian, 0), gaussian, 1)
    across = correlate(correlate(blurred, [-1, 0, 1], 1), [1, 2, 1], 0)
    down = correlate(correlate(blurred, [-1, 0, 1], 0), [1, 2, 1], 1)
    return (xp.np.hypot(across, down),)


def asian_price(xp: Library, z: Array, spot: Array, volatility: Array) -> Array:
    dt = 1.0 / z.shape[1]
    returns = (0.05 - volatility * volatility / 2) * dt + volatility * math.sqrt(dt) * z
    prices = spot * xp.np.exp(xp.np.cumsum(returns, 1))
    return math.exp(-0.05) * xp.np.maximum(prices.mean(1) - 100, 0).mean()


def mc_asian_by_differences(xp: Library, seed: int, *, paths: int, steps: int) -> State:
    z = xp.np.random.default_rng(seed).standard_normal((paths, steps), dtype=xp.np.float32)

    def price(spot: float, volatility: float) -> Array:
        return asian_price(xp, z, spot, volatility)

    delta = (price(101, 0.2) - price(99, 0.2)) / 2
    return price(100, 0.2), delta, (price(100, 0.21) - price(100, 0.19)) / 0.02


def mc_asian_by_gradient(xp: "Jax", key: Array, *, paths: int, steps: int) -> State:
    z = xp.jax.random.normal(key, (paths, steps), xp.np.float32)
    with_greeks = xp.jax.value_and_grad(asian_price, (2, 3))
    price, (delta, vega) = with_greeks(xp, z, xp.np.float32(100), xp.np.float32(0.2))
    return price, delta, vega


def selective_scan(xp: Library, x: Array, dt: Array, b: Array, c: Array, a: Array) -> State:
    def delayed(t: Array, lag: int, fill: float) -> Array:
        return xp.np.nn.functional.pad(t[:, :-lag], (0, 0, 0, 0, lag, 0), value=fill)

    decay, h, lag = (dt[..., None] * a).exp(), (dt * x)[..., None] * b[:, :, None], 1
    while lag < x.shape[1]:
        h = h + decay * delayed(h, lag, 0.0)
        decay = decay * delayed(decay, lag, 1.0)
        lag *= 2
    return ((h * c[:, :, None]).sum(-1),)


def parameters_with(xp: Library, gradients: list[Array]) -> list[Array]:
    parameters = [xp.np.nn.Parameter(xp.np.empty_like(gradient)) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return [parameters, gradients]


def grad_clip(xp: Library, parameters: list[Array], gradients: list[Array]) -> State:
    return *gradients, xp.np.nn.utils.clip_grad_norm_(parameters, 1.0)
