"""The time of whole PyTorch programs under `moorage run`, beside PyTorch's three modes and beside
`moorage run --report`. A shared host changes its speed from one second to the next, so the
processes take turns at every step, and a model's rounds are spread over the whole section."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness import model_servers
from harness.allocators import MOORAGE, PYTORCH
from harness.bench import Bench
from harness.build import CLI
from harness.figures import mean, median, most, show, standard_error
from harness.model_servers import ALL, OFFLOAD, PEERS, SINGLE_STREAM, TWO_STREAMS, Servers, absent
from harness.process import Answer

SECTION = "model-time"
REPORTED = "moorage with --report"
# A process can be faster than an identical one for as long as it lives, so Moorage runs in two with
# --report and in two without. These are added to their modes' names.
SUFFIXES = ("", ", second process")
# The cost of a report is small, so it gets more rounds while its standard error is above this.
PRECISION = 0.003
ROUNDS_PER_REPEAT = 4
# An answer's "cache", and the first step that counts. Step 0 builds the model.
STARTS = {"from an empty cache": ("empty", 0), "with a warm cache": ("warm", 1)}

# The seconds of each step, by "cache".
Steps = dict[str, list[float]]
# By other mode, and for each round: Moorage's steps, and those with which they took turns.
Pairs = dict[str, list[tuple[Steps, Steps]]]


def _launchers(bench: Bench, pages: Sequence[Path]) -> model_servers.Launchers:
    # cuBLAS needs this setting only to be deterministic, and most users run without it.
    plain = ["env", *(f"--unset={name}" for name in model_servers.CUBLAS)]
    runner = [*plain, bench.programs.path(CLI), "run", "--strict"]
    launchers: dict[str, Sequence[object]] = dict.fromkeys(PEERS, plain)
    for suffix, page in zip(SUFFIXES, pages, strict=True):
        page.unlink(missing_ok=True)
        launchers[MOORAGE + suffix] = [*runner, "--"]
        launchers[REPORTED + suffix] = [*runner, "--report", page, "--"]
    return launchers


def _groups(others: Sequence[str], alone: dict[str, Answer]) -> list[list[str]]:
    """The modes that fit on the card together. Moorage is the first of each group."""

    def fit(modes: Sequence[str]) -> bool:
        held = sum(alone[mode]["peak_reserved"] for mode in modes)
        return bool(held <= model_servers.USABLE * alone[PYTORCH]["room"])

    groups: list[list[str]] = []
    for mode in others:
        if groups and fit([*groups[-1], mode]):
            groups[-1].append(mode)
        elif fit([MOORAGE, mode]):
            groups.append([MOORAGE, mode])
    return groups


def _take_turns(servers: Servers, name: str) -> dict[str, Steps]:
    modes = list(servers)
    times: dict[str, Steps] = {mode: {"empty": [], "warm": []} for mode in modes}
    request: tuple[str, ...] = ("steps", name)
    while modes:
        answers = {mode: servers[mode].ask(request) for mode in random.sample(modes, len(modes))}
        modes = [mode for mode in modes if "step" in answers[mode]]
        for mode in modes:
            times[mode][answers[mode]["cache"]].append(answers[mode]["step"])
        request = ("next",)
    return times


def _against(pairs: Pairs, peer: str, start: str) -> list[float]:
    """For each round. A median over steps would hide a cost that falls on few of them."""
    cache, first = STARTS[start]
    rounds = pairs.get(peer, [])
    return [sum(ours[cache][first:]) / sum(theirs[cache][first:]) for ours, theirs in rounds]


def _cost(pairs: Pairs) -> list[float]:
    def seconds(steps: Steps) -> float:
        return sum(sum(times[1:]) for times in steps.values())

    return [seconds(on) / seconds(off) for off, on in pairs.get(REPORTED, [])]


def _cell(ratios: list[float]) -> str:
    return f"{show(mean(ratios), '.3f')} ({show(standard_error(ratios), '.3f')})"


def run(bench: Bench) -> None:
    models: dict[str, Pairs] = {}
    warm_ups: dict[tuple[object, str], dict[str, Answer]] = {}
    rounds: Counter[str] = Counter()

    def measure(servers: Servers, name: str) -> None:
        suffix = SUFFIXES[rounds[name] % len(SUFFIXES)]
        rounds[name] += 1
        others = [REPORTED, *PEERS] if rounds[name] <= bench.repeats else [REPORTED]
        if others == [REPORTED] and standard_error(_cost(models.get(name, {}))) <= PRECISION:
            return
        # After a failure the processes are new.
        key = servers[PYTORCH], name
        if key not in warm_ups:
            warm_ups[key] = model_servers.warm_up(servers, name)
        for group in _groups(others, warm_ups[key]):
            chosen = {mode: servers[mode if mode in PEERS else mode + suffix] for mode in group}
            times = _take_turns(chosen, name)
            for mode in group[1:]:
                pairs = models.setdefault(name, {}).setdefault(mode, [])
                pairs.append((times[MOORAGE], times[mode]))

    if not model_servers.has_pytorch(bench):
        return
    bench.results.samples[SECTION] = models
    count = ROUNDS_PER_REPEAT * bench.repeats
    names = SINGLE_STREAM * count + [TWO_STREAMS, OFFLOAD] * count
    pages = [bench.programs.folder / f"models{number}.html" for number in range(len(SUFFIXES))]
    model_servers.each_model(bench, SECTION, _launchers(bench, pages), measure, names)
    for start in STARTS:
        _report_peers(bench, models, start)
    if models and not all(page.exists() for page in pages):
        bench.results.error(SECTION, "--report wrote no page, so it may have recorded nothing")
    else:
        _report_cost(bench, models)


def _report_peers(bench: Bench, models: dict[str, Pairs], start: str) -> None:
    def seconds(pairs: Pairs) -> float:
        cache, first = STARTS[start]
        return median(sum(ours[cache][first:]) for rounds in pairs.values() for ours, _ in rounds)

    bench.results.table(
        f"Models {start}: Moorage's time over each mode's (mean of rounds; standard error)",
        ["", "seconds", *PEERS],
        [
            [
                name,
                f"{seconds(pairs):.2f}",
                *(_cell(_against(pairs, peer, start)) for peer in PEERS),
            ]
            for name, pairs in models.items()
        ],
    )
    # With offload the host waits for copies, where the peers grow instead.
    for which, names, bound in (
        ("worst", [*SINGLE_STREAM, TWO_STREAMS], 1.01),
        ("with offload", [OFFLOAD], 1.10),
    ):
        wanted = [(name, peer) for name in names if name in models for peer in PEERS]
        compared = [(name, peer) for name, peer in wanted if peer in models[name]]
        bench.results.at_most(
            f"models: time over the fastest mode {start}, {which}",
            bound,
            most(mean(_against(models[name], peer, start)) for name, peer in compared),
            without=absent(names, models)
            + [f"{peer} on {name}" for name, peer in wanted if peer not in models[name]],
        )


def _report_cost(bench: Bench, models: dict[str, Pairs]) -> None:
    costs = {name: _cost(pairs) for name, pairs in models.items() if REPORTED in pairs}
    bench.results.table(
        "Models' steps with --report over those without (mean of rounds; standard error)",
        ["", "rounds", "ratio"],
        [[name, str(len(cost)), _cell(cost)] for name, cost in costs.items()],
    )
    bench.results.at_most(
        "models: time with --report over that without, worst",
        1.03,
        most(map(mean, costs.values())),
        without=absent(ALL, costs),
    )
