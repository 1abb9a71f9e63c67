"""PyTorch's device and pinned memory on Moorage. Importing this does not import PyTorch."""

from ._build import InstallError
from ._install import install, installed
from ._tags import move_to_tag, tag

__all__ = ["InstallError", "install", "installed", "move_to_tag", "tag"]
