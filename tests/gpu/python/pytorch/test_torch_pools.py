"""torch.cuda.MemPool, and sleep by tag."""

import ctypes
import gc

import pytest
from isolated import GIB, MIB, both, holds, limit_to, moorage_only, take, torch
from users_allocator import UsersAllocator


def lies_in(block, segments):
    return any(0 <= block.data_ptr() - each["address"] < each["total_size"] for each in segments)


@both
def test_mem_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        assert pool.use_count() == 2
        inside = take(64 * MIB, 1)
    outside = take(64 * MIB, 2)
    assert pool.use_count() == 1
    assert lies_in(inside, pool.snapshot()) and not lies_in(outside, pool.snapshot())
    del inside, outside
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() >= 64 * MIB
    del pool
    assert torch.cuda.memory_reserved() == 0


@both
def test_mem_pool_on_an_allocator_of_the_users():
    driver = ctypes.CDLL("libcuda.so.1")
    allocator = UsersAllocator(driver.cuMemAlloc_v2, driver.cuMemFree_v2)
    given = allocator.given
    take(1, 0)
    pool = torch.cuda.MemPool(allocator.plugged)
    with torch.cuda.use_mem_pool(pool):
        blocks = [take(size, 3) for size in (100, 200, 30 * MIB)]
        with pytest.raises(torch.OutOfMemoryError):
            take(1 << 40)
    assert {each["address"]: each["total_size"] for each in pool.snapshot()} == given
    assert all(lies_in(block, pool.snapshot()) and holds(block, 3) for block in blocks)
    del blocks, pool
    gc.collect()
    assert not given


@both
def test_use_on_oom_and_no_split():
    limit_to(GIB)
    spare = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(spare):
        take(768 * MIB)
    assert lies_in(take(512 * MIB), spare.snapshot())

    unsplit = torch.cuda.MemPool(no_split=True)
    with torch.cuda.use_mem_pool(unsplit):
        blocks = [take(4 * MIB) for _ in range(2)]
    assert {each["address"] for each in unsplit.snapshot()} == {b.data_ptr() for b in blocks}
    with torch.cuda.use_mem_pool(unsplit), pytest.raises(torch.OutOfMemoryError):
        take(512 * MIB)


@moorage_only
def test_tensors_and_graphs_sleep_by_tag():
    import moorage.torch

    context = moorage.default_context()
    untagged = take(MIB, 1)
    graph = torch.cuda.CUDAGraph()
    with moorage.torch.tag("weights"):
        weights = take(256 * MIB, 5)
        with moorage.torch.tag("cache"):
            cache = take(256 * MIB, 6)
        with torch.cuda.graph(graph):
            result = (weights + 1) + 1
    context.sleep("cache", drop=True)
    assert holds(weights, 5)
    context.sleep("weights")
    assert torch.cuda.memory_reserved() < 64 * MIB
    assert holds(untagged, 1)
    with pytest.raises(RuntimeError, match="sleep"), moorage.torch.tag("weights"):
        take(1)
    context.wake()
    graph.replay()
    assert holds(weights, 5) and holds(result, 7) and holds(cache.fill_(8), 8)


@moorage_only
def test_a_wake_that_runs_out_of_memory_can_be_repeated():
    import moorage.torch

    context = moorage.default_context()
    limit_to(GIB + 128 * MIB)
    blocks = []
    for byte in range(4):
        with moorage.torch.tag(f"part {byte}"):
            blocks.append(take(256 * MIB, byte))
    context.sleep()
    obstacle = take(512 * MIB)
    reserved = torch.cuda.memory_reserved()
    with pytest.raises(moorage.OutOfMemoryError):
        context.wake()
    assert torch.cuda.memory_reserved() <= reserved
    del obstacle
    context.wake()
    assert all(holds(block, byte) for byte, block in enumerate(blocks))
