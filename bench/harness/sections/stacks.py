"""What serving and training stacks do from Python: KV offload, sleep, and LMCache's start."""

import importlib.util
import json
import os
import sys

from harness.bench import Bench
from harness.build import ROOT
from harness.figures import KIB, least, median, show
from harness.model_servers import BUILD_SECONDS, PACKAGE
from harness.process import Answer, output_of

ASLEEP_GIB = 16
POOL_GIB = 32
INDEXES = ("host index", "device index")
SAVERS_LIBRARY = """
import os, torch_memory_saver
with torch_memory_saver.configure_subprocess():
    print(os.environ["LD_PRELOAD"])
"""


def _has(bench: Bench, section: str, *packages: str) -> bool:
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        bench.results.skip(f"section {section}", f"{sys.executable} has no {missing[0]} package")
    return not missing


def _ask(bench: Bench, program: str, *arguments: object, **settings: str) -> list[Answer]:
    bench.programs.path(PACKAGE)
    package = bench.programs.folder / "python"
    path = os.pathsep.join(filter(None, [str(package), os.getenv("PYTHONPATH")]))
    settings |= {"PYTHONPATH": path, "MOORAGE_CACHE_DIR": str(package / "cache")}
    command = [sys.executable, ROOT / "bench/stacks" / program, *arguments]
    output = output_of(command, timeout=BUILD_SECONDS, settings=settings)
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def _rate(answer: Answer, way: str) -> str:
    return show(answer["bytes"] / median(answer["seconds"][way]) / 1e9, ".1f")


def _lead(answer: Answer, way: str, peer: str) -> float:
    seconds = answer["seconds"]
    return median(a / b for a, b in zip(seconds[peer], seconds[way], strict=True))


def offload(bench: Bench) -> None:
    if not _has(bench, "offload", "torch"):
        return
    answers = _ask(bench, "blocks.py", 2 * bench.repeats - 1)
    results = bench.results
    results.samples["offload"] = answers
    blocks, pairs = ([each for each in answers if each["kind"] == k] for k in ("blocks", "pairs"))
    results.table(
        "copy_blocks of 1 GiB, scattered on both sides: GB/s, and share of one large copy's",
        ["", "layers", *INDEXES, "one large copy"],
        [
            [
                f"{each['size'] // KIB} KiB to the {'device' if each['up'] else 'host'}",
                str(each["layers"]),
                *(f"{_rate(each, way)} ({_lead(each, way, 'link'):.1%})" for way in INDEXES),
                _rate(each, "link"),
            ]
            for each in blocks
        ],
    )
    results.table(
        "A list of pairs of tensors, to the host: GB/s",
        ["", "copy_batch", "a loop of copy_"],
        [
            [f"{each['size'] // KIB} KiB", _rate(each, "copy_batch"), _rate(each, "loop")]
            for each in pairs
        ],
    )
    share = least(_lead(each, way, "link") for each in blocks for way in INDEXES)
    results.at_least("copy_blocks: share of the link's rate, worst case", 0.9, share)
    lead = least(_lead(each, "copy_batch", "loop") for each in pairs)
    results.at_least("copy_batch of tensors: rate over a loop of copy_, worst size", 1, lead)


def sleep(bench: Bench) -> None:
    if not _has(bench, "torch-sleep", "torch", "torch_memory_saver"):
        return
    preload = output_of([sys.executable, "-c", SAVERS_LIBRARY]).strip()
    sizes = ASLEEP_GIB, 1 + bench.repeats
    runs = {
        "moorage": _ask(bench, "sleep.py", "moorage", *sizes),
        "torch_memory_saver": _ask(bench, "sleep.py", "saver", *sizes, LD_PRELOAD=preload),
    }
    bench.results.samples["torch-sleep"] = runs
    times = {
        name: [first["sleep"], *(median(each[step] for each in later) for step in first)]
        for name, (first, *later) in runs.items()
    }
    steps = ["first sleep", "later sleeps", "later wakes"]
    bench.results.table(
        f"Sleep and wake of {ASLEEP_GIB} GiB of tensors, with the pinned copy kept: seconds",
        ["", *steps],
        [[name, *(show(each, ".3f") for each in row)] for name, row in times.items()],
    )
    for step, bound, ours, theirs in zip(steps, (5, 1, 1), *times.values(), strict=True):
        bench.results.at_least(
            f"{step}: times faster than torch_memory_saver", bound, theirs / ours
        )


def lmcache(bench: Bench) -> None:
    """Once each, since the stock one takes so long."""
    if not _has(bench, "lmcache", "torch", "lmcache"):
        return
    runs = {
        name: _ask(bench, "lmcache_start.py", name, POOL_GIB)[0] for name in ("moorage", "stock")
    }
    bench.results.samples["lmcache"] = runs
    bench.results.versions["lmcache"] = runs["stock"]["version"]
    bench.results.table(
        f"LMCache's MixedMemoryAllocator of {POOL_GIB} GiB",
        ["", "seconds to start"],
        [[name, show(run["seconds"], ".2f")] for name, run in runs.items()],
    )
