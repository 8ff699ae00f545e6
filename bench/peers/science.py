"""Runs `braze bench --science`, then the same loops on the same inputs in other libraries.

Each library's result must agree with Braze's. JAX compiles the whole loop; the others are eager.

Examples:
  python3 bench/peers/science.py --braze build/bin/braze
  python3 bench/peers/science.py --device cpu --peers numpy,jax fdtd
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from science_codes import CODES, Array, State

TARGETS = {"cupy": 3.0, "jax": 0.97}  # Braze's speed-up on an H100; 0.97 is level
TOLERANCE = 1e-4  # of the largest value, for floats
RUNS, SECONDS_FOR_RUNS = 5, 1.0


class Eager:
    """NumPy or CuPy, which write in place."""

    def __init__(self, name: str, device: str) -> None:
        self._np = importlib.import_module(name)
        self._on_gpu = name == "cupy"
        self._most_steps = sys.maxsize
        self.version = f"{name} {self._np.__version__}"
        if self._on_gpu:
            self._np.cuda.Device(int(device.partition(":")[2] or 0)).use()

    def set(self, x: Array, index: object, value: Array) -> Array:
        x[index] = value
        return x

    def minimum_into(self, x: Array, y: Array) -> Array:
        return self._np.minimum(x, y, out=x)

    def loop(self, count: int, body: Callable[[Array, State], State], state: State) -> State:
        for i in range(min(count, self._most_steps)):
            state = body(i, state)
        return state

    def prepare(self, code: Callable[..., State], inputs: list[Array]) -> Callable[[], State]:
        arrays = [self._np.asarray(x) for x in inputs]

        def run() -> State:
            outputs = code(self, *(x.copy() for x in arrays))
            if self._on_gpu:
                self._np.cuda.Device().synchronize()
            return outputs

        self._most_steps = 2  # enough to compile every kernel
        run()
        self._most_steps = sys.maxsize
        return run

    def to_host(self, x: Array) -> Array:
        return x.get() if self._on_gpu else x


class Jax:
    def __init__(self, device: str) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._jax = importlib.import_module("jax")
        platform, _, index = device.partition(":")
        self._device = self._jax.devices(platform)[int(index or 0)]
        self.version = f"jax {self._jax.__version__}"

    def set(self, x: Array, index: object, value: Array) -> Array:
        return x.at[index].set(value)

    def minimum_into(self, x: Array, y: Array) -> Array:
        return self._jax.numpy.minimum(x, y)

    def loop(self, count: int, body: Callable[[Array, State], State], state: State) -> State:
        return tuple(self._jax.lax.fori_loop(0, count, body, state))

    def prepare(self, code: Callable[..., State], inputs: list[Array]) -> Callable[[], State]:
        arrays = self._jax.device_put(inputs, self._device)
        compiled = self._jax.jit(partial(code, self))

        def run() -> State:
            return tuple(self._jax.block_until_ready(compiled(*arrays)))

        run()
        return run

    def to_host(self, x: Array) -> Array:
        return np.asarray(x)


def check(actual: Array, expected: Array) -> None:
    allowed = TOLERANCE * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    difference = np.abs(actual - expected).max()
    if actual.dtype != expected.dtype or not difference <= allowed:
        raise ValueError(f"its {actual.dtype} result differs from Braze's by {difference:.3g}")


def seconds_in(peer: Eager | Jax, code: Callable[..., State], npz: Path) -> float:
    """The median of a few runs, or of one that is long."""
    with np.load(npz) as arrays:
        inputs, expected = (
            [arrays[name] for name in sorted(arrays) if name.startswith(prefix)]
            for prefix in ("input", "output")
        )
    run = peer.prepare(code, inputs)
    times: list[float] = []
    while len(times) < RUNS and sum(times) < SECONDS_FOR_RUNS:
        start = time.perf_counter()
        outputs = run()
        times.append(time.perf_counter() - start)
    for output, wanted in zip(outputs, expected, strict=True):
        check(peer.to_host(output), wanted)
    return statistics.median(times)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("codes", nargs="*", help=f"from {', '.join(CODES)} (default: all)")
    option("--peers", help="from cupy,jax,numpy (default: jax, and cupy or on the CPU numpy)")
    option("--braze", default="braze", help="the braze command")
    option("--device", default="", help="as for braze bench")
    option("--size", default="", help="as for braze bench")
    args = parser.parse_args()
    args.peers = args.peers and args.peers.split(",")
    if unknown := set(args.peers or []) - {"cupy", "jax", "numpy"}:
        parser.error(f"there is no peer '{unknown.pop()}'; there are cupy, jax and numpy")
    return args


def compare(args: argparse.Namespace, folder: Path) -> int:
    file = folder / "braze.json"
    flags = {"json": file, "arrays": folder, "device": args.device, "size": args.size}
    command = [args.braze, "bench", "--science", *(f"--{k}={v}" for k, v in flags.items())]
    failed = subprocess.run(command + args.codes, check=False).returncode != 0
    if not file.exists():
        return 1
    results = json.loads(file.read_text())
    device = results["device"]
    print(f"\n{'code':16}{'peer':16}{'Braze, ms':>11}{'peer, ms':>11}{'speed-up':>10}")
    for name in args.peers or ["jax", "numpy" if device == "cpu" else "cupy"]:
        peer = Jax(device) if name == "jax" else Eager(name, device)
        for row in (row for row in results["workloads"] if "microseconds" in row):
            ours = row["microseconds"] / 1e3
            line = f"{row['name']:16}{peer.version:16}{ours:11.1f}"
            code = partial(CODES[row["name"]], **row["arguments"])
            try:
                theirs = seconds_in(peer, code, folder / f"{row['name']}.npz") * 1e3
            except (ValueError, RuntimeError) as error:
                print(f"{line} FAILED: {error}", flush=True)
                failed = True
                continue
            line += f"{theirs:11.1f}{theirs / ours:9.2f}x"
            if device != "cpu" and theirs / ours < TARGETS.get(name, 0):
                line += f"  under the target of {TARGETS[name]:g}"
            print(line, flush=True)
    return int(failed)


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(prefix="braze-science-") as scratch:
            sys.exit(compare(parse_arguments(), Path(scratch)))
    except (OSError, ImportError) as error:
        sys.exit(f"science.py: {error}")
