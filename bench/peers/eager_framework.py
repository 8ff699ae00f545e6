"""NumPy and CuPy, which run each operation as it comes, and write in place."""

import importlib
import itertools
from collections.abc import Callable

from expressions import Array
from science_library import State

STEPS_THAT_COMPILE = 2  # of a loop: enough to meet every kernel


class Eager:
    def __init__(self, name: str, device: str) -> None:
        self.np = importlib.import_module(name)
        self._on_gpu = name == "cupy"
        self.version = f"{'CuPy' if self._on_gpu else 'NumPy'} {self.np.__version__}"
        self._most_steps: int | None = None
        if self._on_gpu:
            self.np.cuda.Device(int(device.partition(":")[2] or 0)).use()

    def scipy(self, module: str) -> Array:
        return importlib.import_module(f"{'cupyx.' if self._on_gpu else ''}scipy.{module}")

    def astype(self, x: Array, dtype: object) -> Array:
        return x.astype(dtype)

    def arange(self, count: int) -> Array:
        return self.np.arange(count, dtype=self.np.int64)

    def set(self, x: Array, index: object, value: Array) -> Array:
        x[index] = value
        return x

    def minimum_into(self, x: Array, y: Array) -> Array:
        return self.np.minimum(x, y, out=x)

    def loop(self, steps: range, body: Callable[[Array, State], State], state: State) -> State:
        for i in steps[: self._most_steps]:
            state = body(i, state)
        return state

    def loop_while(
        self, keep_going: Callable[[State], Array], body: Callable[[State], State], state: State
    ) -> State:
        for i in itertools.count():
            if i == self._most_steps or not keep_going(state):
                break
            state = body(state)
        return state

    def random_state(self) -> object:
        return 1

    def jit(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return function

    def compile(
        self, peer: str, function: Callable[..., Array], inputs: list[Array]
    ) -> Callable[..., Array]:
        self._most_steps = STEPS_THAT_COMPILE
        try:
            self.wait(function(*inputs))
        finally:
            self._most_steps = None
        return function

    def wait(self, outputs: object) -> None:
        if self._on_gpu:
            self.np.cuda.Device().synchronize()

    def free_memory(self) -> None:
        if self._on_gpu:
            self.np.get_default_memory_pool().free_all_blocks()
