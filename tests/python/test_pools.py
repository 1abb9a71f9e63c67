"""Contexts, pools, statistics and errors."""

import copy
import gc
import os
import pickle
import signal
import threading
import weakref

import moorage
import pytest
import rig
from rig import MIB


def test_a_block_is_found_counted_and_freed(ctx):
    pool = ctx.pool(device=1)
    assert (ctx.backend, ctx.device_count) == ("cuda", 2)
    assert pool is ctx.pool("device", 1)
    with pool.alloc(1000, alignment=4096) as buffer:
        address = buffer.address
        assert (len(buffer), buffer.kind, buffer.device, address % 4096) == (1000, "device", 1, 0)
        assert ctx.lookup(address + 10, 990) == moorage.Info(
            address=address, size=1000, offset=10, kind="device", device=1
        )
        with pytest.raises(moorage.OutOfRangeError):
            ctx.lookup(address + 10, 991)
        assert (pool.stats().blocks, pool.stats().requested) == (1, 1000)
    with pytest.raises(moorage.UnknownPointerError):
        ctx.lookup(address)
    assert ctx.clients() == [
        moorage.ClientUse(name="python", kind="device", device=1, size=0, peak=1000)
    ]
    assert pool.stats().peak_requested == 1000
    pool.reset_peaks()
    assert pool.stats().peak_requested == 0


def test_a_limit_bounds_and_a_trim_returns(ctx):
    pool = ctx.create_pool(limit=8 * MIB)
    with pytest.raises(MemoryError, match="limit") as caught:
        pool.alloc(10 * MIB)
    assert type(pickle.loads(pickle.dumps(caught.value))) is moorage.OutOfMemoryError
    pool.set_limit(None)
    pool.alloc(10 * MIB).close()
    assert pool.stats().cached >= 10 * MIB
    rig.model.rig_finish_work()
    pool.trim()
    assert pool.stats().reserved == 0
    pool.set_limit(0)
    with pytest.raises(moorage.OutOfMemoryError):
        pool.alloc(1)


def test_a_buffer_spills_and_returns(ctx):
    pool = ctx.create_pool(limit=8 * MIB)
    pool.set_spill(8 * MIB)
    with pool.alloc(10 * MIB):
        assert (pool.stats().reserved, pool.stats().spilled_live) == (8 * MIB, 2 * MIB)
        pool.set_limit(None)
        pool.unspill()
        assert (pool.stats().reserved, pool.stats().spilled) == (10 * MIB, 0)


def test_a_return_between_steps_needs_all_other_threads_to_be_waiting():
    # A process of its own, which has no other threads.
    rig.run("""
        import os, queue, threading, time
        import moorage, rig
        from moorage import _native
        from moorage.torch._spill import WAITING

        os.dup2(1, 2)
        pool = moorage.default_context().create_pool(limit=8 << 20)
        pool.set_spill(8 << 20)
        buffer = pool.alloc(10 << 20)
        pool.set_limit(None)
        jobs, running = queue.Queue(), threading.Lock()
        running.acquire()
        threading.Thread(target=lambda: (running.acquire(), jobs.get()), daemon=True).start()
        assert not _native.pool_unspill_alone(pool._handle, WAITING, frozenset())
        assert pool.stats().spilled_live == 2 << 20
        running.release()
        while not _native.pool_unspill_alone(pool._handle, WAITING, frozenset()):
            time.sleep(0.001)
        assert pool.stats().spilled == 0
    """)


def test_a_context_takes_settings():
    with moorage.Context("sim", limit=4 * MIB, slack="never-wait") as context:
        assert context.pool().stats().limit == 4 * MIB


