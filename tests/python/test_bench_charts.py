"""The charts, from tables that the benchmarks' own sections have made."""

import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path
from types import SimpleNamespace

import pytest
import rig

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from harness import comparisons, smallest_cap
from harness.build import ROOT
from harness.machine import Machine
from harness.process import BenchError
from harness.results import Results
from harness.sections import pinned, preload, replay, spill


def saved(path, fill):
    bench = SimpleNamespace(
        results=Results(Machine("cpu", 1, "Linux", "H200", "580", "abc1234")),
        repeats=1,
        bounds=["limit", "late"],
        programs=SimpleNamespace(path=str),
    )
    fill(bench)
    bench.results.write(path)
    return path


def caps(**ours):
    found = {
        name: {"moorage, limit": [{"cap": cap}], "pytorch-expandable, limit": [{"cap": 1.5}]}
        for name, cap in ours.items()
    }
    return lambda bench: smallest_cap.report(bench, "cap", found, list(found), [])


def test_files_are_merged_and_what_is_missing_is_left_out(tmp_path):
    first = saved(tmp_path / "1.json", caps(a=1.125, b=1.125))
    second = saved(tmp_path / "2.json", caps(b=1.25, c=1.0625))
    ((title, panel),) = comparisons.gather([first, second])["cap"].items()
    assert title == "Traces under a limit"
    assert panel.rows == {
        name: {"Moorage": percent, "PyTorch, expandable segments": 50}
        for name, percent in {"a": 12.5, "b": 25, "c": 6.25}.items()
    }


@pytest.mark.parametrize("text", [None, "", "[]", '{"tables": 3}', "\x00\xff"])
def test_another_kind_of_file_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "other.json").write_text(text)
    with pytest.raises(BenchError, match=r"other\.json"):
        comparisons.gather([tmp_path / "other.json"])


@pytest.fixture
def every_section(tmp_path, monkeypatch):
    def start(command, **_):
        return {"seconds": 5 if "cudaHostAlloc" in command else 0.5}

    def weights(command, **_):
        return dict.fromkeys(preload.WEIGHTS, 2.5e-5 if "run" in command else 3)

    def training(mode, request, *_):
        return {"seconds": [6 if request == "save_on_cpu" else 1.5] * 9, "ram": 0, "digest": 0}

    def fill(bench):
        caps(a=1.125)(bench)
        pinned._start(bench, 8, pinned.WAYS[8])
        preload._compare(bench, "8 GB of weights", ["program"], preload.WEIGHTS)
        trial = spill.Trial(bench, "llama", {})
        trial.ask = training
        spill._sustained(trial, 1)
        sizes = dict.fromkeys(["events", "twin_events", "peak_live", "peak_live_of_both"], 1000)
        bench.traces = [SimpleNamespace(name="a", streams=1, first="", twin="", **sizes)]
        answer = {"passes": [{"seconds": 1e-4, "peak_reserved": 1100}] * 5}
        bench.workers = SimpleNamespace(
            names=["moorage"], ask_each=lambda *_, turn: {"moorage": answer}
        )
        runs = replay.Runs(bench)
        runs.replay(lambda _: [])
        replay._report_fresh_shapes(runs)
        replay.repeated(bench)

    monkeypatch.setattr(pinned, "_available_bytes", lambda: 1 << 40)
    monkeypatch.setattr(pinned, "answer_of", start)
    monkeypatch.setattr(preload, "answer_of", weights)
    return saved(tmp_path / "all.json", fill)


def test_each_section_reaches_its_chart(every_section):
    found = comparisons.gather([every_section])
    loading = found["loading"]
    assert loading["Pinning host memory"].rows == {"8 GiB": {"without Moorage": 5, "Moorage": 0.5}}
    assert loading["8 GB of weights"].rows["model.cuda()"] == {
        "without Moorage": 3,
        "Moorage": 2.5e-5,
    }
    assert found["spill"]["llama"].rows["needs 1.25 times the card"] == {
        "Moorage": 1.5,
        "save_on_cpu": 6,
    }
    for panel in "Fresh shapes", "Repeated trace":
        assert found["speed"][panel].rows["geometric mean"] == {"Moorage": 100}


def test_four_charts_are_drawn(every_section, tmp_path):
    python = ROOT / ".deps/charts/bin/python"
    if not python.exists() or rig.SANITIZED:
        pytest.skip("needs `tools/setup.sh charts`, and no sanitizer")
    subprocess.check_call([python, ROOT / "bench/charts.py", every_section, "-o", tmp_path])
    for name in "cap", "spill", "loading", "speed":
        assert ET.parse(tmp_path / f"{name}.svg").getroot().tag.endswith("svg")
        assert "Moorage" in (tmp_path / f"{name}.svg").read_text()
