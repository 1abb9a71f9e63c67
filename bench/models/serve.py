"""One PyTorch process that answers requests in JSON. With --moorage, Moorage is its allocator.

model NAME   run that function of workloads.py
steps NAME   run it twice, the second time with what the allocator has cached. Each step is answered
             with its time, and the next waits for a line
bits NAME    run it with deterministic kernels from now on, for a digest of its tensors
fit LIMIT WARM_UPS PASSES NAME
             run it some times with no limit, and then some under that one (0: none), which may fail
pin BYTES    pin a tensor
sleep BYTES  sleep and wake so much, and copy it over the link for comparison
"""

import gc
import importlib
import json
import random
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

import bits
import steps
import torch

Figures = dict[str, float]


def timed(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def free_leftovers() -> None:
    """Or a later run would have more live than the first."""
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()


def empty_caches() -> None:
    free_leftovers()
    torch.cuda.empty_cache()
    torch._C._host_emptyCache()


def model(name: str, around: AbstractContextManager[None] | None = None) -> Figures:
    workload = getattr(importlib.import_module("workloads"), name)
    random.seed(name)
    torch.manual_seed(0)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    with around or nullcontext():
        checksum = workload()
    torch.cuda.synchronize()
    stats = torch.cuda.memory_stats()
    return {
        "checksum": checksum,
        "peak_requested": stats["requested_bytes.all.peak"],
        "peak_reserved": stats["reserved_bytes.all.peak"],
        "reserved": stats["reserved_bytes.all.current"],
        "driver_reserved": before - torch.cuda.mem_get_info()[0],
        "room": before,
    }


def answer(figures: Mapping[str, object]) -> None:
    print(json.dumps(figures), file=sys.__stdout__, flush=True)


def in_steps(name: str) -> Figures:
    def run(cache: str) -> None:
        model(name, steps.in_turns(lambda seconds: answer({"step": seconds, "cache": cache})))

    run("empty")
    gc.collect()
    run("warm")
    return {}


def fit(limit: str, warm_ups: str, passes: str, name: str) -> Mapping[str, object]:
    for _ in range(int(warm_ups)):
        model(name)
        free_leftovers()
    if int(limit):
        share = int(limit) / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0))
    try:
        for _ in range(int(passes)):
            figures = model(name)
            free_leftovers()
        return figures
    except RuntimeError as failure:
        return {"failure": str(failure)}
    finally:
        if int(limit):
            torch.cuda.set_per_process_memory_fraction(1.0)


def model_bits(name: str) -> Figures:
    bits.use_deterministic_kernels()
    with bits.watched() as sums:
        figures = model(name)
    return figures | {"tensors": len(sums), "digest": bits.digest(sums)}


def pin(size: str) -> Figures:
    pageable = torch.ones(int(size), dtype=torch.uint8)
    figures = {"copying": timed(pageable.pin_memory)}
    empty_caches()
    figures["empty"] = timed(lambda: torch.empty(int(size), dtype=torch.uint8, pin_memory=True))
    return figures | {"locked": torch.cuda.host_memory_stats()["allocated_bytes.current"]}


def sleep(size: str) -> Figures:
    import moorage.torch

    context = moorage.default_context()
    with moorage.torch.tag("weights"):
        weights = torch.ones(int(size), dtype=torch.uint8, device="cuda")
    # The first round warms the pinned pool.
    for _ in range(2):
        figures = {"sleep": timed(context.sleep), "wake": timed(context.wake)}
    if weights.min().item() != 1:
        raise RuntimeError("the contents were lost")
    pinned = torch.empty(int(size), dtype=torch.uint8, pin_memory=True)
    for _ in range(2):
        figures["to_host"] = timed(lambda: pinned.copy_(weights, non_blocking=True))
        figures["to_device"] = timed(lambda: weights.copy_(pinned, non_blocking=True))
    return figures


def main() -> None:
    # Libraries print too.
    sys.stdout = sys.stderr
    if "--moorage" in sys.argv:
        importlib.import_module("moorage.torch").install()
    # Now, while all modes start side by side: it takes many seconds.
    if "--models" in sys.argv:
        importlib.import_module("workloads")
    torch.cuda.synchronize()
    version = f"PyTorch {torch.__version__}, {torch.cuda.get_allocator_backend()} allocator"
    answer({"version": version})
    requests: dict[str, Callable[..., Mapping[str, object]]] = {
        "model": model,
        "steps": in_steps,
        "bits": model_bits,
        "fit": fit,
        "pin": pin,
        "sleep": sleep,
    }
    for line in sys.stdin:
        request, *arguments = line.split()
        figures = requests[request](*arguments)
        empty_caches()
        answer(figures)


if __name__ == "__main__":
    main()
