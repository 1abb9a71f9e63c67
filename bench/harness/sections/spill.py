"""Training that needs more than the card, against its time with room. Three processes take turns:
one may not spill, one spills and offloads, and one only spills. The card is a limit."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from harness import model_servers
from harness.bench import Bench
from harness.build import ROOT
from harness.figures import GIB, median
from harness.process import Answer, Conversation

SPILL = {"MOORAGE_SPILL": "32GiB"}
MODES = {"room": {}, "offload": SPILL, "alone": SPILL | {"MOORAGE_OFFLOAD": "0"}}
# By need over card: at most so many times as long.
TARGETS = {
    "llama": {1.1: 1.10, 1.25: 1.4, 1.5: 2.2},
    "gpt2": {1.1: 1.15, 1.25: 1.85, 1.5: 2.92},
}
RARE = 1.25
SNUG = 0.95
# The share of the batch that the usual steps have, so that they fit the card of the rare one.
USUAL = 0.625
PERIOD = 50
# Steps under a new card that find the shortage, learn it, and make the mappings for it.
LEARNING = 3


@dataclass
class Trial:
    bench: Bench
    name: str
    servers: dict[str, Conversation]
    need: int = 0
    samples: list[object] = field(default_factory=list)

    def ask(self, mode: str, *request: object) -> Answer:
        answer = self.servers[mode].ask(request)
        self.samples.append([mode, *request, answer])
        return answer

    def card(self, mode: str, ratio: float) -> None:
        self.ask(mode, "card", int(self.need / ratio))

    def seconds(self, mode: str, share: float, count: int, *how: str) -> list[float]:
        return list(self.ask(mode, "steps", share, count, *how)["seconds"])

    def in_turns(self, card: int) -> dict[str, float]:
        """The time of a full step that fits, with the setting and without."""
        times: dict[str, list[float]] = {"room": [], "offload": []}
        for mode in ("room", "offload", "offload", "room"):
            self.ask(mode, "card", card)
            answer = self.ask(mode, "steps", 1, 2 + self.bench.repeats)
            self.need = answer["peak"]
            times[mode] += answer["seconds"][2:]
            self.ask(mode, "card", 0)
            self.ask(mode, "rest")
        return {mode: median(each) for mode, each in times.items()}

    def judge(self, rows: list[list[str]], what: str, bound: float, ratio: float) -> None:
        rows.append([what, f"{ratio:.3f}", f"{bound:g}"])
        self.bench.results.at_most(f"spill, {self.name}, {what}: times as long", bound, ratio)

    def check_bits(self, mode: str, ratio: float, expected: int) -> None:
        if self.ask(mode, "digest", 1)["digest"] != expected:
            self.bench.results.error(f"spill, {self.name}", f"{mode} at {ratio} gave other bits")


def _fitting(trial: Trial) -> float:
    """Returns the time of a full step with room."""
    rows: list[list[str]] = []
    repeats = trial.bench.repeats
    full = trial.in_turns(0)
    trial.judge(rows, "it fits", 1.005, full["offload"] / full["room"])

    snug = trial.in_turns(int(trial.need / SNUG))
    trial.judge(rows, "it just fits", 1.005, snug["offload"] / snug["room"])

    usual = median(trial.seconds("room", USUAL, 2 + 4 * repeats)[2:])
    waiting = median(trial.seconds("room", USUAL, 2 * repeats, "wait"))
    trial.ask("room", "rest")
    trial.card("offload", RARE)
    trial.seconds("offload", USUAL, 2)
    (first,) = trial.seconds("offload", 1, 1)
    between = trial.seconds("offload", USUAL, PERIOD - 1)
    (again,) = trial.seconds("offload", 1, 1)
    waited = median(trial.seconds("offload", USUAL, 2 * repeats, "wait"))
    rows.append(["the first large step", f"{first / full['room']:.3f}", ""])
    rows.append(["the next large step", f"{again / full['room']:.3f}", ""])
    trial.judge(rows, "the steps after a large one", 1.01, median(between) / usual)
    rows.append(["the same, if the host waits for each", f"{waited / waiting:.3f}", ""])
    period = (PERIOD - 1) * usual + full["room"]
    trial.judge(rows, f"one step in {PERIOD} is large", 1.1, (sum(between) + again) / period)
    trial.bench.results.table(
        f"Spill, {trial.name}: time over that with room, where a step takes "
        f"{full['room'] * 1e3:.0f} ms and {trial.need / GIB:.1f} GiB",
        ["", "reached", "target"],
        rows,
    )
    return full["room"]


def _sustained(trial: Trial, room: float) -> None:
    results = trial.bench.results
    rows = {}
    reached = {}
    trial.ask("offload", "rest")
    digest = trial.ask("room", "digest", 1)["digest"]
    theirs = trial.ask("room", "save_on_cpu")["seconds"][0] / room
    trial.ask("room", "rest")
    for ratio, target in TARGETS[trial.name].items():
        trial.card("offload", ratio)
        answer = trial.ask("offload", "steps", 1, LEARNING + 3 * trial.bench.repeats)
        reached[ratio] = median(answer["seconds"][LEARNING:]) / room
        trial.check_bits("offload", ratio, digest)
        results.at_most(f"spill, {trial.name} at {ratio}: times as long", target, reached[ratio])
        rows[ratio] = [str(ratio), f"{reached[ratio]:.2f}", f"{answer['ram'] / GIB:.1f}"]
    results.at_least(
        f"spill, {trial.name} at {RARE}: times faster than save_on_cpu", 3, theirs / reached[RARE]
    )
    trial.ask("offload", "rest")

    for ratio in TARGETS[trial.name]:
        trial.card("alone", ratio)
        trial.ask("alone", "ram", int(trial.need - trial.need / ratio))
        if ratio == min(TARGETS[trial.name]):
            trial.check_bits("alone", ratio, digest)
        rows[ratio] += [f"{trial.seconds('alone', 1, 1)[0] / room:.1f}", f"{theirs:.1f}"]
    trial.ask("alone", "rest")
    results.table(
        f"Spill, {trial.name}: every step is too large; time over that with room",
        ["need over card", "Moorage", "GiB of RAM", "spilling alone", "save_on_cpu"],
        list(rows.values()),
    )


def run(bench: Bench) -> None:
    if not model_servers.has_pytorch(bench):
        return
    settings = model_servers.build_adapter(bench)
    command = [sys.executable, ROOT / "bench/models/past_the_card.py"]
    with contextlib.ExitStack() as running:
        servers = {}
        for mode, own in MODES.items():
            servers[mode] = Conversation(command, settings | own, model_servers.ANSWER_SECONDS)
            running.callback(servers[mode].close)
        for server in servers.values():
            bench.results.versions["spill"] = server.listen()["version"]
        for name in TARGETS:
            with ThreadPoolExecutor() as jobs:
                loads = [jobs.submit(each.ask, ("load", name)) for each in servers.values()]
            for load in loads:
                load.result()
            trial = Trial(bench, name, servers)
            bench.results.samples[f"spill, {name}"] = trial.samples
            _sustained(trial, _fitting(trial))
            bench.save()
