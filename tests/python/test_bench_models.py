"""The benchmark of whole models, with a script in place of PyTorch and the GPU."""

import json
import math
import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from harness.bench import Bench
from harness.build import Programs
from harness.machine import Machine
from harness.results import Results
from harness.sections import models

# Answers as bench/models/serve.py does. FAULT is a model, and what befalls Moorage in it.
SERVER = """
import json, os, sys

mode = "moorage" if "--moorage" in sys.argv else os.environ["PYTORCH_ALLOC_CONF"]
seconds, reserved = {
    "moorage": (2.01, 1020),
    "": (2.5, 1500),
    "expandable_segments:True": (2.0, 1100),
    "backend:cudaMallocAsync": (3.0, 1200),
}[mode]
print(json.dumps({"version": mode}), flush=True)
for line in sys.stdin:
    answer = dict(seconds=seconds, checksum=7, peak_requested=1000, peak_reserved=reserved,
                  reserved=reserved, driver_reserved=reserved, room=4000, tensors=5, digest=1)
    if line.startswith("twice"):
        answer["warm_seconds"] = 1.6 if mode == "" else seconds - 0.41 * (mode == "moorage")
    name, _, fault = os.environ.get("FAULT", "").partition(" ")
    if mode == "moorage" and name == line.split()[1]:
        exec(fault)
    print(json.dumps(answer), flush=True)
"""

TIME = "models: time over the fastest mode from an empty cache, worst"
WARM = "models: time over the fastest mode with a warm cache, worst"
HELD = "models: held, worst single-stream"
HELD_ON_TWO = "models: held on two streams, over the tightest mode"
LIVE_ON_TWO = "models: held on two streams"
OFFLOAD_HELD = "models: held with offload"
OFFLOAD_TIME = "models: time over the fastest mode from an empty cache, with offload"
OFFLOAD_WARM = "models: time over the fastest mode with a warm cache, with offload"
DRIVER = "models: MiB between memory_reserved and the driver's count"
CHECKSUM = "models: checksum beyond PyTorch's own spread"
BITS = "models that differ from PyTorch's in a bit"


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Runs a section, and gives its results with each target by name."""
    server = tmp_path / "bench/models/serve.py"
    server.parent.mkdir(parents=True)
    server.write_text(SERVER)
    monkeypatch.setattr(models, "ROOT", tmp_path)
    monkeypatch.setattr(models, "output_of", lambda *_, **__: "")
    monkeypatch.setattr(models.peers, "pytorch", dict)
    monkeypatch.chdir(tmp_path)

    def run(section=models.run, names=models.ALL, fault=""):
        monkeypatch.setenv("FAULT", fault)
        results = Results(Machine("cpu", 1, "system", "gpu", None, None))
        programs = Programs(tmp_path, [], {})
        section(Bench(programs, None, [], [], names, 2, results, tmp_path / "bench.json"))
        return results, {target.name: target for target in results.targets}

    return run


def test_each_target_is_judged_against_the_best_peer(measure):
    results, targets = measure()
    reached = {name: target.reached for name, target in targets.items()}
    assert reached == pytest.approx(
        {TIME: 1.005, WARM: 1, HELD: 1.02, HELD_ON_TWO: 1020 / 1100, DRIVER: 0, CHECKSUM: 0}
        | {LIVE_ON_TWO: 1.02, OFFLOAD_HELD: 1.02, OFFLOAD_TIME: 1.005, OFFLOAD_WARM: 1}
    )
    assert {target.verdict for target in targets.values()} == {"met"}
    assert results.tables[-2].rows[0][-2:] == ["1.005", "1.005 (0.000)"]


def test_noise_is_the_standard_error_over_rounds(measure):
    one_slow_round = "turn = globals().get('turn', 0) + 1; answer['seconds'] += 0.4 * (turn == 2)"
    results, _ = measure(names=["gpt2_train"], fault=f"gpt2_train {one_slow_round}")
    assert results.tables[-2].rows[0][-2:] == ["1.105", "1.105 (0.100)"]


@pytest.mark.parametrize(
    ("fault", "missed"),
    [
        ("llama_lora answer['seconds'] = 2.03", TIME),
        ("llama_lora answer['warm_seconds'] = 1.62", WARM),
        ("llama_lora answer['peak_reserved'] = 1031", HELD),
        ("bert_two_streams answer['peak_requested'] = 900", LIVE_ON_TWO),
        ("llama_offload answer['peak_reserved'] = 1401", OFFLOAD_HELD),
        ("llama_offload answer['seconds'] = 2.21", OFFLOAD_TIME),
        ("resnet_train answer['driver_reserved'] += 65 << 20", DRIVER),
        ("gpt2_train answer['checksum'] = 8", CHECKSUM),
    ],
)
def test_one_bad_model_misses_its_target(measure, fault, missed):
    _, targets = measure(fault=fault)
    assert [name for name, target in targets.items() if target.verdict != "met"] == [missed]
    assert targets[missed].verdict == "MISSED"


def test_two_streams_must_hold_no_more_than_the_tightest_mode(measure):
    _, targets = measure(fault="bert_two_streams answer['peak_reserved'] = 1101")
    assert targets[HELD_ON_TWO].verdict == "MISSED"


def test_some_models_meet_no_target_for_all(measure):
    results, targets = measure(names=["resnet_train", "gpt2_train"])
    assert list(results.samples["models"]) == ["gpt2_train", "resnet_train"]
    assert targets[HELD].verdict == "met without llama_generate, llama_lora, mixtral_train"
    assert targets[HELD_ON_TWO].verdict == "not measured"


@pytest.mark.parametrize(("section", "target"), [(models.run, TIME), (models.bits, BITS)])
def test_a_crash_costs_one_model(measure, section, target):
    results, targets = measure(section, fault="llama_lora os._exit(3)")
    assert [error.split(", ")[1] for error in results.errors] == ["llama_lora: exit status 3"]
    assert targets[target].verdict == "met without llama_lora"


@pytest.mark.parametrize("section", [models.run, models.bits])
def test_nothing_is_met_if_no_model_ran(measure, section):
    _, targets = measure(section, names=["gpt2_train"], fault="gpt2_train os._exit(3)")
    assert {target.verdict for target in targets.values()} == {"not measured"}
    assert all(math.isnan(target.reached) for target in targets.values())


def test_a_bit_that_differs_is_a_miss(measure):
    _, targets = measure(models.bits, fault="mixtral_train answer['digest'] = 2")
    assert (targets[BITS].reached, targets[BITS].verdict) == (1, "MISSED")


def test_a_model_is_on_disk_before_the_next_starts(measure, tmp_path):
    measure(fault="llama_lora __import__('shutil').copy('bench.json', 'then.json')")
    saved = json.loads((tmp_path / "then.json").read_text())["samples"]["models"]
    assert list(saved) == ["gpt2_train", "llama_generate"]
    assert [len(runs) for runs in saved["llama_generate"].values()] == [2] * len(models.MODES)


def test_results_are_written_through_a_link_or_a_pipe(tmp_path):
    results = Results(Machine("cpu", 1, "system", "gpu", None, None), errors=["one"])
    (tmp_path / "link").symlink_to("file")
    results.write(tmp_path / "link")
    assert json.loads((tmp_path / "file").read_text())["errors"] == ["one"]
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        results.write(tmp_path / "pipe")
        assert json.load(pipe)["errors"] == ["one"]
