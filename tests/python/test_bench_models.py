"""The benchmarks of whole models and of the smallest cap, with scripts for PyTorch and the GPU."""

import ctypes
import json
import math
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import rig

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from harness import model_servers, smallest_cap
from harness.ballast import Ballast
from harness.bench import Bench
from harness.build import Programs
from harness.machine import Machine
from harness.results import Results
from harness.sections import cap, model_time, models, preload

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
seen, room_gib = set(), int(os.environ["ROOM_GIB"])
for line in sys.stdin:
    answer = dict(checksum=7, peak_requested=1000, peak_reserved=reserved,
                  reserved=reserved, driver_reserved=reserved, room=4000, tensors=5, digest=1)
    warm = 1.6 if mode == "" else seconds - 0.41 * (mode == "moorage")
    times = dict(empty=[0.5, seconds - 1.5, 1], warm=[9, warm - 1, 1])
    reported = "MOORAGE_REPORT_TO" in os.environ
    for page in ["models0.html", "models1.html"] * (reported and "NO_PAGES" not in os.environ):
        open(page, "a").close()
    need = {"moorage": 1.002, "expandable_segments:True": 1.01}.get(mode, 1.2)
    request, *arguments, model = line.split()
    name, _, fault = os.environ.get("FAULT", "").partition(" ")
    if mode == "moorage" and name == model:
        exec(fault)
    if request == "model":
        if model not in seen:
            answer |= dict(peak_requested=40 << 30, peak_reserved=60 << 30, room=room_gib << 30)
        seen.add(model)
    if request == "steps":
        for cache, steps in times.items():
            for step in steps:
                print(mode, file=open("turns", "a"))
                print(json.dumps(dict(step=step, cache=cache)), flush=True)
                assert input() == "next"
        answer = {}
    if request == "fit":
        room = int(arguments[0]) or int(open("free").read())
        answer = {"failure": "no room"} if room < need * (40 << 30) else answer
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
REPORT = "models: time with --report over that without, worst"
BITS = "models that differ from PyTorch's in a bit"


class Card:
    """The driver's calls that a Ballast makes. The file tells other processes what is free."""

    def __init__(self, file):
        self.file = file
        self.blocks = []
        self.contexts = 0
        self.allocations = 0
        self.publish()

    def publish(self):
        self.free = (80 << 30) - sum(self.blocks) - 12345
        self.file.write_text(str(self.free))

    def cuMemGetInfo_v2(self, free, _total):
        free._obj.value = self.free

    def cuMemAlloc_v2(self, block, size):
        assert self.contexts == 1
        self.allocations += 1
        block._obj.value = size.value
        self.blocks.append(size.value)
        self.publish()

    def cuMemFree_v2(self, block):
        self.blocks.remove(block.value)
        self.publish()

    def cuDevicePrimaryCtxRetain(self, context, _device):
        self.contexts += 1
        context._obj.value = 1

    def cuDevicePrimaryCtxRelease_v2(self, _device):
        self.contexts -= 1

    cuInit = cuCtxPushCurrent_v2 = cuCtxPopCurrent_v2 = staticmethod(lambda _: 0)


@pytest.fixture
def card(tmp_path, monkeypatch):
    driver = Card(tmp_path / "free")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: driver)
    return driver


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """Runs a section, and gives its results with each target by name."""
    server = tmp_path / "bench/models/serve.py"
    server.parent.mkdir(parents=True)
    server.write_text(SERVER)
    (tmp_path / "moorage").symlink_to(rig.BUILD / "moorage")
    monkeypatch.setattr(model_servers, "ROOT", tmp_path)
    monkeypatch.setattr(model_servers, "output_of", lambda *_, **__: "")
    monkeypatch.setattr(model_servers.peers, "pytorch", dict)
    monkeypatch.chdir(tmp_path)

    def run(section=models.run, names=models.ALL, fault="", room_gib=400):
        monkeypatch.setenv("ROOM_GIB", str(room_gib))
        monkeypatch.setenv("FAULT", fault)
        results = Results(Machine("cpu", 1, "system", "gpu", None, None))
        programs = Programs(tmp_path, [], {})
        saved = tmp_path / "bench.json"
        section(Bench(programs, None, [], [], names, 2, results, saved, list(smallest_cap.BOUNDS)))
        return results, {target.name: target for target in results.targets}

    return run


