"""Numbers as people read them."""

import math


def seconds(value: float) -> str:
    if not math.isfinite(value):
        return "unbounded"
    if value == 0:
        return "0 s"
    if abs(value) < 0.000_995:
        return f"{value * 1e3:.2f} ms"
    if abs(value) < 0.9995:
        return f"{value * 1e3:.3g} ms"
    if abs(value) < 600:
        return f"{value:.3g} s"
    if abs(value) < 7200:
        return f"{value / 60:.1f} min"
    return f"{value / 3600:,.1f} h"


def times(value: float | None) -> str:
    """A speedup or a ceiling. None and infinity are unbounded."""
    if value is None or not math.isfinite(value):
        return "unbounded"
    return f"{value:,.0f}x" if value >= 1000 else f"{value:.2f}x"


def percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.0995 or fraction == 0 else f"{fraction:.1%}"


def size(nbytes: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= scale:
            return f"{nbytes / scale:,.1f} {unit}"
    return f"{nbytes:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
