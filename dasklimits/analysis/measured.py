"""Measured scaling as it stands, before any law is fitted: speedup, efficiency and Karp-Flatt."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from dasklimits.analysis import amdahl
from dasklimits.units import percent

Measure = Literal["seconds", "speedup", "throughput"]
Sample = tuple[float, float]  # a size (units or users), and what was measured at it

NOISE = 0.02  # how far past a model's range a timing may be and still count as on its edge


@dataclass(frozen=True)
class Point:
    """One size. Speedup and efficiency are against the smallest size."""

    units: float
    runs: int
    value: float  # the median of the runs
    low: float
    high: float
    speedup: float
    efficiency: float
    karp_flatt: float | None  # None for the smallest size, a superlinear speedup or a slowdown

    @property
    def superlinear(self) -> bool:
        return self.efficiency > 1 + NOISE

    @property
    def slower(self) -> bool:
        return self.speedup < 1 - NOISE


def by_size(samples: Iterable[Sample]) -> dict[float, list[float]]:
    runs = defaultdict(list)
    for size, value in samples:
        runs[size].append(value)
    return dict(sorted(runs.items()))


def rate(value: float, measure: Measure) -> float:
    """A measurement as a number that rises with speed. Applied twice, it gives the value back."""
    return 1 / value if measure == "seconds" else value


def points(samples: Iterable[Sample], measure: Measure = "seconds") -> list[Point]:
    runs = by_size(samples)
    base_units = min(runs)
    base = rate(statistics.median(runs[base_units]), measure)
    found = []
    for units, values in runs.items():
        value = statistics.median(values)
        speedup = rate(value, measure) / base
        efficiency = speedup * base_units / units
        fraction = None
        if units > base_units and speedup >= 1 - NOISE and efficiency <= 1 + NOISE:
            fraction = min(max(amdahl.karp_flatt(speedup, units, base_units), 0.0), 1.0)
        found.append(
            Point(
                units, len(values), value, min(values), max(values), speedup, efficiency, fraction
            )
        )
    return found


def karp_flatt_trend(measured: Sequence[Point]) -> str | None:
    """What the change of the Karp-Flatt fraction with size says, given two sizes that have one."""
    fractions = [point.karp_flatt for point in measured if point.karp_flatt is not None]
    if len(fractions) < 2:
        return None
    first, last = fractions[0], fractions[-1]
    if abs(last - first) <= 0.2 * max(first, last) + 0.002:
        if measured[-1].karp_flatt is None or max(fractions) > 1.5 * max(first, last) + 0.002:
            return None
        middle = statistics.median(fractions)
        if middle < 0.0005:
            return "The Karp-Flatt fraction stays near 0: no serial work shows at these sizes."
        return f"The Karp-Flatt fraction stays near {percent(middle)}: the limit is serial work."
    change = f"from {percent(first)} to {percent(last)}"
    if last > first:
        return f"The Karp-Flatt fraction rises {change}: that is overhead, not serial work."
    return f"The Karp-Flatt fraction falls {change}: the loss is not a fixed amount of serial work."
