"""Amdahl's law. Step lists, traces and fitted sweeps all reach it through these functions."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

UNITS = (2, 4, 8, 16, 64, 256, 1024, 4096)


@dataclass(frozen=True)
class Speedup:
    units: int
    speedup: float
    rise: float  # over the row before, or over one unit
    per_added_unit: float
    below_ceiling: float


def serial_fraction(serial: float, parallel: float) -> float:
    """The share of the total that more units cannot shorten. An empty job is wholly serial."""
    total = serial + parallel
    return serial / total if total > 0 else 1.0


def ceiling(fraction: float) -> float:
    return 1 / fraction if fraction > 0 else math.inf


def speedup(fraction: float, units: float) -> float:
    return 1 / (fraction + (1 - fraction) / units)


def speedups(fraction: float, units: Iterable[int] = UNITS) -> list[Speedup]:
    rows = []
    last_units, last = 1, 1.0
    for count in sorted(set(units)):
        now = speedup(fraction, count)
        per_unit = (now - last) / max(count - last_units, 1)
        rows.append(Speedup(count, now, now - last, per_unit, ceiling(fraction) - now))
        last_units, last = count, now
    return rows


def units_for(fraction: float, share: float = 0.9) -> int | None:
    """The first power of two that reaches ``share`` of the ceiling; None with no ceiling."""
    needed = share / (1 - share) * (1 - fraction) * ceiling(fraction)
    if not math.isfinite(needed):
        return None
    return 2 ** math.ceil(math.log2(max(needed, 1)) - 1e-12)


def scaled_speedup(fraction: float, units: float) -> float:
    """Gustafson's speedup: the job grows with the pool, and ``fraction`` of its time is serial."""
    return units - fraction * (units - 1)


def karp_flatt(measured: float, units: float, base_units: float = 1) -> float:
    """The serial fraction at which ``units`` are ``measured`` times as fast as ``base_units``.

    It is below 0 for a superlinear speedup, and above 1 for a slowdown.
    """
    spread = measured * (1 - 1 / units) - (1 - 1 / base_units)
    return (1 / base_units - measured / units) / spread if spread > 0 else math.inf
