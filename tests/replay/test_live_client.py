"""What the replay makes of a live client: its waits, its threads and its own time."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Future, WorkerPlugin, as_completed, wait

from dasklimits import record
from dasklimits.replay import Pool, simulate
from tests.replay.live import recorded, sleeper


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

    job, _ = recorded(client, job)
    publish = job.nodes.step == job.steps.name.index("publish")
    assert job.nodes.awaited_by[publish].min() > job.nodes.submission.max() - 4
    assert not job.client.apart.any()


def test_threads_that_share_out_the_results_all_count(client):
    def job():
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(Future.result, client.map(time.sleep, [0.05] * 8, pure=False)))

    assert (recorded(client, job)[0].nodes.awaited_by >= 0).all()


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


def test_as_completed_fetches_results_while_the_client_goes_on(client):
    def job():
        futures = client.map(sleeper("part"), [0.03] * 60, pure=False)
        list(as_completed(futures, with_results=True))

    job, trace = recorded(client, job)
    fetched_s = trace.submissions.prefetching[-1]
    assert fetched_s > 0 == trace.submissions.fetching[-1]
    assert (
        job.client.prefetches[-1]
        and job.client.busy_s.sum() < trace.submissions.busy.sum() + fetched_s / 2
    )


@pytest.mark.parametrize("broadcast", [False, True])
def test_the_copying_of_a_broadcast_is_told_from_its_upload(client, broadcast):
    def job():
        client.submit(len, client.scatter(bytes(10**6), broadcast=broadcast, hash=False)).result()

    graphs = recorded(client, job)[1].submissions
    assert (0 < graphs.broadcasting[0] < graphs.busy[0]) == broadcast
    assert graphs.broadcasting[1] == 0


def test_one_loop_over_as_completed_takes_no_result_of_another(client):
    def job():
        for _ in as_completed(client.map(sleeper("outer"), [0.01] * 6, pure=False)):
            list(as_completed(client.map(sleeper("inner"), [0.05] * 2, pure=False)))

    assert simulate(recorded(client, job)[0], Pool(32)).wall_s > 6 * 0.05


def test_loops_that_end_early_choose_among_the_same_results(client):
    def job():
        pending = set(client.map(sleeper("part"), [0.02] * 6, pure=False))
        while len(pending) > 1:
            pending.remove(next(as_completed(pending)))
        wait(pending)

    assert not recorded(client, job)[0].nodes.among.any()
