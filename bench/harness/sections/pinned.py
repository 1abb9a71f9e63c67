"""Pinned host memory: how soon it is ready, how much is locked, and a warm allocation."""

import re
from pathlib import Path

from harness.bench import Bench
from harness.figures import GIB, KIB, MIB, MISSING, least, median, most, show, spread
from harness.process import Answer, answer_of, answers_of

PYTORCH_PROGRAM = "bench_pinned_pytorch"

PEER = "cudaHostAlloc"
OURS = "default"
WAYS = {
    8: (PEER, OURS, "small-pages", "memfd", "memfd-joined", "background"),
    64: (PEER, OURS, "background"),
}
# The peer takes about a minute for the larger size.
REPEATED_UP_TO_GIB = 8
START_TIMEOUT_SECONDS = 300


def run(bench: Bench) -> None:
    _warm(bench)
    _locked(bench)
    for gib, ways in WAYS.items():
        with bench.results.guard(f"pinning {gib} GiB"):
            _start(bench, gib, ways)


def _available_bytes() -> int:
    line = re.search(r"^MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE)
    return int(line[1]) * 1024 if line else 0


def _start(bench: Bench, gib: int, ways: tuple[str, ...]) -> None:
    target = f"pinned: times sooner than cudaHostAlloc, {gib} GiB"
    if _available_bytes() < 1.25 * gib * GIB:
        bench.results.skip(f"pinning {gib} GiB", "too little free RAM")
        bench.results.at_least(target, 8, MISSING)
        return

    def once(way: str) -> Answer:
        command = [bench.programs.path("bench_pinned"), "start", way, gib]
        return answer_of(command, accepted=(0, 1), timeout=START_TIMEOUT_SECONDS)

    # In a virtual machine, whoever touches RAM first pays the host for it. This also stops at a
    # cgroup's limit, where the peer would be killed.
    once(OURS)
    runs: dict[str, list[Answer]] = {way: [] for way in ways}
    repeats = bench.repeats if gib <= REPEATED_UP_TO_GIB else 1
    for _ in range(repeats):
        for way in ways:
            runs[way].append(once(way))
    bench.results.samples[f"pinned start {gib} GiB"] = runs

    def figure(way: str, key: str) -> float:
        return median(each.get(key, MISSING) for each in runs[way])

    bench.results.table(
        f"Pinning {gib} GiB (median of {repeats})",
        ["", "seconds", "range", "times sooner", "GB/s up", "first block ms", "longest copy ms"],
        [
            [
                way,
                show(figure(way, "seconds"), ".2f"),
                show(spread(each["seconds"] for each in runs[way]), ".0%"),
                show(figure(PEER, "seconds") / figure(way, "seconds"), ".1f"),
                show(figure(way, "upload") / 1e9, ".1f"),
                show(figure(way, "first_block") * 1e3, ".0f"),
                show(figure(way, "longest_copy") * 1e3, ".0f"),
            ]
            for way in ways
        ],
    )
    bench.results.at_least(target, 8, figure(PEER, "seconds") / figure(OURS, "seconds"))
    bench.results.at_most(
        f"pinned: seconds to a background pool's first block, {gib} GiB",
        1,
        figure("background", "first_block"),
    )


def _locked(bench: Bench) -> None:
    answers = answers_of([bench.programs.path("bench_pinned"), "locked"])
    bench.results.samples["pinned locked"] = answers
    bench.results.table(
        "Pinned blocks: MiB",
        ["blocks", "requested", "locked", "growth of resident memory"],
        [
            [
                each["name"],
                *(f"{each[key] / MIB:.2f}" for key in ("requested", "locked", "resident")),
            ]
            for each in answers
        ],
    )
    bench.results.at_most(
        "pinned: MiB locked above one large block",
        2,
        most((each["locked"] - each["requested"]) / MIB for each in answers if each["blocks"] == 1),
    )
    bench.results.at_most(
        "pinned: locked over requested, worst mix of many",
        1.03,
        most(each["locked"] / each["requested"] for each in answers if each["blocks"] > 1),
    )


def _warm(bench: Bench) -> None:
    programs = {"moorage": ["bench_pinned", "warm"]}
    if PYTORCH_PROGRAM in bench.programs.targets:
        programs["pytorch"] = [PYTORCH_PROGRAM]
    runs: dict[str, list[Answer]] = {"moorage": [], "pytorch": []}
    for _ in range(bench.repeats):
        for name, (program, *words) in programs.items():
            with bench.results.guard(f"warm pinned blocks, {name}"):
                runs[name] += answers_of([bench.programs.path(program), *words])
    bench.results.samples["pinned warm"] = runs
    sizes = sorted({each["size"] for each in runs["moorage"]})

    def figure(name: str, key: str, size: int) -> float:
        return median(each[key] for each in runs[name] if each["size"] == size)

    columns = [(name, key) for key in ("unused", "used") for name in runs]
    bench.results.table(
        f"A warm pinned allocation and free: ns (median of {bench.repeats})",
        ["KiB", *(f"{name}, {key}" for name, key in columns)],
        [
            [str(size // KIB), *(show(figure(name, key, size), ".0f") for name, key in columns)]
            for size in sizes
        ],
    )
    for key, bound in (("unused", 3), ("used", 1)):
        bench.results.at_least(
            f"pinned: times faster than PyTorch, {key} block, worst size",
            bound,
            least(figure("pytorch", key, size) / figure("moorage", key, size) for size in sizes),
        )
