"""Copies, fills and registration."""

import mmap

import moorage
import numpy as np
import pytest
import rig
from rig import MIB


class OnlyDLPack:
    """Like a tensor: no buffer protocol."""

    def __init__(self, inner, old=False):
        self.inner, self.old = inner, old
        self.__dlpack_device__ = inner.__dlpack_device__

    def __dlpack__(self, **options):
        if self.old and "max_version" in options:
            raise TypeError
        return self.inner.__dlpack__(**options)


def read(ctx, buffer):
    out = bytearray(len(buffer))
    ctx.copy(out, buffer)
    return out


def test_bytes_go_round(ctx):
    buffer = ctx.pool().alloc(8)
    ctx.copy(buffer, b"abcdefgh")
    ctx.fill(buffer[2:4], ord("-"))
    ctx.copy(buffer[6:], buffer[:2])
    assert read(ctx, buffer) == b"ab--efab"


def test_a_blocking_copy_follows_the_buffers_own_stream(ctx):
    stream = ctx.create_stream()
    buffer = ctx.pool().alloc(MIB, stream=stream)
    for byte in range(20):
        ctx.fill(buffer, byte, stream=stream)
        assert read(ctx, buffer[:4]) == bytes([byte] * 4)


def test_a_batch_gathers(ctx):
    stream = ctx.create_stream()
    host, device = ctx.pool("pinned").alloc(256), ctx.pool().alloc(256, stream=stream)
    memoryview(host)[:] = bytes(range(256))
    pairs = ((device[i : i + 1], host[255 - i : 256 - i]) for i in range(256))
    ctx.copy_batch(pairs, stream=stream)
    ctx.copy(host, device, stream=stream)
    stream.synchronize()
    assert bytes(host) == bytes(reversed(range(256)))


@pytest.mark.parametrize("old", [False, True])
def test_arrays_of_other_libraries_are_copied(ctx, old):
    producer, copier = ctx.create_stream(), ctx.create_stream()
    source = np.arange(12, dtype=np.float32).reshape(3, 1, 4)
    result = np.zeros_like(source)
    buffer = ctx.pool().alloc(source.nbytes, stream=producer)
    ctx.copy(buffer, OnlyDLPack(source, old), stream=producer)
    ctx.copy(OnlyDLPack(result, old), OnlyDLPack(buffer, old), stream=copier)
    assert (result == source).all()


def frozen():
    array = np.zeros(8, np.uint8)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("error", "words", "mistake"),
    [
        (ValueError, "has 8 bytes", lambda ctx, b: ctx.copy(b, b"short")),
        (ValueError, "read-only", lambda ctx, b: ctx.copy(bytes(8), b)),
        (ValueError, "read-only", lambda ctx, b: ctx.fill(OnlyDLPack(frozen()), 1)),
        (ValueError, "contiguous", lambda ctx, b: ctx.copy(b, np.zeros(16, np.uint8)[::2])),
        (
            ValueError,
            "contiguous",
            lambda ctx, b: ctx.copy(b, OnlyDLPack(frozen().reshape(2, 4).T)),
        ),
        (ValueError, "not a byte", lambda ctx, b: ctx.fill(b, 256)),
        (ValueError, "another context", lambda ctx, b: moorage.Context("host").fill(b, 0)),
        (TypeError, "neither", lambda ctx, b: ctx.copy(b, b.address)),
        (moorage.OverlapError, "overlap", lambda ctx, b: ctx.copy(b[:5], b[3:])),
    ],
)
def test_a_bad_copy_changes_nothing(ctx, error, words, mistake):
    buffer = ctx.pool().alloc(8)
    ctx.copy(buffer, b"original")
    with pytest.raises(error, match=words):
        mistake(ctx, buffer)
    assert read(ctx, buffer) == b"original"


def test_registered_memory_stays_in_place(ctx):
    before = rig.model.rig_registered()
    memory = mmap.mmap(-1, MIB)
    with ctx.register(memory) as hold:
        assert rig.model.rig_registered() == before + MIB
        assert ctx.lookup(hold.device_address + 5).kind == "pinned"
        with pytest.raises(BufferError):
            memory.close()
    assert rig.model.rig_registered() == before
    memory.close()


def test_a_registered_buffer_is_freed_after_its_hold(ctx):
    pool = ctx.pool("host")
    with pool.alloc(MIB) as buffer:
        hold = ctx.register(buffer)
    assert pool.stats().blocks == 1
    hold.close()
    assert pool.stats().blocks == 0


def test_device_memory_is_not_registered(ctx):
    with pytest.raises(moorage.InvalidError):
        ctx.register(ctx.pool().alloc(MIB))
