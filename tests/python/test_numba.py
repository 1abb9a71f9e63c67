"""The adapter in Numba's real Context class, on a device that only has a number."""

import gc
from types import SimpleNamespace

import moorage
import pytest
import rig
from rig import MIB, held_by

pytest.importorskip("numba_cuda")
driver = pytest.importorskip("numba.cuda.cudadrv.driver")


@pytest.fixture
def context(shared):
    import moorage.numba

    moorage.numba.install()
    return driver.Context(SimpleNamespace(id=0), None)


def test_a_view_keeps_its_block(context):
    memory = context.memalloc(1000)
    view = memory.view(100, 200)
    del memory
    gc.collect()
    assert moorage.default_context().lookup(view.device_pointer_value).offset == 100
    assert held_by("numba") == 1000
    del view
    assert held_by("numba") == 0


def test_any_stream_may_use_a_block(context, shared):
    shared.set_limit(8 * MIB)
    streams = [rig.ForeignStream(), rig.ForeignStream()]
    for tag in range(20):
        memory = context.memalloc(6 * MIB)
        rig.write(streams[tag % 2].ptr, memory.device_pointer_value, 6 * MIB, tag)
        del memory
    assert rig.verdict() == ""


def test_cleanup_is_deferred(context):
    with context.memory_manager.defer_cleanup():
        with context.memory_manager.defer_cleanup():
            context.memalloc(1000)
        assert held_by("numba") == 1000
    assert held_by("numba") == 0


def test_the_limit_shows_and_raises_numbas_error(context, shared, monkeypatch):
    answer = driver.binding.CUresult.CUDA_SUCCESS, 1 << 30, 1 << 31
    monkeypatch.setattr(moorage.numba, "cuMemGetInfo", lambda: answer)
    shared.set_limit(8 * MIB)
    kept = context.memalloc(6 * MIB)
    assert context.get_memory_info() == (2 * MIB, 8 * MIB)
    with pytest.raises(driver.CudaAPIError, match="limit") as caught:
        context.memalloc(kept.size)
    assert caught.value.code == driver.binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    del caught, kept


def test_a_failed_question_raises_numbas_error(context, monkeypatch):
    failure = driver.binding.CUresult.CUDA_ERROR_INVALID_CONTEXT

    def refuse():
        raise driver.CudaAPIError(failure, "no context")

    monkeypatch.setattr(moorage.numba, "cuMemGetInfo", lambda: (failure, None, None))
    monkeypatch.setattr(driver, "driver", SimpleNamespace(cuMemGetInfo=refuse))
    with pytest.raises(driver.CudaAPIError, match="no context"):
        context.get_memory_info()


def test_a_reset_trims_and_closing_is_refused(context, shared):
    kept = context.memalloc(1000)
    context.memalloc(6 * MIB)
    context.memory_manager.reset()
    assert shared.stats().reserved < 6 * MIB and held_by("numba") == kept.size
    with pytest.raises(moorage.UnsupportedError, match=r"cuda\.close"):
        driver.Device.reset(context.device)


def test_installing_late_says_so(context, monkeypatch):
    monkeypatch.setattr(driver, "_memory_manager", driver.NumbaCUDAMemoryManager)
    with pytest.raises(moorage.BusyError, match="too late"):
        moorage.numba.install()
    assert driver._memory_manager is driver.NumbaCUDAMemoryManager


def test_the_environment_variable_finds_the_adapter(monkeypatch):
    monkeypatch.setattr(driver, "_memory_manager", None)
    monkeypatch.setattr(driver.config, "CUDA_MEMORY_MANAGER", "moorage.numba")
    manager = driver.Context(SimpleNamespace(id=0), None).memory_manager
    assert type(manager).__module__ == "moorage.numba"
