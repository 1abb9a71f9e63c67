"""Closing and collecting in any order, and from many threads."""

import gc
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import moorage
import numpy as np
import pytest
import rig
from rig import MIB


def everything():
    context = moorage.Context("cuda")
    stream, pool = context.create_stream(), context.create_pool("pinned", size=MIB)
    host, device = pool.alloc(64, stream=stream), context.pool().alloc(64, stream=stream)
    plain = context.pool("host").alloc(64)
    context.fill(host, 7)
    views = [memoryview(host), np.from_dlpack(host[8:])]
    others = [host[:8], device.__dlpack__(), context.register(plain)]
    return [context, stream, pool, host, device, plain, *views, *others]


def use(thing):
    if isinstance(thing, memoryview | np.ndarray):
        assert set(bytes(thing)) == {7}
    elif isinstance(thing, moorage.Buffer):
        thing.__dlpack__()
    elif isinstance(thing, moorage.Pool):
        thing.alloc(1)
    elif isinstance(thing, moorage.Stream):
        thing.synchronize()
    elif isinstance(thing, moorage.Registration):
        assert thing.device_address
    elif isinstance(thing, moorage.Context):
        thing.pool().stats()


def use_all(things):
    for thing in things:
        if getattr(thing, "closed", False):
            with pytest.raises(moorage.InvalidError, match="closed"):
                use(thing)
        else:
            use(thing)


def test_any_order_of_closing_and_collecting():
    gc.collect()
    before = rig.model.rig_held()
    for seed in range(60):
        chance, things = random.Random(seed), everything()
        chance.shuffle(things)
        while things:
            if hasattr(things[-1], "close") and chance.random() < 0.5:
                things[-1].close()
                things[-1].close()
                use_all(things)
            cycle = [things.pop()]
            if chance.random() < 0.3:
                cycle.append(cycle)
            del cycle
            use_all(things)
        if seed % 20 == 19:
            gc.collect()
            assert (rig.verdict(), rig.model.rig_held()) == ("", before), seed


def test_closing_a_context_releases_what_is_still_named():
    before = rig.model.rig_held()
    with moorage.Context("cuda") as context:
        pool, stream = context.pool(), context.create_stream()
        buffer = pool.alloc(MIB, stream=stream)
        part = buffer[1:][1:]
    assert all(thing.closed for thing in (pool, stream, buffer, part))
    assert rig.model.rig_held() == before


BLOCKING_CALLS = {
    "alloc": lambda ctx, pool, stream, buffer: pool.alloc(256 * MIB),
    "copy": lambda ctx, pool, stream, buffer: ctx.copy(buffer, bytes(8)),
    "fill": lambda ctx, pool, stream, buffer: ctx.fill(buffer, 0),
    "batch": lambda ctx, pool, stream, buffer: ctx.copy_batch([(buffer, bytes(8))], stream=stream),
    "synchronize": lambda ctx, pool, stream, buffer: stream.synchronize(),
    "trim": lambda ctx, pool, stream, buffer: pool.trim(),
    "pin": lambda ctx, pool, stream, buffer: ctx.create_pool("pinned", size=MIB),
    "register": lambda ctx, pool, stream, buffer: ctx.register(bytearray(8)),
    "reserve": lambda ctx, pool, stream, buffer: pool.reserve(64 * MIB),
    "sleep": lambda ctx, pool, stream, buffer: ctx.sleep(drop=True),
    "close": lambda ctx, pool, stream, buffer: pool.close(),
}


@pytest.mark.parametrize("name", BLOCKING_CALLS)
def test_a_call_in_the_driver_lets_python_run_and_survives_a_close(ctx, name):
    pool, stream = ctx.create_pool(), ctx.create_stream()
    pool.set_tag("any")
    buffer = pool.alloc(8)
    pool.alloc(8 * MIB).close()
    rig.model.rig_hold_next_call()
    with ThreadPoolExecutor(2) as other:
        call = other.submit(BLOCKING_CALLS[name], ctx, pool, stream, buffer)
        rig.model.rig_await_held_call()
        assert not call.done()
        # On a further thread, since a release may need a lock that the held call has.
        closing = other.submit(ctx.close)
        while not ctx.closed:
            time.sleep(0)
        rig.model.rig_let_go()
        closing.result()
    assert call.exception() is None or "closed" in str(call.exception())


