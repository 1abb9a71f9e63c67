"""The main comparisons, gathered from the tables in the JSON files of one or more runs."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.process import BenchError

MOORAGE = "Moorage"
# The allocators that are drawn, by their names in the tables.
ALLOCATORS = {
    "moorage": MOORAGE,
    "moorage-asking": "Moorage, asking about captures",
    "moorage-torch": "Moorage as PyTorch's allocator",
    "pytorch": "PyTorch",
    "pytorch-expandable": "PyTorch, expandable segments",
    "cudaMallocAsync": "cudaMallocAsync",
    "rmm-pool": "RMM's pool",
}
STOCK = "without Moorage"
BOUNDS = {"limit": "under a limit", "card": "on a filled card"}


@dataclass
class Panel:
    """Figures by row and then by series."""

    rows: dict[str, dict[str, float]] = field(default_factory=dict)
    sources: set[str] = field(default_factory=set)

    @property
    def series(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows.values() for name in row))


@dataclass(frozen=True)
class Cell:
    chart: str
    panel: str
    row: str
    series: str
    figure: float


def _cell(title: str, row: str, column: str, figures: list[float]) -> Cell | None:
    """Where a table's cell belongs, if anywhere."""
    name, _, bound = column.partition(", ")
    if match := re.match(r"(model-)?cap: the smallest cap", title):
        # A mean covers only its own file, and several files may share the workloads.
        if name in ALLOCATORS and bound in BOUNDS and not row.endswith(" mean"):
            panel = f"{'Models' if match[1] else 'Traces'} {BOUNDS[bound]}"
            return Cell("cap", panel, row, ALLOCATORS[name], 100 * (figures[0] - 1))
    elif match := re.match(r"(Fresh shapes): held / ns|(Repeated trace): ns", title):
        if column in ALLOCATORS:
            figure = figures[1 if match[1] else 0]
            return Cell("speed", match[1] or match[2], row, ALLOCATORS[column], figure)
    elif match := re.match(r"Spill, (\w+): every step is too large", title):
        if column in (MOORAGE, "save_on_cpu"):
            return Cell("spill", match[1], f"needs {row} times the card", column, figures[0])
    elif match := re.match(r"Preload, (.* of weights)", title):
        if series := {"stock": STOCK, "preloaded": MOORAGE}.get(column):
            return Cell("loading", match[1], row.partition(", which")[0], series, figures[0])
    elif match := re.match(r"Pinning (\d+ GiB)", title):
        series = {"cudaHostAlloc": STOCK, "default": MOORAGE}.get(row)
        if series and column == "seconds":
            return Cell("loading", "Pinning host memory", match[1], series, figures[0])
    return None


def _cells(path: Path) -> Iterator[tuple[Cell, str]]:
    results = json.loads(path.read_text())
    source = f"{results['machine']['gpu']}, commit {results['machine']['commit']}"
    for table in results["tables"]:
        for label, *texts in table["rows"]:
            for column, text in zip(table["header"][1:], texts, strict=True):
                # A figure that is missing is a dash, and a spread is in brackets.
                words = re.findall(r"\d[\d.]*(?:e[-+]\d+)?|-", text.partition("(")[0])
                if words and "-" not in words and not re.search("[a-df-z]", text):
                    cell = _cell(table["title"], label, column, [float(each) for each in words])
                    if cell is not None:
                        yield cell, source


def gather(paths: Sequence[Path]) -> dict[str, dict[str, Panel]]:
    """Panels by chart and title. Of two figures for one place, the later file's counts."""
    charts: dict[str, dict[str, Panel]] = {}
    for path in paths:
        try:
            for cell, source in _cells(path):
                panel = charts.setdefault(cell.chart, {}).setdefault(cell.panel, Panel())
                panel.rows.setdefault(cell.row, {})[cell.series] = cell.figure
                panel.sources.add(source)
        except OSError as failure:
            raise BenchError(f"cannot read {path}: {failure.strerror}") from None
        except (ValueError, LookupError, TypeError):
            raise BenchError(f"{path} is not a JSON file of bench/run.py") from None
    return charts
