"""Other processes: tensors that are sent, ranks, and starting on Moorage with no change."""

import atexit
import ctypes
import os
import signal
import threading
from pathlib import Path

import moorage.torch
import pytest
from isolated import MIB, both, holds, on_moorage, run, stall, take, torch, under
from users_allocator import UsersAllocator


def add_one(inbox, outbox):
    while (block := inbox.get()) is not None:
        block += 1
        torch.cuda.synchronize()
        del block
        outbox.put(torch.cuda.get_allocator_backend())


def send_tensors():
    spawn = torch.multiprocessing.get_context("spawn")
    inbox, outbox = spawn.SimpleQueue(), spawn.Queue()
    child = spawn.Process(target=add_one, args=(inbox, outbox), daemon=True)
    child.start()
    neighbour = take(1000, 9)
    for byte, size in enumerate((1000, 3 * MIB, 100 * MIB, 100 * MIB)):
        block = take(size, byte)
        inbox.put(block[100:])
        assert outbox.get(timeout=60) == torch.cuda.get_allocator_backend()
        assert holds(block[:100], byte) and holds(block[100:], byte + 1)
    inbox.put(None)
    child.join()
    assert child.exitcode == 0 and holds(neighbour, 9)
    del block, neighbour
    torch.cuda.ipc_collect()
    assert torch.cuda.memory_allocated() == 0


@both
def test_tensors_through_multiprocessing():
    send_tensors()


@under("native", "moorage", MOORAGE_POLICY="segmented")
def test_classic_ipc():
    block = take(64 * MIB, 1)
    handle = ctypes.create_string_buffer(64)
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuIpcGetMemHandle(handle, ctypes.c_void_p(block.data_ptr())) == 0
    del block
    send_tensors()


def join_one_rank():
    store = torch.distributed.HashStore()
    device = torch.device("cuda", 0)
    torch.distributed.init_process_group(
        "nccl", store=store, rank=0, world_size=1, device_id=device
    )


@under("native", "moorage", NCCL_SOCKET_IFNAME="lo")
def test_distributed_data_parallel():
    join_one_rank()
    models = []
    for _ in range(2):
        torch.manual_seed(0)
        models.append(torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).cuda())
    runners = [models[0], torch.nn.parallel.DistributedDataParallel(models[1], bucket_cap_mb=1)]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
    for rows in (8, 64, 512, 16):
        batch = torch.randn(rows, 512, device="cuda")
        for runner, optimizer in zip(runners, optimizers, strict=True):
            optimizer.zero_grad()
            runner(batch).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())

    for stream in [torch.cuda.Stream() for _ in range(2)]:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(1 << 28)
            take(512 * MIB, 0)
    if on_moorage():
        assert moorage.default_context().pool().stats().stream_waits == 0
    torch.distributed.destroy_process_group()


@under("native", "moorage", NCCL_SOCKET_IFNAME="lo")
def test_nccl_registers_a_pool():
    join_one_rank()
    backend = torch.distributed.group.WORLD._get_backend(torch.device("cuda"))
    nccl = ctypes.CDLL("libnccl.so.2")
    allocator = UsersAllocator(nccl.ncclMemAlloc, nccl.ncclMemFree)
    pool = torch.cuda.MemPool(allocator.plugged)
    with torch.cuda.use_mem_pool(pool):
        before = take(4 * MIB, 1)
    backend.register_mem_pool(pool)
    with torch.cuda.use_mem_pool(pool):
        after = take(64 * MIB, 2)
    for block in (before, after):
        torch.distributed.all_reduce(block)
    assert holds(before, 1) and holds(after, 2)
    # This raises for a segment that was never registered.
    backend.deregister_mem_pool(pool)
    del pool, before, after, block
    torch.cuda.empty_cache()
    assert not allocator.given
    torch.distributed.destroy_process_group()


HOOK = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"


@under("native", **{HOOK: "1"})
def test_nccls_hook_is_refused():
    with pytest.raises(moorage.torch.InstallError, match=HOOK):
        moorage.torch.install()
    assert not on_moorage()


@under("moorage", NCCL_SOCKET_IFNAME="lo")
def test_a_late_hook_of_nccl_stops_the_first_collective():
    os.environ[HOOK] = "1"
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    with pytest.raises(RuntimeError, match=HOOK):
        torch.distributed.all_reduce(take(MIB, 1))
    torch.distributed.destroy_process_group()


@under("native")
def test_too_late_changes_nothing():
    block = take(MIB, 1)
    with pytest.raises(moorage.torch.InstallError, match="too late"):
        moorage.torch.install()
    assert not on_moorage() and not moorage.torch.installed() and holds(block, 1)


@under("moorage")
def test_a_child_forked_before_cuda_starts_can_use_it():
    child = os.fork()
    if child == 0:
        os._exit(0 if holds(take(MIB, 1), 1) and on_moorage() else 1)
    assert os.waitpid(child, 0)[1] == 0


def churn(stop):
    with torch.cuda.stream(torch.cuda.Stream()):
        while not stop.is_set():
            torch.empty(MIB, dtype=torch.uint8, pin_memory=True).cuda(non_blocking=True)
            torch.cuda.current_stream().synchronize()


@under("moorage")
def test_children_drop_what_they_inherit_while_threads_allocate():
    pool, stop = torch.cuda.MemPool(), threading.Event()
    with torch.cuda.use_mem_pool(pool):
        kept = [take(MIB, 1)]
    kept += [take(MIB, 1), torch.ones(9, dtype=torch.uint8).pin_memory()]
    threads = [threading.Thread(target=churn, args=(stop,), daemon=True) for _ in range(2)]
    for thread in threads:
        thread.start()
    for _ in range(20):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            kept = pool = None
            with pytest.raises(RuntimeError, match="fork"):
                take(1)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    stop.set()
    for thread in threads:
        thread.join()
    assert all(holds(block, 1) for block in kept)


LEFT_AT_EXIT = []


@both
def test_an_exit_with_work_in_flight():
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.memory._record_memory_history(stacks="python")
    with torch.cuda.graph(graph):
        LEFT_AT_EXIT.extend([graph, take(64 * MIB, 1)])

    def queue():
        with torch.cuda.stream(side):
            stall()
            pinned = torch.ones(MIB).pin_memory()
            LEFT_AT_EXIT.extend([pinned, pinned.cuda(non_blocking=True), take(64 * MIB)])
        LEFT_AT_EXIT[-1].record_stream(torch.cuda.current_stream())

    atexit.register(queue)


def test_torchrun_with_no_change_to_the_program(tmp_path):
    program = tmp_path / "train.py"
    program.write_text(
        "import torch\n"
        "kept = torch.ones(9).pin_memory().cuda(non_blocking=True)\n"
        "print(f'{torch.cuda.get_allocator_backend()} has {kept.sum().item()}')\n"
    )
    site = Path(moorage.torch.__file__).parent / "site"
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    said = run(
        [*launch, "--nproc-per-node=2", str(program)],
        PYTHONPATH=os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")]),
    )
    assert said.count("moorage has 9.0") == 2
