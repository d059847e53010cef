"""``dasklimits report``"""

from pathlib import Path

import click

from dasklimits.cli.jobs import check_outputs, present, sizing_options
from dasklimits.cli.options import FILE, output_options


@click.command()
@click.argument("trace", type=FILE)
@click.option("--full", is_flag=True, help="Show every table, and not just one screen.")
@sizing_options
@output_options
def report(
    trace: Path,
    full: bool,
    deadline: float | None,
    price: float | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """Analyse a saved trace."""
    from dasklimits.trace import load
    from dasklimits.views.chain import chain_blocks, chain_fields

    check_outputs(html, inputs=[trace])
    loaded = load(trace)
    extra = chain_fields(loaded.facts), chain_blocks(loaded.facts)
    present(loaded, trace, as_json, html, *extra, deadline_s=deadline, price=price, full=full)
