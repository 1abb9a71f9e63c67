"""Processes of bench/models/serve.py, one for each allocator, and the models that they run."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from harness import peers
from harness.allocators import EXPANDABLE, MALLOC_ASYNC, MOORAGE, PYTORCH
from harness.bench import Bench
from harness.build import ROOT
from harness.process import Answer, BenchError, Conversation, output_of

PACKAGE = "moorage_python"
# With their PYTORCH_ALLOC_CONF. Every other mode is Moorage.
PEERS = {
    PYTORCH: "",
    EXPANDABLE: "expandable_segments:True",
    MALLOC_ASYNC: "backend:cudaMallocAsync",
}
MODES = [MOORAGE, *PEERS]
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
# Of the card, for processes that run side by side. They also load kernels.
USABLE = 0.9
BUILD_SECONDS = 600
# The first answers wait for several processes to load the frameworks and their kernels from disk.
ANSWER_SECONDS = 240
# What cuBLAS takes on Hopper anyway. It is deterministic on several streams only if this is said.
CUBLAS = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}

Servers = dict[str, Conversation]
# By mode, the words that come before Python's in its command.
Launchers = Mapping[str, Sequence[object]]


def has_pytorch(bench: Bench) -> bool:
    try:
        peers.pytorch()
    except BenchError as reason:
        bench.results.skip("PyTorch programs", str(reason))
        return False
    return True


def build_adapter(bench: Bench) -> dict[str, str]:
    """Returns the variables with which a process finds it."""
    bench.programs.path(PACKAGE)
    package = bench.programs.folder / "python"
    settings = {"PYTHONPATH": str(package), "MOORAGE_CACHE_DIR": str(package / "cache")} | CUBLAS
    install = [sys.executable, "-c", "import moorage.torch; moorage.torch.install()"]
    output_of(install, timeout=BUILD_SECONDS, settings=settings)
    return settings


def plainly(modes: Iterable[str]) -> Launchers:
    return dict.fromkeys(modes, ())


@contextlib.contextmanager
def started(bench: Bench, launchers: Launchers, *options: str) -> Iterator[Servers]:
    settings = build_adapter(bench)
    with contextlib.ExitStack() as running:
        servers = {}
        for mode, launcher in launchers.items():
            command = [*launcher, sys.executable, ROOT / "bench/models/serve.py", *options]
            command += [] if mode in PEERS else ["--moorage"]
            own = {"PYTORCH_ALLOC_CONF": PEERS.get(mode, "")}
            servers[mode] = Conversation(command, settings | own, ANSWER_SECONDS)
            running.callback(servers[mode].close)
        # So that they all exit at once.
        for server in servers.values():
            running.callback(server.hang_up)
        for mode, server in servers.items():
            bench.results.versions[f"models, {mode}"] = server.listen()["version"]
        yield servers


def warm_up(servers: Servers, name: str) -> dict[str, Answer]:
    """PyTorch's default mode holds the most, and so shows how many others fit side by side."""
    first = servers[PYTORCH].ask(("model", name))
    others = [mode for mode in servers if mode != PYTORCH]
    with ThreadPoolExecutor(max(1, int(USABLE * first["room"] / first["peak_reserved"]))) as jobs:
        answers = jobs.map(lambda mode: servers[mode].ask(("model", name)), others)
        return {PYTORCH: first} | dict(zip(others, answers, strict=True))


def each_model(
    bench: Bench,
    section: str,
    launchers: Launchers,
    measure: Callable[[Servers, str], None],
    names: Sequence[str] = ALL,
) -> None:
    """A failure may have ended a process, so the models after it get new ones."""
    waiting = [name for name in names if name in bench.models]
    while waiting:
        with started(bench, launchers, "--models") as servers:
            while waiting:
                name = waiting.pop(0)
                errors = len(bench.results.errors)
                with bench.results.guard(f"{section}, {name}"):
                    measure(servers, name)
                bench.save()
                if len(bench.results.errors) != errors:
                    waiting = [other for other in waiting if other != name]
                    break


def absent(names: Sequence[str], models: Mapping[str, object]) -> list[str]:
    return [name for name in names if name not in models]
