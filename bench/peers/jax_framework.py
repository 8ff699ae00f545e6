"""JAX: jit, at the highest matmul precision."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from expressions import Array
from gpu_lock import GpuLock
from results import Input
from science_library import State

DTYPES = {"f32": jnp.float32, "bf16": jnp.bfloat16}


class Jax:
    np = jnp
    jax = jax

    def __init__(self, device: str, lock: GpuLock) -> None:
        platform, _, index = device.partition(":")
        jax.config.update("jax_default_device", jax.devices(platform)[int(index or 0)])
        jax.config.update("jax_default_matmul_precision", "highest")
        self.version = f"JAX {jax.__version__}"
        self._lock = lock
        self._key = jax.random.key(1)

    def astype(self, x: Array, dtype: object) -> Array:
        return x.astype(dtype)

    def arange(self, count: int) -> Array:
        return jnp.arange(count)

    def set(self, x: Array, index: object, value: Array) -> Array:
        return x.at[index].set(value)

    def minimum_into(self, x: Array, y: Array) -> Array:
        return jnp.minimum(x, y)

    def loop(self, steps: range, body: Callable[[Array, State], State], state: State) -> State:
        return tuple(jax.lax.fori_loop(steps.start, steps.stop, body, state))

    def loop_while(
        self, keep_going: Callable[[State], Array], body: Callable[[State], State], state: State
    ) -> State:
        return tuple(jax.lax.while_loop(keep_going, body, state))

    def erf(self, x: Array) -> Array:
        return jax.lax.erf(x)

    def rsqrt(self, x: Array) -> Array:
        return jax.lax.rsqrt(x)

    def gelu_tanh(self, x: Array) -> Array:
        return jax.nn.gelu(x, approximate=True)

    def silu(self, x: Array) -> Array:
        return jax.nn.silu(x)

    def take_along_rows(self, x: Array, indices: Array) -> Array:
        return jnp.take_along_axis(x, indices, -1)

    def uniform_pair(self, state: object, count: int) -> tuple[Array, Array]:
        first, second = jax.random.split(state)
        return jax.random.uniform(first, (count,)), jax.random.uniform(second, (count,))

    def random_state(self) -> object:
        self._key, key = jax.random.split(self._key)
        return key

    def make_input(self, spec: Input) -> Array:
        key, shape = self.random_state(), tuple(spec["shape"])
        if spec["dtype"] == "i64":
            return jax.random.randint(key, shape, int(spec["low"]), int(spec["high"]))
        return jax.random.uniform(key, shape, DTYPES[spec["dtype"]], spec["low"], spec["high"])

    def jit(self, function: Callable[..., Array]) -> Callable[..., Array]:
        compiled: Callable[..., Array] = jax.jit(function)
        return compiled

    def compile(
        self, peer: str, function: Callable[..., Array], inputs: list[Array]
    ) -> Callable[..., Array]:
        compiled = self.jit(function)
        with self._lock.held():  # XLA times its candidates as it compiles
            self.wait(compiled(*inputs))
        return compiled

    def wait(self, outputs: object) -> None:
        jax.block_until_ready(outputs)

    def free_memory(self) -> None:
        """JAX keeps its pool."""
