"""Whole PyTorch programs on Moorage and on PyTorch's three modes. In a process that has run the
model before, each turn runs it from an empty cache, and then again with the cache it left."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from harness import peers, smallest_cap
from harness.allocators import EXPANDABLE, MALLOC_ASYNC, MOORAGE
from harness.allocators import PYTORCH as NATIVE
from harness.bench import Bench
from harness.build import CLI, ROOT
from harness.figures import GIB, MIB, least, mean, median, most, show, spread, standard_error, total
from harness.process import Answer, BenchError, Conversation, output_of

PACKAGE = "moorage_python"
MODES = {
    MOORAGE: "",
    NATIVE: "",
    EXPANDABLE: "expandable_segments:True",
    MALLOC_ASYNC: "backend:cudaMallocAsync",
}
PEERS = [mode for mode in MODES if mode != MOORAGE]
REPORTED = "moorage with --report"
SINGLE_STREAM = [
    "gpt2_train",
    "llama_generate",
    "llama_lora",
    "mixtral_train",
    "resnet_train",
    "wide_llama_train",
    "vit_train",
    "diffusion_sample",
    "growing_cache",
]
TWO_STREAMS = "bert_two_streams"
OFFLOAD = "llama_offload"
# Two streams come last: from then on, a process is no single-stream program.
ALL = [*SINGLE_STREAM, TWO_STREAMS, OFFLOAD]
# An answer's times, by how the run started.
STARTS = {"seconds": "from an empty cache", "warm_seconds": "with a warm cache"}
PINNED = 9 * GIB // 2
ASLEEP = 16 * GIB
BUILD_SECONDS = 600
# The first answers wait for several processes to load the frameworks and their kernels from disk.
ANSWER_SECONDS = 240
# What cuBLAS takes on Hopper anyway. It is deterministic on several streams only if this is said.
CUBLAS = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}

Runs = dict[str, list[Answer]]


def build_adapter(bench: Bench) -> dict[str, str]:
    """Returns the variables with which a process finds it."""
    bench.programs.path(PACKAGE)
    package = bench.programs.folder / "python"
    settings = {"PYTHONPATH": str(package), "MOORAGE_CACHE_DIR": str(package / "cache")} | CUBLAS
    install = [sys.executable, "-c", "import moorage.torch; moorage.torch.install()"]
    output_of(install, timeout=BUILD_SECONDS, settings=settings)
    return settings


@contextlib.contextmanager
def _servers(
    bench: Bench, modes: Sequence[str], *options: str
) -> Iterator[dict[str, Conversation]]:
    settings = build_adapter(bench)
    with contextlib.ExitStack() as running:
        servers = {}
        for mode in modes:
            command = [sys.executable, ROOT / "bench/models/serve.py", *options]
            command += [] if mode in PEERS else ["--moorage"]
            if mode == REPORTED:
                page = bench.programs.folder / "models.html"
                runner = bench.programs.path(CLI)
                command = [runner, "run", "--no-preload", "--report", page, "--", *command]
            own = {"PYTORCH_ALLOC_CONF": MODES.get(mode, "")}
            servers[mode] = Conversation(command, settings | own, ANSWER_SECONDS)
            running.callback(servers[mode].close)
        for mode, server in servers.items():
            bench.results.versions[f"models, {mode}"] = server.listen()["version"]
        yield servers


def _warm_up(servers: dict[str, Conversation], name: str) -> dict[str, Answer]:
    """PyTorch's default mode holds the most, and so shows how many others fit side by side."""
    first = servers[NATIVE].ask(("model", name))
    others = [mode for mode in servers if mode != NATIVE]
    with ThreadPoolExecutor(max(1, int(0.9 * first["room"] / first["peak_reserved"]))) as jobs:
        answers = jobs.map(lambda mode: servers[mode].ask(("model", name)), others)
        return {NATIVE: first} | dict(zip(others, answers, strict=True))


def _live(peak_requested: Callable[[str], float]) -> float:
    """PyTorch counts no requested bytes under cudaMallocAsync, and else also those of tensors that
    are gone but wait for record_stream."""
    return least(peak_requested(mode) for mode in (NATIVE, MOORAGE))


def _alternate(servers: dict[str, Conversation], repeats: int, *request: object) -> Runs:
    """Each round starts with another mode."""
    modes = list(servers)
    runs: Runs = {mode: [] for mode in modes}
    for turn in range(repeats):
        for mode in modes[turn % len(modes) :] + modes[: turn % len(modes)]:
            runs[mode].append(servers[mode].ask(request))
    return runs


def has_pytorch(bench: Bench) -> bool:
    try:
        peers.pytorch()
    except BenchError as reason:
        bench.results.skip("PyTorch programs", str(reason))
        return False
    return True


def _of(runs: Runs, mode: str, key: str) -> list[float]:
    return [run[key] for run in runs[mode]]


