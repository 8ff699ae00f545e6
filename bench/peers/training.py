"""Times programs that differentiate, in Braze and then on the same inputs in PyTorch or JAX.

Each peer's results must agree with Braze's. Every system starts with empty caches.

Examples:
  python3 bench/peers/training.py --braze build/bin/training_bench
  python3 bench/peers/training.py --device cpu attn_train inverse_diffusion
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import safe_open

import results as saved
import table
from gpu_lock import GpuLock
from pool import Pool
from results import Timing, Workload
from science_library import State
from science_models import Call
from training_programs import PROGRAMS, Inputs
from worker import collect_garbage, keep_caches_in, load_framework, seconds_per_call

BATCH_SECONDS = 0.1
JOBS = 5


class TrainingWorker:
    def __init__(self, framework: str, device: str, lock_file: Path) -> None:
        self._folder = lock_file.parent
        keep_caches_in(self._folder / str(os.getpid()))
        self._library: Any = load_framework(framework, device, GpuLock(lock_file))
        self._is_jax = framework == "jax"
        self._device = device
        self._started: dict[tuple[str, str], tuple[Call, State, float]] = {}
        if not self._is_jax:
            # The first call is timed, so it gets the compiler's own number of threads.
            self._library.np._inductor.config.compile_threads = None

    def compile(self, peer: str, program: Workload) -> str:
        def optimise(function: Callable[..., Any]) -> Callable[..., Any]:
            compiler = self._library.jax.jit if self._is_jax else self._library.np.compile
            return function if peer == "eager" else compiler(function)

        inputs = self._read(program, "input.") | self._read(program, "batches", keeps_prefix=True)
        call = PROGRAMS[program["name"]][0](inputs, optimise)
        start = time.perf_counter()
        first = call()
        self._library.wait(first)
        self._started[peer, program["name"]] = call, first, time.perf_counter() - start
        return str(self._library.version)

    def measure(self, peer: str, program: Workload, batch_seconds: float) -> Timing:
        call, first, first_seconds = self._started.pop((peer, program["name"]))
        error = self._largest_error(program, call, first)
        del first
        if not error <= program["tolerance"]:
            raise ValueError(f"a result differs from Braze's by {error:.3g}")
        timing = Timing(first_call_ms=first_seconds * 1e3, error=error)
        counts_memory = not self._is_jax and self._device != "cpu"
        if counts_memory:
            self._library.np.cuda.reset_peak_memory_stats()
        timing["microseconds"] = seconds_per_call(call, self._library.wait, batch_seconds) * 1e6
        if counts_memory:
            timing["peak_bytes"] = self._library.np.cuda.max_memory_allocated()
        return timing

    def free_memory(self) -> None:
        collect_garbage()
        self._library.free_memory()

    def _largest_error(self, program: Workload, call: Call, first: State) -> float:
        xp, expected = self._library.np, self._read(program, "result.")
        if program["name"] == "gpt2_step":
            losses = xp.stack([first[0], *(call()[0] for _ in expected["0"][1:])])
            return float((losses / expected["0"] - 1).abs().max())
        errors = []
        for number, result in enumerate(first):
            theirs = self._library.astype(expected[str(number)], xp.float32)
            errors.append(
                xp.linalg.norm((result - theirs).ravel()) / xp.linalg.norm(theirs.ravel())
            )
        return float(xp.stack(errors).max())

    def _read(self, program: Workload, prefix: str, keeps_prefix: bool = False) -> Inputs:
        path = file_of(self._folder, program["name"])
        place = (
            {"framework": "flax"} if self._is_jax else {"framework": "pt", "device": self._device}
        )
        with safe_open(path, **place) as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {
                n if keeps_prefix else n.removeprefix(prefix): file.get_tensor(n) for n in names
            }


def file_of(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


def run_braze(args: argparse.Namespace, name: str, folder: Path) -> Workload:
    caches = {"BRAZE_CACHE_DIR": str(folder / name), "CUDA_CACHE_PATH": str(folder / name / "cuda")}
    environment = os.environ | caches | {"BRAZE_DEVICE": args.device}
    size = args.size or ("small" if args.device == "cpu" else "full")
    subprocess.run([*args.braze, name, size, file_of(folder, name)], env=environment, check=True)
    with safe_open(file_of(folder, name), framework="numpy") as file:
        return Workload(
            name=name,
            inputs=[],
            arguments={},
            tolerance=PROGRAMS[name][2],
            peers={},
            microseconds=float(file.get_tensor("seconds")) * 1e6,
            first_call_ms=float(file.get_tensor("first_call_seconds")) * 1e3,
            peak_bytes=int(file.get_tensor("peak_bytes")),
        )


def lines_of(row: Workload) -> list[list[str]]:
    def line(system: str, timing: Timing, remark: str) -> list[str]:
        peak, first = timing.get("peak_bytes"), timing.get("first_call_ms")
        figures = [f"{peak / 2**20:.0f}" if peak else "", f"{first:.0f}" if first else ""]
        return [row["name"], system, table.time_cell(timing), *figures, remark]

    ratio = saved.speed_up(row)
    return [line("Braze", row, f"speed-up {ratio:.2f}x" if ratio else "")] + [
        line(peer, timing, timing.get("failure") or f"differs by {timing['error']:.1e}")
        for peer, timing in row["peers"].items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("programs", nargs="*", help=f"from {', '.join(PROGRAMS)} (default: all)")
    option("--braze", nargs="+", default=["training_bench"], help="the command for Braze's side")
    option("--device", default="cuda:0", help="cpu or cuda:N")
    option("--size", choices=["full", "small", "tiny"], help="default: small on the CPU, else full")
    option("--timeout", type=int, default=600, help="seconds to allow a program in each peer")
    args = parser.parse_args()
    if unknown := set(args.programs) - set(PROGRAMS):
        parser.error(f"there is no program '{unknown.pop()}'")
    with tempfile.TemporaryDirectory(prefix="braze-training-") as name:
        folder = Path(name)
        rows = [run_braze(args, program, folder) for program in args.programs or PROGRAMS]
        tasks = [(peer, row) for row in rows for peer in PROGRAMS[row["name"]][1]]
        jobs = min(JOBS, len(os.sched_getaffinity(0)))
        pool = Pool(TrainingWorker, args.device, jobs, folder / "gpu.lock", args.timeout)
        with contextlib.closing(pool):
            for (peer, row), timing in pool.run(tasks, BATCH_SECONDS):
                row["peers"][peer] = timing
    header = ["program", "system", "time, us", "peak, MiB", "first call, ms", ""]
    print(table.aligned(header, [line for row in rows for line in lines_of(row)]))
    return int(any("failure" in timing for row in rows for timing in row["peers"].values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"training.py: {error}")
