"""What the commands that analyse a trace share: checks before the job, and the output after it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dasklimits.cli.options import POSITIVE, together
from dasklimits.files import PathLike, check_writable

if TYPE_CHECKING:
    from dasklimits.trace.model import Trace
    from dasklimits.views.document import Block


class _Duration(click.ParamType):
    name = "duration"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        if isinstance(value, str) and value.strip()[-1:].isalpha():
            from dask.utils import parse_timedelta

            try:
                value = parse_timedelta(value.replace("min", "m").replace("mute", "minute"))
            except (ValueError, KeyError, IndexError):
                self.fail(f"{value} is not a duration such as 90, 100ms, 5m or 2h.", param, ctx)
        return POSITIVE.convert(value, param, ctx)


DURATION = _Duration()

sizing_options = together(
    click.option(
        "--deadline", type=DURATION, help="Find the smallest pool that ends in time: 90, 5m, 2h."
    ),
    click.option("--price", type=POSITIVE, help="Add each pool's cost, at this price a core-hour."),
)


def check_outputs(*outputs: Path | None, inputs: Iterable[PathLike] = ()) -> None:
    """Before the work starts: each output can be written, and is no other file of the job."""
    taken = list(inputs)
    for path in filter(None, outputs):
        check_writable(path, keep=taken)
        taken.append(path)


def present(
    trace: "Trace",
    trace_path: Path | None,
    as_json: bool,
    html: Path | None,
    fields: Mapping[str, Any] | None = None,
    blocks: Sequence["Block"] = (),
    *,
    deadline_s: float | None = None,
    price: float | None = None,
    full: bool = False,
) -> None:
    """Analyse a trace and print it, with a command's own JSON fields and blocks."""
    from dasklimits.analysis.analyse import analyse
    from dasklimits.cli.output import emit, write_page
    from dasklimits.views import terminal
    from dasklimits.views.analysis import analysis_document
    from dasklimits.views.fields import analysis_fields

    with terminal.working(f"Replaying {len(trace.tasks):,} tasks"):
        analysis = analyse(trace, deadline_s, price)
        if html:
            from dasklimits.views.page import analysis_page

            page = analysis_page(analysis, blocks)
    if html:
        write_page(html, page)
    document = analysis_document(analysis, trace_path, blocks, full)
    emit(document, {**analysis_fields(analysis), **(fields or {})}, as_json, None)