def _each_model(
    bench: Bench,
    section: str,
    modes: Sequence[str],
    measure: Callable[[dict[str, Conversation], str], Runs],
) -> dict[str, Runs]:
    """Gives the models that finished. A failure may have ended a process, so the models after it
    get new ones."""
    models: dict[str, Runs] = {}
    bench.results.samples[section] = models
    waiting = [name for name in ALL if name in bench.models]
    while waiting:
        with _servers(bench, modes, "--models") as servers:
            while waiting:
                name = waiting.pop(0)
                errors = len(bench.results.errors)
                with bench.results.guard(f"{section}, {name}"):
                    models[name] = measure(servers, name)
                bench.save()
                if len(bench.results.errors) != errors:
                    break
    return models


def _absent(names: Sequence[str], models: dict[str, Runs]) -> list[str]:
    return [name for name in names if name not in models]


def run(bench: Bench) -> None:
    def measure(servers: dict[str, Conversation], name: str) -> Runs:
        _warm_up(servers, name)
        return _alternate(servers, bench.repeats, "twice", name)

    if has_pytorch(bench):
        _report(bench, _each_model(bench, "models", list(MODES), measure))


def _report(bench: Bench, models: dict[str, Runs]) -> None:
    def figure(name: str, mode: str, key: str) -> float:
        return median(_of(models[name], mode, key))

    def held(name: str, mode: str) -> float:
        live = _live(lambda each: figure(name, each, "peak_requested"))
        return figure(name, mode, "peak_reserved") / live

    def checksums(name: str, mode: str) -> str:
        values = _of(models[name], mode, "checksum")
        return " to ".join(dict.fromkeys(f"{end(values):.10g}" for end in (least, most)))

    def stray(name: str) -> float:
        """How much further Moorage's checksum is from PyTorch's than those are from each other."""
        native = _of(models[name], NATIVE, "checksum")
        distance = abs(figure(name, MOORAGE, "checksum") - median(native))
        return max(0.0, distance - (most(native) - least(native)))

    def over_tightest(name: str) -> float:
        return held(name, MOORAGE) / least(held(name, peer) for peer in PEERS)

    def miscount(name: str) -> float:
        ours = figure(name, MOORAGE, "reserved")
        return abs(figure(name, MOORAGE, "driver_reserved") - ours) / MIB

    def worst(title: str, bound: float, of: Callable[[str], float], names: list[str]) -> None:
        reached = most(of(name) for name in names if name in models)
        results.at_most(f"models: {title}", bound, reached, without=_absent(names, models))

    results = bench.results
    results.table(
        "Models: peak reserved over peak requested",
        ["", *MODES],
        [[name, *(f"{held(name, mode):.3f}" for mode in MODES)] for name in models],
    )
    results.table(
        "Models: each mode's checksums",
        ["", *MODES],
        [[name, *(checksums(name, mode) for mode in MODES)] for name in models],
    )
    worst("checksum beyond PyTorch's own spread", 0, stray, ALL)
    worst("held, worst single-stream", 1.03, lambda name: held(name, MOORAGE), SINGLE_STREAM)
    worst("held on two streams, over the tightest mode", 1, over_tightest, [TWO_STREAMS])
    worst("held on two streams", 1.10, lambda name: held(name, MOORAGE), [TWO_STREAMS])
    worst("held with offload", 1.4, lambda name: held(name, MOORAGE), [OFFLOAD])
    worst("MiB between memory_reserved and the driver's count", 64, miscount, ALL)
    for key in STARTS:
        _report_time(bench, models, key)


def _report_time(bench: Bench, models: dict[str, Runs], key: str) -> None:
    def seconds(name: str, mode: str) -> list[float]:
        return _of(models[name], mode, key)

    def cell(name: str, mode: str) -> str:
        return f"{median(seconds(name, mode)):.3f} ({show(spread(seconds(name, mode)), '.0%')})"

    def fastest(name: str) -> str:
        return min(PEERS, key=lambda peer: median(seconds(name, peer)))

    def slowness(name: str) -> float:
        return median(seconds(name, MOORAGE)) / median(seconds(name, fastest(name)))

    def by_round(name: str) -> str:
        """The host's speed drifts, and the runs of one round share most of that."""
        pairs = zip(seconds(name, MOORAGE), seconds(name, fastest(name)), strict=True)
        ratios = [ours / theirs for ours, theirs in pairs]
        return f"{mean(ratios):.3f} ({show(standard_error(ratios), '.3f')})"

    bench.results.table(
        f"Models {STARTS[key]}: seconds (median of {bench.repeats}; range over median)",
        ["", *MODES, "over the fastest", "mean of rounds (standard error)"],
        [
            [name, *(cell(name, mode) for mode in MODES), f"{slowness(name):.3f}", by_round(name)]
            for name in models
        ],
    )
    # With offload the host waits for copies, where the peers grow instead.
    for which, names, bound in (
        ("worst", [*SINGLE_STREAM, TWO_STREAMS], 1.01),
        ("with offload", [OFFLOAD], 1.10),
    ):
        bench.results.at_most(
            f"models: time over the fastest mode {STARTS[key]}, {which}",
            bound,
            most(slowness(name) for name in names if name in models),
            without=_absent(names, models),
        )


