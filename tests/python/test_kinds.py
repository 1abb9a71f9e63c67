"""Further kinds of memory, the current device, the driver's version and peer access."""

import ctypes

import moorage
import numpy as np
import pytest
import rig
from moorage._types import KINDS
from rig import MIB, ForeignStream


def test_the_kinds_are_the_librarys():
    name_of = ctypes.CDLL(str(moorage.library_path())).moor_kind_name
    name_of.restype = ctypes.c_char_p
    assert [name_of(number).decode() for number in range(len(KINDS) + 1)] == [*KINDS, "unknown"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_told_counted_and_copied(kind):
    with moorage.Context("sim") as model:
        assert model.kinds == KINDS
        buffer, back = model.pool(kind, 1).alloc(4), bytearray(4)
        assert buffer.kind == model.lookup(buffer.address).kind == kind
        assert [(use.kind, use.device, use.size) for use in model.clients()] == [(kind, 1, 4)]
        model.copy(buffer, b"data")
        model.copy(back, buffer)
        assert back == b"data"
        if kind in ("device", "fine_grained", "uncached"):
            with pytest.raises(BufferError):
                memoryview(buffer)
        else:
            assert bytes(buffer) == b"data"


def test_a_kind_that_the_backend_lacks_is_refused_by_name(ctx):
    assert {"managed", "write_combined"} < set(ctx.kinds)
    for make in ctx.pool, ctx.create_pool:
        with pytest.raises(moorage.UnsupportedError, match=f"are {', '.join(ctx.kinds)}$"):
            make("uncached")


def test_managed_memory_is_lent_to_both_sides(ctx):
    buffer = ctx.pool("managed", 1).alloc(100)
    assert buffer.__dlpack_device__() == (2, 1)
    assert buffer.__cuda_array_interface__["data"] == (buffer.address, False)
    assert np.frombuffer(buffer, np.uint8).ctypes.data == buffer.address


@pytest.mark.parametrize("kind", ["managed", "write_combined"])
def test_a_borrower_on_the_host_may_use_any_stream(ctx, kind):
    streams = [ForeignStream(), ForeignStream()]
    pool = ctx.create_pool(kind, size=4096)
    for tag in range(40):
        array = np.frombuffer(pool.alloc(4096), np.uint8)
        rig.write(streams[tag % 2].ptr, array.ctypes.data, 4096, tag)
        del array
    assert rig.verdict() == ""


def test_the_current_device_is_asked_for_each_time(ctx):
    assert ctx.pool(device="current") is ctx.pool(device=0)
    with rig.current_device(1):
        assert ctx.pool(device="current") is ctx.pool(device=1)
        assert ctx.create_pool("pinned", "current").alloc(1).device == 1
    assert ctx.pool(device="current").device == 0


def test_versions_compare(ctx):
    assert ctx.driver_version == "12.8"
    others = "12.8.rc2", "12.8.0", "12.10"
    assert [moorage.compare_versions(ctx.driver_version, each) for each in others] == [1, 0, -1]


def test_peers_are_granted_and_revoked(ctx):
    pool = ctx.create_pool()
    first, second = pool.alloc(32 * MIB), pool.alloc(32 * MIB)

    def reached():
        return [rig.model.rig_may_use(1, each.address) for each in (first, second)]

    with pytest.raises(moorage.BadDeviceError):
        first.grant(1, 2)
    assert reached() == [0, 0]
    first[len(first) :].grant(0, 1)
    assert (reached(), pool.devices) == ([1, 0], (0,))
    first.revoke(1)
    assert reached() == [0, 0]
    pool.grant(1)
    assert (reached(), pool.devices) == ([1, 1], (0, 1))
    pool.revoke(1)
    assert (reached(), pool.devices) == ([0, 0], (0,))
    pool.alloc(0).grant(1)
    with pytest.raises(moorage.UnsupportedError):
        pool.reserve(2 * MIB).grant(1)
