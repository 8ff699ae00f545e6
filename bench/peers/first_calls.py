"""Times each workload's first call with empty caches, in Braze, torch.compile and JAX.

Each system runs alone, in one process that has first compiled something unrelated.

Example:
  python3 bench/peers/first_calls.py --braze build/bin/braze
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from expressions import Array
from results import Results, Workload
from worker import Worker, keep_caches_in

Times = dict[str, float]  # milliseconds, by workload


def time_braze(command: list[str], compiler: str, scratch: Path) -> tuple[Results, Times]:
    file = scratch / f"{compiler}.json"
    subprocess.run(
        [*command, f"--json={file}"],
        env=os.environ | {"BRAZE_CUDA_COMPILER": compiler},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    results = json.loads(file.read_text())
    return results, {row["name"]: row["first_call_ms"] for row in results["workloads"]}


def time_peer(peer: str, device: str, workloads: list[Workload], scratch: Path) -> Times:
    keep_caches_in(scratch / peer)
    worker = Worker("jax" if peer == "jax" else "torch", device, scratch / "gpu.lock")

    def milliseconds(function: Callable[..., Array], inputs: list[Array]) -> float:
        start = time.perf_counter()
        worker.framework.compile(peer, function, inputs)
        return (time.perf_counter() - start) * 1e3

    unrelated = worker.framework.make_input({"shape": [99], "dtype": "f32", "low": 0, "high": 1})
    milliseconds(lambda x: (x * 3 - 1).sum(), [unrelated])
    times = {}
    for workload in workloads:
        times[workload["name"]] = milliseconds(worker.function(workload), worker.inputs(workload))
        worker.free_memory()
    return times


def report(columns: dict[str, Times], ours: list[str]) -> None:
    names = list(columns[ours[0]])
    print(f"| first call, ms | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in names:
        print(f"| {name} | {' | '.join(f'{times[name]:.0f}' for times in columns.values())} |")
    print()
    for route in ours:
        for peer in columns.keys() - ours:
            ratios = [columns[peer][name] / columns[route][name] for name in names]
            print(
                f"{route} against {peer}: sooner in {sum(ratio > 1 for ratio in ratios)} of "
                f"{len(ratios)} rows, and {statistics.median(ratios):.1f}x in the median row."
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="workloads (default: all)")
    parser.add_argument("--braze", default="braze", help="the braze command")
    parser.add_argument("--device", default="", help="as for braze bench")
    args = parser.parse_args()
    command = [args.braze, "bench", f"--device={args.device}", *args.rows]
    with tempfile.TemporaryDirectory(prefix="braze-first-calls-") as folder:
        results, times = time_braze(command, "nvrtc", Path(folder))
        columns = {"Braze": times}
        if results["device"] != "cpu":
            columns["Braze, NVPTX"] = time_braze(command, "nvptx", Path(folder))[1]
        ours = list(columns)
        for peer in ("compile", "jax"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                arguments = (peer, results["device"], results["workloads"], Path(folder))
                columns[peer] = process.submit(time_peer, *arguments).result()
    print(f"On {results['hardware']}:\n")
    report(columns, ours)


if __name__ == "__main__":
    main()
