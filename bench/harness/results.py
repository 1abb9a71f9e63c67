"""Everything that a run found: printed as it comes, and kept for the JSON file."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness.figures import show
from harness.machine import Machine
from harness.process import BenchError


@dataclass(frozen=True)
class Target:
    name: str
    relation: str
    bound: float
    reached: float
    verdict: str


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        text = [f"\n{self.title}"]
        for label, *cells in lines:
            aligned = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            text.append("  ".join([label.ljust(widths[0]), *aligned]).rstrip())
        return "\n".join(text)


@dataclass
class Results:
    machine: Machine
    versions: dict[str, str] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    samples: dict[str, object] = field(default_factory=dict)

    def table(self, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self.tables.append(Table(title, header, rows))
        print(self.tables[-1], flush=True)

    def at_most(self, name: str, bound: float, reached: float, without: Sequence[str] = ()) -> None:
        """`without` names the peers or workloads that the figure should cover and does not."""
        self._judge(name, "<=", bound, reached, met=reached <= bound, without=without)

    def at_least(
        self, name: str, bound: float, reached: float, without: Sequence[str] = ()
    ) -> None:
        self._judge(name, ">=", bound, reached, met=reached >= bound, without=without)

    def above(self, name: str, bound: float, reached: float, without: Sequence[str] = ()) -> None:
        self._judge(name, ">", bound, reached, met=reached > bound, without=without)

    def skip(self, what: str, why: str) -> None:
        self.skipped.append(f"{what}: {why}")
        print(f"Skipped {self.skipped[-1]}", flush=True)

    def error(self, what: str, why: str) -> None:
        self.errors.append(f"{what}: {why}")
        print(f"ERROR in {self.errors[-1]}", flush=True)

    @contextlib.contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """Record a failure and carry on."""
        try:
            yield
        except BenchError as failure:
            self.error(what, str(failure))

    def write(self, path: Path) -> None:
        # JSON has no NaN, so missing figures become null.
        plain = json.loads(json.dumps(asdict(self)), parse_constant=lambda _: None)
        text = json.dumps(plain, indent=1) + "\n"
        # A rename would replace a link, a pipe or a device.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_text(text)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renamed when whole, so that a run killed here still leaves the last file.
        partial = path.with_name(f"{path.name}.partial")
        partial.write_text(text)
        partial.replace(path)

    def print_summary(self) -> None:
        rows = [
            [each.name, f"{each.relation} {each.bound:g}", show(each.reached, ".5g"), each.verdict]
            for each in self.targets
        ]
        print(Table(f"Targets ({self.machine})", ["", "target", "reached", ""], rows), end="\n\n")
        for line in self.skipped:
            print(f"Skipped {line}")
        for line in dict.fromkeys(self.errors):
            print(f"ERROR in {line.splitlines()[0]}")
        print("Seconds:", ", ".join(f"{name} {took:.0f}" for name, took in self.seconds.items()))

    def _judge(
        self,
        name: str,
        relation: str,
        bound: float,
        reached: float,
        *,
        met: bool,
        without: Sequence[str] = (),
    ) -> None:
        if math.isnan(reached):
            verdict = "not measured"
        elif not met:
            verdict = "MISSED"
        else:
            verdict = f"met without {', '.join(without)}" if without else "met"
        self.targets.append(Target(name, relation, bound, reached, verdict))
