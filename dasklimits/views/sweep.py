"""A sweep as blocks."""

from collections.abc import Sequence

from dasklimits.analysis.measured import karp_flatt_trend
from dasklimits.analysis.sweep import Row, Sweep
from dasklimits.units import counted, percent, seconds, times
from dasklimits.views.document import Block, Chart, Series, Table, Text
from dasklimits.views.fit import karp_flatt_cell, laws_table, users_blocks


def sweep_blocks(sweep: Sweep) -> list[Block]:
    blocks: list[Block] = [Text(warning, "warning") for warning in sweep.warnings]
    if sweep.interrupted:
        blocks.append(Text("The sweep was interrupted. These runs had finished.", "warning"))
    if sweep.scaling:
        blocks += _scaling_blocks(sweep)
    elif not sweep.multi_user:
        row = sweep.rows[0]
        took = f"The job takes {seconds(row.wall_s)} on {counted(row.workers, 'worker')}."
        blocks.append(Text(took, "answer"))
    for workers, found in sweep.multi_user.items():
        if sweep.scaling:
            blocks.append(Text(f"Several users on {counted(workers, 'worker')}:", "note"))
        blocks += users_blocks(found)
    if sweep.multi_user or not sweep.scaling:
        blocks.append(_every_point_table(sweep.rows))
    blocks.append(
        Text(
            f"Times are medians. Predictions replay one user's runs on "
            f"{counted(sweep.rows[0].workers, 'worker')}, and share "
            f"{counted(sweep.cores, 'physical core')}.",
            "note",
        )
    )
    return blocks


def _scaling_blocks(sweep: Sweep) -> list[Block]:
    assert sweep.scaling
    rows = [row for row in sweep.rows if row.users == 1]
    blocks: list[Block] = [Text(_answer(sweep, rows), "answer")]
    if sweep.plateau:
        blocks.append(Text(sweep.plateau.reason))
    # Laws fitted to a lack of cores would describe the machine.
    of_the_job = not (sweep.plateau and sweep.plateau.cause == "cores")
    if of_the_job and (trend := karp_flatt_trend(sweep.scaling.points)):
        blocks.append(Text(trend))
    cells = [
        [
            f"{row.workers:,}",
            *_measured(row),
            times(row.speedup),
            percent(row.efficiency),
            karp_flatt_cell(point),
            *_predicted(row),
        ]
        for row, point in zip(rows, sweep.scaling.points, strict=True)
    ]
    columns = ["Workers", *_MEASURED, "Speedup", "Efficiency", "Karp-Flatt", *_PREDICTED]
    blocks += [_chart(rows), Table("Measured and predicted", columns, cells, words=())]
    if of_the_job and sweep.scaling.supported and len(rows) > 3:
        blocks += [laws_table(sweep.scaling), Text(sweep.scaling.answer)]
    return blocks


def _answer(sweep: Sweep, rows: Sequence[Row]) -> str:
    first, last = rows[0], rows[-1]
    answer = (
        f"The job takes {seconds(first.wall_s)} on {counted(first.workers, 'worker')} and "
        f"{seconds(last.wall_s)} on {last.workers:,}: a speedup of {times(last.speedup)}, "
        f"{percent(last.efficiency)} efficient."
    )
    if sweep.plateau and sweep.plateau.workers < last.workers:
        answer += f" It gains little beyond {counted(sweep.plateau.workers, 'worker')}."
    return answer


_MEASURED = ("Runs", "Time", "Range")
_PREDICTED = ("Predicted", "Error")


def _measured(row: Row) -> list[str]:
    spread = f"{seconds(min(row.runs_s))} to {seconds(max(row.runs_s))}"
    return [f"{len(row.runs_s):,}", seconds(row.wall_s), spread if len(row.runs_s) > 1 else ""]


def _predicted(row: Row) -> list[str]:
    return [seconds(row.predicted_s), f"{row.error:+z.1%}"]


def _every_point_table(rows: Sequence[Row]) -> Table:
    cells = [
        [f"{row.workers:,}", f"{row.users:,}", *_measured(row), *_predicted(row)]
        for row in sorted(rows, key=lambda row: (row.workers, row.users))
    ]
    columns = ["Workers", "Users", *_MEASURED, *_PREDICTED]
    return Table("Until the last user finishes", columns, cells, words=())


def _chart(rows: Sequence[Row]) -> Chart:
    base = rows[0]
    workers = [row.workers for row in rows]
    series = [
        Series(
            "measured",
            workers,
            [row.speedup for row in rows],
            "points",
            low=[base.wall_s / max(row.runs_s) for row in rows],
            high=[base.wall_s / min(row.runs_s) for row in rows],
        ),
        Series("predicted", workers, [base.wall_s / row.predicted_s for row in rows]),
        Series("perfect division", workers, [count / base.workers for count in workers]),
    ]
    y_label = f"Speedup over {counted(base.workers, 'worker')} (times)"
    return Chart("Measured and predicted speedup", "Workers", y_label, series)
