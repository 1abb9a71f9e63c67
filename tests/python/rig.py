"""The stand-in for the CUDA driver, with the device model behind it."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import moorage

MIB = 1 << 20
SANITIZED = "san.so" in os.getenv("LD_PRELOAD", "")
PROCESSES = 10 if SANITIZED else 200
BUILD = Path(os.getenv("MOORAGE_TEST_BUILD") or Path(moorage.__file__).absolute().parents[2])

model = ctypes.CDLL(str(BUILD / "tests/python/libpython_rig.so"))
model.rig_verdict.restype = c_char_p
model.rig_stream_create.restype = c_void_p
model.rig_stream_destroy.argtypes = [c_void_p]
for counter in model.rig_driver_calls, model.rig_held, model.rig_registered:
    counter.restype = c_size_t
model.rig_may_use.argtypes = [c_int, c_size_t]
for kernel in model.rig_write, model.rig_check:
    kernel.argtypes = [c_int, c_void_p, c_size_t, c_size_t, c_int]
# Loaded first, it is what the name libcuda.so.1 means in this process.
assert model.rig_start(bytes(BUILD / "tests/backend/cuda_stand_in/libcuda.so.1")) == 0


def verdict() -> str:
    """Lets all work finish, and gives the first race or other violation since the last call."""
    return model.rig_verdict().decode()


def write(stream: int, address: int, size: int, tag: int, device: int = 0) -> None:
    assert model.rig_write(device, stream, address, size, tag) == 0


def check(stream: int, address: int, size: int, tag: int, device: int = 0) -> None:
    assert model.rig_check(device, stream, address, size, tag) == 0


@contextlib.contextmanager
def current_device(device: int) -> Iterator[None]:
    """Chooses the thread's device, as an application would."""
    driver, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    try:
        yield
    finally:
        assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
        assert driver.cuDevicePrimaryCtxRelease_v2(device) == 0


def native(stream) -> int:
    return stream.__cuda_stream__()[1]


def held_by(name: str, kind: str = "device") -> int:
    uses = moorage.default_context().clients()
    return sum(use.size for use in uses if (use.name, use.kind) == (name, kind))


class ForeignStream:
    """Like a framework's stream: destroyed with the object, after which its handle is reused."""

    def __init__(self) -> None:
        self.ptr = model.rig_stream_create()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr

    def __del__(self) -> None:
        model.rig_stream_destroy(self.ptr)


def run(program: str, *arguments: str) -> str:
    """The output of a new interpreter, which must end with status 0 and an empty stderr."""
    path = os.pathsep.join([str(Path(__file__).parent), os.getenv("PYTHONPATH", "")])
    # Python 3.12 warns of any fork beside threads, which some tests do on purpose.
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", textwrap.dedent(program)]
    with subprocess.Popen(
        [*command, *arguments],
        env={**os.environ, "PYTHONPATH": path.rstrip(os.pathsep)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            said, complaint = process.communicate(timeout=240)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)  # its children too
            raise
    assert (process.returncode, complaint) == (0, ""), complaint
    return said
