"""The adapter on CuPy's real classes. What needs CUDA's runtime is answered here."""

import contextlib
import gc
import io
import json
import os
import sys
import threading

import moorage
import pytest
import rig
from rig import MIB, held_by

cupy = pytest.importorskip("cupy")


class EmptyPool:
    """CuPy's own, which asks the runtime for the device at each call."""

    limit = 0

    def set_limit(self, size, fraction):
        self.limit = size

    def get_limit(self):
        return self.limit

    def used_bytes(self, *_):
        return 0

    free_bytes = free_all_blocks = used_bytes


@pytest.fixture
def current(shared, monkeypatch):
    import moorage.cupy

    now = {"device": 0, "stream": cupy.cuda.Stream.null}
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: now["device"])
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda device: now["stream"])
    monkeypatch.setattr(moorage.cupy, "_former", EmptyPool())
    monkeypatch.setattr(os, "environ", {})
    moorage.cupy.install()
    return now


def test_blocks_are_the_default_pools(current):
    device, pinned = cupy.cuda.alloc(1000), cupy.cuda.alloc_pinned_memory(5)
    context = moorage.default_context()
    assert (context.lookup(device.ptr).size, context.lookup(pinned.ptr).kind) == (1000, "pinned")
    assert (device.mem.size, len(memoryview(pinned))) == (1000, 5)
    assert (held_by("cupy"), held_by("cupy", "pinned")) == (1000, 5)
    assert cupy.cuda.alloc(0).ptr == cupy.cuda.alloc_pinned_memory(0).ptr == 0
    del device, pinned
    assert (held_by("cupy"), held_by("cupy", "pinned")) == (0, 0)


def test_streams_come_and_go_under_one_limit(current, shared):
    shared.set_limit(8 * MIB)
    for tag in range(20):
        current["stream"] = rig.ForeignStream()
        memory = cupy.cuda.alloc(6 * MIB)
        rig.write(current.pop("stream").ptr, memory.ptr, 6 * MIB, tag)
        del memory
    assert rig.verdict() == ""


def test_running_out_collects_garbage_and_then_raises_cupys_error(current, shared):
    shared.set_limit(8 * MIB)
    garbage = [cupy.cuda.alloc(6 * MIB)]
    garbage.append(garbage)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="8,388,608"):
        cupy.cuda.alloc(6 * MIB)
    del garbage
    assert cupy.cuda.alloc(6 * MIB).ptr
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="cudaErrorMemoryAllocation"):
        cupy.cuda.alloc_pinned_memory(1 << 45)


def test_the_error_names_spilling_which_comes_after_the_garbage(current, shared):
    shared.set_limit(8 * MIB)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="MOORAGE_SPILL"):
        cupy.cuda.alloc(10 * MIB)
    shared.set_spill(8 * MIB)
    garbage = [cupy.cuda.alloc(6 * MIB)]
    garbage.append(garbage)
    del garbage
    kept = [cupy.cuda.alloc(6 * MIB)]
    assert shared.stats().spilled == 0
    kept += [cupy.cuda.alloc(4 * MIB), cupy.cuda.alloc(4 * MIB)]
    assert shared.stats().spilled_live == 6 * MIB
    kept.clear()
    shared.set_spill(0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_array_outlives_its_external_stream(current, shared):
    shared.set_limit(8 * MIB)
    for tag in range(4):
        foreign = rig.ForeignStream()
        current["stream"] = cupy.cuda.ExternalStream(foreign.ptr)
        memory = cupy.cuda.alloc(6 * MIB)
        rig.write(foreign.ptr, memory.ptr, 6 * MIB, tag)
        if tag % 2:
            current["stream"] = foreign = cupy.cuda.Stream.null
        del memory
    assert (held_by("cupy"), rig.verdict()) == (0, "")


def test_cupys_limit_bounds_only_cupy(current, shared):
    pool = cupy.get_default_memory_pool()
    pool.set_limit(size=8 * MIB)
    assert pool.get_limit() == 8 * MIB
    with shared.alloc(16 * MIB):
        garbage = [pool.malloc(6 * MIB)]
        garbage.append(garbage)
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 8,388,608"):
            cupy.cuda.alloc(2 * MIB + 1)
        del garbage
        assert cupy.cuda.alloc(8 * MIB).ptr


def test_the_default_pools_tell_of_the_heap_and_trim_it(current, shared):
    pool, pinned = cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool()
    memory = pool.malloc(6 * MIB)
    assert pool.used_bytes() == memory.mem.size
    del memory
    assert pool.total_bytes() == pool.free_bytes() == shared.stats().reserved >= 6 * MIB
    pinned.malloc(MIB)
    for each, kind in (pool, "device"), (pinned, "pinned"):
        assert moorage.default_context().pool(kind).stats().reserved
        each.free_all_blocks()
        assert moorage.default_context().pool(kind).stats().reserved == 0
        with pytest.raises(moorage.UnsupportedError, match="n_free_blocks"):
            each.n_free_blocks()


def test_memory_hooks_hear_of_blocks(current, shared, capsys):
    from cupy.cuda.memory_hooks import DebugPrintHook

    shared.set_limit(8 * MIB)
    with DebugPrintHook(sys.stdout):
        address = cupy.cuda.alloc(1000).ptr
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.cuda.alloc(9 * MIB)
    heard = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(each["hook"], each["mem_size"], each["mem_ptr"]) for each in heard] == [
        ("malloc", 1000, address),
        ("free", 1000, address),
        ("malloc", 9 * MIB, 0),
    ]


