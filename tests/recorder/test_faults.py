"""The job keeps its own result or exception, and the trace is right or says why it is not."""

import errno
import gc
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client, Event, Lock, Reschedule, wait

import dasklimits.trace.file
from dasklimits import LimitsError, record
from dasklimits.recorder import ship
from dasklimits.recorder.remote.handlers import uncache
from dasklimits.trace import limits, load
from dasklimits.trace.model import Outcome


def remote(name):
    """A module as the scheduler of this process runs it."""
    return pickle.loads(ship.shipped(name))


def first_times(path, count, action):
    """A task that calls ``action`` on its first ``count`` attempts."""

    def attempt():
        with open(path, "a") as file:
            file.write("x")
        time.sleep(0.02)
        if os.path.getsize(path) <= count:
            action()
        return "done"

    return attempt


def test_a_job_that_raises_keeps_its_exception_and_its_trace(client, tmp_path):
    with pytest.raises(ZeroDivisionError), record(tmp_path / "t"):
        client.submit(str, client.submit(divmod, 1, 0)).result()
    trace = load(tmp_path / "t")
    assert trace.problems == ("The job raised ZeroDivisionError.",)
    assert trace.tasks.outcome.tolist() == [Outcome.ERRED]


def test_retries_are_timed_attempts_in_a_chain(client, recorded, tmp_path):
    flaky = first_times(tmp_path / "n", 2, lambda: 1 / 0)
    trace = recorded(client, lambda: client.submit(flaky, retries=2).result())
    tasks = trace.tasks
    assert trace.complete and tasks.outcome.tolist() == [Outcome.ERRED] * 2 + [Outcome.DONE]
    assert tasks.inputs.tolist() == [0, 1] and (tasks.duration >= 0.019).all()


def test_a_rescheduled_task_is_one_attempt(client, recorded, tmp_path):
    def elsewhere():
        raise Reschedule

    task = first_times(tmp_path / "n", 1, elsewhere)
    assert len(recorded(client, lambda: client.submit(task).result()).tasks) == 1


def test_a_recording_leaves_no_garbage_that_can_deadlock_a_worker(own_pool):
    """Python 3.11 hangs if Dask's profiler sets off the collection of either kind."""

    def hazards():
        gc.collect()
        return [
            repr(thing)
            for thing in gc.garbage
            if isinstance(thing, threading.local | io.FileIO)
            and not getattr(thing, "closed", False)
        ]

    def open_files():
        return [os.path.realpath(file) for file in Path("/proc/self/fd").glob("*")]

    client = own_pool(1, processes=True)
    client.run(lambda: (gc.collect(), gc.set_debug(gc.DEBUG_SAVEALL)))
    for divisor in (1, 0):
        with record():
            wait(client.submit(divmod, 1, divisor))
    assert list(client.run(hazards).values()) == [[]]
    assert "schedstat" not in str(client.run(open_files))


def test_only_a_cancelled_task_that_had_started_is_an_attempt(own_pool, recorded, until):
    client = own_pool(1)
    (worker,) = client.cluster.workers.values()

    def job():
        running = client.submit(time.sleep, 1, key="running")
        until(lambda: worker.active_threads)
        behind = client.submit(abs, 1, key="behind")
        until(lambda: "behind" in worker.state.tasks)
        time.sleep(0.05)
        client.cancel([running, behind])
        client.submit(abs, 2, key="after").result()

    trace = recorded(client, job)
    assert trace.complete and trace.tasks.key.tolist() == ["running", "after"]
    assert trace.tasks.outcome[0] == Outcome.LOST
    assert trace.tasks.duration[0] >= 0.99, "it keeps its thread to its end"


def test_a_task_that_is_cancelled_as_the_recording_ends_is_an_attempt(own_pool, recorded, until):
    client = own_pool(1)
    (worker,) = client.cluster.workers.values()

    def job():
        running = client.submit(time.sleep, 1, key="running")
        until(lambda: worker.active_threads)
        client.cancel(running)

    tasks = recorded(client, job).tasks
    assert tasks.key.tolist() == ["running"] and tasks.outcome[0] == Outcome.LOST


def test_a_task_that_ends_as_it_is_cancelled_is_an_attempt(own_pool, recorded, until):
    client = own_pool(1)
    (worker,) = client.cluster.workers.values()
    send, held = worker.batched_send, []
    worker.batched_send = lambda msg: (held.append if msg["op"] == "task-finished" else send)(msg)

    def job():
        future = client.submit(time.sleep, 0.05, key="crossed")
        until(lambda: held)
        client.cancel(future)
        until(lambda: "crossed" not in worker.state.tasks)
        del worker.batched_send
        worker.loop.add_callback(send, held[0])
        client.submit(abs, 2, key="after").result()

    tasks = recorded(client, job).tasks
    assert tasks.key.tolist() == ["crossed", "after"]
    assert tasks.outcome[0] == Outcome.LOST and tasks.duration[0] >= 0.04


