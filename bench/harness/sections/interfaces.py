"""Each feature through each interface that has it, beside the best of what a user would call
otherwise. bench/interfaces/rows.h says what is timed."""

import importlib.util
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product

from harness.bench import Bench
from harness.build import CLI, ROOT
from harness.figures import MISSING, least, median, show
from harness.model_servers import PACKAGE, build_adapter
from harness.process import Answer, BenchError, Conversation

CALLS, CUDA_CALLS, RMM_CALLS = "bench_interfaces", "bench_interfaces_cuda", "bench_interfaces_rmm"
PROGRAMS = (CALLS, CUDA_CALLS, PACKAGE, CLI, "moorage_preload")
SCALES = (1, 10)
ALL = "allocate use lookup register copy share sleep trim statistics"


@dataclass(frozen=True)
class Way:
    program: str  # a C++ program, or a package that rows.py needs for it
    arguments: str
    features: str
    preloaded: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)


CLASSIC = "allocate lookup register copy share statistics"
ORDERED = "allocate use trim statistics"
TORCH = "allocate use copy share sleep trim statistics"
CUPY = "allocate copy trim statistics"
NUMBA = "allocate statistics"
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
PEERS = {
    "cudaMalloc": Way(CUDA_CALLS, "cudaMalloc", CLASSIC),
    "cudaMallocAsync": Way(CUDA_CALLS, "cudaMallocAsync", f"{ORDERED} sleep"),
    "RMM's pool": Way(RMM_CALLS, "pool", "allocate"),
    "cuMemAlloc": Way("cuda.bindings", "ClassicBindings stock", "lookup share"),
    "cuMemAllocAsync": Way("cuda.bindings", "Bindings stock", f"{ORDERED} register copy sleep"),
    "PyTorch's own": Way("torch", "PyTorch stock", TORCH),
    "expandable": Way("torch", "PyTorch stock", TORCH, settings=EXPANDABLE),
    "CuPy's pool": Way("cupy", "CuPy stock", CUPY),
    "CuPy's pool, stream": Way("cupy", "CuPyOnAStream stock", "allocate"),
    "Numba's own": Way("numba_cuda", "Numba stock", NUMBA),
}
C_PEERS = ("cudaMalloc", "cudaMallocAsync", "RMM's pool")
INTERFACES = {
    "C, attached": (Way(CALLS, "attached", ALL), C_PEERS),
    "C, raw": (Way(CALLS, "raw", f"{ORDERED} copy"), C_PEERS),
    "preload": (Way(CUDA_CALLS, "cudaMalloc", CLASSIC, True), ("cudaMalloc",)),
    "preload, async": (Way(CUDA_CALLS, "cudaMallocAsync", ORDERED, True), ("cudaMallocAsync",)),
    "RMM, raw": (Way(RMM_CALLS, "raw", "allocate"), ("RMM's pool",)),
    "RMM, attached": (Way(RMM_CALLS, "attached", "allocate"), ("RMM's pool",)),
    "Python": (Way("json", "Python moorage", ALL), ("cuMemAlloc", "cuMemAllocAsync")),
    "PyTorch": (Way("torch", "PyTorch moorage", TORCH, True), ("PyTorch's own", "expandable")),
    "CuPy": (Way("cupy", "CuPy moorage", CUPY), ("CuPy's pool",)),
    "CuPy, stream": (Way("cupy", "CuPyOnAStream moorage", "allocate"), ("CuPy's pool, stream",)),
    "Numba": (Way("numba_cuda", "Numba moorage", NUMBA), ("Numba's own",)),
}
WAYS = PEERS | {name: way for name, (way, _) in INTERFACES.items()}
# How many times faster an allocation with its free is to be.
PAIR_TARGETS = {"RMM, raw": 3, "RMM, attached": 3, "CuPy": 2, "CuPy, stream": 2}


def _is_present(bench: Bench, way: Way) -> bool:
    if way.program.startswith(CALLS):
        return way.program in bench.programs.targets
    try:
        return importlib.util.find_spec(way.program) is not None
    except ModuleNotFoundError:
        return False


