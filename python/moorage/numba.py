"""Numba's device arrays on Moorage's heap. Its pinned and managed memory stay its own."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cuda.bindings.driver import CUresult, cuMemGetInfo
from numba import cuda
from numba.cuda.cudadrv import driver

from . import _native
from ._client import Client
from ._errors import BusyError, OutOfMemoryError, UnsupportedError
from ._stream import ANY

__all__ = ["install"]

_client = Client("numba")


def install() -> None:
    """Call before Numba first uses a device, or set NUMBA_CUDA_MEMORY_MANAGER=moorage.numba."""
    # Numba settles on a manager when it makes its first context.
    if driver._memory_manager not in (None, _Manager):
        raise BusyError(f"too late: Numba already uses {driver._memory_manager.__name__}")
    cuda.set_memory_manager(_Manager)
    driver.Device.reset = _refuse_reset


def _refuse_reset(_device: object) -> None:
    """In place of Numba's method, which resets the device even if its manager raises."""
    raise UnsupportedError(
        "cuda.close() and Device.reset() would reset the device under Moorage's heap, which other "
        "libraries share; drop the arrays and call cuda.current_context().reset()"
    )


class _Manager(driver.NumbaCUDAMemoryManager):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._deferrals: list[list[_native.Handle]] = []
        # NUMBA_CUDA_MEMORY_MANAGER does not go through install().
        driver.Device.reset = _refuse_reset

    def reset(self) -> None:
        """Live arrays stay: one that dangled would write into another library's memory."""
        super().reset()
        _client.trim("device", int(self.context.device.id))

    def memalloc(self, size: int) -> Any:
        try:
            # Numba names no stream, and has no null pointer.
            block = _client.alloc("device", int(self.context.device.id), max(size, 1), ANY)
        except OutOfMemoryError as error:
            raise driver.CudaAPIError(CUresult.CUDA_ERROR_OUT_OF_MEMORY, str(error)) from error
        return driver.MemoryPointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(block.address),
            size,
            finalizer=partial(self._free, block),
        )

    def _free(self, block: _native.Handle) -> None:
        """The block goes with its last reference, which is the finalizer's unless it is kept."""
        for kept in self._deferrals[:]:
            kept.append(block)

    @contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        kept: list[_native.Handle] = []
        self._deferrals.append(kept)
        try:
            with super().defer_cleanup():
                yield
        finally:
            self._deferrals = [other for other in self._deferrals if other is not kept]
            kept.clear()

    def get_memory_info(self) -> Any:
        # Numba's way to the same call takes longer than all the rest. It raises Numba's errors.
        failure, free, total = cuMemGetInfo()
        if failure:
            free, total = super().get_memory_info()
        cached, reserved, limit = _client.room("device", int(self.context.device.id))
        if limit:
            free, total = min(free, max(limit - reserved, 0)), min(total, limit)
        return driver.MemoryInfo(free + cached, total)

    def get_ipc_handle(self, memory: Any) -> Any:
        try:
            return super().get_ipc_handle(memory)
        except driver.CudaAPIError as error:
            raise UnsupportedError("get_ipc_handle needs MOORAGE_POLICY=segmented") from error


# The name that NUMBA_CUDA_MEMORY_MANAGER looks for.
_numba_memory_manager = _Manager
