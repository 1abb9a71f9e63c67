"""The adapter on CuPy's real classes. What needs CUDA's runtime is answered here."""

import contextlib
import ctypes
import gc
import io
import json
import os
import sys
import threading
from ctypes import c_int, c_size_t, c_ssize_t, c_void_p, py_object

import moorage
import pytest
import rig
from rig import MIB, held_by

assert "cupy" not in sys.modules, "CuPy's modules bind the runtime's functions when they load"
runtime = pytest.importorskip("cupy_backends.cuda.api.runtime")
now = {"device": 0}
DRIVER = ctypes.CDLL("libcuda.so.1")
ANSWERS = {
    "getDevice": ctypes.PYFUNCTYPE(c_int)(lambda: now["device"]),
    "getDeviceCount": ctypes.PYFUNCTYPE(c_int)(lambda: 2),
    "malloc": ctypes.PYFUNCTYPE(c_ssize_t, c_size_t)(lambda size: 1 << 40),
    "free": ctypes.PYFUNCTYPE(py_object, c_ssize_t)(lambda address: None),
    "streamCreateWithPriority": ctypes.PYFUNCTYPE(c_ssize_t, c_int, c_int)(
        lambda flags, priority: rig.model.rig_stream_create()
    ),
    "streamBeginCapture": ctypes.PYFUNCTYPE(py_object, c_ssize_t, c_int, c_void_p)(
        lambda stream, *_: [DRIVER.cuStreamBeginCapture_v2(c_void_p(stream), 0)]
    ),
    "streamDestroy": ctypes.PYFUNCTYPE(py_object, c_ssize_t)(
        lambda stream: [rig.model.rig_stream_destroy(stream)]
    ),
}
for name, answer in ANSWERS.items():
    ctypes.pythonapi.PyCapsule_SetPointer(py_object(runtime.__pyx_capi__[name]), answer)
cupy = pytest.importorskip("cupy")


def foreign_stream():
    return cupy.cuda.Stream.from_external(rig.ForeignStream())


each_kind_of_stream = pytest.mark.parametrize("new_stream", [cupy.cuda.Stream, foreign_stream])


@pytest.fixture
def current(shared, monkeypatch):
    import moorage.cupy

    monkeypatch.setattr(runtime, "getDevice", lambda: now["device"])
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: now["device"])
    monkeypatch.setattr(os, "environ", {})
    moorage.cupy.install()
    yield now
    for now["device"] in 1, 0:
        cupy.get_default_memory_pool().set_limit(0)


def test_blocks_are_the_default_pools(current):
    device, pinned = cupy.cuda.alloc(1000), cupy.cuda.alloc_pinned_memory(5)
    context = moorage.default_context()
    assert (context.lookup(device.ptr).size, context.lookup(pinned.ptr).kind) == (1000, "pinned")
    assert (device.mem.size, len(memoryview(pinned))) == (1000, 5)
    assert (held_by("cupy"), held_by("cupy", "pinned")) == (1000, 5)
    assert cupy.cuda.alloc(0).ptr == cupy.cuda.alloc_pinned_memory(0).ptr == 0
    del device, pinned
    assert (held_by("cupy"), held_by("cupy", "pinned")) == (0, 0)


@each_kind_of_stream
def test_streams_come_and_go_under_one_limit(current, shared, new_stream):
    shared.set_limit(8 * MIB)
    for tag in range(20):
        with new_stream() as stream:
            memory = cupy.cuda.alloc(6 * MIB)
            rig.write(stream.ptr, memory.ptr, 6 * MIB, tag)
        del stream, memory
    assert rig.verdict() == ""


