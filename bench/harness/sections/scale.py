"""`moorage replay` of ten million events on sim, beside `gzip -dc | wc -l` on the same file.

The file is a real trace over and over, each time with what it leaves live freed. Times are CPU
seconds, user and system, of the whole command.
"""

import gzip
import json
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.bench import Bench
from harness.build import CLI
from harness.figures import MIB, median, most, show
from harness.process import BenchError, Usage, usage_of
from harness.traces import Trace

EVENTS = 10_000_000
FEWER = EVENTS // 4
# Two timings of equal work are never equal, and a heap's first steps differ from its later ones.
NOISE = 1.25


@dataclass(frozen=True)
class Run:
    events: int
    gzip_seconds: float
    seconds: float
    mib: float


def run(bench: Bench) -> None:
    # The longest trace on one stream, and the longest on several.
    chosen = [
        max(group, key=lambda trace: trace.events)
        for several in (False, True)
        if (group := [trace for trace in bench.traces if (trace.streams > 1) == several])
    ]
    runs = {
        trace.name: (_measure(bench, trace, FEWER), _measure(bench, trace, EVENTS))
        for trace in chosen
    }
    bench.results.samples["scale"] = runs
    bench.results.table(
        "Long replays on sim: CPU seconds",
        ["", "events", "gzip -dc | wc -l", "replay", "times as long", "peak MiB"],
        [
            [
                name,
                f"{each.events:,}",
                show(each.gzip_seconds, ".2f"),
                show(each.seconds, ".2f"),
                show(each.seconds / each.gzip_seconds, ".1f"),
                show(each.mib, ".0f"),
            ]
            for name, pair in runs.items()
            for each in pair
        ],
    )
    longs = [long for _, long in runs.values()]
    bench.results.at_most(
        "scale: replay time over gzip's, worse trace",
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


def _measure(bench: Bench, trace: Trace, events: int) -> Run:
    with tempfile.TemporaryDirectory(dir=bench.programs.folder) as folder:
        file = Path(folder) / "long.csv.gz"
        written = _repeat(trace.first, events, file)
        command = [bench.programs.path(CLI), "replay", file, "--backend", "sim", "--json"]
        counts: list[Usage] = []
        replays: list[Usage] = []
        for _ in range(bench.repeats):
            counts.append(usage_of(["sh", "-c", 'gzip -dc "$0" | wc -l', file]))
            replays.append(usage_of(command))
    if json.loads(replays[0].output)["events"] != written or int(counts[0].output) != written + 1:
        raise BenchError(f"{trace.name}: not all of the {written} events were read")
    return Run(
        written,
        median(each.seconds for each in counts),
        median(each.seconds for each in replays),
        most(each.peak_bytes / MIB for each in replays),
    )


def _repeat(source: Path, events: int, target: Path) -> int:
    """Write at least that many events, and say how many."""
    text = source.read_bytes()
    header, *rows = (gzip.decompress(text) if source.suffix == ".gz" else text).splitlines(True)
    live: dict[bytes, bytes] = {}
    pointer = header.split(b",").index(b"Pointer")
    for row in rows:
        if b",allocate," in row:
            live[row.split(b",")[pointer]] = row
        else:
            live.pop(row.split(b",")[pointer], None)
    rows += [row.replace(b",allocate,", b",free,") for row in live.values()]
    times = math.ceil(events / len(rows))
    # gzip looks back only 32 KiB, so members that are joined pack as well as one would.
    target.write_bytes(gzip.compress(header) + gzip.compress(b"".join(rows), 6) * times)
    return times * len(rows)