class Processes:
    """One for each way. All start at once, and only one is ever at work."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._running: dict[str, Conversation] = {}
        self._settings = {"PYTHONPATH": str(bench.programs.folder / "python")}
        if _is_present(bench, WAYS["PyTorch"]):
            with bench.results.guard("interfaces, PyTorch"):
                self._settings = build_adapter(bench)
        for name, way in WAYS.items():
            if not _is_present(bench, way):
                bench.results.skip(f"interfaces, {name}", f"{way.program} is missing")
                continue
            with bench.results.guard(f"interfaces, {name}"):
                self._running[name] = self._start(way)
        self.names = []
        for name, process in self._running.items():
            with bench.results.guard(f"interfaces, {name}"):
                process.listen()
                self.names.append(name)

    def ask(self, name: str, *words: object) -> Answer:
        try:
            if name not in self._running:
                self._running[name] = self._start(WAYS[name])
                self._running[name].listen()
            return self._running[name].ask(words)
        except BenchError:
            if name in self._running:
                self._running.pop(name).close()
            raise

    def _start(self, way: Way) -> Conversation:
        programs = self._bench.programs
        command: list[object] = [sys.executable, ROOT / "bench/interfaces/rows.py"]
        if way.program.startswith(CALLS):
            command = [programs.path(way.program)]
        if way.preloaded:
            command = [programs.path(CLI), "run", "--strict", "--", *command]
        return Conversation([*command, *way.arguments.split()], {**self._settings, **way.settings})

    def close(self) -> None:
        for step in Conversation.hang_up, Conversation.close:
            for process in self._running.values():
                step(process)


# Seconds of a call in each round: by step, then by way, then by scale.
Samples = dict[str, dict[str, dict[int, list[float]]]]


def _measure(bench: Bench, samples: Samples) -> None:
    with closing(Processes(bench)) as processes:
        for feature in ALL.split():
            names = [name for name in processes.names if feature in WAYS[name].features.split()]
            for scale, name in product(SCALES, names):
                with bench.results.guard(f"interfaces, {feature} x{scale}, {name}"):
                    for step, seconds in processes.ask(name, feature, scale, bench.repeats).items():
                        samples.setdefault(step, {}).setdefault(name, {})[scale] = seconds
            bench.save()


def _shown(figure: float) -> str:
    return show(figure, ".0f" if figure >= 100 else ".3g")


def run(bench: Bench) -> None:
    samples: Samples = {}
    bench.results.samples["interfaces"] = samples
    _measure(bench, samples)

    def micros(step: str, name: str, scale: int) -> float:
        return 1e6 * median(samples.get(step, {}).get(name, {}).get(scale, []))

    rows, leads = [], []
    for (step, ways), (name, (_, others)) in product(samples.items(), INTERFACES.items()):
        if name not in ways:
            continue
        row = [f"{step}: {name}" if ":" not in step else f"{step}, {name}"]
        for scale in SCALES:
            tried = [
                (micros(step, peer, scale), peer) for peer in others if scale in ways.get(peer, {})
            ]
            (theirs, peer), ours = min(tried, default=(MISSING, "-")), micros(step, name, scale)
            leads.append(theirs / ours)
            row += [_shown(ours), _shown(theirs), peer, show(leads[-1], ".2f")]
        rows.append([*row, "LOSES" if least(leads[-len(SCALES) :]) < 1 else ""])
    columns = [each for scale in SCALES for each in (f"x{scale}", "peer", "", "times faster")]
    bench.results.table("Interfaces: microseconds a call (medians)", ["", *columns, ""], rows)
    bench.results.at_least("interfaces: times the best peer, worst row", 1, least(leads))
    for (name, target), scale in product(PAIR_TARGETS.items(), SCALES):
        ours, theirs = (
            micros("allocate", way, scale) + micros("free", way, scale)
            for way in (name, INTERFACES[name][1][0])
        )
        title = f"interfaces, {name} x{scale}: times its own pool, allocation and free"
        bench.results.at_least(title, target, theirs / ours)
