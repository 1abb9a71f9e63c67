"""CUDA graphs, and torch.compile on top of them."""

import contextlib
import ctypes
import gc
import importlib.util
import threading

import pytest
from isolated import GIB, MIB, both, holds, limit_to, moorage_only, on_moorage, stall, take, torch


def capture(work, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        return graph, work()


@both
def test_a_graph_keeps_its_memory_until_it_goes():
    given = take(64 * MIB, 1)
    graph, result = capture(lambda: (given + 1) + 1)
    torch.cuda.empty_cache()
    bystanders = [take(64 * MIB, 9) for _ in range(4)]
    for byte in range(3):
        given.fill_(byte)
        graph.replay()
        assert holds(result, byte + 2)
    assert all(holds(block, 9) for block in bystanders)
    graph = result = given = bystanders = None
    gc.collect()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 2 * MIB


@both
def test_graphs_share_a_pool():
    def work(byte):
        return take(256 * MIB, byte)[:100].clone()

    first, one = capture(lambda: work(1))
    reserved = torch.cuda.memory_reserved()
    second, two = capture(lambda: work(2), pool=first.pool())
    assert torch.cuda.memory_reserved() < reserved + 64 * MIB
    first.replay()
    del first
    torch.cuda.empty_cache()
    second.replay()
    assert holds(one, 1) and holds(two, 2)
    pools = {segment["segment_pool_id"] for segment in torch.cuda.memory_snapshot()}
    assert second.pool() in pools


@both
def test_a_checkpoint_brings_back_what_an_external_stream_captured():
    take(1, 0)
    handle = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuStreamCreate(ctypes.byref(handle), 1) == 0
    external = torch.cuda.ExternalStream(handle.value)
    graph, output = capture(lambda: take(64 * MIB, 3), stream=external)
    address, state = output.data_ptr(), torch._C._cuda_getCheckpointState(0, graph.pool())
    del output
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), {address})
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)


@moorage_only
def test_a_pool_goes_while_the_graphs_route_is_paused():
    given, pool, others = take(MIB, 1), torch.cuda.graph_pool_handle(), [torch.cuda.MemPool()]
    with torch.cuda.use_mem_pool(others[0]):
        take(MIB, 0)

    def work():
        torch._C._cuda_endAllocateToPool(0, pool)
        others.clear()
        torch._C._cuda_beginAllocateCurrentThreadToPool(0, pool)
        return given + 1

    graph, result = capture(work, pool=pool)
    graph.replay()
    assert holds(result, 2)


@both
def test_streams_join_a_capture():
    given = take(64 * MIB, 1)
    side = torch.cuda.Stream()

    def work():
        early = given + 1
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            aside = (early + 1) + 1
        early.record_stream(side)
        del early
        late = take(64 * MIB, 10)
        torch.cuda.current_stream().wait_stream(side)
        return aside + late

    graph, result = capture(work)
    for _ in range(3):
        graph.replay()
        assert holds(result, 14)


@both
def test_another_thread_allocates_during_a_capture():
    given = take(MIB, 1)
    other = torch.cuda.Stream()
    made = []

    def outside():
        with torch.cuda.stream(other):
            made.extend(take(64 * MIB, 5) + 1 for _ in range(3))

    def work():
        thread = threading.Thread(target=outside)
        thread.start()
        thread.join()
        return given + 1

    graph, result = capture(work, capture_error_mode="thread_local")
    graph.replay()
    torch.cuda.synchronize()
    assert holds(result, 2) and [holds(block, 6) for block in made] == [True] * 3
    assert sum(part["total_size"] for part in torch.cuda.memory_snapshot(graph.pool())) < 64 * MIB


@both
def test_out_of_memory_during_a_capture():
    limit_to(GIB)
    given = take(MIB, 1)
    side = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    cached, pending = take(256 * MIB), take(256 * MIB)
    with torch.cuda.stream(side):
        stall()
    pending.record_stream(side)
    del cached, pending
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        result = given + 1
        with contextlib.suppress(torch.OutOfMemoryError):
            take(700 * MIB, 0)
        with pytest.raises(torch.OutOfMemoryError):
            take(2 * GIB)
        result += 1
        graph.capture_end()
    graph.replay()
    assert holds(result, 3)


@both
def test_pinned_copies_in_a_graph():
    given = torch.full((MIB,), 1, dtype=torch.uint8).pin_memory()

    def work():
        staged = torch.empty(MIB, dtype=torch.uint8, pin_memory=True)
        staged.copy_(given.to("cuda", non_blocking=True) + 1, non_blocking=True)
        return staged.to("cuda", non_blocking=True)

    graph, result = capture(work)
    bystanders = [torch.full((MIB,), 9, dtype=torch.uint8).pin_memory() for _ in range(8)]
    torch._C._host_emptyCache()
    for byte in range(3):
        given.fill_(byte)
        graph.replay()
        assert holds(result, byte + 1)
    assert all(holds(block, 9) for block in bystanders)


def small_model():
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64)
    return torch.nn.Sequential(*layers).cuda()


@both
def test_graphed_callables_train():
    eager = small_model()
    graphed = torch.cuda.make_graphed_callables(small_model(), (torch.randn(8, 64).cuda(),))
    for _ in range(3):
        batch = torch.randn(8, 64, device="cuda")
        for model in (eager, graphed):
            model.zero_grad()
            model(batch).square().sum().backward()
        torch.testing.assert_close(graphed[0].weight.grad, eager[0].weight.grad)


def scribble():
    if importlib.util.find_spec("cupy") is None:
        return take(8 * MIB, 255)
    import cupy

    if on_moorage():
        importlib.import_module("moorage.cupy").install()
    array = cupy.empty(8 * MIB, "u1")
    array.data.memset(255, array.size)
    return array


@both
def test_reduce_overhead():
    model = small_model().requires_grad_(False)
    compiled = torch.compile(model, mode="reduce-overhead")
    for _ in range(100):
        batch = torch.randn(8, 64, device="cuda")
        result = compiled(batch)
        scribble()
        torch.testing.assert_close(result, model(batch), atol=1e-4, rtol=1e-4)
    assert torch._inductor.cudagraph_trees.get_manager(0).new_graph_id().id == 1


@both
def test_graph_trees_branch_from_a_checkpoint():
    trunk = torch.compile(lambda x: (x + 1, x * 2), backend="cudagraphs")
    left = torch.compile(lambda x: (x + 10) * 2, backend="cudagraphs")
    right = torch.compile(lambda x: (x + 20) * 3, backend="cudagraphs")
    for step in range(12):
        torch.compiler.cudagraph_mark_step_begin()
        kept, dropped = trunk(torch.full((MIB,), float(step), device="cuda"))
        del dropped
        result = left(kept) if step < 4 or step % 2 else right(kept)
        assert holds(kept, step + 1)
        assert holds(result, (step + 11) * 2 if step < 4 or step % 2 else (step + 21) * 3)
        del kept, result
    assert torch._inductor.cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0
