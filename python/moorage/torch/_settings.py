"""What PyTorch's own settings mean under Moorage. A program may set them late."""

import os
import re
import warnings

_HONOURED = frozenset({"backend", "per_process_memory_fraction"})

_named: set[str] = set()


def _from_variables() -> str:
    return os.getenv("PYTORCH_CUDA_ALLOC_CONF") or os.getenv("PYTORCH_ALLOC_CONF", "")


def warn_of_idle(text: str, honoured: frozenset[str] = _HONOURED) -> None:
    """Names each key once, since some libraries switch one back and forth."""
    if idle := sorted(set(re.findall(r"([a-z]\w*)\s*:", text)) - honoured - _named):
        _named.update(idle)
        warnings.warn(f"no effect under Moorage: {', '.join(idle)}", stacklevel=4)


def warn_of_idle_variables() -> None:
    warn_of_idle(_from_variables(), _HONOURED | {"expandable_segments"})


def choose_policy() -> None:
    """Pages are mapped memory, as expandable segments are. Mooncake cannot send that over EFA, and
    SGLang guards against it only by PyTorch's setting."""
    refused = re.search(r"expandable_segments\s*:\s*False", _from_variables())
    if refused or os.getenv("MOONCAKE_PROTOCOL", "").lower() == "efa":
        os.environ.setdefault("MOORAGE_POLICY", "segmented")


def wants_offloading() -> bool:
    return os.getenv("MOORAGE_SPILL", "") not in ("", "0") and os.getenv("MOORAGE_OFFLOAD") != "0"
