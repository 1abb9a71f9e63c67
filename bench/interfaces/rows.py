"""The rows of rows.h from Python, for one of the ways in ways.py.

Usage: rows.py LIBRARY moorage|stock
"""

import gc
import json
import multiprocessing
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import ways

MIB = 1 << 20
BLOCKS = 500
SHARED = 30
LEAST_SECONDS = 0.05
MOST_ROUNDS = 30


class Rows:
    def __init__(self, way: Any, importer: Connection, scale: int) -> None:
        self.way, self.importer, self.scale = way, importer, scale
        self.random = random.Random(scale)
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.host = bytearray()

    def answer(self, feature: str, rounds: int) -> dict[str, list[float]]:
        for least, seconds in (1, 0.0), (rounds, LEAST_SECONDS):
            self.seconds.clear()
            done, end = 0, time.perf_counter() + seconds
            while done < least or (done < MOST_ROUNDS and time.perf_counter() < end):
                getattr(self, feature)()
                self.way.synchronize()
                done += 1
        self.way.trim()
        return self.seconds

    @contextmanager
    def timed(self, step: str, calls: int = 1) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[step].append((time.perf_counter() - start) / calls)

    def time_each(self, step: str, call: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        with self.timed(step, len(items)):
            return list(map(call, items))

    def plan(self, count: int = BLOCKS, least: int = 256, most: int = MIB) -> list[int]:
        shares = (self.random.random() for _ in range(count * self.scale))
        return [int(least * (most / least) ** share) for share in shares]

    @contextmanager
    def holding(self, sizes: Iterable[int]) -> Iterator[list[Any]]:
        blocks = list(map(self.way.allocate, sizes))
        self.random.shuffle(blocks)
        self.way.synchronize()
        yield blocks
        self.way.free(blocks)

    def pageable(self, size: int) -> bytearray:
        self.host = self.host or bytearray(b"\1") * size
        return self.host

    def allocate(self) -> None:
        blocks = self.time_each("allocate", self.way.allocate, self.plan())
        self.random.shuffle(blocks)
        with self.timed("free", len(blocks)):
            self.way.free(blocks)

    def use(self) -> None:
        sizes = self.plan()
        with self.timed("use on a stream", len(sizes)):
            blocks = list(map(self.way.allocate, sizes))
            any(map(self.way.use, blocks))
            self.way.free(blocks)

    def lookup(self) -> None:
        with self.holding(self.plan()) as blocks:
            self.time_each("lookup", self.way.lookup, [self.way.address(b) + 100 for b in blocks])

    def register(self) -> None:
        self.time_each("register", self.way.pin_and_unpin, [self.pageable(16 * MIB * self.scale)])

    def copy(self) -> None:
        host = self.pageable(4 * MIB * self.scale)
        with self.holding([len(host)]) as blocks:
            for step, call in zip(("up", "down"), self.way.copies(blocks[0], host), strict=True):
                with self.timed(f"copy {step}"):
                    call()
                    self.way.synchronize()

    def share(self) -> None:
        with self.holding(self.plan(SHARED, 4096, 64 * MIB)) as blocks:
            self.importer.send(self.time_each("share: export", self.way.export, blocks))
            self.seconds["share: open"].append(self.importer.recv() / len(blocks))

    def sleep(self) -> None:
        with self.way.weights():
            blocks = list(map(self.way.allocate, [ways.WEIGHT] * 8 * self.scale))
        for step in "sleep", "wake":
            self.way.synchronize()
            with self.timed(step):
                getattr(self.way, step)(blocks)
                self.way.synchronize()
        self.way.free(blocks)

    def trim(self) -> None:
        self.way.free(list(map(self.way.allocate, self.plan())))
        self.way.synchronize()
        with self.timed("trim"):
            self.way.trim()

    def statistics(self) -> None:
        with self.holding(self.plan()):
            self.time_each("statistics", lambda _: self.way.statistics(), [None] * 100)


def import_blocks(start: Callable[[], Any], exporter: Connection, other_end: Connection) -> None:
    other_end.close()
    way = start()
    way.synchronize()
    exporter.send(None)
    with suppress(EOFError):
        while handles := exporter.recv():
            begun = time.perf_counter()
            opened = list(map(way.open, handles))
            seconds = time.perf_counter() - begun
            way.close(opened)
            exporter.send(seconds)


def main(library: str, ours: bool) -> None:
    start = ways.load(library, ours)
    importer, exporter = multiprocessing.Pipe()
    # Before CUDA starts, since a child of fork could not use it.
    if hasattr(start, "open"):
        context = multiprocessing.get_context("fork")
        context.Process(target=import_blocks, args=(start, exporter, importer), daemon=True).start()
        exporter.close()
        importer.recv()
    way = start()
    # A collection that happens to fall into a round would walk all that was imported.
    gc.freeze()
    print("{}", flush=True)
    for line in sys.stdin:
        feature, scale, rounds = line.split()
        print(json.dumps(Rows(way, importer, int(scale)).answer(feature, int(rounds))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2] == "moorage")
