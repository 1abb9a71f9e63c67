"""What is done between the steps of a job that spills, with a stand-in for PyTorch."""

import ctypes
from types import SimpleNamespace as Names

import moorage
import rig
from moorage.torch._spill import Steps
from rig import MIB


def backward(hook):
    hook()


def short_job(**report):
    """Device 0 has run short, and gives that report at each step."""

    def call(name, *arguments):
        answer = arguments[-1]._obj
        if name == "short_devices":
            answer.value = 1
        else:
            ctypes.pointer(answer)[0] = type(answer)(**report)

    torch = Names(
        _C=Names(_current_graph_task_id=lambda: -1),
        autograd=Names(backward=backward, grad=backward),
        compiler=Names(is_compiling=lambda: False),
        cuda=Names(
            is_initialized=lambda: True,
            is_current_stream_capturing=lambda: False,
            synchronize=lambda index: None,
        ),
        distributed=Names(is_available=lambda: False),
        Tensor=bytes,
    )
    return Steps(torch, call)


def strand():
    pool = moorage.default_context().pool()
    pool.set_limit(8 * MIB)
    pool.set_spill(8 * MIB)
    buffer = pool.alloc(10 * MIB)
    pool.set_limit(None)
    return pool, buffer


def test_nothing_returns_while_any_thread_is_in_a_backward_pass():
    # A process of its own, which has no other threads.
    rig.run("""
        import os, queue, threading, time
        from moorage import _native
        from moorage.torch._spill import WAITING
        from test_between_steps import backward, short_job, strand

        os.dup2(1, 2)
        pool, buffer = strand()
        steps = short_job(stranded=1)
        steps.torch._C._current_graph_task_id = lambda: 0
        steps.before_empty_cache()
        assert pool.stats().spilled_live != 0

        steps, jobs = short_job(stranded=1), queue.Queue()
        thread = threading.Thread(target=backward, args=[jobs.get], daemon=True)
        thread.start()
        while not _native.others_are_in(WAITING, frozenset()):
            time.sleep(0.001)
        steps.before_empty_cache()
        assert pool.stats().spilled_live != 0

        jobs.put(None)
        thread.join()
        steps.before_empty_cache()
        assert pool.stats().spilled_live == 0
    """)


def test_an_optimizer_in_a_child_of_fork_leaves_cuda_alone():
    asked = []
    steps = short_job(shortfall=MIB)
    steps.torch.cuda.is_initialized = lambda: False
    steps.torch.cuda.is_current_stream_capturing = lambda: asked.append("CUDA")
    steps.after_step(object())
    assert (asked, steps.devices) == ([], {})


def test_an_optimizers_state_may_have_entries_of_no_parameter():
    members = {"__module__": "torch.optim.adam", "state": {"epoch": 3, "weight": {"step": 1}}}
    optimizer = type("Adam", (), members)()
    steps = short_job(shortfall=MIB)
    for _ in range(2):
        steps.after_step(optimizer)
    assert steps.devices[0].short_steps == 2
    assert optimizer.state == {"epoch": 3, "weight": {"step": 1}}