def test_a_killed_worker_and_a_restart(own_pool, recorded, rows, tmp_path):
    client = own_pool(1, processes=True)
    dying = first_times(tmp_path / "n", 1, lambda: os.kill(os.getpid(), signal.SIGKILL))

    def job():
        source = client.submit(abs, 1)
        assert client.submit(lambda _: dying(), source, key="dying").result() == "done"

    trace = recorded(client, job)
    tasks = trace.tasks
    assert trace.complete and tasks.outcome.tolist() == [0, Outcome.LOST, 0, 0]
    assert tasks.repeat.tolist() == [0, 0, 1, 0] and tasks.worker.tolist() == [0, 0, 1, 1]
    assert tasks.inputs.tolist() == [0, 0, 2, 1] and tasks.duration[1] >= 0.02
    assert 0 < trace.workers[0].left < trace.workers[1].joined and tasks.cpu[3] >= 0

    trace = recorded(client, lambda: (client.submit(abs, 2).result(), client.restart()))
    assert len(trace.tasks) == 1 and "restarted" in trace.problems[0]


def test_workers_are_added_and_retired(own_pool, recorded):
    client = own_pool(1)
    (first,) = client.nthreads()

    def job():
        kept = client.submit(abs, -1)
        wait(kept)
        client.cluster.scale(2)
        client.wait_for_workers(2)
        client.retire_workers([first])
        assert client.submit(str, kept).result() == "1"

    trace = recorded(client, job)
    assert trace.complete and trace.tasks.worker.tolist() == [0, 1]
    assert trace.workers[0].left >= trace.workers[1].joined > 0


WITHOUT_THE_PACKAGE = """
import asyncio, sys
sys.modules["dasklimits"] = None
from distributed import Scheduler, Worker
async def serve():
    async with Scheduler(host="127.0.0.1", dashboard_address="127.0.0.1:0", dashboard=False) as s:
        async with Worker(s.address, host="127.0.0.1", nthreads=1):
            print(s.address, flush=True)
            await s.finished()
asyncio.run(serve())
"""


