"""Compiling the adapter against the PyTorch at hand, once for all processes."""

import contextlib
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .._paths import include_path, library_path

FOLDER = Path(__file__).absolute().parent

# A compiler needs about 500 MiB for a file that includes PyTorch's headers.
MOST_JOBS = 8

# The compiler searches it anyway, and naming it breaks the C++ library's headers.
_SYSTEM_HEADERS = Path("/usr/include")


class InstallError(RuntimeError):
    """Moorage cannot take PyTorch's memory over. Nothing has been changed."""


@dataclass(frozen=True)
class Target:
    """One build of PyTorch."""

    folder: Path
    release: tuple[int, int]
    cuda: int  # its major version
    identity: str
    new_abi: bool = True


def sources() -> list[Path]:
    # The slow ones first.
    return [*sorted(FOLDER.glob("glue/*.cpp")), *sorted(FOLDER.glob("core/*.cpp"))]


def flags(target: Target) -> list[str]:
    return [
        "-std=c++17" if target.release < (2, 12) else "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={target.new_abi:d}",
        *("-O2", "-DNDEBUG", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-pthread"),
    ]


def _cuda_of(place: Path) -> int | None:
    """The major version of the runtime's headers in that folder, if it has them."""
    with contextlib.suppress(OSError):
        text = (place / "cuda_runtime_api.h").read_text(errors="replace")
        if match := re.search(r"#\s*define\s+CUDART_VERSION\s+(\d+)", text):
            return int(match[1]) // 1000
    return None


def _cuda_headers(target: Target) -> list[Path]:
    """Another major version's would name functions that PyTorch's runtime lacks. PyTorch's wheels
    bring the runtime's headers but not their crt folder, which Triton has."""
    packages = target.folder.parent
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = sorted(packages.glob("nvidia/*/include"), reverse=True)
    places += [Path(home, "include") for home in homes if home]
    if nvcc := shutil.which("nvcc"):
        places.append(Path(nvcc).resolve().parent.parent / "include")
    places += [Path("/usr/local/cuda/include"), _SYSTEM_HEADERS]
    places.append(packages / "triton/backends/nvidia/include")
    runtime = [place for place in places if _cuda_of(place) == target.cuda][:1]
    crt = [place for place in runtime + places if (place / "crt/host_config.h").exists()][:1]
    if not runtime or not crt:
        raise InstallError(
            f"the headers of CUDA {target.cuda} are missing; set CUDA_HOME to such a toolkit"
        )
    return [place for place in dict.fromkeys(runtime + crt) if place != _SYSTEM_HEADERS]


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def compile_command(target: Target) -> list[str]:
    command = [*_compiler(), *flags(target), f"-I{include_path()}"]
    for folder in (target.folder / "include", *_cuda_headers(target)):
        command += ["-isystem", str(folder)]
    return command


def _run(command: list[str]) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as failure:
        raise InstallError(f"the adapter needs a C++ compiler (set CXX): {failure}") from None
    if done.returncode != 0:
        raise InstallError(f"this failed: {shlex.join(command)}\n{done.stderr[:4000]}")


def _build(target: Target, scratch: Path) -> Path:
    command = compile_command(target)
    objects = {each: str(scratch / f"{each.parent.name}-{each.stem}.o") for each in sources()}
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_JOBS)) as jobs:
        list(jobs.map(_run, [[*command, "-c", str(each), "-o", objects[each]] for each in objects]))
    # No search path is recorded: all of these are loaded by the time that the adapter is.
    libraries = [target.folder / f"lib/lib{name}.so" for name in ("c10_cuda", "c10", "torch_cpu")]
    linked = [*objects.values(), *map(str, libraries), str(library_path())]
    built = scratch / "adapter.so"
    _run([*_compiler(), "-shared", "-pthread", *linked, "-o", str(built)])
    return built


def _cache_folder() -> Path:
    if chosen := os.environ.get("MOORAGE_CACHE_DIR"):
        return Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "moorage")
    except RuntimeError:
        # As in a container that runs under a user id of its own.
        raise FileNotFoundError("this user has no home folder") from None


def _name(target: Target) -> str:
    """All that the result depends on. Machines may share a home folder, hence the C library."""
    facts = [target.identity, platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"), flags(target)]
    digest = hashlib.sha256(repr(facts).encode())
    headers = [*sorted(FOLDER.glob("*/*.h")), *sorted(include_path().glob("moorage/*.h"))]
    for file in (*sources(), *headers):
        digest.update(file.read_bytes())
    return "torch-{}.{}-{}".format(*target.release, digest.hexdigest()[:24])


@contextlib.contextmanager
def _turn(lock: Path) -> Iterator[None]:
    """The lock only saves work, and goes with a process that dies. Some file systems have none."""
    with lock.open("a") as file:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def adapter(target: Target) -> Path:
    """The adapter's library, built if need be. It appears under its name only when whole."""
    try:
        library = _cache_folder() / f"{_name(target)}.so"
        if not library.exists():
            library.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _turn(library.with_suffix(".lock")):
                if not library.exists():
                    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                        _build(target, Path(scratch)).replace(library)
    except OSError as failure:
        raise InstallError(f"cannot keep the adapter (set MOORAGE_CACHE_DIR): {failure}") from None
    return library
