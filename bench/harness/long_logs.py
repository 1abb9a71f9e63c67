"""Gzipped RMM logs of any length, made of one cycle of rows that leaves nothing live."""

import gzip
import math
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness.traces import Trace

EVENTS = 10_000_000


@dataclass(frozen=True)
class Cycle:
    name: str
    header: bytes
    packed: bytes
    events: int

    def write(self, events: int, target: Path) -> int:
        """Write at least that many events, and say how many."""
        times = math.ceil(events / self.events)
        with target.open("wb") as file:
            file.write(gzip.compress(self.header))
            # gzip looks back only 32 KiB, so members that are joined pack as well as one would.
            for _ in range(times):
                file.write(self.packed)
        return times * self.events


def _cycle(name: str, header: bytes, rows: list[bytes]) -> Cycle:
    live: dict[bytes, bytes] = {}
    pointer = header.split(b",").index(b"Pointer")
    for row in rows:
        if b",allocate," in row:
            live[row.split(b",")[pointer]] = row
        else:
            live.pop(row.split(b",")[pointer], None)
    rows += [row.replace(b",allocate,", b",free,") for row in live.values()]
    return Cycle(name, header, gzip.compress(b"".join(rows), 6), len(rows))


def of_trace(trace: Trace) -> Cycle:
    text = trace.first.read_bytes()
    if trace.first.suffix == ".gz":
        text = gzip.decompress(text)
    header, *rows = text.splitlines(True)
    return _cycle(trace.name, header, rows)


def at_random(live: int, events: int) -> Cycle:
    """Blocks of 256 B to 2 MiB on four streams, of which any may be the next to be replaced."""
    # Apart, since a program's peak memory counts that of the process which started it.
    with ProcessPoolExecutor(1) as child:
        return child.submit(_at_random, live, events).result()


def _at_random(live: int, events: int) -> Cycle:
    source = random.Random(1)
    blocks = [""] * live
    rows = []
    for step in range(events // 2):
        slot = step if step < live else source.randrange(live)
        # A cycle lasts a day, so that time goes on in the next.
        minutes, seconds = divmod((step + source.random()) * 2 / events * 86_399, 60)
        start = f"7,{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
        if blocks[slot]:
            rows.append(f"{start},free,{blocks[slot]}\n".encode())
        address = 0x7F00_0000_0000 + (slot << 22) + source.randrange(8192) * 256
        size = int(2 ** source.uniform(8, 21))
        blocks[slot] = f"{address:#x},{size},{source.randrange(4) * 0x5500:#x}"
        rows.append(f"{start},allocate,{blocks[slot]}\n".encode())
    return _cycle(f"random, {live:,} live", b"Thread,Time,Action,Pointer,Size,Stream\n", rows)
