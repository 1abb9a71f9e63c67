"""A hit in the registration cache, with its release, against UCX's cache.

Both caches hold the same regions and get the same probes, in one process, and take turns. Threads
are pinned as in the section on lookup.
"""

from harness.bench import Bench
from harness.figures import MISSING, least, median, show
from harness.process import Answer, answer_of

LAYOUTS = {
    f"{count:,} {name}": (kind, count)
    for kind, name in (("blocks", "blocks of a pool"), ("foreign", "foreign ranges"))
    for count in (1_000, 100_000)
}
TARGETS = {1: 2, 2: 4}


def run(bench: Bench) -> None:
    program = bench.programs.path("bench_rdma")
    answers: dict[str, Answer] = {}
    for layout, arguments in LAYOUTS.items():
        with bench.results.guard(f"rdma, {layout}"):
            answers[layout] = answer_of([program, *arguments])
    bench.results.samples["rdma"] = answers
    first = next(iter(answers.values()), {})
    if "ucx" in first:
        bench.results.versions["ucx"] = first["ucx"]
    elif first:
        bench.results.skip("UCX's registration cache", "UCX 1.13 (libucx-dev) is not installed")

    def time(layout: str, cache: str, threads: int) -> float:
        rounds = answers.get(layout, {}).get("rounds", [])
        return median(each.get(f"{cache}_{threads}", MISSING) for each in rounds)

    def lead(layout: str, threads: int) -> float:
        return time(layout, "ucx", threads) / time(layout, "moorage", threads)

    def cells(layout: str, threads: int) -> list[str]:
        times = [time(layout, cache, threads) for cache in ("moorage", "ucx")]
        return [show(figure, ".1f") for figure in (*times, lead(layout, threads))]

    cpus = " and ".join(map(str, first.get("cpus", ["unknown"])))
    bench.results.table(
        f"A cache hit and its release: ns as each thread sees them (median of 5, CPUs {cpus})",
        ["", "moorage", "UCX", "times faster", "2 threads: moorage", "UCX", "times faster"],
        [[layout, *cells(layout, 1), *cells(layout, 2)] for layout in LAYOUTS],
    )
    for threads, target in TARGETS.items():
        bench.results.at_least(
            f"rdma: times faster than UCX, {threads} at a time, worst case",
            target,
            least(lead(layout, threads) for layout in LAYOUTS),
        )
