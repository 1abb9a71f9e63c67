"""Unchanged programs under `moorage run`, where the preload and the adapter meet."""

import importlib.util
import re
import sys

import pytest
from isolated import run

JAX_AND_PYTORCH = """
import jax.numpy as jnp, moorage, numpy, pytest, torch

SIZE = 3 << 30
for byte in 1, 2:
    tensor = torch.full((SIZE,), 9, dtype=torch.uint8, device="cuda")
    with pytest.raises(Exception, match="RESOURCE_EXHAUSTED"):
        jnp.full(SIZE // 4, byte, "int32").block_until_ready()
    del tensor
    array = jnp.full(SIZE // 4, byte, "int32")
    assert (numpy.asarray(array)[:: 1 << 16] == byte).all()
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    array.delete()
peaks = [use.peak for use in moorage.default_context().clients() if use.kind == "device"]
assert sum(peak >= SIZE for peak in peaks) == 2
"""

LIBRARIES = """
import tempfile, torch, torch.distributed as dist

torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(1568, 4)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
    loss = model(torch.randn(4, 3, 16, 16).pin_memory().cuda(non_blocking=True)).square().sum()
    loss.backward()
    sent, received = torch.arange(1 << 22).cuda(), torch.zeros(1 << 22, dtype=torch.long).cuda()
    dist.all_to_all([received], [sent])
    assert torch.equal(received.cpu(), torch.arange(1 << 22))
    print("result", torch.cuda.get_allocator_backend(), f"{loss.item():.3f}")
    dist.destroy_process_group()
"""

ALL_REDUCE = """
import sys, torch, torch.distributed as dist

dist.init_process_group("nccl", f"file://{sys.argv[1]}", rank=0, world_size=1)
tensor = torch.ones(1024, device="cuda")
dist.all_reduce(tensor)
assert tensor.sum().item() == 1024
dist.destroy_process_group()
"""

CHECKPOINT = """
import sys, torch
from safetensors.torch import load_file, save_file

saved = {"large": torch.randn(1237, 4099), "half": torch.randn(5 << 20).bfloat16()}
saved |= {"empty": torch.ones(0, 3), "scalar": torch.tensor(7)}
save_file(saved, sys.argv[1])
torch.ones(64 << 20, dtype=torch.uint8).cuda()  # from here on, copies are staged
loaded = load_file(sys.argv[1], "cuda")
assert all(loaded[key].is_cuda and torch.equal(loaded[key], saved[key].cuda()) for key in saved)
"""

ONE_THREAD = """
import moorage
from ctypes import CDLL, byref, c_size_t, c_ubyte, c_void_p

driver, context, byte = CDLL("libcuda.so.1"), c_void_p(), c_ubyte()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert driver.cuCtxPushCurrent_v2(context) == 0
large, kept, size = c_void_p(), c_void_p(), c_size_t(256 << 20)
assert driver.cuMemAlloc_v2(byref(large), size) == driver.cuMemAlloc_v2(byref(kept), size) == 0
assert driver.cuMemsetD8_v2(kept, 7, size) == 0
pool = moorage.default_context().pool()
assert pool.stats().spilled_live == size.value
assert driver.cuMemFree_v2(large) == 0 and pool.stats().spilled == 0
assert driver.cuMemcpyDtoH_v2(byref(byte), kept, c_size_t(1)) == 0 and byte.value == 7
"""


def under_moorage_run(program, *options, arguments=(), **settings):
    command = ["-m", "moorage", "run", *options, "--", sys.executable, "-c", program, *arguments]
    return run(command, **settings)


def result_of(output):
    (line,) = (each for each in output.splitlines() if each.startswith("result"))
    return line.split()[1:]


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_jax_and_pytorch_take_turns_under_one_limit():
    under_moorage_run(
        JAX_AND_PYTORCH,
        MOORAGE_LIMIT="4GiB",
        XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )


def test_libraries_are_reached_with_the_adapter_and_without_a_compiler(tmp_path):
    _, loss = result_of(run(["-c", LIBRARIES]))
    adapted = under_moorage_run(LIBRARIES, "--strict")
    assert result_of(adapted) == ["moorage", loss]
    plain = under_moorage_run(LIBRARIES, CXX="false", MOORAGE_CACHE_DIR=str(tmp_path))
    assert result_of(plain) == ["native", loss]
    for output in adapted, plain:
        (line,) = (each for each in output.splitlines() if each.startswith("moorage: served"))
        assert all(library in line for library in ("libcublas", "libcudnn", "libnccl"))


def test_nccl_is_among_the_holders_of_device_memory(tmp_path):
    options = "--report", str(tmp_path / "memory.html")
    loopback = {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_SOCKET_FAMILY": "AF_INET"}
    said = under_moorage_run(ALL_REDUCE, *options, arguments=[str(tmp_path / "store")], **loopback)
    assert "Live memory on device 0 peaks at" in said
    assert re.search(r"% +\d+ blocks? .*libnccl", said)


@pytest.mark.skipif(not importlib.util.find_spec("safetensors"), reason="needs safetensors")
def test_the_large_tensors_of_a_checkpoint_are_staged(tmp_path):
    assert "; 5 copies" in under_moorage_run(CHECKPOINT, arguments=[str(tmp_path / "weights")])


def test_the_drivers_threads_do_not_keep_a_block_in_ram():
    under_moorage_run(ONE_THREAD, "--spill", "1GiB", MOORAGE_LIMIT="256MiB")
