"""What the report chain adds to an analysis: its counts, and its growth over row counts."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dasklimits.units import counted, seconds, size, times
from dasklimits.views.document import Block, Chart, Document, Series, Table, Text

if TYPE_CHECKING:
    from dasklimits.chain.growth import Growth


def chain_fields(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON fields of a chain's trace. Empty for any other job."""
    names = ("shuffled_records", "rows", "skipped_rows", "input_bytes", "partitions", "flow")
    return {name: facts[name] for name in names} if facts.keys() >= set(names) else {}


def chain_blocks(facts: Mapping[str, Any]) -> list[Block]:
    """One line from the counts in a chain's trace. Empty for any other job."""
    if not chain_fields(facts):
        return []
    out = {step["step"]: step["rows_out"] for step in facts["flow"]}
    skipped = f" ({facts['skipped_rows']:,} skipped)" if facts["skipped_rows"] else ""
    return [
        Text(
            f"Rows: {facts['rows']:,} read{skipped} from {size(facts['input_bytes'])} in "
            f"{counted(facts['partitions'], 'partition')}, {out['filter']:,} kept, "
            f"{out['shuffle']:,} shuffled, {out['write']:,} written."
        )
    ]


def growth_document(growth: Growth, trace: Path) -> Document:
    sizes = growth.sizes
    rows = [point.rows for point in sizes]
    table = Table(
        "Medians of each size. Serial time includes the client's.",
        ("Rows", "Wall", "Serial", "Parallel", "Ceiling", "Largest serial part"),
        [
            (
                f"{point.rows:,}",
                *map(seconds, (point.wall_s, point.serial_s, point.parallel_s)),
                times(point.ceiling),
                max(point.parts, key=point.parts.__getitem__),
            )
            for point in sizes
        ],
        words=(5,),
    )
    chart = Chart(
        "Serial and parallel time by job size",
        "Rows",
        "Time (s)",
        [
            Series("Serial", rows, [point.serial_s for point in sizes]),
            Series("Parallel", rows, [point.parallel_s for point in sizes]),
        ],
        log_x=True,
        log_y=True,
    )
    ceilings = f"The ceiling goes from {times(sizes[0].ceiling)} to {times(sizes[-1].ceiling)}."
    return Document(
        "The report chain by job size",
        [Text(_verdict(growth), "answer"), Text(ceilings), table, chart],
        [f"dasklimits report {shlex.quote(str(trace))}"],
    )


def _verdict(growth: Growth) -> str:
    if growth.verdict == "unclear":
        return "These sizes are too close to show a trend. Make the largest 10 times the smallest."
    answer = {
        "fixed": "stays fixed",
        "grows-slowly": "grows, but more slowly than the rows",
        "grows": "grows in step with the rows",
    }[growth.verdict]
    where = "" if growth.verdict == "fixed" else f" Most of the growth is in {growth.grows_most}."
    return (
        f"Serial time {answer}: {growth.rows_ratio:,.0f} times the rows took "
        f"{growth.serial_ratio:.2f} times the serial time.{where}"
    )
