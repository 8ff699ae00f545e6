"""The results as they are saved, and what follows from them."""

import statistics
from typing import NotRequired, TypedDict

PEERS = ("eager", "compile", "autotune", "jax")

# The speed-up over the fastest peer that each workload aims for, at full size on an H100.
TARGETS = {
    "softmax_wide": 1.45,
    "cross_entropy": 2,
    "standardize": 1.3,
    "stencil": 1.05,
    "cumsum": 0.9,
    "adam": 3,
    "kmeans_assign": 2,
    "nbody": 4,
    "monte_carlo": 3.5,
    "gemm_accumulate": 0.95,
    "mlp": 1.15,
    "attention": 4,
    "tiny_chain": 5,
    "batch100": 35,
}
SWEEP_TARGET = 0.9
CPU_TARGET = 0.9  # for each row
PARITY = 0.97  # a target of 1 means within 3%
HOST_BOUND = ("tiny_chain", "batch100")
BLAS_BOUND = ("gemm_accumulate", "mlp", "attention")  # on a CPU these time the BLAS, not Braze


class Input(TypedDict):
    shape: list[int]
    dtype: str
    low: float
    high: float


class Checksum(TypedDict):
    signed_sum: float
    norm: float


class Timing(TypedDict):
    microseconds: NotRequired[float]
    first_call_ms: NotRequired[float]
    peak_bytes: NotRequired[int]
    error: NotRequired[float]
    failure: NotRequired[str]


class Workload(Timing):
    """A row of `braze bench --json`, whose other figures are kept too, and the peers' times."""

    name: str
    inputs: list[Input]
    arguments: dict[str, int]
    tolerance: float
    launches: NotRequired[int]
    checksums: NotRequired[list[Checksum]]
    peers: dict[str, Timing]
    speed_up: NotRequired[float]
    target: NotRequired[float]


class Results(TypedDict):
    device: str
    hardware: str
    copy_gigabytes_per_second: float
    batch_seconds: float
    workloads: list[Workload]
    same_run: bool
    peer_hardware: str
    peer_versions: list[str]


def in_sweep(name: str) -> bool:
    return "/" in name


def target_of(name: str, device: str) -> float:
    if device == "cpu":
        return CPU_TARGET
    return SWEEP_TARGET if in_sweep(name) else TARGETS.get(name, 1)


def reported_apart(name: str, device: str) -> bool:
    return device == "cpu" and name in BLAS_BOUND


def rows_of(results: Results, sweep: bool) -> list[Workload]:
    return [row for row in results["workloads"] if in_sweep(row["name"]) == sweep]


def speed_up(workload: Workload) -> float | None:
    """Over the fastest peer."""
    times = [peer["microseconds"] for peer in workload["peers"].values() if "microseconds" in peer]
    if not times or "microseconds" not in workload:
        return None
    return min(times) / workload["microseconds"]


def speed_ups(rows: list[Workload]) -> dict[str, float]:
    return {row["name"]: ratio for row in rows if (ratio := speed_up(row)) is not None}


def meets(target: float, ratio: float) -> bool:
    return ratio >= (PARITY if target == 1 else target)


def geometric_mean(ratios: dict[str, float], without: tuple[str, ...] = ()) -> float | None:
    kept = [ratio for name, ratio in ratios.items() if name not in without]
    return statistics.geometric_mean(kept) if kept else None


def provenance(results: Results) -> str:
    peers = " and ".join(results["peer_versions"]) or "no peer"
    if results["same_run"]:
        return f"Braze against {peers}, in one run on {results['hardware']}."
    return (
        f"NOT THE SAME RUN: Braze on {results['hardware']}, "
        f"against {peers} on {results['peer_hardware']}."
    )
