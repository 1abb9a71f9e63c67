"""What sitecustomize does once a watched module has been imported. Any Python 3 from 3.6 on may run
this, whether or not it has the package."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

_ADAPTERS = {
    "torch": ("PyTorch", "moorage.torch._install"),
    "lmcache": ("LMCache", "moorage.lmcache"),
}


def _install(name: str, load: "Callable[[str, list[str]], object]") -> None:
    title, adapter = _ADAPTERS[name]
    try:
        if sys.version_info < (3, 10):  # noqa: UP036
            raise ImportError("Moorage's package needs Python 3.10")
        # This Python need not be the one that Moorage was installed for.
        if "moorage" not in sys.modules and importlib.util.find_spec("moorage") is None:
            beside = [str(Path(__file__).absolute().parents[3])]
            if load("moorage", beside) is None:
                raise ImportError("this Python lacks Moorage's package; install it with pip")
        install_or_say = importlib.import_module(adapter).install_or_say
    except ImportError as failure:
        print(f"moorage: {title} keeps its own allocator: {failure}", file=sys.stderr)
        if os.environ.get("MOORAGE_STRICT") == "1":
            raise SystemExit(os.EX_UNAVAILABLE) from None
    else:
        install_or_say()


def _load_files_as_pageable(module: ModuleType) -> None:
    """From 0.8 on, safetensors copies each tensor into pinned memory on one thread. The preload is
    several times faster, if it is given the mapped file. To safetensors, "cuda" is device 0."""
    load = module.load_file

    @functools.wraps(load)
    def load_file(filename: object, device: object = "cpu", **options: object) -> object:
        name = f"cuda:{device}" if isinstance(device, int) else device
        named = isinstance(name, str) and re.fullmatch(r"cuda(?::([0-9]+))?", name)
        if not named or options.get("backend", "mmap") != "mmap":
            return load(filename, device, **options)
        target = f"cuda:{int(named[1] or 0)}"
        return {key: each.to(target) for key, each in load(filename, "cpu", **options).items()}

    module.load_file = load_file  # type: ignore[attr-defined]


def after_import(module: ModuleType, load: "Callable[[str, list[str]], object]") -> None:
    name = module.__name__
    if name == "safetensors.torch":
        if "libmoorage-preload" in os.environ.get("LD_PRELOAD", ""):
            _load_files_as_pageable(module)
    # A program may have a module of its own with that name, or a mock.
    elif name != "torch" or hasattr(module, "_C"):
        _install(name, load)
