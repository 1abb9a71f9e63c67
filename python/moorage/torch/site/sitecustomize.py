"""With this folder on PYTHONPATH, every Python that imports torch or lmcache puts it on Moorage.

Any Python 3 may run this at its start. So it is short, imports little, leaves annotations as
text, and runs the sitecustomize that it hides.
"""

import os
import sys
from importlib._bootstrap import module_from_spec
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# Importing pathlib or importlib.util here would add milliseconds to each start.
# ruff: noqa: PTH100, PTH120
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_WATCHED = ("torch", "lmcache", "safetensors.torch")


def _load(name: str, folders: "list[str]") -> "ModuleType | None":
    spec = PathFinder.find_spec(name, folders)
    if spec is None or spec.loader is None:
        return None
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _hook(module: ModuleType) -> None:
    hooks = sys.modules.get("_moorage_hooks") or _load("_moorage_hooks", [_FOLDER])
    if hooks is not None:
        hooks.after_import(module, _load)


class _AfterImport:
    """Finds a module as the other finders do, and calls its hook once it has been run."""

    searching = False

    def find_spec(self, name: str, path: object = None, _: object = None) -> "ModuleSpec | None":
        if name not in _WATCHED or self.searching:
            return None
        import importlib.util

        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        loader = spec.loader if spec is not None and spec.origin is not None else None
        if loader is not None:
            execute = loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                ours = module.__name__ == name
                # The loader stays with the module, which may be pickled.
                if ours:
                    vars(loader).pop("exec_module", None)
                execute(module)
                if ours:
                    _hook(module)

            loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def _run_hidden() -> None:
    """Only later folders count, so that two of these never call each other in a circle."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    later = folders[folders.index(_FOLDER) + 1 :] if _FOLDER in folders else folders
    _load("sitecustomize", [each for each in later if each != _FOLDER])


sys.meta_path.insert(0, _AfterImport())
for _name in [each for each in _WATCHED if each in sys.modules]:
    _hook(sys.modules[_name])
_run_hidden()
