"""PyTorch's device and pinned memory on Moorage. Importing this does not import PyTorch."""

from ._build import InstallError
from ._install import install, installed, tag

__all__ = ["InstallError", "install", "installed", "tag"]
