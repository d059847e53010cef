"""A preloaded scheduler records every client, and keeps a bounded list of jobs."""

import gc
import pickle
import time

import pytest
from distributed import Client, Event, wait

from dasklimits import record
from dasklimits.recorder import history, ship
from dasklimits.trace.check import check
from dasklimits.trace.model import Outcome


@pytest.fixture
def client(own_pool):
    return own_pool(1, 2, preload=["dasklimits.preload"])


@pytest.fixture
def plugin(client):
    return client.cluster.scheduler.plugins[ship.NAME]


@pytest.fixture
def traces(client, plugin):
    """Every listed job, newest first, taken on the scheduler's loop as the live page does."""

    async def snapshots():
        return [plugin.history.snapshot(job.id) for job in plugin.history.recent()]

    def take():
        found = [snapshot.trace() for snapshot in client.sync(snapshots)]
        for trace in found:
            check(trace)
        return found

    return take


def test_each_client_is_a_job_and_no_task_is_recorded_twice(client, plugin, traces):
    with Client(client.cluster) as plain:
        for number in range(2):
            plain.submit(abs, number).result()
    with record(client=client) as recording:
        client.gather(client.map(str, range(3)))
    assert [(len(trace.tasks), trace.complete) for trace in traces()] == [(3, True), (2, True)]
    assert traces()[0].tasks.key.tolist() == recording.trace.tasks.key.tolist()
    assert not plugin.logs and client.cluster.scheduler.plugins[ship.NAME] is plugin


def test_a_snapshot_holds_the_tasks_that_are_running(client, plugin, traces, until):
    gate = Event()
    futures = [client.submit(abs, 1), client.submit(Event.wait, gate)]
    until(lambda: [len(trace.tasks) for trace in traces()] == [2] and futures[0].done())
    (trace,) = traces()
    assert plugin.history.recent()[0].running and not trace.complete
    assert trace.tasks.outcome.tolist() == [Outcome.DONE, Outcome.LOST]
    gate.set()
    wait(futures)
    assert traces()[0].complete and not plugin.history.recent()[0].running


def test_memory_is_flat_once_the_list_is_full(client, plugin, monkeypatch, until):
    """Counts every object that the plugin reaches, short of the scheduler's own."""
    monkeypatch.setattr(history, "QUIET_S", -1)
    scheduler = client.cluster.scheduler
    log = pickle.loads(ship.shipped("log"))

    def held():
        until(lambda: not scheduler.tasks)
        gc.collect()
        seen, waiting = {id(scheduler), id(scheduler.workers)}, [plugin]
        while waiting:
            for part in gc.get_referents(waiting.pop()):
                if (
                    id(part) not in seen
                    and not callable(part)
                    and part is not client.loop.asyncio_loop
                ):
                    seen.add(id(part))
                    waiting.append(part)
        return len(seen), sum(type(thing) is log.Log for thing in gc.get_objects())

    def run(jobs):
        client.scheduler_comm.interval = 0
        for _ in range(jobs):
            client.submit(time.time, pure=False).result()

    run(30)
    early = held()
    run(100)
    late = held()
    assert late[0] < 1.05 * early[0] and late[1] <= early[1]
    assert len(plugin.history.recent()) == history.MOST_JOBS


def test_a_job_past_the_budget_is_cut_on_the_page_and_whole_in_its_recording(
    client, plugin, traces, monkeypatch
):
    monkeypatch.setattr(history, "MOST_BYTES", 20_000)
    monkeypatch.setattr(pickle.loads(ship.shipped("log")), "CHUNK_TASKS", 40)
    wait(client.map(abs, range(400)))
    assert len(traces()[0].tasks) < 400 and "only the start" in traces()[0].problems[0]
    with record(client=client) as recording:
        wait(client.map(str, range(400)))
    assert recording.trace.complete and len(recording.trace.tasks) == 400
    (shown,) = traces()
    assert len(shown.tasks) < 400 and not shown.complete and not plugin.logs
