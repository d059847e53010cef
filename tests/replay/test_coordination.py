"""Tasks that share something, or wait for one another, outside the graph."""

import fcntl
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from distributed import (
    Event,
    MultiLock,
    Queue,
    Variable,
    as_completed,
    rejoin,
    secede,
    wait,
    worker_client,
)
from pytest import approx

from benchmarks.jobs import contending, sharing
from benchmarks.synthetic import made_trace
from dasklimits.analysis.analyse import analyse
from dasklimits.analysis.results import Cause
from dasklimits.replay import Pool, build_job, simulate
from dasklimits.replay.ideal import ideal_schedule
from dasklimits.trace.model import Lock
from tests.replay.live import recorded, sleeper


def wall_s(trace, *pool):
    return simulate(build_job([trace]), Pool(*pool)).wall_s


def test_a_seceded_task_frees_its_thread_and_still_delays_its_user():
    trace = made_trace([1.1] * 10 + [0.1], [(i, 10) for i in range(10)], seceded=[1.0] * 10 + [0])
    assert wall_s(trace, 1) == approx(10 * 0.1 + 1.0 + 0.1, abs=0.1)
    assert ideal_schedule(build_job([trace])).span_s == approx(1.2, abs=0.01)
    tally = analyse(trace).tally
    assert (tally.work_s, tally.steps[0].path_share) == approx((1.1, 1), abs=0.01)


def test_a_wait_after_seceding_is_not_blamed_on_the_scheduler():
    first = analyse(made_trace([2.0] * 4, seceded=1.95)).limits[0]
    assert first.cause == Cause.SHARED_RESOURCE and "without a thread" in first.evidence


def test_the_wait_for_a_thread_to_rejoin_is_no_work():
    job = build_job([made_trace([1.0], seceded=0.3, rejoining=0.5)])
    assert (job.nodes.work_s[0], job.nodes.away_s[0]) == approx((0.2, 0.3))


def test_a_task_follows_the_future_that_it_waited_for_but_not_to_its_worker():
    awaited = [np.nan] + [0] * 4
    trace = made_trace(
        [1.0] + [1.1] * 4, step=[0] + [1] * 4, start=0, blocked=[0] + [1] * 4, awaited=awaited
    )
    assert wall_s(trace, 1) == approx(1.4, abs=0.05) and wall_s(trace, 4) == approx(1.1, abs=0.05)
    assert not build_job([trace]).uncovered


def test_the_fetch_of_a_future_that_was_there_stays_the_tasks_own():
    trace = made_trace([0.1, 1.0], blocked=[0, 0.9], awaited=[np.nan, 0])
    assert build_job([trace]).nodes.work_s.sum() == approx(1.1)


def test_other_waits_for_tasks_are_named():
    assert "an Event, a Queue" in build_job([made_trace([1.0], blocked=0.5)]).uncovered[0]


@pytest.mark.parametrize(("takes", "expected_s"), [([41, 1, 1, 1], 1.0), ([1] * 4, 4.0)])
def test_consumers_of_a_queue_share_its_items(takes, expected_s):
    assert wall_s(made_trace([4.0, 0, 0, 0], takes=takes), 4) == approx(expected_s, abs=0.05)


@pytest.mark.parametrize("workers", [1, 2, 3, 4, 5, 8])
def test_consumers_without_a_thread_leave_the_queue_to_the_others(workers):
    trace = made_trace([6.0, 0, 0, 0, 0], takes=[61, 1, 1, 1, 1])
    assert wall_s(trace, workers) == approx(6 / min(workers, 5), abs=0.05)


@pytest.mark.parametrize(("pool", "rounds"), [((1, 8), 8), ((2, 8), 4), ((16, 1), 1)])
def test_each_worker_has_its_own_leases(pool, rounds):
    trace = replace(made_trace([1.0] * 16, lock=0, lock_held=1.0), locks=(Lock(2, True),))
    assert wall_s(trace, *pool) == approx(rounds, abs=0.1)


def test_a_lock_that_a_process_holds_lets_its_threads_in():
    trace = replace(made_trace([1.0] * 8, lock=0, lock_held=1.0), locks=(Lock(by_process=True),))
    assert (wall_s(trace, 8), wall_s(trace, 2, 4)) == approx((8, 2), abs=0.1)


def test_tasks_that_poll_together_leave_their_lock_unused():
    trace = replace(made_trace([0.05] * 16, lock=0, lock_held=0.05), locks=(Lock(),))
    refused_once = replace(trace.tasks, lock_retry=1.0 * (np.arange(16) == 3))
    assert wall_s(trace, 16) == approx(0.8, abs=0.05)
    assert wall_s(replace(trace, tasks=refused_once), 16) == approx(15, abs=0.2)


