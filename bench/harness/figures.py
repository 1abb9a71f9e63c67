"""Arithmetic on figures that may be missing.

A missing figure is NaN and makes everything derived from it NaN, so a run that failed can never
improve a mean or meet a target.
"""

import math
import statistics
from collections.abc import Callable, Iterable

MISSING = math.nan
KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def _strict(function: Callable[[list[float]], float]) -> Callable[[Iterable[float]], float]:
    def apply(figures: Iterable[float]) -> float:
        values = list(figures)
        return MISSING if not values or any(map(math.isnan, values)) else function(values)

    return apply


median = _strict(statistics.median)
geometric_mean = _strict(statistics.geometric_mean)
least = _strict(min)
most = _strict(max)
total = _strict(sum)
spread = _strict(lambda values: (max(values) - min(values)) / statistics.median(values))
mean = _strict(statistics.fmean)
standard_error = _strict(
    lambda values: statistics.stdev(values) / math.sqrt(len(values)) if values[1:] else MISSING
)


def show(figure: float, style: str) -> str:
    return "-" if math.isnan(figure) else format(figure, style)
