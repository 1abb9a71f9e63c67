"""PyTorch's own settings that mean nothing, or harm, under Moorage. A program may set them late."""

import os
import re
import warnings

from ._build import InstallError

_HONOURED = {"backend", "per_process_memory_fraction"}

_named: set[str] = set()


def warn_of_idle(text: str) -> None:
    """Names each key once, since some libraries switch one back and forth."""
    if idle := sorted(set(re.findall(r"([a-z]\w*)\s*:", text)) - _HONOURED - _named):
        _named.update(idle)
        warnings.warn(f"no effect under Moorage: {', '.join(idle)}", stacklevel=4)


def warn_of_idle_variables() -> None:
    warn_of_idle(os.getenv("PYTORCH_CUDA_ALLOC_CONF") or os.getenv("PYTORCH_ALLOC_CONF", ""))


def refuse_nccl_hook() -> None:
    for name in ("TORCH_NCCL_", "NCCL_"):
        name += "USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
        if os.environ.get(name, "0").lower() not in ("", "0", "n", "no", "f", "false"):
            raise InstallError(
                f"{name} is not supported, since free pages move; use register_mem_pool instead"
            )