def test_memory_is_judged_against_the_best_peer(measure):
    _, targets = measure()
    assert {name: target.reached for name, target in targets.items()} == pytest.approx(
        {HELD: 1.02, HELD_ON_TWO: 1020 / 1100, DRIVER: 0, CHECKSUM: 0}
        | {LIVE_ON_TWO: 1.02, OFFLOAD_HELD: 1.02}
    )
    assert {target.verdict for target in targets.values()} == {"met"}


def test_time_is_judged_against_the_best_peer(measure):
    results, targets = measure(model_time.run)
    assert {name: target.reached for name, target in targets.items()} == pytest.approx(
        {TIME: 1.005, WARM: 1, OFFLOAD_TIME: 1.005, OFFLOAD_WARM: 1, REPORT: 1}
    )
    assert {target.verdict for target in targets.values()} == {"met"}
    assert results.tables[0].rows[0][1:] == [
        "2.01",
        "0.804 (0.000)",
        "1.005 (0.000)",
        "0.670 (0.000)",
    ]


def test_one_slow_step_counts_and_shows_in_the_standard_error(measure):
    first = "not reported and not os.path.exists('slow') and request == 'steps'"
    fault = f"gpt2_train if {first}: times['empty'][1] += 0.4; open('slow', 'w')"
    results, _ = measure(model_time.run, ["gpt2_train"], fault)
    assert results.tables[0].rows[0][3] == "1.105 (0.100)"


def test_only_a_noisy_cost_gets_more_rounds_and_both_processes_count(measure):
    once = "reported and request == 'steps' and not os.path.exists('slow') and open('slow', 'w')"
    fault = f"gpt2_train times['warm'][1] += 0.2 * bool({once}); "
    fault += "times['empty'][2] += os.getpid() / 1e9"
    results, _ = measure(model_time.run, ["gpt2_train", "vit_train"], fault)
    assert [row[:2] for row in results.tables[-1].rows] == [["gpt2_train", "8"], ["vit_train", "2"]]
    pairs = results.samples["model-time"]["gpt2_train"]
    assert len(pairs["pytorch"]) == 2
    assert len({steps["empty"][2] for pair in pairs[model_time.REPORTED] for steps in pair}) == 4


def test_a_report_that_was_not_made_is_an_error(measure, monkeypatch):
    assert measure(model_time.run, ["gpt2_train"])[0].errors == []
    monkeypatch.setenv("NO_PAGES", "1")
    results, targets = measure(model_time.run, ["gpt2_train"])
    assert (len(results.errors), REPORT in targets) == (1, False)


def test_the_modes_take_turns_at_every_step(measure, tmp_path):
    measure(model_time.run, ["gpt2_train"])
    turns = (tmp_path / "turns").read_text().splitlines()
    everyone = sorted(["moorage", "moorage", *model_servers.PEERS.values()])
    assert [sorted(turns[at : at + 5]) for at in range(0, len(turns), 5)] == [everyone] * 12


@pytest.mark.parametrize(("room_gib", "runs", "verdict"), [(200, 6, "met"), (100, 0, "not")])
def test_only_modes_that_fit_together_take_turns(measure, tmp_path, room_gib, runs, verdict):
    (tmp_path / "turns").touch()
    _, targets = measure(model_time.run, ["gpt2_train"], room_gib=room_gib)
    assert len((tmp_path / "turns").read_text().splitlines()) == 12 * runs
    assert {targets[name].verdict.split()[0] for name in (TIME, WARM, REPORT)} == {verdict}


