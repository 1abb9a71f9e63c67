"""The allocators that are compared, and the processes that run them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from harness import peers
from harness.build import Programs
from harness.process import Answer, BenchError, Conversation, HangError
from harness.results import Results

MOORAGE = "moorage"
MOORAGE_ASKING = "moorage-asking"
MOORAGE_RAW = "moorage-raw"
MOORAGE_TORCH = "moorage-torch"
MOORAGE_RMM = "moorage-rmm"
RMM_POOL = "rmm-pool"
PYTORCH = "pytorch"
EXPANDABLE = "pytorch-expandable"
MALLOC_ASYNC = "cudaMallocAsync"


@dataclass(frozen=True)
class Allocator:
    name: str
    program: str
    arguments: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    locate: Callable[[], dict[str, str]] = dict


ALL = {
    allocator.name: allocator
    for allocator in (
        Allocator(MOORAGE, "bench_moorage", arguments=("--announced",)),
        Allocator(MOORAGE_ASKING, "bench_moorage"),
        Allocator(MOORAGE_RAW, "bench_moorage", arguments=("--raw",)),
        Allocator(MOORAGE_TORCH, "bench_moorage_torch", locate=peers.pytorch),
        Allocator(MOORAGE_RMM, "bench_moorage_rmm", locate=peers.rmm),
        Allocator(PYTORCH, "bench_pytorch", locate=peers.pytorch),
        Allocator(
            EXPANDABLE,
            "bench_pytorch",
            settings={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
            locate=peers.pytorch,
        ),
        Allocator(MALLOC_ASYNC, "bench_malloc_async"),
        Allocator(RMM_POOL, "bench_rmm_pool", locate=peers.rmm),
    )
}
PEERS = [name for name in ALL if not name.startswith(MOORAGE)]


def locate(wanted: list[Allocator], results: Results) -> tuple[list[Allocator], dict[str, str]]:
    """Give those that this machine has, and the CMake definitions that build them."""
    available = []
    # Empty by default, or CMake's cache would remember a peer that has since gone.
    definitions = {"MOORAGE_BENCH_TORCH": "", "MOORAGE_BENCH_RMM": ""}
    for allocator in wanted:
        try:
            definitions |= allocator.locate()
            available.append(allocator)
        except BenchError as reason:
            results.skip(allocator.name, str(reason))
    return available, definitions


class Workers:
    """One process for each allocator, of which only one is ever at work or holds a pool."""

    def __init__(self, allocators: list[Allocator], programs: Programs, results: Results) -> None:
        self._programs = programs
        self._results = results
        self._running: dict[str, Conversation] = {}
        self.names: list[str] = []

        # All start before any is waited for, since a CUDA context takes half a second.
        for allocator in allocators:
            with results.guard(allocator.name):
                self._start(allocator)
        for name in list(self._running):
            try:
                results.versions[name] = self._running[name].listen()["version"]
                self.names.append(name)
                print(f"{name}: {results.versions[name]}", flush=True)
            except BenchError as failure:
                results.error(name, str(failure))
                self._running.pop(name).close()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for conversation in self._running.values():
            conversation.hang_up()
        for conversation in self._running.values():
            conversation.close()

    def ask_each(self, *words: object, turn: int = 0) -> dict[str, Answer]:
        """Give the answers of those that succeed. Each turn starts with another allocator."""
        answers = {}
        first = turn % max(len(self.names), 1)
        for name in self.names[first:] + self.names[:first]:
            with self._results.guard(f"{words[0]} {words[-1]}"):
                answers[name] = self.ask(name, *words)
        return answers

    def ask(self, name: str, *words: object) -> Answer:
        try:
            if name not in self._running:
                self._start(ALL[name]).listen()
            return self._running[name].ask(words)
        except BenchError as failure:
            # What state a failure left is unknown, so the next request gets a new process.
            self._running.pop(name).close()
            if isinstance(failure, HangError):
                self.names.remove(name)
            raise BenchError(f"{name}: {failure}") from None

    def _start(self, allocator: Allocator) -> Conversation:
        command = [self._programs.path(allocator.program), *allocator.arguments]
        self._running[allocator.name] = Conversation(command, allocator.settings)
        return self._running[allocator.name]
