"""Contexts: what pools, streams and registrations are made from."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

from . import _native
from ._buffer import Buffer, Place, Stock
from ._errors import BusyError, Error, InvalidError, NotPeerError
from ._memory import Arrays, Index, Memory, Reader
from ._pool import Pinning, Pool
from ._resource import Resource
from ._stream import ANY, Stream, StreamLike, argument, native
from ._types import (
    KINDS,
    ClientUse,
    Device,
    Info,
    Kind,
    Moved,
    TagUse,
    bound,
    device_number,
    device_of,
    device_or_current,
    number_of,
)

# Each says what a framework calls the block at an address, if it knows it.
block_namers: list[Callable[[int], str | None]] = []


class Registration(Resource):
    """One hold on pinned memory of your own, which cannot move or be freed meanwhile."""

    _device: int

    @property
    def device_address(self) -> int:
        """Where kernels find the first byte."""
        return _native.device_address(self._handle, self._device)


class Context(Resource):
    """A heap of your own. Frameworks share `default_context()` instead.

    What is left None takes its MOORAGE_* environment variable, then the default.
    """

    backend: str
    device_count: int
    kinds: tuple[Kind, ...]  # that the backend has
    _grants_peers = False

    def __init__(
        self,
        backend: str | None = None,
        *,
        limit: int | None = None,
        slack: int | Literal["never-wait"] | None = None,
    ) -> None:
        if slack == "never-wait":
            self._start(_native.open(backend, bound(limit), 0, True))
        else:
            self._start(_native.open(backend, bound(limit), bound(slack), False))

    def _start(self, handle: _native.Handle) -> None:
        self._handle = handle
        self._key = handle.context
        self._defaults: dict[tuple[int, int], Pool] = {}
        self.backend, self.device_count, kinds = _native.describe(handle)
        self.kinds = tuple(kind for bit, kind in enumerate(KINDS) if kinds >> bit & 1)

    @property
    def driver_version(self) -> str:
        """As its vendor writes it; see `compare_versions`."""
        return _native.driver_version(self._handle)

    def close(self) -> None:
        if _default_contexts.get(self._key) is self:
            raise InvalidError("the default context lasts as long as the process")
        super().close()

    def pool(self, kind: Kind = "device", device: Device | None = 0) -> Pool:
        """The context's own pool of that kind. Host memory may belong to the device None."""
        where = number_of("kind", kind, KINDS), device_or_current(device)
        if self.closed or where not in self._defaults:
            handle = _native.pool_default(self._handle, *where)
            where = where[0], _native.pool_query(handle)[0]
            if where not in self._defaults:
                pool = self._pool_around(handle, kind)
                pool._is_default = True
                self._defaults.setdefault(where, pool)
                if self._grants_peers:
                    self._grant_peers(pool)
        return self._defaults[where]

    def create_pool(
        self,
        kind: Kind = "device",
        device: Device | None = 0,
        *,
        size: int | None = None,
        limit: int | None = None,
        cache_limit: int | None = None,
        policy: Literal["paged", "segmented"] | None = None,
        pinning: Pinning | None = None,
    ) -> Pool:
        """A further pool. With a size it is one region, which never grows or moves."""
        if pinning is not None and kind != "pinned":
            raise InvalidError("only a pinned pool takes `pinning`")
        pinning = pinning or Pinning()
        if size == 0 or (size is None and pinning.progress is not None):
            raise InvalidError("a fixed pool, and so `progress`, needs a size above 0")
        made = _native.pool_create(
            self._handle,
            number_of("kind", kind, KINDS),
            device_or_current(device),
            number_of("policy", policy, (None, "paged", "segmented")),
            size or 0,
            bound(limit),
            bound(cache_limit),
            pinning._numbers(),
            None if pinning.background else pinning.progress,
        )
        pool = self._pool_around(made, kind, pinning.dont_fork)
        if pinning.background:
            pool._progress, pool._size = pinning.progress, size or 0
        return pool

    def create_stream(self, device: int = 0) -> Stream:
        stream = Stream._around(_native.stream_create(self._handle, device_number(device)), self)
        stream.device = device
        return stream

    def lookup(self, address: int, length: int = 0) -> Info:
        """The block or range around `address`, which must hold `length` bytes from there."""
        return _native.lookup(self._handle, address, length, KINDS, Info)

    def clients(self) -> list[ClientUse]:
        """Who holds how much. Buffers made with Pool.alloc count as "python"."""
        rows: list[tuple[str, int, int, int, int]] = []
        _native.client_uses(self._handle, rows)
        return [
            ClientUse(name=name, kind=KINDS[kind], device=device_of(device), size=size, peak=peak)
            for name, kind, device, size, peak in rows
        ]

    def metrics(self, format: Literal["json", "prometheus"] = "json") -> str:
        """The statistics of all pools, as one line of JSON or in Prometheus's text format."""
        return _native.metrics(self._handle, number_of("format", format, ("json", "prometheus")))

    def register(self, memory: Memory, device: int = 0, *, read_only: bool = False) -> Registration:
        """Pins host memory until the result is closed. Read-only memory is pinned as such."""
        reader = Reader(self._key, ANY)
        found = reader.dense(memory)
        fixed = read_only or found.read_only
        hold = _native.register(
            self._handle, found.address, found.size, device_number(device), fixed, reader
        )
        registration = Registration._around(hold, self)
        registration._device = device
        return registration

    def copy(self, to: Memory, source: Memory, *, stream: StreamLike | None = None) -> None:
        """Queues a copy on `stream`. With none, copies after each side's own work and waits."""
        reader = Reader(self._key, native(stream))
        transfer = reader.transfer(to, source)
        _native.copy(self._handle, transfer, *self._stream_or_settle(stream, to, source))

    def fill(self, to: Memory, byte: int, *, stream: StreamLike | None = None) -> None:
        """Sets every byte, with `stream` as for a copy."""
        if not 0 <= byte <= 255:
            raise InvalidError(f"{byte} is not a byte")
        reader = Reader(self._key, native(stream))
        side = reader.dense(to, writes=True)
        queue = self._stream_or_settle(stream, to)
        _native.fill(self._handle, side.address, byte, side.size, *queue)

    def copy_batch(self, pairs: Iterable[tuple[Memory, Memory]], *, stream: StreamLike) -> None:
        """Queues many (to, source) copies, of which none may write what another touches. If one
        is refused, earlier ones may have been queued."""
        reader, queue, done = Reader(self._key, native(stream)), argument(stream), 0
        for batch in reader.batches(pairs):
            try:
                _native.copy_batch(self._handle, batch, queue)
            except Error as failure:
                # The library counts from the start of the batch that it was given.
                if blamed := re.match(r"transfer (\d+)(.*)", str(failure), re.DOTALL):
                    failure.args = (f"transfer {done + int(blamed[1])}{blamed[2]}",)
                raise
            done += len(batch)

    def copy_blocks(
        self,
        to: Arrays,
        source: Arrays,
        to_index: Index,
        source_index: Index,
        *,
        stream: StreamLike,
        axis: int | tuple[int, int] = 0,
    ) -> None:
        """Queues `to[to_index[i]] = source[source_index[i]]` for each i, byte for byte.

        Rows lie along `axis`, which may be one for each side. The row of a list of arrays is the
        row of each in turn. An index of None is 0, 1, 2 and so on. One that is out of range is
        refused, or on the device skipped: see `check_blocks`.
        """
        reader = Reader(self._key, native(stream))
        to_axis, source_axis = axis if isinstance(axis, tuple) else (axis, axis)
        planes, to_rows, source_rows = reader.planes(to, to_axis, source, source_axis)
        to_items, to_count = reader.index(to_index)
        source_items, source_count = reader.index(source_index)
        counts = {to_count, source_count} - {None} or {to_rows, source_rows}
        if len(counts) != 1:
            raise InvalidError(f"the two sides have different numbers of rows to copy: {counts}")
        indexes = (to_rows, *to_items), (source_rows, *source_items)
        _native.copy_blocks(self._handle, planes, *indexes, counts.pop() or 0, argument(stream))

    def check_blocks(self) -> None:
        """Raises OutOfRangeError if a copy_blocks that has run skipped a row. Unless this has
        done so, the next copy_blocks does."""
        _native.check_blocks(self._handle)

    def import_buffer(self, ticket: bytes, device: int = 0) -> Buffer:
        """Maps what Buffer.export named. The exporter does not reuse it until this is closed."""
        mapped, size = _native.import_block(self._handle, ticket, device_number(device))
        place = Place(self.backend, "device", device, None)
        return Buffer._at(mapped, Stock._around(None, self), mapped.address, size, place)

    def sleep(self, tag: str | None = None, *, drop: bool = False) -> Moved:
        """Gives back the device memory of the pools with that tag, or of all that have one.

        Contents wait in pinned memory unless dropped. Nothing may touch the buffers until the wake.
        """
        try:
            device, copied = _native.sleep(self._handle, tag, drop)
        except BusyError as failure:
            if shared := re.match(r"the block of \d+ bytes at (0x\w+)", str(failure)):
                for name in filter(None, (each(int(shared[1], 16)) for each in block_namers)):
                    raise BusyError(f"{name} cannot sleep: {failure}") from None
            raise
        return Moved(device=device, copied=copied)

    def wake(self, tag: str | None = None, *, release: bool = False) -> Moved:
        """Puts the memory back at the same addresses, all or nothing.

        The pinned memory stays cached for the next sleep, unless it is released.
        """
        device, copied = _native.wake(self._handle, tag, release)
        return Moved(device=device, copied=copied)

    def tags(self) -> dict[str, TagUse]:
        """What each tag holds."""
        rows: list[tuple[bytes, int, int, int, int]] = []
        _native.tag_uses(self._handle, rows)
        return {
            tag.decode(errors="replace"): TagUse(
                requested=requested, reserved=reserved, asleep=asleep, saved=saved
            )
            for tag, requested, reserved, asleep, saved in rows
        }

    def _grant_peers_from_now_on(self) -> None:
        """For a framework that flips the driver's peer switch, which leaves mapped pages out, and
        tells nobody. A pool that nobody has used is not opened, since that starts its device."""
        self._grants_peers = True
        used = [self.pool(use.kind, use.device) for use in self.clients() if use.kind == "device"]
        for pool in {*used, *self._defaults.values()}:
            self._grant_peers(pool)

    def _grant_peers(self, pool: Pool) -> None:
        _, _, paged = _native.pool_query(pool._handle)
        for peer in range(self.device_count if paged else 0):
            with suppress(NotPeerError):
                pool.grant(peer)

    def _pool_around(self, handle: _native.Handle, kind: Kind, dont_fork: bool = False) -> Pool:
        pool = Pool._around(handle, self)
        pool._stock = Stock._around(handle, self)
        pool._adopt(pool._stock)
        inherited = not dont_fork and (kind in ("host", "pinned") or self.backend == "host")
        only_in = None if inherited else os.getpid()
        pool._place = Place(self.backend, kind, device_of(_native.pool_query(handle)[0]), only_in)
        pool._client = _native.client(self._handle, "python")
        return pool

    def _stream_or_settle(
        self, stream: StreamLike | None, *sides: Memory
    ) -> tuple[_native.Handle | int | None, ...]:
        """A call's last argument, of which a blocking one has none. The library orders that only
        after the default stream."""
        if stream is not None:
            return (argument(stream),)
        for side in sides:
            if isinstance(side, Buffer) and side.device is not None and side._open().stream:
                _native.stream_sync(self._handle, side.device, side._handle)
        return ()


# By address. It has one entry at most; setdefault lets threads agree on it without a lock.
_default_contexts: dict[int, Context] = {}


def default_context() -> Context:
    """The context that every adapter in the process draws on, opened on first use."""
    handle = _native.default_context()
    if handle.context not in _default_contexts:
        context = Context.__new__(Context)
        context._start(handle)
        _default_contexts.setdefault(handle.context, context)
    return _default_contexts[handle.context]
