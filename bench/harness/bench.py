"""What a section has to work with."""

from dataclasses import dataclass
from pathlib import Path

from harness.allocators import Workers
from harness.build import Programs
from harness.results import Results
from harness.traces import Trace


@dataclass(frozen=True)
class Bench:
    programs: Programs
    workers: Workers
    traces: list[Trace]
    lone_traces: list[Path]
    models: list[str]
    repeats: int
    results: Results
    json_path: Path
    bounds: list[str]

    def save(self) -> None:
        """What is saved outlasts a run that is killed."""
        self.results.write(self.json_path)
