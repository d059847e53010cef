"""Whether to distribute at all. A high ceiling is no reason; two thresholds decide."""

import math
from dataclasses import dataclass
from typing import Literal

from dasklimits.units import size

ROWS_PER_ITEM = 10_000  # rows that one coordination item must serve to be worth its cost
MACHINE_BYTES = 6 * 2**30

Verdict = Literal["do not distribute", "use one machine's cores", "distribute"]


@dataclass(frozen=True)
class Thresholds:
    """A figure is None where what it needs is not known."""

    rows: int
    rows_per_item: float | None
    coordination_pays_at_rows: int | None
    leaves_machine_at_rows: int | None
    verdict: Verdict
    reason: str


def thresholds(
    rows: int,
    items: int | None,
    row_bytes: float | None,
    machine_bytes: float = MACHINE_BYTES,
) -> Thresholds:
    """``items`` counts what has to be coordinated: tasks, and records passed between them."""
    pays_at = items * ROWS_PER_ITEM if items else None
    leaves_at = math.ceil(machine_bytes / row_bytes) if row_bytes else None
    reasons = []
    if pays_at:
        reasons.append(f"coordination pays from {pays_at:,} rows")
    if leaves_at:
        reasons.append(
            f"the data outgrows one machine ({size(machine_bytes)}) at {leaves_at:,} rows"
        )
    else:
        reasons.append("the data is taken to fit one machine")
    verdict: Verdict = "do not distribute"
    if leaves_at and rows >= leaves_at:
        verdict = "distribute"
    elif pays_at and rows >= pays_at:
        verdict = "use one machine's cores"
    reason = ", and ".join(reasons)
    return Thresholds(
        rows=rows,
        rows_per_item=rows / items if items else None,
        coordination_pays_at_rows=pays_at,
        leaves_machine_at_rows=leaves_at,
        verdict=verdict,
        reason=f"{reason[0].upper()}{reason[1:]}.",
    )
