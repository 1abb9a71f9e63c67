"""Plain records, and the library's numbers for names."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar, get_args

from . import _native
from ._errors import BadDeviceError, InvalidError

Kind: TypeAlias = Literal[
    "device",
    "pinned",
    "host",
    "managed",
    "fine_grained",
    "uncached",
    "pinned_coherent",
    "pinned_noncoherent",
    "write_combined",
]

# In the order of moor_kind.
KINDS: tuple[Kind, ...] = get_args(Kind)
# Those that the host cannot touch.
DEVICE_KINDS: tuple[Kind, ...] = "device", "fine_grained", "uncached"

# "current" is the device that the calling thread has chosen with its vendor's runtime.
Device: TypeAlias = int | Literal["current"]
_CURRENT_DEVICE = -1000

_Choice = TypeVar("_Choice")


def number_of(what: str, choice: _Choice, choices: tuple[_Choice, ...]) -> int:
    if choice not in choices:
        raise InvalidError(f"{what} is {choice!r}, which is none of {choices}")
    return choices.index(choice)


def device_number(device: int | None) -> int:
    if device is not None and not 0 <= device < 1 << 31:
        raise BadDeviceError(f"there is no device {device}")
    return -1 if device is None else device


def device_or_current(device: Device | None) -> int:
    return _CURRENT_DEVICE if device == "current" else device_number(device)


def device_of(number: int) -> int | None:
    return None if number < 0 else number


def bound(size: int | None) -> int:
    """To the library 0 means no bound, so a bound of nothing is its least one."""
    return 0 if size is None else size or 1


def compare_versions(left: str, right: str) -> int:
    """-1, 0 or 1 as `left` is the older, the same or the newer. "24.1.rc2" precedes "24.1.0"."""
    return _native.version_compare(left, right)


@dataclass(frozen=True, kw_only=True)
class Info:
    """The block or range around an address."""

    address: int
    size: int
    offset: int
    kind: Kind
    device: int | None


@dataclass(frozen=True, kw_only=True)
class ClientUse:
    """What one library holds of one kind of memory on one device, in bytes."""

    name: str
    kind: Kind
    device: int | None
    size: int
    peak: int


@dataclass(frozen=True, kw_only=True)
class Moved:
    """What a sleep or wake did: the bytes of the device that it gave back or took, and those that
    it copied."""

    device: int
    copied: int


@dataclass(frozen=True, kw_only=True)
class TagUse:
    """The bytes of all the pools with one tag, as moor_tag_use in sleep.h describes them."""

    requested: int
    reserved: int
    asleep: int
    saved: int


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A pool's figures, as moor_stats in moorage.h describes them. A limit of 0 is none."""

    blocks: int
    requested: int
    rounded: int
    cached: int
    pending: int
    reserved: int
    peak_requested: int
    peak_rounded: int
    peak_reserved: int
    limit: int
    allocations: int
    failed_allocations: int
    pages_moved: int
    stream_waits: int
    host_waits: int
    locked: int
    misplaced: int
    pin_failures: int
    asleep: int
    spilled: int
    spilled_live: int
    peak_spilled: int
    spill_limit: int
