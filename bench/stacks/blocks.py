"""A paged cache's blocks between the device and the host, from Python. Answers in JSON."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import moorage
import torch

LAYERS = 32
MOVED = 1 << 30  # half of the blocks on each side
PAIRS = 4096

context = moorage.default_context()
stream = torch.cuda.Stream()


def race(ways: dict[str, Callable[[], object]], rounds: int, **facts: object) -> None:
    """The ways take turns. Each is timed from the call until the device is idle."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + rounds):
        for name, way in ways.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            way()
            torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    print(json.dumps(facts | {"seconds": {k: v[1:] for k, v in seconds.items()}}), flush=True)


def blocks(device: Any, pinned: Any, size: int, layer_count: int, rounds: int) -> None:
    """With one layer a row is one run of `size` bytes, and otherwise 2 in each layer."""
    parts = 1 if layer_count == 1 else 2
    layers = list(device.view(layer_count, parts, -1, size))
    host = pinned.view(-1, layer_count, parts, size)
    slots, pages = (torch.randperm(len(host))[: len(host) // 2] for _ in range(2))
    indexes = {"host index": (slots, pages), "device index": (slots.cuda(), pages.cuda())}

    def down(name: str) -> None:
        context.copy_blocks(host, layers, *indexes[name], stream=stream, axis=(0, 1))

    def up(name: str) -> None:
        context.copy_blocks(layers, host, *indexes[name][::-1], stream=stream, axis=(1, 0))

    for move, to, source in (down, pinned, device), (up, device, pinned):
        for name in indexes:
            device.random_()
            move(name)
            torch.cuda.synchronize()
            found = device.view(layer_count, parts, -1, size)[:, :, pages].permute(2, 0, 1, 3)
            assert torch.equal(found, pinned.cuda().view(host.shape)[slots])
        ways: dict[str, Callable[[], object]] = {name: partial(move, name) for name in indexes}
        ways["link"] = partial(to[:MOVED].copy_, source[:MOVED], non_blocking=True)
        race(ways, rounds, kind="blocks", size=size, layers=layer_count, up=move is up, bytes=MOVED)


def pairs(device: Any, pinned: Any, size: int, rounds: int) -> None:
    rows = device.view(-1, size), pinned.view(-1, size)
    chosen = torch.randperm(len(rows[0]))[:PAIRS].tolist()
    listed = [(rows[1][slot], rows[0][page]) for slot, page in enumerate(chosen)]

    def loop() -> None:
        for to, source in listed:
            to.copy_(source, non_blocking=True)

    ways: dict[str, Callable[[], object]] = {
        "copy_batch": partial(context.copy_batch, listed, stream=stream),
        "loop": loop,
    }
    race(ways, rounds, kind="pairs", size=size, bytes=PAIRS * size)


def main(rounds: int) -> None:
    device = torch.empty(2 * MOVED, dtype=torch.uint8, device="cuda")
    pinned = torch.frombuffer(context.pool("pinned").alloc(2 * MOVED), dtype=torch.uint8)
    for kib, layer_count in (4, 1), (4, LAYERS), (32, LAYERS), (256, LAYERS):
        blocks(device, pinned, kib << 10, layer_count, rounds)
    for kib in 4, 32, 256:
        pairs(device, pinned, kib << 10, rounds)


if __name__ == "__main__":
    main(int(sys.argv[1]))
