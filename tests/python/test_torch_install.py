"""Building and installing the PyTorch adapter, with stand-ins for PyTorch and the compiler."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import moorage.torch
import pytest

SITE = Path(moorage.torch.__file__).parent / "site"
INSTALL = "import moorage.torch; moorage.torch.install(); moorage.torch.install()"
COMPILING = "moorage: compiling the adapter, once for this PyTorch"

TORCH = """
import os
import signal
from types import SimpleNamespace as Names
from unittest.mock import Mock

__version__ = os.environ.get("VERSION", "2.11.0+cu130")
version = Names(cuda=os.environ.get("CUDA", "13.0"), hip=os.environ.get("HIP"), git_version="")
at_start = []
cuda = Names(is_initialized=lambda: "STARTED" in os.environ, _lazy_call=at_start.append)
cuda.CUDAGraph, ops, library = Mock(), Mock(), Mock()
_C = Names(
    _accelerator_setAllocatorSettings=lambda text: print("set", flush=True),
    _cuda_init=lambda: print(os.environ.get("MOORAGE_POLICY"), flush=True),
)

def compiled_with_cxx11_abi():
    return True
"""

ADAPTER = """
#include <stdio.h>
static const char *say(const char *what) { puts(what); fflush(stdout); return NULL; }
const char *moorage_torch_install(void) { return say("installed"); }
static const char *tags[9];
static _Thread_local long scopes[9], depth;
const char *moorage_torch_open_scope(long scope, char *tag) { tags[scope] = tag; return NULL; }
const char *moorage_torch_close_scope(long scope) { return tags[scope] = NULL; }
const char *moorage_torch_set_scopes(const long *given, long count) {
    for (depth = 0; depth < count; depth++) scopes[depth] = given[depth];
    return NULL;
}
void allocate(void) {
    long at = depth;
    while (at > 0 && !tags[scopes[at - 1]]) at--;
    say(at > 0 ? tags[scopes[at - 1]] : "none");
}
"""

# It links in two steps, so that a process that took a half-written file would fail.
COMPILER = """
for output; do :; done
case $output in *glue-entry.o) echo "$@" > command;; *.so)
    echo "$@" > link
    echo >> links; echo half > "$output"; sleep 0.2; cc -shared -fPIC adapter.c -o "$output"
