"""What record() sees of jobs that go well."""

import asyncio
import operator
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from distributed import Client, Future, Lock, as_completed, get_task_stream, wait, worker_client
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dasklimits import LimitsError, record
from dasklimits.trace.model import Outcome


def inputs(trace, row):
    tasks = trace.tasks
    return tasks.inputs[tasks.input_start[row] : tasks.input_start[row + 1]].tolist()


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sets(st.integers(0, 99), max_size=3), min_size=1, max_size=25))
def test_the_trace_is_the_graph(client, recorded, picks):
    name = uuid.uuid4().hex
    needs = {(f"node-{name}", i): {p % i for p in pick if i} for i, pick in enumerate(picks)}
    graph = {key: (len, [(key[0], i) for i in sources]) for key, sources in needs.items()}
    trace = recorded(client, lambda: client.get(graph, list(graph)))
    keys, tasks = trace.tasks.key, trace.tasks
    assert trace.complete
    assert {keys[row]: set(keys[inputs(trace, row)]) for row in range(len(keys))} == {
        str(key): {str((key[0], i)) for i in sources} for key, sources in needs.items()
    }
    users = np.repeat(np.arange(len(keys)), np.diff(tasks.input_start))
    assert (tasks.reported[tasks.inputs] <= tasks.assigned[users]).all()
    assert (tasks.group_size == len(picks)).all() and tasks.wanted.all()


def test_the_graph_is_as_it_would_have_been_and_nothing_stays_behind(client, pool, recorded):
    def state():
        scheduler = pool.scheduler
        held = (scheduler.plugins, scheduler.worker_plugins, scheduler.stream_handlers)
        on_workers = client.run(lambda dask_worker: list(dask_worker.plugins))
        return [*map(dict, held), set(scheduler.handlers), on_workers, dict(vars(Future))]

    def job():
        assert (da.ones(60, chunks=10) + 1).sum().compute() == 120

    with get_task_stream(client) as plain:
        job()
    before = state()
    trace = recorded(client, job)
    assert len(trace.tasks) == len(plain.data) and state() == before
    assert np.isfinite(trace.tasks.released[~trace.tasks.wanted]).all()
    assert trace.dask_version == dask.__version__ and trace.settings.saturation == 1.1
    assert [(w.threads, w.host) for w in trace.workers] == [(1, 0)] * 4 and not trace.notes


def test_a_handler_that_was_called_before_is_followed_and_let_go(client, pool, recorded):
    def job():
        table = client.submit(abs, 1, pure=False)
        client.replicate([table], n=2)

    job()
    assert recorded(client, job).tasks.replicas.tolist() == [2]
    cached = getattr(pool.scheduler, "_get_handler_cache", {})
    assert all(pool.scheduler.handlers.get(op) == found[0] for op, found in cached.items())


def test_scattered_and_earlier_results_are_data(client, recorded, rows):
    earlier = client.submit(bytes, 1000)
    wait(earlier)

    def job():
        everywhere = client.scatter(b"x" * 500, broadcast=True)
        assert client.submit(operator.add, earlier, everywhere).result()

    trace = recorded(client, job)
    assert trace.tasks.outcome.tolist() == [Outcome.DATA, Outcome.DATA, Outcome.DONE]
    assert sorted(inputs(trace, 2)) == [0, 1] and trace.tasks.submission.tolist() == [-1, -1, 0]
    placed = dict(zip(trace.tasks.nbytes[:2] >= 1000, trace.tasks.worker[:2], strict=True))
    assert placed[True] >= 0 and placed[False] == -1


def test_a_key_computed_again_is_a_repeat(client, pool, recorded, until):
    def job():
        for _ in range(3):
            client.submit(abs, 1, key="again").result()
            until(lambda: "again" not in pool.scheduler.tasks)

    tasks = recorded(client, job).tasks
    assert tasks.repeat.tolist() == tasks.submission.tolist() == [0, 1, 2]
    assert not len(tasks.inputs)


