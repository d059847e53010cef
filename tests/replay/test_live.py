"""The replay against a live pool: the rules that it copies, and jobs recorded there."""

import asyncio
import dataclasses
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from distributed import Future, Lock, WorkerPlugin, as_completed, wait, worker_client
from distributed.stealing import LATENCY, WorkStealing, fast_tasks

from dasklimits import record
from dasklimits.replay import Pool, build_job, layout, overheads, simulate
from dasklimits.replay.engine import stealing
from dasklimits.replay.engine.client import FROM_CLIENT_S


def recorded(client, job):
    with record(client=client) as recording:
        job()
    return build_job([recording.trace]), recording.trace


def sleeper(name):
    def sleep(seconds, *inputs):
        time.sleep(seconds)

    sleep.__name__ = name
    return sleep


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


def test_a_loop_of_computes_stays_in_order_on_any_pool(client):
    def job():
        for _ in range(3):
            client.gather(client.map(sleeper("turn"), [0.01] * 4, pure=False))

    job, _ = recorded(client, job)
    run, submission = simulate(job, Pool(32)), job.nodes.submission
    for turn in (1, 2):
        assert run.start[submission == turn].min() > run.stop[submission == turn - 1].max()


def test_submissions_that_waited_for_nothing_wait_for_nothing(client):
    def job():
        futures = []
        for _ in range(6):
            futures.append(client.submit(sleeper("paced"), 0.001, pure=False))
            time.sleep(0.03)
        wait(futures)

    job, _ = recorded(client, job)
    assert job.awaited.tolist() == [0] * 6 + [6]
    assert (job.client.busy_s[1:] > 0.025).all()


def test_fetching_results_one_by_one_takes_as_long_on_any_pool(client):
    futures = client.map(abs, range(100), pure=False)
    wait(futures)

    def job():
        client.submit(abs, 0, pure=False).result()
        for future in futures:
            future.result()

    job, trace = recorded(client, job)
    assert job.client.busy_s[-1] > 0.5 * (trace.wall_s - trace.tasks.reported.max())


@pytest.mark.parametrize("function", [time.sleep, asyncio.sleep])
def test_only_a_plain_function_that_the_client_runs_holds_up_tasks(client, function):
    def job():
        futures = client.map(abs, range(4), pure=False)
        client.run(function, 0.5)
        wait(futures)

    job, _ = recorded(client, job)
    assert (simulate(job, Pool(4)).start.min() > 0.45) == (function is time.sleep)


def test_a_plugins_setup_holds_up_tasks(client):
    class Connect(WorkerPlugin):
        def setup(self, worker):
            time.sleep(0.2)

    def job():
        future = client.submit(abs, 1, pure=False)
        client.register_plugin(Connect(), name="connect")
        wait(future)

    job, _ = recorded(client, job)
    client.unregister_worker_plugin("connect")
    assert simulate(job, Pool(4)).start.min() > 0.19


def save_in_a_thread(futures):
    writer = threading.Thread(target=lambda: [time.sleep(0.03) for _ in as_completed(futures)])
    writer.start()
    return writer.join


def save_in_callbacks(futures):
    saved = threading.Semaphore(0)
    for future in futures:
        future.add_done_callback(lambda _: (time.sleep(0.03), saved.release()))
    return lambda: [saved.acquire() for _ in futures]


@pytest.mark.parametrize("waits_too", [False, True])
@pytest.mark.parametrize("save", [save_in_a_thread, save_in_callbacks])
def test_a_thread_that_handles_the_results_takes_as_long_on_any_pool(client, save, waits_too):
    def job():
        futures = client.map(time.sleep, [0.1] * 16, pure=False)
        join = save(futures)
        if waits_too:
            wait(futures)
        join()

    assert simulate(recorded(client, job)[0], Pool(16)).wall_s > 16 * 0.03


def test_a_callback_that_submits_waits_for_no_earlier_follow_up(client):
    def job():
        follow_ups, sent = [], threading.Semaphore(0)

        def follow(future):
            follow_ups.append(client.submit(sleeper("publish"), 0.1, future, pure=False))
            sent.release()

        firsts = client.map(sleeper("make"), [0.05] * 32, pure=False)
        for future in firsts:
            future.add_done_callback(follow)
        assert all(sent.acquire() for _ in firsts)
        wait(follow_ups)

    job, trace = recorded(client, job)
    publish = job.nodes.step == job.steps.name.index("publish")
    assert job.nodes.awaited_by[publish].min() > job.nodes.submission.max() - 4
    assert any("threads sent graphs" in note for note in trace.notes)


@pytest.mark.parametrize("copies", [1, 12])
def test_copies_that_never_started_are_named_over_several_rounds(client, copies):
    def job():
        for _ in range(4):
            futures = client.map(sleeper(f"race{'r' * copies}"), [0.3] * copies, pure=False)
            time.sleep(0.15)
            client.cancel(futures)
            wait(client.map(time.sleep, [0.2] * 4, pure=False))

    job, _ = recorded(client, job)
    assert any("before they started" in line for line in job.uncovered) == (copies > 1)


def test_threads_that_share_out_the_results_all_count(client):
    def job():
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(Future.result, client.map(time.sleep, [0.05] * 8, pure=False)))

    assert (recorded(client, job)[0].nodes.awaited_by >= 0).all()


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


