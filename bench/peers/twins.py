"""Times the programs of bench/twins/, and then their twins in PyTorch, JAX and CuPy.

Each peer gets Braze's inputs, and its results must agree with Braze's. Every system starts with
empty caches.

Examples:
  python3 bench/peers/twins.py --braze build/bin/twins_bench training
  python3 bench/peers/twins.py --device cpu --peers numpy,jax physics attn_train
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors import safe_open

import results as saved
import table
from pool import Pool
from results import Timing, Workload
from twins_worker import GROUPS, TWINS, TwinsWorker, file_of

BATCH_SECONDS = 0.1
JOBS = 5


def run_braze(args: argparse.Namespace, name: str, folder: Path) -> Workload:
    caches = {"BRAZE_CACHE_DIR": str(folder / name), "CUDA_CACHE_PATH": str(folder / name / "cuda")}
    environment = os.environ | caches | {"BRAZE_DEVICE": args.device}
    size = args.size or ("small" if args.device == "cpu" else "full")
    row = Workload(name=name, inputs=[], arguments={}, tolerance=TWINS[name].tolerance, peers={})
    command = [*args.braze, name, size, file_of(folder, name)]
    if status := subprocess.run(command, env=environment, check=False).returncode:
        row["failure"] = f"Braze exited with status {status}"
        return row
    with safe_open(file_of(folder, name), framework="numpy") as file:
        row["microseconds"] = float(file.get_tensor("seconds")) * 1e6
        row["first_call_ms"] = float(file.get_tensor("first_call_seconds")) * 1e3
        row["peak_bytes"] = int(file.get_tensor("peak_bytes"))
    print(f"timed {name}, Braze: {table.time_cell(row)}", flush=True)
    return row


def lines_of(row: Workload) -> list[list[str]]:
    def line(system: str, timing: Timing, remark: str) -> list[str]:
        peak, first = timing.get("peak_bytes"), timing.get("first_call_ms")
        figures = [f"{peak / 2**20:.0f}" if peak else "", f"{first:.0f}" if first else ""]
        return [row["name"], system, table.time_cell(timing), *figures, remark]

    ratio = saved.speed_up(row)
    return [line("Braze", row, f"speed-up {ratio:.2f}x" if ratio else row.get("failure", ""))] + [
        line(peer, timing, timing.get("failure") or f"differs by {timing['error']:.1e}")
        for peer, timing in row["peers"].items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("programs", nargs="*", help=f"from {', '.join([*GROUPS, *TWINS])} (default: all)")
    option("--peers", help="from eager,compile,jax,cupy,numpy (default: all that suit the device)")
    option("--braze", nargs="+", default=["twins_bench"], help="the command for Braze's side")
    option("--device", default="cuda:0", help="cpu or cuda:N")
    option("--size", choices=["full", "small", "tiny"], help="default: small on the CPU, else full")
    option("--timeout", type=int, default=600, help="seconds to allow a program in each peer")
    args = parser.parse_args()
    if unknown := set(args.programs) - {*GROUPS, *TWINS}:
        parser.error(f"there is no program '{unknown.pop()}'")
    programs = [name for word in args.programs or TWINS for name in GROUPS.get(word, [word])]
    peers = ["eager", "compile", "jax", "numpy" if args.device == "cpu" else "cupy"]
    peers = args.peers.split(",") if args.peers else peers
    if unknown := set(peers) - {"eager", "compile", "jax", "cupy", "numpy"}:
        parser.error(f"there is no peer '{unknown.pop()}'")
    with tempfile.TemporaryDirectory(prefix="braze-twins-") as name:
        folder = Path(name)
        rows = [run_braze(args, program, folder) for program in programs]
        done = [row for row in rows if "failure" not in row]
        tasks = [(peer, row) for row in done for peer in peers if TWINS[row["name"]].builder(peer)]
        jobs = min(JOBS, len(os.sched_getaffinity(0)))
        pool = Pool(TwinsWorker, args.device, jobs, folder / "gpu.lock", args.timeout)
        with contextlib.closing(pool):
            for (peer, row), timing in pool.run(tasks, BATCH_SECONDS):
                row["peers"][peer] = timing
                print(f"timed {row['name']}, {peer}: {table.time_cell(timing)}", flush=True)
    header = ["program", "system", "time, us", "peak, MiB", "first call, ms", ""]
    print(table.aligned(header, [line for row in rows for line in lines_of(row)]))
    if mean := saved.geometric_mean(saved.speed_ups(rows)):
        print(f"The geometric mean of the speed-ups is {mean:.2f}.")
    return int(any("failure" in timing for row in rows for timing in (row, *row["peers"].values())))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"twins.py: {error}")
