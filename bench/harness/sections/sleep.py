"""Sleep and wake with contents, beside the link's rate in that direction."""

from harness.bench import Bench
from harness.figures import median, show
from harness.process import answers_of

SIZE_GIB = 16


def run(bench: Bench) -> None:
    cold, *warm = answers_of([bench.programs.path("bench_sleep"), SIZE_GIB, 1 + bench.repeats])
    bench.results.samples["sleep"] = [cold, *warm]
    rows = []
    for step, link in (("sleep", "down"), ("wake", "up")):
        rate = median(each[step] for each in warm)
        rows.append([step, *(show(each / 1e9, ".1f") for each in (cold[step], rate, cold[link]))])
        bench.results.at_least(f"{step}: share of the link's rate", 0.8, rate / cold[link])
    bench.results.table(
        f"Sleep and wake of {SIZE_GIB} GiB: GB/s (warm: median of {bench.repeats})",
        ["", "first time", "warm", "the link"],
        rows,
    )
