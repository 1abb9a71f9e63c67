"""Comparing the times of two processes that took turns at the same steps.

On a shared host most steps are calm, and the rest are slower by up to a half. So each step counts
with the median of its ratios, and with a weight that is its usual time.
"""

import operator
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from harness.figures import MISSING, median, show

RESAMPLINGS = 200

# The seconds of each step of one run, in the process that is judged and in the other.
Run = tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class Ratio:
    value: float = MISSING
    error: float = MISSING

    def __str__(self) -> str:
        return f"{show(self.value, '.3f')} ({show(self.error, '.3f')})"


def _ratio(runs: Sequence[Run]) -> float:
    steps = list(zip(*(zip(*run, strict=True) for run in runs), strict=True))
    weights = [median(other for _, other in step) for step in steps]
    ratios = [median(judged / other for judged, other in step) for step in steps]
    return sum(map(operator.mul, ratios, weights)) / sum(weights)


def compare(runs: Sequence[Run]) -> Ratio:
    """The standard error is that of a bootstrap over whole runs, whose steps share some noise."""
    if len(runs) < 2:
        return Ratio(_ratio(runs)) if runs else Ratio()
    draw = random.Random(0).choices
    resampled = [_ratio(draw(runs, k=len(runs))) for _ in range(RESAMPLINGS)]
    return Ratio(_ratio(runs), statistics.stdev(resampled))
