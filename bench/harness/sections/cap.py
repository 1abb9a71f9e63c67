"""The smallest cap under which each trace, its twin and each lone trace complete, on the GPU."""

from pathlib import Path

from harness import smallest_cap
from harness.bench import Bench
from harness.process import Answer, BenchError, answer_of


def run(bench: Bench) -> None:
    found: dict[str, smallest_cap.Searches] = {}
    several: list[str] = []
    bench.results.samples["cap"] = found

    def measure(name: str, path: Path) -> smallest_cap.Searches:
        def attempt(allocator: str, limit: int, warm_ups: int, passes: int) -> Answer:
            return bench.workers.ask(allocator, "fit", limit, warm_ups, passes, path)

        facts = answer_of([bench.programs.path("bench_describe"), path])
        if not facts["events"]:
            raise BenchError("no events")
        if facts["streams"] > 1:
            several.append(name)
        return smallest_cap.search(bench, name, bench.workers.names, facts["peak_live"], attempt)

    paths: dict[str, Path] = {}
    for trace in bench.traces:
        paths |= {trace.name: trace.first, f"{trace.name}.b": trace.twin}
    paths |= {path.name: path for path in bench.lone_traces}
    for name, path in paths.items():
        with bench.results.guard(f"cap, {name}"):
            found[name] = measure(name, path)
        bench.save()
    single = [name for name in paths if name not in several]
    smallest_cap.report(bench, "cap", found, single, several)
