"""Naming the hardware and the driver."""

import ctypes
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from harness.build import ROOT
from harness.process import BenchError, output_of


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    system: str
    gpu: str | None
    driver: str | None
    commit: str | None

    def __str__(self) -> str:
        device = f"{self.gpu}, driver {self.driver or 'unknown'}" if self.gpu else "no GPU"
        return f"{device}; {self.cores} cores of {self.cpu}; {self.system}"


def cores() -> int:
    return len(os.sched_getaffinity(0))


def describe() -> Machine:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        cpu=model[1] if model else platform.machine(),
        cores=cores(),
        system=f"{platform.system()} {platform.release()}",
        gpu=_gpu_name(),
        driver=_first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"),
        commit=_first_line("git", "-C", ROOT, "describe", "--always", "--dirty"),
    )


def _gpu_name() -> str | None:
    # The driver, unlike nvidia-smi, knows which device the programs will see as device 0.
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name = ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return None
    return name.value.decode()


def _first_line(*command: object) -> str | None:
    try:
        return output_of(command).partition("\n")[0]
    except BenchError:
        return None
