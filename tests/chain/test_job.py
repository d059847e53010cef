"""The chain as Dask sees it: its steps, where they run, and what crosses the shuffle."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin

from dasklimits import record
from dasklimits.chain.groups import hash_keys
from dasklimits.chain.job import STEPS, Chain
from dasklimits.chain.planning import Capacity, make_plan
from dasklimits.chain.query import Query
from dasklimits.chain.sample import sample_data, sample_tables
from dasklimits.chain.schema import read_schema
from dasklimits.errors import LimitsError


def small_pool(workers, threads):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def recorded(client, sources, out, partitions=None):
    chain = Chain(client, sources, out, partitions=partitions)
    with record(client=client) as recording:
        recording.facts.update(chain.run().facts)
    return recording.trace


def rows_of(trace, step):
    return np.flatnonzero(trace.tasks.step == [s.name for s in trace.steps].index(step))


@pytest.fixture(scope="module")
def sample(client):
    with sample_data(client, 3199) as sources:
        yield sources
    assert not Path(sources[0]).exists()


def test_3199_rows_in_8_partitions_move_40_records(client, sample, tmp_path):
    first, second = (recorded(client, sample, tmp_path / "out.parquet", 8) for _ in range(2))
    assert first.complete
    assert sorted(step.name for step in first.steps) == sorted(STEPS)
    assert not set(first.tasks.key) & set(second.tasks.key)
    assert first.facts["shuffled_records"] == 40
    assert [(s["step"], s["rows_in"], s["rows_out"]) for s in first.facts["flow"]] == [
        ("schema", 1, 1),
        ("plan", 1, 8),
        ("filter", 3199, 3199),
        ("local-reduce", 3199, 40),
        ("shuffle", 40, 40),
        ("final-reduce", 40, 5),
        ("write", 5, 5),
    ]
    assert all(step["bytes_in"] > 0 and step["bytes_out"] > 0 for step in first.facts["flow"])
    assert first.facts["flow"][-1]["bytes_out"] == (tmp_path / "out.parquet").stat().st_size


@pytest.mark.parametrize(("workers", "threads", "partitions"), [(3, 1, None), (8, 4, 8), (2, 8, 4)])
def test_filters_spread_on_any_pool(sample, tmp_path, workers, threads, partitions):
    with small_pool(workers, threads) as cluster, Client(cluster, set_as_default=False) as client:
        trace = recorded(client, sample, tmp_path / "out.parquet", partitions)
    assert len(set(trace.tasks.worker[rows_of(trace, "filter")])) == workers
    assert not trace.restrictions


def test_partial_tables_are_merged_before_more_are_made(client, sample, tmp_path):
    trace = recorded(client, sample, tmp_path / "out.parquet", 8)
    filters, shuffles = (
        trace.tasks.user_priority[rows_of(trace, s)] for s in ("filter", "shuffle")
    )
    assert set(filters) == {0} and len(set(shuffles) - {0}) == 1


class Killer(SchedulerPlugin):
    """Removes the worker that holds the first partial table, and with it all that it computed."""

    def __init__(self, scheduler):
        self.scheduler, self.done = scheduler, threading.Event()

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "memory" and "local-reduce" in str(key) and not self.done.is_set():
            self.done.set()
            self.scheduler.loop.add_callback(
                self.scheduler.remove_worker, kwargs["worker"], stimulus_id="killed"
            )


def test_a_lost_worker_changes_neither_the_table_nor_the_counts(sample, tmp_path):
    with small_pool(2, 1) as cluster, Client(cluster, set_as_default=False) as client:
        cluster.scheduler.add_plugin(Killer(cluster.scheduler))
        facts = Chain(client, sample, tmp_path / "out.parquet", partitions=8).run().facts
        assert len(client.nthreads()) == 1
    expected = next(sample_tables(3199)).to_pandas().groupby("region", observed=True).m3.sum()
    assert list(pd.read_parquet(tmp_path / "out.parquet")["sum"]) == pytest.approx(list(expected))
    assert (facts["rows"], facts["shuffled_records"]) == (3199, 40)


def test_a_worker_without_the_package_is_named(client, sample, tmp_path):
    hide = "import sys; sys.hidden = sys.modules[name]; sys.modules[name] = None"
    module = {"name": "dasklimits.chain.job"}
    client.run(exec, hide, module)
    try:
        with pytest.raises(LimitsError, match="Install this version of dasklimits"):
            Chain(client, sample, tmp_path / "out.parquet")
    finally:
        client.run(exec, "import sys; sys.modules[name] = sys.hidden", module)


def test_a_key_hashes_alike_in_every_process_and_beside_any_other_key():
    code = (
        "import pyarrow as pa; from dasklimits.chain.groups import hash_keys;"
        "print(hash_keys([pa.array(['north']), pa.array([7])])[0])"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    elsewhere = int(subprocess.check_output([sys.executable, "-c", code], env=environment))
    keys = [pa.array(["x" * 200, None, "north"]), pa.array([1, None, 7])]
    assert hash_keys(keys)[2] == hash_keys([key[2:] for key in keys])[0] == elsewhere


def test_the_plan_follows_the_keys_and_the_pool(folder):
    keys = np.random.default_rng(0).integers(400_000, size=1_000_000)
    folder.parquet("a.parquet", 20_000, few=keys % 5, many=keys, v=keys)

    def plan(key, capacity):
        made = make_plan(read_schema([str(folder.data)], Query((key,), "v")), capacity)
        return len(made.partitions), made.reducers

    assert plan("few", Capacity(3)) == (12, 2)
    assert plan("many", Capacity(3)) == (3, 3)
    partitions, reducers = plan("many", Capacity(3, memory_per_thread=60_000_000))
    assert partitions > 3 and reducers > 3
