"""The table of interfaces, with a script in place of the programs."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from harness.bench import Bench
from harness.build import Programs
from harness.machine import Machine
from harness.results import Results
from harness.sections import interfaces

# Takes the seconds that its argument says, and dies of a large lookup if that is 2.
PROGRAM = f"""#!{sys.executable}
import json, sys
print("{{}}", flush=True)
for line in sys.stdin:
    feature, scale, _ = line.split()
    assert (feature, scale, sys.argv[1]) != ("lookup", "10", "2")
    print(json.dumps({{feature: [float(sys.argv[1])]}}), flush=True)
"""


def test_a_row_meets_the_best_peer_and_outlives_a_failure(tmp_path, monkeypatch):
    script = tmp_path / "bench" / interfaces.CALLS
    script.parent.mkdir()
    script.write_text(PROGRAM)
    script.chmod(0o755)
    features = {"2": "allocate lookup trim", "6": "allocate lookup trim", "1": "trim"}
    ways = {name: interfaces.Way(script.name, name, each) for name, each in features.items()}
    monkeypatch.setattr(interfaces, "WAYS", ways | {"PyTorch": interfaces.Way("absent", "", "")})
    monkeypatch.setattr(interfaces, "INTERFACES", {"2": (ways["2"], ("6", "1"))})
    monkeypatch.setattr(interfaces, "PAIR_TARGETS", {})
    results = Results(Machine("", 1, "", None, None, None))
    programs = Programs(tmp_path, [script.name], {})
    interfaces.run(Bench(programs, None, [], [], [], 1, results, tmp_path / "bench.json", []))
    assert [(row[0], row[4], row[8], row[9]) for row in results.tables[0].rows] == [
        ("allocate: 2", "3.00", "3.00", ""),
        ("lookup: 2", "3.00", "-", ""),
        ("trim: 2", "0.50", "0.50", "LOSES"),
    ]
    assert len(results.errors) == 1 and results.targets[0].verdict == "not measured"