esac
"""


@pytest.fixture
def start(tmp_path):
    files = {
        "torch/__init__.py": TORCH,
        "nvidia/cu13/include/cuda_runtime_api.h": "#define CUDART_VERSION  13000",
        "nvidia/cuda_runtime/include/cuda_runtime_api.h": "#define CUDART_VERSION 12080",
        "nvidia/cuda_nvcc/include/crt/host_config.h": "",
        "nvidia/cu13/include/crt/host_config.h": "",
        "triton/backends/amd/include/hip/hip_version.h": "#define HIP_VERSION_MAJOR 42",
        "triton/backends/amd/include/hip/hip_runtime_api.h": "",
        "adapter.c": ADAPTER,
        "compiler.sh": COMPILER,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def start(program, path=(SITE.parents[2],), **settings):
        script = tmp_path / f"program{abs(hash(program))}.py"
        if not script.exists():
            script.write_text(program)
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "CXX": "sh compiler.sh",
            "MOORAGE_CACHE_DIR": str(tmp_path / "cache"),
        }
        return subprocess.Popen(
            [sys.executable, script],
            cwd=tmp_path,
            env=environment | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def all_said(process):
    return process.communicate(timeout=120)[0].splitlines()


def said(process):
    return [line for line in all_said(process) if line != COMPILING]


def test_a_build_is_announced_in_a_log_too(start):
    assert all_said(start("import torch", path=(SITE,))) == [COMPILING, "installed"]
    assert all_said(start("import torch", path=(SITE,))) == ["installed"]


@pytest.mark.parametrize("spoil", ["sys.stderr = None", "sys.stderr.close()"])
def test_a_build_needs_no_standard_error(start, spoil):
    assert all_said(start(f"import sys; {spoil}; {INSTALL}")) == ["installed"]


def test_ranks_that_start_at_once_build_once(start, tmp_path):
    ranks = [start(INSTALL) for _ in range(6)]
    assert sorted(map(all_said, ranks)) == [["installed"]] * 5 + [[COMPILING, "installed"]]
    assert (tmp_path / "links").read_text() == "\n"
    assert said(start(INSTALL, VERSION="2.12.1")) == ["installed"]
    assert (tmp_path / "links").read_text() == "\n\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"VERSION": "2.9.1"}, "PyTorch 2.9.1 is unknown"),
        ({"VERSION": "2.10.0", "HIP": "7.1"}, "knows 2.11 to"),
        ({"HIP": "99.1"}, "headers of HIP 99 are missing; set ROCM_HOME"),
        ({"VERSION": "3.0.0a0"}, "PyTorch 3.0.0a0 is unknown"),
        ({"CUDA": ""}, "without CUDA"),
        ({"STARTED": "1"}, "too late"),
        ({"CUDA": "99.1"}, "headers of CUDA 99 are missing"),
        ({"CXX": "./no-such-compiler"}, "needs a C++ compiler"),
        ({"CXX": "false"}, "this failed: false"),
        ({"MOORAGE_CACHE_DIR": "adapter.c/cache"}, "set MOORAGE_CACHE_DIR"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(start, tmp_path, settings, words):
    lines = said(start(INSTALL, **settings))
    assert any("InstallError" in line and words in line for line in lines)
    assert "installed" not in lines and not list(tmp_path.glob("cache/*.so"))


@pytest.mark.parametrize(
    ("cuda", "folders"), [("13.0", ["cu13"]), ("12.8", ["cuda_runtime", "cuda_nvcc"])]
)
def test_the_headers_are_those_of_pytorchs_cuda(start, tmp_path, cuda, folders):
    assert said(start(INSTALL, CUDA=cuda)) == ["installed"]
    assert re.findall(r"nvidia/(\w+)/include", (tmp_path / "command").read_text()) == folders


def test_on_rocm_it_takes_hips_headers_and_library(start, tmp_path):
    assert said(start(INSTALL, CUDA="", HIP="42.1.2-abc")) == ["installed"]
    command = (tmp_path / "command").read_text()
    assert "-DUSE_ROCM" in command and "backends/amd/include" in command and "nvidia" not in command
    assert "libc10_hip.so" in (tmp_path / "link").read_text()


def test_built_ahead_of_time_it_needs_no_compiler_and_no_cache(start, tmp_path):
    shutil.copytree(SITE.parents[1], tmp_path / "image/moorage")
    image = {"path": (tmp_path / "image",), "MOORAGE_CACHE_DIR": ""}
    build = "import runpy, sys; sys.argv[1:] = ['build']\n"
    build += "runpy.run_module('moorage.torch', None, '__main__')"
    failed = start(build, **image, CXX="false")
    assert said(failed)[0].startswith("moorage: this failed") and failed.returncode == 1
    (library,) = said(start(build, **image))
    assert Path(library).parent == tmp_path / "image/moorage/lib"
    assert said(start(INSTALL, **image, CXX="false", HOME="/nonexistent")) == ["installed"]


def test_nccl_registers_no_captured_buffer_unless_asked(start):
    program = f"{INSTALL}; import os; print(os.environ['NCCL_GRAPH_REGISTER'])"
    assert said(start(program)) == ["installed", "0"]
    assert said(start(program, NCCL_GRAPH_REGISTER="1")) == ["installed", "1"]


@pytest.mark.parametrize(
    ("settings", "policy"),
    [
        ({}, "None"),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:True"}, "None"),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:False"}, "segmented"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "backend:native, expandable_segments: False"}, "segmented"),
        ({"MOONCAKE_PROTOCOL": "EFA"}, "segmented"),
        ({"MOONCAKE_PROTOCOL": "efa", "MOORAGE_POLICY": "paged"}, "paged"),
    ],
)
def test_a_program_that_needs_plain_memory_gets_it(start, settings, policy):
    early = f"{INSTALL}; import os; print(os.environ.get('MOORAGE_POLICY'))"
    assert said(start(early, **settings)) == ["installed", policy]
    late = f"{INSTALL}; import os, torch; os.environ.update({settings}); torch._C._cuda_init()"
    assert said(start(late)) == ["installed", policy]


def test_settings_with_no_effect_are_named(start):
    settings = "expandable_segments:True,max_split_size_mb:64,per_process_memory_fraction:0.5"
    lines = said(start(INSTALL, PYTORCH_ALLOC_CONF=settings))
    assert lines[0].endswith("no effect under Moorage: max_split_size_mb")


def test_settings_that_come_late_are_named_once(start):
    program = f"""{INSTALL}
import os, torch
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64"
for call in torch.at_start:
    call()
torch._C._accelerator_setAllocatorSettings("expandable_segments:False,max_split_size_mb:64")
"""
    lines = said(start(program))
    named = [line.split("Moorage: ")[1] for line in lines if "UserWarning" in line]
    assert named == ["max_split_size_mb", "expandable_segments"] and lines[-1] == "set"


def test_a_user_with_no_home_is_told_what_to_set(start):
    program = f"import pwd; pwd.getpwuid = {{}}.__getitem__; {INSTALL}"
    last = said(start(program, MOORAGE_CACHE_DIR=""))[-1]
    assert "InstallError" in last and "set MOORAGE_CACHE_DIR" in last


def test_tags_nest_and_follow_the_work_to_other_threads(start):
    program = f"""{INSTALL}
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread
allocate, tag = moorage.torch._install._adapter.allocate, moorage.torch.tag
def waiting(work):
    go = Event()
    thread = Thread(target=lambda: go.wait() and work())
    thread.start()
    return lambda: (go.set(), thread.join())
