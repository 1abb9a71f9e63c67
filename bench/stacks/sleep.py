"""Sleep and wake of tensors with their contents, under Moorage or torch_memory_saver.

Usage: sleep.py moorage|saver GIB ROUNDS. The second needs its library in LD_PRELOAD.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import torch

TENSOR = 128 << 20


def main(which: str, gib: int, rounds: int) -> None:
    steps: dict[str, Callable[[str], object]]
    if which == "moorage":
        import moorage.torch

        moorage.torch.install()
        context = moorage.default_context()
        region, steps = moorage.torch.tag, {"sleep": context.sleep, "wake": context.wake}
    else:
        from torch_memory_saver import torch_memory_saver as saver

        saver.retain_cpu_backup = True
        region = partial(saver.region, enable_cpu_backup=True)
        steps = {"sleep": saver.pause, "wake": saver.resume}
    with region("weights"):
        count = (gib << 30) // TENSOR
        tensors = [
            torch.full((TENSOR // 4,), n, dtype=torch.int32, device="cuda") for n in range(count)
        ]
    for _ in range(rounds):
        answer = {}
        for name, step in steps.items():
            torch.cuda.synchronize()
            free, start = torch.cuda.mem_get_info()[0], time.perf_counter()
            step("weights")
            torch.cuda.synchronize()
            answer[name] = time.perf_counter() - start
            assert abs(torch.cuda.mem_get_info()[0] - free) >= 0.99 * count * TENSOR
        assert all(each.min() == each.max() == n for n, each in enumerate(tensors))
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
