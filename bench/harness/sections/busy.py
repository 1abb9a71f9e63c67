"""The traces on a simulated device that finishes no work until the host waits for it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import machine
from harness.bench import Bench
from harness.build import CLI
from harness.figures import MISSING, geometric_mean, most, show, total
from harness.process import Answer, answer_of
from harness.traces import Trace

LIMIT = 1.10
COUNTERS = ("pages_moved", "host_waits", "violations", "failed_allocations")


@dataclass(frozen=True)
class Case:
    trace: Trace
    with_twin: bool
    limited: bool

    @property
    def label(self) -> str:
        limit = f", limit {LIMIT:.2f}" if self.limited else ""
        return self.trace.name + (" then .b" if self.with_twin else "") + limit

    @property
    def peak_live(self) -> int:
        return self.trace.peak_live_of_both if self.with_twin else self.trace.peak_live

    def replay(self, cli: Path) -> Answer:
        command: list[object] = [cli, "replay", self.trace.first]
        if self.with_twin:
            command.append(self.trace.twin)
        if self.limited:
            command += ["--limit", int(self.peak_live * LIMIT)]
        # Status 1 comes with figures: a failed allocation or a violation.
        return answer_of([*command, "--backend", "sim", "--busy", "--json"], accepted=(0, 1))


def run(bench: Bench) -> None:
    cli = bench.programs.path(CLI)
    cases = [
        Case(trace, with_twin, limited)
        for trace in bench.traces
        for limited in ((False, True) if trace.streams > 1 else (False,))
        for with_twin in (False, True)
    ]
    # Nothing here is timed, so the cases may compete for the cores.
    with ThreadPoolExecutor(machine.cores()) as pool:
        futures = {case: pool.submit(case.replay, cli) for case in cases}
    answers = {}
    for case, future in futures.items():
        with bench.results.guard(f"busy, {case.label}"):
            answers[case.label] = future.result()
    bench.results.samples["busy"] = answers

    def figure(case: Case, key: str) -> float:
        return float(answers.get(case.label, {}).get(key, MISSING))

    def held(case: Case) -> float:
        return figure(case, "peak_reserved_bytes") / case.peak_live

    results = bench.results
    results.table(
        "sim --busy",
        ["", "held", *(key.replace("_", " ") for key in COUNTERS)],
        [
            [case.label, show(held(case), ".3f"), *(show(figure(case, k), ".0f") for k in COUNTERS)]
            for case in cases
        ],
    )
    single = [case for case in cases if case.trace.streams == 1]
    results.at_most(
        "busy: held, worst single-stream trace",
        1.02,
        most(held(case) for case in single if not case.with_twin),
    )
    results.at_most(
        "busy: held on fresh shapes, mean",
        1.02,
        geometric_mean(held(case) for case in single if case.with_twin),
    )
    results.at_most(
        f"busy: failed allocations, two streams under a limit of {LIMIT:.2f}",
        0,
        total(figure(case, "failed_allocations") for case in cases if case.limited),
    )
    results.at_most(
        "busy: host waits on one stream", 0, total(figure(case, "host_waits") for case in single)
    )
    results.at_most("busy: violations", 0, total(figure(case, "violations") for case in cases))
