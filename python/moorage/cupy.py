"""CuPy on Moorage's heap."""

import gc
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, cast

import cupy
from cupy.cuda import memory_hook, runtime

from . import _native
from ._client import Client, stop_nccl_graph_registration
from ._context import default_context
from ._errors import ForkedError, OutOfMemoryError, UnsupportedError
from ._types import Kind

__all__ = ["install"]

_CUDA_ERROR_MEMORY_ALLOCATION = 2
# CuPy has deprecated it.
_EXTERNAL_STREAM = getattr(cupy.cuda, "ExternalStream", type(None))

_client = Client("cupy")

# CuPy's own pools. They may hold older arrays, and the first keeps the limits, so that those count
# however they were set: by the variable, before install(), or through an older reference.
_former = cupy.get_default_memory_pool()
_former_pinned = cupy.get_default_pinned_memory_pool()

_limit_lock = threading.RLock()  # makes one step of checking a limit and allocating

_destroy_stream = cupy.cuda.Stream.__del__
_begin_capture = cupy.cuda.Stream.begin_capture


def install() -> None:
    """Makes CuPy's later arrays and pinned memory come from the default context."""
    pool = _Pool()
    cupy.cuda.Stream.__del__ = _detach_and_destroy
    cupy.cuda.Stream.begin_capture = _fence_and_begin_capture
    # The extension passes this function's optional argument, of which its C signature says nothing.
    if "get_current_stream(int device_id=-1)" in (
        cupy.cuda.stream.get_current_stream.__doc__ or ""
    ):
        in_c = _native.cupy_methods(
            _alloc,
            pool.used_bytes,
            _place,
            _argument,
            getattr(cupy.cuda.device, "__pyx_capi__", {}).get("get_device_id"),
            getattr(cupy.cuda.stream, "__pyx_capi__", {}).get("get_current_stream"),
            memory_hook.get_memory_hooks,
            cupy.cuda.Stream.null,
            _EXTERNAL_STREAM,
            cupy.cuda.BaseMemory,
            cupy.cuda.MemoryPointer,
        )
        for name, method in in_c.items():
            setattr(pool, name, method)
    cupy._default_memory_pool, cupy._default_pinned_memory_pool = pool, _PinnedPool()
    cupy.cuda.set_allocator(pool.malloc)
    cupy.cuda.set_pinned_memory_allocator(_alloc_pinned)
    stop_nccl_graph_registration()


def _place(device: int) -> tuple[object, ...]:
    """What native/cupy.c keeps of a device."""
    _former.get_limit()  # makes CuPy's pool for each device
    # The device's own pool answers without asking the runtime for the current device.
    pools = [each for each in gc.get_referents(_former) if isinstance(each, tuple)]
    former = pools[0][device] if len(pools) == 1 else _former
    place = _client.place("device", device)
    return place.alias, place.client, former.get_limit, former.used_bytes


def _argument(stream: Any) -> "int | _native.Handle":
    """The stream as the library takes it. One that CuPy has made, and will destroy, is attached."""
    facts = vars(stream)
    if "_moorage_argument" not in facts:
        argument = stream.ptr
        is_foreign = facts.get("_foreign_stream_ref") is not None
        if type(stream) is cupy.cuda.Stream and stream.device_id >= 0 and not is_foreign:
            argument = _native.stream_attach(default_context()._handle, stream.device_id, argument)
        # Another thread may have attached it meanwhile.
        if facts.setdefault("_moorage_argument", argument) is not argument:
            _detach(argument)
    return cast("int | _native.Handle", facts["_moorage_argument"])


def _detach(argument: object) -> None:
    if isinstance(argument, _native.Handle):
        with suppress(ForkedError):
            _native.stream_detach(argument)


def _detach_and_destroy(stream: Any, is_ending: Callable[[], bool] = sys.is_finalizing) -> None:
    if not is_ending():
        _detach(vars(stream).pop("_moorage_argument", None))
        _destroy_stream(stream)


@wraps(_begin_capture)
def _fence_and_begin_capture(stream: Any, *given: object, **named: object) -> None:
    # The graph can have memory that the warm-up freed only if an event covers it, and an attached
    # stream gets none during its capture.
    if isinstance(vars(stream).get("_moorage_argument"), _native.Handle):
        _native.streams_fence(default_context()._handle, stream.device_id)
    _begin_capture(stream, *given, **named)


