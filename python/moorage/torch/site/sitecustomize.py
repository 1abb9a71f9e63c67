"""With this folder on PYTHONPATH, every Python that imports torch puts it on Moorage.

Any Python may run this, so it imports little, and runs the sitecustomize that it hides.
"""

from __future__ import annotations

import os
import sys
from importlib._bootstrap import module_from_spec
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# Importing pathlib or importlib.util here would add milliseconds to each start.
# ruff: noqa: PTH100, PTH120
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))


def _load(spec: ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _install() -> None:
    import importlib.util

    try:
        # This Python need not be the one that Moorage was installed for.
        if "moorage" not in sys.modules and importlib.util.find_spec("moorage") is None:
            _load(PathFinder.find_spec("moorage", [os.path.dirname(_PACKAGE)]))
        from moorage.torch._install import install_or_say
    except (ImportError, SyntaxError, TypeError) as failure:
        print(f"moorage: PyTorch keeps its own allocator: {failure}", file=sys.stderr)
        if os.environ.get("MOORAGE_STRICT") == "1":
            raise SystemExit(os.EX_UNAVAILABLE) from None
    else:
        install_or_say()


def _load_files_as_pageable(module: ModuleType) -> None:
    """From 0.8 on, safetensors copies each tensor into pinned memory on one thread. The preload is
    several times faster, if it is given the mapped file. To safetensors, "cuda" is device 0."""
    import functools
    import re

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


_HOOKS = {"torch": lambda _: _install()}
if "libmoorage-preload" in os.environ.get("LD_PRELOAD", ""):
    _HOOKS["safetensors.torch"] = _load_files_as_pageable


class _AfterImport:
    """Finds a module as the other finders do, and calls its hook once it has been run."""

    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _HOOKS or self.searching:
            return None
        import importlib.util

        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None and spec.origin is not None:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _HOOKS[name](module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def _run_hidden() -> None:
    """Only later folders count, so that two of these never call each other in a circle."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    later = folders[folders.index(_FOLDER) + 1 :] if _FOLDER in folders else folders
    _load(PathFinder.find_spec("sitecustomize", [each for each in later if each != _FOLDER]))


sys.meta_path.insert(0, _AfterImport())
for _name in [each for each in _HOOKS if each in sys.modules]:
    _HOOKS[_name](sys.modules[_name])
_run_hidden()
