"""Where the package keeps what C and C++ code needs."""

from pathlib import Path

from . import _native

# Not resolved: in a build folder this file is a link into the checkout.
PACKAGE = Path(__file__).absolute().parent


def library_path() -> Path:
    """The file of the libmoorage in this process. Link with it to share the default context."""
    return Path(_native.library_path())


def include_path() -> Path:
    """The folder in which a compiler finds <moorage/moorage.h>."""
    return PACKAGE / "include"