@pytest.mark.parametrize(
    ("section", "fault", "missed"),
    [
        (model_time.run, "llama_lora times['empty'][0] += 0.02", TIME),
        (model_time.run, "llama_lora times['warm'][1] += 0.02", WARM),
        (model_time.run, "llama_offload times['empty'][1] += 0.2", OFFLOAD_TIME),
        (
            model_time.run,
            "vit_train for each in times.values(): each[2] += 0.05 * reported",
            REPORT,
        ),
        (models.run, "llama_lora answer['peak_reserved'] = 1031", HELD),
        (models.run, "bert_two_streams answer['peak_requested'] = 900", LIVE_ON_TWO),
        (models.run, "llama_offload answer['peak_reserved'] = 1401", OFFLOAD_HELD),
        (models.run, "resnet_train answer['driver_reserved'] += 65 << 20", DRIVER),
        (models.run, "gpt2_train answer['checksum'] = 8", CHECKSUM),
    ],
)
def test_one_bad_model_misses_its_target(measure, section, fault, missed):
    _, targets = measure(section, fault=fault)
    assert [name for name, target in targets.items() if target.verdict != "met"] == [missed]
    assert targets[missed].verdict == "MISSED"


def test_two_streams_must_hold_no_more_than_the_tightest_mode(measure):
    _, targets = measure(fault="bert_two_streams answer['peak_reserved'] = 1101")
    assert targets[HELD_ON_TWO].verdict == "MISSED"


def test_some_models_meet_no_target_for_all(measure):
    names = [name for name in models.SINGLE_STREAM if not name.startswith("llama")]
    results, targets = measure(names=names[::-1])
    assert list(results.samples["models"]) == names
    assert targets[HELD].verdict == "met without llama_generate, llama_lora"
    assert targets[HELD_ON_TWO].verdict == "not measured"


@pytest.mark.parametrize(
    ("section", "target"), [(models.run, HELD), (models.bits, BITS), (model_time.run, TIME)]
)
def test_a_crash_costs_one_model(measure, section, target):
    results, targets = measure(section, fault="llama_lora os._exit(3)")
    assert [error.split(", ")[1] for error in results.errors] == ["llama_lora: exit status 3"]
    assert targets[target].verdict == "met without llama_lora"


@pytest.mark.parametrize("section", [models.run, models.bits, model_time.run])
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


def test_ballast_leaves_the_cap_to_within_a_page_and_changes_little(card):
    with Ballast() as ballast:
        ballast.leave(10 << 30)
        card.allocations = 0
        for size in (11_000_000_000, 10_000_000_000, 10_001_000_000, 10_500_000_000):
            ballast.leave(size)
            assert size - (2 << 20) < card.free <= size
        assert card.allocations < 8
    assert (card.blocks, card.contexts) == ([], 0)


def first_cap_from(need):
    return min(cap for cap in smallest_cap.CAPS if cap >= need)


def test_the_smallest_cap_is_found_under_each_bound_in_few_runs(measure, card):
    results, targets = measure(models.cap, names=["gpt2_train"])
    ours, tight, loose = (f"{first_cap_from(need):.4f}" for need in (1.002, 1.01, 1.2))
    row = ["gpt2_train", ours, loose, tight, ours, ours, loose, tight, loose]
    assert results.tables[-1].rows[0] == row
    searches = results.samples["model-cap"]["gpt2_train"].values()
    assert [len(runs) for runs in searches] == [8, 6, 6, 4, 4, 2, 2, 6]
    for bound in smallest_cap.BOUNDS:
        target = targets[f"model-cap, {bound}: mean excess over that of expandable segments"]
        assert target.reached == (first_cap_from(1.002) - 1) / (first_cap_from(1.01) - 1)
        assert target.verdict.startswith("met without llama_generate")
    assert (results.errors, card.blocks) == ([], [])


@pytest.mark.parametrize(
    ("bound", "arguments"),
    [("late", "arguments[1:2] == ['1']"), ("card", "arguments[:1] == ['0']")],
)
def test_a_cap_above_a_peers_misses_under_that_bound_alone(measure, card, bound, arguments):
    fault = f"llama_lora need += 0.05 * ({arguments})"
    _, targets = measure(models.cap, fault=fault)
    missed = {name: each.reached for name, each in targets.items() if each.verdict != "met"}
    worst = f"model-cap, {bound}: over the best peer's, worst single-stream"
    assert missed[worst] == first_cap_from(1.052) / first_cap_from(1.01)
    assert all(name.startswith(f"model-cap, {bound}") for name in missed)


