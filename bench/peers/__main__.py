"""Runs `braze bench`, and then the same workloads in PyTorch and JAX on the same device.

Writes comparison.json, comparison.md and comparison.svg, the first two after every measurement.

Examples:
  python3 bench/peers --braze build/bin/braze all sweep
  python3 bench/peers --peers compile,jax softmax layer_norm sum/bf16/rows
  python3 bench/peers --braze-from new.json --peers-from comparison/comparison.json --out later
"""

import argparse
import contextlib
import io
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
from worker import Worker

# Elsewhere max-autotune spends minutes to arrive at no better a time than the default mode.
AUTOTUNED = (
    "layer_norm,cross_entropy,standardize,cumsum,embedding_bag,kmeans_assign,nbody,attention"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/peers",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option("rows", nargs="*", default=["all"], help="all (the default), sweep, or rows by name")
    option(
        "--peers",
        help=f"from {','.join(saved.PEERS)}, each for every row (default: compile alone for the "
        "sweep, with eager for its products; otherwise all, but autotune only where it is known "
        "to gain)",
    )
    option("--braze", default="braze", help="the braze command")
    option("--device", help="as for braze bench")
    option("--size", help="as for braze bench")
    option("--braze-from", type=Path, action="append", help="saved JSON to use for Braze's side")
    option(
        "--peers-from", type=Path, action="append", help="a saved comparison.json for the peers'"
    )
    option("--out", type=Path, default=Path("comparison"), help="the folder for the results")
    option("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes that compile")
    option("--timeout", type=int, default=600, help="seconds to allow a row in each system")
    args = parser.parse_args()
    args.peers = args.peers and args.peers.split(",")
    if unknown := set(args.peers or []) - set(saved.PEERS):
        parser.error(f"there is no peer '{unknown.pop()}'; there are {', '.join(saved.PEERS)}")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    return args


def read(path: Path) -> Results:
    try:
        results: Results = json.loads(path.read_text())
    except ValueError as error:
        sys.exit(f"bench/peers: {path} is not JSON: {error}")
    if not isinstance(results, dict) or "workloads" not in results:
        sys.exit(f"bench/peers: {path} does not hold benchmark results")
    return results


def run_braze(args: argparse.Namespace, scratch: Path) -> list[Results]:
    runs = []
    for everything, sweep in (("all", False), ("sweep", True)):
        names = [row for row in args.rows if saved.in_sweep(row) == sweep]
        names = [name for name in names if name not in ("all", "sweep")]
        if not names and everything not in args.rows:
            continue
        file = scratch / f"{everything}.json"
        flags = {"json": file, "sweep": sweep, "timeout": args.timeout}
        flags |= {"device": args.device or "", "size": args.size or ""}
        command = [args.braze, "bench", *(f"--{name}={value}" for name, value in flags.items())]
        # A workload that fails is in the file with its reason, and its peers are still measured.
        subprocess.run(command + ([] if everything in args.rows else names), check=False)
        if not file.exists():
            sys.exit("bench/peers: braze bench gave no results")
        runs.append(read(file))
    return runs


def merged(runs: list[Results], same_run: bool) -> Results:
    """A later run's row replaces an earlier one of the same name."""
    results = runs[0]
    results["workloads"] = list({r["name"]: r for run in runs for r in run["workloads"]}.values())
    for row in results["workloads"]:
        row["peers"] = {}
    results["same_run"] = same_run
    results["peer_hardware"] = results["hardware"]
    results["peer_versions"] = []
    return results


def reuse_peers(results: Results, earlier: Results) -> None:
    """Takes the times of the rows whose inputs are the same."""
    results["peer_hardware"] = earlier.get("peer_hardware", earlier["hardware"])
    results["peer_versions"] = sorted(
        {*results["peer_versions"], *earlier.get("peer_versions", [])}
    )
    rows = {row["name"]: row for row in earlier["workloads"]}
    for row in results["workloads"]:
        old = rows.get(row["name"])
        if old and (old["inputs"], old["arguments"]) == (row["inputs"], row["arguments"]):
            row["peers"] |= old.get("peers", {})


def default_peers(row: Workload) -> list[str]:
    if saved.in_sweep(row["name"]):
        return ["eager", "compile"] if row["name"].startswith("matmul/") else ["compile"]
    autotuned = row["name"] in AUTOTUNED.split(",")
    return [peer for peer in saved.PEERS if peer != "autotune" or autotuned]


def save(results: Results, folder: Path) -> None:
    for row in results["workloads"]:
        row["target"] = saved.target_of(row["name"], results["device"])
        row.pop("speed_up", None)
        if ratio := saved.speed_up(row):
            row["speed_up"] = ratio
    for suffix, text in (("json", json.dumps(results) + "\n"), ("md", table.markdown(results))):
        partial = folder / "comparison.partial"
        partial.write_text(text)
        partial.replace(folder / f"comparison.{suffix}")


def run_peers(results: Results, args: argparse.Namespace, scratch: Path) -> None:
    pool = Pool(Worker, results["device"], args.jobs, scratch / "gpu.lock", args.timeout)
    with contextlib.closing(pool):
        # In two rounds, so that the main rows are saved before the sweep starts to compile.
        for sweep in (False, True):
            rows = saved.rows_of(results, sweep)
            tasks: list[Task] = [(p, row) for row in rows for p in args.peers or default_peers(row)]
            for (peer, row), timing in pool.run(tasks, results["batch_seconds"]):
                row["peers"][peer] = timing
                results["peer_versions"] = sorted(pool.versions)
                print(f"timed {row['name']}, {peer}: {table.time_cell(timing)}")
                save(results, args.out)


def main() -> int:
    args = parse_arguments()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="braze-peers-") as folder:
        scratch = Path(folder)
        runs = list(map(read, args.braze_from)) if args.braze_from else run_braze(args, scratch)
        results = merged(runs, same_run=not args.braze_from and not args.peers_from)
        for path in args.peers_from or []:
            reuse_peers(results, read(path))
        save(results, args.out)
        if not args.peers_from:
            run_peers(results, args, scratch)
    print(f"\n{table.markdown(results)}")

    # Imported last: without Matplotlib the measurements are still saved, and no worker loads it.
    import chart

    chart.write_chart(results, args.out / "comparison.svg")
    return 1 if table.failures(results) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"bench/peers: {error}")
