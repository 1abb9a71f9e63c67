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
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .._paths import PACKAGE, include_path, library_path

FOLDER = Path(__file__).absolute().parent

# A compiler needs about 500 MiB for a file that includes PyTorch's headers.
MOST_JOBS = 8

# The compiler searches it anyway, and naming it breaks the C++ library's headers.
_SYSTEM_HEADERS = Path("/usr/include")


class InstallError(RuntimeError):
    """Moorage cannot take PyTorch's memory over. Nothing has been changed."""


@dataclass(frozen=True)
class Vendor:
    """What building differs in. glue/vendor.h has the rest."""

    name: str
    oldest: tuple[int, int]  # release of PyTorch
    library: str
    defines: tuple[str, ...]
    variables: tuple[str, ...]  # that name a toolkit
    compiler: str
    home: str
    in_wheels: str  # folders of headers beside PyTorch
    in_triton: str
    version_header: str
    version_pattern: str
    also_needed: str  # a header that may be in another folder

    def version_in(self, place: Path) -> int | None:
        """The major version of the runtime's headers in that folder, if it has them."""
        with contextlib.suppress(OSError):
            text = (place / self.version_header).read_text(errors="replace")
            if match := re.search(rf"#\s*define\s+{self.version_pattern}", text):
                return int(match[1])
        return None


CUDA = Vendor(
    name="CUDA",
    oldest=(2, 10),
    library="c10_cuda",
    defines=(),
    variables=("CUDA_HOME", "CUDA_PATH"),
    compiler="nvcc",
    home="/usr/local/cuda",
    in_wheels="nvidia/*/include",
    in_triton="nvidia",
    version_header="cuda_runtime_api.h",
    version_pattern=r"CUDART_VERSION\s+(\d+)\d{3}",
    also_needed="crt/host_config.h",
)
ROCM = Vendor(
    name="HIP",
    oldest=(2, 11),  # the first with CUDA's names
    library="c10_hip",
    defines=("-DUSE_ROCM=1", "-D__HIP_PLATFORM_AMD__=1"),
    variables=("ROCM_HOME", "ROCM_PATH"),
    compiler="hipcc",
    home="/opt/rocm",
    in_wheels="_rocm_sdk_*/include",
    in_triton="amd",
    version_header="hip/hip_version.h",
    version_pattern=r"HIP_VERSION_MAJOR\s+(\d+)",
    also_needed="hip/hip_runtime_api.h",
)


@dataclass(frozen=True)
class Target:
    """One build of PyTorch."""

    folder: Path
    release: tuple[int, int]
    runtime: int  # its major version
    identity: str
    new_abi: bool = True
    vendor: Vendor = CUDA


def sources() -> list[Path]:
    # The slow ones first.
    return [*sorted(FOLDER.glob("glue/*.cpp")), *sorted(FOLDER.glob("core/*.cpp"))]


def flags(target: Target) -> list[str]:
    return [
        "-std=c++17" if target.release < (2, 12) else "-std=c++20",
        f"-D_GLIBCXX_USE_CXX11_ABI={target.new_abi:d}",
        *("-O2", "-DNDEBUG", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-pthread"),
        *target.vendor.defines,
    ]


def _runtime_headers(target: Target) -> list[Path]:
    """Another major version's would name functions that PyTorch's runtime lacks. PyTorch's wheels
    bring the headers of CUDA's runtime but not their crt folder, which Triton has."""
    packages, vendor = target.folder.parent, target.vendor
    places = sorted(packages.glob(vendor.in_wheels), reverse=True)
    places += [Path(home, "include") for home in map(os.environ.get, vendor.variables) if home]
    if compiler := shutil.which(vendor.compiler):
        places.append(Path(compiler).resolve().parent.parent / "include")
    places += [Path(vendor.home, "include"), _SYSTEM_HEADERS]
    places.append(packages / "triton/backends" / vendor.in_triton / "include")
    runtime = [place for place in places if vendor.version_in(place) == target.runtime][:1]
    rest = [place for place in runtime + places if (place / vendor.also_needed).exists()][:1]
    if not runtime or not rest:
        raise InstallError(
            f"the headers of {vendor.name} {target.runtime} are missing; "
            f"set {vendor.variables[0]} to such a toolkit"
        )
    return [place for place in dict.fromkeys(runtime + rest) if place != _SYSTEM_HEADERS]


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def compile_command(target: Target) -> list[str]:
    command = [*_compiler(), *flags(target), f"-I{include_path()}"]
    for folder in (target.folder / "include", *_runtime_headers(target)):
        command += ["-isystem", str(folder)]
    return command


def _run(command: list[str]) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as failure:
        raise InstallError(
            f"the adapter needs a C++ compiler (set CXX), or `python -m moorage.torch build` "
            f"where there is one: {failure}"
        ) from None
    if done.returncode != 0:
        raise InstallError(f"this failed: {shlex.join(command)}\n{done.stderr[:4000]}")


def _build(target: Target, scratch: Path) -> Path:
    command = compile_command(target)
    objects = {each: str(scratch / f"{each.parent.name}-{each.stem}.o") for each in sources()}
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_JOBS)) as jobs:
        list(jobs.map(_run, [[*command, "-c", str(each), "-o", objects[each]] for each in objects]))
    # No search path is recorded: all of these are loaded by the time that the adapter is.
    names = target.vendor.library, "c10", "torch_cpu"
    libraries = [target.folder / f"lib/lib{name}.so" for name in names]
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


def _announce() -> None:
    """A silent build looks like a hang. An unusable stderr must not stop it, nor lead to stdout."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write("moorage: compiling the adapter, once for this PyTorch\n")
            sys.stderr.flush()


def adapter(target: Target, ahead: bool = False) -> Path:
    """The adapter's library, built if need be. It appears under its name only when whole.

    One that is built `ahead` of time goes into the package, where every user finds it.
    """
    try:
        library = PACKAGE / "lib" / f"{_name(target)}.so"
        in_package = ahead and not os.environ.get("MOORAGE_CACHE_DIR")
        if not in_package and not library.exists():
            library = _cache_folder() / library.name
        if not library.exists():
            library.parent.mkdir(mode=0o755 if ahead else 0o700, parents=True, exist_ok=True)
            with _turn(library.with_suffix(".lock")):
                if not library.exists():
                    _announce()
                    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                        _build(target, Path(scratch)).replace(library)
    except OSError as failure:
        raise InstallError(f"cannot keep the adapter (set MOORAGE_CACHE_DIR): {failure}") from None
    return library