@pytest.mark.parametrize("limit", [0, 64 * MIB], ids=["in C", "in Python"])
def test_cupys_own_stream_is_attached_for_as_long_as_it_lives(current, shared, limit):
    cupy.get_default_memory_pool().set_limit(limit)
    shared.set_limit(8 * MIB)
    for tag in range(20):
        with cupy.cuda.Stream() as stream:
            stream.array = cupy.cuda.alloc(6 * MIB)
            rig.write(stream.ptr, stream.array.ptr, 6 * MIB, tag)
            kept = cupy.cuda.alloc(1000)
            cupy.cuda.alloc(1000)
            calls = rig.model.rig_driver_calls()
            cupy.cuda.alloc(1000)
            # Each call asks only whether the stream is capturing.
            assert rig.model.rig_driver_calls() - calls <= 2
        del stream, kept
        gc.collect()
        assert held_by("cupy") == 0
    assert rig.verdict() == ""


@each_kind_of_stream
@pytest.mark.parametrize("limit", [0, 64 * MIB], ids=["in C", "in Python"])
def test_a_finalizer_may_drop_an_array_after_the_collector_took_its_stream(
    current, limit, new_stream
):
    class Worker:
        def __del__(self):
            self.array = None

    cupy.get_default_memory_pool().set_limit(limit)
    gc.collect()
    with new_stream() as stream:
        stream.worker = Worker()
        stream.worker.array = cupy.cuda.alloc(1000)
    del stream
    gc.collect()
    assert held_by("cupy") == 0


def test_and_after_it_took_the_foreign_stream_but_not_yet_cupys_wrapper(current):
    class Worker:
        def __init__(self, foreign):
            self.cycle = self
            with cupy.cuda.Stream.from_external(foreign):
                self.array = cupy.cuda.alloc(1000)

        def __del__(self):
            self.array = None

    gc.collect()
    Worker(rig.ForeignStream())
    gc.collect()
    assert held_by("cupy") == 0


def test_a_capture_gets_the_memory_of_its_warm_up():
    """In a process of its own, where no second stream has made frees record events."""
    rig.run("""
        from test_cupy import *
        import moorage.cupy

        moorage.cupy.runtime.getDevice = lambda: 0
        moorage.cupy.install()
        pool, graph = moorage.default_context().pool(), c_void_p()
        with cupy.cuda.Stream() as stream, rig.current_device(0):
            cupy.cuda.alloc(48 * MIB)
            assert rig.verdict() == ""
            stream.begin_capture()
            cupy.cuda.alloc(48 * MIB)
            assert DRIVER.cuStreamEndCapture(c_void_p(stream.ptr), ctypes.byref(graph)) == 0
        assert rig.verdict() == ""
        assert pool.stats().reserved == 48 * MIB
    """)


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
        cupy.cuda.ExternalStream(foreign.ptr).use()
        memory = cupy.cuda.alloc(6 * MIB)
        rig.write(foreign.ptr, memory.ptr, 6 * MIB, tag)
        if tag % 2:
            foreign = cupy.cuda.Stream.null.use()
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
    """From its call on, nothing may be left to Python."""
    import moorage.cupy

    return lambda: monkeypatch.setattr(moorage.cupy, "_take_device", None)


def test_the_extension_makes_what_cupys_constructors_would(current, in_c):
    in_c()
    for current["device"] in 0, 1:
        made = cupy.cuda.alloc(1000)
        assert type(made) is cupy.cuda.MemoryPointer and isinstance(made.mem, cupy.cuda.BaseMemory)
        found = moorage.default_context().lookup(made.ptr)
        assert made.device_id == made.mem.device_id == found.device == current["device"]
        assert (made.mem.ptr, made.mem.size, (made + 5).ptr) == (found.address, 1000, made.ptr + 5)
    with pytest.raises(moorage.InvalidError):
        cupy.cuda.alloc(-1)
    made.copy_from_async(made, 0)  # calls through the table of methods
    later = made + 5
    del made
    later.mem.ptr = later.mem.size = 0
    assert held_by("cupy") == 1000
    del later
    assert held_by("cupy") == 0


@each_kind_of_stream
def test_a_block_is_for_the_current_stream_of_its_device(current, in_c, new_stream):
    in_c()
    with new_stream() as stream:
        for tag in range(300):
            memory = cupy.cuda.alloc(1000)
            rig.write(stream.ptr, memory.ptr, 1000, tag)
            del memory
            with cupy.cuda.Stream.null:
                memory = cupy.cuda.alloc(1000)
            rig.write(0, memory.ptr, 1000, tag)
        current["device"] = 1
        memory = cupy.cuda.alloc(1000)
        rig.write(0, memory.ptr, 1000, 1, device=1)
        current["device"] = 0


