"""The adapter on CuPy's real classes. Only its two questions to the runtime are answered here."""

import moorage
import pytest
import rig
from rig import MIB, held_by

cupy = pytest.importorskip("cupy")


@pytest.fixture
def current(shared, monkeypatch):
    import moorage.cupy

    now = {"device": 0, "stream": cupy.cuda.Stream.null}
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: now["device"])
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda device: now["stream"])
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


def test_devices_in_use_reach_each_other(current):
    first = cupy.cuda.alloc(100)
    current["device"] = 1
    second = cupy.cuda.alloc(100)
    rig.write(1, first.ptr, 100, 1, device=1)
    rig.write(1, second.ptr, 100, 1, device=0)
    assert (second.device_id, rig.verdict()) == (1, "")
