"""The JSON fields of an analysis and of predictions. Outside programs read these names."""

import math
from dataclasses import asdict
from typing import Any

from dasklimits.analysis import amdahl
from dasklimits.analysis.results import Account, Analysis, Outlook, OwnError, Sizing, Tally
from dasklimits.analysis.whatif import Predictions
from dasklimits.replay.job import Pool

Fields = dict[str, Any]


def analysis_fields(analysis: Analysis) -> Fields:
    tally = analysis.tally
    names = [step.name for step in tally.steps]
    return {
        **_tally(tally),
        "verdict": list(analysis.verdict),
        "warnings": list(analysis.warnings),
        "steps": [asdict(step) for step in tally.steps],
        "limits": [_flat(limit) for limit in analysis.limits],
        "changes": [_flat(change) for change in analysis.changes],
        "accounts": [_account(account) for account in analysis.accounts],
        "predictions": [_outlook(outlook) for outlook in analysis.outlooks],
        "sizing": _sizing(analysis.sizing),
        "distribution": asdict(analysis.distribution),
        "stages": [
            {**asdict(stage), "steps": [names[step] for step in stage.steps]}
            for stage in tally.stages
        ],
        "edges": [
            {**asdict(edge), "source": names[edge.source], "target": names[edge.target]}
            for edge in tally.edges
        ],
        "speedups": [
            {**asdict(row), "below_ceiling": _bounded(row.below_ceiling)}
            for row in amdahl.speedups(tally.serial_fraction)
        ],
        "units_for_90_percent": amdahl.units_for(tally.serial_fraction),
        "replay": _own_error(analysis.own_error),
        "uncovered": list(analysis.uncovered),
        "assumptions": dict(analysis.assumptions),
    }


def predictions_fields(found: Predictions) -> Fields:
    rows = [{**_outlook(point.outlook), **_account(point.account)} for point in found.points]
    for row, unchanged_s in zip(rows, found.unchanged_s or (), strict=False):
        row["unchanged_s"] = unchanged_s
    return {
        "predictions": rows,
        "users": found.users,
        "sizing": found.sizing and _sizing(found.sizing),
        **_tally(found.tally),
        "warnings": list(found.warnings),
        "replay": _own_error(found.own_error),
        "uncovered": list(found.uncovered),
    }


def _tally(tally: Tally) -> Fields:
    totals = ("tasks", "wall_s", "work_s", "span_s", "serial_s", "client_s", "parallel_s")
    return {
        "complete": tally.complete,
        "problems": list(tally.problems),
        "pool": asdict(tally.pool),
        **{name: getattr(tally, name) for name in totals},
        "serial_fraction": tally.serial_fraction,
        "ceiling": _bounded(tally.ceiling),
        "task_ceiling": _bounded(tally.task_ceiling),
    }


def _flat(result: Any) -> Fields:
    """A result's fields, with those of its pool among them."""
    fields: Fields = {}
    for name, value in vars(result).items():
        if isinstance(value, Pool):
            fields |= asdict(value)
        else:
            plain = str(value) if isinstance(value, str) else value
            fields[name] = list(value) if isinstance(value, tuple) else plain
    return fields


def _account(account: Account) -> Fields:
    return {**_flat(account), "losses": [_flat(loss) for loss in account.losses]}


def _outlook(outlook: Outlook) -> Fields:
    fields = {**_flat(outlook), "core_s": outlook.core_s, "cost": outlook.cost}
    del fields["price"]
    return fields


def _sizing(sizing: Sizing) -> Fields:
    deadline = sizing.deadline
    return {
        "fastest": _outlook(sizing.fastest),
        "recommended": _outlook(sizing.recommended),
        "price": sizing.price,
        "deadline": deadline
        and {**vars(deadline), "met_by": deadline.met_by and _outlook(deadline.met_by)},
    }


def _own_error(own: OwnError) -> Fields:
    return {**asdict(own), "error": own.error}


def _bounded(value: float) -> float | None:
    return value if math.isfinite(value) else None
