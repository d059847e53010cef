"""The analysis on paper as a document."""

from collections.abc import Sequence

from dasklimits.analysis import amdahl
from dasklimits.analysis.distribute import ROWS_PER_ITEM, Thresholds
from dasklimits.analysis.paper import COMPARED_FRACTIONS, Growth, Job, Model
from dasklimits.units import counted, times
from dasklimits.views.amdahl import decimals, speedup_table, verdict_text
from dasklimits.views.document import Block, Chart, Document, Series, Table, Text


def model_document(model: Model) -> Document:
    job = model.job
    blocks: list[Block] = [Text(_answer(model), "answer")]
    if model.thresholds:
        blocks.append(verdict_text(model.thresholds))
    if job:
        blocks.append(_steps_table(job))
    if job and model.reduction:
        blocks.append(
            Text(
                f"{job.records_moved:,} records move for {job.rows:,} rows, "
                f"which is {model.reduction:,.2f} times fewer."
            )
        )
    blocks += [
        speedup_table(model.serial_fraction, model.units),
        _comparison_chart(model),
        _comparison_table(model),
    ]
    if model.growth:
        if model.serial_fraction > 0:
            blocks.append(_growth_chart(model.growth))
        blocks.append(_growth_table(model.growth))
    elif job:
        blocks.append(
            Text("To see a larger job, give rows, and per_row for the steps that grow.", "note")
        )
    if job and model.thresholds:
        blocks.append(_thresholds_table(job, model.thresholds))
    return Document(f"{job.name} on paper" if job else "Amdahl's law", blocks)


def _answer(model: Model) -> str:
    enough = amdahl.units_for(model.serial_fraction)
    if enough is None:
        return "Nothing is serial, so there is no ceiling."
    return (
        f"The serial fraction is {_share(model.serial_fraction)}, so the speedup cannot pass "
        f"{times(model.ceiling)}. It takes {counted(enough, 'unit')} to reach 90% of that."
    )


def _steps_table(job: Job) -> Table:
    serial = job.total(divisible=False)
    total = serial + job.total(divisible=True)
    lines = [
        (step.name, job.touches(step), "yes" if step.divisible else "no") for step in job.steps
    ]
    rows = [
        [name, _touches(touches), f"{touches / total:.1%}", divisible]
        for name, touches, divisible in [*lines, ("Total", total, ""), ("Serial", serial, "")]
    ]
    return Table(job.name, ["Step", "Touches", "Share", "Divisible"], rows, words=(0, 3))


def _fractions(model: Model) -> list[float]:
    return sorted({model.serial_fraction, *COMPARED_FRACTIONS})


def _comparison_table(model: Model) -> Table:
    fractions = _fractions(model)
    rows = [
        [
            f"{units:,}",
            *(decimals(amdahl.speedup(fraction, units), 2) for fraction in fractions),
            decimals(amdahl.scaled_speedup(model.serial_fraction, units), 1),
        ]
        for units in sorted(set(model.units))
    ]
    rows.append(["Ceiling", *(decimals(amdahl.ceiling(each), 2) for each in fractions), ""])
    rows.append(["Units for 90%", *(decimals(amdahl.units_for(each), 0) for each in fractions), ""])
    columns = ["Units", *(f"s = {_share(each)}" for each in fractions)]
    title = "Speedup at other serial fractions, and if the job grows with the pool (Gustafson)"
    return Table(title, [*columns, f"Gustafson, s = {_share(model.serial_fraction)}"], rows, ())


def _comparison_chart(model: Model) -> Chart:
    x = [max(2, *model.units) ** (step / 80) for step in range(81)]
    series = [
        Series(f"s = {_share(fraction)}", x, [amdahl.speedup(fraction, units) for units in x])
        for fraction in sorted(_fractions(model), key=lambda each: each != model.serial_fraction)
    ]
    return Chart("Amdahl's speedup", "Units", "Speedup (times)", series, log_x=True)


def _growth_table(growth: Sequence[Growth]) -> Table:
    rows = [
        [
            f"{row.rows:,}",
            decimals(row.fixed_ceiling, 1),
            _touches(row.growing_serial),
            decimals(row.growing_ceiling, 2),
            decimals(row.growing_units_for_90, 0),
        ]
        for row in growth
    ]
    columns = ["Rows", "Fixed ceiling", "Growing serial", "Growing ceiling", "Units for 90%"]
    title = "A larger job, if serial work stays fixed and if it grows as the steps say"
    return Table(title, columns, rows, words=())


def _growth_chart(growth: Sequence[Growth]) -> Chart:
    rows = sorted(growth, key=lambda row: row.rows)
    x = [row.rows for row in rows]
    series = [
        Series("serial work fixed", x, [row.fixed_ceiling for row in rows]),
        Series("serial work growing", x, [row.growing_ceiling for row in rows]),
    ]
    return Chart("Ceiling by job size", "Rows", "Ceiling (times)", series, log_x=True, log_y=True)


def _thresholds_table(job: Job, found: Thresholds) -> Table:
    rows = []
    if found.coordination_pays_at_rows:
        rule = f"{ROWS_PER_ITEM:,} rows per item; now {found.rows_per_item:,.1f}"
        items = f"for {job.coordination_items:,} items"
        rows.append(
            ["Coordination pays", f"{found.coordination_pays_at_rows:,}", f"{rule} {items}"]
        )
    if found.leaves_machine_at_rows:
        rule = f"{job.machine_gib:,g} GiB at {job.row_bytes:,g} bytes a row"
        rows.append(["Data leaves one machine", f"{found.leaves_machine_at_rows:,}", rule])
    title = f"Whether to distribute at all: {found.verdict}"
    return Table(title, ["Threshold", "Rows", "Rule"], rows, words=(0, 2))


def _share(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def _touches(value: float) -> str:
    return f"{value:,.0f}" if value >= 1e5 else f"{value:,.6g}"