def test_the_default_context_and_pools_stay(ctx):
    assert moorage.default_context() is moorage.default_context()
    for lasting in moorage.default_context(), ctx.pool():
        with pytest.raises(moorage.InvalidError, match="lasts as long"):
            lasting.close()
        assert not lasting.closed


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (moorage.InvalidError, lambda ctx: moorage.Context("abacus")),
        (moorage.InvalidError, lambda ctx: ctx.pool("core")),
        (moorage.InvalidError, lambda ctx: ctx.pool().alloc(-1)),
        (moorage.InvalidError, lambda ctx: ctx.create_pool(size=0)),
        (moorage.InvalidError, lambda ctx: ctx.create_pool(policy="best")),
        (moorage.InvalidError, lambda ctx: ctx.create_pool(pinning=moorage.Pinning())),
        (moorage.BadDeviceError, lambda ctx: ctx.pool(device=2)),
        (moorage.BadDeviceError, lambda ctx: ctx.pool("host", -1)),
        (moorage.BadDeviceError, lambda ctx: ctx.pool(device=None)),
        (moorage.BadDeviceError, lambda ctx: ctx.create_stream(1 << 40)),
        (moorage.BadDeviceError, lambda ctx: ctx.pool().alloc(1, stream=ctx.create_stream(1))),
        (moorage.BadAlignmentError, lambda ctx: ctx.pool().alloc(1, alignment=768)),
        (moorage.TooLargeError, lambda ctx: ctx.pool().alloc(1 << 100)),
        (TypeError, lambda ctx: ctx.pool().alloc(1.5)),
        (TypeError, lambda ctx: ctx.pool().alloc(1, stream="7")),
        (TypeError, lambda ctx: ctx.pool().on_pressure(7)),
        (TypeError, lambda ctx: copy.copy(ctx.pool().alloc(1))),
        (TypeError, lambda ctx: moorage.Buffer()),
    ],
)
def test_mistakes_raise(ctx, error, mistake):
    with pytest.raises(error):
        mistake(ctx)
    assert ctx.pool().stats().blocks == 0


def test_pressure_can_free_and_retry(ctx):
    pool = ctx.create_pool(limit=8 * MIB)
    cache, calls = [pool.alloc(4 * MIB), pool.alloc(4 * MIB)], []

    def evict(size, attempt):
        calls.append((size, attempt))
        return cache and cache.pop().close() is None

    pool.on_pressure(evict)
    assert len(pool.alloc(8 * MIB)) == 8 * MIB
    assert calls == [(8 * MIB, 0), (8 * MIB, 1)]
    with pytest.raises(moorage.OutOfMemoryError, match="limit"):
        pool.alloc(10 * MIB)


