"""What every object that can be closed has in common."""

from __future__ import annotations

import weakref
from typing import NoReturn, TypeVar

from . import _native

_Self = TypeVar("_Self", bound="Resource")


class Resource:
    # Closing only drops the handle. Keep it out of local variables, which a traceback holds.
    _handle: _native.Handle | None = None
    _children: weakref.WeakSet[Resource] | None = None

    def __init__(self) -> None:
        raise TypeError(f"a {type(self).__name__} comes from a Context or a Pool")

    @classmethod
    def _around(cls: type[_Self], handle: _native.Handle | None, parent: Resource) -> _Self:
        made = cls.__new__(cls)
        made._handle = handle
        parent._adopt(made)
        return made

    def _adopt(self, child: Resource) -> None:
        if self._children is None:
            # In one step, since another thread may be here too.
            vars(self).setdefault("_children", weakref.WeakSet())
        assert self._children is not None
        self._children.add(child)

    @property
    def closed(self) -> bool:
        return self._handle is None

    def close(self) -> None:
        """Closes this and whatever was made from it.

        Memory that an array, a view or a running call still uses goes when they have finished.
        """
        self._drop()

    def _drop(self) -> None:
        self._handle = None
        while self._children is not None:
            try:
                child = self._children.pop()
            except KeyError:
                return
            child._drop()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied")
