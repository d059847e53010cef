"""Options that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(dir_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)


class _Counts(click.ParamType):
    name = "N,N,..."

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, ...]:
        if isinstance(value, tuple):
            return value
        return tuple(COUNT.convert(part, param, ctx) for part in value.split(","))


class _Positive(click.ParamType):
    name = "number"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        number = click.FLOAT.convert(value, param, ctx)
        if not 0 < number < math.inf:
            self.fail(f"{value} is not a number above 0.", param, ctx)
        return number


COUNTS = _Counts()
POSITIVE = _Positive()


def together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


output_options = together(
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."),
    click.option("--html", type=FILE, help="Also write a report that works offline."),
)

job_options = together(
    click.option("--trace", type=FILE, help="Save the recording here."),
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run on this scheduler [DASK_SCHEDULER_ADDRESS]."
    ),
    click.option("--scheduler-file", type=FILE, help="Run on the scheduler named in this file."),
    click.option("--workers", type=COUNT, help="Workers in an embedded pool [2]."),
    click.option("--threads", type=COUNT, help="Threads per worker in an embedded pool [1]."),
)
