"""A step list in TOML. It holds numbers, names and switches; nothing in it is evaluated."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dasklimits.analysis.paper import Job, Step
from dasklimits.errors import LimitsError
from dasklimits.readers import read_text
from dasklimits.tables import plain_name, quoted

REFERENCE = Path(__file__).with_name("report_chain.toml")
MAX_BYTES = 256 * 2**10
MAX_STEPS = 1_000
MAX_DOTS = 64  # on one line: tomllib takes quadratic time over a key such as a.b.c
NUMBERS = (1e-12, 1e18)

_JOB_KEYS = {
    "name": str,
    "step": list,
    "rows": int,
    "partitions": int,
    "rows_per_partition": int,
    "rows_per_group": int,
    "records_moved": int,
    "coordination_items": int,
    "row_bytes": float,
    "machine_gib": float,
}
_STEP_KEYS = {
    "name": str,
    "touches": float,
    "divisible": bool,
    "per_row": float,
    "per_partition": float,
    "per_row_group": float,
}
_EXPECTED = {
    str: "text in quotes",
    list: "a list of [[step]] tables",
    bool: "true or false, without quotes",
    int: f"a whole number from 1 to {NUMBERS[1]:g}, without quotes",
    float: f"a number from {NUMBERS[0]:g} to {NUMBERS[1]:g}, without quotes",
}
_SPELLINGS = {"steps": "step", "divides": "divisible"}
_EXAMPLE = "`dasklimits model --example` prints a list to start from."


def read_steps(path: Path) -> Job:
    fields = _checked(_parse(path), _JOB_KEYS, str(path))
    listed = fields.pop("step", [])
    if not listed:
        raise LimitsError(f"{path} has no [[step]]. {_EXAMPLE}")
    if len(listed) > MAX_STEPS:
        raise LimitsError(f"{path} is over the limit of {MAX_STEPS:,} steps. Merge the small ones.")
    job = Job(**{"name": path.name, **fields}, steps=())
    job = replace(job, steps=[_step(raw, n, job, path) for n, raw in enumerate(listed, 1)])
    if not any(job.touches(step) for step in job.steps):
        raise LimitsError(f"Every step of {path} has 0 touches. Give each its cost.")
    return job


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_BYTES)
    for number, line in enumerate(text.split("\n"), 1):
        if len(re.findall(r"\.(?!\.)", line)) > MAX_DOTS:
            raise LimitsError(
                f"{path}, line {number} is over the limit of {MAX_DOTS} dots. Break it up."
            )
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise LimitsError(f"{path} nests too deeply for a step list. {_EXAMPLE}") from None
    except ValueError as error:
        raise LimitsError(f"{path} is not valid TOML: {str(error)[:200]}. {_EXAMPLE}") from None


def _step(raw: Any, number: int, job: Job, path: Path) -> Step:
    place = f"{path}, step {number}"
    if not isinstance(raw, dict):
        raise LimitsError(f"{place} is not a table. {_EXAMPLE}")
    fields = _checked(raw, _STEP_KEYS, place)
    if "divisible" not in fields:
        raise LimitsError(f"{place} does not say if it divides. Add divisible = true or false.")
    touches = fields.pop("touches", None)
    step = Step(**{"name": f"step {number}", **fields})
    if step.grows and not job.rows:
        raise LimitsError(f"{place} grows with the job. Put today's rows = N above the first step.")
    if step.per_row_group and not job.rows_per_group:
        raise LimitsError(
            f"{place} has per_row_group. Put rows_per_group = N above the first step."
        )
    if touches is None:
        if not step.grows:
            raise LimitsError(f"{place} has no cost. Add touches = N.")
        return step
    growing = job.touches(step)
    if touches < growing * (1 - 1e-9):
        raise LimitsError(
            f"{place} has {touches:,g} touches, but its growing parts already come to "
            f"{growing:,g}. Raise touches, or leave it out."
        )
    return replace(step, fixed=max(touches - growing, 0))


def _checked(table: dict[str, Any], kinds: Mapping[str, type], place: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for written, value in table.items():
        key = re.sub("[- ]", "_", plain_name(written))
        key = _SPELLINGS.get(key, key)
        if key not in kinds:
            raise LimitsError(f"{place} has the unknown key {quoted(written)}. {_hint(key, kinds)}")
        if key in fields:
            raise LimitsError(f"{place} gives {key} twice, in two spellings. Use one.")
        if not _fits(value, kinds[key], may_be_zero=kinds is _STEP_KEYS):
            raise LimitsError(f"{place}: {key} must be {_EXPECTED[kinds[key]]}. Correct it.")
        fields[key] = int(value) if kinds[key] is int else value
    return fields


def _fits(value: Any, kind: type, may_be_zero: bool) -> bool:
    if kind not in (int, float):
        return type(value) is kind
    if type(value) not in (int, float):
        return False
    in_range = NUMBERS[0] <= value <= NUMBERS[1] or (may_be_zero and value == 0)
    return in_range and (kind is float or value == int(value))


def _hint(key: str, kinds: Mapping[str, type]) -> str:
    if key in _JOB_KEYS:
        return "Move it above the first step."
    if close := difflib.get_close_matches(key[:40], kinds, n=1):
        return f"Did you mean {close[0]}?"
    return f"The keys are {', '.join(kinds)}."
