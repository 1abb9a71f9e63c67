"""The buffer protocol, DLPack and __cuda_array_interface__."""

import ctypes
import gc

import moorage
import numpy as np
import pytest
import rig
from rig import MIB, ForeignStream, native

capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)


@pytest.mark.parametrize("kind", ["pinned", "host"])
@pytest.mark.parametrize(
    "borrow",
    [
        lambda b: np.frombuffer(b, np.uint8),
        lambda b: np.ndarray(10, np.uint8, b),
        np.asarray,
        np.from_dlpack,
    ],
)
def test_numpy_uses_host_memory_in_place(ctx, kind, borrow):
    pool = ctx.pool(kind)
    buffer = pool.alloc(100)
    array = borrow(buffer[10:20])
    array[:] = range(10)
    assert (array.ctypes.data, array.shape) == (buffer.address + 10, (10,))
    assert bytes(buffer[-90:][2:5]) == b"\2\3\4"
    buffer.close()
    assert pool.stats().blocks == 1
    del array
    assert pool.stats().blocks == 0


def test_empty_buffers_are_lent(ctx):
    assert bytes(ctx.pool("host").alloc(0)) == b""
    assert np.from_dlpack(ctx.pool("pinned").alloc(0)).size == 0
    assert ctx.pool().alloc(8)[4:2].__cuda_array_interface__["data"] == (0, False)


def test_memory_is_lent_only_to_those_who_can_reach_it(ctx):
    with pytest.raises(BufferError):
        memoryview(ctx.pool().alloc(1))
    assert not hasattr(ctx.pool("host").alloc(1), "__cuda_array_interface__")
    with moorage.Context("sim") as model, pytest.raises(BufferError):
        model.pool().alloc(1).__dlpack__()
    with moorage.Context("host") as plain:
        assert np.from_dlpack(plain.pool().alloc(3)).size == 3


@pytest.mark.parametrize("options", [{"copy": True}, {"dl_device": (2, 0)}, {"stream": 1}])
def test_dlpack_refuses_what_it_cannot_do(ctx, options):
    with pytest.raises(BufferError):
        ctx.pool("host").alloc(1).__dlpack__(**options)


@pytest.mark.parametrize(
    ("version", "name", "deleter_at"),
    [(None, b"dltensor", 56), ((0, 8), b"dltensor", 56), ((1, 3), b"dltensor_versioned", 16)],
)
def test_a_deleter_needs_no_gil(ctx, version, name, deleter_at):
    pool = ctx.pool(device=1)
    with pool.alloc(100) as buffer:
        assert buffer.__dlpack_device__() == (2, 1)
        buffer.__dlpack__(max_version=version)  # never taken
        capsule = buffer.__dlpack__(max_version=version)
    assert capsule_name(capsule) == name
    tensor = ctypes.c_void_p(capsule_pointer(capsule, name))
    rename_capsule(capsule, b"used_dltensor")
    del capsule
    assert pool.stats().blocks == 1

    # The deleter is the whole life of a thread that Python has never seen.
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    deleter = ctypes.c_void_p.from_address(tensor.value + deleter_at)
    assert libc.pthread_create(ctypes.byref(thread), None, deleter, tensor) == 0
    assert libc.pthread_join(thread, None) == 0
    assert pool.stats().blocks == 0


@pytest.mark.parametrize("producer_kind", ["default", "own", "foreign"])
@pytest.mark.parametrize("protocol", ["dlpack", "unordered dlpack", "interface", "use_on"])
def test_a_consumer_on_another_stream_races_with_nobody(ctx, producer_kind, protocol):
    producer = {"default": None, "own": ctx.create_stream(), "foreign": ForeignStream()}[
        producer_kind
    ]
    first = native(producer) if producer else 1
    consumer = ctx.create_stream()
    pool = ctx.pool()
    for tag in range(1, 40):
        buffer = pool.alloc(MIB, stream=producer)
        address = buffer.address
        rig.write(first, address, MIB, tag)
        if protocol == "dlpack":
            buffer.__dlpack__(stream=native(consumer))
        else:
            consumer.follow(producer)
        if protocol == "unordered dlpack":
            buffer.__dlpack__(stream=-1)
        elif protocol == "interface":
            assert buffer.__cuda_array_interface__["stream"] == first
        elif protocol == "use_on":
            buffer.use_on(consumer)
        rig.check(native(consumer), address, MIB, tag)
        del buffer
    assert rig.verdict() == ""


def test_a_borrower_of_pinned_memory_may_use_any_stream(ctx):
    streams = [ForeignStream(), ForeignStream()]
    pool = ctx.create_pool("pinned", size=4096)
    for tag in range(40):
        array = np.frombuffer(pool.alloc(4096), np.uint8)
        rig.write(streams[tag % 2].ptr, array.ctypes.data, 4096, tag)
        del array
    assert rig.verdict() == ""


def test_the_array_interface_outlives_a_close(ctx):
    pool = ctx.pool()
    buffer = pool.alloc(100)
    address = buffer.address
    assert buffer[20:].__cuda_array_interface__["data"] == (address + 20, False)
    assert buffer.__cuda_array_interface__["shape"] == (100,)
    buffer.close()
    assert ctx.lookup(address).size == 100
    del buffer
    assert pool.stats().blocks == 0


def test_a_buffer_keeps_its_foreign_stream_even_in_a_cycle(ctx):
    stream = ForeignStream()
    cycle = [stream, ctx.pool().alloc(100, stream=stream)]
    cycle.append(cycle)
    del stream, cycle
    gc.collect()
    assert ctx.pool().stats().blocks == 0
    assert rig.verdict() == ""


def test_a_stream_is_waited_for(ctx):
    one, other = ctx.create_stream(), ctx.create_stream()
    buffer = ctx.pool().alloc(100, stream=one)
    rig.write(native(one), buffer.address, 100, 5)
    one.synchronize()
    rig.check(native(other), buffer.address, 100, 5)
    assert rig.verdict() == ""
    with pytest.raises(moorage.BadDeviceError):
        one.follow(ctx.create_stream(1))