@pytest.mark.parametrize("module", ["stream", "device"])
def test_a_cupy_with_another_c_api_is_served_from_python(current, monkeypatch, module):
    import moorage.cupy

    other = cupy.cuda.memory.__pyx_capi__["alloc"]
    exported = getattr(cupy.cuda, module)
    monkeypatch.setattr(exported, "__pyx_capi__", dict.fromkeys(exported.__pyx_capi__, other))
    moorage.cupy.install()
    memory = cupy.cuda.alloc(4)
    assert isinstance(memory.mem, cupy.cuda.UnownedMemory)
    assert cupy.get_default_memory_pool().used_bytes() == 512


@each_kind_of_stream
def test_an_array_that_its_stream_holds_is_collected(current, in_c, new_stream):
    in_c()
    with new_stream() as stream:
        stream.array = cupy.cuda.alloc(1000)
    del stream
    gc.collect()
    assert held_by("cupy") == 0


@pytest.mark.parametrize("size", [1 << 47, (1 << 63) - 1, 1 << 70])
@pytest.mark.parametrize("limit", [0, MIB])
def test_a_size_that_nothing_holds_raises_cupys_error(current, size, limit):
    cupy.get_default_memory_pool().set_limit(limit)
    cupy.cuda.alloc(1)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.cuda.alloc(size)


def test_malloc_takes_its_size_by_name_too(current):
    for pool in cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool():
        assert pool.malloc(size=1000).mem.size == 1000
        for given, named in ((), {}), ((1, 2), {}), ((1,), {"size": 1}), ((), {"bytes": 1}):
            with pytest.raises(TypeError):
                pool.malloc(*given, **named)


def test_used_bytes_counts_as_cupys_own_pool_does(current, shared):
    import moorage.cupy

    pool, own, sizes = cupy.get_default_memory_pool(), cupy.cuda.MemoryPool(), [0, 4, 512, 513]
    kept = [each.malloc(size) for each in (pool, own) for size in sizes]
    assert pool.used_bytes() == own.used_bytes() == 2048
    kept += [moorage.cupy._former.malloc(4), moorage.cupy._alloc(4), shared.alloc(4)]
    assert pool.used_bytes() == 3072
    current["device"] = 1
    kept.append(pool.malloc(4))
    assert pool.used_bytes() == 512
    current["device"] = 0
    pool.set_limit(3072 + 511)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        pool.malloc(4)
    kept.clear()
    assert pool.used_bytes() == 0
    pool.free_all_blocks()


def test_a_limit_counts_through_an_older_reference_and_for_its_own_device(current):
    import moorage.cupy

    for current["device"] in 0, 1:
        cupy.cuda.alloc(1)
    moorage.cupy._former.set_limit(512)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.cuda.alloc(1000)
    current["device"] = 0
    assert cupy.cuda.alloc(1000).ptr


def test_hits_on_the_default_stream_keep_the_gil():
    rig.run("""
        import sys, threading, rig, moorage
        pool, ran, go = moorage.default_context().pool(), [], threading.Event()
        kept = pool.alloc(1), pool.alloc(1).close()
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: go.wait() and ran.append(True)).start()
        go.set()
        for _ in range(50_000):
            pool.alloc(1)
        assert not ran
    """)


def test_a_hit_that_asks_the_driver_lets_python_run(current):
    """The driver may be waiting for a host function that needs the GIL."""

    def let_go():
        rig.model.rig_await_held_call()
        rig.model.rig_let_go()

    with foreign_stream():
        cupy.cuda.alloc(1)
        rig.model.rig_hold_next_call()
        thread = threading.Thread(target=let_go)
        thread.start()
        assert cupy.cuda.alloc(1).ptr
        thread.join()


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
