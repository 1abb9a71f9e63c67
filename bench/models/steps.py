"""The points at which a workload lets another process have the GPU."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

import torch

_at_end: list[Callable[[], None]] = []


def end() -> None:
    """A workload calls this after it has built its model, and after each step."""
    for action in _at_end:
        action()


@contextlib.contextmanager
def in_turns(report: Callable[[float], None]) -> Iterator[None]:
    """Reports the seconds of each step, and waits for a line of input before the next."""
    start = time.perf_counter()

    def pause() -> None:
        nonlocal start
        torch.cuda.synchronize()
        report(time.perf_counter() - start)
        sys.stdin.readline()
        _move_to_last_core()
        start = time.perf_counter()

    _at_end.append(pause)
    try:
        yield
    finally:
        _at_end.remove(pause)


def _move_to_last_core() -> None:
    """Cores differ in speed on a shared host. Staying bound would also bind every new thread."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    os.sched_setaffinity(0, cores)
