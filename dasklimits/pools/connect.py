"""A client on the pool that the user chose: a running scheduler, or an embedded pool."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask.config
from distributed import Client, LocalCluster

from dasklimits.config import setting


@contextmanager
def open_pool(
    scheduler: str | None = None,
    scheduler_file: Path | None = None,
    workers: int | None = None,
    threads: int | None = None,
) -> Iterator[Client]:
    if not (workers or threads or scheduler_file):
        scheduler = scheduler or dask.config.get("scheduler-address", None)
    if scheduler or scheduler_file:
        with Client(scheduler, scheduler_file=scheduler_file) as client:
            yield client
        return
    with (
        LocalCluster(
            n_workers=workers or setting("workers"),
            threads_per_worker=threads or setting("threads"),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
