"""Fitted scaling laws and multi-user timings as blocks."""

import math

from dasklimits.analysis import amdahl
from dasklimits.analysis.curves import CONFIDENCE, Curve, Estimate, Law
from dasklimits.analysis.fits import POOR_FIT, Scaling
from dasklimits.analysis.measured import Point, rate
from dasklimits.analysis.users import MultiUser
from dasklimits.units import percent, seconds, times
from dasklimits.views.document import Block, Chart, Series, Table, Text

_LABELS: dict[Law, str] = {"amdahl": "Amdahl", "gustafson": "Gustafson", "usl": "USL"}
_MOST_ROWS = 40


def scaling_blocks(scaling: Scaling) -> list[Block]:
    blocks: list[Block] = [Text(scaling.answer, "answer"), *map(Text, scaling.statements)]
    blocks += [_scaling_chart(scaling), _points_table(scaling)]
    if scaling.fits:
        blocks.append(laws_table(scaling))
    if "gustafson" in scaling.fits and scaling.measure == "seconds":
        blocks.append(
            Text(
                "Gustafson's law is for a job that grows with the pool, not for one fixed job.",
                "note",
            )
        )
    return blocks


def laws_table(scaling: Scaling) -> Table:
    rows = []
    for law, fit in scaling.fits.items():
        error = f"{fit.error:.1%}" + (", no fit" if fit.error > POOR_FIT else "")
        for index, cells in enumerate(_coefficients(fit.curve, scaling)):
            rows.append(["", *cells, ""] if index else [_LABELS[law], *cells, error])
    columns = ["Law", "Coefficient", "Estimate", f"{CONFIDENCE:.0%} interval", "RMS residual"]
    return Table("Fitted laws", columns, rows, words=(0, 1))


def karp_flatt_cell(point: Point) -> str:
    if point.karp_flatt is not None:
        return f"{point.karp_flatt:.2%}"
    return "superlinear" if point.superlinear else "slower" if point.slower else ""


def users_blocks(found: MultiUser) -> list[Block]:
    users = [load.users for load in found.loads]
    series = [Series("measured", users, [load.wall_s for load in found.loads], "points")]
    columns = ["Users", "Runs", "Each took", "Slowdown"]
    if found.split:
        x = sorted({1, *users, found.nodes, found.nodes + 1})
        series.append(Series("model", x, [found.split.wall_s(count) for count in x]))
        columns += ["Model", "Pool busy"]
    rows = [
        [f"{load.users:,g}", f"{load.runs:,}", seconds(load.wall_s), times(load.slowdown)]
        + ([seconds(load.model_s), percent(load.busy)] if load.model_s and load.busy else [])
        for load in found.loads
    ]
    return [
        Text(found.answer, "answer" if found.split else "warning"),
        *map(Text, found.statements),
        Chart("Time per user", "Users at once", "Time that each takes (s)", series),
        _thinned(Table("Users at once", columns, rows, words=())),
    ]


def _coefficients(curve: Curve, scaling: Scaling) -> list[list[str]]:
    alpha = _estimate(curve.alpha, ".2%" if curve.beta is None else ".4g")
    if curve.beta:
        peak = f"{curve.peak:,.2f}" if math.isfinite(curve.peak) else "none"
        per = "jobs/s" if scaling.measure == "seconds" else scaling.measure
        return [
            ["alpha (contention)", *alpha],
            ["beta (coherency)", *_estimate(curve.beta, ".4g")],
            [f"gamma ({per} of one)", *_estimate(curve.gamma, ",.5g")],
            [f"peak ({scaling.noun})", peak, ""],
        ]
    rows = [["serial fraction", *alpha]]
    if curve.law == "amdahl":
        ends = reversed(curve.alpha.interval or ())
        span = " to ".join(times(amdahl.ceiling(end)) for end in ends)
        rows.append(["ceiling", times(curve.ceiling), span])
    return rows


def _estimate(estimate: Estimate, form: str) -> list[str]:
    span = " to ".join(format(end, form) for end in estimate.interval or ())
    return [format(estimate.value, form), span or "too few points"]


def _points_table(scaling: Scaling) -> Table:
    rows = [
        [
            f"{point.units:,g}",
            f"{point.runs:,}",
            f"{point.value:,.6g}",
            *([] if scaling.measure == "speedup" else [times(point.speedup)]),
            percent(point.efficiency),
            karp_flatt_cell(point),
            *(f"{fit.residuals[index]:+z.1%}" for fit in scaling.fits.values()),
        ]
        for index, point in enumerate(scaling.points)
    ]
    columns = [
        scaling.noun.capitalize(),
        "Runs",
        *dict.fromkeys([scaling.measure.capitalize(), "Speedup"]),
        "Efficiency",
        "Karp-Flatt",
        *(_LABELS[law] for law in scaling.fits),
    ]
    title = "Measured, with each law's residual" if scaling.fits else "Measured"
    return _thinned(Table(title, columns, rows, words=()))


def _thinned(table: Table) -> Table:
    count = len(table.rows)
    if count <= _MOST_ROWS:
        return table
    rows = [table.rows[step * (count - 1) // (_MOST_ROWS - 1)] for step in range(_MOST_ROWS)]
    title = f"{table.title} ({_MOST_ROWS} of {count:,} rows; --json has all)"
    return Table(title, table.columns, rows, table.words)


def _scaling_chart(scaling: Scaling) -> Chart:
    first, last = scaling.points[0], scaling.points[-1]
    base = rate(first.value, scaling.measure)
    x = [first.units * (1.5 * last.units / first.units) ** (step / 80) for step in range(81)]
    sizes = [point.units for point in scaling.points]
    series = [Series("measured", sizes, [point.speedup for point in scaling.points], "points")]
    series += [
        Series(_LABELS[law], x, [fit.curve.rate(units) / base for units in x])
        for law, fit in scaling.fits.items()
    ]
    y_label = f"Speedup over {first.units:,g} (times)"
    return Chart("Measured and fitted speedup", scaling.noun.capitalize(), y_label, series)
