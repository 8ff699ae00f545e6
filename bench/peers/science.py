"""Runs `braze bench --science`, then the same programs on the same inputs in other libraries.

Each library's result must have the checksum of Braze's. JAX compiles the whole program, loops
included. The peers compile at once, and are then timed one at a time.

Examples:
  python3 bench/peers/science.py --braze build/bin/braze
  python3 bench/peers/science.py --device cpu --peers numpy,jax fdtd cg vadv/compiled
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import results as saved
import table
from pool import Pool, Task
from results import Results, Workload
from science_codes import CODES
from science_worker import ScienceWorker

PEERS = ("cupy", "numpy", "jax", "eager", "compile")
MOST_JOBS = 3  # for each library: more would take longer to start than they save


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("codes", nargs="*", help=f"from {', '.join(CODES)}, or CODE/FORM (default: all)")
    option(
        "--peers",
        help=f"from {','.join(PEERS)}, of which the last two are PyTorch's; each runs the codes "
        "that it has (default: all but numpy on a GPU, and all but cupy on the CPU)",
    )
    option("--braze", default="braze", help="the braze command")
    option("--device", default="", help="as for braze bench")
    option("--size", default="", help="as for braze bench")
    option("--json", type=Path, help="also write the results here, after every measurement")
    option("--timeout", type=int, default=600, help="seconds to allow a code in each system")
    args = parser.parse_intermixed_args()
    args.peers = args.peers and args.peers.split(",")
    if unknown := set(args.peers or []) - set(PEERS):
        parser.error(f"there is no peer '{unknown.pop()}'; there are {', '.join(PEERS)}")
    return args


def run_braze(args: argparse.Namespace, file: Path) -> Results:
    flags = {"json": file, "device": args.device, "size": args.size, "timeout": args.timeout}
    command = [args.braze, "bench", "--science", *(f"--{k}={v}" for k, v in flags.items())]
    # A form that fails is in the file with its reason, and the others are still compared.
    subprocess.run(command + args.codes, check=False)
    results: Results | None = json.loads(file.read_text()) if file.exists() else None
    if not results or not results["workloads"]:
        sys.exit("science.py: braze bench gave no results")
    results["workloads"].sort(key=lambda row: list(CODES).index(code_of(row)))
    results["same_run"] = True
    results["peer_versions"] = []
    for row in results["workloads"]:
        row["peers"] = {}
    return results


def code_of(row: Workload) -> str:
    return row["name"].partition("/")[0]


def run_peers(results: Results, args: argparse.Namespace, scratch: Path) -> None:
    device = results["device"]
    peers = args.peers or [p for p in PEERS if p != ("cupy" if device == "cpu" else "numpy")]
    # Each form that has a checksum has matched the reference, so any of them stands for its code.
    checked = {code_of(row): row.copy() for row in results["workloads"] if "checksums" in row}
    tasks: list[Task] = []
    for name, program in checked.items():
        program["name"] = name
        tasks += [(peer, program) for peer in peers if peer in CODES[name].by_peer]

    jobs = min(len(os.sched_getaffinity(0)), MOST_JOBS)
    pool = Pool(ScienceWorker, device, jobs, scratch / "gpu.lock", args.timeout)
    with contextlib.closing(pool):
        for (peer, program), timing in pool.run(tasks, results["batch_seconds"]):
            for row in results["workloads"]:
                if code_of(row) == program["name"]:
                    row["peers"][peer] = timing
            results["peer_versions"] = sorted(pool.versions)
            print(f"timed {program['name']}, {peer}: {table.time_cell(timing)}", flush=True)
            save(results, args.json)


def save(results: Results, file: Path | None) -> None:
    if file:
        file.write_text(json.dumps(results) + "\n")


def cells(row: Workload, peers: list[str]) -> list[str]:
    times = [table.time_cell(timing) for timing in (row, *map(row["peers"].get, peers))]
    ratio = saved.speed_up(row)
    first_calls = (timing.get("first_call_ms") for timing in (row, row["peers"].get("jax", {})))
    return [
        row["name"],
        *times,
        f"{ratio:.2f}x" if ratio else "",
        str(row.get("launches", "")),
        *(f"{milliseconds:.0f}" if milliseconds else "" for milliseconds in first_calls),
    ]


def markdown(results: Results) -> str:
    rows = results["workloads"]
    peers = [peer for peer in PEERS if any(peer in row["peers"] for row in rows)]
    header = ["program", "Braze", *peers, "speed-up", "launches", "first, ms", "JAX's first"]
    parts = [
        f"{saved.provenance(results)}\n"
        "Times are microseconds per call. The speed-up is over the fastest peer.",
        table.aligned(header, [cells(row, peers) for row in rows]),
    ]
    if failed := table.failures(results):
        parts.append("Failures:\n" + "\n".join(failed))
    return "\n\n".join(parts)


def main() -> int:
    args = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="braze-science-") as folder:
        results = run_braze(args, Path(folder) / "braze.json")
        save(results, args.json)
        run_peers(results, args, Path(folder))
    print(f"\n{markdown(results)}")
    return 1 if table.failures(results) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"science.py: {error}")
