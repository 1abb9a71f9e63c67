"""Pinned host memory, and loaders."""

import os

import moorage
from isolated import MIB, both, holds, moorage_only, on_moorage, stall, take, torch


def pinned(size, byte):
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).fill_(byte)


@both
def test_a_pinned_block_waits_for_its_copy():
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            seen = take(MIB, 0)
            spares = [pinned(2 * MIB, 0) for _ in range(5)]
            del spares
            block = pinned(2 * MIB, 1)
            assert block.is_pinned() and block[MIB:].is_pinned()
            stall()
            seen.copy_(block[MIB:], non_blocking=True)
            del block
            scribbles = [pinned(2 * MIB, 2) for _ in range(4)]
            assert holds(seen, 1) and holds(scribbles[0], 2)


@moorage_only
def test_a_pinned_block_waits_for_a_copy_of_moorages():
    stream, seen, block = torch.cuda.Stream(), take(MIB, 0), pinned(MIB, 1)
    with torch.cuda.stream(stream):
        stall()
    moorage.default_context().copy(seen, block, stream=stream)
    del block
    scribbles = [pinned(MIB, 2) for _ in range(4)]
    stream.synchronize()
    assert holds(seen, 1) and holds(scribbles[0], 2)


@both
def test_host_memory_stats():
    torch.cuda.init()
    block = pinned(72 * MIB, 1)
    stats = torch.cuda.host_memory_stats()
    assert stats["allocated_bytes.current"] == (72 if on_moorage() else 128) * MIB
    assert stats["active_requests.current"] == stats["num_host_alloc"] == 1
    del block
    torch._C._host_emptyCache()
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] == 0
    torch.cuda.reset_peak_host_memory_stats()
    assert torch.cuda.host_memory_stats()["allocated_bytes.peak"] == 0


@moorage_only
def test_pinned_tensors_are_aligned_for_direct_io():
    pinned(256 * MIB, 0)
    blocks = [pinned(size, 0) for size in (100, 100, 4096, 1 << 16, MIB, 16 * MIB)]
    assert [block.data_ptr() % (512 if len(block) < 4096 else 4096) for block in blocks] == [0] * 6


@both
def test_a_forked_child_reads_pinned_memory():
    block = pinned(8 * MIB, 3)
    on_device = take(MIB, 4)
    child = os.fork()
    if child == 0:
        sound = block[0].item() == block[-1].item() == 3
        del block, on_device
        os._exit(0 if sound else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert holds(block.cuda(), 3) and holds(on_device, 4)


@both
def test_a_loader_with_forked_workers():
    rows = torch.arange(256.0).repeat_interleave(1024).view(256, 1024)
    total = torch.zeros((), device="cuda", dtype=torch.float64)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(rows),
        batch_size=16,
        num_workers=2,
        pin_memory=True,
        multiprocessing_context="fork",
    )
    for _ in range(2):
        for (batch,) in loader:
            assert batch.is_pinned()
            total += batch.to("cuda", non_blocking=True).double().sum()
    assert total.item() == 2 * rows.double().sum().item()


@both
def test_pinned_blocks_are_reused_inside_a_mem_pool():
    with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
        for byte in range(20):
            assert holds(pinned(8 * MIB, byte).to("cuda", non_blocking=True), byte)
    assert torch.cuda.host_memory_stats()["allocated_bytes.peak"] <= 32 * MIB
