"""The time of whole PyTorch programs under `moorage run`, beside PyTorch's three modes and beside
`moorage run --report`.

A shared host changes its speed from one second to the next, so the processes take turns at every
step. One process can also be faster than its twin for as long as it lives, so each round starts
new ones.
"""

import random
from collections.abc import Callable, Sequence

from harness import model_servers
from harness.allocators import MOORAGE, PYTORCH
from harness.bench import Bench
from harness.build import CLI
from harness.figures import mean, median, most, show, standard_error
from harness.model_servers import ALL, OFFLOAD, PEERS, Servers, absent
from harness.process import Answer

SECTION = "model-time"
REPORTED = "moorage with --report"
OTHERS = [REPORTED, *PEERS]

# The seconds of building the model and then of each step, from an "empty" and a "warm" cache.
Steps = dict[str, list[float]]
# By other mode, and for each round: Moorage's steps, and those with which they took turns.
Pairs = dict[str, list[tuple[Steps, Steps]]]
Seconds = Callable[[Steps], float]


def _with_building(steps: Steps) -> float:
    return sum(steps["empty"])


def _warm(steps: Steps) -> float:
    return sum(steps["warm"][1:])


def _all_steps(steps: Steps) -> float:
    return sum(steps["empty"][1:]) + _warm(steps)


STARTS = {"from an empty cache": _with_building, "with a warm cache": _warm}


def _groups(alone: dict[str, Answer]) -> list[list[str]]:
    """The modes that fit on the card together. Moorage is in each group."""

    def fit(modes: Sequence[str]) -> bool:
        held = sum(alone[mode]["peak_reserved"] for mode in modes)
        return bool(held <= model_servers.USABLE * alone[PYTORCH]["room"])

    groups: list[list[str]] = []
    for mode in OTHERS:
        if groups and fit([*groups[-1], mode]):
            groups[-1].append(mode)
        elif fit([MOORAGE, mode]):
            groups.append([MOORAGE, mode])
    return groups


def _take_turns(servers: Servers, modes: list[str], name: str) -> dict[str, Steps]:
    times: dict[str, Steps] = {mode: {"empty": [], "warm": []} for mode in modes}
    request: tuple[str, ...] = ("steps", name)
    while modes:
        answers = {mode: servers[mode].ask(request) for mode in random.sample(modes, len(modes))}
        modes = [mode for mode in modes if "step" in answers[mode]]
        for mode in modes:
            times[mode][answers[mode]["cache"]].append(answers[mode]["step"])
        request = ("next",)
    return times


def run(bench: Bench) -> None:
    models: dict[str, Pairs] = {}
    natives: dict[str, Answer] = {}

    def measure(servers: Servers, name: str) -> None:
        alone = model_servers.warm_up(servers, name, natives.get(name))
        # Later, its room is what the others leave.
        alone[PYTORCH] = natives.setdefault(name, alone[PYTORCH])
        for group in _groups(alone):
            times = _take_turns(servers, group, name)
            for mode in group[1:]:
                pairs = models.setdefault(name, {}).setdefault(mode, [])
                pairs.append((times[MOORAGE], times[mode]))

    if not model_servers.has_pytorch(bench):
        return
    runner = [bench.programs.path(CLI), "run", "--strict"]
    page = bench.programs.folder / "models.html"
    ours = {MOORAGE: [*runner, "--"], REPORTED: [*runner, "--report", page, "--"]}
    launchers = {**ours, **model_servers.plainly(PEERS)}
    bench.results.samples[SECTION] = models
    for _ in range(bench.repeats):
        model_servers.each_model(bench, SECTION, launchers, measure)
    for start, seconds in STARTS.items():
        _report_peers(bench, models, start, seconds)
    _report_cost(bench, models)


def _ratios(pairs: Pairs, mode: str, seconds: Seconds) -> list[float]:
    """Moorage's time over that of `mode`, in each round."""
    return [seconds(ours) / seconds(theirs) for ours, theirs in pairs.get(mode, [])]


def _cell(ratios: list[float]) -> str:
    return f"{show(mean(ratios), '.3f')} ({show(standard_error(ratios), '.3f')})"


def _usual(pairs: Pairs, seconds: Seconds) -> str:
    return f"{median(seconds(ours) for rounds in pairs.values() for ours, _ in rounds):.2f}"


def _report_peers(bench: Bench, models: dict[str, Pairs], start: str, seconds: Seconds) -> None:
    def cells(pairs: Pairs) -> list[str]:
        return [_usual(pairs, seconds), *(_cell(_ratios(pairs, peer, seconds)) for peer in PEERS)]

    bench.results.table(
        f"Models {start}: Moorage's time over each mode's (mean of rounds; standard error)",
        ["", "seconds", *PEERS],
        [[name, *cells(pairs)] for name, pairs in models.items()],
    )
    # With offload the host waits for copies, where the peers grow instead.
    others = [name for name in ALL if name != OFFLOAD]
    for which, names, bound in (("worst", others, 1.01), ("with offload", [OFFLOAD], 1.10)):
        wanted = [(name, peer) for name in names if name in models for peer in PEERS]
        compared = [(name, peer) for name, peer in wanted if peer in models[name]]
        bench.results.at_most(
            f"models: time over the fastest mode {start}, {which}",
            bound,
            most(mean(_ratios(models[name], peer, seconds)) for name, peer in compared),
            without=absent(names, models)
            + [f"{peer} on {name}" for name, peer in wanted if peer not in models[name]],
        )


def _report_cost(bench: Bench, models: dict[str, Pairs]) -> None:
    costs = {
        name: [1 / ratio for ratio in _ratios(pairs, REPORTED, _all_steps)]
        for name, pairs in models.items()
        if REPORTED in pairs
    }
    bench.results.table(
        "Models' steps with --report over those without (mean of rounds; standard error)",
        ["", "ratio"],
        [[name, _cell(ratios)] for name, ratios in costs.items()],
    )
    bench.results.at_most(
        "models: time with --report over that without, worst",
        1.03,
        most(map(mean, costs.values())),
        without=absent(ALL, costs),
    )
