"""Interior-pointer lookup against std::map under a shared_mutex.

Two readers are pinned to the first and the middle allowed CPU, and "1 reader" is the mean of each
running alone there. Readers with a context each share nothing: if they slow down as much as those
that share one, the cause is the machine (hyperthreads, caches, clock speed), not the sharing.
"""

from harness.bench import Bench
from harness.figures import KIB, least, median, most, show
from harness.process import Answer, answer_of

COUNT = 100_000
BLOCKS = {
    "adjacent 4 KiB blocks": ("sim", "device", COUNT, 4 * KIB, 4 * KIB),
    "blocks of 256 B to 256 KiB": ("sim", "device", COUNT, 256, 256 * KIB),
    "256 B to 64 KiB, host backend": ("host", "device", COUNT, 256, 64 * KIB),
    "the same in segments of host memory": ("host", "host", COUNT, 256, 64 * KIB),
}
FOREIGN = {
    "foreign 4 KiB ranges": ("host", "foreign", COUNT, 4 * KIB, 4 * KIB),
    "foreign ranges of 256 B to 64 KiB": ("host", "foreign", COUNT, 256, 64 * KIB),
}
LAYOUTS = BLOCKS | FOREIGN
COLUMNS = {
    "moorage_1": "moorage, 1 reader",
    "moorage_2": "2 readers",
    "moorage_2_apart": "2, a context each",
    "map_1": "std::map, 1 reader",
    "map_2": "2 readers",
}
# Two timings of equal work are never equal, so "no slower" needs a margin.
NOISE = 1.05


def run(bench: Bench) -> None:
    program = bench.programs.path("bench_lookup")
    rounds: dict[str, list[Answer]] = {}
    cpus = "unknown"
    for layout, arguments in LAYOUTS.items():
        with bench.results.guard(f"lookup, {layout}"):
            answer = answer_of([program, *arguments])
            rounds[layout] = answer["rounds"]
            cpus = " and ".join(map(str, answer["cpus"]))
    bench.results.samples["lookup"] = rounds

    def time(layout: str, column: str) -> float:
        return median(each[column] for each in rounds.get(layout, []))

    def lead(layout: str) -> float:
        return time(layout, "map_1") / time(layout, "moorage_1")

    bench.results.table(
        f"Lookup among {COUNT:,}: ns as each thread sees them (median of 5, CPUs {cpus})",
        ["", *COLUMNS.values(), "times faster"],
        [
            [
                layout,
                *(show(time(layout, key), ".1f") for key in COLUMNS),
                show(lead(layout), ".1f"),
            ]
            for layout in LAYOUTS
        ],
    )
    bench.results.at_least(
        "lookup: times faster than std::map, worst mix of blocks", 5, least(map(lead, BLOCKS))
    )
    bench.results.at_least(
        "lookup: times faster than std::map, worse mix of foreign ranges",
        4,
        least(map(lead, FOREIGN)),
    )
    bench.results.at_most(
        "lookup: time with two readers over one (1, plus 5% for noise)",
        NOISE,
        most(time(layout, "moorage_2") / time(layout, "moorage_1") for layout in BLOCKS),
    )
