"""Unchanged programs, stock and under `moorage run` in turn. Each run is a new process."""

import sys
import tempfile
import time
from collections.abc import Mapping, Sequence

from harness import peers
from harness.bench import Bench
from harness.build import CLI, ROOT
from harness.figures import median
from harness.model_servers import PACKAGE
from harness.process import Answer, BenchError, answer_of, output_of

PROGRAMS = ("bench_preload", PACKAGE)
RUN_SECONDS = 240
STARTS = 101

# By the key in a program's answer: what is timed, and how many times faster it is to be.
Targets = Mapping[str, tuple[str, float | None]]
ALLOCATIONS: Targets = {
    "plain": ("cudaMalloc and cudaFree of 4 MiB", 20),
    "ordered": ("cudaMallocAsync and cudaFreeAsync of 4 MiB", 8),
    "pinned": ("cudaHostAlloc of 8 GiB", 10),
}
WEIGHTS: Targets = {
    "load_file": ("safetensors' load_file", 6),
    "from_pretrained": ("from_pretrained", 6),
    "cuda": (".cuda() of each tensor", 6),
    "cpu": (".cpu() of each tensor", 8),
    "model_cuda": ("model.cuda(), which also frees the host's pages", None),
    "model_cpu": ("model.cpu()", None),
}


def _under_moorage(bench: Bench, command: Sequence[object]) -> list[object]:
    return [bench.programs.path(CLI), "run", "--strict", "--", *command]


def _compare(bench: Bench, title: str, command: Sequence[object], targets: Targets) -> None:
    ways = {"stock": command, "preloaded": _under_moorage(bench, command)}
    runs: dict[str, list[Answer]] = {way: [] for way in ways}
    bench.results.samples[f"preload, {title}"] = runs
    for _ in range(bench.repeats):
        for way, words in ways.items():
            runs[way].append(answer_of(words, timeout=RUN_SECONDS))
    rows = []
    for key, (name, gain) in targets.items():
        stock, preloaded = (median(run[key] for run in runs[way]) for way in ways)
        rows.append([name, f"{stock:.3g}", f"{preloaded:.3g}", f"{stock / preloaded:.1f}"])
        if gain is not None:
            bench.results.at_least(f"preload, {name}: times faster", gain, stock / preloaded)
    bench.results.table(
        f"Preload, {title}: seconds (median of {bench.repeats})", ["", *ways, "times faster"], rows
    )


def _start(bench: Bench) -> None:
    command: list[object] = ["true"]
    ways = {"stock": command, "preloaded": _under_moorage(bench, command)}
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(STARTS):
        for way, words in ways.items():
            begun = time.perf_counter()
            output_of(words)
            times[way].append((time.perf_counter() - begun) * 1e3)
    stock, preloaded = map(median, times.values())
    bench.results.at_most("preload, ms added to a process without a GPU", 2, preloaded - stock)
    bench.results.table(
        f"Preload: ms to run `true` (median of {STARTS})",
        [*ways],
        [[f"{stock:.2f}", f"{preloaded:.2f}"]],
    )


def run(bench: Bench) -> None:
    program, _ = (bench.programs.path(name) for name in PROGRAMS)
    _start(bench)
    _compare(bench, "allocation", [program], ALLOCATIONS)
    try:
        peers.pytorch()
    except BenchError as reason:
        bench.results.skip("weights under the preload", str(reason))
        return
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, ROOT / "bench/models/weights.py", folder]
        # This saves them, leaves them in the page cache, and compiles the adapter.
        answer_of(_under_moorage(bench, command), timeout=RUN_SECONDS)
        _compare(bench, "8 GB of weights", command, WEIGHTS)
