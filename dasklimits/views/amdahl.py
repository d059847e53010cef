"""Amdahl's law as blocks, for any result that has a serial fraction."""

import math
from collections.abc import Iterable

from dasklimits.analysis import amdahl
from dasklimits.analysis.distribute import Thresholds
from dasklimits.views.document import Table, Text


def speedup_table(
    fraction: float,
    units: Iterable[int] = amdahl.UNITS,
    title: str = "Amdahl's speedup, with perfect division",
    noun: str = "unit",
) -> Table:
    rows = [
        [
            f"{row.units:,}",
            f"{row.speedup:,.2f}",
            f"{row.rise:,.3f}",
            f"{row.per_added_unit:.5f}",
            decimals(row.below_ceiling, 2),
        ]
        for row in amdahl.speedups(fraction, units)
    ]
    columns = [f"{noun.capitalize()}s", "Speedup", "Rise", f"Per added {noun}", "Below ceiling"]
    return Table(title, columns, rows, words=())


def verdict_text(found: Thresholds) -> Text:
    return Text(f"At {found.rows:,} rows: {found.verdict}. {found.reason}")


def decimals(value: float | None, places: int) -> str:
    return f"{value:,.{places}f}" if value is not None and math.isfinite(value) else "unbounded"
