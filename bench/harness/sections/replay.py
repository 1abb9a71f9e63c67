"""The recorded traces on the GPU: first pass, fresh shapes, and a repeated trace.

Held is peak reserved over peak live bytes. An event is one allocation or one free.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.allocators import (
    MALLOC_ASYNC,
    MOORAGE,
    MOORAGE_RAW,
    MOORAGE_RMM,
    MOORAGE_TORCH,
    PEERS,
    PYTORCH,
    RMM_POOL,
)
from harness.bench import Bench
from harness.figures import MIB, geometric_mean, least, median, most, show, spread
from harness.process import Answer
from harness.traces import Trace, multi_stream, single_stream

# Peers that hold less than this count as tight.
TIGHT = 1.25
MEAN = "geometric mean"

# A figure of a trace (or MEAN) and an allocator.
Figure = Callable[[str, str], float]


@dataclass
class Runs:
    """The workers' answers by trace and allocator."""

    bench: Bench

    def __post_init__(self) -> None:
        self.traces = {trace.name: trace for trace in self.bench.traces}
        self.single = single_stream(self.bench.traces)
        self.multi = multi_stream(self.bench.traces)
        self.allocators = list(self.bench.workers.names)
        self.answers: dict[str, dict[str, list[Answer]]] = {name: {} for name in self.traces}

    def replay(self, passes: Callable[[Trace], Sequence[object]]) -> None:
        for turn in range(self.bench.repeats):
            for trace in self.bench.traces:
                answers = self.bench.workers.ask_each("replay", *passes(trace), turn=turn)
                for name, answer in answers.items():
                    self.answers[trace.name].setdefault(name, []).append(answer)

    def figure(
        self,
        of_run: Callable[[Trace, Answer], float],
        summary: Callable[[list[float]], float] = median,
    ) -> Figure:
        def figure(trace: str, allocator: str) -> float:
            if trace == MEAN:
                return geometric_mean(figure(name, allocator) for name in self.single)
            answers = self.answers[trace].get(allocator, [])
            return summary([of_run(self.traces[trace], answer) for answer in answers])

        return figure

    def of_pass(self, index: int, key: str) -> Figure:
        return self.figure(lambda _, answer: answer["passes"][index][key])

    def table(self, title: str, cell: Callable[[str, str], str]) -> None:
        labels = [*self.single, *([MEAN] if self.single else []), *self.multi]
        rows = [[label, *(cell(label, name) for name in self.allocators)] for label in labels]
        self.bench.results.table(title, ["", *self.allocators], rows)

    def peers(self, figure: Figure) -> tuple[list[str], list[str]]:
        """The peers that have this figure for every trace, and the others."""
        absent = [
            peer for peer in PEERS if math.isnan(most(figure(name, peer) for name in self.traces))
        ]
        return [peer for peer in PEERS if peer not in absent], absent


def _lead(time: Figure, trace: str, peers: Sequence[str]) -> float:
    """How many times faster Moorage is than the fastest of these peers."""
    return least(time(trace, peer) for peer in peers) / time(trace, MOORAGE)


def _tight(held: Figure, trace: str, peers: Sequence[str]) -> list[str]:
    return [peer for peer in peers if held(trace, peer) < TIGHT]


def fresh(bench: Bench) -> None:
    runs = Runs(bench)
    runs.replay(lambda trace: [trace.first, trace.twin])
    bench.results.samples["fresh"] = runs.answers
    _report_first_pass(runs)
    _report_fresh_shapes(runs)
    _report_moorage(runs)
    _check_accounts(runs)


def _report_first_pass(runs: Runs) -> None:
    held = runs.figure(lambda trace, run: run["passes"][0]["peak_reserved"] / trace.peak_live)
    time = runs.of_pass(0, "seconds")
    runs.table(
        f"First pass: held / ms (median of {runs.bench.repeats})",
        lambda *at: f"{show(held(*at), '.3f')} / {show(time(*at) * 1e3, '5.1f')}",
    )

    results = runs.bench.results
    peers, absent = runs.peers(time)
    results.at_most(
        "first pass: held, worst single-stream trace",
        1.01,
        most(held(trace, MOORAGE) for trace in runs.single),
    )
    results.at_most(
        "first pass: held, two streams", 1.05, most(held(trace, MOORAGE) for trace in runs.multi)
    )
    rivals = {trace: _tight(held, trace, peers) for trace in runs.traces}
    results.at_least(
        "first pass: times faster than any tight peer, worst trace",
        1,
        least(_lead(time, trace, tight) for trace, tight in rivals.items() if tight),
        absent,
    )