def test_threads_allocate_while_pressure_collects_garbage():
    context = moorage.Context("sim")
    pool = context.create_pool(limit=64 * MIB)
    collectors = set()

    def collect(size, attempt):
        collectors.add(threading.get_ident())
        gc.collect()
        return pool.stats().limit and attempt < 100_000

    def churn(seed):
        chance, stream = random.Random(seed), context.create_stream()
        for _ in range(100):
            garbage = [pool.alloc(chance.randint(1, 4 * MIB), stream=stream)]
            garbage.append(garbage)
            del garbage

    pool.on_pressure(collect)
    gc.freeze()  # so that a collection is quick
    gc.disable()
    try:
        with context, ThreadPoolExecutor(8) as threads:
            list(threads.map(churn, range(8)))
            gc.collect()
            assert (pool.stats().allocations, pool.stats().blocks) == (800, 0)
    finally:
        gc.enable()
        gc.unfreeze()
    assert collectors


class Worker:
    """Its own buffer's stream, which may be destroyed before the buffer goes."""

    def __init__(self, pool, tag):
        self.stream = rig.ForeignStream()
        self.scratch = pool.alloc(6 * MIB, stream=self)
        rig.write(self.stream.ptr, self.scratch.address, 6 * MIB, tag)

    def __cuda_stream__(self):
        return self.stream.__cuda_stream__()


def test_a_buffer_that_its_stream_refers_to_is_collected(ctx):
    pool = ctx.create_pool(limit=8 * MIB)
    for tag in range(1, 5):
        Worker(pool, tag)
        gc.collect()
        assert (pool.stats().blocks, rig.verdict()) == (0, "")


def test_a_finalizer_in_such_a_cycle_still_has_the_buffer(ctx):
    stream, seen = ctx.create_stream(), bytearray(4)

    class Holder:
        __cuda_stream__ = stream.__cuda_stream__

    class Saver:
        def __del__(self):
            ctx.copy(seen, self.scratch)

    holder = Holder()
    holder.scratch = ctx.pool().alloc(4, stream=holder)
    # Finalizers run oldest first, so the block's comes before this one's.
    saver = holder.saver = Saver()
    saver.scratch = holder.scratch
    ctx.fill(saver.scratch, 7, stream=stream)
    del holder, saver
    gc.collect()
    assert (set(seen), ctx.pool().stats().blocks) == ({7}, 0)


def test_registered_memory_in_a_cycle_is_unpinned_before_it_goes(ctx):
    before, pinned_at_the_end = rig.model.rig_registered(), []

    class Staging(bytearray):
        pass

    for refers_back in True, False:
        staging = Staging(MIB)
        cycle = vars(staging) if refers_back else {}
        cycle.update(pin=ctx.register(staging), cycle=cycle)
        del staging, cycle
        gc.collect()
        assert rig.model.rig_registered() == before
        assert not any(isinstance(each, Staging) for each in gc.get_objects())

    # The collector does not see a NumPy array, so this callback comes only with the last reference.
    array = np.zeros(MIB, np.uint8)
    weakref.finalize(array, lambda: pinned_at_the_end.append(rig.model.rig_registered()))
    cycle = [ctx.register(array)]
    cycle.append(cycle)
    del array, cycle
    gc.collect()
    assert pinned_at_the_end == [before]


@pytest.mark.parametrize("array", [lambda buffer: np.frombuffer(buffer, np.uint8), np.from_dlpack])
def test_an_array_does_not_keep_its_pools_callback(ctx, array):
    class Cache:
        def __init__(self):
            self.pool = ctx.create_pool("pinned")
            self.pool.on_pressure(self.evict)
            self.array = array(self.pool.alloc(MIB))

        def evict(self, size, attempt):
            return False

    cache = weakref.ref(Cache())
    gc.collect()
    assert cache() is None


def test_buffers_outlive_their_pool_object_and_close_with_the_context(ctx):
    buffers = [ctx.create_pool().alloc(1), ctx.create_pool().reserve(8 * MIB)]
    buffers.append(ctx.import_buffer(buffers[0].export()))
    gc.collect()
    ctx.close()
    assert all(buffer.closed for buffer in buffers)
