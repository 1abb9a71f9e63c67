"""Checking that Moorage can take over, and doing so."""

import ctypes
import functools
import multiprocessing
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._client import go_on_without, stop_nccl_graph_registration
from . import _build, _settings, _spill
from ._build import InstallError

# The allocator's interface changes with each release, and is compiled against each of these.
OLDEST = _build.CUDA.oldest
NEWEST = (2, 16)

_lock = threading.Lock()  # guards the installation
_adapter: ctypes.CDLL | None = None


def release_of(version: str) -> tuple[int, int]:
    match = re.match(r"(\d+)\.(\d+)", version)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _import_torch() -> Any:
    try:
        import torch
    except ImportError as failure:
        raise InstallError(f"cannot import PyTorch: {failure}") from failure
    return torch


def _target(torch: Any) -> _build.Target:
    version, runtime = str(torch.__version__), torch.version.hip or torch.version.cuda
    vendor = _build.ROCM if torch.version.hip else _build.CUDA
    if not vendor.oldest <= release_of(version) <= NEWEST:
        known = "{}.{} to {}.{}".format(*vendor.oldest, *NEWEST)
        raise InstallError(f"PyTorch {version} is unknown to this Moorage, which knows {known}")
    if not runtime:
        raise InstallError(f"PyTorch {version} was built without CUDA or ROCm")
    return _build.Target(
        Path(torch.__file__).parent,
        release_of(version),
        release_of(runtime)[0],
        f"{version} {torch.version.git_version} {runtime}",
        torch.compiled_with_cxx11_abi(),
        vendor,
    )


def _load(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as failure:
        raise InstallError(f"cannot load the adapter: {failure}") from None


def build() -> Path:
    """Builds the adapter for later processes, and checks that it loads. That needs no GPU."""
    library = _build.adapter(_target(_import_torch()), ahead=True)
    _load(library)
    return library


def _call(adapter: ctypes.CDLL, name: str, *arguments: object) -> None:
    function = getattr(adapter, f"moorage_torch_{name}")
    function.restype = ctypes.c_char_p
    if message := function(*arguments):
        raise InstallError(message.decode(errors="replace"))


def _precede(module: object, name: str, first: Callable[..., None]) -> None:
    """Has `first` get the arguments of each call of that function."""
    function = getattr(module, name)

    @functools.wraps(function)
    def both(*arguments: object, **keywords: object) -> object:
        first(*arguments, **keywords)
        return function(*arguments, **keywords)

    setattr(module, name, both)


def _watch_settings(torch: Any) -> None:
    _settings.choose_policy()
    _precede(torch._C, "_cuda_init", _settings.choose_policy)
    torch.cuda._lazy_call(_settings.warn_of_idle_variables)
    _precede(torch._C, "_accelerator_setAllocatorSettings", _settings.warn_of_idle)


def _start_offloading(torch: Any, adapter: ctypes.CDLL) -> None:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    _call(adapter, "start_offloading")
    steps = _spill.Steps(torch, functools.partial(_call, adapter))
    register_optimizer_step_post_hook(steps.after_step)
    _precede(torch._C, "_cuda_emptyCache", steps.before_empty_cache)


class _Heirloom:
    """Installs Moorage in the process that unpickles it."""

    def __reduce__(self) -> tuple[Callable[[], "_Heirloom"], tuple[()]]:
        return _inherit, ()


def _inherit() -> _Heirloom:
    install_or_say()
    return _Heirloom()


def _pass_on_to_children() -> None:
    """Only a process with Moorage can open a tensor that it is sent. A spawned one unpickles its
    parent's configuration before its arguments."""
    process: Any = multiprocessing.current_process()
    process._config["moorage"] = _Heirloom()


def install() -> None:
    """Replace PyTorch's device and pinned allocators, here and in multiprocessing's children.

    Call it before anything uses CUDA. Calling it again does nothing. The first call with each
    build of PyTorch compiles the adapter.
    """
    global _adapter
    torch = _import_torch()
    with _lock:
        if _adapter is not None:
            return
        target = _target(torch)
        if torch.cuda.is_initialized():
            raise InstallError("it is too late: PyTorch has already started CUDA")
        _settings.warn_of_idle_variables()
        adapter = _load(_build.adapter(target))
        _call(adapter, "install")
        _adapter = adapter
        _watch_settings(torch)
        if _settings.wants_offloading():
            _start_offloading(torch, adapter)
        stop_nccl_graph_registration()
        _pass_on_to_children()


def install_or_say() -> None:
    try:
        install()
    except InstallError as failure:
        go_on_without("PyTorch", failure)


def installed() -> bool:
    """Whether PyTorch's memory is Moorage's in this process."""
    return _adapter is not None
