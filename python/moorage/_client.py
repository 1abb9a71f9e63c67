"""What the adapters share: counted blocks from the default context's default pools."""

import gc
import os
import sys
from contextlib import suppress
from typing import NamedTuple

from . import _native
from ._context import default_context
from ._errors import BusyError, OutOfMemoryError, UnsupportedError
from ._pool import Pool
from ._types import KINDS, Kind

_ALIGNMENT = _native.FRAMEWORK_ALIGNMENT


def stop_nccl_graph_registration() -> None:
    """NCCL registers the buffers of captured collectives. Before 2.29, the other ranks wait for
    ever for one whose buffer lies in two pages. Peers also keep the old pages across a sleep."""
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")


def go_on_without(framework: str, failure: Exception) -> None:
    """For a program that has not asked for Moorage itself, and so ends only if it is strict."""
    print(f"moorage: {framework} keeps its own allocator: {failure}", file=sys.stderr)
    if os.environ.get("MOORAGE_STRICT") == "1":
        raise SystemExit(os.EX_UNAVAILABLE) from None


class Place(NamedTuple):
    """One kind of memory on one device."""

    pool: Pool
    alias: _native.Handle  # of the pool, which counts only this client's blocks
    client: _native.Handle
    kind: int


class Client:
    """Starts no driver before its first block, so that a process may still fork until then."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._places: dict[tuple[Kind, int], Place] = {}

    def place(self, kind: Kind, device: int) -> Place:
        return self._places.get((kind, device)) or self._join(kind, device)

    def pool(self, kind: Kind, device: int) -> Pool:
        return self.place(kind, device).pool

    def alloc(
        self,
        kind: Kind,
        device: int,
        size: int,
        stream: "int | _native.Handle",
        owner: object = None,
        tried: bool = False,
    ) -> _native.Handle:
        """The block is freed on `stream` when the handle goes, and keeps `owner` until then.

        `tried` says that the first, tentative attempt has failed already.
        """
        pool, alias, client, number = self._places.get((kind, device)) or self._join(kind, device)
        request = alias, client, number, device, size, _ALIGNMENT, stream, owner
        try:
            if not tried:
                return _native.alloc(*request, True)
        except OutOfMemoryError:
            pass
        # A collection takes too long to precede each block of a job that is past the card.
        if pool.stats().spilled_live:
            with suppress(OutOfMemoryError):
                return _native.alloc(*request, False)
        # Arrays in dead cycles may hold the memory.
        gc.collect()
        return _native.alloc(*request, False)

    def held(self, kind: Kind, device: int) -> int:
        """Counts each block as a multiple of the alignment, as CuPy does."""
        place = self._places.get((kind, device))
        return place.alias.size if place else 0

    def room(self, kind: Kind, device: int) -> tuple[int, int, int]:
        """The pool's cached and reserved bytes and its limit, sooner than from its statistics."""
        return _native.pool_room(self.pool(kind, device)._handle)

    def fits(self, kind: Kind, device: int, size: int, limit: int) -> bool:
        """Whether this client would hold at most `limit`, if need be without its garbage."""
        size += -size % _ALIGNMENT
        if self.held(kind, device) + size <= limit:
            return True
        gc.collect()
        return self.held(kind, device) + size <= limit

    def trim(self, kind: Kind, device: int) -> None:
        # A trim that timed out has still given back what it could.
        with suppress(BusyError):
            self.pool(kind, device).trim()

    def _join(self, kind: Kind, device: int) -> Place:
        context = default_context()
        if context.backend != "cuda":
            raise UnsupportedError(f"{self._name} needs the cuda backend, not {context.backend}")
        context._grant_peers_from_now_on()
        pool = context.pool(kind, device)
        alias, client = (
            _native.pool_alias(pool._handle),
            _native.client(context._handle, self._name),
        )
        # Of two threads that join at once, both must count in the same alias.
        return self._places.setdefault(
            (kind, device), Place(pool, alias, client, KINDS.index(kind))
        )
