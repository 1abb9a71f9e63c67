"""Overlap against memory for each slack, with kernels running. It guides a default: no targets."""

from harness.bench import Bench
from harness.figures import MIB, median, show, spread
from harness.process import Answer, answers_of

WAITS = ["stream waits", "host waits"]


def run(bench: Bench) -> None:
    trace = next((trace for trace in bench.traces if trace.streams > 1), None)
    if not trace:
        bench.results.skip("slack on a trace", "no chosen trace has several streams")
    program = bench.programs.path("bench_slack")
    answers = answers_of([program, bench.repeats, *([trace.first] if trace else [])])
    bench.results.samples["slack"] = answers

    _report(bench, "a pipeline of 64 MiB blocks", answers, "pipeline")
    if trace:
        _report(bench, f"{trace.name} (peak live {trace.peak_live // MIB} MiB)", answers, "trace")


def _report(bench: Bench, title: str, answers: list[Answer], workload: str) -> None:
    answers = [answer for answer in answers if answer["workload"] == workload]
    by_setting: dict[str, list[Answer]] = {}
    for answer in answers:
        runs = by_setting.setdefault(answer["setting"], [])
        if "failure" in answer:
            bench.results.error(f"slack {answer['setting']}, {workload}", answer["failure"])
        else:
            runs.append(answer)

    def row(setting: str, runs: list[Answer]) -> list[str]:
        def figure(key: str) -> float:
            return median(each[key] for each in runs)

        counted = setting != "cudaMallocAsync"
        return [
            setting,
            show(figure("seconds") * 1e3, ".1f"),
            show(spread(each["seconds"] for each in runs), ".0%"),
            show(figure("host_seconds") * 1e3, ".1f"),
            show(figure("peak_reserved") / MIB, ".0f"),
            show(figure("stream_waits"), ".0f") if counted else "",
            show(figure("host_waits"), ".0f") if counted else "",
            show(figure("pages_moved"), ".0f") if counted else "",
        ]

    bench.results.table(
        f"Slack on {title}, whose kernels add up to {answers[0]['serial_seconds'] * 1e3:.0f} ms",
        ["slack", "ms to finish", "range", "ms to queue", "peak MiB", *WAITS, "moved"],
        [row(setting, runs) for setting, runs in by_setting.items()],
    )
