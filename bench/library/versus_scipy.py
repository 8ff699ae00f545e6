"""Times in CuPy, or in SciPy on all cores, what braze_fft_times has, and prints Braze's speed-ups.

    braze_fft_times > times.txt && python3 bench/library/versus_scipy.py cuda < times.txt

The peer's time is the median of several rounds of five calls, with its plans already cached.
"""

import argparse
import functools
import importlib
import math
import re
import statistics
import sys
import time
from collections.abc import Callable

TIMING = re.compile(r"(\w+) (\w+)\[(\d+),(\d+)\] +([0-9.]+) us")
DTYPES = {"f32": "float32", "f64": "float64", "c64": "complex64", "c128": "complex128"}
CALLS = 5
ROUNDS = 7


def microseconds(call: Callable[[], object], wait: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        wait()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        wait()
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(times)


def peer_time(device: str, name: str, dtype: str, rows: int, n: int) -> float:
    on_gpu = device == "cuda"
    xp = importlib.import_module("cupy" if on_gpu else "numpy")
    fft = importlib.import_module("cupyx.scipy.fft" if on_gpu else "scipy.fft")
    x = xp.random.default_rng(1).standard_normal((rows, n)).astype(DTYPES[dtype])
    call = functools.partial(getattr(fft, name), fft.rfft(x) if name == "irfft" else x, n)
    if on_gpu:
        return microseconds(call, xp.cuda.Device().synchronize)
    with fft.set_workers(-1):
        return microseconds(call, lambda: None)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("device", choices=("cpu", "cuda"))
    device = parser.parse_args().device
    by_length: dict[int, dict[str, float]] = {}
    for name, dtype, rows, n, own in TIMING.findall(sys.stdin.read()):
        speed_up = peer_time(device, name, dtype, int(rows), int(n)) / float(own)
        by_length.setdefault(int(n), {})[f"{name} {dtype}"] = speed_up
    columns = list(next(iter(by_length.values())))
    print("| length |", " | ".join(columns), "|\n|" + "--:|" * (len(columns) + 1))
    for length, row in by_length.items():
        print(f"| {length:,} |", " | ".join(f"{row.get(c, math.nan):.2f}" for c in columns), "|")
    every = [speed_up for row in by_length.values() for speed_up in row.values()]
    print(f"\nGeometric mean {statistics.geometric_mean(every):.2f}, lowest {min(every):.2f}.")


if __name__ == "__main__":
    main()
