"""Finding the bytes of any object that copies and registration take."""

import array
import math
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from . import _native
from ._buffer import DLPACK_CUDA, Buffer
from ._errors import InvalidError, OutOfRangeError
from ._stream import LEGACY

_DLPACK_ROCM = 10
_DLPACK_MANAGED = 13
_INTEGER_FORMATS = frozenset(order + code for order in ("", "@", "=", "<") for code in "iIlLqQnN")
_PLANE = struct.Struct("5N")  # moor_plane
_FIRST_BATCH = 4 << 20
_LARGEST_BATCH = 64 << 20


class _HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


Memory: TypeAlias = _HasBuffer | _HasDLPack
Arrays: TypeAlias = Memory | list[Any] | tuple[Any, ...]
Index: TypeAlias = Memory | Sequence[int] | None
Transfer: TypeAlias = tuple[int, int, int]


class Array(NamedTuple):
    """native/planes.c reads the first five fields."""

    address: int
    item_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    unit: int  # the bytes of a stride of 1
    dense: bool  # C-contiguous
    integers: bool
    read_only: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.item_size


class Reader:
    """Describes the arrays of one call, and keeps their bytes in place while it lives.

    The owner of a device array orders its work before `stream`, a native handle.
    """

    def __init__(self, context: int, stream: int) -> None:
        self._context = context
        self._stream = stream
        self._owners: list[object] = []
        # DLPack takes longer than a small copy. So PyTorch's plain tensors are asked directly,
        # once the first on each device has put the stream in order.
        torch = sys.modules.get("torch")
        self._tensors = (torch.Tensor, torch.nn.Parameter) if torch else ()
        self._ordered: set[int] = set()

    def array(self, memory: Any) -> Array:
        if isinstance(memory, Buffer):
            # This context could not tell the other that the memory is still in use.
            if (handle := memory._open()).context != self._context:
                raise InvalidError("the buffer is another context's")
            self._owners.append(handle)
            return Array(memory._address, 1, (memory._size,), (1,), 1, True, False, False)
        lends = hasattr(memory, "__dlpack__")
        kind, device = memory.__dlpack_device__() if lends else (None, 0)
        if kind in (DLPACK_CUDA, _DLPACK_MANAGED, _DLPACK_ROCM):
            # To DLPack, ROCm's default stream is 0.
            stream = 0 if (kind, self._stream) == (_DLPACK_ROCM, LEGACY) else self._stream
            if type(memory) in self._tensors:
                self._ordered.add(device)
            return self._through_dlpack(memory, stream=stream)
        try:
            view = memoryview(memory)
        except (TypeError, ValueError):  # the second is NumPy's, for a type with no format
            if lends:
                return self._through_dlpack(memory)
            name = type(memory).__name__
            raise TypeError(f"a {name} has neither the buffer protocol nor DLPack") from None
        self._owners.append(view)
        layout = view.itemsize, view.shape or (), view.strides or (), 1, view.c_contiguous
        integers = view.format in _INTEGER_FORMATS
        return Array(_native.view_address(view), *layout, integers, view.readonly)

    def dense(self, memory: Memory, *, writes: bool = False) -> Array:
        found = self.array(memory)
        if not found.dense:
            raise InvalidError("the memory is not C-contiguous")
        return _writable(found) if writes else found

    def transfer(self, to: Memory, source: Memory) -> Transfer:
        target, origin = self.dense(to, writes=True), self.dense(source)
        _check_sizes("", target.size, origin.size)
        return target.address, origin.address, target.size

    def batches(self, pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Transfer, ...]]:
        """The transfers in groups, so that the device copies one while the next is read. A pair of
        strided arrays gives several. The last group may be empty."""
        found: list[Transfer] = []
        gathered, enough = 0, _FIRST_BATCH
        is_plain = self._is_plain
        # A generator may queue work, which must come before the stream is put in order.
        listed = [(to, source) for to, source in pairs]
        self._owners.append(listed)
        for to, source in listed:
            if (
                is_plain(to)
                and is_plain(source)
                and (size := to.nbytes) == source.nbytes
                and to.is_contiguous()
                and source.is_contiguous()
            ):
                found.append((to.data_ptr(), source.data_ptr(), size))
                gathered += size
            else:
                for plane in _PLANE.iter_unpack(self.planes([to], None, [source], None)[0]):
                    found.append((plane[0], plane[1], plane[4]))
                    gathered += plane[4]
            if gathered >= enough:
                yield tuple(found)
                found, gathered, enough = [], 0, min(2 * enough, _LARGEST_BATCH)
        yield tuple(found)

    def planes(
        self, to: Arrays, to_axis: int | None, source: Arrays, source_axis: int | None
    ) -> tuple[bytes, int, int]:
        """The planes, and how many rows each side has. With no axis an array is one row."""
        planes, target, origin = _native.planes_of(
            self._layouts(to, True), to_axis, self._layouts(source, False), source_axis
        )
        _check_sizes("" if to_axis is None else "a row of ", target[1], origin[1])
        return planes, target[0], origin[0]

    def index(self, index: Any) -> tuple[tuple[int, int, int], int | None]:
        """Its address, the size of an item and the step between them; and its length."""
        if index is None:
            return (0, 0, 0), None
        if isinstance(index, (list, tuple, range)):
            if len(index) != 0 and isinstance(index[0], bool):
                raise TypeError("an index holds row numbers, and not a mask")
            try:
                index = array.array("q", index)
            except OverflowError:
                raise OutOfRangeError("an index names a row beyond 64 bits") from None
        found = self.array(index)
        if not found.integers or found.item_size not in (4, 8):
            raise TypeError("an index holds integers of 32 or 64 bits")
        if len(found.shape) != 1:
            raise InvalidError(f"an index has one dimension, not {len(found.shape)}")
        step = found.strides[0] * found.unit if found.shape[0] > 1 else found.item_size
        if step <= 0:
            raise InvalidError("the index is reversed or broadcast; pass a copy of it")
        return (found.address, found.item_size, step), found.shape[0]

    def _layouts(self, arrays: Arrays, writes: bool) -> list[tuple[Any, ...]]:
        layouts: list[tuple[Any, ...]] = []
        for each in arrays if isinstance(arrays, (list, tuple)) else (arrays,):
            if self._is_plain(each):
                tensor: Any = each
                self._owners.append(tensor)
                item = tensor.itemsize
                layouts.append((tensor.data_ptr(), item, tensor.shape, tensor.stride(), item))
            else:
                layouts.append(_writable(self.array(each)) if writes else self.array(each))
        if not layouts:
            raise InvalidError("a list of arrays is empty")
        return layouts

    def _is_plain(self, memory: Any) -> bool:
        """Whether it is a tensor whose bytes are its values, and ready for the stream."""
        if type(memory) not in self._tensors or memory.is_conj() or memory.is_neg():
            return False
        return memory.get_device() in self._ordered if memory.is_cuda else bool(memory.is_cpu)

    def _through_dlpack(self, memory: Any, **options: int) -> Array:
        if self._tensors and isinstance(memory, self._tensors[0]):
            tensor: Any = memory
            if tensor.is_neg():
                raise InvalidError("the tensor is negated lazily; pass its resolve_neg()")
            memory = tensor.detach() if tensor.requires_grad else tensor
        try:
            capsule = memory.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # a producer older than DLPack 1
            capsule = memory.__dlpack__(**options)
        self._owners.append(capsule)
        return Array(*_native.read_dlpack(capsule))


def _writable(found: Array) -> Array:
    if found.read_only:
        raise InvalidError("the destination is read-only")
    return found


def _check_sizes(what: str, to: int, source: int) -> None:
    if to != source:
        raise InvalidError(f"{what}the destination has {to} bytes and {what}the source {source}")
