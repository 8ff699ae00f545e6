"""The workloads of `braze bench`, written once for PyTorch and JAX.

Each takes a framework, then the inputs and the arguments that Braze's results describe.
"""

from collections.abc import Callable
from typing import Any, Protocol

Array = Any  # a torch.Tensor or a jax.Array


class Operations(Protocol):
    """What the two frameworks spell differently. `np` is torch or jax.numpy."""

    np: Any

    def astype(self, x: Array, dtype: object) -> Array: ...
    def erf(self, x: Array) -> Array: ...
    def rsqrt(self, x: Array) -> Array: ...
    def gelu_tanh(self, x: Array) -> Array: ...
    def silu(self, x: Array) -> Array: ...
    def take_along_rows(self, x: Array, indices: Array) -> Array: ...
    def uniform_pair(self, state: object, count: int) -> tuple[Array, Array]: ...


def add(ops: Operations, a: Array, b: Array) -> Array:
    return a + b


def power(ops: Operations, a: Array, b: Array) -> Array:
    return ops.np.pow(a, b)


def bias_gelu(ops: Operations, x: Array, bias: Array, residual: Array) -> Array:
    h = x + bias
    return 0.5 * h * (1 + ops.np.tanh(0.7978845608028654 * (h + 0.044715 * h * h * h))) + residual


def black_scholes(ops: Operations, spot: Array, strike: Array, years: Array) -> Array:
    def cdf(x: Array) -> Array:
        return 0.5 * (1 + ops.erf(x * 0.7071067811865476))

    rate, volatility = 0.02, 0.3
    spread = volatility * ops.np.sqrt(years)
    d1 = (ops.np.log(spot / strike) + (rate + 0.5 * volatility * volatility) * years) / spread
    discounted = strike * ops.np.exp(-rate * years)
    call = spot * cdf(d1) - discounted * cdf(d1 - spread)
    return call, call - spot + discounted


def tiny_chain(ops: Operations, x: Array, y: Array) -> Array:
    for _ in range(5):
        x = ops.np.tanh(x * y + 0.5) - y
    return x


def transpose_add(ops: Operations, a: Array, b: Array) -> Array:
    return a + b.mT


def stencil(ops: Operations, x: Array) -> Array:
    return 0.2 * (x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def adam(ops: Operations, *inputs: Array) -> Array:
    outputs = []
    for i in range(0, len(inputs), 4):
        parameter, gradient, m, v = inputs[i : i + 4]
        m = 0.9 * m + 0.1 * gradient
        v = 0.999 * v + 0.001 * gradient * gradient
        outputs += [parameter - 0.001 * m / (ops.np.sqrt(v) + 1e-8), m, v]
    return outputs


def softmax(ops: Operations, x: Array, axis: int) -> Array:
    wide = ops.astype(x, ops.np.float32)
    e = ops.np.exp(wide - ops.np.amax(wide, axis, keepdims=True))
    return ops.astype(e / e.sum(axis, keepdims=True), x.dtype)


def total(ops: Operations, x: Array, axis: int) -> Array:
    return x.sum(axis)


def layer_norm(ops: Operations, *inputs: Array) -> Array:
    x, residual, gain, bias = [ops.astype(each, ops.np.float32) for each in inputs]
    h = x + residual
    centred = h - h.mean(-1, keepdims=True)
    y = centred * ops.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return ops.astype(y * gain + bias, ops.np.bfloat16)


def cross_entropy(ops: Operations, logits: Array, labels: Array) -> Array:
    x = ops.astype(logits, ops.np.float32)
    largest = ops.np.amax(x, -1, keepdims=True)
    log_total = ops.np.log(ops.np.exp(x - largest).sum(-1, keepdims=True)) + largest
    return (log_total - ops.take_along_rows(x, labels[:, None])).mean()


def squared_error(ops: Operations, a: Array, b: Array) -> Array:
    return ((a - b) * (a - b)).sum()


def standardize(ops: Operations, x: Array) -> Array:
    centred = x - x.mean(0)
    return centred * ops.rsqrt((centred * centred).mean(0))


def cumsum(ops: Operations, x: Array) -> Array:
    return (x * x).cumsum(0)


def embedding_bag(ops: Operations, table: Array, ids: Array) -> Array:
    return table[ids].mean(1)


def kmeans_assign(ops: Operations, points: Array, centres: Array) -> Array:
    offsets = points[:, None] - centres
    return (offsets * offsets).sum(-1).argmin(1)


def nbody(ops: Operations, positions: Array) -> Array:
    offsets = positions - positions[:, None]
    inverse = ops.rsqrt((offsets * offsets).sum(-1, keepdims=True) + 0.01)
    return (offsets * (inverse * inverse * inverse)).sum(1)


def monte_carlo(ops: Operations, random_state: object, draws: int) -> Array:
    x, y = ops.uniform_pair(random_state, draws)
    return (x * x + y * y < 1).sum()


def gemm_accumulate(ops: Operations, a: Array, b: Array, c: Array) -> Array:
    return c + (a @ b) / a.shape[1]


def matmul(ops: Operations, x: Array, w: Array, *bias: Array, is_transposed: int) -> Array:
    y = x @ (w.mT if is_transposed else w)
    return ops.silu(y + bias[0]) if bias else y


def batch100(ops: Operations, *inputs: Array) -> Array:
    return [inputs[i] @ inputs[i + 1] for i in range(0, len(inputs), 2)]


def mlp(ops: Operations, x: Array, w: Array, b: Array, v: Array, c: Array) -> Array:
    return ops.gelu_tanh(x @ w + b) @ v + c


def attention(ops: Operations, q: Array, k: Array, v: Array) -> Array:
    return softmax(ops, (q @ k.mT) * 0.125, -1) @ v


def expression_of(workload: str) -> Callable[..., Array]:
    name = workload.partition("/")[0]
    renamed = {"pow": "power", "sum": "total", "softmax_wide": "softmax"}
    expression: Callable[..., Array] = globals()[renamed.get(name, name)]
    return expression
