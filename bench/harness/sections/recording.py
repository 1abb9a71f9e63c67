"""What MOORAGE_TRACE adds to a call, with the file in the build folder.

The threads do nothing but allocate and free. Two of them record with the exact clock, and one with
the coarse one. CPU time, which includes the kernel's, is the steadier figure on a busy machine.
"""

import tempfile
from pathlib import Path

from harness.bench import Bench
from harness.figures import median, show
from harness.process import Answer, BenchError, answer_of

THREADS = (1, 2)
# Runs are short, and the figure is a difference.
RUNS_A_REPEAT = 3


def run(bench: Bench) -> None:
    samples = {
        threads: [_pair(bench, threads) for _ in range(bench.repeats * RUNS_A_REPEAT)]
        for threads in THREADS
    }
    bench.results.samples["recording"] = samples

    def added(threads: int, clock: str) -> float:
        return median(on[clock] - off[clock] for off, on in samples[threads])

    def row(threads: int, clock: str) -> list[str]:
        sides = zip(*samples[threads], strict=True)
        times = [*(median(each[clock] for each in side) for side in sides), added(threads, clock)]
        return [show(time, ".1f") for time in times]

    bench.results.table(
        "Recording: ns a call as each thread sees them, on sim",
        ["threads", "off", "on", "added", "CPU, off", "on", "added"],
        [[str(threads), *row(threads, "ns"), *row(threads, "cpu_ns")] for threads in THREADS],
    )
    for threads in THREADS:
        bench.results.at_most(
            f"recording: ns added to a call, {threads} at a time", 50, added(threads, "ns")
        )


def _pair(bench: Bench, threads: int) -> tuple[Answer, Answer]:
    program = bench.programs.path("bench_recording")
    with tempfile.TemporaryDirectory(dir=bench.programs.folder) as folder:
        file = Path(folder) / "churn.trace"
        off = answer_of([program, threads])
        on = answer_of([program, threads, file])
        # A recording that stopped early would look cheap. No record is under 8 bytes.
        if not file.exists() or file.stat().st_size < 8 * threads * on["calls"]:
            raise BenchError(f"the recording is incomplete; is {folder} full?")
    return off, on