class _OnExternalStream:
    """A block whose stream may be destroyed before it is freed, as CuPy's own pool allows."""

    def __init__(self, block: _native.Handle, device: int) -> None:
        self._block, self._device = block, device

    def __del__(self) -> None:
        if sys.is_finalizing():
            return
        if cupy.cuda.get_current_stream(self._device).ptr != self._block.stream:
            _native.forget_stream(self._block)


def _take(kind: Kind, device: int, size: int, tried: bool = False) -> tuple[int, object]:
    """The address, and what keeps it."""
    stream = cupy.cuda.get_current_stream(device)
    block = _client.alloc(kind, device, size, _argument(stream), stream, tried)
    if isinstance(stream, _EXTERNAL_STREAM):
        return block.address, _OnExternalStream(block, device)
    return block.address, block


def _take_within(limit: int, device: int, size: int) -> tuple[int, object]:
    with _limit_lock:
        others = _former.used_bytes()
        if size and not _client.fits("device", device, size, limit - others):
            held = others + _client.held("device", device)
            raise cupy.cuda.memory.OutOfMemoryError(size, held, limit)
        return _take("device", device, size)


def _take_device(device: int, size: int, tried: bool = False) -> tuple[int, object]:
    limit = _former.get_limit()
    try:
        return _take_within(limit, device, size) if limit else _take("device", device, size, tried)
    except OutOfMemoryError as error:
        stats = _client.pool("device", device).stats()
        failure = cupy.cuda.memory.OutOfMemoryError(size, stats.reserved, stats.limit)
        failure.args = (f"{failure} Moorage: {error}",)
        raise failure from None


def _tell_hooks(event: str, **facts: int) -> None:
    for hook in list(memory_hook.get_memory_hooks().values()):
        getattr(hook, event)(**facts)


class _Hooked:
    """A block that CuPy's memory hooks hear of."""

    _owner: object = None

    def __init__(self, device: int, size: int) -> None:
        _tell_hooks("malloc_preprocess", device_id=device, size=size, mem_size=size)
        self._facts = {"device_id": device, "mem_size": size, "mem_ptr": 0, "pmem_id": 0}
        try:
            self.address, self._owner = _take_device(device, size)
            self._facts.update(mem_ptr=self.address, pmem_id=id(self))
        finally:
            _tell_hooks("malloc_postprocess", size=size, **self._facts)

    def __del__(self) -> None:
        if self._owner is not None and not sys.is_finalizing():
            _tell_hooks("free_preprocess", **self._facts)
            self._owner = None
            _tell_hooks("free_postprocess", **self._facts)


def _alloc(size: int, tried: bool = False) -> Any:
    """What native/cupy.c leaves to Python."""
    device = runtime.getDevice()
    owner: object
    if memory_hook.get_memory_hooks():
        owner = _Hooked(device, size)
        address = owner.address
    else:
        address, owner = _take_device(device, size, tried)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, device), 0)


class _PinnedMemory:
    def __init__(self, size: int) -> None:
        self.ptr, self._owner = _take("pinned", runtime.getDevice(), size)
        self.size = size

    def __int__(self) -> int:
        return self.ptr


def _alloc_pinned(size: int) -> Any:
    try:
        return cupy.cuda.PinnedMemoryPointer(_PinnedMemory(size), 0)
    except OutOfMemoryError as error:
        # On this one, CuPy falls back to a pageable copy.
        raise runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION) from error


def _refuse_counting(_pool: object) -> int:
    raise UnsupportedError("Moorage has no n_free_blocks, since its free memory merges and moves")


class _Pool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """What cupy.get_default_memory_pool() gives. Each call is about the current device."""

    malloc: Callable[[int], Any] = staticmethod(_alloc)
    n_free_blocks = _refuse_counting

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        _former.set_limit(size, fraction)

    def get_limit(self) -> int:
        return int(_former.get_limit())

    def used_bytes(self) -> int:
        return int(_former.used_bytes()) + _client.held("device", runtime.getDevice())

    def free_bytes(self) -> int:
        return int(_former.free_bytes()) + _client.room("device", runtime.getDevice())[0]

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def free_all_blocks(self, stream: object = None) -> None:
        _former.free_all_blocks(stream)
        _client.trim("device", runtime.getDevice())

    def free_all_free(self) -> None:
        self.free_all_blocks()


class _PinnedPool(cupy.cuda.PinnedMemoryPool):  # type: ignore[misc]
    malloc = staticmethod(_alloc_pinned)
    n_free_blocks = _refuse_counting

    def free_all_blocks(self) -> None:
        _former_pinned.free_all_blocks()
        _client.trim("pinned", runtime.getDevice())
