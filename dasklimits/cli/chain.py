"""``dasklimits chain``"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dasklimits.cli.jobs import check_outputs, present
from dasklimits.cli.options import COUNT, COUNTS, FILE, job_options, output_options
from dasklimits.errors import LimitsError
from dasklimits.files import unused_path

if TYPE_CHECKING:
    from distributed import Client

    from dasklimits.chain.job import Chain
    from dasklimits.trace import Trace

SAMPLE_ROWS = 20_000_000
MAX_SIZES = 20
RUNS_PER_SIZE = 3


@click.command()
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option(
    "--rows",
    type=COUNTS,
    help=f"Rows of sample data [{SAMPLE_ROWS}]. Several counts show whether serial time grows.",
)
@click.option("--by", metavar="COL", multiple=True, help="Group by this column; repeat [region].")
@click.option("--value", metavar="COL", default="m3", help="Summarise this column [m3].")
@click.option("--where", multiple=True, help="""Keep some rows: "m3 > 5 and region != 'north'".""")
@click.option("--partitions", type=COUNT, help="[chosen from the data and the pool]")
@click.option("--out", type=FILE, help="The table, as .parquet or .csv [report.parquet].")
@click.option(
    "--decimal",
    type=click.Choice(["point", "comma"]),
    help="The decimal mark, where cells such as 1,234 leave it open.",
)
@click.option("--missing", multiple=True, help="A cell that means no value, such as NA; repeat.")
@click.option("--encoding", default="utf-8", help="Of CSV sources [utf-8].")
@job_options
@output_options
def chain(
    sources: tuple[str, ...],
    rows: tuple[int, ...] | None,
    by: tuple[str, ...],
    value: str,
    where: tuple[str, ...],
    partitions: int | None,
    out: Path | None,
    decimal: str | None,
    missing: tuple[str, ...],
    encoding: str,
    trace: Path | None,
    as_json: bool,
    html: Path | None,
    **pool: Any,
) -> None:
    """Run a group-by report on Dask and analyse it.

    Each SOURCE is a Parquet or CSV file, a folder, a glob or a URL. Without one, the report runs
    on sample water-meter readings: region, meter, period and m3.
    """
    from dasklimits.chain.query import Query, parse_where

    if sources and rows:
        raise LimitsError("--rows sizes the sample data. Leave it out, or leave out SOURCE.")
    sizes = sorted(set(rows or [SAMPLE_ROWS]))
    if len(sizes) > MAX_SIZES:
        raise LimitsError(f"--rows takes at most {MAX_SIZES} counts. Give fewer.")
    conditions = tuple(condition for text in where for condition in parse_where(text))
    mark = {"point": ".", "comma": ",", None: None}[decimal]
    query = Query(by or ("region",), value, conditions, mark, missing, encoding)

    from dasklimits.chain.job import Chain, local_inputs
    from dasklimits.chain.planning import check_partitions
    from dasklimits.chain.sample import check_rows
    from dasklimits.chain.table import output_format
    from dasklimits.pools.connect import open_pool
    from dasklimits.views.chain import chain_blocks, chain_fields
    from dasklimits.views.document import Text

    table, trace = out or unused_path("report.parquet"), trace or unused_path("chain.trace")
    output_format(table)
    check_rows(sizes[-1])
    check_partitions(partitions)
    check_outputs(table, trace, html, inputs=local_inputs(sources, [table, trace, html]))

    with open_pool(**pool) as client:

        def job(paths: Sequence[str]) -> Chain:
            return Chain(client, paths, table, query, partitions)

        if len(sizes) > 1:
            _sweep(client, job, sizes, trace, as_json, html)
            return
        with _data(client, sources, sizes[0]) as paths:
            recorded, notes = _record(job(paths), trace)
    blocks = [*chain_blocks(recorded.facts), Text(f"Table: {table}")]
    blocks += [Text(note, "warning") for note in notes]
    fields = chain_fields(recorded.facts) | {"table": str(table), "file_notes": notes}
    present(recorded, trace, as_json, html, fields, blocks)


def _data(
    client: Client, sources: Sequence[str], rows: int
) -> AbstractContextManager[Sequence[str]]:
    from dasklimits.chain.sample import sample_data
    from dasklimits.views.terminal import say

    if sources:
        return nullcontext(sources)
    say(f"Making {rows:,} rows of sample data")
    return sample_data(client, rows)


def _record(job: Chain, path: Path) -> tuple[Trace, Sequence[str]]:
    """Bad input leaves no trace behind. An interrupted job leaves what it did."""
    from dasklimits import record
    from dasklimits.trace import save
    from dasklimits.views.terminal import working

    with working("Running the chain"), record(client=job.client) as recording:
        try:
            result = job.run()
        except KeyboardInterrupt:
            recording.path = path
            raise
        recording.facts.update(result.facts)
    save(recording.trace, path)
    return recording.trace, result.notes


def _sweep(
    client: Client,
    job: Callable[[Sequence[str]], Chain],
    sizes: Sequence[int],
    trace: Path,
    as_json: bool,
    html: Path | None,
) -> None:
    """The table and the trace that remain are those of the largest size."""
    from dasklimits.analysis.tally import tally_trace
    from dasklimits.chain.growth import Growth, summarise
    from dasklimits.cli.output import emit
    from dasklimits.views.chain import growth_document

    measured = []
    for rows in sizes:
        with _data(client, (), rows) as paths:
            ready = job(paths)
            traces = [_record(ready, trace)[0] for _ in range(RUNS_PER_SIZE)]
        measured.append(summarise(rows, [tally_trace(each)[0] for each in traces]))
    growth = Growth(tuple(measured))
    emit(growth_document(growth, trace), growth.to_dict(), as_json, html)
