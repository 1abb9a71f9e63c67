"""A digest of all that a model computes, for comparing two runs bit for bit."""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

_INTEGERS = {2: torch.int16, 4: torch.int32}


@contextlib.contextmanager
def watched() -> Iterator[list[Any]]:
    """Sums the bits of each module's output and each gradient. Nothing waits for the device, which
    would hide a race."""
    sums: list[Any] = []

    def add(tensor: Any) -> None:
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            integer = _INTEGERS[tensor.element_size()]
            sums.append(tensor.detach().view(integer).sum(dtype=integer))

    def add_output(_module: object, _inputs: object, output: Any) -> None:
        add(output[0] if isinstance(output, tuple) else output)

    def add_gradients(optimizer: Any, *_: object) -> None:
        for parameter in optimizer.param_groups[0]["params"]:
            add(parameter.grad)

    with (
        torch.nn.modules.module.register_module_forward_hook(add_output),
        register_optimizer_step_pre_hook(add_gradients),
    ):
        yield sums


def digest(sums: list[Any]) -> int:
    return zlib.crc32(repr([each.item() for each in sums]).encode())


def use_deterministic_kernels() -> None:
    torch.use_deterministic_algorithms(True)
    # Filling new tensors would hide a read of what an earlier one left there.
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.backends.cuda.enable_cudnn_sdp(False)
