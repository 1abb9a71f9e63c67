"""Device memory that this process holds, so that the card is only as large as another's cap."""

import ctypes
import math

from harness.figures import GIB, MIB
from harness.process import BenchError

# The driver serves smaller blocks from a page that it shares, and its count would not move.
PAGE = 2 * MIB


class Ballast:
    """Takes a context at the first `leave`, and gives everything back at the end of `with`."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._context = ctypes.c_void_p()
        self._blocks: list[ctypes.c_uint64] = []

    def __enter__(self) -> "Ballast":
        return self

    def __exit__(self, *_: object) -> None:
        while self._blocks:
            self._call("cuMemFree_v2", self._blocks.pop())
        if self._context:
            self._call("cuCtxPopCurrent_v2", ctypes.byref(self._context))
            self._call("cuDevicePrimaryCtxRelease_v2", 0)

    def leave(self, size: int) -> None:
        """Leave at most `size` bytes free. A size near the last changes only a few blocks."""
        if not self._context:
            self._call("cuInit", 0)
            self._call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), 0)
            self._call("cuCtxPushCurrent_v2", self._context)
        while self._blocks and self._free_bytes() < size:
            self._call("cuMemFree_v2", self._blocks.pop())
        while (spare := self._free_bytes() - size) > 0:
            block = ctypes.c_uint64()
            whole_pages = ctypes.c_size_t(min(math.ceil(spare / PAGE) * PAGE, GIB))
            self._call("cuMemAlloc_v2", ctypes.byref(block), whole_pages)
            self._blocks.append(block)

    def _free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def _call(self, name: str, *arguments: object) -> None:
        if result := getattr(self._driver, name)(*arguments):
            raise BenchError(f"{name} gave error {result}")