def test_writers_of_sqlite_sleep_ever_longer():
    trace = replace(made_trace([0.04] * 16, lock=0, lock_held=0.04), locks=(Lock(sqlite=True),))
    assert wall_s(trace, 2) < 0.8 and wall_s(trace, 16) > 1.2


def test_writes_that_samples_missed_are_like_the_others():
    met = np.arange(16) % 4 == 0
    trace = made_trace([0.1] * 16, lock=met - 1, lock_held=met * 0.1)
    nodes = build_job([replace(trace, locks=(Lock(sqlite=True),))]).nodes
    assert not nodes.lock.any() and nodes.locked_s == approx(0.025)


def test_a_lock_around_a_workers_first_load_leaves_that_a_warm_up():
    first = np.arange(12) == 0
    trace = made_trace(0.1 + first, cpu=0.1 + first, lock=first - 1, lock_held=first * 1.0)
    job = build_job([replace(trace, locks=(Lock(1, True),))])
    assert job.steps.warm_gil_s[0] == approx(1.0, abs=0.1) and not job.nodes.locked_s.any()


def test_seceding_and_rejoining_are_recorded(client):
    def call(_):
        secede()
        time.sleep(0.2)
        rejoin()
        time.sleep(0.05)

    job, trace = recorded(client, lambda: wait(client.map(call, range(16), pure=False)))
    tasks = trace.tasks
    assert (tasks.seceded >= 0.2).all() and tasks.rejoining.max() > 0.01
    assert (tasks.duration - tasks.seceded - tasks.rejoining >= 0.049).all()
    assert job.nodes.away_s.sum() > job.nodes.work_s.sum()


def test_a_wait_for_a_published_future_names_it(client):
    def use(variable):
        return variable.get().result()

    def job():
        variable = Variable()
        fitted = client.submit(time.sleep, 0.3, key="fit")
        variable.set(fitted)
        client.submit(use, variable).result()
        variable.delete()

    tasks = recorded(client, job)[1].tasks
    assert tasks.key[0] == "fit" and tasks.awaited[1] == 0 and tasks.blocked[1] > 0


def test_takes_from_a_queue_and_waits_for_an_event_are_recorded(client):
    queue = Queue("items")
    for item in range(3):
        queue.put(item)

    def consume():
        return [Queue("items").get() for _ in range(3)], Event().wait(0.1)

    results = []
    _, trace = recorded(client, lambda: results.append(client.submit(consume).result()))
    assert results == [([0, 1, 2], False)]
    assert trace.tasks.takes[0] == 3 and trace.tasks.blocked[0] >= 0.1


def span_and_job(client, parent):
    job, _ = recorded(client, lambda: client.submit(parent, pure=False).result())
    return ideal_schedule(job).span_s, job


def test_a_parents_own_time_beside_its_children_is_on_its_path_but_no_work(client):
    def parent():
        with worker_client() as own:
            parts = own.map(time.sleep, [0.1] * 32, pure=False)
            time.sleep(0.5)
            own.gather(parts)

    span_s, job = span_and_job(client, parent)
    assert span_s > 0.48 and job.nodes.away_s.sum() > 0.48
    assert simulate(job, Pool(32)).wall_s > 0.48


@pytest.mark.parametrize("rejoins", [False, True])
def test_a_parent_needs_a_thread_between_its_rounds_only_if_it_rejoins(client, rejoins):
    def parent():
        for rounds in [1, 1, 1] if rejoins else [3]:
            with worker_client() as own:
                for _ in range(rounds):
                    time.sleep(0.3 * (not rejoins))
                    own.submit(time.sleep, 0.01, pure=False).result()
            time.sleep(0.3 * rejoins)

    span_s, job = span_and_job(client, parent)
    assert span_s > 0.85 and (job.nodes.away_s.sum() > 0.55) != rejoins


def test_a_parent_that_polls_is_waiting(client):
    def parent():
        with worker_client() as own:
            parts = own.map(time.sleep, [0.1] * 32, pure=False)
            while not all(part.done() for part in parts):
                time.sleep(0.01)
            own.gather(parts)

    _, job = span_and_job(client, parent)
    assert job.nodes.away_s.sum() < job.recorded_wall_s / 3


