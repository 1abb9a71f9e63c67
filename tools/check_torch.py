#!/usr/bin/env python3
"""Compiles the PyTorch adapter's glue against releases of PyTorch, with only their headers.

Run it with the package on PYTHONPATH. By default it takes the oldest known release and the newest
that pip finds. Headers are kept in .deps/torch.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from moorage.torch import _build, _install

KEPT = Path(__file__).resolve().parents[1] / ".deps" / "torch"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
CUDA_MAJOR = 13
CUDA = [f"nvidia-cuda-{part}=={CUDA_MAJOR}.0.*" for part in ("runtime", "crt")]
HEADERS = re.compile(
    r"torch/include/(c10/|ATen/(core/|ThreadLocal)|torch/headeronly/)|nvidia/\w+/include/"
)


def newest() -> str:
    listing = subprocess.check_output([*PIP, "index", "versions", "torch"], text=True)
    return listing.split()[1].strip("()")


def fetch(version: str) -> Path:
    folder = KEPT / version
    if not folder.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=KEPT) as scratch:
            wanted = [f"torch=={version}", *CUDA]
            options = ["--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:"]
            subprocess.run([*PIP, "download", *options, f"--dest={scratch}", *wanted], check=True)
            for wheel in Path(scratch).glob("*.whl"):
                with zipfile.ZipFile(wheel) as archive:
                    headers = [name for name in archive.namelist() if HEADERS.match(name)]
                    archive.extractall(Path(scratch, "whole"), headers)
            Path(scratch, "whole").rename(folder)
    return folder / "torch"


def check(version: str, tidy: bool) -> bool:
    """All of the glue is one unit here, so that PyTorch's headers are read once."""
    target = _build.Target(fetch(version), _install.release_of(version), CUDA_MAJOR, version)
    unit = target.folder.parent / "glue.cpp"
    glue = [source for source in _build.sources() if source.parent.name == "glue"]
    unit.write_text("".join(f'#include "{source.resolve()}" // NOLINT\n' for source in glue))
    command = _build.compile_command(target)
    commands = [
        [
            *command,
            "-fsyntax-only",
            "-Wall",
            "-Wextra",
            "-Woverloaded-virtual",
            "-Werror",
            str(unit),
        ]
    ]
    if tidy:
        flags = command[command.index(_build.flags(target)[0]) :]
        commands.append(["clang-tidy", "--quiet", str(unit), "--", *flags])
    sound = all(subprocess.run(each, check=False).returncode == 0 for each in commands)
    unknown = "" if target.release <= _install.NEWEST else ", but install() does not know it yet"
    print(f"PyTorch {version}: {'compiles' + unknown if sound else 'FAILED'}", flush=True)
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", help="such as 2.13.0")
    versions = parser.parse_args().versions or ["{}.{}.0".format(*_install.OLDEST), newest()]
    tidy = [index == 0 and bool(shutil.which("clang-tidy")) for index in range(len(versions))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as jobs:
        return 0 if all(list(jobs.map(check, versions, tidy))) else 1


if __name__ == "__main__":
    sys.exit(main())