def test_a_function_that_the_client_runs_may_take_any_keyword(client):
    with record(client=client):
        answers = client.run(lambda client: client, client=7)
    assert set(answers.values()) == {7}


def test_batches_of_one_are_named_as_unclear(client):
    def job():
        running = as_completed([client.submit(abs, 0, pure=False)])
        for turn, _ in enumerate(running.batches()):
            if turn < 12:
                running.add(client.submit(abs, 0, pure=False))

    assert any("in batches" in note for note in recorded(client, job)[1].notes)


def test_the_recorder_pairs_results_to_learn_what_a_batch_costs(client):
    sizes = []

    def job():
        one = {"workers": list(client.nthreads())[:1], "pure": False}
        for batch in as_completed(client.map(sleeper("row"), [0.06] * 24, **one)).batches():
            sizes.append(len(batch))
            time.sleep(0.025)

    job, trace = recorded(client, job)
    assert sum(sizes) == 24 and sum(size > 1 for size in sizes) >= 3 and not trace.notes
    assert job.client.batch_s.max() > 0.0125


def test_pairing_results_hides_no_failure(client):
    def sixth_fails(number):
        time.sleep(0.15)
        return 1 / (number - 5)

    one = {"workers": list(client.nthreads())[:1], "pure": False}
    with pytest.raises(ZeroDivisionError), record(client=client):
        futures = [client.submit(sixth_fails, i, priority=-i, **one) for i in range(14)]
        list(as_completed(futures, with_results=True).batches())
    client.cancel(futures)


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


def test_the_clients_cpu_time_is_told_from_its_sleep(client):
    def job():
        future = client.submit(abs, 0, pure=False)
        until = time.thread_time() + 0.1
        while time.thread_time() < until:
            pass
        time.sleep(0.3)
        future.result()

    _, trace = recorded(client, job)
    assert 0.1 <= trace.submissions.cpu[-1] < 0.3 < trace.submissions.busy[-1]
    assert (trace.client_host, trace.client_has_scheduler) == (0, True)


def test_an_as_completed_loop_keeps_its_window(client):
    def job():
        running = as_completed(client.map(sleeper("trial"), [0.05] * 2, pure=False))
        for count, _ in enumerate(running):
            if count < 8:
                running.add(client.submit(sleeper("trial"), 0.05, pure=False))

    assert simulate(recorded(client, job)[0], Pool(32)).wall_s > 5 * 0.05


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


def test_a_wait_is_for_the_results_that_it_names(client):
    def job():
        behind = client.map(sleeper("behind"), [0.01] * 3, pure=False)
        client.submit(sleeper("first"), 0.2, pure=False).result()
        client.submit(sleeper("second"), 0.01, pure=False).result()
        wait(behind)

    job, _ = recorded(client, job)
    waited_for = dict(
        zip(np.array(job.steps.name)[job.nodes.step], job.nodes.awaited_by, strict=True)
    )
    assert waited_for["first"] == 2 < waited_for["second"] <= waited_for["behind"]
    assert not job.nodes.any_order.any()


def test_the_clients_work_on_each_result_starts_with_the_first(client):
    def job():
        for _ in as_completed(client.map(sleeper("item"), [0.2] * 8, pure=False)):
            time.sleep(0.03)

    job, _ = recorded(client, job)
    assert simulate(job, Pool(8)).wall_s > 0.2 + 8 * 0.03


def test_the_clients_work_before_a_wait_overlaps_the_tasks(client):
    def job():
        futures = client.map(sleeper("item"), [0.1] * 4, pure=False)
        time.sleep(1)
        wait(futures)

    job, trace = recorded(client, job)
    assert simulate(job, Pool(1)).wall_s < trace.wall_s + 0.15


def test_results_that_the_client_pairs_as_they_come_are_passed_on(client):
    def job():
        done = as_completed(client.map(sleeper("leaf"), [0.02] * 8, pure=False))
        while done.count() > 1:
            first = next(done)
            time.sleep(0.005)
            done.add(client.submit(sleeper("merge"), 0.01, first, next(done)))
        next(done).result()

    assert recorded(client, job)[0].passed_on.tolist() == [True] * 14


def test_later_stages_of_a_loop_do_not_hold_up_its_first(client):
    def job():
        one = {"workers": list(client.nthreads())[:1], "pure": False}
        left = {client.submit(sleeper("get"), 0.02, **one): ["parse", "store"] for _ in range(8)}
        running = as_completed(left)
        for future in running:
            if steps := left.pop(future):
                # A high priority makes the stages interleave, as they do on any small pool.
                following = client.submit(sleeper(steps[0]), 0.02, future, priority=9, **one)
                left[following] = steps[1:]
                running.add(following)

    job, _ = recorded(client, job)
    order = [job.steps.name[step] for step in job.nodes.step[job.nodes.submission.argsort()]]
    assert order == ["get"] * 8 + ["parse"] * 8 + ["store"] * 8


def test_the_waits_of_a_recursive_task_are_no_warm_up(client):
    def divide(depth):
        time.sleep(0.02)
        if depth:
            with worker_client() as inner:
                inner.gather(inner.map(divide, [depth - 1] * 2, pure=False))

    job, trace = recorded(client, lambda: client.submit(divide, 4, pure=False).result())
    assert trace.launching.sum() == 15
    assert job.steps.warm_idle_s.max() < 0.1 and not job.leases