def test_a_parent_that_keeps_a_window_is_held_to_it(client):
    def parent():
        with worker_client() as own:
            pending = as_completed(own.map(time.sleep, [0.1] * 2, pure=False))
            for count, _ in enumerate(pending):
                if count < 10:
                    pending.add(own.submit(time.sleep, 0.1, pure=False))

    assert span_and_job(client, parent)[0] >= 0.6


def test_a_parent_waits_only_for_the_children_that_it_names(client):
    def parent():
        with worker_client() as own:
            saved = []
            for _ in as_completed(own.map(time.sleep, [0.05] * 24, pure=False)):
                saved.append(own.submit(sleeper("save"), 0.01, pure=False, priority=1))
            own.gather(saved)

    _, job = span_and_job(client, parent)
    nodes = job.nodes
    saves = nodes.step[nodes.inputs] == job.steps.name.index("save")
    assert saves.sum() == 24 and len(set(nodes.users[saves])) == 1


@pytest.mark.parametrize(("task", "leases"), [(sharing.classify, -1), (sharing.query, -2)])
def test_a_modules_lock_is_seen_on_workers_of_one_thread(client, task, leases):
    job, _ = recorded(client, lambda: wait(client.map(task, range(60), pure=False)))
    assert job.leases == (leases,)
    assert job.nodes.locked_s.sum() > job.nodes.work_s.sum() / 4


@pytest.mark.parametrize(("call", "how"), [("lockf", "unlock"), ("flock", "close")])
def test_a_files_lock_is_held_until_it_is_unlocked_or_closed(client, tmp_path, call, how):
    def append(_):
        with open(tmp_path / "ledger", "a") as file:
            getattr(fcntl, call)(file, fcntl.LOCK_EX)
            time.sleep(0.02)
            if how == "unlock":
                getattr(fcntl, call)(file, fcntl.LOCK_UN)
        time.sleep(0.2)

    job, trace = recorded(client, lambda: wait(client.map(append, range(16), pure=False)))
    assert job.leases == (call == "flock",) and trace.tasks.lock_wait.sum() > 0
    assert 0 < trace.tasks.lock_held.sum() < trace.tasks.duration.sum() / 2


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_writers_of_sqlite_take_turns_and_readers_do_not(client, tmp_path, journal):
    def transaction(_, kind):
        with closing(sqlite3.connect(tmp_path / "db", timeout=60)) as connection:
            connection.execute(f"begin {kind}")
            connection.execute("select * from rows").fetchall()
            time.sleep(0.15)

    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript(f"pragma journal_mode={journal}; create table rows (x)")
    job, trace = recorded(client, lambda: wait(client.map(transaction, range(8), kind="immediate")))
    assert job.leases == (1,) and job.nodes.locked_s.sum() > 0.4
    assert trace.locks[0].sqlite
    job, _ = recorded(client, lambda: wait(client.map(transaction, range(8), kind="deferred")))
    assert not job.leases


def test_the_sleep_between_tries_for_a_files_lock_is_measured(client, tmp_path):
    with open(tmp_path / "ledger", "a") as held:
        fcntl.flock(held, fcntl.LOCK_EX)

        def release_late():
            future = client.submit(contending.add_to_manifest, held.name)
            time.sleep(1)
            fcntl.flock(held, fcntl.LOCK_UN)
            future.result()

        job, trace = recorded(client, release_late)
    assert 0.05 <= job.nodes.retry_s[0] < trace.tasks.lock_wait[0] / 2


def test_a_refused_file_lock_still_raises(client, tmp_path):
    def try_to_lock():
        with open(tmp_path / "ledger", "a") as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    with open(tmp_path / "ledger", "a") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        job, _ = recorded(client, lambda: client.submit(try_to_lock).result())
    assert not job.leases


def test_of_several_locks_a_task_names_the_one_that_most_take(client):
    def move(index):
        with MultiLock([f"account-{index}", "ledger"]):
            time.sleep(0.01)

    _, trace = recorded(client, lambda: wait(client.map(move, range(24), pure=False)))
    assert np.bincount(trace.tasks.lock).max() >= 20


def test_tasks_take_turns_at_an_actor_unless_its_method_is_a_coroutine(client):
    class Server:
        def update(self):
            time.sleep(0.02)

        async def peek(self):
            return 1

    def call(_, method):
        return getattr(server, method)().result()

    server = client.submit(Server, actor=True).result()
    job, _ = recorded(client, lambda: wait(client.map(call, range(8), method="update")))
    assert job.leases == (1,) and job.nodes.locked_s.sum() > 0.1
    assert not job.uncovered
    job, _ = recorded(client, lambda: wait(client.map(call, range(8), method="peek")))
    assert not job.leases
