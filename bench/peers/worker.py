"""What runs inside one worker process, which holds one framework and the functions it compiled."""

import functools
import gc
import math
import os
import signal
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from expressions import Array, expression_of
from gpu_lock import GpuLock
from results import Timing, Workload

if TYPE_CHECKING:
    from jax_framework import Jax
    from torch_framework import Torch

BATCHES = 5


def keep_caches_in(folder: Path) -> None:
    """In a new folder, this process's compilers start with nothing."""
    for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"):
        os.environ[variable] = str(folder / variable)


def seconds_per_call(
    call: Callable[[], object], wait: Callable[[object], None], batch_seconds: float
) -> float:
    """The method of `braze bench`: the median of five batches, each synchronised at both ends."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        wait(call())
        return (time.perf_counter() - start) / calls

    batch(1)  # loads libraries and fills memory pools
    calls = math.ceil(batch_seconds / batch(math.ceil(batch_seconds / 4 / batch(1))))
    return statistics.median(batch(calls) for _ in range(BATCHES))


def collect_garbage() -> None:
    # Frozen objects are not scanned again, by this collection or by one inside a timed batch.
    gc.collect()
    gc.freeze()


def load_framework(name: str, device: str, lock: GpuLock) -> "Jax | Torch":
    """A process loads one framework only: each brings its own CUDA libraries."""
    if name == "jax":
        # Otherwise JAX takes three quarters of the memory, which the other workers need.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax_framework

        return jax_framework.Jax(device, lock)
    import torch_framework

    return torch_framework.Torch(device, lock)


class Worker:
    def __init__(self, framework: str, device: str, lock_file: Path) -> None:
        self._lock = GpuLock(lock_file)
        self._compiled: dict[tuple[str, str], Callable[..., Array]] = {}
        self.framework = load_framework(framework, device, self._lock)

    def function(self, workload: Workload) -> Callable[..., Array]:
        ops, arguments = self.framework, workload["arguments"]
        expression = expression_of(workload["name"])

        def function(*inputs: Array) -> Array:
            return expression(ops, *inputs, **arguments)

        return function

    def compile(self, peer: str, workload: Workload) -> str:
        """Returns the framework's version."""
        compiled = self.framework.compile(peer, self.function(workload), self.inputs(workload))
        self._compiled[peer, workload["name"]] = compiled
        return self.framework.version

    def measure(self, peer: str, workload: Workload, batch_seconds: float) -> Timing:
        compiled = self._compiled[peer, workload["name"]]
        call = functools.partial(compiled, *self.inputs(workload))
        return Timing(microseconds=seconds_per_call(call, self.framework.wait, batch_seconds) * 1e6)

    def free_memory(self) -> None:
        collect_garbage()
        self.framework.free_memory()

    def inputs(self, workload: Workload) -> list[Array]:
        with self._lock.held():
            inputs = [self.framework.make_input(spec) for spec in workload["inputs"]]
            if "draws" in workload["arguments"]:
                inputs.append(self.framework.random_state())
            self.framework.wait(inputs)
        return inputs


class AnyWorker(Protocol):
    def compile(self, peer: str, workload: Workload, /) -> str: ...
    def measure(self, peer: str, workload: Workload, batch_seconds: float, /) -> Timing: ...
    def free_memory(self) -> None: ...


WorkerClass = Callable[[str, str, Path], AnyWorker]
Setup = tuple[WorkerClass, str, str, Path]  # with the framework, the device and the lock file


@functools.cache
def the_worker(setup: Setup) -> AnyWorker:
    return setup[0](*setup[1:])


def serve(setup: Setup, timeout: int, method: str, *arguments: object) -> object:
    """Calls a method of this process's Worker. Errors return as text, since not all can pickle."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"not done after {timeout} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(timeout)
    try:
        worker = the_worker(setup)
        result = getattr(worker, method)(*arguments)
        worker.free_memory()
        return result
    except Exception as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from None
    finally:
        signal.alarm(0)
