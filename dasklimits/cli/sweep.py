"""``dasklimits sweep``: measure a script on real pools, beside the prediction."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dasklimits.cli.jobs import check_outputs
from dasklimits.cli.options import COUNT, COUNTS, FILE, output_options
from dasklimits.errors import LimitsError

if TYPE_CHECKING:
    from dasklimits.analysis.sweep import Run, Sweep

_INTERRUPTED = 130


@click.command()
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("args", nargs=-1)
@click.option("--workers", type=COUNTS, help="Pool sizes [1,2,4; with --users, one pool].")
@click.option("--threads", type=COUNT, help="Threads per worker in an embedded pool [1].")
@click.option("--users", type=COUNTS, help="Copies to run at once. One user is always measured.")
@click.option("--repeat", type=COUNT, default=3, help="Runs of each point [3].")
@click.option("--warm-up/--no-warm-up", default=True, help="Run once, untimed, on each pool.")
@click.option("--compose", is_flag=True, help="Scale the compose pool, and restore it afterwards.")
@click.option("--scheduler", metavar="ADDRESS", help="Sweep users on this pool, as it is.")
@click.option("--scheduler-file", type=FILE, help="The same, for the scheduler in this file.")
@click.option("--trace", type=FILE, help="Save one user's run on the smallest pool here.")
@output_options
def sweep(
    script: str,
    args: tuple[str, ...],
    workers: tuple[int, ...] | None,
    threads: int | None,
    users: tuple[int, ...] | None,
    repeat: int,
    warm_up: bool,
    compose: bool,
    scheduler: str | None,
    scheduler_file: Path | None,
    trace: Path | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """Measure a script on real pools, beside the prediction.

    SCRIPT runs unchanged, many times. Put its own options after `--`.
    """
    from dasklimits.analysis.sweep import summarise
    from dasklimits.config import setting
    from dasklimits.pools.connect import chosen_address
    from dasklimits.pools.sweep import Plan, measure

    if compose and (scheduler or scheduler_file or threads):
        raise LimitsError(
            "--compose uses the compose pool's own scheduler and threads. Leave out --scheduler, "
            "--scheduler-file and --threads; DASKLIMITS_THREADS sets its threads."
        )
    check_outputs(trace, html, inputs=[script])
    address = None
    if not compose:
        address = chosen_address(
            scheduler, scheduler_file, workers[0] if workers else None, threads
        )
    if address and not users:
        raise LimitsError(
            f"A sweep cannot resize the pool at {address}. Give --users to sweep users on it, "
            "--compose if it is the compose pool, or --workers alone for embedded pools."
        )
    if not workers and not users:
        workers = (1, 2, 4)
    elif not workers:
        workers = () if compose or address else (setting("workers"),)
    plan = Plan(
        command=[script, *args],
        workers=sorted(set(workers)),
        users=sorted({1, *(users or ())}),
        repeat=repeat,
        warm_up=warm_up,
        threads=threads,
        address=address,
        compose=compose,
    )
    runs: list[Run] = []
    interrupted = False
    try:
        with _terminate_as_interrupt():
            measure(plan, runs.append)
    except KeyboardInterrupt:
        if not runs:
            raise
        interrupted = True
    _show(summarise(runs, interrupted), script, trace, as_json, html)
    if interrupted:
        raise click.exceptions.Exit(_INTERRUPTED)


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """A sweep that is told to end still restores its pool and reports."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _show(
    found: "Sweep", script: str, trace: Path | None, as_json: bool, html: Path | None
) -> None:
    from dasklimits.cli.output import emit
    from dasklimits.trace import save
    from dasklimits.views.document import Document
    from dasklimits.views.sweep import sweep_blocks

    if trace:
        save(found.trace, trace)
    command = ["report", str(trace)] if trace else ["run", script]
    title = f"Sweep of {Path(script).name}"
    document = Document(title, sweep_blocks(found), [shlex.join(["dasklimits", *command])])
    emit(document, found.to_dict(), as_json, html)
