"""What MOORAGE_TRACE adds to a call, with the file in the build folder.

The threads do nothing but allocate and free, which is the worst case for the one lock that gives
the log its order.
"""

import tempfile
from pathlib import Path

from harness.bench import Bench
from harness.figures import median, show
from harness.process import BenchError, answer_of

THREADS = (1, 2)
# Runs are short, and the figure is a difference.
RUNS_A_REPEAT = 3


def run(bench: Bench) -> None:
    samples = {
        threads: [_pair(bench, threads) for _ in range(bench.repeats * RUNS_A_REPEAT)]
        for threads in THREADS
    }
    bench.results.samples["recording"] = samples
    added = {threads: median(on - off for off, on in pairs) for threads, pairs in samples.items()}
    bench.results.table(
        "Recording: ns a call as each thread sees them, on sim",
        ["threads", "off", "on", "added"],
        [
            [
                str(threads),
                *(show(median(column), ".1f") for column in zip(*pairs, strict=True)),
                show(added[threads], ".1f"),
            ]
            for threads, pairs in samples.items()
        ],
    )
    for threads in THREADS:
        bench.results.at_most(
            f"recording: ns added to a call, {threads} at a time", 50, added[threads]
        )


def _pair(bench: Bench, threads: int) -> tuple[float, float]:
    program = bench.programs.path("bench_recording")
    with tempfile.TemporaryDirectory(dir=bench.programs.folder) as folder:
        file = Path(folder) / "churn.trace"
        off = answer_of([program, threads])
        on = answer_of([program, threads, file])
        # A recording that stopped early would look cheap. No record is under 24 bytes.
        if not file.exists() or file.stat().st_size < 24 * threads * on["calls"]:
            raise BenchError(f"the recording is incomplete; is {folder} full?")
    return off["ns"], on["ns"]
