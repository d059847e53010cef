"""Predictions for other pools as blocks."""

from dataclasses import replace

from dasklimits.analysis.whatif import Predictions
from dasklimits.analysis.wording import pool_name, pool_shape
from dasklimits.units import seconds, size, times
from dasklimits.views import analysis as view
from dasklimits.views.document import Block, Chart, Document, Series, Table, Text

_MOST_ACCOUNTS = 8  # columns that fit a terminal


def predictions_document(found: Predictions) -> Document:
    tally, outlooks = found.tally, [point.outlook for point in found.points]
    best = min(outlooks, key=lambda outlook: outlook.wall_s)
    subject = f"{found.users:,} users at once take" if found.users > 1 else "the job takes"
    answer = f"On {pool_name(best.pool)}, {subject} about {seconds(best.wall_s)}"
    if found.unchanged_s:
        before = found.unchanged_s[outlooks.index(best)]
        answer += f" with the changes, and {seconds(before)} without"
    answer += "." if len(outlooks) == 1 else "; no other of these pools is faster."
    blocks: list[Block] = [Text(warning, "warning") for warning in found.warnings]
    blocks.append(Text(answer, "answer"))
    blocks += view.sizing_blocks(found.sizing) if found.sizing else []
    blocks += [_chart(found), view.outlooks_table(tally, outlooks, found.sizing)]
    for outlook in outlooks:
        if outlook.spills:
            held = f"a worker holds up to {size(outlook.peak_bytes)}"
            blocks.append(Text(f"On {pool_name(outlook.pool)}, {held}, and spills.", "warning"))
    blocks.append(view.ceiling_text(tally))
    if found.unchanged_s and len(outlooks) > 1:
        rows = [
            [pool_shape(o.pool), seconds(before), seconds(o.wall_s), times(before / o.wall_s)]
            for o, before in zip(outlooks, found.unchanged_s, strict=True)
        ]
        blocks.append(Table("What the changes gain", ["Pool", "Without", "With", "Speedup"], rows))
    for first in range(0, len(outlooks), _MOST_ACCOUNTS):
        points = found.points[first : first + _MOST_ACCOUNTS]
        table = view.accounts_table([point.account for point in points])
        peaks = ["peak memory per worker", *(size(point.outlook.peak_bytes) for point in points)]
        blocks.append(replace(table, rows=[*table.rows, peaks]))
    blocks += view.honesty_blocks(found.own_error, found.uncovered)
    return Document("This job on other pools", blocks)


def _chart(found: Predictions) -> Chart:
    outlooks = sorted((point.outlook for point in found.points), key=lambda each: each.pool.size)
    x = [outlook.pool.size for outlook in outlooks]

    def column(name: str) -> list[float]:
        return [getattr(outlook, name) for outlook in outlooks]

    series = [
        Series("replay", x, column("wall_s"), "points", column("low_s"), column("high_s")),
        Series("Amdahl", x, column("amdahl_s")),
        Series("critical path", x, column("bound_s")),
    ]
    return Chart("Wall time by pool size", "Threads", "Wall time (s)", series, log_x=True)
