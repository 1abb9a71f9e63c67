"""How a user of each library would call each feature. A block is freed with its last reference."""

import ctypes
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

WEIGHT = 16 << 20  # the size of each block that sleeps

Copies = tuple[Callable[[], object], Callable[[], object]]  # up, and down


class Way:
    module = ""  # is imported before the importer is forked, and is then `library`
    library: Any
    ours = False
    free = close = staticmethod(list.clear)
    weights: Callable[[], AbstractContextManager[object]] = nullcontext


class Python(Way):
    module = "moorage"

    def __init__(self) -> None:
        self.context = context = self.library.default_context()
        self.pool = pool = context.pool()
        self.allocate, self.trim, self.statistics = pool.alloc, pool.trim, pool.stats
        self.lookup, self.export = context.lookup, self.library.Buffer.export
        self.other = context.create_stream()

    def synchronize(self) -> None:
        self.other.follow(None)
        self.other.synchronize()

    def use(self, block: Any) -> None:
        block.use_on(self.other)

    def address(self, block: Any) -> Any:
        return block.address

    def pin_and_unpin(self, host: bytearray) -> None:
        self.context.register(host).close()

    def copies(self, block: Any, host: bytearray) -> Copies:
        return partial(self.context.copy, block, host), partial(self.context.copy, host, block)

    def open(self, ticket: bytes) -> Any:
        return self.context.import_buffer(ticket)

    def sleep(self, _: object) -> None:
        self.pool.set_tag("weights")
        self.context.sleep("weights")

    def wake(self, _: object) -> None:
        self.context.wake("weights")
        self.pool.set_tag(None)


def _checked(answer: tuple[Any, ...]) -> Any:
    if answer[0]:
        raise RuntimeError(answer[0])
    return answer[-1]


class Bindings(Way):
    """NVIDIA's bindings, on the default pool, which is told never to release."""

    module = "cuda.bindings.driver"

    def __init__(self) -> None:
        cu = self.library
        _checked(cu.cuInit(0))
        _checked(cu.cuCtxSetCurrent(_checked(cu.cuDevicePrimaryCtxRetain(0))))
        self.pool, self.facts = _checked(cu.cuDeviceGetDefaultMemPool(0)), cu.CUmemPool_attribute
        threshold = self.facts.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        _checked(cu.cuMemPoolSetAttribute(self.pool, threshold, cu.cuuint64_t(2**63)))
        self.own, self.other = cu.CUstream(0), _checked(cu.cuStreamCreate(1))
        self.event = _checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self.synchronize, self.trim = cu.cuCtxSynchronize, partial(cu.cuMemPoolTrimTo, self.pool, 0)
        self.address, self.lookup = int, cu.cuMemGetAddressRange
        self.saved: list[int] = []

    def allocate(self, size: int) -> Any:
        return _checked(self.library.cuMemAllocAsync(size, self.own))

    def free(self, blocks: list[Any]) -> None:  # type: ignore[override]
        for block in blocks:
            _checked(self.library.cuMemFreeAsync(block, self.own))

    def use(self, _: object) -> None:
        _checked(self.library.cuEventRecord(self.event, self.other))
        _checked(self.library.cuStreamWaitEvent(self.own, self.event, 0))

    def statistics(self) -> None:
        get = self.library.cuMemPoolGetAttribute
        _checked(get(self.pool, self.facts.CU_MEMPOOL_ATTR_USED_MEM_CURRENT))
        _checked(get(self.pool, self.facts.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))

    def pin_and_unpin(self, host: bytearray) -> None:
        _checked(self.library.cuMemHostRegister(host, len(host), 0))
        _checked(self.library.cuMemHostUnregister(host))

    def copies(self, block: Any, host: bytearray) -> Copies:
        return (
            lambda: _checked(self.library.cuMemcpyHtoD(block, host, len(host))),
            lambda: _checked(self.library.cuMemcpyDtoH(host, block, len(host))),
        )

    def sleep(self, blocks: list[Any]) -> None:
        while len(self.saved) < len(blocks):
            self.saved.append(_checked(self.library.cuMemAllocHost(WEIGHT)))
        for block, saved in zip(blocks, self.saved, strict=False):
            _checked(self.library.cuMemcpyDtoHAsync(saved, block, WEIGHT, self.own))
        self.free(blocks)
        self.synchronize()
        self.trim()

    def wake(self, blocks: list[Any]) -> None:
        for index, saved in enumerate(self.saved[: len(blocks)]):
            blocks[index] = self.allocate(WEIGHT)
            _checked(self.library.cuMemcpyHtoDAsync(blocks[index], saved, WEIGHT, self.own))


