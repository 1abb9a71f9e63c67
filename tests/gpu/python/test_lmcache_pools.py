"""LMCache's own allocators on Moorage's pools, with PyTorch's copies."""

import os
from pathlib import Path

import moorage.lmcache
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("lmcache")

SIZE = 64 << 20
HUGE_PAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")


@pytest.mark.parametrize("kind", ["plain", "numa", "huge", "huge numa", "shared"])
def test_a_chunk_goes_out_and_comes_back(kind):
    from lmcache.v1.memory_allocators.mixed_memory_allocator import MixedMemoryAllocator
    from lmcache.v1.system_detection import NUMAMapping

    if "huge" in kind and not (HUGE_PAGES.exists() and int(HUGE_PAGES.read_text()) >= SIZE >> 21):
        pytest.skip("too few huge pages are reserved")
    moorage.lmcache.install()
    options = {
        "plain": {},
        "numa": {"numa_mapping": NUMAMapping({0: 0})},
        "huge": {"use_hugepages": True},
        "huge numa": {"use_hugepages": True, "numa_mapping": NUMAMapping({0: 0})},
        "shared": {"shm_name": f"/moorage-test-{os.getpid()}"},
    }
    cache = torch.randn(2, 32, 256, 1024, device="cuda", dtype=torch.bfloat16)
    allocator = MixedMemoryAllocator(SIZE, **options[kind])
    try:
        chunk = allocator.allocate(cache.shape, cache.dtype).tensor
        assert chunk.is_pinned()
        assert moorage.default_context().lookup(chunk.data_ptr()).size == SIZE
        assert torch.equal(chunk.copy_(cache, non_blocking=True).cuda(non_blocking=True), cache)
    finally:
        allocator.close()
