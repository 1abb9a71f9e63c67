"""Building the benchmark programs, so that one which fails does not stop the others."""

import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.process import BenchError

ROOT = Path(__file__).resolve().parents[2]
CLI = "moorage_cli"


@dataclass(frozen=True)
class Programs:
    folder: Path
    targets: Sequence[str]
    failures: Mapping[str, str]

    def path(self, target: str) -> Path:
        if target in self.failures:
            raise BenchError(f"{target} did not build:\n{self.failures[target]}")
        return self.folder / "moorage" if target == CLI else self.folder / "bench" / target


def _cmake(*arguments: object) -> None:
    try:
        done = subprocess.run(
            ["cmake", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
    except OSError as failure:
        raise BenchError(str(failure)) from None
    if done.returncode:
        raise BenchError("\n".join(line[:300] for line in done.stdout.splitlines()[-25:]))


def build(
    folder: Path, definitions: Mapping[str, str], targets: Iterable[str], jobs: int
) -> Programs:
    print(f"Building in {folder}", flush=True)
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DMOORAGE_BENCH=ON"]
    options += [f"-D{name}={value}" for name, value in definitions.items()]
    if shutil.which("ninja") and not (folder / "CMakeCache.txt").exists():
        options.append("-GNinja")
    _cmake("-S", ROOT, "-B", folder, *options)

    failures = {}
    command = ("--build", folder, "--parallel", jobs, "--target")
    targets = sorted(targets)
    try:
        _cmake(*command, *targets)
    except BenchError:
        for target in targets:
            try:
                _cmake(*command, target)
            except BenchError as failure:
                failures[target] = str(failure)
    return Programs(folder, targets, failures)
