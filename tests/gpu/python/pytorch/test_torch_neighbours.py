"""PyTorch, CuPy, Numba and RMM in one process."""

import ctypes
import importlib.util
from pathlib import Path

import moorage
import pytest
from isolated import GIB, MIB, limit_to, moorage_only, stall, take, torch

RMM_CLIENTS = sorted(Path(moorage.__file__).parents[2].glob("tests/python/librmm_client_*.so"))
SIZE = 3 * GIB


@pytest.mark.skipif(not RMM_CLIENTS, reason="the build found no librmm")
@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["cupy", "numba_cuda"])), reason="needs CuPy and Numba"
)
@moorage_only
def test_all_take_turns_under_one_budget():
    import cupy
    import moorage.cupy
    import moorage.numba
    from numba import cuda

    moorage.cupy.install()
    moorage.numba.install()
    rmm, last = ctypes.CDLL(str(RMM_CLIENTS[0])), ctypes.c_ubyte()
    rmm.client_round_trip.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
    limit_to(4 * GIB)
    torchs = torch.cuda.Stream()
    cupys, rmms = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    for byte in 1, 2:
        with torch.cuda.stream(torchs):
            block = take(SIZE, 0)
            with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
                cupy.empty(SIZE, "u1")
            with pytest.raises(cuda.cudadrv.driver.CudaAPIError):
                cuda.device_array(SIZE, "u1")
            assert rmm.client_round_trip(rmms.ptr, SIZE, byte, ctypes.byref(last)) == 1
            # This is still queued when the next client takes the memory.
            stall()
            block.fill_(9)
            del block
        with cupys:
            array = cupy.zeros(SIZE, "u1")
            assert torch.cuda.memory_allocated() == 0
            with pytest.raises(torch.OutOfMemoryError):
                take(SIZE)
            torch.cuda.synchronize()
            assert not any(array[at : at + 1].get() for at in range(0, SIZE, 64 * MIB))
            del array
        assert rmm.client_round_trip(rmms.ptr, SIZE, byte, ctypes.byref(last)) == 0
        assert last.value == byte
        assert cuda.device_array(SIZE, "u1").size == SIZE
    uses = [use for use in moorage.default_context().clients() if use.kind == "device"]
    assert {use.name: (use.size, use.peak) for use in uses} == dict.fromkeys(
        ["torch", "cupy", "numba", "rmm"], (0, SIZE)
    )
    assert torch.cuda.max_memory_reserved() <= 4 * GIB