def test_transfers_restrictions_and_priorities(client, recorded):
    first, second = sorted(client.nthreads())[:2]

    def job():
        block = client.submit(bytes, 10**6, workers=[first], priority=7)
        client.submit(len, block, workers=[second]).result()

    trace = recorded(client, job)
    tasks, transfers = trace.tasks, trace.transfers
    assert [trace.restrictions[r].workers for r in tasks.restriction] == [
        (w,) for w in tasks.worker
    ]
    assert [*transfers.source, *transfers.target] == tasks.worker.tolist()
    assert transfers.nbytes[0] == tasks.nbytes[0] >= 10**6
    assert tasks.transfer[1] > 0 and tasks.user_priority.tolist() == [7, 0]


def test_resources(own_pool, recorded):
    client = own_pool(1, resources={"GPU": 2})
    trace = recorded(client, lambda: client.submit(abs, 1, resources={"GPU": 1}).result())
    assert trace.workers[0].resources == {"GPU": 2}
    assert (trace.restrictions[0].workers, trace.restrictions[0].resources) == (None, {"GPU": 1})
    assert np.isnan(trace.tasks.native_cpu).all() and "shared a process" in trace.notes[0]


def test_resources_that_the_job_grants(own_pool, recorded):
    async def grant(dask_worker):
        await dask_worker.set_resources(GPU=2)

    def job():
        client.run(grant)
        client.submit(abs, 1, resources={"GPU": 1}).result()

    client = own_pool(1)
    assert recorded(client, job).workers[0].resources == {"GPU": 2}


def test_a_rebalance_begins_with_a_wait(client, recorded):
    def job():
        client.rebalance([client.submit(time.sleep, 0.4, pure=False)])

    trace = recorded(client, job)
    assert trace.tasks.wait.tolist() == [0] and trace.submissions.busy[-1] < 0.4


