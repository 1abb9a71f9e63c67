"""A process has one allocator, so each test's body runs in a new one."""

import faulthandler
import importlib
import os
import subprocess
import sys
from collections.abc import Callable

import pytest

torch = pytest.importorskip("torch")

MIB = 1 << 20
GIB = 1 << 30
SECONDS = int(os.environ.get("MOORAGE_TEST_SECONDS", "300"))

Body = Callable[[], None]


def run(command: list[str], **settings: str) -> str:
    done = subprocess.run(
        [sys.executable, *command],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=SECONDS + 5,
    )
    print(done.stdout)
    assert done.returncode == 0
    assert "Exception ignored" not in done.stdout
    assert "moorage: a tensor was not freed" not in done.stdout
    return done.stdout


def under(*allocators: str, **settings: str) -> Callable[[Body], Callable[[str], None]]:
    def decorate(body: Body) -> Callable[[str], None]:
        @pytest.mark.parametrize("allocator", allocators)
        def test(allocator: str) -> None:
            run([__file__, body.__module__, body.__name__, allocator], **settings)

        test.body = body
        return test

    return decorate


both = under("native", "moorage")
moorage_only = under("moorage")


def on_moorage() -> bool:
    return torch.cuda.get_allocator_backend() == "moorage"


def take(size: int, byte: int | None = None) -> torch.Tensor:
    block = torch.empty(size, dtype=torch.uint8, device="cuda")
    return block if byte is None else block.fill_(byte)


def holds(block: torch.Tensor, byte: int) -> bool:
    return block.min().item() == block.max().item() == byte


def stall() -> None:
    """Keeps the current stream busy for about half a second."""
    torch.cuda._sleep(1 << 30)


def limit_to(size: int) -> None:
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])


def main(module: str, name: str, allocator: str) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    if allocator == "moorage":
        importlib.import_module("moorage.torch").install()
    assert torch.cuda.get_allocator_backend() == allocator
    getattr(importlib.import_module(module), name).body()
    torch.cuda.synchronize()


if __name__ == "__main__":
    main(*sys.argv[1:])
