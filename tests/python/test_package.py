"""What the package carries beside its Python code."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import moorage


def test_the_library_is_loaded_once() -> None:
    ctypes.CDLL(str(moorage.library_path()))
    ctypes.CDLL("libmoorage.so.0")
    maps = Path("/proc/self/maps").read_text().splitlines()
    files = {line.split(maxsplit=5)[-1] for line in maps if "libmoorage.so" in line}
    assert files == {str(moorage.library_path().resolve())}


def test_the_headers_are_there() -> None:
    assert "moor_alloc" in (moorage.include_path() / "moorage" / "moorage.h").read_text()


def test_the_command_runs() -> None:
    said = subprocess.check_output([sys.executable, "-m", "moorage", "--version"], text=True)
    assert said.startswith("moorage 0.")


def test_the_command_records_a_program(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "moorage"]
    program = "import moorage; moorage.Context('host').pool().alloc(12345).close()"
    trace = str(tmp_path / "run.trace")
    subprocess.check_call([*command, "run", "--trace", trace, "--", sys.executable, "-c", program])
    said = subprocess.check_output([*command, "replay", trace, "--backend", "sim", "--json"])
    figures = json.loads(said)
    assert (figures["events"], figures["peak_live_bytes"]) == (2, 12345)
