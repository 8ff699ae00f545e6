"""A worker process that runs whole programs, and checks each against Braze before it times it."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

import science_data
from eager_framework import Eager
from expressions import Array
from gpu_lock import GpuLock
from results import Timing, Workload
from science_codes import CODES, Code, Model
from worker import BATCHES, collect_garbage, load_framework, seconds_per_call

if TYPE_CHECKING:
    from torch_framework import Torch

SECONDS_FOR_LONG_CALLS = 1.0
CALLS_TO_A_GRAPH = 3  # PyTorch warms up, records a CUDA graph, and then replays it


class ScienceWorker:
    def __init__(self, framework: str, device: str, lock_file: Path) -> None:
        self._lock = GpuLock(lock_file)
        self._compiled: dict[tuple[str, str], tuple[Callable[..., Array], Timing]] = {}
        self._library = (
            Eager(framework, device)
            if framework in ("numpy", "cupy")
            else load_framework(framework, device, self._lock)
        )
        if framework == "torch":
            # Or else FlexAttention also computes what a backward pass would need.
            self._library.np.set_grad_enabled(False)
        if framework == "jax":
            import jax

            jax.config.update("jax_enable_x64", True)
            # So that no program's first call pays for loading the compiler.
            with self._lock.held():
                science_data.signed_sums(self._library, [self._library.arange(99)])

    def compile(self, peer: str, program: Workload) -> str:
        """Returns the library's version."""
        library, arguments = self._library, program["arguments"]
        entry = CODES[program["name"]]
        if isinstance(entry, Model):
            self._compiled[peer, program["name"]] = self._build(entry, peer, program), Timing()
            return library.version
        code = entry.by_peer[peer]

        def function(*inputs: Array) -> Array:
            return code(library, *inputs, **arguments)

        inputs, timing = self._inputs(program), Timing()
        if peer == "jax":
            # The others keep kernels on disk, and compile in several processes at once.
            with self._lock.held():
                start = time.perf_counter()
                compiled = library.compile(peer, function, inputs)
                timing["first_call_ms"] = (time.perf_counter() - start) * 1e3
        else:
            compiled = library.compile(peer, function, inputs)
        self._compiled[peer, program["name"]] = compiled, timing
        return library.version

    def measure(self, peer: str, program: Workload, batch_seconds: float) -> Timing:
        compiled, timing = self._compiled[peer, program["name"]]
        entry = CODES[program["name"]]
        # A model keeps the inputs that it was built with, whose addresses its CUDA graph holds.
        inputs = [] if isinstance(entry, Model) else self._inputs(program)
        call = functools.partial(compiled, *inputs)
        times: list[float] = []

        def timed_call() -> Array:
            start = time.perf_counter()
            results = call()
            self._library.wait(results)
            times.append(time.perf_counter() - start)
            return results

        own = entry.tolerance if isinstance(entry, Code) else None
        tolerance = own(program["arguments"]) if own else program["tolerance"]
        sums = science_data.signed_sums(self._library, timed_call())
        science_data.check(sums, program["checksums"], tolerance)

        # A call that is longer than a batch needs none, and one that takes seconds runs only once.
        if times[0] < batch_seconds:
            seconds = seconds_per_call(call, self._library.wait, batch_seconds)
        else:
            while len(times) <= BATCHES and sum(times) < SECONDS_FOR_LONG_CALLS:
                timed_call()
            seconds = statistics.median(times[1:] or times)
        return timing | Timing(microseconds=seconds * 1e6)

    def free_memory(self) -> None:
        collect_garbage()
        self._library.free_memory()

    def _build(self, model: Model, peer: str, program: Workload) -> Callable[..., Array]:
        torch = cast("Torch", self._library)
        optimise = functools.partial(torch.optimise, peer)
        call = model.by_peer[peer](torch, optimise, *self._inputs(program), **program["arguments"])
        for _ in range(CALLS_TO_A_GRAPH):
            torch.wait(call())
        return call

    def _inputs(self, program: Workload) -> list[Array]:
        with self._lock.held():
            inputs = science_data.make_inputs(self._library, program["inputs"])
            self._library.wait(inputs)
        entry = CODES[program["name"]]
        return entry.prepare(self._library, inputs) if isinstance(entry, Code) else inputs
