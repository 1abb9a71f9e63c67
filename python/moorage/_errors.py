"""One exception for each kind of failure. The extension finds them here by name."""


class Error(Exception):
    """Any failure of Moorage's."""


class InvalidError(Error, ValueError):
    """A bad argument or setting, or a closed object."""


class BadDeviceError(InvalidError):
    """No such device, or a stream of another one."""


class BadAlignmentError(InvalidError):
    """Not a power of two, or above 1 GiB."""


class OutOfRangeError(InvalidError):
    """Bytes that pass the end of their block."""


class OverlapError(InvalidError):
    """Ranges overlap that must not."""


class OutOfMemoryError(Error, MemoryError):
    """The limit, the device or the host has no more."""


class TooLargeError(OutOfMemoryError):
    """A size that no address space holds."""


class UnknownPointerError(Error, LookupError):
    """An address in no live block or known range."""


class BusyError(Error):
    """Still in use, capturing or asleep; try again once it is not."""


class NotPeerError(Error):
    """That device cannot reach this memory."""


class UnsupportedError(Error):
    """The backend, pool or framework lacks this."""


class NoDriverError(Error):
    """The backend's driver is not installed."""


class DriverError(Error):
    """The driver failed; the message has its code."""


class CancelledError(Error):
    """Pinning was cancelled."""


class ForkedError(Error):
    """The object is a parent process's."""


class DisconnectedError(Error):
    """The other end of a socket is gone, or stopped in the middle of a block."""
