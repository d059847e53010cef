"""``dasklimits run``: record an unchanged script."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

import click

from dasklimits.cli.jobs import check_outputs, present, sizing_options
from dasklimits.cli.options import job_options, output_options
from dasklimits.errors import LimitsError
from dasklimits.files import unused_path


@click.command(context_settings={"allow_interspersed_args": False})
@job_options
@sizing_options
@output_options
@click.argument("script", type=click.Path(path_type=Path))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def run(
    script: Path,
    args: tuple[str, ...],
    trace: Path | None,
    scheduler: str | None,
    scheduler_file: Path | None,
    workers: int | None,
    threads: int | None,
    deadline: float | None,
    price: float | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """Record an unchanged script, and analyse it.

    Options go before SCRIPT; all that follows it is the script's own. The script runs on the pool
    that it makes or connects to, or on an embedded pool if it has none. With --workers, --threads
    or --scheduler it runs on that pool, whatever it asks for. Its exit status is kept.
    """
    if not script.is_file():
        raise LimitsError(f"There is no file {script}. Give the Python script to record.")
    trace = trace or unused_path(f"{script.stem}.trace")
    check_outputs(trace, html, inputs=[script])

    from dasklimits.pools.connect import chosen_address, open_pool
    from dasklimits.recorder.link import address_of
    from dasklimits.recorder.script import INTERRUPTED, importable_beside, record_script
    from dasklimits.views.terminal import say

    pool = (scheduler, scheduler_file, workers, threads)
    embedded = bool(workers or threads)
    with ExitStack() as stack:
        if as_json:
            stack.enter_context(_output_to_stderr())
        address = None
        if chosen_address(*pool) or embedded:
            stack.enter_context(importable_beside(script))
            address = address_of(stack.enter_context(open_pool(*pool)))
        script_args = args[1:] if args[:1] == ("--",) else args
        done = record_script(script, script_args, trace, address, embedded=embedded)

    if done.status == INTERRUPTED and done.saved:
        say(f"Interrupted. What ran until then is in {trace}.")
    elif done.saved:
        if not len(done.trace.tasks):
            say(
                f"{script} ran no task on a Dask pool. If it names a scheduler such as 'threads', "
                "leave that out."
            )
        present(done.trace, trace, as_json, html, deadline_s=deadline, price=price)
    sys.exit(done.status)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Also for the programs that the script starts, and for what it prints at exit."""
    real = sys.stdout

    def divert() -> None:
        with suppress(OSError, ValueError):
            real.flush()
        os.dup2(2, 1)

    kept = os.dup(1)
    divert()
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        real.flush()
        os.dup2(kept, 1)
        os.close(kept)
        atexit.register(divert)
