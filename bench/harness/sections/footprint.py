"""What a small program reserves, and what each block costs in host memory."""

from harness.allocators import MOORAGE
from harness.bench import Bench
from harness.figures import KIB, MIB, MISSING, most, show
from harness.process import answer_of

STREAMS = 32
BLOCKS = 1_000_000
MIXES = {
    "256 B": (256, 256),
    "4 KiB": (4 * KIB, 4 * KIB),
    "256 B to 16 KiB": (256, 16 * KIB),
    "256 B to 256 KiB": (256, 256 * KIB),
}
ON_SIM = "moorage on sim"


def run(bench: Bench) -> None:
    _small_program(bench)
    _bookkeeping(bench)


def _small_program(bench: Bench) -> None:
    answers = bench.workers.ask_each("footprint", STREAMS)
    with bench.results.guard(f"footprint, {ON_SIM}"):
        answers[ON_SIM] = answer_of([bench.programs.path("bench_footprint"), "streams", STREAMS])
    reserved = {name: answer["reserved"] / MIB for name, answer in answers.items()}
    bench.results.samples["small_program_mib"] = reserved
    bench.results.table(
        f"One 1 KiB block on each of {STREAMS} streams",
        ["", "reserved MiB"],
        [[name, show(size, ".1f")] for name, size in reserved.items()],
    )
    judged = MOORAGE if MOORAGE in bench.results.versions else ON_SIM
    bench.results.at_most(
        f"footprint: MiB reserved for {STREAMS} streams, {judged}",
        128,
        reserved.get(judged, MISSING),
    )


def _bookkeeping(bench: Bench) -> None:
    program = bench.programs.path("bench_footprint")
    costs = dict.fromkeys(MIXES, MISSING)
    for mix, sizes in MIXES.items():
        with bench.results.guard(f"bookkeeping, {mix}"):
            costs[mix] = answer_of([program, "blocks", BLOCKS, *sizes])["bytes_per_block"]
    bench.results.samples["bookkeeping"] = costs
    bench.results.table(
        f"Bookkeeping at {BLOCKS:,} blocks: growth of resident memory, on sim",
        ["sizes", "bytes a block"],
        [[mix, show(cost, ".1f")] for mix, cost in costs.items()],
    )
    bench.results.at_most("footprint: bytes a block, worst mix", 128, most(costs.values()))
