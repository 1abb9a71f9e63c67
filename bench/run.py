#!/usr/bin/env python3
"""Build the benchmarks and measure Moorage beside its peers.

Without a GPU, only the sections that need none are run. The exit status is 1 if something could
not be built or run; a missed target or an absent peer is reported and is not an error.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import allocators, build, machine, peers, smallest_cap, traces
from harness.bench import Bench
from harness.model_servers import ALL as MODELS
from harness.model_servers import PACKAGE
from harness.process import BenchError
from harness.results import Results
from harness.sections import (
    busy,
    cap,
    churn,
    copy,
    fixed,
    footprint,
    interfaces,
    lookup,
    model_time,
    models,
    pinned,
    preload,
    rdma,
    recording,
    replay,
    report,
    scale,
    slack,
    sleep,
    spill,
    stacks,
)


@dataclass(frozen=True)
class Section:
    run: Callable[[Bench], None]
    needs_gpu: bool = False
    uses_allocators: bool = False
    uses_traces: bool = False
    uses_torch: bool = False
    uses_rmm: bool = False
    programs: tuple[str, ...] = ()


SECTIONS = {
    "fresh": Section(replay.fresh, needs_gpu=True, uses_allocators=True, uses_traces=True),
    "repeated": Section(replay.repeated, needs_gpu=True, uses_allocators=True, uses_traces=True),
    "cap": Section(cap.run, needs_gpu=True, uses_allocators=True, uses_traces=True),
    "churn": Section(churn.run, needs_gpu=True, uses_allocators=True),
    "footprint": Section(footprint.run, uses_allocators=True, programs=("bench_footprint",)),
    "slack": Section(slack.run, needs_gpu=True, uses_traces=True, programs=("bench_slack",)),
    "pinned": Section(pinned.run, needs_gpu=True, uses_torch=True, programs=("bench_pinned",)),
    "copy": Section(copy.run, needs_gpu=True, programs=("bench_copy", "bench_copy_beside")),
    "sleep": Section(sleep.run, needs_gpu=True, programs=("bench_sleep",)),
    "preload": Section(preload.run, needs_gpu=True, programs=preload.PROGRAMS),
    "interfaces": Section(
        interfaces.run, needs_gpu=True, uses_rmm=True, programs=interfaces.PROGRAMS
    ),
    "models": Section(models.run, needs_gpu=True, programs=(PACKAGE,)),
    "model-cap": Section(models.cap, needs_gpu=True, programs=(PACKAGE,)),
    "model-bits": Section(models.bits, needs_gpu=True, programs=(PACKAGE,)),
    "model-time": Section(model_time.run, needs_gpu=True, programs=(PACKAGE, build.CLI)),
    "torch-moves": Section(models.moves, needs_gpu=True, programs=(PACKAGE,)),
    "spill": Section(spill.run, needs_gpu=True, programs=(PACKAGE,)),
    "offload": Section(stacks.offload, needs_gpu=True, programs=(PACKAGE,)),
    "torch-sleep": Section(stacks.sleep, needs_gpu=True, programs=(PACKAGE,)),
    "lmcache": Section(stacks.lmcache, needs_gpu=True, programs=(PACKAGE,)),
    "busy": Section(busy.run, uses_traces=True, programs=(build.CLI,)),
    "fixed": Section(fixed.run, uses_traces=True, programs=("bench_fixed",)),
    "lookup": Section(lookup.run, programs=("bench_lookup",)),
    "rdma": Section(rdma.run, programs=("bench_rdma",)),
    "recording": Section(recording.run, programs=("bench_recording",)),
    "scale": Section(scale.run, uses_traces=True, programs=(build.CLI,)),
    "report": Section(report.run, uses_traces=True, programs=(build.CLI,)),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, names in (
        ("--sections", list(SECTIONS)),
        ("--allocators", list(allocators.ALL)),
        ("--models", MODELS),
        ("--bounds", list(smallest_cap.BOUNDS)),
    ):
        parser.add_argument(
            option,
            nargs="+",
            choices=names,
            default=names,
            metavar="NAME",
            help=f"any of {', '.join(names)} (default: all)",
        )
    parser.add_argument(
        "--traces",
        nargs="+",
        default=[str(traces.BUNDLED)],
        metavar="TRACE",
        help="a bundled trace's name, a file NAME.csv[.gz] with its twin NAME.b.csv[.gz] beside "
        "it, or a folder of such files (default: all bundled traces)",
    )
    parser.add_argument(
        "--lone-traces",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="further traces, of any format and with no twin, for the sections cap and fixed",
    )
    parser.add_argument("--repeats", type=int, default=3, help="runs to a median (default: 3)")
    parser.add_argument("--build-dir", type=Path, default=build.ROOT / "build-bench")
    parser.add_argument("--jobs", type=int, default=machine.cores(), help="to build with")
    parser.add_argument("--json", type=Path, metavar="FILE", help="default: BUILD_DIR/bench.json")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.jobs < 1:
        parser.error("--repeats and --jobs must be at least 1")
    try:
        arguments.traces = traces.find(arguments.traces)
    except BenchError as failure:
        parser.error(str(failure))
    return arguments


def prepare(arguments: argparse.Namespace, sections: list[Section], results: Results) -> Bench:
    """Build what the sections need, and start one process for each allocator."""
    wanted = []
    if results.machine.gpu and any(section.uses_allocators for section in sections):
        wanted = [each for each in allocators.ALL.values() if each.name in arguments.allocators]
    available, definitions = allocators.locate(wanted, results)
    uses_traces = any(section.uses_traces for section in sections)

    programs = {program for section in sections for program in section.programs}
    programs.update(each.program for each in available)
    uses_torch = any(section.uses_torch for section in sections)
    uses_rmm = any(section.uses_rmm for section in sections)
    for used, locate, program, peer in (
        (uses_torch, peers.pytorch, pinned.PYTORCH_PROGRAM, "PyTorch's host allocator"),
        (uses_rmm, peers.rmm, interfaces.RMM_CALLS, "RMM"),
    ):
        if not used:
            continue
        try:
            definitions |= locate()
            programs.add(program)
        except BenchError as reason:
            results.skip(peer, str(reason))
    if uses_traces:
        programs.add("bench_describe")
    definitions["MOORAGE_PYTHON"] = "ON" if PACKAGE in programs else "OFF"
    definitions["Python_EXECUTABLE"] = sys.executable
    cuda = bool(available) or any(section.needs_gpu for section in sections)
    definitions["MOORAGE_BENCH_CUDA"] = "ON" if cuda else "OFF"
    built = build.build(arguments.build_dir.resolve(), definitions, programs, arguments.jobs)

    described = traces.describe(arguments.traces, built, results) if uses_traces else []
    workers = allocators.Workers(available, built, results)
    return Bench(
        programs=built,
        workers=workers,
        traces=described,
        lone_traces=arguments.lone_traces,
        models=arguments.models,
        repeats=arguments.repeats,
        results=results,
        json_path=arguments.json or arguments.build_dir / "bench.json",
        bounds=arguments.bounds,
    )


def draw_charts(results: Path, folder: Path) -> bool:
    """Matplotlib is in an environment of its own, apart from the frameworks that are measured."""
    python = build.ROOT / ".deps/charts/bin/python"
    if not (python.parents[1] / "installed.txt").exists() or not results.is_file():
        print(f"To draw the charts: make charts RESULTS={results}")
        return True
    sys.stdout.flush()
    return subprocess.call([python, build.ROOT / "bench/charts.py", results, "-o", folder]) == 0


def main() -> int:
    arguments = parse_arguments()
    results = Results(machine.describe())
    print(results.machine, flush=True)

    sections = {}
    for name, section in SECTIONS.items():
        if name not in arguments.sections:
            continue
        if section.needs_gpu and not results.machine.gpu:
            results.skip(f"section {name}", "no GPU")
        else:
            sections[name] = section
    if not sections:
        return 0

    started = time.monotonic()
    try:
        bench = prepare(arguments, list(sections.values()), results)
    except BenchError as failure:
        print(f"cannot build the benchmarks: {failure}", file=sys.stderr)
        return 1
    results.seconds["build"] = time.monotonic() - started

    with bench.workers:
        for name, section in sections.items():
            started = time.monotonic()
            try:
                with results.guard(f"section {name}"):
                    section.run(bench)
            finally:
                results.seconds[name] = time.monotonic() - started
                bench.save()
    results.print_summary()
    print(f"Every sample is in {bench.json_path}")
    drawn = draw_charts(bench.json_path, arguments.build_dir / "charts")
    return 1 if results.errors or not drawn else 0


if __name__ == "__main__":
    sys.exit(main())