@pytest.fixture
def in_c(current, monkeypatch):
    """After a first block, nothing may be left to Python."""
    import moorage.cupy

    cupy.cuda.alloc(1)
    return lambda: monkeypatch.setattr(moorage.cupy, "_take_device", None)


def test_the_extension_makes_what_cupys_constructors_would(current, in_c):
    current["device"] = 1
    first = cupy.cuda.alloc(1000)
    in_c()
    for current["device"] in 0, 1:
        made = cupy.cuda.alloc(1000)
        assert (type(made), type(made.mem)) == (type(first), type(first.mem))
        found = moorage.default_context().lookup(made.ptr)
        assert made.device_id == made.mem.device_id == found.device == current["device"]
        assert (made.mem.ptr, made.mem.size, (made + 5).ptr) == (found.address, 1000, made.ptr + 5)
    with pytest.raises(moorage.InvalidError):
        cupy.cuda.alloc(-1)


def test_an_array_that_its_stream_holds_is_collected(current, in_c):
    in_c()
    stream = current["stream"] = rig.ForeignStream()
    stream.array = cupy.cuda.alloc(1000)
    del stream, current["stream"]
    gc.collect()
    assert held_by("cupy") == 0


def test_each_thread_has_its_own_hooks(current, in_c):
    from cupy.cuda.memory_hooks import DebugPrintHook

    def allocate(hooked):
        cupy.cuda.alloc(1)
        with DebugPrintHook(heard) if hooked else contextlib.nullcontext():
            cupy.cuda.alloc(1)

    heard = io.StringIO()
    for hooked in False, True, False, True:
        thread = threading.Thread(target=allocate, args=(hooked,))
        thread.start()
        thread.join()
        cupy.cuda.alloc(1)
    assert heard.getvalue().count("malloc") == 2


def test_an_allocation_survives_another_while_it_asks_for_the_limit(current, monkeypatch):
    """CuPy's get_limit waits for a lock, so another thread may run there."""
    import moorage.cupy

    others, litter = [], []

    def get_limit():
        if others:
            others.pop()(1)
            litter.extend((None, number) for number in range(100))
        return 0

    monkeypatch.setattr(moorage.cupy._former, "get_limit", get_limit)
    moorage.cupy.install()
    cupy.cuda.alloc(1)
    others.append(moorage.cupy._alloc)
    assert cupy.cuda.alloc(1000).mem.size == 1000 and litter


def test_a_shortage_asks_the_pressure_callback_as_often_as_from_python(current, in_c, shared):
    import moorage.cupy

    shared.set_limit(8 * MIB)
    asked = []
    shared.on_pressure(lambda size, attempt: asked.append(size))
    for allocate, size in (cupy.cuda.alloc, 10 * MIB), (moorage.cupy._alloc, 12 * MIB):
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            allocate(size)
    assert asked.count(10 * MIB) == asked.count(12 * MIB) > 0


def test_blocks_are_aligned_as_cupys_own(current):
    blocks = [alloc(100) for alloc in [cupy.cuda.alloc, cupy.cuda.alloc_pinned_memory] * 4]
    assert [block.ptr % 512 for block in blocks] == [0] * 8


def test_nccl_registers_no_captured_buffer(current):
    assert os.environ["NCCL_GRAPH_REGISTER"] == "0"
