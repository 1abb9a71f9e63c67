"""Finding traces, each with its twin of other shapes."""

from dataclasses import dataclass
from pathlib import Path

from harness.build import ROOT, Programs
from harness.process import BenchError, answer_of
from harness.results import Results

BUNDLED = ROOT / "traces"
_SUFFIXES = (".csv.gz", ".csv")


@dataclass(frozen=True)
class Pair:
    name: str
    first: Path
    twin: Path


@dataclass(frozen=True)
class Trace(Pair):
    streams: int
    events: int
    twin_events: int
    peak_live: int
    peak_live_of_both: int


def find(requests: list[str]) -> list[Pair]:
    pairs: dict[str, Pair] = {}
    for request in requests:
        for pair in _matches(request):
            if pairs.setdefault(pair.name, pair) != pair:
                raise BenchError(f"two traces are named {pair.name}")
    return list(pairs.values())


def describe(pairs: list[Pair], programs: Programs, results: Results) -> list[Trace]:
    """Give the readable ones, those with a single stream first."""
    traces = []
    for pair in pairs:
        with results.guard(f"trace {pair.name}"):
            program = programs.path("bench_describe")
            first, twin = (answer_of([program, path]) for path in (pair.first, pair.twin))
            if not first["events"] or not twin["events"]:
                raise BenchError("no events")
            traces.append(
                Trace(
                    pair.name,
                    pair.first,
                    pair.twin,
                    streams=max(first["streams"], twin["streams"]),
                    events=first["events"],
                    twin_events=twin["events"],
                    peak_live=first["peak_live"],
                    peak_live_of_both=max(first["peak_live"], twin["peak_live"]),
                )
            )
    return sorted(traces, key=lambda trace: trace.streams > 1)


def single_stream(traces: list[Trace]) -> list[str]:
    return [trace.name for trace in traces if trace.streams == 1]


def multi_stream(traces: list[Trace]) -> list[str]:
    return [trace.name for trace in traces if trace.streams > 1]


def _matches(request: str) -> list[Pair]:
    path = Path(request).resolve()
    if path.is_dir():
        names = {_name(file) for file in path.iterdir() if file.name.endswith(_SUFFIXES)}
        pairs = [_pair(path, name) for name in sorted(names)]
    else:
        pairs = [_pair(path.parent, _name(path)) or _pair(BUNDLED, request)]
    found = [pair for pair in pairs if pair]
    if not found:
        raise BenchError(f"{request}: found no NAME.csv[.gz] with a NAME.b.csv[.gz] beside it")
    return found


def _name(file: Path) -> str:
    return file.name.removesuffix(".gz").removesuffix(".csv")


def _pair(folder: Path, name: str) -> Pair | None:
    first, twin = _file(folder, name), _file(folder, f"{name}.b")
    return Pair(name, first, twin) if first and twin else None


def _file(folder: Path, name: str) -> Path | None:
    candidates = (folder / f"{name}{suffix}" for suffix in _SUFFIXES)
    return next((file for file in candidates if file.is_file()), None)
