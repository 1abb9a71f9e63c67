"""`moorage report` of ten million events, and its page in headless Chromium."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import long_logs
from harness.bench import Bench
from harness.build import CLI, ROOT
from harness.figures import MIB, median, most, show
from harness.process import BenchError, output_of, usage_of

BROWSE = (ROOT / "tests/support/with_readers.sh", ROOT / "bench/report/browse.py")
NO_BROWSER = 77
# The usual bound for a page that feels prompt, from an input to the next frame.
PROMPT_MS = 200


@dataclass(frozen=True)
class Run:
    seconds: float
    mib: float
    page_mb: float
    ms: dict[str, list[float]]


def run(bench: Bench) -> None:
    cycles = [
        long_logs.of_trace(max(bench.traces, key=lambda trace: trace.events)),
        long_logs.at_random(100_000, 1_000_000),
    ]
    runs = {cycle.name: _measure(bench, cycle) for cycle in cycles}
    bench.results.samples["report"] = runs
    bench.results.table(
        "Reports of ten million events: median ms in the page, up to the next frame",
        ["", "CPU seconds", "peak MiB", "page MB", "opening", "choosing", "zooming"],
        [
            [name, show(each.seconds, ".1f"), show(each.mib, ".0f"), show(each.page_mb, ".1f")]
            + [show(median(each.ms.get(act, [])), ".0f") for act in ("open", "choose", "zoom")]
            for name, each in runs.items()
        ],
    )
    if not all(each.ms for each in runs.values()):
        bench.results.skip("the report in a browser", "tools/setup.sh readers installs one")
    bench.results.at_most("report: page MB", 10, most(each.page_mb for each in runs.values()))
    bench.results.at_most(
        "report: ms to choose a moment or to zoom, worst median",
        PROMPT_MS,
        most(median(each.ms.get(act, [])) for each in runs.values() for act in ("choose", "zoom")),
    )


def _measure(bench: Bench, cycle: long_logs.Cycle) -> Run:
    with tempfile.TemporaryDirectory(dir=bench.programs.folder) as folder:
        log, page = Path(folder) / "long.csv.gz", Path(folder) / "long.html"
        written = cycle.write(long_logs.EVENTS, log)
        used = usage_of([bench.programs.path(CLI), "report", log, "-o", page])
        said = output_of([*BROWSE, page], accepted=(0, NO_BROWSER))
        size = page.stat().st_size
    ms = json.loads(said) if said.startswith("{") else {}
    if ms.pop("events", written) != written:
        raise BenchError(f"{cycle.name}: the page does not have all of the {written} events")
    return Run(used.seconds, used.peak_bytes / MIB, size / 1e6, ms)
