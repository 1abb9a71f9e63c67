"""Statistics, limits, running out, and the order of streams."""

import ctypes
import gc
import os
import threading

import pytest
from isolated import GIB, MIB, both, holds, limit_to, stall, take, torch, under


@both
def test_peaks_and_empty_cache():
    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats()
    block = take(256 * MIB)
    assert torch.cuda.memory_allocated() == 256 * MIB
    assert torch.accelerator.memory_allocated() == 256 * MIB
    del block
    assert torch.cuda.memory_allocated() == 0
    assert torch.cuda.max_memory_allocated() == 256 * MIB
    assert 256 * MIB <= torch.cuda.memory_reserved() <= 264 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
    assert torch.cuda.max_memory_reserved() >= 256 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == torch.cuda.max_memory_reserved() == 0


@both
def test_memory_stats():
    blocks = [take(size) for size in (0, 1, 513, MIB, 30 * MIB)]
    assert blocks[0].data_ptr() == 0
    assert all(block.data_ptr() % 512 == 0 for block in blocks)
    del blocks[2]
    stats = torch.cuda.memory_stats()
    expected = {
        "allocation.all.current": 3,
        "allocation.all.allocated": 4,
        "allocation.small_pool.freed": 1,
        "active.large_pool.current": 1,
        "requested_bytes.small_pool.peak": 1 + 513 + MIB,
        "allocated_bytes.small_pool.current": 512 + MIB,
        "allocated_bytes.large_pool.current": 30 * MIB,
        "active_bytes.all.peak": 512 + 1024 + 31 * MIB,
        "reserved_bytes.all.allocated": torch.cuda.memory_reserved(),
        "segment.all.current": len(torch.cuda.memory_snapshot()),
        "num_ooms": 0,
    }
    assert {key: stats[key] for key in expected} == expected
    assert stats["num_device_alloc"] > 0
    assert "31744 KiB" in torch.cuda.memory_summary()
    torch.cuda.reset_accumulated_memory_stats()
    stats = torch.cuda.memory_stats()
    assert stats["allocation.all.allocated"] == stats["reserved_bytes.all.allocated"] == 0
    assert stats["allocation.all.current"] == 3


@both
def test_fraction_and_recovery_from_out_of_memory():
    limit_to(GIB)
    assert 0 < torch.cuda.get_per_process_memory_fraction() < 1
    observed = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *facts: observed.append(facts))
    size = 3 * GIB
    while True:
        try:
            block = take(size, 7)
            break
        except torch.OutOfMemoryError as failure:
            assert type(failure) is torch.OutOfMemoryError
            assert str(failure).startswith("CUDA out of memory.")
            size //= 2
    assert size == 768 * MIB and holds(block, 7)
    assert [facts[1] for facts in observed] == [3 * GIB, 3 * GIB // 2]
    assert torch.cuda.memory_stats()["num_ooms"] == 2
    assert torch.cuda.max_memory_reserved() <= GIB
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert holds(take(2 * GIB, 1), 1)
    for absurd in (1 << 40, 1 << 50, 1 << 62):
        with pytest.raises(torch.OutOfMemoryError):
            take(absurd)


@both
def test_the_cache_of_one_stream_saves_another():
    limit_to(GIB)
    for byte in range(4):
        with torch.cuda.stream(torch.cuda.Stream()):
            assert holds(take(768 * MIB, byte), byte)


def check_record_stream(side):
    block = take(64 * MIB, 1)
    seen = take(64 * MIB, 0)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        stall()
        seen.copy_(block)
    block.record_stream(side)
    del block
    scribbles = [take(64 * MIB, 2) for _ in range(4)]
    side.synchronize()
    assert holds(seen, 1) and holds(scribbles[0], 2)


@both
def test_record_stream():
    check_record_stream(torch.cuda.Stream())


@both
def test_a_tensor_outlives_its_external_stream():
    handle = ctypes.c_void_p()
    torch.cuda.init()
    assert torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(handle)) == 0
    external = torch.cuda.ExternalStream(handle.value)
    check_record_stream(external)
    with torch.cuda.stream(external):
        for byte in range(20):
            block = take(64 * MIB, byte)
    external.synchronize()
    assert torch.cuda.cudart().cudaStreamDestroy(handle.value) == 0
    assert holds(block, 19)
    del block
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


@both
def test_threads_on_their_own_streams():
    sound = []

    def work(byte):
        with torch.cuda.stream(torch.cuda.Stream()):
            blocks = [take(1 + (step * 7919 * byte) % (8 * MIB), byte) for step in range(8)]
            for step in range(2000):
                blocks[step % 8] = take(1 + (step * 104729 * byte) % (8 * MIB), byte)
            sound.append(all(holds(block, byte) for block in blocks))

    threads = [threading.Thread(target=work, args=(byte,)) for byte in range(1, 7)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    gc.collect()
    assert sound == [True] * 6
    assert torch.cuda.memory_allocated() == 0


@both
def test_raw_and_uncached_blocks():
    pointer = torch.cuda.caching_allocator_alloc(1000, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == 1024
    torch.cuda.caching_allocator_delete(pointer)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(pointer)
    torch.cuda.caching_allocator_enable(False)
    block = take(MIB, 3)
    assert torch.cuda.memory_allocated() == 0
    torch.cuda.caching_allocator_enable(True)
    assert holds(block, 3)


@both
def test_cudnn_benchmark():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    layer = torch.nn.Conv2d(16, 32, 3)
    images = torch.randn(8, 16, 32, 32)
    expected = layer(images)
    limit_to(256 * MIB)
    result = layer.cuda()(images.cuda())
    result.sum().backward()
    torch.testing.assert_close(result.cpu(), expected, atol=1e-3, rtol=1e-3)


@both
def test_the_first_block_makes_the_context_current():
    block = take(MIB)
    context = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    assert context.value and block.data_ptr()


@under("moorage")
def test_settings_that_come_late_are_named():
    os.environ["PYTORCH_ALLOC_CONF"] = "garbage_collection_threshold:0.5"
    with pytest.warns(UserWarning, match="no effect under Moorage: garbage_collection_threshold"):
        take(1)
    assert torch.cuda.memory._snapshot()["allocator_settings"]["expandable_segments"]
    with pytest.warns(UserWarning, match="no effect under Moorage: max_split_size_mb"):
        torch._C._accelerator_setAllocatorSettings("max_split_size_mb:64")


@under("moorage")
def test_a_late_refusal_of_expandable_segments_gives_plain_memory():
    os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:False"
    block = take(64 * MIB, 1)
    snapshot = torch.cuda.memory._snapshot()
    assert not snapshot["allocator_settings"]["expandable_segments"]
    assert {each["is_expandable"] for each in snapshot["segments"]} == {False}
    assert holds(block, 1)
