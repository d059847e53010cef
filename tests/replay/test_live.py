"""The replay against a live pool: the rules that it copies, and jobs recorded there."""

import dataclasses
import time

import dask
import numpy as np
import pytest
from distributed import Lock, wait, worker_client
from distributed.stealing import LATENCY, WorkStealing, fast_tasks

from dasklimits.replay import Pool, layout, overheads, simulate
from dasklimits.replay.engine import stealing
from dasklimits.replay.engine.client import FROM_CLIENT_S
from tests.replay.live import recorded, sleeper


def test_the_constants_are_dasks_own(client):
    def to_workers(dask_scheduler):
        return {stream.interval for stream in dask_scheduler.stream_comms.values()}

    from_workers = client.run(lambda dask_worker: dask_worker.batched_stream.interval)
    assert client.run_on_scheduler(to_workers) == {overheads.TO_WORKER_S}
    assert set(from_workers.values()) == {overheads.TO_SCHEDULER_S}
    assert client.scheduler_comm.interval == FROM_CLIENT_S
    assert (LATENCY, len(WorkStealing.cost_multipliers)) == (stealing.LATENCY_S, stealing.LEVELS)
    assert fast_tasks <= layout.NEVER_STOLEN


@pytest.mark.parametrize("count", [6, 24])
def test_a_fan_out_is_placed_as_the_real_scheduler_places_it(client, count):
    """Up to twice the pool's threads it stays with its input; more than that are root tasks."""

    def steal(dask_scheduler, on):
        callback = dask_scheduler.periodic_callbacks["stealing"]
        callback.start() if on else callback.stop()

    root = dask.delayed(sleeper("root"), pure=False)(0)
    parts = [
        dask.delayed(sleeper(f"fan{'x' * count}"), pure=False)(0.002, root) for _ in range(count)
    ]
    client.run_on_scheduler(steal, on=False)
    try:
        job, trace = recorded(client, lambda: wait(client.persist(parts)))
    finally:
        client.run_on_scheduler(steal, on=True)
    job = dataclasses.replace(job, settings=dataclasses.replace(job.settings, stealing=False))
    used = len(set(simulate(job, Pool(4)).worker))
    assert used == len(set(trace.tasks.worker)) == (1 if count == 6 else 4)


@pytest.mark.parametrize(("copies", "used"), [(None, 8), (2, 2)])
def test_tasks_spread_over_the_replicas_of_their_input(client, copies, used):
    def job():
        table = client.submit(sleeper("table"), 0.2, pure=False)
        client.replicate([table], n=copies)
        wait(client.map(sleeper("look"), [0.01] * 16, [table] * 16, pure=False))

    job, _ = recorded(client, job)
    job = dataclasses.replace(job, settings=dataclasses.replace(job.settings, stealing=False))
    assert job.awaited[0:2].tolist() == [0, 1]
    assert len(set(simulate(job, Pool(8, 2)).worker)) == used


@pytest.mark.parametrize("copies", [1, 12])
def test_copies_that_never_started_are_named_over_several_rounds(client, copies):
    def job():
        for _ in range(4):
            futures = client.map(sleeper(f"race{'r' * copies}"), [0.3] * copies, pure=False)
            time.sleep(0.15)
            client.cancel(futures)
            wait(client.map(time.sleep, [0.2] * 4, pure=False))

    job, _ = recorded(client, job)
    assert any("before starting" in line for line in job.uncovered) == (copies > 1)


def test_tasks_take_turns_on_an_executor_of_one_thread(client):
    def job():
        with dask.annotate(executor="offload"):
            wait(client.map(time.sleep, [0.05] * 8, pure=False))

    job, _ = recorded(client, job)
    assert simulate(job, Pool(1, 8)).wall_s > 8 * 0.05
    assert job.leases == (-1,)


def test_tasks_that_were_cancelled_before_they_started_are_named(client):
    def job():
        futures = client.map(time.sleep, [0.1] + [0.4] * 39, pure=False)
        wait(futures, return_when="FIRST_COMPLETED")
        time.sleep(0.1)
        client.cancel(futures)
        client.submit(abs, 1, pure=False).result()

    assert any("cancelled before" in note for note in recorded(client, job)[0].uncovered)


@pytest.mark.parametrize("warms_up", [False, True])
def test_a_long_first_task_is_a_warm_up_only_on_a_line_of_its_own(client, warms_up):
    def work(first):
        if first and warms_up:
            time.sleep(0.4)
        time.sleep(0.45 if first and not warms_up else 0.05)

    def job():
        workers = list(client.nthreads())
        for first in (True, False, False):
            wait([client.submit(work, first, workers=[w], pure=False) for w in workers])

    assert (recorded(client, job)[0].steps.warm_idle_s[0] > 0.2) == warms_up


def test_a_parents_wait_for_its_children_is_not_work(client):
    child = sleeper("child")

    def parent():
        with worker_client() as inner:
            for _ in range(2):
                inner.gather(inner.map(child, [0.1] * 3, pure=False))

    job, trace = recorded(client, lambda: client.submit(parent, pure=False).result())
    own = job.nodes.step == job.steps.name.index("parent")
    assert own.sum() == 3
    assert job.nodes.work_s[own].sum() < trace.tasks.duration.max() - 0.19
    run = simulate(job, Pool(8))
    assert run.start[own].max() > run.stop[~own].max()
    assert np.ptp(run.start[~own]) > 0.1


def test_tasks_under_a_dask_lock_take_turns_on_any_pool(client):
    def guarded(_):
        with Lock("replayed"):
            time.sleep(0.04)

    job, _ = recorded(client, lambda: wait(client.map(guarded, range(8), pure=False)))
    assert job.leases == (1,)
    assert simulate(job, Pool(16)).wall_s > 8 * 0.039


@pytest.mark.parametrize("module", ["dask.utils", "xarray.backends.locks"])
def test_a_serializable_lock_holds_threads_back_and_not_processes(client, module):
    lock = pytest.importorskip(module).SerializableLock()

    def read(_):
        with lock:
            time.sleep(0.05)

    job, _ = recorded(client, lambda: wait(client.map(read, range(16), pure=False)))
    assert job.leases == (-1,)
    schedule = simulate(job, Pool(4, 4))
    assert simulate(job, Pool(1, 16)).wall_s > 16 * 0.05
    assert len(set(schedule.worker)) == 4 and np.ptp(schedule.stop) < job.nodes.locked_s.sum() / 2


def test_the_waits_of_a_recursive_task_are_no_warm_up(client):
    def divide(depth):
        time.sleep(0.02)
        if depth:
            with worker_client() as inner:
                inner.gather(inner.map(divide, [depth - 1] * 2, pure=False))

    job, trace = recorded(client, lambda: client.submit(divide, 4, pure=False).result())
    assert trace.launching.sum() == 15
    assert job.steps.warm_idle_s.max() < 0.1 and not job.leases
