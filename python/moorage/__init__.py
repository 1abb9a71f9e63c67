"""Stream-ordered accelerator memory. Importing this starts no driver and no thread."""

from ._paths import include_path, library_path

__all__ = ["include_path", "library_path"]
