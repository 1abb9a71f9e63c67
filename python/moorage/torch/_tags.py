"""Which tensors sleep with which tag."""

import contextlib
import ctypes
import functools
import gc
import itertools
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import _context
from .._errors import InvalidError
from . import _install
from ._build import InstallError

_numbers = itertools.count(1)
_open: set[int] = set()
_thread = threading.local()  # its `scopes` are as in core/tags.h


def _call(name: str, *arguments: Any) -> None:
    if _install._adapter is None:
        raise RuntimeError("a tag needs moorage.torch.install() first")
    _install._call(_install._adapter, name, *arguments)


def _scopes() -> tuple[int, ...]:
    return tuple(filter(_open.__contains__, getattr(_thread, "scopes", ())))


def _set_scopes(scopes: tuple[int, ...]) -> None:
    _call("set_scopes", (ctypes.c_uint64 * len(scopes))(*scopes), ctypes.c_size_t(len(scopes)))
    _thread.scopes = scopes


def _run_within(
    scopes: tuple[int, ...], work: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> Any:
    outer = _scopes()
    _set_scopes(scopes)
    try:
        return work(*arguments, **keywords)
    finally:
        _set_scopes(outer)


@functools.cache
def _follow_threads() -> None:
    """Loaders such as from_pretrained allocate on threads that they start, or in a pool of them."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_within(self: threading.Thread) -> None:
        if scopes := _scopes():
            run = self.run

            def run_within() -> None:
                del vars(self)["run"]  # it is a cycle
                _run_within(scopes, run)

            vars(self)["run"] = run_within
        start(self)

    @functools.wraps(submit)
    def submit_within(self: Any, work: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # Even with no scopes, since the worker may have some from the thread that started it.
        within = functools.partial(_run_within, _scopes(), work) if _open else work
        return submit(self, within, *arguments, **keywords)

    threading.Thread.start = start_within  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_within  # type: ignore[method-assign]


def _exempt(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def exempt(*arguments: Any, **keywords: Any) -> Any:
        _call("set_exempt", 1)
        try:
            return function(*arguments, **keywords)
        finally:
            _call("set_exempt", 0)

    return exempt


@functools.cache
def _exempt_shared_tensors() -> object:
    """The tensors that PyTorch makes at their first use, for all later work: the seed and offset
    that a generator's graphs share, and the state of dropout in cuDNN's recurrent layers. The
    adapter itself knows cuBLAS's workspaces. The result keeps the operator's kernel in place."""
    torch = sys.modules["torch"]
    for name in "capture_begin", "register_generator_state":
        setattr(torch.cuda.CUDAGraph, name, _exempt(getattr(torch.cuda.CUDAGraph, name)))
    operator = torch.ops.aten._cudnn_init_dropout_state.default
    kernel = _exempt(torch.library.get_kernel(operator, "CUDA").call_boxed)
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        library.impl(operator, kernel, "CUDA", with_keyset=True)
    return library


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """What this thread allocates and captures meanwhile sleeps with this tag. So does what is
    allocated meanwhile by its backward passes, the threads that it starts and the tasks that it
    gives to a ThreadPoolExecutor."""
    if not isinstance(name, str):
        raise TypeError(f"a tag is a str, not a {type(name).__name__}")
    text = name.encode()
    if not 0 < len(text) < 64 or b"\0" in text:
        raise ValueError(f"a tag has 1 to 63 bytes, none of them NUL: {name!r}")
    scope, outer = next(_numbers), _scopes()
    _call("open_scope", ctypes.c_uint64(scope), text)
    try:
        with _install._lock:
            _follow_threads()
            _exempt_shared_tensors()
        _open.add(scope)
        _set_scopes((*outer, scope))
        yield
    finally:
        _open.discard(scope)
        _call("close_scope", ctypes.c_uint64(scope))


def _tensors(thing: Any, name: str, seen: dict[int, object]) -> Iterator[tuple[str, Any]]:
    """The plain tensors that it holds, each with the path to it."""
    torch = sys.modules["torch"]
    parts: Iterable[tuple[Any, Any]] = ()
    if id(thing) in seen:
        return
    seen[id(thing)] = thing
    if isinstance(thing, torch.Tensor):
        if hasattr(thing, "__tensor_flatten__"):
            parts = [(inner, getattr(thing, inner)) for inner in thing.__tensor_flatten__()[0]]
        else:
            yield name, thing
        parts = [*parts, ("grad", thing.grad if thing.is_leaf else None)]
    elif isinstance(thing, torch.nn.Module):
        named = thing._parameters, thing._buffers, thing._modules, vars(thing)
        parts = itertools.chain.from_iterable(each.items() for each in named)
    elif isinstance(thing, torch.optim.Optimizer):
        parts = enumerate(thing.state.values())
    elif isinstance(thing, Mapping):
        parts = thing.items()
    elif isinstance(thing, (list, tuple, set)):
        parts = enumerate(thing)
    for key, part in parts:
        yield from _tensors(part, f"{name}.{key}", seen)


def move_to_tag(name: str, *things: object) -> None:
    """Puts tensors that exist already under a tag: those given, with their gradients, and those of
    modules, optimizers' states and containers. Their views follow, but their addresses change, so
    do it before graphs are captured or other libraries get them through DLPack. No other thread may
    use them meanwhile."""
    with tag(name):
        torch = sys.modules["torch"]
        kinds = torch.Tensor, torch.nn.Module, torch.optim.Optimizer, Mapping, Iterable
        storages: dict[int, tuple[str, Any]] = {}
        for thing in things:
            title = type(thing).__name__
            foreign = hasattr(thing, "__dlpack__") and not isinstance(thing, torch.Tensor)
            if not isinstance(thing, kinds) or isinstance(thing, (str, bytes)) or foreign:
                raise TypeError(f"a {title} holds no tensors to put under a tag")
            listed = thing if isinstance(thing, kinds[:-1]) else list(thing)
            found = list(_tensors(listed, title, {}))
            if found and not any(tensor.is_cuda for _, tensor in found):
                raise InvalidError(f"the {title} has no tensor on a GPU; move it there first")
            for path, tensor in found:
                if tensor.is_cuda and tensor.layout != torch.strided:
                    raise InvalidError(f"{path} cannot move: it is sparse")
                if tensor.is_cuda and (storage := tensor.untyped_storage()).nbytes():
                    storages.setdefault(storage._cdata, (path, storage))
        for device in {storage.device for _, storage in storages.values()}:
            torch.cuda.synchronize(device)
        for step in "check_movable", "move":
            for address, (path, _) in storages.items():
                try:
                    _call(step, ctypes.c_void_p(address))
                except InstallError as failure:
                    error = (
                        torch.OutOfMemoryError if "out of memory" in str(failure) else InvalidError
                    )
                    raise error(f"{path} cannot move: {failure}") from None


def _name_of(address: int) -> str | None:
    """The tensor whose memory begins there, by its name in a module if it has one."""
    if (torch := sys.modules.get("torch")) is None:
        return None

    def lies_there(tensor: Any) -> bool:
        with contextlib.suppress(RuntimeError):  # not every tensor has memory
            return bool(tensor.is_cuda and tensor.untyped_storage().data_ptr() == address)
        return False

    # Not isinstance, which some objects answer by running code of their own.
    objects = gc.get_objects()
    found = [each for each in objects if issubclass(type(each), torch.Tensor) and lies_there(each)]
    if not found:
        return None
    modules = [each for each in objects if issubclass(type(each), torch.nn.Module)]
    modules = [each for each in modules if "_modules" in vars(each)]
    children = {id(child) for each in modules for child in each.children()}
    for root in (each for each in modules if id(each) not in children):
        for path, tensor in _tensors(root, type(root).__name__, {}):
            if lies_there(tensor):
                return path
    return f"a tensor of shape {tuple(found[0].shape)} and {found[0].dtype}"


_context.block_namers.append(_name_of)
