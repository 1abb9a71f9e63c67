#!/usr/bin/env python3
"""Check that each folder of src uses only those beneath it, by includes and by calls, and that no
circle of calls spans more than a handful of files.

Usage: check_layers.py SOURCE_FOLDER OBJECT...
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. docs/architecture.md says what each is for.
LAYERS = [
    *("base", "range", "track", "backend", "pin"),
    *("stream", "memory", "heap", "policy", "residency", "access", "pool"),
    *("record", "copy", "share", "rdma", "top", "context"),
]
LONGEST_CIRCLE = 5
MAPPING = re.compile(
    r"ops->((ram_)?page_create|page_release|(un)?map|(un)?reserve|(set|clear)_access)\("
)
HEAP_FIELD = re.compile(r"(heap|arena|space)->|->heaps\b|sizeof\(mr_heap\)")

Uses = dict[Path, set[Path]]


def includes(sources: Path) -> Uses:
    return {
        file.relative_to(sources): set(
            map(Path, re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE))
        )
        for file in sources.rglob("*.[ch]")
    }


def symbols(path: str, which: str) -> list[str]:
    command = ["nm", "--extern-only", "--just-symbols", which, path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def calls(objects: list[str]) -> Uses:
    """CMake names an object after its source: TARGET.dir/src/heap/free.c.o."""
    files = {Path(path.rpartition("/src/")[2]).with_suffix(""): path for path in objects}
    homes = {name: file for file, path in files.items() for name in symbols(path, "--defined-only")}
    return {
        file: {homes[name] for name in symbols(path, "--undefined-only") if name in homes}
        for file, path in files.items()
    }


def upward(uses: Uses, verb: str) -> Iterator[str]:
    for user, used in uses.items():
        if user.parts[0] not in LAYERS:
            yield f"{user} is in no layer"
            continue
        beneath = LAYERS[: LAYERS.index(user.parts[0]) + 1]
        yield from (f"{user} {verb} {file}" for file in used if file.parts[0] not in beneath)


def trespasses(sources: Path) -> Iterator[str]:
    for file in sources.rglob("*.[ch]"):
        user = file.relative_to(sources)
        text = file.read_text()
        if user.parts[0] not in ("backend", "memory") and MAPPING.search(text):
            yield f"{user} asks the backend for pages or mappings; use memory/mapping.h"
        if user.parts[0] in LAYERS[LAYERS.index("pool") + 1 :] and HEAP_FIELD.search(text):
            yield f"{user} names a field of a heap; use heap/query.h"


def trespasses_of_the_cli(cli: Path) -> Iterator[str]:
    for file in cli.rglob("*.[ch]"):
        if HEAP_FIELD.search(file.read_text()):
            yield f"{file} names a field of a heap"


def trespasses_of_the_preload(preload: Path) -> Iterator[str]:
    """It links the shared library, so only an include could reach past the public API."""
    for file, used in includes(preload).items():
        for header in used - {Path("backend/cuda/abi.h"), Path("backend/hip/abi.h")}:
            if header.parts[0] != "preload":
                yield f"preload/{file} includes {header}, which is not public"


def reachable(uses: Uses, start: Path) -> set[Path]:
    found: set[Path] = set()
    newest = uses[start]
    while newest:
        found |= newest
        newest = {file for user in newest for file in uses[user]} - found
    return found


def circles(uses: Uses) -> Iterator[str]:
    reach = {file: reachable(uses, file) for file in uses}
    for file, found in reach.items():
        circle = sorted(str(other) for other in found if file in reach[other])
        if len(circle) > LONGEST_CIRCLE:
            yield f"these call each other in a circle: {', '.join(circle)}"


def main() -> int:
    sources = Path(sys.argv[1])
    called = calls(sys.argv[2:])
    faults = {*upward(includes(sources), "includes"), *upward(called, "calls"), *circles(called)}
    faults.update(trespasses(sources), trespasses_of_the_cli(sources.parent / "cli"))
    faults.update(trespasses_of_the_preload(sources.parent / "preload"))
    for fault in sorted(faults):
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