def test_what_a_pressure_callback_raises_reaches_the_caller(ctx):
    pool = ctx.create_pool(limit=2 * MIB)
    pool.on_pressure(lambda size, attempt: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pool.alloc(4 * MIB)
    pool.on_pressure(None)
    with pytest.raises(moorage.OutOfMemoryError):
        pool.alloc(4 * MIB)


def test_a_pressure_callback_may_close_everything(ctx):
    pool = ctx.create_pool(limit=2 * MIB)
    pool.on_pressure(lambda size, attempt: ctx.close() is None)
    with pytest.raises(moorage.OutOfMemoryError):
        pool.alloc(4 * MIB)
    assert pool.closed


def test_a_callback_that_holds_its_pool_is_collected(ctx):
    pool = ctx.create_pool()
    pool.on_pressure(lambda size, attempt, pool=pool: False)
    watch = weakref.ref(pool)
    del pool
    gc.collect()
    assert watch() is None


def test_pinning_reports_progress(ctx):
    seen = []
    pinning = moorage.Pinning(progress=lambda *both: seen.append(both), piece_size=16 * MIB)
    pool = ctx.create_pool("pinned", size=64 * MIB, pinning=pinning)
    assert seen == sorted(seen)
    assert seen[-1] == (64 * MIB, 64 * MIB)
    assert pool.stats().locked == 64 * MIB


@pytest.mark.parametrize("at", [0, 64 * MIB])
def test_raising_cancels_pinning(ctx, at):
    def refuse(done, total):
        if done >= at:
            raise KeyError

    before = rig.model.rig_registered()
    with pytest.raises(KeyError):
        ctx.create_pool("pinned", size=64 * MIB, pinning=moorage.Pinning(progress=refuse))
    assert rig.model.rig_registered() == before


def test_progress_may_release_other_pools(ctx):
    other = ctx.create_pool("pinned", size=2 * MIB)
    pinning = moorage.Pinning(progress=lambda done, total: other.close())
    before = rig.model.rig_registered()
    with ctx.create_pool("pinned", size=8 * MIB, pinning=pinning):
        assert rig.model.rig_registered() == before + 6 * MIB


def test_pageable_memory_is_taken_only_if_allowed(ctx):
    pool = ctx.create_pool("pinned", pinning=moorage.Pinning(allow_pageable=True))
    rig.model.rig_refuse_pinning(True)
    try:
        buffer = pool.alloc(100)
        with pytest.raises(moorage.OutOfMemoryError):
            ctx.pool("pinned").alloc(100)
    finally:
        rig.model.rig_refuse_pinning(False)
    assert (
        [(use.kind, use.size) for use in ctx.clients()] == [(buffer.kind, 100)] == [("host", 100)]
    )


def test_a_signal_cancels_pinning(ctx):
    def interrupt():
        rig.model.rig_await_held_call()
        signal.pthread_kill(threading.current_thread().ident, signal.SIGINT)
        rig.model.rig_let_go()

    rig.model.rig_hold_next_call()
    thread = threading.Thread(target=interrupt)
    thread.start()
    before = rig.model.rig_registered()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        ctx.create_pool("pinned", size=64 * MIB)
    signal.signal(signal.SIGINT, previous)
    thread.join()
    assert rig.model.rig_registered() == before


def test_a_background_pool_is_waited_for(ctx):
    seen = []
    pinning = moorage.Pinning(
        background=True, piece_size=16 * MIB, progress=lambda *both: seen.append(both)
    )
    pool = ctx.create_pool("pinned", size=64 * MIB, pinning=pinning)
    assert pool.wait()
    assert seen[-1] == (64 * MIB, 64 * MIB)
    assert pool.stats().locked == 64 * MIB


def test_a_background_pool_is_cancelled(ctx):
    # So many pieces that the next driver call is the pinning thread's.
    pinning = moorage.Pinning(background=True, piece_size=2 * MIB, threads=1)
    pool = ctx.create_pool("pinned", size=2048 * MIB, pinning=pinning)
    rig.model.rig_hold_next_call()
    rig.model.rig_await_held_call()
    assert not pool.wait(0.01)
    rig.model.rig_let_go()
    pool.cancel()
    with pytest.raises(moorage.CancelledError):
        pool.wait()
    assert len(pool.alloc(MIB)) == MIB


def test_a_pool_on_a_file_shares_its_bytes(ctx):
    with os.fdopen(os.memfd_create("pool"), "rb") as file:
        pool = ctx.create_pool("pinned", size=2 * MIB, pinning=moorage.Pinning(fd=file.fileno()))
        memoryview(pool.alloc(2 * MIB))[:4] = b"seen"
        assert file.read(4) == b"seen"


def test_a_grant_binds_a_pool_of_no_device(ctx):
    pool = ctx.create_pool("pinned", None, size=16384)
    early = pool.alloc(100)
    pool.grant(1)
    assert (pool.device, pool.alloc(1).device, ctx.lookup(early.address).device) == (1, 1, 1)
    early.close()
    assert [use.size for use in ctx.clients()] == [0, 0]


def test_records_have_just_their_fields(ctx):
    with ctx.pool().alloc(1000) as buffer:
        for record in ctx.pool().stats(), ctx.lookup(buffer.address + 1):
            assert type(record)(**vars(record)) == record