def _report_fresh_shapes(runs: Runs) -> None:
    def nanoseconds(trace: Trace, run: Answer) -> float:
        return float(run["passes"][1]["seconds"]) * 1e9 / trace.twin_events

    held = runs.figure(
        lambda trace, run: run["passes"][1]["peak_reserved"] / trace.peak_live_of_both
    )
    time = runs.figure(nanoseconds)
    time_spread = runs.figure(nanoseconds, spread)

    def cell(trace: str, name: str) -> str:
        varies = "" if trace == MEAN else f"({show(time_spread(trace, name), '.0%')})"
        return f"{show(held(trace, name), '.3f')} / {show(time(trace, name), '4.0f')} {varies:>6}"

    runs.table(
        f"Fresh shapes: held / ns per event (median of {runs.bench.repeats}; range over median)",
        cell,
    )

    results = runs.bench.results
    peers, absent = runs.peers(time)
    lead = _lead(time, MEAN, peers)
    results.above(
        "FLOOR, fresh shapes: cudaMallocAsync's mean held over ours",
        1,
        held(MEAN, MALLOC_ASYNC) / held(MEAN, MOORAGE),
    )
    results.at_least("FLOOR, fresh shapes: times faster than any peer, mean", 2, lead, absent)
    results.at_least(
        "fresh shapes: times faster through PyTorch's interface than its allocator, mean",
        3,
        time(MEAN, PYTORCH) / time(MEAN, MOORAGE_TORCH),
    )
    results.at_most(
        "fresh shapes: held, worst single-stream trace",
        1.01,
        most(held(trace, MOORAGE) for trace in runs.single),
    )
    results.at_most(
        "fresh shapes: held, two streams", 1.05, most(held(trace, MOORAGE) for trace in runs.multi)
    )
    results.at_most(
        "fresh shapes: MiB above cudaMallocAsync, worst trace",
        64,
        most(_mib_above_async(runs, trace) for trace in runs.traces),
    )
    results.at_least("fresh shapes: times faster than any peer, mean", 2.5, lead, absent)
    results.at_least(
        "fresh shapes: times faster than any tight peer, mean",
        4,
        _lead(time, MEAN, _tight(held, MEAN, peers)),
        absent,
    )
    results.at_least(
        "fresh shapes: times faster than cudaMallocAsync, two streams",
        3,
        least(_lead(time, trace, [MALLOC_ASYNC]) for trace in runs.multi),
    )
    results.at_most(
        "fresh shapes: time over PyTorch's, two streams",
        2,
        most(time(trace, MOORAGE) / time(trace, PYTORCH) for trace in runs.multi),
    )


def _mib_above_async(runs: Runs, trace: str, allocator: str = MOORAGE) -> float:
    peak = runs.of_pass(1, "peak_reserved")
    return (peak(trace, allocator) - peak(trace, MALLOC_ASYNC)) / MIB


def _report_moorage(runs: Runs) -> None:
    def row(trace: str, name: str) -> list[str]:
        def at_end(key: str) -> float:
            return runs.of_pass(1, key)(trace, name)

        moved_first = runs.of_pass(0, "pages_moved")(trace, name)
        return [
            trace,
            show(_mib_above_async(runs, trace, name), "+.0f"),
            show(moved_first, ".0f"),
            show(at_end("pages_moved") - moved_first, ".0f"),
            show(at_end("host_waits"), ".0f"),
            show(at_end("reserved") / MIB, ".0f"),
            show(at_end("driver_reserved") / MIB, ".0f"),
        ]

    header = ["", "MiB above async", "pages moved", "in NAME.b", "host waits"]
    header += ["reserved MiB", "driver's MiB"]
    for name in (MOORAGE, MOORAGE_RAW):
        if name in runs.allocators:
            runs.bench.results.table(
                f"Fresh shapes, {name} (the driver's figure is the drop in its free bytes)",
                header,
                [row(trace, name) for trace in runs.traces],
            )


def _check_accounts(runs: Runs) -> None:
    """Show whether each allocator's own count can be believed, and each run began empty."""
    unseen = runs.figure(
        lambda _, run: most(each["driver_reserved"] - each["reserved"] for each in run["passes"]),
        most,
    )
    unreturned = runs.figure(lambda _, run: run["unreturned"], most)
    rows = []
    for label, figure in (("held but not counted", unseen), ("kept after release", unreturned)):
        worst = (most(figure(trace, name) for trace in runs.traces) for name in runs.allocators)
        rows.append([label, *(show(size / MIB, ".0f") for size in worst)])
    runs.bench.results.table(
        "Most MiB that the driver saw in any run", ["", *runs.allocators], rows
    )


def repeated(bench: Bench) -> None:
    runs = Runs(bench)
    runs.replay(lambda trace: [trace.first] * 5)
    bench.results.samples["repeated"] = runs.answers

    time = runs.figure(
        lambda trace, run: (
            median(each["seconds"] for each in run["passes"][2:]) * 1e9 / trace.events
        )
    )
    runs.table(
        f"Repeated trace: ns per event in passes 3 to 5 (median of {bench.repeats})",
        lambda *at: show(time(*at), ".1f"),
    )
    peers, absent = runs.peers(time)
    bench.results.at_least(
        "repeated: times faster than any peer, mean", 6, _lead(time, MEAN, peers), absent
    )
    bench.results.at_least(
        "repeated: times faster through RMM's interface than its pool, mean",
        3,
        time(MEAN, RMM_POOL) / time(MEAN, MOORAGE_RMM),
    )
    bench.results.at_least(
        "repeated: times faster than any peer, worst single-stream trace",
        4,
        least(_lead(time, trace, peers) for trace in runs.single),
        absent,
    )
