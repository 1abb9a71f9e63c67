"""Finding the bytes of any object that copies and registration take."""

from typing import Any, NamedTuple, Protocol, TypeAlias

from . import _native
from ._buffer import DLPACK_CUDA, Buffer
from ._errors import InvalidError

_DLPACK_MANAGED = 13


class _HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


Memory: TypeAlias = _HasBuffer | _HasDLPack


class Extent(NamedTuple):
    address: int
    size: int
    read_only: bool
    owner: object  # the bytes stay where they are while this lives


def extent_of(memory: Any, stream: int) -> Extent:
    """The owner of a device array orders its work before `stream`, a native handle."""
    if isinstance(memory, Buffer):
        return Extent(memory._address, memory._size, False, memory._open())
    lends = hasattr(memory, "__dlpack__")
    if lends and memory.__dlpack_device__()[0] in (DLPACK_CUDA, _DLPACK_MANAGED):
        return _through_dlpack(memory, stream=stream)
    try:
        view = memoryview(memory)
    except TypeError:
        if lends:
            return _through_dlpack(memory)
        name = type(memory).__name__
        raise TypeError(f"a {name} has neither the buffer protocol nor DLPack") from None
    if not view.c_contiguous:
        raise InvalidError("the memory is not C-contiguous")
    return Extent(_native.view_address(view), view.nbytes, view.readonly, view)


def _through_dlpack(memory: Any, **options: int) -> Extent:
    try:
        capsule = memory.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer older than DLPack 1
        capsule = memory.__dlpack__(**options)
    return Extent(*_native.read_dlpack(capsule), capsule)


def writable(extent: Extent) -> Extent:
    if extent.read_only:
        raise InvalidError("the destination is read-only")
    return extent


def transfer(to: Extent, source: Extent) -> tuple[int, int, int]:
    if to.size != source.size:
        raise InvalidError(f"the destination has {to.size} bytes and the source {source.size}")
    return writable(to).address, source.address, to.size
