"""LMCache's pinned pools on Moorage. Importing this does not import LMCache."""

import contextlib
import ctypes
import functools
import importlib
import mmap
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _native
from ._buffer import Buffer
from ._client import go_on_without
from ._context import default_context
from ._errors import Error, UnsupportedError
from ._pool import Pinning, Pool

__all__ = ["install", "installed"]

# Where glibc's shm_open keeps its files.
_SHARED = Path("/dev/shm")

_lock = threading.Lock()  # guards the installation
_installed = False

# By address. LMCache's threads may use the memory until the process ends, so this must outlast
# the module.
_pools: dict[int, tuple[Pool, Buffer, Path | None]] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_pools))


def _pin(size: int, pinning: Pinning, file: Path | None = None) -> int:
    """One registration, since LMCache copies any part of it with the driver's own calls."""
    context = default_context()
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pool = context.create_pool("pinned", "current", size=pages, pinning=pinning)
    pool._client = _native.client(context._handle, "lmcache")
    buffer = pool.alloc(size)
    _pools[buffer.address] = pool, buffer, file
    return buffer.address


def _plain(size: int, flags: int = 0) -> int:
    return _pin(size, Pinning())


def _on_node(size: int, node: int = 0) -> int:
    return _pin(size, Pinning(node=node, strict_placement=True))


def _huge(size: int, flags: int = 0) -> int:
    return _pin(size, Pinning(huge_pages="reserved"))


def _huge_on_node(size: int, node: int = 0) -> int:
    return _pin(size, Pinning(huge_pages="reserved", node=node, strict_placement=True))


def _shared(size: int, name: str) -> int:
    if "/" in name.lstrip("/") or name.lstrip("/") in ("", ".", ".."):
        raise RuntimeError(f"{name!r} is no name for shared memory")
    file = _SHARED / name.lstrip("/")
    with contextlib.ExitStack() as undo:
        if not os.path.lexists(file):
            undo.callback(file.unlink, missing_ok=True)
        with os.fdopen(
            os.open(file, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600), "r+b"
        ) as opened:
            address = _pin(size, Pinning(fd=opened.fileno()), file)
        undo.pop_all()
    return address


# LMCache calls each alloc_NAME_ptr, and the matching free_NAME_ptr.
_KINDS: dict[str, Callable[..., int]] = {
    "pinned": _plain,
    "pinned_numa": _on_node,
    "hugepage_pinned": _huge,
    "hugepage_pinned_numa": _huge_on_node,
    "shm_pinned": _shared,
}


def _alloc(ours: Callable[..., int], theirs: Callable[..., int], *arguments: Any) -> int:
    """The kernels of LMCache's other platforms know only the memory that it has pinned itself."""
    try:
        return (ours if default_context().backend in ("cuda", "hip") else theirs)(*arguments)
    except (Error, OSError) as failure:
        # That is what LMCache's own functions raise, and its callers catch.
        raise RuntimeError(f"moorage: {failure}") from failure


def _free(theirs: Callable[..., None], address: int, *arguments: Any) -> None:
    if (found := _pools.pop(address, None)) is None:
        theirs(address, *arguments)
        return
    pool, buffer, file = found
    buffer.close()
    pool.close()
    if file is not None:
        file.unlink(missing_ok=True)


def install() -> None:
    """Have LMCache take the pinned pools that it makes from now on from Moorage, in this process.

    Calling it again does nothing. It starts no driver.
    """
    global _installed
    try:
        lmcache = importlib.import_module("lmcache")
    except ImportError as failure:
        raise UnsupportedError(f"cannot import LMCache: {failure}") from failure
    # Releases up to 0.5.2 have the second.
    ops = getattr(lmcache, "device_ops", None) or sys.modules.get("lmcache.c_ops")
    names = [f"{verb}_{kind}_ptr" for kind in _KINDS for verb in ("alloc", "free")]
    if missing := [name for name in names if not hasattr(ops, name)]:
        version = getattr(lmcache, "__version__", "of unknown version")
        raise UnsupportedError(f"LMCache {version} has no {missing[0]}, or could not load it")
    with _lock:
        for kind, ours in () if _installed else _KINDS.items():
            alloc, free = f"alloc_{kind}_ptr", f"free_{kind}_ptr"
            setattr(ops, alloc, functools.partial(_alloc, ours, getattr(ops, alloc)))
            setattr(ops, free, functools.partial(_free, getattr(ops, free)))
        _installed = True


def install_or_say() -> None:
    try:
        install()
    except UnsupportedError as failure:
        go_on_without("LMCache", failure)


def installed() -> bool:
    """Whether LMCache's pinned pools are Moorage's in this process."""
    return _installed
