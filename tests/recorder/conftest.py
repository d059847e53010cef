import time

import numpy as np
import pytest
from distributed import Client, LocalCluster

from dasklimits import record
from dasklimits.trace import load


def _until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


@pytest.fixture
def until():
    return _until


@pytest.fixture
def recorded(tmp_path):
    """Run a job under record(), and give its trace as read back, and so checked, from the file."""

    def run(client, job):
        with record(tmp_path / "job.trace", client=client):
            job()
        return load(tmp_path / "job.trace")

    return run


@pytest.fixture
def rows():
    """The rows of a trace's tasks whose step has this name."""

    def find(trace, name):
        names = np.array([step.name for step in trace.steps])
        return np.flatnonzero(names[trace.tasks.step] == name)

    return find


@pytest.fixture
def own_pool():
    """Starts a pool that the test may damage. By default its workers are in this process."""
    opened = []

    def start(workers=2, threads=1, processes=False, preload=(), **options):
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            processes=processes,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "preload": list(preload)},
            silence_logs=50,
            **options,
        )
        opened.extend([cluster, Client(cluster)])
        return opened[-1]

    yield start
    for thing in reversed(opened):
        thing.close()
