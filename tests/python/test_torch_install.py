"""Building and installing the PyTorch adapter, with stand-ins for PyTorch and the compiler."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import moorage.__main__
import moorage.torch
import pytest

SITE = Path(moorage.torch.__file__).parent / "site"
INSTALL = "import moorage.torch; moorage.torch.install(); moorage.torch.install()"
NEW_GROUP = "import torch; torch.distributed.distributed_c10d._new_process_group_helper(1)"

TORCH = """
import os
import signal
from types import SimpleNamespace as Names

__version__ = os.environ.get("VERSION", "2.11.0+cu130")
version = Names(cuda=os.environ.get("CUDA", "13.0"), git_version="")
at_start = []
cuda = Names(is_initialized=lambda: "STARTED" in os.environ, _lazy_call=at_start.append)
_C = Names(_accelerator_setAllocatorSettings=lambda text: print("set", flush=True))
distributed = Names(
    is_available=lambda: True,
    is_initialized=lambda: False,
    distributed_c10d=Names(_new_process_group_helper=lambda group: print(group, flush=True)),
)

def compiled_with_cxx11_abi():
    return True
"""

ADAPTER = """
#include <stdio.h>
static const char *say(const char *what) { puts(what); fflush(stdout); return NULL; }
const char *moorage_torch_install(void) { return say("installed"); }
const char *moorage_torch_forbid_waits(void) { return say("no waits"); }
const char *moorage_torch_set_tag(const char *tag) { return say(tag ? tag : "no tag"); }
"""

# It links in two steps, so that a process that took a half-written file would fail.
COMPILER = """
for output; do :; done
case $output in *.so)
    echo >> links; echo half > "$output"; sleep 0.2; cc -shared -fPIC adapter.c -o "$output"
esac
"""


@pytest.fixture
def start(tmp_path):
    files = {
        "torch/__init__.py": TORCH,
        "nvidia/cu13/include/cuda_runtime.h": "",
        "nvidia/cu13/include/crt/host_config.h": "",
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


def said(process):
    return process.communicate(timeout=120)[0].splitlines()


def test_ranks_that_start_at_once_build_once(start, tmp_path):
    ranks = [start(INSTALL) for _ in range(6)]
    assert [said(rank) for rank in ranks] == [["installed"]] * 6
    assert (tmp_path / "links").read_text() == "\n"
    assert said(start(INSTALL, VERSION="2.12.1")) == ["installed"]
    assert (tmp_path / "links").read_text() == "\n\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"VERSION": "2.10.0"}, "PyTorch 2.10.0 is unknown"),
        ({"VERSION": "3.0.0a0"}, "PyTorch 3.0.0a0 is unknown"),
        ({"CUDA": ""}, "without CUDA"),
        ({"STARTED": "1"}, "too late"),
        ({"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": "1"}, "ALLOCATOR_HOOK is not supported"),
        ({"CXX": "./no-such-compiler"}, "needs a C++ compiler"),
        ({"CXX": "false"}, "this failed: false"),
        ({"MOORAGE_CACHE_DIR": "adapter.c/cache"}, "set MOORAGE_CACHE_DIR"),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(start, tmp_path, settings, words):
    lines = said(start(INSTALL, **settings))
    assert any("InstallError" in line and words in line for line in lines)
    assert "installed" not in lines and not list(tmp_path.glob("cache/*.so"))


def test_settings_with_no_effect_are_named(start):
    settings = "expandable_segments:True,per_process_memory_fraction:0.5"
    lines = said(start(INSTALL, PYTORCH_ALLOC_CONF=settings))
    assert lines[0].endswith("no effect under Moorage: expandable_segments")


def test_settings_that_come_late_are_named_once(start):
    program = f"""{INSTALL}
import os, torch
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
for call in torch.at_start:
    call()
torch._C._accelerator_setAllocatorSettings("expandable_segments:False,max_split_size_mb:64")
"""
    lines = said(start(program))
    named = [line.split("Moorage: ")[1] for line in lines if "UserWarning" in line]
    assert named == ["expandable_segments", "max_split_size_mb"] and lines[-1] == "set"


def test_a_late_hook_of_nccl_stops_the_process_group(start):
    hook = "import os; os.environ['TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK'] = '1'"
    lines = said(start(f"{INSTALL}; {hook}; {NEW_GROUP}", MOORAGE_SLACK="1GiB"))
    assert "ALLOCATOR_HOOK is not supported" in lines[-1] and "1" not in lines


def test_a_user_with_no_home_is_told_what_to_set(start):
    program = f"import pwd; pwd.getpwuid = {{}}.__getitem__; {INSTALL}"
    last = said(start(program, MOORAGE_CACHE_DIR=""))[-1]
    assert "InstallError" in last and "set MOORAGE_CACHE_DIR" in last


def test_a_process_group_forbids_waits_unless_the_slack_is_set(start):
    program = f"{INSTALL}; {NEW_GROUP}"
    assert said(start(program)) == ["installed", "no waits", "1"]
    assert said(start(INSTALL, WORLD_SIZE="2")) == ["installed", "no waits"]
    assert said(start(program, MOORAGE_SLACK="1GiB")) == ["installed", "1"]


def test_tags_nest(start):
    program = f"{INSTALL}\nwith moorage.torch.tag('a'), moorage.torch.tag('b'): pass"
    assert said(start(program)) == ["installed", "a", "b", "a", "no tag"]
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


def test_moorage_run_puts_that_folder_first(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["moorage", "run", "--", "python"])
    monkeypatch.setenv("PYTHONPATH", "own")
    monkeypatch.setattr(os, "execv", lambda *_: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    moorage.__main__.main()
    assert os.environ["PYTHONPATH"].split(os.pathsep) == [str(SITE), "own"]
