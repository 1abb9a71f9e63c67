"""Stream-ordered accelerator memory. Importing this starts no driver and no thread."""

from . import _native
from ._buffer import Buffer, SparseBuffer
from ._context import Context, Registration, default_context
from ._errors import (
    BadAlignmentError,
    BadDeviceError,
    BusyError,
    CancelledError,
    DisconnectedError,
    DriverError,
    Error,
    ForkedError,
    InvalidError,
    NoDriverError,
    NotPeerError,
    OutOfMemoryError,
    OutOfRangeError,
    OverlapError,
    TooLargeError,
    UnknownPointerError,
    UnsupportedError,
)
from ._paths import include_path, library_path
from ._pool import Pinning, Pool
from ._stream import Stream
from ._types import ClientUse, Info, Kind, Moved, Stats, TagUse, compare_versions

__version__ = _native.version

__all__ = [
    "BadAlignmentError",
    "BadDeviceError",
    "Buffer",
    "BusyError",
    "CancelledError",
    "ClientUse",
    "Context",
    "DisconnectedError",
    "DriverError",
    "Error",
    "ForkedError",
    "Info",
    "InvalidError",
    "Kind",
    "Moved",
    "NoDriverError",
    "NotPeerError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "OverlapError",
    "Pinning",
    "Pool",
    "Registration",
    "SparseBuffer",
    "Stats",
    "Stream",
    "TagUse",
    "TooLargeError",
    "UnknownPointerError",
    "UnsupportedError",
    "compare_versions",
    "default_context",
    "include_path",
    "library_path",
]
