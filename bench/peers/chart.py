"""The comparison as a chart: a bar for each workload, and a line for each series of the sweep."""

import collections
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

import results as saved
from results import Results, Workload

BARS = "#2a7ab0"


def label_ratios(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(base=2))
    axis.set_major_formatter("{x:g}x")
    axis.set_minor_formatter(NullFormatter())


def draw_workloads(axes: Axes, rows: list[Workload]) -> None:
    ratios = saved.speed_ups(rows)
    names = sorted(ratios, key=ratios.__getitem__)
    labels = [f"{name}  {ratios[name]:.2f}x" for name in names]
    axes.set_xscale("log")
    axes.barh(labels, [ratios[name] - 1 for name in names], left=1, color=BARS)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("speed-up over the fastest peer")
    label_ratios(axes.xaxis)


def draw_sweep(axes: Axes, rows: list[Workload]) -> None:
    series: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for name, ratio in saved.speed_ups(rows).items():
        kind, _, length = name.rpartition("/")
        series[kind][int(length)] = ratio
    for kind, points in series.items():
        axes.plot(*zip(*sorted(points.items()), strict=True), ".-", label=kind)
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    axes.set(xlabel="length of the reduced axis", ylabel="speed-up")
    label_ratios(axes.yaxis)
    axes.legend(ncols=3, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15))


def write_chart(results: Results, path: Path) -> None:
    panels = [
        (draw, rows)
        for draw, sweep in ((draw_workloads, False), (draw_sweep, True))
        if saved.speed_ups(rows := saved.rows_of(results, sweep))
    ]
    figure = Figure(figsize=(9, 1 + 5 * len(panels)), layout="constrained")
    figure.suptitle(saved.provenance(results), fontsize="medium", wrap=True, parse_math=False)
    for index, (draw, rows) in enumerate(panels):
        draw(figure.add_subplot(len(panels), 1, index + 1), rows)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
