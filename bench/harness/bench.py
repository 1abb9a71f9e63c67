"""What a section has to work with."""

from dataclasses import dataclass

from harness.allocators import Workers
from harness.build import Programs
from harness.results import Results
from harness.traces import Trace


@dataclass(frozen=True)
class Bench:
    programs: Programs
    workers: Workers
    traces: list[Trace]
    repeats: int
    results: Results
