"""``dasklimits fit``: scaling laws for timings from any system."""

from pathlib import Path
from typing import Any

import click

from dasklimits.cli.options import FILE, output_options
from dasklimits.errors import LimitsError

_NO_FITS: dict[str, Any] = {"amdahl": None, "gustafson": None, "usl": None, "karp_flatt": []}


@click.command()
@click.argument("timings", metavar="TIMINGS.csv", type=FILE)
@click.option(
    "--nodes",
    type=click.IntRange(1, 10**8),
    metavar="N",
    help="The size of the pool, for a table of users against seconds.",
)
@click.option("--weak", is_flag=True, help="The job grew in proportion to the pool.")
@click.option("--x", metavar="COLUMN", help="The column of sizes, if its name does not say.")
@click.option("--y", metavar="COLUMN", help="The column of timings, if its name does not say.")
@click.option(
    "--measure",
    type=click.Choice(["seconds", "speedup", "throughput"], case_sensitive=False),
    help="What the timings are.",
)
@click.option(
    "--decimal",
    type=click.Choice(["point", "comma"], case_sensitive=False),
    help="The decimal mark, where a number such as 1,234 leaves it open.",
)
@output_options
def fit(
    timings: Path,
    nodes: int | None,
    weak: bool,
    x: str | None,
    y: str | None,
    measure: Any,
    decimal: str | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """Fit scaling laws to timings from any system.

    The table has a column of workers (or nodes, cores, processors, threads, load) and one of
    seconds, speedup or throughput; or users and seconds, with --nodes. A size may repeat.
    """
    from dasklimits.analysis.fits import fit_scaling
    from dasklimits.analysis.users import infer_split
    from dasklimits.cli.output import emit
    from dasklimits.files import check_writable
    from dasklimits.readers.timings import Choices, read_timings
    from dasklimits.views.document import Document, Text
    from dasklimits.views.fit import scaling_blocks, users_blocks

    if html:
        check_writable(html, keep=[timings])
    mark = {"point": ".", "comma": ",", None: None}[decimal]
    table = read_timings(timings, Choices(x, y, measure, mark, users=nodes is not None))
    if weak and (nodes or table.measure != "seconds"):
        raise LimitsError("--weak is for a table of pool sizes against seconds. Leave it out.")
    of_users = table.noun == "users" and table.measure == "seconds"
    if nodes:
        if table.measure != "seconds" or not (of_users or x or table.noun == "units of load"):
            raise LimitsError(
                f"--nodes is for users against seconds, and {timings} has {table.noun} against "
                f"{table.measure}. Leave it out."
            )
        found = infer_split(table.samples, nodes)
        blocks, fields = users_blocks(found), _NO_FITS | found.to_dict()
    elif of_users:
        raise LimitsError(f"{timings} times users. Give the size of their pool with --nodes N.")
    else:
        if weak:
            shares = [(units, units / wall) for units, wall in table.samples]
            scaling = fit_scaling(shares, "throughput", table.noun)
        else:
            scaling = fit_scaling(table.samples, table.measure, table.noun)
        blocks, fields = scaling_blocks(scaling), scaling.to_dict()
    blocks = [*(Text(note, "warning") for note in table.notes), *blocks]
    fields["warnings"] = list(table.notes)
    emit(Document(f"Scaling laws for {timings.name}", blocks), fields, as_json, html)
