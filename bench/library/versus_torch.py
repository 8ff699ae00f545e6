"""Times in PyTorch what the tour and the braze_*_times programs have, and prints both in a table.

    (tour_example cuda --full && braze_sort_times && braze_transfer_times) |
        python3 bench/library/versus_torch.py

The exit status is 1 if an operation misses its target.
"""

import argparse
import functools
import re
import statistics
import sys
import time
from collections.abc import Callable

import torch

TIMING = re.compile(r"(\S.*?) +([0-9.]+) us")
SORTING = re.compile(r"(sort|argsort|topk) (\w+)\[([0-9,]+)\]")
TRANSFER = re.compile(r"(upload|download) f32\[([0-9]+)\]")
DTYPES = {
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i32": torch.int32,
    "i64": torch.int64,
}
SORTS = {
    "sort": functools.partial(torch.sort, stable=True),
    "argsort": functools.partial(torch.argsort, stable=True),
    "topk": functools.partial(torch.topk, k=50),
}
# The most that Braze's time may be, as a multiple of PyTorch's.
TOUR_TARGET = 1.03
SORT_TARGET = 1.5
TRANSFER_TARGET = 1 / 0.9

Operation = Callable[[], object]


def tour_operations(device: str) -> dict[str, Operation]:
    a, b = (torch.rand(10_000, 1000, device=device) + 0.5 for _ in range(2))
    p, q = a < 1, b < 1
    return {
        "add": lambda: a + b,
        "abs": a.abs,
        "sin": a.sin,
        "exp": a.exp,
        "sqrt": a.sqrt,
        "sign": a.sign,
        "divide": lambda: a / b,
        "modulo": lambda: a % b,
        "power": lambda: a**b,
        "less": lambda: a < b,
        "not": lambda: ~p,
        "and": lambda: p & q,
        "or": lambda: p | q,
        "a.T() times b": lambda: a.T @ b,
    }


def sort_operation(function: str, dtype: str, extents: str, device: str) -> Operation:
    shape = [int(extent) for extent in extents.split(",")]
    if DTYPES[dtype].is_floating_point:
        x = torch.randn(shape, dtype=DTYPES[dtype], device=device)
    else:
        x = torch.randint(1 << 30, shape, dtype=DTYPES[dtype], device=device)
    return functools.partial(SORTS[function], x)


def transfer_operation(direction: str, size: int, device: str) -> Operation:
    source, destination = ("cpu", device) if direction == "upload" else (device, "cpu")
    return functools.partial(torch.rand(size, device=source).to, destination)


def microseconds(operation: Operation, calls: int, device: str) -> float:
    """For each call, in the median of five batches, as Braze's side measures."""

    def batch() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            operation()
        if device != "cpu":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) * 1e6 / calls

    batch()
    return statistics.median(batch() for _ in range(5))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda", help="the one that Braze was timed on")
    device = parser.parse_args().device
    # All of the input comes first, so that the two sides never share the device.
    output = sys.stdin.read()
    timings = [found for line in output.splitlines() if (found := TIMING.fullmatch(line))]
    if not timings or "small size" in output:
        parser.error("the input has no timings, or is from the tour without --full")

    tour = tour_operations(device)
    print(f"| operation | Braze, µs | PyTorch {torch.__version__}, µs | ratio | target |")
    print("|---|--:|--:|--:|---|")
    misses = 0
    for name, ours in ((found[1], float(found[2])) for found in timings):
        if sorting := SORTING.fullmatch(name):
            operation = sort_operation(sorting[1], sorting[2], sorting[3], device)
            theirs, target = microseconds(operation, 5, device), SORT_TARGET
        elif transfer := TRANSFER.fullmatch(name):
            operation = transfer_operation(transfer[1], int(transfer[2]), device)
            theirs, target = microseconds(operation, 5, device), TRANSFER_TARGET
        elif name in tour:
            theirs, target = microseconds(tour[name], 50, device), TOUR_TARGET
        else:
            parser.error(f"there is no operation called {name!r}")
        misses += ours > target * theirs
        verdict = "missed" if ours > target * theirs else "met"
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {verdict} |")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
