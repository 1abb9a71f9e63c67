"""Sleep, sparse buffers and tickets."""

import moorage
import pytest
import rig
from rig import MIB


def test_contents_survive_a_sleep(ctx):
    weights, other = ctx.create_pool(), ctx.create_pool()
    weights.set_tag("weights")
    other.set_tag("other")
    buffer, awake, result = weights.alloc(5), other.alloc(5), bytearray(5)
    ctx.copy(buffer, b"dream")
    ctx.sleep("weights")
    assert (weights.stats().reserved, other.stats().asleep) == (0, 0)
    assert weights.stats().asleep > 0
    with pytest.raises(moorage.BusyError):
        weights.alloc(1)
    ctx.wake("weights")
    ctx.copy(awake, buffer)
    ctx.copy(result, awake)
    assert result == b"dream"
    with pytest.raises(moorage.InvalidError):
        ctx.sleep("nobody")


def test_a_drop_takes_no_pinned_memory(ctx):
    pool = ctx.create_pool()
    pool.set_tag("cache")
    buffer = pool.alloc(4 * MIB)
    ctx.sleep(drop=True)
    assert (pool.stats().reserved, ctx.pool("pinned").stats().reserved) == (0, 0)
    ctx.wake()
    ctx.fill(buffer, 1)


def test_what_moves_is_returned_and_the_ram_can_go(ctx):
    pool = ctx.create_pool()
    pool.set_tag("weights")
    buffer, size = pool.alloc(4 * MIB), 4 * MIB
    assert ctx.sleep() == moorage.Moved(device=size, copied=size)
    asleep = moorage.TagUse(requested=len(buffer), reserved=0, asleep=size, saved=size)
    assert ctx.tags() == {"weights": asleep}
    assert ctx.wake(release=True) == moorage.Moved(device=size, copied=size)
    assert ctx.pool("pinned").stats().reserved == 0
    assert ctx.wake() == moorage.Moved(device=0, copied=0)


def test_a_framework_names_the_block_that_is_still_shared(ctx, monkeypatch):
    pool = ctx.create_pool()
    pool.set_tag("weights")
    buffer = pool.alloc(4 * MIB)
    monkeypatch.setattr(moorage._context, "block_namers", [{}.get, {buffer.address: "bias"}.get])
    refused = pytest.raises(moorage.BusyError, match=r"^bias cannot sleep: .* still imported")
    with moorage.Context("cuda") as other, other.import_buffer(buffer.export()), refused:
        ctx.sleep()
    ctx.sleep()


def test_a_sparse_buffer_grows_in_place(ctx):
    pool = ctx.create_pool(limit=8 * MIB)
    cache, result = pool.reserve(1024 * MIB), bytearray(4)
    assert (len(cache), cache.page_size, cache.committed) == (1024 * MIB, 2 * MIB, 0)
    cache.commit(0, 4)
    ctx.copy(cache[:4], b"keys")
    cache.commit(0, 6 * MIB)
    with pytest.raises(moorage.OutOfMemoryError):
        cache.commit(0, 10 * MIB)
    assert cache.committed == pool.stats().reserved == 6 * MIB
    cache.release(2 * MIB, 4 * MIB)
    assert cache.committed == 2 * MIB
    ctx.copy(result, cache[:4])
    assert result == b"keys"


def test_a_ticket_maps_the_same_bytes(ctx):
    buffer, result = ctx.pool().alloc(6), bytearray(6)
    ctx.copy(buffer, b"shared")
    with moorage.Context("cuda") as importer:
        mapped = importer.import_buffer(buffer.export())
        importer.copy(result, mapped)
        assert result == b"shared"
        mapped.grant(1)
        assert rig.model.rig_may_use(1, mapped.address)
        with pytest.raises(moorage.InvalidError):
            importer.import_buffer(b"too short")
    with pytest.raises(moorage.InvalidError, match="whole buffer"):
        buffer[1:].export()


@pytest.mark.parametrize("kind", ["host", "pinned"])
def test_a_refused_export_names_no_option_of_the_c_library(ctx, kind):
    with pytest.raises(moorage.UnsupportedError, match=r"cannot be exported from Python$"):
        ctx.pool(kind).alloc(1).export()


def test_sleeping_memory_is_not_lent(ctx):
    with moorage.Context("host") as host:
        for context, view in (host, memoryview), (ctx, lambda b: b.__cuda_array_interface__):
            pool = context.create_pool()
            whole, sparse = pool.alloc(8), pool.reserve(2 * MIB)
            sparse.commit(0, 8)
            pool.set_tag("weights")
            context.sleep()
            buffers = whole, whole[1:][1:], sparse, sparse[:8]
            for buffer in buffers:
                for lend in view, moorage.Buffer.__dlpack__:
                    with pytest.raises(moorage.BusyError, match='"weights" is asleep'):
                        lend(buffer)
            context.wake()
            for buffer in buffers:
                view(buffer)


def test_another_context_refuses_sleeping_memory():
    with moorage.Context("host") as owner, moorage.Context("host") as other:
        pool, stream = owner.pool(), other.create_stream()
        view = memoryview(pool.alloc(4))
        calls = (
            lambda: other.fill(view, 1),
            lambda: other.copy(view, b"four"),
            lambda: other.copy(bytearray(4), view),
            lambda: other.copy_batch([(view, b"four")], stream=stream),
        )
        pool.set_tag("weights")
        owner.sleep()
        for call in calls:
            with pytest.raises(moorage.BusyError, match="weights"):
                call()
        owner.wake()
        for call in calls:
            call()
