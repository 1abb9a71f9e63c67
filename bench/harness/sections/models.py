"""The memory and the results of whole PyTorch programs, on Moorage and on PyTorch's three modes."""

from collections.abc import Callable, Sequence

from harness import model_servers, smallest_cap
from harness.allocators import MOORAGE
from harness.allocators import PYTORCH as NATIVE
from harness.bench import Bench
from harness.figures import GIB, MIB, least, median, most, total
from harness.model_servers import (
    ALL,
    MODES,
    OFFLOAD,
    PEERS,
    SINGLE_STREAM,
    TWO_STREAMS,
    Servers,
    absent,
    has_pytorch,
    warm_up,
)
from harness.process import Answer

PINNED = 9 * GIB // 2
ASLEEP = 16 * GIB

Runs = dict[str, list[Answer]]


def _live(peak_requested: Callable[[str], float]) -> float:
    """PyTorch counts no requested bytes under cudaMallocAsync, and else also those of tensors that
    are gone but wait for record_stream."""
    return least(peak_requested(mode) for mode in (NATIVE, MOORAGE))


def _alternate(servers: Servers, repeats: int, *request: object) -> Runs:
    """Each round starts with another mode."""
    modes = list(servers)
    runs: Runs = {mode: [] for mode in modes}
    for turn in range(repeats):
        for mode in modes[turn % len(modes) :] + modes[: turn % len(modes)]:
            runs[mode].append(servers[mode].ask(request))
    return runs


def _of(runs: Runs, mode: str, key: str) -> list[float]:
    return [run[key] for run in runs[mode]]


def _each_model(
    bench: Bench,
    section: str,
    modes: Sequence[str],
    measure: Callable[[Servers, str], Runs],
) -> dict[str, Runs]:
    """Gives the models that finished."""
    models: dict[str, Runs] = {}
    bench.results.samples[section] = models
    model_servers.each_model(
        bench,
        section,
        model_servers.plainly(modes),
        lambda servers, name: models.update({name: measure(servers, name)}),
    )
    return models


def run(bench: Bench) -> None:
    def measure(servers: Servers, name: str) -> Runs:
        warm_up(servers, name)
        return _alternate(servers, bench.repeats, "model", name)

    if has_pytorch(bench):
        _report(bench, _each_model(bench, "models", MODES, measure))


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
        results.at_most(f"models: {title}", bound, reached, without=absent(names, models))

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


def cap(bench: Bench) -> None:
    """The warm-up also loads the kernels, so that under a cap only the allocator needs memory."""

    def measure(servers: Servers, name: str) -> Runs:
        def attempt(mode: str, limit: int, warm_ups: int, passes: int) -> Answer:
            return servers[mode].ask(("fit", limit, warm_ups, passes, name))

        unbounded = warm_up(servers, name)
        live = _live(lambda mode: unbounded[mode]["peak_requested"])
        return smallest_cap.search(bench, name, list(servers), live, attempt)

    if has_pytorch(bench):
        found = _each_model(bench, "model-cap", MODES, measure)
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
        without=absent(ALL, models),
    )


def moves(bench: Bench) -> None:
    """Pinning a tensor, and sleeping."""
    if not has_pytorch(bench):
        return
    with model_servers.started(bench, model_servers.plainly([MOORAGE, NATIVE])) as servers:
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
