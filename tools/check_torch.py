#!/usr/bin/env python3
"""Compiles the PyTorch adapter's glue against releases of PyTorch, with only their headers.

Run it with the package on PYTHONPATH. By default it takes the oldest known release and the newest
that pip finds. The last is compiled for ROCm too, with headers that PyTorch's own translator makes,
as it does for that build. What is needed of each release is kept in .deps/torch.
"""

import argparse
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import moorage
from moorage.torch import _build, _install

ROOT = Path(__file__).resolve().parents[1]
KEPT = ROOT / ".deps" / "torch"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
RUNTIMES = {
    12: ["nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12"],
    13: ["nvidia-cuda-runtime", "nvidia-cuda-crt"],
}
NEEDED = re.compile(
    r"torch/include/(c10|ATen|torch)/"
    r"|torch/(version\.py|lib/libc10|utils/hipify/)|nvidia/\w+/(include/|lib/libcudart\.so)"
    r"|triton/backends/amd/include/"
)
TRANSLATE = """
import sys
from hipify.hipify_python import hipify
hipify(sys.argv[1], includes=[sys.argv[1] + "/c10/cuda/*"], output_directory=sys.argv[1],
       show_progress=False)
"""
WARNINGS = ["-Wall", "-Wextra", "-Woverloaded-virtual", "-Werror"]


def newest() -> str:
    listing = subprocess.check_output([*PIP, "index", "versions", "torch"], text=True)
    return listing.split()[1].strip("()")


def unpack(requirements: list[str], folder: Path) -> None:
    options = ["--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:"]
    with tempfile.TemporaryDirectory(dir=KEPT) as wheels:
        subprocess.run([*PIP, "download", *options, f"--dest={wheels}", *requirements], check=True)
        for wheel in Path(wheels).glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                needed = [name for name in archive.namelist() if NEEDED.match(name)]
                archive.extractall(folder, needed)


def cuda_of(folder: Path) -> tuple[int, int]:
    return _install.release_of(runpy.run_path(str(folder / "torch/version.py"))["cuda"])


def fetch(version: str) -> _build.Target:
    folder = KEPT / version
    if not (folder / "torch/version.py").exists():
        shutil.rmtree(folder, ignore_errors=True)
        KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=KEPT) as scratch:
            whole = Path(scratch, "whole")
            unpack([f"torch=={version}"], whole)
            major, minor = cuda_of(whole)
            unpack([f"{name}=={major}.{minor}.*" for name in RUNTIMES[major]], whole)
            whole.rename(folder)
    release = _install.release_of(version)
    return _build.Target(folder / "torch", release, cuda_of(folder)[0], version)


def one_unit(file: Path, sources: list[Path]) -> str:
    """So that PyTorch's headers are read once."""
    file.write_text("".join(f'#include "{each.resolve()}" // NOLINT\n' for each in sources))
    return str(file)


def compiles(target: _build.Target, tidy: bool) -> bool:
    glue = [source for source in _build.sources() if source.parent.name == "glue"]
    unit = one_unit(target.folder.parent / "glue.cpp", glue)
    command = _build.compile_command(target)
    commands = [[*command, "-fsyntax-only", *WARNINGS, unit]]
    if tidy:
        flags = command[command.index(_build.flags(target)[0]) :]
        commands.append(["clang-tidy", "--quiet", unit, "--", *flags])
    sound = all(subprocess.run(each, check=False).returncode == 0 for each in commands)
    unknown = "" if target.release <= _install.NEWEST else ", but install() does not know it yet"
    verdict = "compiles" + unknown if sound else "FAILED"
    print(f"PyTorch {target.identity} with {target.vendor.name}: {verdict}", flush=True)
    return sound


def compiles_for_rocm(target: _build.Target) -> bool:
    """With the headers of HIP that Triton has. CUDA's are left out, so that any use fails."""
    triton = target.folder.parent / "triton"
    if not triton.exists():
        unpack(["triton"], triton.parent)
    hip = _build.ROCM.version_in(triton / "backends/amd/include") or 0
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "triton").symlink_to(triton)
        headers = Path(shutil.copytree(target.folder / "include", f"{scratch}/torch/include"))
        translate = [sys.executable, "-c", TRANSLATE, str(headers)]
        subprocess.run(
            translate, cwd=target.folder / "utils", stdout=subprocess.DEVNULL, check=True
        )
        shutil.rmtree(headers / "c10/cuda")
        return compiles(
            replace(target, folder=headers.parent, vendor=_build.ROCM, runtime=hip), False
        )


def build_program(target: _build.Target, programs: Path) -> None:
    """With the libraries that it needs, so that its folder can be carried to a GPU."""
    folder = programs / target.identity
    folder.mkdir(parents=True, exist_ok=True)
    runtime = target.folder.parent.glob("nvidia/*/lib/libcudart.so*")
    needed = [*target.folder.glob("lib/libc10*.so"), *runtime, moorage.library_path()]
    libraries = [str(shutil.copy(each, folder)) for each in needed]
    sources = [
        each for each in _build.sources() if each.stem not in ("entry", "host_allocator", "tags")
    ]
    glue = [each for each in sources if each.parent.name == "glue"]
    unit = one_unit(folder / "unit.cpp", [*glue, ROOT / "tests/torch/c10_user.cpp"])
    core = [str(each) for each in sources if each not in glue]
    options = [
        "-O1",
        f"-I{_build.FOLDER}",
        "-Wl,--disable-new-dtags,-rpath,$ORIGIN",
        "-o",
        str(folder / "c10_user"),
    ]
    subprocess.run([*_build.compile_command(target), unit, *core, *libraries, *options], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="*", help="such as 2.13.0")
    parser.add_argument(
        "--programs",
        type=Path,
        metavar="FOLDER",
        help="build tests/torch/c10_user.cpp there for each",
    )
    arguments = parser.parse_args()
    versions = arguments.versions or ["{}.{}.0".format(*_install.OLDEST), newest()]

    def check(version: str) -> bool:
        target = fetch(version)
        if arguments.programs:
            build_program(target, arguments.programs)
            return True
        sound = compiles(target, version == versions[0] and bool(shutil.which("clang-tidy")))
        for_rocm = version == versions[-1] and target.release >= _build.ROCM.oldest
        return (not for_rocm or compiles_for_rocm(target)) and sound

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as jobs:
        return 0 if all(list(jobs.map(check, versions))) else 1


if __name__ == "__main__":
    sys.exit(main())
