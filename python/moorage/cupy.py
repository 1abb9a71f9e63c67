"""CuPy on Moorage's heap."""

from typing import Any

import cupy
from cupy.cuda import runtime

from . import _native
from ._client import Client
from ._errors import OutOfMemoryError

__all__ = ["install"]

_CUDA_ERROR_MEMORY_ALLOCATION = 2

_client = Client("cupy")


def install() -> None:
    """Makes CuPy's later arrays and pinned memory come from the default context."""
    cupy.cuda.set_allocator(_alloc)
    cupy.cuda.set_pinned_memory_allocator(_alloc_pinned)


def _alloc(size: int) -> Any:
    device = runtime.getDevice()
    stream = cupy.cuda.get_current_stream(device)
    try:
        block = _client.alloc("device", device, size, stream.ptr, stream)
    except OutOfMemoryError as error:
        stats = _client.pool("device", device).stats()
        raise cupy.cuda.memory.OutOfMemoryError(size, stats.reserved, stats.limit) from error
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.address, size, block, device), 0)


class _PinnedMemory:
    def __init__(self, block: _native.Handle, size: int) -> None:
        self._block, self.ptr, self.size = block, block.address, size

    def __int__(self) -> int:
        return self.ptr


def _alloc_pinned(size: int) -> Any:
    device = runtime.getDevice()
    stream = cupy.cuda.get_current_stream(device)
    try:
        block = _client.alloc("pinned", device, size, stream.ptr, stream)
    except OutOfMemoryError as error:
        # On this one, CuPy falls back to a pageable copy.
        raise runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION) from error
    return cupy.cuda.PinnedMemoryPointer(_PinnedMemory(block, size), 0)
