"""`moorage replay` of ten million events on sim, beside `gzip -dc | wc -l` on the same file.

Times are CPU seconds, user and system, of the whole command. A run goes through its cycle of events
many times and is an average in itself, so there is only one for every three repeats. The targets
are for one replay; the search for the smallest card makes further ones, and is shown beside it.
"""

import json
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import long_logs
from harness.bench import Bench
from harness.build import CLI
from harness.figures import MIB, median, most, show
from harness.process import BenchError, Usage, usage_of

FEWER = long_logs.EVENTS // 4
REPEATS_A_RUN = 3
# Two timings of equal work are never equal, and a heap's first steps differ from its later ones.
NOISE = 1.25


@dataclass(frozen=True)
class Run:
    events: int
    gzip_seconds: float
    seconds: float
    mib: float
    seconds_with_search: float


def run(bench: Bench) -> None:
    # The longest trace on one stream, the longest on several, and one that no cache helps.
    cycles = [
        long_logs.of_trace(max(group, key=lambda trace: trace.events))
        for several in (False, True)
        if (group := [trace for trace in bench.traces if (trace.streams > 1) == several])
    ] + [long_logs.at_random(20_000, 500_000)]
    runs = {
        cycle.name: (_measure(bench, cycle, FEWER), _measure(bench, cycle, long_logs.EVENTS))
        for cycle in cycles
    }
    bench.results.samples["scale"] = runs
    bench.results.table(
        "Long replays on sim: CPU seconds",
        ["", "events", "gzip -dc | wc -l", "replay", "times as long", "peak MiB", "with search"],
        [
            [
                name,
                f"{each.events:,}",
                show(each.gzip_seconds, ".2f"),
                show(each.seconds, ".2f"),
                show(each.seconds / each.gzip_seconds, ".1f"),
                show(each.mib, ".0f"),
                show(each.seconds_with_search, ".2f"),
            ]
            for name, pair in runs.items()
            for each in pair
        ],
    )
    longs = [long for _, long in runs.values()]
    bench.results.at_most(
        "scale: replay time over gzip's, worst trace",
        10,
        most(each.seconds / each.gzip_seconds for each in longs),
    )
    bench.results.at_most("scale: peak MiB", 1024, most(each.mib for each in longs))
    bench.results.at_most(
        "scale: time an event at 4 times the length (1, plus 25% for noise)",
        NOISE,
        most(
            (long.seconds / long.events) / (short.seconds / short.events)
            for short, long in runs.values()
        ),
    )


def _measure(bench: Bench, cycle: long_logs.Cycle, events: int) -> Run:
    with tempfile.TemporaryDirectory(dir=bench.programs.folder) as folder:
        file = Path(folder) / "long.csv.gz"
        written = cycle.write(events, file)
        command = [bench.programs.path(CLI), "replay", file, "--backend", "sim", "--json"]
        counts: list[Usage] = []
        replays: list[Usage] = []
        searches: list[Usage] = []
        for _ in range(math.ceil(bench.repeats / REPEATS_A_RUN)):
            counts.append(usage_of(["sh", "-c", 'gzip -dc "$0" | wc -l', file]))
            replays.append(usage_of([*command, "--card", "1TiB"]))
            searches.append(usage_of(command))
    if json.loads(replays[0].output)["events"] != written or int(counts[0].output) != written + 1:
        raise BenchError(f"{cycle.name}: not all of the {written} events were read")
    return Run(
        written,
        median(each.seconds for each in counts),
        median(each.seconds for each in replays),
        most(each.peak_bytes / MIB for each in replays + searches),
        median(each.seconds for each in searches),
    )
