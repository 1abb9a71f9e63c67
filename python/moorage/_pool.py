"""Pools, and how pinned ones get their memory."""

from __future__ import annotations

import math
import operator
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from . import _native
from ._buffer import Buffer, Place, SparseBuffer, Stock
from ._errors import BusyError, InvalidError
from ._resource import Resource
from ._stream import LEGACY, StreamLike, argument
from ._types import Kind, Stats, bound, device_number, number_of

# How long a wait goes without a look at signals.
_WAIT_SLICE = 0.05

_watched: weakref.WeakValueDictionary[int, Pool] = weakref.WeakValueDictionary()


@dataclass(frozen=True, kw_only=True)
class Pinning:
    """How a pinned pool gets its memory; see moor_host_options in host.h."""

    progress: Callable[[int, int], object] | None = None
    """Gets (done, total) bytes of a pool that has a size, and cancels by raising. It is called
    from create_pool, or for a background pool from Pool.wait."""
    background: bool = False
    huge_pages: Literal["transparent", "reserved", "none"] | None = None
    node: int | None = None
    strict_placement: bool = False
    allow_pageable: bool = False
    inherited: bool = False
    dont_fork: bool = False
    fd: int | None = None
    threads: int | None = None
    piece_size: int | None = None
    object_size: int | None = None

    def _numbers(self) -> tuple[int, ...]:
        if self.node is not None and self.node < 0:
            raise InvalidError(f"there is no NUMA node {self.node}")
        flags = (  # in the order of MOOR_HOST_*
            self.strict_placement,
            self.allow_pageable,
            self.background,
            self.fd is not None,
            self.inherited,
            self.dont_fork,
        )
        return (
            sum(1 << bit for bit, flag in enumerate(flags) if flag),
            number_of("huge_pages", self.huge_pages, (None, "transparent", "reserved", "none")),
            -1 if self.node is None else self.node,
            self.fd or 0,
            self.threads or 0,
            self.piece_size or 0,
            self.object_size or 0,
        )


class Pool(Resource):
    """Memory of one kind on one device."""

    _place: Place
    _stock: Stock
    _client: _native.Handle | None
    _is_default = False
    _size = 0
    _progress: Callable[[int, int], object] | None = None
    _on_pressure: Callable[[int, int], object] | None = None

    @property
    def kind(self) -> Kind:
        return self._place.kind

    @property
    def device(self) -> int | None:
        return self._place.device

    @property
    def devices(self) -> tuple[int, ...]:
        """Its own, and those that were granted the whole pool."""
        bits = _native.pool_query(self._handle)[1]
        return tuple(device for device in range(bits.bit_length()) if bits >> device & 1)

    def alloc(
        self, size: int, *, stream: StreamLike | None = None, alignment: int | None = None
    ) -> Buffer:
        """A buffer for work on `stream`, or the default stream. It is freed after that work."""
        place, size = self._place, operator.index(size)
        kind, device = place.numbers
        queue = LEGACY if stream is None else argument(stream)
        block = _native.alloc(
            self._handle, self._client, kind, device, size, alignment or 0, queue, stream, False
        )
        if block.kind != kind:  # a pool that prefers pinned memory has given pageable
            place = replace(place, kind="host")
        return Buffer._at(block, self._stock, block.address, size, place)

    def reserve(self, size: int, *, page_size: int | None = None) -> SparseBuffer:
        """Addresses with no memory yet. What is committed later counts as this pool's."""
        sparse = _native.sparse_create(self._handle, size, page_size or 0)
        address, size, _, _ = _native.sparse_query(sparse)
        return SparseBuffer._at(sparse, self._stock, address, size, self._place)

    def stats(self) -> Stats:
        return _native.pool_stats(self._handle, Stats)

    def reset_peaks(self) -> None:
        _native.pool_reset_peaks(self._handle)

    def set_limit(self, limit: int | None) -> None:
        """Bounds the bytes reserved; None lifts the limit."""
        _native.pool_set_limit(self._handle, bound(limit))

    def set_spill(self, limit: int | None) -> None:
        """Lets so many bytes of RAM hold what the device has no room for; None forbids more."""
        _native.pool_set_spill(self._handle, limit or 0)

    def unspill(self) -> None:
        """Waits for the device, and moves what lies in RAM to it. No other thread may use the pool
        or its buffers meanwhile."""
        _native.pool_unspill(self._handle)

    def set_tag(self, tag: str | None) -> None:
        """Names the pool for Context.sleep."""
        _native.pool_tag(self._handle, tag)
        self._stock.tag = tag

    def trim(self, keep: int = 0) -> None:
        """Gives free memory back until at most `keep` bytes are cached."""
        _native.pool_trim(self._handle, keep)

    def grant(self, device: int) -> None:
        """Lets `device` use the memory. A pinned pool of no device becomes that device's."""
        _native.pool_grant(self._handle, device_number(device))
        if self.device is None and self.kind == "pinned":
            self._place = replace(self._place, device=device)

    def revoke(self, device: int) -> None:
        """Waits for `device`, and takes back its grants on the pool and on the pool's buffers."""
        _native.pool_revoke(self._handle, device_number(device))

    def on_pressure(self, callback: Callable[[int, int], object] | None) -> None:
        """Calls `callback(size, attempt)` before an allocation fails. A true result retries it."""
        if callback is not None and not callable(callback):
            raise TypeError(f"{callback!r} is not callable")
        if (handle := self._handle) is not None:
            self._on_pressure = callback
            _watched[handle.address] = self
        _native.pool_on_pressure(handle, callback is not None)

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for background pinning. False if the seconds run out; raises what stopped it."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            left = max(0.0, deadline - time.monotonic())
            try:
                _native.pool_wait(self._handle, math.ceil(1000 * min(left, _WAIT_SLICE)))
                done = True
            except BusyError:
                done = False
            self._report_progress(done)
            if done or not left:
                return done

    def cancel(self) -> None:
        """Stops background pinning. What is pinned already stays usable."""
        _native.pool_cancel(self._handle)

    def close(self) -> None:
        if self._is_default and not self.closed:
            raise InvalidError("a default pool lasts as long as its context")
        super().close()

    def _drop(self) -> None:
        self._client = self._on_pressure = self._progress = None
        super()._drop()

    def _report_progress(self, done: bool) -> None:
        if (progress := self._progress) is None:
            return
        try:
            progress(self._size if done else min(self.stats().locked, self._size), self._size)
        except BaseException:
            if not self.closed:
                self.cancel()
            raise


def relieve(address: int, size: int, attempt: int) -> bool:
    """The extension calls this when the pool at that address runs out."""
    pool = _watched.get(address)
    callback = None if pool is None else pool._on_pressure
    return callback is not None and bool(callback(size, attempt))
