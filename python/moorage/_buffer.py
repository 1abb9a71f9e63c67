"""Bytes of a pool, and the protocols by which other libraries use them."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from . import _native
from ._errors import ForkedError, InvalidError, UnsupportedError
from ._resource import Resource
from ._stream import ANY, LEGACY, StreamLike, argument
from ._types import DEVICE_KINDS, KINDS, Kind, device_number

DLPACK_CPU = 1
DLPACK_CUDA = 2

_Self = TypeVar("_Self", bound="Buffer")


@dataclass(frozen=True)
class Place:
    """Where memory is, and so who can reach it."""

    backend: str
    kind: Kind
    device: int | None
    only_in: int | None  # the process, if a child of fork lacks the pages
    numbers: tuple[int, int] = field(init=False)  # the library's, for the kind and the device

    def __post_init__(self) -> None:
        object.__setattr__(self, "numbers", (KINDS.index(self.kind), device_number(self.device)))

    @property
    def on_host(self) -> bool:
        return self.kind not in DEVICE_KINDS or self.backend == "host"

    @property
    def on_cuda(self) -> bool:
        """Managed memory is both."""
        return self.backend == "cuda" and (self.kind == "managed" or not self.on_host)


class Stock(Resource):
    """The parent of buffers, which closes with their pool and with their context.

    It holds neither, since a pool's callback may refer to the owner of an array of such a buffer.
    The collector cannot see through a NumPy array, so that cycle would last for ever.
    """

    tag: str | None = None
    # In place of its children, since a WeakSet runs Python code for each one that comes or goes.
    buffers: set[weakref.ref[Buffer]]
    forget: Callable[[weakref.ref[Buffer]], None]

    def __new__(cls) -> Stock:
        made = super().__new__(cls)
        made.buffers = set()
        made.forget = made.buffers.discard
        return made

    def _drop(self) -> None:
        super()._drop()
        with suppress(KeyError):
            while True:
                if (buffer := self.buffers.pop()()) is not None:
                    buffer._drop()

    def check_awake(self) -> None:
        if self.tag is not None:
            # This changes nothing, and a pool that is asleep refuses it with its tag.
            with suppress(ForkedError):
                _native.pool_tag(self._handle, self.tag)


class Buffer(Resource, _native.Viewable):
    """Bytes that other libraries use in place. `buffer[a:b]` is a part of the same memory."""

    _address: int
    _size: int
    _place: Place
    _parent: Resource

    @classmethod
    def _at(
        cls: type[_Self],
        handle: _native.Handle | None,
        parent: Resource,
        address: int,
        size: int,
        place: Place,
    ) -> _Self:
        made = cls.__new__(cls)
        made._handle, made._parent = handle, parent
        made._address, made._size, made._place = address, size, place
        if type(parent) is Stock:
            parent.buffers.add(weakref.ref(made, parent.forget))
        else:
            parent._adopt(made)
        return made

    @property
    def address(self) -> int:
        self._open()
        return self._address

    @property
    def kind(self) -> Kind:
        return self._place.kind

    @property
    def device(self) -> int | None:
        return self._place.device

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> Buffer:
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("a Buffer takes only slices with no step")
        span = range(self._size)[part]
        whole = self._parent if isinstance(self._parent, Buffer) else self
        return Buffer._at(self._open(), whole, self._address + span.start, len(span), self._place)

    def __repr__(self) -> str:
        where = "closed" if self.closed else f"at {self._address:#x}"
        return f"<moorage.{type(self).__name__} of {self._size} {self.kind} bytes, {where}>"

    def use_on(self, stream: StreamLike | None) -> None:
        """Declares work on a further stream, so that the memory is not reused before that ends."""
        _native.use(self._handle, argument(stream))

    def grant(self, *devices: int) -> None:
        """Lets these devices use the whole buffer until it is freed. All or nothing."""
        _native.grant(self._handle, tuple(map(device_number, devices)), True)

    def revoke(self, *devices: int) -> None:
        """Waits for the devices, and takes that back. A grant of the whole pool stays."""
        _native.grant(self._handle, tuple(map(device_number, devices)), False)

    def export(self) -> bytes:
        """A ticket for Context.import_buffer in another process, good until this is freed."""
        if isinstance(self._parent, Buffer):
            raise InvalidError("a ticket is for a whole buffer; slice it after the import")
        if self.kind in ("host", "pinned"):
            self._open()
            raise UnsupportedError(f"{self.kind} memory cannot be exported from Python")
        return _native.export_block(self._handle, self._address)

    def __dlpack_device__(self) -> tuple[int, int]:
        # Not every consumer takes DLPack's own names for managed and pinned memory.
        if self._place.on_cuda and self.device is not None:
            return DLPACK_CUDA, self.device
        if self._place.on_host:
            return DLPACK_CPU, 0
        raise BufferError(f"no library can use the {self._place.backend} backend's memory")

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a Buffer is only lent in place; use Context.copy")
        if device[0] == DLPACK_CUDA:
            self._check_awake()
            if stream != ANY:
                _native.stream_follow(self._handle, device[1], stream or LEGACY, self._handle)
            _native.use(self._handle, stream or LEGACY)
        elif stream in (None, ANY):
            self._admit_host()
        else:
            raise BufferError("host memory is lent with no stream")
        versioned = max_version is not None and max_version[0] >= 1
        return _native.to_dlpack(self._handle, self._address, self._size, device, versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._place.on_cuda:
            raise AttributeError(
                "only CUDA device and managed memory have __cuda_array_interface__"
            )
        self._check_awake()
        # The consumer names no stream, and holds this object instead of telling us when it is done.
        _native.use(self._handle, ANY)
        self._lent = self._open()
        return {
            "version": 3,
            "shape": (self._size,),
            "typestr": "|u1",
            "strides": None,
            "data": (self._address if self._size else 0, False),
            "stream": self._lent.stream or LEGACY,
        }

    def _open(self) -> _native.Handle:
        if (handle := self._handle) is None:
            raise InvalidError("the buffer is closed")
        return handle

    def _check_awake(self) -> None:
        if isinstance(self._parent, Buffer):
            self._parent._check_awake()
        elif isinstance(self._parent, Stock) and not self.closed:
            self._parent.check_awake()

    def _lend_to_host(self) -> tuple[_native.Handle, int, int]:
        """The extension calls this for the buffer protocol."""
        self._admit_host()
        # NumPy releases its view at once, and goes on using the bytes while it holds this object.
        self._lent = self._open()
        return self._lent, self._address, self._size

    def _admit_host(self) -> None:
        if not self._place.on_host:
            raise BufferError("the host cannot reach device memory; use Context.copy")
        if self._place.only_in not in (None, os.getpid()):
            raise ForkedError("a child of fork does not inherit this memory")
        self._check_awake()
        if self.kind != "host" and self.device is not None:
            # The borrower may queue copies on any stream, unless it is a child of fork.
            with suppress(ForkedError):
                _native.use(self._handle, ANY)


class SparseBuffer(Buffer):
    """Device addresses of which only the committed pages take memory, or may be touched."""

    @property
    def page_size(self) -> int:
        return _native.sparse_query(self._handle)[2]

    @property
    def committed(self) -> int:
        """In bytes."""
        return _native.sparse_query(self._handle)[3]

    def commit(self, offset: int, size: int) -> None:
        """Commits every page that the range touches, all or nothing. Contents stay."""
        _native.sparse_commit(self._handle, offset, size)

    def release(self, offset: int, size: int, *, stream: StreamLike | None = None) -> None:
        """Releases the pages wholly in the range, after the work on `stream` or else the device."""
        _native.sparse_release(
            self._handle, offset, size, ANY if stream is None else argument(stream)
        )
