"""What is done between the steps of a job that spills: optimizer state goes to RAM and returns,
and so do blocks that landed there."""

import ctypes
import selectors
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import _native
from .._context import default_context

# A smaller tensor is not worth a move.
SMALLEST = 1 << 20

# A thread that is in one of these can start nothing before it has the GIL again.
WAITING = frozenset(
    function.__code__
    for function in (
        threading.Condition.wait,
        threading.Thread.join,
        getattr(threading.Thread, "_wait_for_tstate_lock", threading.Thread.join),
        selectors.SelectSelector.select,
        selectors.PollSelector.select,
        selectors.EpollSelector.select,
    )
)


class Report(ctypes.Structure):
    """StepReport in core/offload.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("shortfall", "room", "stranded", "captured")
    )


@dataclass
class _Device:
    short_steps: int = 0  # in a row
    # A return that found too little room is tried again after pauses that double.
    pause: int = 0
    next_pause: int = 1


@dataclass
class Steps:
    torch: Any
    call: Callable[..., None]  # of the adapter
    devices: dict[int, _Device] = field(default_factory=dict)

    def after_step(self, optimizer: Any, *_: object) -> None:
        if self.torch.compiler.is_compiling():
            return
        for index in self._short_devices():
            device = self.devices.setdefault(index, _Device())
            report = self._report(index, step_ends=True)
            device.short_steps = device.short_steps + 1 if report.shortfall else 0
            if not report.captured:
                self._place_state(optimizer, index, report, device)
            if device.pause:
                device.pause -= 1
            elif not report.shortfall and report.stranded > 0:
                done = self._unspill(index)
                device.pause = 0 if done else device.next_pause
                device.next_pause = 1 if done else 2 * device.next_pause

    def before_empty_cache(self) -> None:
        for index in self._short_devices():
            if self._report(index, step_ends=False).stranded > 0:
                self._unspill(index)

    def _short_devices(self) -> list[int]:
        bits = ctypes.c_uint64()
        self.call("short_devices", ctypes.byref(bits))
        cuda = self.torch.cuda
        # A child of fork inherits the bits, and cannot use CUDA.
        if not bits.value or not cuda.is_initialized() or cuda.is_current_stream_capturing():
            return []
        return [index for index in range(bits.value.bit_length()) if bits.value >> index & 1]

    def _report(self, index: int, *, step_ends: bool) -> Report:
        report = Report()
        self.call("report", index, step_ends, ctypes.byref(report))
        return report

    def _place_state(self, optimizer: Any, index: int, report: Report, device: _Device) -> None:
        """One short step may be a long batch, after which the job is to be at full speed."""
        leaving = device.short_steps > 1
        left = report.shortfall if leaving else report.room * (not report.shortfall)
        for state, key in self._state(optimizer, index, in_ram=not leaving) if left else ():
            size = state[key].nbytes
            if left > 0 and (leaving or size <= left):
                if not self._move(state, key, to_ram=leaving):
                    return
                left -= size

    def _state(self, optimizer: Any, index: int, *, in_ram: bool) -> Iterator[tuple[Any, str]]:
        """Those of its tensors that nothing else refers to. Only PyTorch's own optimizers are known
        to keep no addresses."""
        if not type(optimizer).__module__.startswith("torch.optim."):
            return
        alone = {"": object()}
        asked = ctypes.c_int()
        for state in optimizer.state.values():
            # A checkpoint may bring entries that are of no parameter.
            for key in list(state) if isinstance(state, dict) else ():
                if (
                    type(state[key]) is self.torch.Tensor
                    and state[key].get_device() == index
                    and state[key].layout == self.torch.strided
                    and state[key].nbytes >= SMALLEST
                    and sys.getrefcount(state[key]) == sys.getrefcount(alone[""])
                ):
                    self.call("place_of", ctypes.c_void_p(state[key]._cdata), ctypes.byref(asked))
                    if asked.value == in_ram:
                        yield state, key

    def _move(self, state: Any, key: str, *, to_ram: bool) -> bool:
        self.call("allocate_in_ram", to_ram)
        try:
            moved = self.torch.empty_like(state[key])
        except self.torch.OutOfMemoryError:
            return False
        finally:
            self.call("allocate_in_ram", False)
        state[key].record_stream(self.torch.cuda.current_stream(moved.device))
        state[key] = moved.copy_(state[key])
        return True

    def _unspill(self, index: int) -> bool:
        """Pages change under live tensors, so nothing may start work meanwhile. A process group has
        threads that do so without the GIL, and its queued work may wait for what this rank has yet
        to do. No other process has these blocks, since they cannot be exported."""
        distributed = self.torch.distributed
        if distributed.is_available() and (
            distributed.is_initialized() or distributed.rpc._is_current_rpc_agent_set()
        ):
            return False
        # While a thread is in a hook of its backward pass, autograd's own threads go on.
        passes = self.torch.autograd.backward, self.torch.autograd.grad
        busy = frozenset(each.__code__ for each in passes if hasattr(each, "__code__"))
        if self.torch._C._current_graph_task_id() != -1 or not _native.others_are_in(WAITING, busy):
            return False
        # Queued work may need the GIL, which the move holds.
        self.torch.cuda.synchronize(index)
        pool = default_context().pool(device=index)
        return _native.pool_unspill_alone(pool._handle, WAITING, busy)
