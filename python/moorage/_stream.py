"""Streams: Moorage's own, and those of other libraries."""

from typing import Protocol, TypeAlias

from . import _native
from ._errors import InvalidError
from ._resource import Resource

# The numbers of DLPack, which the extension shares.
ANY = -1
LEGACY = 1


class _HasStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


# A Stream, one of PyTorch, CuPy, Numba or cuda.core, or a native handle.
StreamLike: TypeAlias = _HasStream | int


class Stream(Resource):
    """A non-blocking stream. Do not capture graphs on it: use a framework's stream for that."""

    device: int

    def synchronize(self) -> None:
        """Waits for the work queued so far."""
        _native.stream_sync(self._handle, self.device, self._handle)

    def follow(self, leader: StreamLike | None) -> None:
        """Makes later work here wait for that queued so far on `leader`, or the default stream."""
        _native.stream_follow(self._handle, self.device, self._handle, argument(leader))

    def __cuda_stream__(self) -> tuple[int, int]:
        # Whoever asks holds this object, and cannot tell us when it has finished.
        self._lent = self._handle
        return 0, native(self)


def argument(stream: StreamLike | None) -> _native.Handle | int | None:
    """What the extension takes for a stream."""
    if stream is None:
        return LEGACY
    if isinstance(stream, Stream):
        return stream._handle
    if hasattr(stream, "__cuda_stream__"):
        number = int(stream.__cuda_stream__()[1])
    elif isinstance(stream, int) and not isinstance(stream, bool):
        number = stream
    else:
        raise TypeError(f"{stream!r} is no stream: it is no handle, and lacks __cuda_stream__")
    if number < 0:
        raise InvalidError(f"{stream!r} has the handle {number}")
    return number or LEGACY


def native(stream: StreamLike | None) -> int:
    given = argument(stream)
    if given is None:
        raise InvalidError("the stream is closed")
    return given if isinstance(given, int) else given.stream
