"""Does the analysis name the planted cause, spare healthy jobs, and predict its own advice?

Run from the repository's root: python -m benchmarks.causes [JOB]...
"""

import logging
import os
import tempfile
import warnings
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from unittest import mock

import click
import dask
from distributed import Client, LocalCluster

from benchmarks import causes_late_jobs
from benchmarks.causes_jobs import CASES
from dasklimits import record
from dasklimits.analysis.analyse import analyse
from dasklimits.trace import load

TOLERANCE = 0.15


@contextmanager
def real_pool(setup):
    config = {f"distributed.{key}": value for key, value in setup.config}
    native = {f"{name}_NUM_THREADS": str(setup.native_threads) for name in ("OMP", "OPENBLAS")}
    with (
        dask.config.set(config),
        mock.patch.dict(os.environ, native),
        LocalCluster(
            n_workers=setup.workers,
            threads_per_worker=setup.threads,
            memory_limit=setup.memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(exec, f"import {causes_late_jobs.__name__}")
        if setup.resource:
            client.run(_offer, setup.resource, workers=[min(client.nthreads())])
        yield client


async def _offer(resource, dask_worker):
    await dask_worker.set_resources(**{resource: 1})


def record_all(runs):
    """Each run is a setup, a trace's path, a job and its arguments. Alike setups share a pool."""
    missing = sorted((run for run in runs if not run[1].exists()), key=lambda run: repr(run[0]))
    for setup, alike in groupby(missing, key=lambda run: run[0]):
        with real_pool(setup) as client:
            for _, path, job, *arguments in alike:
                click.echo(f"Recording {path.stem}", err=True)
                with record(path, client=client):
                    job(client, *arguments)


def changed_setup(setup, change):
    config = dict(setup.config)
    for flag, pair in zip(change.options[::2], change.options[1::2], strict=True):
        if flag == "--set":
            key, value = pair.split("=")
            config[f"scheduler.{key}"] = value == "true" or value
    pool = change.pool
    return replace(setup, workers=pool.workers, threads=pool.threads, config=tuple(config.items()))


def score_causes(analyses):
    planted, sound, late = [], [], []
    click.echo(f"{'Job':26}{'Planted':28}{'Found':28}{'Share':>6}{'Own error':>10}")
    for name, analysis in analyses.items():
        case, first = CASES[name], analysis.limits[0] if analysis.limits else None
        found = (first.cause, first.step) if first else (None, None)
        right = found == (case.cause, case.step)
        (planted if case.cause else sound).append(right)
        late += [right] * (case.run.__module__ == causes_late_jobs.__name__)
        click.echo(
            f"{name:26}{_label(case.cause, case.step):28}{_label(*found):28}"
            f"{first.share if first else 0:6.0%}{analysis.own_error.error:+10.1%}"
            f"{'' if right else '  WRONG'}"
        )
    click.echo(f"Right first cause and step: {sum(planted)} of {len(planted)}")
    click.echo(f"False alarms: {len(sound) - sum(sound)} of {len(sound)}")
    click.echo(f"Right among the late jobs, healthy ones too: {sum(late)} of {len(late)}")


def score_changes(changes, folder):
    close = 0
    click.echo(f"\n{'Job':26}{'Advised change':48}{'Predicted':>10}{'Real':>8}{'Error':>8}")
    for name, change in changes.items():
        real_s = load(folder / f"{name}-changed.trace").wall_s
        error = change.wall_s / real_s - 1
        close += abs(error) <= TOLERANCE
        click.echo(f"{name:26}{change.action:48}{change.wall_s:9.2f}s{real_s:7.2f}s{error:+8.1%}")
    click.echo(f"Within {TOLERANCE:.0%}: {close} of {len(changes)}")


def _label(cause, step):
    return " ".join(filter(None, (cause or "healthy", step)))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)), metavar="[JOB]...")
@click.option("--traces", type=Path, help="Keep the traces here, and reuse those that are there.")
@click.option("--changes/--no-changes", "rerun", default=True, help="Make the advised changes.")
def main(names, traces, rerun):
    warnings.filterwarnings("ignore", "Sending large graph")
    with tempfile.TemporaryDirectory() as scratch:
        folder = traces or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        cases = {name: CASES[name] for name in names or CASES}
        record_all((case.setup, folder / f"{name}.trace", case.run) for name, case in cases.items())
        analyses = {name: analyse(load(folder / f"{name}.trace")) for name in cases}
        score_causes(analyses)
        if not rerun:
            return
        changes = {
            name: change
            for name, case in cases.items()
            for change in analyses[name].changes[::-1]
            if case.changeable and change.cause == case.cause
        }
        record_all(
            (changed_setup(cases[n].setup, c), folder / f"{n}-changed.trace", cases[n].run, c)
            for n, c in changes.items()
        )
        score_changes(changes, folder)


if __name__ == "__main__":
    main()