def cap(bench: Bench) -> None:
    """The warm-up also loads the kernels, so that under a cap only the allocator needs memory."""

    def measure(servers: dict[str, Conversation], name: str) -> Runs:
        def attempt(mode: str, limit: int, warm_ups: int, passes: int) -> Answer:
            return servers[mode].ask(("fit", limit, warm_ups, passes, name))

        unbounded = _warm_up(servers, name)
        live = _live(lambda mode: unbounded[mode]["peak_requested"])
        return smallest_cap.search(bench, name, list(servers), live, attempt)

    if has_pytorch(bench):
        found = _each_model(bench, "model-cap", list(MODES), measure)
        smallest_cap.report(bench, "model-cap", found, SINGLE_STREAM, [TWO_STREAMS])


def bits(bench: Bench) -> None:
    """With deterministic kernels, any difference is the allocator's fault."""
    if not has_pytorch(bench):
        return
    modes = [MOORAGE, NATIVE]
    models = _each_model(
        bench, "model-bits", modes, lambda servers, name: _alternate(servers, 1, "bits", name)
    )
    rows = [
        [name, f"{runs[NATIVE][0]['tensors']:,}", *(f"{runs[m][0]['digest']:08x}" for m in modes)]
        for name, runs in models.items()
    ]
    bench.results.table("Models with deterministic kernels", ["", "tensors", *modes], rows)
    bench.results.at_most(
        "models that differ from PyTorch's in a bit",
        0,
        total(row[2] != row[3] for row in rows),
        without=_absent(ALL, models),
    )


def reported(bench: Bench) -> None:
    """What `moorage run --report` adds to a program whose cache is warm."""

    def measure(servers: dict[str, Conversation], name: str) -> Runs:
        _alternate(servers, 1, "model", name)
        return _alternate(servers, bench.repeats, "twice", name)

    if not has_pytorch(bench):
        return
    models = _each_model(bench, "model-report", [MOORAGE, REPORTED], measure)
    times = {
        name: [median(_of(runs, mode, "warm_seconds")) for mode in (MOORAGE, REPORTED)]
        for name, runs in models.items()
    }
    bench.results.table(
        "Models under moorage run --report: seconds",
        ["", MOORAGE, REPORTED, "ratio"],
        [
            [name, *(show(figure, ".3f") for figure in (off, on, on / off))]
            for name, (off, on) in times.items()
        ],
    )
    bench.results.at_most(
        "models: time with --report over that without, worst",
        1.03,
        most(on / off for off, on in times.values()),
        without=_absent(ALL, models),
    )


def moves(bench: Bench) -> None:
    """Pinning a tensor, and sleeping."""
    if not has_pytorch(bench):
        return
    with _servers(bench, [MOORAGE, NATIVE]) as servers:
        _alternate(servers, 1, "pin", PINNED)
        pins = _alternate(servers, bench.repeats, "pin", PINNED)
        sleeps = _alternate({MOORAGE: servers[MOORAGE]}, bench.repeats, "sleep", ASLEEP)
    results = bench.results
    results.samples["torch-moves"] = {"pin": pins, "sleep": sleeps}

    def pin(mode: str, key: str) -> float:
        return median(_of(pins, mode, key))

    def seconds(mode: str, key: str) -> str:
        return f"{pin(mode, key):.3f}"

    def locked(mode: str) -> float:
        return pin(mode, "locked") / GIB

    def rate(key: str) -> float:
        return ASLEEP / 1e9 / median(_of(sleeps, MOORAGE, key))

    results.table(
        "Pinning 4.5 GiB in PyTorch",
        ["", "pin_memory(), s", "empty(pin_memory=True), s", "GiB locked"],
        [
            [mode, seconds(mode, "copying"), seconds(mode, "empty"), f"{locked(mode):.2f}"]
            for mode in pins
        ],
    )
    results.table(
        "Sleep and wake of 16 GiB with contents, GB/s",
        ["sleep", "copy to the host", "wake", "copy to the device"],
        [[f"{rate(key):.1f}" for key in ("sleep", "to_host", "wake", "to_device")]],
    )
    results.at_least(
        "pin_memory() of 4.5 GiB: times faster", 8, pin(NATIVE, "copying") / pin(MOORAGE, "copying")
    )
    results.at_most("pin_memory() of 4.5 GiB: GiB locked", 4.51, locked(MOORAGE))
    results.at_least("sleep: share of the link's rate", 0.8, rate("sleep") / rate("to_host"))
    results.at_least("wake: share of the link's rate", 0.8, rate("wake") / rate("to_device"))
