"""LMCache's pinned pools on the stand-in. Its own allocators are tested where it is installed."""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import moorage.lmcache
import moorage.torch
import pytest
import rig
from rig import MIB

SIZE = 4 * MIB + 100
NAME = f"/moorage-test-{os.getpid()}"
FILE = Path(f"/dev/shm{NAME}")
HUGE_PAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
NAMES = [f"{verb}_{kind}_ptr" for kind in moorage.lmcache._KINDS for verb in ("alloc", "free")]
PACKAGE = f"""
import types
calls = []
device_ops = types.SimpleNamespace(**dict.fromkeys({NAMES}, lambda *given: calls.append(given)))
"""


def has_huge_pages():
    return HUGE_PAGES.exists() and int(HUGE_PAGES.read_text()) >= 3


@pytest.fixture
def ops(monkeypatch):
    package = SimpleNamespace()
    exec(PACKAGE, vars(package))
    monkeypatch.setitem(sys.modules, "lmcache", package)
    monkeypatch.setattr(moorage.lmcache, "_installed", False)
    moorage.lmcache.install()
    moorage.lmcache.install()
    before = rig.model.rig_registered()
    yield package.device_ops
    assert rig.model.rig_registered() == before and not FILE.exists()


@pytest.mark.parametrize(
    ("kind", "option", "to_free"),
    [
        ("pinned", 0, ()),
        ("pinned_numa", 0, (SIZE,)),
        ("hugepage_pinned", 0, (SIZE,)),
        ("hugepage_pinned_numa", 0, (SIZE,)),
        ("shm_pinned", NAME, (SIZE, NAME)),
    ],
)
def test_each_kind_of_pool_is_ours(ops, kind, option, to_free):
    alloc, free = getattr(ops, f"alloc_{kind}_ptr"), getattr(ops, f"free_{kind}_ptr")
    if "huge" in kind and not has_huge_pages():
        with pytest.raises(RuntimeError, match="huge"):
            alloc(SIZE, option)
        return
    address = alloc(SIZE, option)
    assert address % 4096 == 0 and rig.held_by("lmcache", "pinned") == SIZE
    assert moorage.default_context().lookup(address, SIZE).kind == "pinned"
    ctypes.memmove(address + SIZE - 4, b"last", 4)
    if kind == "shm_pinned":
        assert FILE.read_bytes()[:SIZE] == bytes(SIZE - 4) + b"last"
    free(address, *to_free)
    assert rig.held_by("lmcache", "pinned") == 0 and sys.modules["lmcache"].calls == []


def test_what_it_pinned_itself_is_its_own_to_free(ops):
    ops.free_pinned_numa_ptr(4096, 10)
    assert sys.modules["lmcache"].calls == [(4096, 10)]


def test_a_failure_is_a_runtime_error_and_leaves_nothing(ops):
    for call, size, option in [
        (ops.alloc_pinned_numa_ptr, SIZE, 1000),
        (ops.alloc_shm_pinned_ptr, SIZE, "/a/b"),
        (ops.alloc_shm_pinned_ptr, 1 << 60, NAME),
    ]:
        with pytest.raises(RuntimeError):
            call(size, option)


def test_an_unknown_release_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "lmcache", SimpleNamespace(__version__="9.9"))
    monkeypatch.delitem(sys.modules, "lmcache.c_ops", raising=False)
    with pytest.raises(moorage.UnsupportedError, match=r"LMCache 9\.9"):
        moorage.lmcache.install()


def test_moorage_run_installs_it_at_the_import(tmp_path, monkeypatch):
    (tmp_path / "lmcache.py").write_text(PACKAGE)
    folders = Path(moorage.torch.__file__).parent / "site", tmp_path, os.getenv("PYTHONPATH", "")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))
    rig.run("""
        import rig, lmcache
        lmcache.device_ops.alloc_pinned_ptr(4096, 0)
        assert rig.held_by("lmcache", "pinned") == 4096
    """)
    monkeypatch.setenv("MOORAGE_BACKEND", "host")
    rig.run("import lmcache; lmcache.device_ops.alloc_pinned_ptr(8, 0); assert lmcache.calls")


@pytest.mark.skipif(not importlib.util.find_spec("lmcache"), reason="LMCache is not installed")
def test_its_own_allocators(monkeypatch):
    monkeypatch.setenv("LMCACHE_LOG_LEVEL", "CRITICAL")
    monkeypatch.setenv("PYTHONWARNINGS", "ignore")
    rig.run(f"""
        import torch
        # PyTorch is not to take the stand-in for a card.
        torch.cuda.is_available = lambda: False
        import rig, moorage.lmcache
        from lmcache.v1.memory_allocators.mixed_memory_allocator import MixedMemoryAllocator
        from lmcache.v1.memory_allocators.pin_memory_allocator import PinMemoryAllocator
        from lmcache.v1.system_detection import NUMAMapping

        moorage.lmcache.install()
        context, numa = moorage.default_context(), dict(numa_mapping=NUMAMapping({{0: 0}}))
        kinds = [{{}}, numa, dict(shm_name={NAME!r})]
        if {has_huge_pages()}:
            kinds += dict(use_hugepages=True), dict(use_hugepages=True, **numa)
        cases = [(PinMemoryAllocator, {{}}), *((MixedMemoryAllocator, each) for each in kinds)]
        for allocator_class, options in cases:
            allocator = allocator_class(4 << 20, **options)
            assert rig.held_by("lmcache", "pinned") == 4 << 20
            first, second = (allocator.allocate(torch.Size([2, 99]), torch.int32) for _ in "12")
            with context.pool().alloc(first.tensor.nbytes) as device:
                context.copy(device, first.tensor.fill_(7))
                context.copy(second.tensor, device)
            assert (second.tensor == 7).all() and allocator.memcheck()
            first.ref_count_down(), second.ref_count_down()
            allocator.close()
            assert rig.held_by("lmcache", "pinned") == 0
        assert rig.verdict() == ""
    """)
