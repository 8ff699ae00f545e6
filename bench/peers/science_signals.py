"""Signals, statistics, linear systems and images, as the peers' users write those programs."""

from typing import TYPE_CHECKING

from eager_framework import Eager
from expressions import Array
from science_library import Library, State
from science_models import Call, Optimise, call_of

if TYPE_CHECKING:
    from jax_framework import Jax


def with_gains(xp: Library, inputs: list[Array]) -> list[Array]:
    n = inputs[0].shape[1]
    return [*inputs, xp.np.exp(-xp.np.square(xp.np.arange(n // 2 + 1.0) / (n / 16)))]


def fft_filter(xp: Library, x: Array, gains: Array) -> State:
    return (xp.np.fft.irfft(xp.np.fft.rfft(x) * gains, x.shape[1]),)


def sparse_system(xp: Library, inputs: list[Array]) -> list[Array]:
    counts, shifts, values, x = inputs
    n = len(x)
    offsets = xp.np.pad(xp.np.cumsum(counts), (1, 0)).astype("int32")
    count = int(offsets[-1])
    rows = xp.np.searchsorted(offsets, xp.np.arange(count), side="right").astype("int32") - 1
    columns = (rows + shifts[:count]) % n
    if not isinstance(xp, Eager):
        return [rows, columns, values[:count], x]
    matrix = xp.scipy("sparse").csr_matrix((values[:count], columns, offsets), shape=(n, n))
    matrix.sum_duplicates()
    return [matrix, x]


def spmv_by_scipy(xp: Eager, matrix: Array, x: Array) -> State:
    return (matrix @ x,)


def spmv_by_segments(xp: "Jax", rows: Array, columns: Array, values: Array, x: Array) -> State:
    return (xp.jax.ops.segment_sum(values * x[columns], rows, len(x), indices_are_sorted=True),)


def azimint_hist(xp: Library, data: Array, radius: Array, *, bins: int) -> State:
    return (xp.np.histogram(radius, bins, weights=data)[0] / xp.np.histogram(radius, bins)[0],)


def with_quartiles(xp: Library, inputs: list[Array]) -> list[Array]:
    return [*inputs, xp.np.asarray([0.25, 0.5, 0.75])]


def quantile(xp: Library, x: Array, fractions: Array) -> State:
    return (xp.np.quantile(x, fractions),)


def triangular_system(xp: Library, inputs: list[Array]) -> list[Array]:
    a, b = inputs
    return [xp.np.tril(a) + len(a) * xp.np.eye(len(a)), b]


def trisolv_by_scipy(xp: Eager, a: Array, b: Array) -> State:
    return (xp.scipy("linalg").solve_triangular(a, b, lower=True),)


def trisolv_by_jax(xp: "Jax", a: Array, b: Array) -> State:
    return (xp.jax.scipy.linalg.solve_triangular(a, b, lower=True),)


def measured_twice(xp: Library, inputs: list[Array]) -> list[Array]:
    a, x, errors = inputs
    return [xp.np.concatenate([a, a]), xp.np.concatenate([a @ x + errors, a @ x - errors])]


def lstsq(xp: Library, a: Array, b: Array) -> State:
    return (xp.np.linalg.lstsq(a, b, rcond=None)[0],)


def conv3x3(xp: Library, optimise: Optimise, x: Array, weights: Array, bias: Array) -> Call:
    def forward(x: Array) -> Array:
        y = xp.np.conv2d(x.permute(0, 3, 1, 2), weights.permute(0, 3, 1, 2), bias, padding=1)
        return y.relu().permute(0, 2, 3, 1)

    return call_of(optimise(forward), x)


def conv2d_bias_by_windows(xp: Library, x: Array, weights: Array, bias: Array) -> State:
    windows = xp.np.lib.stride_tricks.sliding_window_view(x, weights.shape[1:3], axis=(1, 2))
    return (xp.np.tensordot(windows, weights, ((4, 5, 3), (1, 2, 3))) + bias,)


def conv2d_bias_by_jax(xp: "Jax", x: Array, weights: Array, bias: Array) -> State:
    order = ("NHWC", "OHWI", "NHWC")
    y = xp.jax.lax.conv_general_dilated(x, weights, (1, 1), "VALID", dimension_numbers=order)
    return (y + bias,)
