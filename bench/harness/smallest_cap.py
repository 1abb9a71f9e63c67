"""The smallest cap, over peak live bytes, under which a trace or a model completes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from harness.allocators import EXPANDABLE, MALLOC_ASYNC, MOORAGE, PYTORCH
from harness.ballast import Ballast
from harness.bench import Bench
from harness.figures import MISSING, least, mean, most, show, total
from harness.process import Answer, BenchError

LIMIT = "limit"
LATE = "late"
CARD = "card"
# PyTorch's limit does not bound what is cached already, and its limit for cudaMallocAsync counts
# only live bytes. The card bounds them all alike.
BOUNDS = {
    LIMIT: [MOORAGE, PYTORCH, EXPANDABLE],
    LATE: [MOORAGE],
    CARD: [MOORAGE, PYTORCH, EXPANDABLE, MALLOC_ASYNC],
}
# From 1.0002 to 2.08, each 15% further above 1 than the last. Bisecting them takes six runs.
CAPS = [1 + 0.0002 * 2 ** (step / 5) for step in range(63)]

# Moorage must then complete two passes, at these steps above its smallest cap.
AGAIN = (0, 3)

# Takes an allocator, a limit in bytes (0: none), the passes before it is set, and those after.
# The answer has a "failure" unless they all completed.
Attempt = Callable[[str, int, int, int], Answer]
# Every attempt at one trace or model, by _column.
Searches = dict[str, list[Answer]]


def _column(allocator: str, bound: str) -> str:
    return f"{allocator}, {bound}"


def _bisect(attempt: Callable[[float], Answer], guess: int | None) -> tuple[int, list[Answer]]:
    """Gives the index of a cap that sufficed where the one below did not, and every answer."""
    near = [] if guess is None else [guess + offset for offset in (0, -1, 1, -2, 2)]
    answers = []
    low, high = 0, len(CAPS)
    while low < high:
        at = next((each for each in near if low <= each < high), (low + high) // 2)
        answers.append(attempt(CAPS[at]) | {"cap": CAPS[at]})
        low, high = (at + 1, high) if "failure" in answers[-1] else (low, at)
    # Allocators word a shortage in many ways, so any failure counts as one. Other causes end here.
    if high == len(CAPS):
        raise BenchError(f"fails under a cap of {CAPS[-1]:.2f}: {answers[-1]['failure']}")
    return high, answers


def _again(attempt: Callable[[float, int], Answer], smallest: int) -> list[Answer]:
    caps = [CAPS[smallest + step] for step in AGAIN if smallest + step < len(CAPS)]
    return [attempt(cap, 2) | {"cap": cap, "again": True} for cap in caps]


def search(
    bench: Bench, name: str, allocators: Sequence[str], live: float, attempt: Attempt
) -> Searches:
    def under(allocator: str, bound: str, ballast: Ballast, cap: float, passes: int = 1) -> Answer:
        if bound != CARD:
            return attempt(allocator, int(cap * live), int(bound == LATE), passes)
        ballast.leave(int(cap * live))
        return attempt(allocator, 0, 0, passes)

    searches: Searches = {}
    # An allocator's other bounds mostly give about what its first did, and then take few runs.
    guesses: dict[str, int] = {}
    for bound in bench.bounds:
        with Ballast() as ballast:
            for allocator in (each for each in BOUNDS[bound] if each in allocators):
                column = _column(allocator, bound)
                with bench.results.guard(f"{name}, {column}"):
                    run = functools.partial(under, allocator, bound, ballast)
                    index, searches[column] = _bisect(run, guesses.get(allocator))
                    guesses.setdefault(allocator, index)
                    if allocator == MOORAGE:
                        searches[column] += _again(run, index)
    return searches


def report(
    bench: Bench,
    section: str,
    found: Mapping[str, Searches],
    single: Sequence[str],
    two_streams: Sequence[str],
) -> None:
    """`single` and `two_streams` name what the targets should cover, found or not."""

    def cap(name: str, allocator: str, bound: str) -> float:
        answers = found[name].get(_column(allocator, bound), [])
        return min((each["cap"] for each in answers if "failure" not in each), default=MISSING)

    def excess(allocator: str, bound: str) -> float:
        return mean(cap(name, allocator, bound) - 1 for name in measured)

    def later_failures(name: str, bound: str) -> float:
        answers = found[name].get(_column(MOORAGE, bound))
        return (
            sum("again" in each and "failure" in each for each in answers) if answers else MISSING
        )

    def absent(names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in found]

    measured = [name for name in single if name in found]
    columns = [(allocator, bound) for bound in bench.bounds for allocator in BOUNDS[bound]]
    rows = [[name, *(show(cap(name, *at), ".4f") for at in columns)] for name in found]
    rows.append(["single-stream mean", *(show(1 + excess(*at), ".4f") for at in columns)])
    results = bench.results
    header = ["", *(_column(*at) for at in columns)]
    results.table(f"{section}: the smallest cap over peak live bytes", header, rows)

    for bound in bench.bounds:
        theirs = LIMIT if bound == LATE else bound
        peers = [peer for peer in BOUNDS[theirs] if peer != MOORAGE]
        lacking = [peer for peer in peers if math.isnan(excess(peer, theirs))]
        peers = [peer for peer in peers if peer not in lacking]
        results.at_most(
            f"{section}, {bound}: over the best peer's, worst single-stream",
            1,
            most(
                cap(name, MOORAGE, bound) / least(cap(name, peer, theirs) for peer in peers)
                for name in measured
            ),
            without=absent(single) + lacking,
        )
        results.at_most(
            f"{section}, {bound}: mean excess over that of expandable segments",
            0.5,
            excess(MOORAGE, bound) / excess(EXPANDABLE, theirs),
            without=absent(single),
        )
        results.at_most(
            f"{section}, {bound}: failures on a later pass or under a larger cap",
            0,
            total(later_failures(name, bound) for name in measured),
            without=absent(single),
        )
        results.at_most(
            f"{section}, {bound}: two streams",
            1.02,
            most(cap(name, MOORAGE, bound) for name in two_streams if name in found),
            without=absent(two_streams),
        )
