"""The smallest fixed pool that serves each single-stream trace, beside exact best fit."""

from concurrent.futures import ThreadPoolExecutor

from harness import machine
from harness.bench import Bench
from harness.figures import most, show
from harness.process import answer_of


def run(bench: Bench) -> None:
    program = bench.programs.path("bench_fixed")
    single = [trace for trace in bench.traces if trace.streams == 1]
    paths = [path for trace in single for path in (trace.first, trace.twin)] + bench.lone_traces
    # Nothing here is timed, so the cases may compete for the cores.
    with ThreadPoolExecutor(machine.cores()) as pool:
        futures = {path.name: pool.submit(answer_of, [program, path]) for path in paths}
    answers = {}
    for name, future in futures.items():
        with bench.results.guard(f"fixed, {name}"):
            answers[name] = future.result()
    bench.results.samples["fixed"] = answers

    bench.results.table(
        "Smallest region that completes, over peak live bytes (in steps of 0.001)",
        ["", "moorage", "exact best fit"],
        [
            [name, *(show(each[key] / each["peak_live"], ".3f") for key in ("moorage", "best_fit"))]
            for name, each in answers.items()
        ],
    )
    bench.results.at_most(
        "fixed: region over exact best fit's, worst trace",
        1.01,
        most(each["moorage"] / each["best_fit"] for each in answers.values()),
    )
