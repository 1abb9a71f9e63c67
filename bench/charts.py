#!/usr/bin/env python3
"""Draw the main comparisons as SVG files, from the JSON files of bench/run.py.

The charts are cap.svg, spill.svg, loading.svg and speed.svg. One for which the files have no
figures is not drawn. Where two files have the same figure, the later one counts.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl
from harness.comparisons import ALLOCATORS, MOORAGE, Panel, gather
from harness.process import BenchError
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

# There is no background, so every colour is a middle tone that shows on white and on black.
INK = "#7b7b7b"
PEER = ("#d9730d", "s")
OURS = [("#2f81f7", marker) for marker in "o|+"]
PEERS = [PEER, ("#2a9d6f", "D"), ("#b865c9", "^"), (INK, "x")]
LOOKS = dict(zip(ALLOCATORS.values(), OURS + PEERS, strict=True))
STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color", "grid.color"], INK),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "axes.spines.left"], False),
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 10,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,
    "ytick.left": False,
    # The same figures then give the same file.
    "svg.hashsalt": "moorage",
}
WIDTH_INCHES = 8.5


def draw_dots(axes: Axes, panel: Panel) -> None:
    """For many rows, whose figures differ by orders of magnitude."""
    for name in panel.series:
        colour, marker = LOOKS[name]
        points = [(row[name], at) for at, row in enumerate(panel.rows.values()) if name in row]
        figures, places = zip(*points, strict=True)
        above = 3 if name == MOORAGE else 2
        size = 5 if marker in "osD" else 7
        axes.plot(figures, places, marker, color=colour, label=name, zorder=above, markersize=size)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid()


def draw_bars(axes: Axes, panel: Panel) -> None:
    series = sorted(panel.series, key=lambda name: name != MOORAGE)
    height = 0.8 / len(series)
    for number, name in enumerate(series):
        offset = (number + 0.5) * height - 0.4
        rows = {at + offset: row[name] for at, row in enumerate(panel.rows.values()) if name in row}
        colour, _ = LOOKS.get(name, PEER)
        bars = axes.barh(list(rows), list(rows.values()), height * 0.9, color=colour, label=name)
        axes.bar_label(bars, fmt="{:.3g}", padding=3)
    axes.margins(x=0.08)


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    draw: Callable[[Axes, Panel], None]
    row_inches: float
    one_scale: bool = True


CHARTS = {
    "cap": Chart(
        "The smallest memory cap under which a workload completes",
        "percent above the peak of live memory, on a log scale",
        draw_dots,
        0.18,
    ),
    "spill": Chart(
        "Training a model that is larger than the card",
        "time of a step, over its time on a card with room",
        draw_bars,
        0.42,
    ),
    "loading": Chart(
        "Loading weights and pinning memory", "seconds", draw_bars, 0.42, one_scale=False
    ),
    "speed": Chart(
        "The time of an allocation or a free", "nanoseconds, on a log scale", draw_dots, 0.2
    ),
}


def draw(chart: Chart, panels: Mapping[str, Panel]) -> Figure:
    heights = [len(panel.rows) * chart.row_inches for panel in panels.values()]
    size = (WIDTH_INCHES, sum(heights) + 0.7 * len(panels) + 1.2)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(
        len(panels), squeeze=False, sharex=chart.one_scale, height_ratios=heights
    )
    entries: dict[str, object] = {}
    for (axes,), (title, panel) in zip(grid, panels.items(), strict=True):
        chart.draw(axes, panel)
        axes.set_title(title)
        axes.set_title("\n".join(sorted(panel.sources)), loc="right", size=8, weight="normal")
        axes.set_yticks(range(len(panel.rows)), list(panel.rows))
        axes.set_ylim(len(panel.rows) - 0.5, -0.5)
        axes.tick_params(labelbottom=True)
        entries |= {
            label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
    grid[-1][0].set_xlabel(f"{chart.unit} (less is better)")
    figure.suptitle(chart.title, weight="bold")
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=3)
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    try:
        found = gather(arguments.files)
    except BenchError as failure:
        parser.error(str(failure))
    mpl.rcParams.update(STYLE)
    for name, chart in CHARTS.items():
        if name not in found:
            print(f"No figures for {name}.svg")
            continue
        path = arguments.output / f"{name}.svg"
        path.parent.mkdir(parents=True, exist_ok=True)
        draw(chart, found[name]).savefig(path, transparent=True, metadata={"Date": None})
        print(f"Drew {path}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
