"""With this folder on PYTHONPATH, every Python that imports torch or lmcache puts it on Moorage.

Any Python may run this, so it imports little, and runs the sitecustomize that it hides.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# Not pathlib, which would add milliseconds to each start.
# ruff: noqa: PTH100, PTH120
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_FOLDER))
_ADAPTERS = {
    "torch": ("PyTorch", "moorage.torch._install"),
    "lmcache": ("LMCache", "moorage.lmcache"),
}


def _load(spec: ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _install(name: str) -> None:
    title, adapter = _ADAPTERS[name]
    try:
        # This Python need not be the one that Moorage was installed for.
        if "moorage" not in sys.modules and importlib.util.find_spec("moorage") is None:
            _load(PathFinder.find_spec("moorage", [os.path.dirname(_PACKAGE)]))
        install_or_say = importlib.import_module(adapter).install_or_say
    except (ImportError, SyntaxError, TypeError) as failure:
        print(f"moorage: {title} keeps its own allocator: {failure}", file=sys.stderr)
        if os.environ.get("MOORAGE_STRICT") == "1":
            raise SystemExit(os.EX_UNAVAILABLE) from None
    else:
        install_or_say()


class _AfterImport:
    """Finds those packages as the other finders do, and installs once one has been run."""

    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _ADAPTERS or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None and spec.origin is not None:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _install(name)

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec


def _run_hidden() -> None:
    """Only later folders count, so that two of these never call each other in a circle."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    later = folders[folders.index(_FOLDER) + 1 :] if _FOLDER in folders else folders
    _load(PathFinder.find_spec("sitecustomize", [each for each in later if each != _FOLDER]))


sys.meta_path.insert(0, _AfterImport())
for _name in [each for each in _ADAPTERS if each in sys.modules]:
    _install(_name)
_run_hidden()
