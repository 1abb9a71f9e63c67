"""The package, CuPy and Numba on the GPU. They share this process and its default context."""

import gc
import re
from pathlib import Path

import moorage
import pytest

MIB = 1 << 20
GIB = 1 << 30
# About 50 ms, after which it writes.
LATE_FILL = """
extern "C" __global__ void late_fill(unsigned char *bytes, int count, int value) {
    for (long long start = clock64(); clock64() - start < 100000000;) {}
    for (int i = threadIdx.x; i < count; i += blockDim.x) bytes[i] = value;
}
"""


def peak_of(name, kind="device"):
    uses = moorage.default_context().clients()
    return sum(use.peak for use in uses if (use.name, use.kind) == (name, kind))


@pytest.fixture
def ctx():
    context = moorage.default_context()
    assert context.backend == "cuda"
    yield context
    gc.collect()
    context.pool().set_limit(None)
    context.pool().trim()


@pytest.fixture(scope="module")
def cupy():
    module = pytest.importorskip("cupy")
    import moorage.cupy

    moorage.cupy.install()
    return module


@pytest.fixture(scope="module")
def late_fill(cupy):
    kernel = cupy.RawKernel(LATE_FILL, "late_fill")
    kernel.compile()

    def launch(array, value):
        kernel((1,), (256,), (array, cupy.int32(array.size), cupy.int32(value)))

    return launch


@pytest.fixture(scope="module")
def numba():
    pytest.importorskip("numba_cuda")
    module = pytest.importorskip("numba.cuda", exc_type=ImportError)
    import moorage.numba

    moorage.numba.install()
    return module


def test_the_examples_of_the_manual(ctx, cupy, numba):
    page = (Path(__file__).parents[3] / "docs" / "python.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert peak_of("cupy") >= 8000
    assert peak_of("numba") >= 8000
    names.clear()


def test_cupy_computes_in_our_memory(ctx, cupy):
    import cupyx

    host = cupyx.empty_pinned(1000, "float32")
    host[:] = 2
    array = cupy.asarray(host) * 3
    assert (array.get() == 6).all()
    assert ctx.lookup(array.data.ptr).size == 4000
    assert ctx.lookup(host.ctypes.data).kind == "pinned"
    assert cupy.empty(0).size == 0


def test_cupy_recovers_from_its_own_error(ctx, cupy):
    ctx.pool().set_limit(GIB)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2 * GIB, "uint8")
    assert cupy.empty(GIB // 2, "uint8").data.ptr


def test_cupys_pool_keeps_its_limit_and_trims(ctx, cupy):
    pool = cupy.get_default_memory_pool()
    pool.set_limit(fraction=(pool.used_bytes() + 65 * MIB) / cupy.cuda.runtime.memGetInfo()[1])
    try:
        array = cupy.empty(64 * MIB, "uint8")
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(2 * MIB, "uint8")
    finally:
        pool.set_limit(0)
    before = pool.total_bytes()
    del array
    pool.free_all_blocks()
    assert pool.total_bytes() <= before - 64 * MIB


def test_cupy_reuses_nothing_that_a_stream_still_writes(ctx, cupy, late_fill):
    ctx.pool().set_limit(ctx.pool().stats().reserved + 768 * MIB)
    with cupy.cuda.Stream(non_blocking=True):
        first = cupy.empty(512 * MIB, "uint8")
        for part in range(4):
            late_fill(first[part * 128 * MIB :][:4096], 1)
        del first
    with cupy.cuda.Stream(non_blocking=True):
        second = cupy.zeros(512 * MIB, "uint8")
    cupy.cuda.runtime.deviceSynchronize()
    for part in range(8):
        assert not second[part * 64 * MIB :][: 64 * MIB].get().any()


def test_a_cupy_graph_keeps_its_memory(ctx, cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = cupy.ones(MIB, "float32")
        result = source * 3 * 3
        stream.begin_capture()
        cupy.multiply(source * 3, 5, out=result)
        graph = stream.end_capture()
        others = [cupy.zeros(MIB, "float32") for _ in range(4)]
        graph.launch(stream)
        assert (result.get() == 15).all()
        assert not any(other.get().any() for other in others)


def test_buffers_are_lent_in_stream_order(ctx, cupy, late_fill):
    producer = cupy.cuda.Stream(non_blocking=True)
    buffer = ctx.pool().alloc(4096, stream=producer)
    with producer:
        lent = cupy.asarray(buffer)
        assert lent.data.ptr == buffer.address
        late_fill(lent, 7)
    with cupy.cuda.Stream(non_blocking=True):
        array, result = cupy.from_dlpack(buffer), bytearray(4096)
        buffer.close()
        assert (array.get() == 7).all()
        late_fill(array, 9)
        ctx.copy(result, array)
    assert set(result) == {9}


def test_numba_computes_in_our_memory(ctx, numba, monkeypatch):
    import numpy

    # numba-cuda's compiler still refers to this, which NumPy 2.5 has dropped.
    monkeypatch.setattr(numpy, "row_stack", numpy.vstack, raising=False)

    @numba.jit
    def double(values):
        values[numba.threadIdx.x] *= 2

    array = numba.to_device(numpy.arange(64))
    part = array[32:]
    del array
    double[1, 32](part)
    assert list(part.copy_to_host()) == list(range(64, 128, 2))
    assert ctx.lookup(part.__cuda_array_interface__["data"][0]).offset == 256
    with pytest.raises(moorage.UnsupportedError, match="segmented"):
        part.get_ipc_handle()


def test_numba_sees_the_limit(ctx, numba):
    from numba.cuda.cudadrv.driver import CudaAPIError

    ctx.pool().set_limit(GIB)
    assert numba.current_context().get_memory_info().total == GIB
    with pytest.raises(CudaAPIError, match="limit"):
        numba.device_array(2 * GIB, "uint8")


def test_numba_cannot_reset_the_device(ctx, cupy, numba):
    theirs, own = cupy.arange(9), numba.to_device(cupy.arange(9).get())
    for reset in numba.close, numba.get_current_device().reset:
        with pytest.raises(moorage.UnsupportedError, match="close"):
            reset()
    assert list(theirs.get()) == list(own.copy_to_host()) == list(range(9))
