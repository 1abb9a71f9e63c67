"""Finding the peers' packages. Each function gives CMake definitions or raises BenchError."""

import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

from harness.build import ROOT
from harness.process import BenchError

# Pinned because RMM's C++ interface changes from release to release.
RMM_REQUIREMENT = "librmm-cu13==25.10.0"
RMM_FOLDER = ROOT / ".deps" / "rmm"


def pytorch() -> dict[str, str]:
    # Importing torch would take seconds.
    try:
        package = importlib.metadata.distribution("torch")
    except importlib.metadata.PackageNotFoundError:
        raise BenchError(f"{sys.executable} has no torch package") from None
    folder = Path(str(package.locate_file("torch")))
    if not (folder / "lib" / "libc10_cuda.so").exists():
        raise BenchError(f"torch {package.version} was built without CUDA")
    return {"MOORAGE_BENCH_TORCH": str(folder), "MOORAGE_BENCH_TORCH_VERSION": package.version}


def rmm() -> dict[str, str]:
    if not RMM_FOLDER.exists():
        _install_rmm()
    return {"MOORAGE_BENCH_RMM": str(RMM_FOLDER)}


def _install_rmm() -> None:
    print(f"Installing {RMM_REQUIREMENT} in {RMM_FOLDER}", flush=True)
    # Renamed when whole, so that an interrupted install is not taken for a finished one.
    partial = RMM_FOLDER.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
    pip += ["--retries=0", "--timeout=10", "--only-binary=:all:", f"--target={partial}"]
    done = subprocess.run([*pip, RMM_REQUIREMENT], capture_output=True, text=True, check=False)
    if done.returncode:
        last_words = done.stderr.strip().splitlines()[-1:]
        raise BenchError(": ".join([f"cannot install {RMM_REQUIREMENT}", *last_words]))
    partial.rename(RMM_FOLDER)
