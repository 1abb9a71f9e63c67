"""History, snapshots and the profiler."""

import gc
import json
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from isolated import MIB, both, limit_to, run, take, torch


def names(frames):
    return [frame["name"] for frame in frames]


@both
def test_history_and_snapshots():
    from torch.cuda import _memory_viz

    torch.cuda.memory._record_memory_history(stacks="python")
    kept = take(3 * MIB + 1)
    torch.cuda.memory._set_memory_metadata("passing")
    with torch.profiler.record_function("stage"):
        address = take(40 * MIB).data_ptr()
    torch.cuda.empty_cache()
    with pytest.raises(torch.OutOfMemoryError):
        take(1 << 40)
    with tempfile.NamedTemporaryFile() as file:
        torch.cuda.memory._dump_snapshot(file.name)
        snapshot = pickle.load(file)

    blocks = {}
    for segment in snapshot["segments"]:
        assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
        blocks |= {block["address"]: block for block in segment["blocks"]}
    assert sum(each["total_size"] for each in snapshot["segments"]) == torch.cuda.memory_reserved()
    block = blocks[kept.data_ptr()]
    assert (block["state"], block["requested_size"]) == ("active_allocated", 3 * MIB + 1)
    assert "test_history_and_snapshots" in names(block["frames"])

    trace = snapshot["device_traces"][0]
    passing = [e for e in trace if e.get("addr") == address and "segment" not in e["action"]]
    assert [e["action"] for e in passing] == ["alloc", "free_requested", "free_completed"]
    assert {(e["size"], e["user_metadata"]) for e in passing} == {(40 * MIB, "passing")}
    assert "take" in names(passing[0]["frames"])
    signs = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
    assert sum(signs.get(e["action"], 0) * e["size"] for e in trace) == torch.cuda.memory_reserved()
    assert [e["size"] for e in trace if e["action"] == "oom"] == [1 << 40]
    assert "stage" in [each["name"] for each in snapshot["external_annotations"]]
    assert "total_allocated: 3.0MiB" in _memory_viz.segsum(snapshot)
    assert "40.0MiB" in _memory_viz.trace(snapshot)

    torch.cuda.memory._record_memory_history(
        max_entries=3, clear_history=True, skip_actions=["free_requested"]
    )
    for _ in range(5):
        take(MIB)
    actions = [e["action"] for e in torch.cuda.memory._snapshot()["device_traces"][0]]
    assert actions == ["free_completed", "alloc", "free_completed"]
    torch.cuda.memory._record_memory_history(None)
    assert not torch.cuda.memory._snapshot()["device_traces"][0]


@both
def test_threads_record_history_while_an_observer_collects():
    def work(_):
        for step in range(40):
            cycle = [take(MIB)]
            cycle.append(cycle)
            torch.ones(9, device="cuda", requires_grad=True).square().sum().backward()
            if step % 20 == 0:
                with pytest.raises(torch.OutOfMemoryError):
                    take(1024 * MIB)
                torch.cuda.memory._snapshot()

    limit_to(512 * MIB)
    gc.freeze()
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100)
    torch._C._cuda_attach_out_of_memory_observer(lambda *_: gc.collect())
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    gc.collect()
    assert torch.cuda.memory_stats()["num_ooms"] == 16
    assert torch.cuda.memory_allocated() == 0


@both
def test_the_profiler_sees_memory():
    take(1)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = take(20 * MIB)
        take(30 * MIB)
    changes = [
        event.nbytes()
        for event in profile.profiler.kineto_results.events()
        if event.name() == "[memory]" and event.device_type() == torch.autograd.DeviceType.CUDA
    ]
    assert changes == [kept.numel(), 30 * MIB, -30 * MIB]


@both
def test_a_profilers_trace_has_the_peak_of_its_run():
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(3))).cuda()
    with torch.profiler.profile(profile_memory=True, with_stack=True) as profile:
        for _ in range(3):
            model(torch.ones(4096, 2048, device="cuda")).square().sum().backward()
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/profile.json"
        profile.export_chrome_trace(path)
        command = ["-m", "moorage", "replay", "--backend=sim", "--json", path]
        figures = json.loads(run(command).splitlines()[-1])
        findings = run(["-m", "moorage", "report", "--text", path])
    # The replay also counts a few scalars on the host.
    assert 0 <= figures["peak_live_bytes"] - torch.cuda.max_memory_allocated() < 4096
    assert "test_torch_reports.py" in findings