def test_a_shuffle_has_shards_and_no_attempts_of_its_own(own_pool, recorded):
    client = own_pool(3)
    frame = dask.datasets.timeseries(end="2000-01-07", freq="1min", seed=0)
    trace = recorded(client, lambda: wait(frame.shuffle("id", shuffle_method="p2p").persist()))
    tasks = trace.tasks
    outputs = ~np.isnan(tasks.shard)
    assert np.sort(tasks.shard[outputs]) == pytest.approx(np.arange(6) / 6)
    assert len({*zip(tasks.worker[outputs], (tasks.shard[outputs] * 3) // 1, strict=True)}) == 3
    assert (tasks.shuffled > 1000).sum() == 6 and sum(s.barrier for s in trace.steps) == 1
    assert not tasks.outcome.any() and not tasks.repeat.any() and not trace.restrictions


def test_a_stolen_task_is_one_attempt_on_its_thief(own_pool, recorded):
    with dask.config.set({"distributed.scheduler.work-stealing-interval": "20ms"}):
        client = own_pool(2)
    victim = min(client.nthreads())

    def job():
        wait(
            client.map(time.sleep, [0.1] * 8, pure=False, workers=victim, allow_other_workers=True)
        )

    tasks = recorded(client, job).tasks
    assert len(tasks) == 8 and len(set(tasks.worker)) == 2 and not tasks.outcome.any()


def test_tasks_launched_by_tasks_belong_to_the_recording(own_pool, recorded, rows):
    def launch():
        with worker_client() as inner:
            return sum(inner.gather(inner.map(abs, range(3))))

    client = own_pool(1, processes=True)
    trace = recorded(client, lambda: client.submit(launch).result())
    assert trace.complete and trace.tasks.submission[rows(trace, "abs")].tolist() == [1, 1, 1]
    assert trace.submissions.parent.tolist() == [-1, *rows(trace, "launch"), -1]


def test_a_bag_and_facts(client, tmp_path):
    with record() as recording:
        recording.facts.update(rows=np.int64(10))
        assert db.range(10, 2).sum().compute() == 45
    assert recording.trace.facts == {"rows": 10} and len(recording.trace.tasks) >= 3


def test_the_trace_holds_none_of_the_users_data(client, recorded, tmp_path):
    def fail(text):
        with Lock(text):
            raise ValueError(text)

    recorded(client, lambda: wait(client.submit(fail, "secret")))
    with np.load(tmp_path / "job.trace") as members:
        assert not any(b"secret" in bytes(members[name]) for name in members)


def by_polling(future):
    while not future.done():
        time.sleep(0.005)


def by_callback(future):
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    done.wait()


@pytest.mark.parametrize(
    "await_it", [Future.result, wait, lambda f: list(as_completed([f])), by_polling, by_callback]
)
def test_a_wait_is_not_the_clients_own_time(client, recorded, await_it):
    def job():
        await_it(client.submit(time.sleep, 0.3, pure=False))
        time.sleep(0.05)
        client.submit(abs, 1, pure=False).result()

    trace = recorded(client, job)
    graphs = trace.submissions
    assert graphs.woke[0] == 0 and graphs.woke[1] >= trace.tasks.reported[0] - 0.001
    assert graphs.busy[1] < graphs.sent[1] - graphs.sent[0] - 0.2
    assert graphs.busy[1] >= 0.05
    assert (graphs.nbytes[:2] > 0).all() and graphs.sent[-1] == trace.wall_s


@pytest.mark.parametrize(
    ("await_them", "any_order"),
    [
        (lambda fs: [f.result() for f in fs], False),
        (lambda fs: fs[0].client.gather({"nested": [fs]}), False),
        (wait, False),
        (lambda fs: list(as_completed(fs, with_results=True)), True),
        (lambda fs: list(as_completed(fs).batches()), True),
        (lambda fs: [wait([f], return_when="FIRST_COMPLETED") for f in fs], True),
        (lambda fs: [by_polling(f) for f in fs], None),
    ],
)
def test_a_wait_names_its_tasks(client, recorded, await_them, any_order):
    def job():
        ignored = client.submit(abs, 1, key="ignored")
        await_them(client.map(time.sleep, [0.2] * 3, pure=False))
        assert ignored.key

    trace = recorded(client, job)
    named = trace.tasks.wait >= 0
    if any_order is None:
        assert not named.any() and not len(trace.waits)
    else:
        assert (named == (trace.tasks.key != "ignored")).all()
        assert (trace.waits.any_order == any_order).all()


def test_a_key_that_ran_again_has_a_wait_for_each_run(client, recorded, until, pool):
    def job():
        for _ in range(3):
            client.submit(abs, 1, key="again").result()
            until(lambda: "again" not in pool.scheduler.tasks)

    assert recorded(client, job).tasks.wait.tolist() == [0, 1, 2]


def test_a_client_that_never_waits_is_busy(client, recorded):
    def job():
        first = client.submit(abs, 1, pure=False)
        time.sleep(0.1)
        wait([first, client.submit(abs, 2, pure=False)])

    graphs = recorded(client, job).submissions
    assert graphs.woke[1] == 0 and graphs.busy[1] >= 0.1


def test_a_job_that_submits_from_another_thread_counts_cpu_once(client, recorded):
    def job():
        until = time.thread_time() + 0.1
        while time.thread_time() < until:
            pass
        with ThreadPoolExecutor(1) as other:
            other.submit(lambda: wait(client.submit(time.sleep, 0.2, pure=False))).result()
        time.sleep(0.1)

    graphs = recorded(client, job).submissions
    assert graphs.busy[0] >= 0.1 > graphs.busy[1] and graphs.woke[1] == pytest.approx(
        graphs.sent[1]
    )


def test_an_asynchronous_client(pool):
    async def job():
        async with Client(pool.scheduler_address, asynchronous=True) as client:
            with pytest.raises(LimitsError, match="async with"), record(client=client):
                pass
            async with record(client=client) as recording:
                await client.submit(time.sleep, 0.2, pure=False)
                await client.submit(abs, 1, pure=False)
        return recording.trace

    trace = asyncio.run(job())
    graphs = trace.submissions
    assert trace.complete and len(trace.tasks) == 2 and graphs.woke[1] == graphs.sent[1]
    assert np.isnan(graphs.cpu).all()


def test_misuse_is_explained(client, pool):
    with pytest.raises(LimitsError, match="client=client"):
        record(client)
    with record() as recording, pytest.raises(LimitsError, match="has not ended"):
        _ = recording.trace
    with pytest.raises(LimitsError, match="used once"), recording:
        pass
    client.close()
    with pytest.raises(LimitsError, match="closed"), record(client=client):
        pass