older, newer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
older.submit(int).result()
stranger = waiting(lambda: (allocate(), newer.submit(allocate).result()))
with tag("a"):
    with tag("b"):
        allocate()
        waiting(lambda: waiting(allocate)())()
        late, later = waiting(allocate), waiting(allocate)
    late()
    older.submit(allocate).result()
    newer.submit(allocate).result()
    stranger()
later()
allocate()
"""
    assert said(start(program)) == ["installed", *"bbaaa", *4 * ["none"]]
    with pytest.raises(RuntimeError, match="install"), moorage.torch.tag("early"):
        pass


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_children_install_before_they_unpickle_their_arguments(start, method):
    program = f"""
import multiprocessing
class Tensor:
    def __reduce__(self):
        return print, ("opened",)
if __name__ == "__main__":
    {INSTALL}
    child = multiprocessing.get_context({method!r}).Process(target=id, args=(Tensor(),))
    child.start()
    child.join()
"""
    assert said(start(program)) == ["installed", "installed", "opened"]


def test_one_folder_on_the_path_is_enough(start, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('own', flush=True)")
    program = """
import importlib.util, subprocess, sys
assert importlib.util.find_spec("torch") and "moorage" not in sys.modules
import torch
subprocess.run([sys.executable, "-c", "import torch"])
"""
    lines = said(start(program, path=(SITE, tmp_path / "own", SITE)))
    assert lines == ["own", "installed", "own", "installed"]
    assert said(start(INSTALL, path=(SITE, SITE.parents[2]))) == ["installed"]


def test_a_program_that_did_not_ask_goes_on_without(start):
    lines = said(start("import torch; print('on')", path=(SITE,), VERSION="2.4.0"))
    assert lines[0].startswith("moorage: PyTorch keeps its own allocator: PyTorch 2.4.0")
    assert lines[1:] == ["on"]


def test_a_module_that_only_bears_its_name_is_left_alone(start, tmp_path):
    (tmp_path / "torch/__init__.py").write_text("")
    program = "import pickle, torch; pickle.dumps(torch.__spec__); print('on')"
    assert said(start(program, path=(SITE,), MOORAGE_STRICT="1")) == ["on"]


def test_a_strict_program_does_not(start):
    process = start("import torch; print('on')", path=(SITE,), VERSION="2.4.0", MOORAGE_STRICT="1")
    (line,) = said(process)
    assert "keeps its own allocator" in line and process.returncode == os.EX_UNAVAILABLE


SAFETENSORS = """
from types import SimpleNamespace as Names
def load_file(filename, device="cpu", *, backend="mmap"):
    print("read", filename, device, backend)
    return {"weight": Names(to=print)}
"""


@pytest.mark.parametrize(
    ("preloaded", "arguments", "calls"),
    [
        (True, "'cuda'", ["read f cpu mmap", "cuda:0"]),
        (True, "device='cuda:3'", ["read f cpu mmap", "cuda:3"]),
        (True, "2", ["read f cpu mmap", "cuda:2"]),
        (True, "", ["read f cpu mmap"]),
        (True, "'cuda:x'", ["read f cuda:x mmap"]),
        (True, "'cuda', backend='pread'", ["read f cuda pread"]),
        (False, "'cuda'", ["read f cuda mmap"]),
    ],
)
def test_the_preload_gets_the_copies_of_safetensors(start, tmp_path, preloaded, arguments, calls):
    (tmp_path / "safetensors").mkdir()
    (tmp_path / "safetensors/__init__.py").touch()
    (tmp_path / "safetensors/torch.py").write_text(SAFETENSORS)
    preload = str(SITE.parents[3] / "libmoorage-preload.so") if preloaded else ""
    program = f"from safetensors.torch import load_file; load_file('f', {arguments})"
    assert said(start(program, path=(SITE,), LD_PRELOAD=preload)) == calls


def test_moorage_run_puts_that_folder_first():
    shown = subprocess.check_output(
        [sys.executable, "-m", "moorage", "run", "--", "printenv", "PYTHONPATH"], text=True
    )
    first, rest = shown.strip().split(os.pathsep, 1)
    assert Path(first) == SITE.parents[1].resolve() / "torch/site"
    assert rest == os.environ["PYTHONPATH"]