def test_a_second_pass_that_fails_is_a_miss(measure, card):
    fault = "gpt2_train need += 0.0005 * (arguments[2:] == ['2'])"
    _, targets = measure(models.cap, fault=fault)
    missed = {name: each.reached for name, each in targets.items() if each.verdict != "met"}
    title = "failures on a later pass or under a larger cap"
    assert missed == {f"model-cap, {bound}: {title}": 1 for bound in smallest_cap.BOUNDS}


@pytest.mark.parametrize(
    ("fault", "error"), [("need = 3", "no room"), ("request == 'fit' and os._exit(3)", "status 3")]
)
def test_a_search_that_fails_costs_only_its_own_figure(measure, card, fault, error):
    names = ["gpt2_train", "resnet_train"]
    results, targets = measure(models.cap, names=names, fault=f"gpt2_train {fault}")
    assert [error in each for each in results.errors] == [True] * len(smallest_cap.BOUNDS)
    assert [row.count("-") for row in results.tables[-1].rows] == [3, 0, 3]
    assert {target.verdict for target in targets.values()} == {"not measured"}


def test_each_trace_is_capped_by_its_own_peak(tmp_path, monkeypatch, card):
    peaks = {"one": 1 << 30, "twin": 2 << 30, "lone": 3 << 30}

    def describe(command):
        name = command[1].name
        return {"events": 1, "streams": 2 if name == "lone" else 1, "peak_live": peaks[name]}

    def ask(allocator, _request, limit, _warm_ups, _passes, path):
        need = 1.03 if allocator == "moorage" else 1.1
        return {"failure": "no room"} if limit < need * peaks[path.name] else {}

    monkeypatch.setattr(cap, "answer_of", describe)
    results = Results(Machine("cpu", 1, "system", "gpu", None, None))
    workers = SimpleNamespace(names=["moorage", "pytorch"], ask=ask)
    traces = [SimpleNamespace(name="one", first=Path("one"), twin=Path("twin"))]
    programs, saved = Programs(tmp_path, [], {}), tmp_path / "bench.json"
    cap.run(Bench(programs, workers, traces, [Path("lone")], [], 1, results, saved, ["limit"]))
    figures = [f"{first_cap_from(1.03):.4f}", f"{first_cap_from(1.1):.4f}", "-"]
    assert results.tables[0].rows[:3] == [[name, *figures] for name in ("one", "one.b", "lone")]
    verdicts = [target.verdict for target in results.targets]
    assert verdicts == ["met without pytorch-expandable", "not measured", "met", "MISSED"]


def test_the_preload_is_judged_against_the_same_program_without_it(tmp_path, monkeypatch):
    def answer(command, **_):
        preloaded = command[:2] == [tmp_path / "moorage", "run"]
        return dict.fromkeys([*preload.ALLOCATIONS, *preload.WEIGHTS], 1 if preloaded else 7)

    monkeypatch.setattr(preload, "answer_of", answer)
    monkeypatch.setattr(preload, "_start", lambda _: None)
    monkeypatch.setattr(preload.peers, "pytorch", dict)
    results = Results(Machine("cpu", 1, "system", "gpu", None, None))
    programs = Programs(tmp_path, preload.PROGRAMS, {})
    preload.run(Bench(programs, None, [], [], [], 1, results, tmp_path / "bench.json", []))
    assert {target.reached for target in results.targets} == {7}
    assert [target.verdict == "met" for target in results.targets] == [0, 0, 0, 1, 1, 1, 0]


def test_results_are_written_through_a_link_or_a_pipe(tmp_path):
    results = Results(Machine("cpu", 1, "system", "gpu", None, None), errors=["one"])
    (tmp_path / "link").symlink_to("file")
    results.write(tmp_path / "link")
    assert json.loads((tmp_path / "file").read_text())["errors"] == ["one"]
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        results.write(tmp_path / "pipe")
        assert json.load(pipe)["errors"] == ["one"]