class ClassicBindings(Bindings):
    """On the memory that classic IPC needs."""

    def allocate(self, size: int) -> Any:
        return _checked(self.library.cuMemAlloc(size))

    def free(self, blocks: list[Any]) -> None:  # type: ignore[override]
        for block in blocks:
            _checked(self.library.cuMemFree(block))

    def export(self, block: Any) -> bytes:
        handle = _checked(self.library.cuIpcGetMemHandle(block))
        return ctypes.string_at(handle.getPtr(), 64)

    def open(self, sent: bytes) -> Any:
        handle = self.library.CUipcMemHandle()
        ctypes.memmove(handle.getPtr(), sent, len(sent))
        return _checked(self.library.cuIpcOpenMemHandle(handle, 1))

    def close(self, blocks: list[Any]) -> None:  # type: ignore[override]
        for block in blocks:
            _checked(self.library.cuIpcCloseMemHandle(block))


class PyTorch(Way):
    """`moorage run` installs the adapter."""

    module = "torch"

    def __init__(self) -> None:
        torch = self.library
        assert self.ours == (torch.cuda.get_allocator_backend() == "moorage")
        self.allocate = partial(torch.empty, dtype=torch.uint8, device=torch.device("cuda", 0))
        self.synchronize, self.trim = torch.cuda.synchronize, torch.cuda.empty_cache
        self.statistics = torch.cuda.memory_stats_as_nested_dict
        self.export = torch.multiprocessing.reductions.reduce_tensor
        self.other = torch.cuda.Stream()
        self.saved: list[Any] = []
        if self.ours:
            self.context = importlib.import_module("moorage").default_context()
            self.weights = partial(importlib.import_module("moorage.torch").tag, "weights")

    def use(self, tensor: Any) -> None:
        tensor.record_stream(self.other)

    def copies(self, tensor: Any, host: bytearray) -> Copies:
        pageable = self.library.frombuffer(host, dtype=tensor.dtype)
        return partial(tensor.copy_, pageable), partial(pageable.copy_, tensor)

    def open(self, reduced: Any) -> Any:
        return reduced[0](*reduced[1])

    def sleep(self, tensors: list[Any]) -> None:
        if self.ours:
            self.context.sleep("weights")
            return
        self.saved = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        tensors.clear()
        self.trim()

    def wake(self, tensors: list[Any]) -> None:
        if self.ours:
            self.context.wake("weights")
        tensors += (each.cuda(non_blocking=True) for each in self.saved)
        self.saved = []


class CuPy(Way):
    module = "cupy"

    def __init__(self) -> None:
        if self.ours:
            importlib.import_module("moorage.cupy").install()
        cuda, pool = self.library.cuda, self.library.get_default_memory_pool()
        self.allocate, self.synchronize = cuda.alloc, cuda.runtime.deviceSynchronize
        self.trim, self.statistics = pool.free_all_blocks, pool.used_bytes

    def copies(self, _: object, host: bytearray) -> Copies:
        pageable = importlib.import_module("numpy").frombuffer(host, "uint8")
        array = self.library.empty(len(host), "uint8")
        return partial(self.library.asarray, pageable), partial(array.get, out=pageable)


class CuPyOnAStream(CuPy):
    def __init__(self) -> None:
        super().__init__()
        self.stream = self.library.cuda.Stream(non_blocking=True).use()


class Numba(Way):
    module = "numba.cuda"

    def __init__(self) -> None:
        if self.ours:
            importlib.import_module("moorage.numba").install()
        context = self.library.current_context()
        self.allocate, self.synchronize = context.memalloc, context.synchronize
        self.statistics, self.trim = context.get_memory_info, context.memory_manager.reset


def load(name: str, ours: bool) -> type[Way]:
    way: type[Way] = globals()[name]
    way.library, way.ours = importlib.import_module(way.module), ours
    return way
