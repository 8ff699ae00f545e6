"""A worker process that runs twins on Braze's inputs, and compares their results with Braze's."""

import contextlib
import importlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import safe_open

from eager_framework import Eager
from gpu_lock import GpuLock
from results import Timing, Workload
from science_library import State
from science_models import Call
from twin import Inputs, Twins
from worker import collect_garbage, keep_caches_in, load_framework, seconds_per_call

GROUPS: dict[str, dict[str, Twins]] = {
    path.stem.removeprefix("twins_"): importlib.import_module(path.stem).TWINS
    for path in sorted(Path(__file__).parent.glob("twins_*.py"))
    if path.stem != __name__
}
TWINS = {name: twins for group in GROUPS.values() for name, twins in group.items()}


def file_of(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


class TwinsWorker:
    def __init__(self, framework: str, device: str, lock_file: Path) -> None:
        self._folder = lock_file.parent
        keep_caches_in(self._folder / str(os.getpid()))
        self._lock = GpuLock(lock_file)
        self._framework = framework
        self._library: Any = (
            Eager(framework, device)
            if framework in ("numpy", "cupy")
            else load_framework(framework, device, self._lock)
        )
        self._device = device
        self._started: dict[tuple[str, str], tuple[Call, State, float]] = {}
        if framework == "torch":
            # The first call is timed, so it gets the compiler's own number of threads.
            self._library.np._inductor.config.compile_threads = None

    def compile(self, peer: str, program: Workload) -> str:
        builder = TWINS[program["name"]].builder(peer)
        assert builder
        self._choose_precision(program)
        inputs = self._read(program, "input.") | self._read(program, "batches", keeps_prefix=True)
        call = builder(inputs, self._tool(peer))
        # XLA times its candidates as it compiles. PyTorch's compiler takes the lock by itself.
        with contextlib.nullcontext() if peer == "compile" else self._lock.held():
            start = time.perf_counter()
            first = call()
            self._library.wait(first)
            self._started[peer, program["name"]] = call, first, time.perf_counter() - start
        return str(self._library.version)

    def measure(self, peer: str, program: Workload, batch_seconds: float) -> Timing:
        call, first, first_seconds = self._started.pop((peer, program["name"]))
        self._choose_precision(program)
        error = self._largest_error(program, call, first)
        del first
        if not error <= program["tolerance"]:
            raise ValueError(f"a result differs from Braze's by {error:.3g}")
        timing = Timing(first_call_ms=first_seconds * 1e3, error=error)
        counts_memory = self._framework == "torch" and self._device != "cpu"
        if counts_memory:
            cuda = self._library.np.cuda
            cuda.reset_peak_memory_stats()
            held = cuda.memory_allocated()  # by other programs too
        timing["microseconds"] = seconds_per_call(call, self._library.wait, batch_seconds) * 1e6
        if counts_memory:
            peak = cuda.max_memory_allocated()
            del call
            collect_garbage()
            timing["peak_bytes"] = peak - min(held, cuda.memory_allocated())
        return timing

    def free_memory(self) -> None:
        collect_garbage()
        self._library.free_memory()

    def _tool(self, peer: str) -> Callable[..., Any] | Eager:
        tool: Callable[..., Any] | Eager = self._library
        if peer == "eager":
            tool = lambda function, **_: function  # noqa: E731
        elif peer == "compile":
            tool = self._library.np.compile
        elif peer == "jax":
            tool = self._library.jax.jit
        return tool

    def _choose_precision(self, program: Workload) -> None:
        """With 64 bits on, JAX would widen the constants of a program in f32."""
        if self._framework != "jax":
            return
        with safe_open(file_of(self._folder, program["name"]), framework="numpy") as file:
            names = [name for name in file.keys() if name.startswith(("input.", "result."))]  # noqa: SIM118
            is_wide = any(file.get_slice(name).get_dtype() == "F64" for name in names)
        self._library.jax.config.update("jax_enable_x64", is_wide)

    def _largest_error(self, program: Workload, call: Call, first: State) -> float:
        xp, expected = self._library.np, self._read(program, "result.")
        if program["name"] == "gpt2_step":
            losses = xp.stack([first[0], *(call()[0] for _ in expected["0"][1:])])
            return float((losses / expected["0"] - 1).abs().max())
        if len(first) != len(expected):
            raise ValueError(f"there are {len(first)} results, but Braze has {len(expected)}")
        errors = []
        for number, result in enumerate(first):
            theirs = expected[str(number)]
            if tuple(result.shape) != tuple(theirs.shape):
                raise ValueError(f"result {number} is {result.shape}, not {theirs.shape}")
            dtype = xp.float64 if theirs.dtype == xp.float64 else xp.float32
            result, theirs = (self._library.astype(x, dtype).ravel() for x in (result, theirs))  # noqa: PLW2901
            errors.append(xp.linalg.norm(result - theirs) / xp.linalg.norm(theirs))
        return float(xp.stack(errors).max())

    def _read(self, program: Workload, prefix: str, keeps_prefix: bool = False) -> Inputs:
        places: dict[str, dict[str, Any]] = {
            "jax": {"framework": "flax"},
            "torch": {"framework": "pt", "device": self._device},
        }
        place = places.get(self._framework, {"framework": "numpy"})
        with safe_open(file_of(self._folder, program["name"]), **place) as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {
                n if keeps_prefix else n.removeprefix(prefix): self._library.np.asarray(
                    file.get_tensor(n)
                )
                for n in names
            }
