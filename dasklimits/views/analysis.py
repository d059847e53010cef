"""An analysis as blocks: the answer first, and on one screen unless all of it is asked for."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from dasklimits.analysis import amdahl
from dasklimits.analysis.results import (
    Account,
    Analysis,
    Change,
    Outlook,
    OwnError,
    Sizing,
    Tally,
)
from dasklimits.analysis.wording import pool_name, pool_shape
from dasklimits.units import counted, percent, seconds, size, times
from dasklimits.views.amdahl import speedup_table
from dasklimits.views.document import Block, Document, Table, Text

_SCREEN_STEPS = 7
_SCREEN_LIMITS = 4
_SCREEN_NOTES = 3
_CHANGE_COLUMNS = ("Change to try", "Pool", "Before", "After")


def analysis_document(
    analysis: Analysis,
    trace_path: Path | None = None,
    extra: Sequence[Block] = (),
    full: bool = False,
) -> Document:
    tally = analysis.tally
    blocks: list[Block] = [Text(warning, "warning") for warning in analysis.warnings]
    blocks += [Text(sentence, "answer") for sentence in analysis.verdict]
    if tally.tasks:
        blocks += _all_limits(analysis) if full else _first_limits(analysis)
        blocks += [steps_table(tally, None if full else _SCREEN_STEPS), ceiling_text(tally)]
        blocks += [outlooks_table(tally, analysis.outlooks, analysis.sizing)]
        blocks += [*_deadline_blocks(analysis.sizing), _distribution_text(analysis)]
    notes = None if full else _SCREEN_NOTES
    blocks += [*extra, *honesty_blocks(analysis.own_error, analysis.uncovered, notes)]
    if full and tally.tasks:
        blocks += [accounts_table(analysis.accounts), stages_table(tally)]
        blocks += [speedup_table(tally.serial_fraction, noun="thread")]
        blocks += [Table("Assumptions", ["Figure", "Rests on"], analysis.assumptions, words=(0, 1))]
    commands = _next_commands(analysis, trace_path, full) if trace_path and tally.tasks else ()
    return Document("What limits this job", blocks, commands)


def _first_limits(analysis: Analysis) -> list[Block]:
    """The evidence for the first limit, and a row for each."""
    if not analysis.limits:
        return []
    changes = {(change.cause, change.step): change for change in analysis.changes}
    rows = []
    for limit in analysis.limits[:_SCREEN_LIMITS]:
        change = changes.get((limit.cause, limit.step))
        tried = _change_cells(change) if change else ["", pool_shape(limit.pool), "", ""]
        rows.append([limit.cause, seconds(limit.lost_s), *tried])
    first = analysis.limits[0]
    table = Table("", ["Limit", "Lost", *_CHANGE_COLUMNS], rows, words=(0, 2))
    return [Text(f"{first.evidence} {first.remedy}"), table]


def _all_limits(analysis: Analysis) -> list[Block]:
    rows = [
        [
            limit.cause,
            seconds(limit.lost_s),
            pool_shape(limit.pool),
            f"{limit.evidence} {limit.remedy}",
        ]
        for limit in analysis.limits
    ]
    limits = Table("", ["Limit", "Lost", "Pool", "Evidence and remedy"], rows, words=(0, 3))
    return [table for table in (limits, changes_table(analysis.changes)) if table.rows]


def changes_table(changes: Iterable[Change]) -> Table:
    return Table("", _CHANGE_COLUMNS, [_change_cells(change) for change in changes])


def _change_cells(change: Change) -> list[str]:
    return [
        change.action,
        pool_shape(change.pool),
        seconds(change.before_s),
        seconds(change.wall_s),
    ]


def steps_table(tally: Tally, most: int | None = None) -> Table:
    """Past ``most`` steps, those that weigh least share a row."""
    steps = tally.steps
    by_weight = sorted(range(len(steps)), key=lambda i: -steps[i].work_share - steps[i].path_share)
    shown = len(steps) if most is None or len(steps) <= most else most - 1
    groups = [[steps[index]] for index in sorted(by_weight[:shown])]
    groups += [[steps[index] for index in by_weight[shown:]]] * (shown < len(steps))
    rows = [
        [
            *(
                [group[0].name, group[0].kind, str(group[0].stage)]
                if len(group) == 1
                else [f"{len(group):,} other steps", "", ""]
            ),
            f"{sum(step.tasks for step in group):,}",
            seconds(sum(step.serial_s for step in group)),
            seconds(sum(step.parallel_s for step in group)),
            percent(sum(step.work_share for step in group)),
            percent(sum(step.path_share for step in group)),
        ]
        for group in groups
    ]
    client_share = max(1 - sum(step.path_share for step in steps), 0)
    rows.append(["(client)", "", "", "", seconds(tally.client_s), "", "", percent(client_share)])
    columns = [
        "Step",
        "Kind",
        "Stage",
        "Tasks",
        "Serial",
        "Parallel",
        "Of work",
        "Of critical path",
    ]
    return Table("", columns, rows, words=(0, 1))


def ceiling_text(tally: Tally) -> Text:
    text = (
        f"Serial {seconds(tally.serial_s)}, client {seconds(tally.client_s)}, "
        f"parallel {seconds(tally.parallel_s)}: the serial fraction is "
        f"{percent(tally.serial_fraction)}, so Amdahl's ceiling is {times(tally.ceiling)}"
    )
    if units := amdahl.units_for(tally.serial_fraction):
        text += f", and 90% of it takes {counted(units, 'thread')}"
    return Text(f"{text}. Work is {seconds(tally.work_s)}, and the span {seconds(tally.span_s)}.")


def outlooks_table(
    tally: Tally, outlooks: Sequence[Outlook], sizing: Sizing | None = None
) -> Table:
    priced = any(outlook.cost is not None for outlook in outlooks)
    rows = [
        [
            pool_shape(outlook.pool),
            seconds(outlook.amdahl_s),
            seconds(outlook.bound_s),
            seconds(outlook.wall_s),
            f"{seconds(outlook.low_s)} to {seconds(outlook.high_s)}",
            f"{outlook.core_s:,.1f}",
            *([money(outlook.cost or 0)] if priced else []),
            ", ".join(_marks(tally, outlook, sizing)),
        ]
        for outlook in outlooks
    ]
    columns = ["Workers x threads", "Amdahl", "Critical path", "Replay", "Range", "Core-s"]
    columns += ["Cost"] * priced + [""]
    title = "Wall time with perfect division, with today's partitions, and as Dask schedules them"
    return Table(title, columns, rows, words=(0, len(columns) - 1))


def _marks(tally: Tally, outlook: Outlook, sizing: Sizing | None) -> list[str]:
    marks = {"recorded": outlook.pool == tally.pool, "spills": outlook.spills}
    if sizing:
        shape = pool_shape(outlook.pool)
        met_by = sizing.deadline and sizing.deadline.met_by
        chosen = {"use": sizing.recommended, "fastest": sizing.fastest, "deadline": met_by}
        marks |= {mark: pool_shape(each.pool) == shape for mark, each in chosen.items() if each}
    return [mark for mark, applies in marks.items() if applies]


def sizing_blocks(sizing: Sizing) -> list[Block]:
    def described(outlook: Outlook) -> str:
        cost = "" if outlook.cost is None else f", costing {money(outlook.cost)}"
        time = f"{seconds(outlook.wall_s)}, {outlook.core_s:,.1f} core-seconds{cost}"
        return f"{pool_name(outlook.pool)} ({time})"

    text = f"The fastest pool is {described(sizing.fastest)}."
    if sizing.recommended.pool != sizing.fastest.pool:
        text += f" The smallest within 10% of it is {described(sizing.recommended)}."
    return [*_deadline_blocks(sizing), Text(text)]


def _deadline_blocks(sizing: Sizing) -> list[Block]:
    return [Text(sizing.deadline.answer, "answer")] if sizing.deadline else []


def _distribution_text(analysis: Analysis) -> Text:
    found = analysis.distribution
    return Text(f"{found.verdict.capitalize()}. {found.reason}")


def honesty_blocks(own: OwnError, uncovered: Sequence[str], most: int | None = None) -> list[Block]:
    notes = [
        f"The replay's own error is {own.error:+z.1%}: {seconds(own.replay_s)} on the recorded "
        f"pool, for a real {seconds(own.real_s)}.",
        *(f"Not covered: {sentence}" for sentence in uncovered[:most]),
    ]
    if left_out := len(uncovered) - len(uncovered[:most]):
        notes.append(f"Not covered: {left_out} more, which report --full lists.")
    return [Text(note, "note") for note in notes]


def accounts_table(accounts: Sequence[Account]) -> Table:
    """Pools across, and causes down."""
    lost = [{loss.cause: loss.lost_s for loss in account.losses} for account in accounts]
    causes = sorted(
        {cause for losses in lost for cause in losses},
        key=lambda cause: (-sum(losses.get(cause, 0) for losses in lost), cause),
    )
    rows = [
        ["useful work", *(seconds(account.useful_s) for account in accounts)],
        *(
            [cause, *(seconds(round(losses.get(cause, 0), 5)) for losses in lost)]
            for cause in causes
        ),
        ["wall time", *(seconds(account.wall_s) for account in accounts)],
    ]
    columns = ["Per thread", *(pool_shape(account.pool) for account in accounts)]
    return Table("Where the time goes", columns, rows)


def stages_table(tally: Tally) -> Table:
    rows = [
        [
            str(stage.number),
            ", ".join(tally.steps[step].name for step in stage.steps),
            size(stage.bytes_in) if stage.number > 1 else "",
        ]
        for stage in tally.stages
    ]
    return Table("Stages", ["Stage", "Steps", "Bytes that cross into it"], rows, words=(1,))


def money(cost: float) -> str:
    return f"{cost:,.2f}" if cost >= 1 else f"{cost:.6f}" if cost < 0.001 else f"{cost:.3g}"


def _next_commands(analysis: Analysis, trace_path: Path, full: bool) -> list[str]:
    best = analysis.sizing.recommended.pool
    change = next((change for change in analysis.changes if change.options), None)
    pool = change.pool if change else best
    counts = ",".join(str(pool.workers * factor) for factor in (1, 2, 4))
    predict = ["predict", str(trace_path), "--workers", counts]
    predict += ["--threads", str(pool.threads)] * (pool.threads != analysis.tally.pool.threads)
    report = ["report", str(trace_path), *(["--html", "report.html"] if full else ["--full"])]
    return [
        shlex.join(["dasklimits", *words])
        for words in ([*predict, *(change.options if change else ())], report)
    ]
