"""``dasklimits predict``"""

import math
from pathlib import Path
from typing import Any

import click

from dasklimits.cli.jobs import DURATION, check_outputs, sizing_options
from dasklimits.cli.options import COUNT, COUNTS, FILE, POSITIVE, output_options


class _Saturation(click.ParamType):
    name = "number"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        if value.lower().lstrip(".") in ("inf", "infinity"):
            return math.inf
        return POSITIVE.convert(value, param, ctx)


# Dask's name for each setting, the field of Settings that it changes, and its type.
_SETTINGS: dict[str, tuple[str, click.ParamType]] = {
    "work-stealing": ("stealing", click.BOOL),
    "work-stealing-interval": ("steal_interval_s", DURATION),
    "worker-saturation": ("saturation", _Saturation()),
}


class _Pair(click.ParamType):
    """NAME=VALUE, where the name may itself hold an equals sign."""

    name = "pair"

    def __init__(self, kind: click.ParamType | None = None) -> None:
        self.kind = kind

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, Any]:
        name, _, text = value.rpartition("=")
        if not name:
            self.fail(f"{value!r} is not of the form {param.metavar}.", param, ctx)
        if self.kind:
            return name, self.kind.convert(text.strip().removesuffix("x"), param, ctx)
        key = name.strip().lower().replace("_", "-").rpartition(".")[2]
        for known, (field, kind) in _SETTINGS.items():
            if f"-{known}".endswith(f"-{key}"):
                return field, kind.convert(text.strip(), param, ctx)
        self.fail(f"{name!r} cannot be replayed. Use one of {', '.join(_SETTINGS)}.", param, ctx)


def _pairs(flag: str, name: str, metavar: str, kind: click.ParamType | None, text: str) -> Any:
    return click.option(flag, name, type=_Pair(kind), multiple=True, metavar=metavar, help=text)


@click.command()
@click.argument("traces", metavar="TRACE...", type=FILE, nargs=-1, required=True)
@click.option("--workers", type=COUNTS, help="Pools to predict [powers of two up to the fastest].")
@click.option("--threads", type=COUNT, help="Threads per worker [as recorded].")
@click.option("--cores", type=POSITIVE, help="Cores that all workers share [one for each thread].")
@click.option("--users", type=COUNT, default=1, help="Users who run the job at once [1].")
@_pairs("--faster", "faster", "STEP=X", POSITIVE, "Make a step X times as fast.")
@_pairs("--split", "split", "STEP=N", click.IntRange(1, 10**6), "Split each task of a step into N.")
@_pairs("--set", "settings", "KEY=VALUE", None, f"Change one of {', '.join(_SETTINGS)}.")
@sizing_options
@output_options
def predict(
    traces: tuple[Path, ...],
    workers: tuple[int, ...] | None,
    threads: int | None,
    cores: float | None,
    users: int,
    faster: tuple[tuple[str, float], ...],
    split: tuple[tuple[str, int], ...],
    settings: tuple[tuple[str, Any], ...],
    deadline: float | None,
    price: float | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """Replay a trace on other pools, or with changes.

    Given traces of one job from pools of several sizes, it learns how tasks slow one another down.
    """
    from dasklimits.analysis.whatif import WhatIf, predictions
    from dasklimits.cli.output import emit
    from dasklimits.trace import load
    from dasklimits.views import terminal
    from dasklimits.views.fields import predictions_fields
    from dasklimits.views.predictions import predictions_document

    check_outputs(html, inputs=traces)
    loaded = [load(path) for path in traces]
    with terminal.working(f"Replaying {len(loaded[0].tasks):,} tasks"):
        found = predictions(
            loaded,
            workers or (),
            threads=threads,
            cores=cores,
            users=users,
            what_if=WhatIf(dict(faster), dict(split), dict(settings)),
            deadline_s=deadline,
            price=price,
        )
    emit(predictions_document(found), predictions_fields(found), as_json, html)
