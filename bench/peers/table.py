"""The comparison as Markdown."""

import results as saved
from results import Results, Timing, Workload


def time_cell(timing: Timing | None) -> str:
    if timing is None:
        return ""
    return f"{timing['microseconds']:.1f}" if "microseconds" in timing else "failed"


def cells(row: Workload, peers: list[str]) -> list[str]:
    name, ratio = row["name"], saved.speed_up(row)
    times = [time_cell(timing) for timing in (row, *map(row["peers"].get, peers))]
    target = f"{row['target']:g}x"
    if ratio is None:
        return [name, *times, "", target, ""]
    met = "yes" if saved.meets(row["target"], ratio) else "NO"
    return [name, *times, f"{ratio:.2f}x", target, met]


def grid(rows: list[Workload]) -> str:
    peers = [peer for peer in saved.PEERS if any(peer in row["peers"] for row in rows)]
    header = ["workload", "Braze", *peers, "speed-up", "target", "met"]
    return aligned(header, [cells(row, peers) for row in rows])


def aligned(header: list[str], body: list[list[str]]) -> str:
    first, *rest = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in rest)]
    lines = (
        [line[0].ljust(first), *map(str.rjust, line[1:], rest)] for line in (header, rule, *body)
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def summary(rows: list[Workload]) -> str:
    ratios = saved.speed_ups(rows)
    met = sum(saved.meets(row["target"], ratios.get(row["name"], 0)) for row in rows)
    text = f"{met} of {len(rows)} rows meet their target."
    if mean := saved.geometric_mean(ratios):
        text += f" Geometric mean of {len(ratios)} speed-ups: {mean:.2f}x."
    host_bound = [name for name in saved.HOST_BOUND if name in ratios]
    if host_bound and (mean := saved.geometric_mean(ratios, without=saved.HOST_BOUND)):
        text += f" Without the host-bound {' and '.join(host_bound)}: {mean:.2f}x."
    return text


def failures(results: Results) -> list[str]:
    return [
        f"- {row['name']}, {system}: {' '.join(timing['failure'].split())}"
        for row in results["workloads"]
        for system, timing in {"Braze": row, **row["peers"]}.items()
        if "failure" in timing
    ]


def markdown(results: Results) -> str:
    parts = [
        f"{saved.provenance(results)}\nTimes are microseconds per call. The speed-up is over the "
        "fastest peer. A GPU's targets are for the full sizes on an H100."
    ]
    for sweep in (False, True):
        rows = saved.rows_of(results, sweep)
        apart = [row for row in rows if saved.reported_apart(row["name"], results["device"])]
        if own := [row for row in rows if row not in apart]:
            parts += [grid(own), summary(own)]
        if apart:
            parts += ["These rows spend their time in the BLAS:", grid(apart)]
    if failed := failures(results):
        parts.append("Failures:\n" + "\n".join(failed))
    return "\n\n".join(parts) + "\n"
