"""``dasklimits model``: the analysis on paper."""

from pathlib import Path
from typing import Any

import click

from dasklimits.cli.options import COUNTS, FILE, output_options
from dasklimits.errors import LimitsError


def _fraction(ctx: Any, param: Any, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = -1
    fraction = number / 100 if text.endswith("%") else number
    if not (fraction == 0 or 1e-30 <= fraction <= 1):
        raise click.BadParameter(
            f"{text} is not a fraction. Give 0 to 1, or a percentage such as 5%."
        )
    return fraction


@click.command()
@click.argument("steps", metavar="[STEPS.toml]", type=FILE, required=False)
@click.option(
    "--serial-fraction",
    metavar="S",
    callback=_fraction,
    help="Start from this fraction, such as 0.05 or 5%, instead of steps.",
)
@click.option("--units", type=COUNTS, help="Pool sizes to show [2 to 4096].")
@click.option("--rows", type=COUNTS, help="Job sizes to show [1 to 10,000 times today's].")
@click.option("--example", is_flag=True, help="Print the reference chain's step list, to edit.")
@output_options
def model(
    steps: Path | None,
    serial_fraction: float | None,
    units: tuple[int, ...] | None,
    rows: tuple[int, ...] | None,
    example: bool,
    as_json: bool,
    html: Path | None,
) -> None:
    """Work out the limits on paper, from a list of steps.

    Without a file, it models the reference report chain.
    """
    from dasklimits.analysis.amdahl import UNITS
    from dasklimits.analysis.paper import Model, model_job
    from dasklimits.cli.output import emit
    from dasklimits.files import check_writable
    from dasklimits.readers.steps import NUMBERS, REFERENCE, read_steps
    from dasklimits.views.model import model_document

    if example:
        if as_json or html or steps:
            raise LimitsError("--example only prints a step list. Give it on its own.")
        click.echo(REFERENCE.read_text(encoding="utf-8"), nl=False)
        return
    if max((*(units or ()), *(rows or ()), 1)) > NUMBERS[1]:
        raise LimitsError(f"--units and --rows are limited to {NUMBERS[1]:g}. Give less.")
    if html:
        check_writable(html, keep=[steps or REFERENCE])
    if serial_fraction is None:
        result = model_job(read_steps(steps or REFERENCE), units or UNITS, rows or ())
    elif steps:
        raise LimitsError("A step list has its own serial fraction. Drop it or --serial-fraction.")
    else:
        result = Model(serial_fraction, units or UNITS)
    if rows and not result.growth:
        raise LimitsError("--rows needs a step list that says how its steps grow. See --example.")
    emit(model_document(result), result.to_dict(), as_json, html)
