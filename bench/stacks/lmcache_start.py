"""The time that LMCache's allocator takes to start. Usage: lmcache_start.py moorage|stock GIB"""

import json
import os
import sys
import time

import torch

# The extension may name functions of a later PyTorch, which pinning does not call. If it failed
# to load, LMCache would fall back on slower code.
sys.setdlopenflags(os.RTLD_LAZY)


def main(which: str, gib: int) -> None:
    import lmcache
    from lmcache.v1.memory_allocators.mixed_memory_allocator import MixedMemoryAllocator

    assert lmcache.device_ops.alloc_pinned_ptr is sys.modules["lmcache.cuda_ops"].alloc_pinned_ptr
    if which == "moorage":
        import moorage.lmcache

        moorage.lmcache.install()
    cache = torch.randn(2, 32, 256, 1024, device="cuda", dtype=torch.bfloat16)
    start = time.perf_counter()
    allocator = MixedMemoryAllocator(gib << 30)
    seconds = time.perf_counter() - start
    chunk = allocator.allocate(cache.shape, cache.dtype)
    assert chunk.tensor.is_pinned() and torch.equal(chunk.tensor.copy_(cache).cuda(), cache)
    chunk.ref_count_down()
    print(json.dumps({"seconds": seconds, "version": lmcache.__version__}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