def test_a_scheduler_without_the_package_that_dies_leaves_what_it_had_sent(tmp_path, until):
    args = [sys.executable, "-c", WITHOUT_THE_PACKAGE]
    with subprocess.Popen(args, stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            client = Client(scheduler.stdout.readline().strip(), timeout=1)
            with record(tmp_path / "t", client=client) as recording:
                assert client.gather(client.map(abs, range(5))) == [0, 1, 2, 3, 4]
                until(
                    lambda: recording._link.header["arrived"] > recording._link.header["unfinished"]
                )
                scheduler.kill()
                scheduler.wait()
            client.close()
        finally:
            scheduler.kill()
    trace = load(tmp_path / "t")
    assert len(trace.tasks) == 5 and (trace.tasks.cpu >= 0).all()
    assert "scheduler was lost" in trace.problems[0]


def test_a_killed_client_frees_its_recording(pool, until):
    code = f"""if True:
        import time, distributed, dasklimits
        with distributed.Client({pool.scheduler_address!r}) as client, dasklimits.record():
            client.submit(abs, 1).result()
            print(flush=True)
            time.sleep(100)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        plugin = pool.scheduler.plugins.get(ship.NAME)
        process.kill()
    until(lambda: ship.NAME not in pool.scheduler.plugins)
    assert not plugin.logs and ship.NAME not in pool.scheduler.worker_plugins


def test_two_clients_record_beside_a_third(pool, client):
    with (
        Client(pool.scheduler_address) as second,
        Client(pool.scheduler_address) as third,
        record(client=client) as one,
        record(client=second) as two,
    ):
        jobs = {c: c.map(time.sleep, [0.03] * n, pure=False) for c, n in ((client, 2), (second, 3))}
        jobs[third] = third.map(time.sleep, [0.03] * 4, pure=False)
        for owner, futures in jobs.items():
            owner.gather(futures)
    for recording, owner, others in ((one, client, 7), (two, second, 6)):
        assert set(recording.trace.tasks.key) == {future.key for future in jobs[owner]}
        assert recording.trace.complete and recording.trace.other_work_s >= 0.029 * others


def test_recordings_nest_repeat_and_may_be_empty(client, recorded):
    with record() as outer:
        first = client.submit(abs, -1, key="first")
        wait(first)
        with record() as inner:
            client.submit(abs, first, key="second").result()
        empty = recorded(client, lambda: None)
    assert outer.trace.tasks.outcome.tolist() == [Outcome.DONE, Outcome.DONE]
    assert inner.trace.tasks.outcome.tolist() == [Outcome.DATA, Outcome.DONE]
    assert empty.complete and (len(empty.tasks), len(empty.submissions)) == (0, 1)


def test_two_versions_of_the_recorder_share_a_pool_and_leave_in_any_order(own_pool, monkeypatch):
    client = own_pool(1)

    def locked():
        with Lock("shared"):
            time.sleep(0.05)

    first = record().__enter__()
    with monkeypatch.context() as other:
        other.setattr(ship, "NAME", "dasklimits_other")
        other.setattr(ship, "PROBE", ship.shipped("probe.Probe()"))
        second = record().__enter__()
    client.submit(locked, pure=False).result()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    with record() as third:
        client.submit(locked, pure=False).result()
    for tasks in (first.trace.tasks, second.trace.tasks, third.trace.tasks):
        assert len(tasks) == 1 and tasks.cpu[0] >= 0
        assert 0.05 <= tasks.lock_held[0] <= tasks.duration[0]


def test_unfinished_and_borrowed_tasks_are_named(client, recorded):
    gate, held = Event(), []
    trace = recorded(client, lambda: held.append(client.submit(Event.wait, gate)))
    assert trace.problems == ("The recording ended with 1 of its tasks unfinished.",)

    def job():
        after = client.submit(str, held[0])
        time.sleep(0.1)
        gate.set()
        after.result()

    assert "already running" in recorded(client, job).notes[0]


def test_tasks_that_outlast_the_block_do_not_lengthen_it(client):
    began = time.perf_counter()
    with record(client=client) as recording:
        futures = client.map(time.sleep, [0.02] * 500, pure=False)
        futures[0].result()
        inside = time.perf_counter() - began
    client.cancel(futures)
    trace = recording.trace
    assert trace.wall_s < inside + 0.05
    unfinished = 500 - len(trace.tasks)
    assert trace.problems == (f"The recording ended with {unfinished} of its tasks unfinished.",)


@pytest.mark.parametrize("probed", [True, False])
def test_a_workers_clock_is_30_s_off(own_pool, recorded, monkeypatch, probed):
    import distributed.worker

    client = own_pool(1)
    monkeypatch.setattr(distributed.worker, "time", lambda: time.time() + 30)
    if probed:
        ahead = {**vars(time), "perf_counter": lambda: time.perf_counter() + 30}
        for module in ("threads", "sampler"):
            monkeypatch.setattr(remote(module), "time", SimpleNamespace(**ahead))
    else:
        monkeypatch.setattr(remote("probe").Probe, "begin", lambda *_: 1 / 0)
    trace = recorded(client, lambda: wait(client.map(time.sleep, [0.05] * 4, pure=False)))
    tasks = trace.tasks
    assert trace.complete and trace.wall_s < 20 and (tasks.duration >= 0.049).all()
    assert not probed or (np.diff(tasks.start) >= 0.049).all()
    assert any("probe missed 4 of 4" in note for note in trace.notes) != probed


@pytest.mark.parametrize("hook", ["receive", "regroup", "assign", "finish", "submitted"])
def test_a_hook_that_raises_marks_the_trace(client, recorded, monkeypatch, hook):
    monkeypatch.setattr(remote("log").Log, hook, lambda *_: 1 / 0)
    results = []
    trace = recorded(client, lambda: results.append(client.submit(abs, -3, pure=False).result()))
    assert results == [3] and "failed with ZeroDivisionError" in trace.problems[0]


def test_the_sampler_ends_quietly_with_the_workers_loop(monkeypatch, until):
    def gone():
        raise OSError(errno.EINVAL, "no such clock")

    raised, before = [], set(threading.enumerate())
    monkeypatch.setattr(threading, "excepthook", raised.append)
    sampler = remote("sampler").Sampler(gone, True, remote("holds").Holds(None))
    started = [t for t in set(threading.enumerate()) - before if t.name == "dasklimits-sampler"]
    sampler.wake()
    until(lambda: not started[0].is_alive())
    assert not raised


def test_a_moved_internal_is_named_at_attach_time(client, pool, monkeypatch):
    monkeypatch.delattr(pool.scheduler, "WORKER_SATURATION")
    with pytest.raises(LimitsError, match=r"Scheduler\.WORKER_SATURATION.*2025\.1"), record():
        pytest.fail("the job must not start")
    assert ship.NAME not in pool.scheduler.plugins


def test_a_scheduler_that_runs_no_functions_is_named(client, pool, monkeypatch):
    monkeypatch.setattr(pool.scheduler, "blocked_handlers", ["run_function"])
    uncache(pool.scheduler, "run_function")
    with pytest.raises(LimitsError, match="Cannot attach"), record():
        pytest.fail("the job must not start")


def test_a_recording_stops_at_its_limit(client, recorded, monkeypatch):
    monkeypatch.setitem(limits.ROWS, "tasks", 20)
    trace = recorded(client, lambda: client.gather(client.map(abs, range(50), pure=False)))
    assert len(trace.tasks) <= 20 and "limit of 20 tasks" in trace.problems[0]


def test_an_unwritable_folder_is_found_before_the_job(client, tmp_path):
    with pytest.raises(LimitsError, match="Cannot write"), record(tmp_path / "no" / "t"):
        pytest.fail("the job must not start")


def test_a_full_disk_keeps_the_result_and_the_old_file(client, tmp_path, monkeypatch):
    def fill(trace, file):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(dasklimits.trace.file, "_write", fill)
    Path(tmp_path / "t").write_text("old")
    with pytest.warns(UserWarning, match="No space left"), record(tmp_path / "t") as recording:
        result = client.submit(abs, -1).result()
    assert result == 1 and len(recording.trace.tasks) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
