"""What the worker probe measures of tasks and their results."""

import gc
import mmap
import subprocess
import sys
import threading
import time
import uuid
import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from dask.sizeof import sizeof
from distributed import Lock, protocol, wait

from dasklimits.recorder.remote import sending
from dasklimits.recorder.remote.sending import describe_result


def test_the_probe_tells_python_from_numpy_from_sleep_and_sees_other_threads(
    client, recorded, rows
):
    def for_a_while(step):
        until = time.thread_time() + 0.25
        while time.thread_time() < until:
            step()

    def python():
        for_a_while(lambda: sum(range(1000)))

    def numpy(values):
        for_a_while(lambda: np.sin(values))

    def native(values):
        helper = threading.Thread(target=numpy, args=(values,))
        helper.start()
        helper.join()

    def job():
        values = client.submit(np.ones, 10**6)
        wait([client.submit(python), client.submit(time.sleep, 0.25, pure=False)])
        wait(client.submit(numpy, values))
        wait(client.submit(native, values))

    trace = recorded(client, job)
    tasks = trace.tasks
    order = [rows(trace, name)[0] for name in ("python", "numpy", "sleep", "native")]
    assert (tasks.gil_held[order] / tasks.gil_samples[order] > 0.5).tolist() == [1, 0, 0, 0]
    assert (tasks.cpu[order] > 0.2).tolist() == [1, 1, 0, 0]
    assert (tasks.native_cpu[order] > 0.1).tolist() == [0, 0, 0, 1]
    assert (tasks.core_wait >= 0).all()


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(1000))


@pytest.mark.parametrize("seconds", [0.003, 0.015])
def test_python_holds_the_gil_however_short_its_tasks(client, recorded, seconds):
    trace = recorded(
        client, lambda: wait(client.map(spin, [seconds] * round(1.5 / seconds), pure=False))
    )
    assert trace.tasks.gil_held.sum() > 0.6 * trace.tasks.gil_samples.sum() > 0


def test_the_probe_sees_native_code_ask_for_the_gil(own_pool, recorded):
    def churn():
        values, until = np.ones(3000), time.thread_time() + 0.3
        while time.thread_time() < until:
            np.sin(values)

    client = own_pool(1)
    tries = (recorded(client, lambda: wait(client.submit(churn, pure=False))) for _ in range(30))
    assert any(trace.tasks.gil_asked.sum() > 0 for trace in tries)


def test_the_probe_sees_scratch_memory_and_the_watch_sees_a_fetch(client, recorded):
    def borrow():
        values = np.ones(100_000_000, np.uint8)
        time.sleep(0.3)
        return values[0]

    trace = recorded(client, lambda: client.submit(borrow).result())
    assert trace.tasks.scratch[0] == pytest.approx(1e8, rel=0.3)
    assert 0 < trace.submissions.fetching[-1] <= trace.submissions.busy[-1]


def test_locks(client, recorded):
    def locked(_):
        with Lock("shared"):
            time.sleep(0.05)

    trace = recorded(client, lambda: wait(client.map(locked, range(3))))
    assert [lock.leases for lock in trace.locks] == [1] and not trace.tasks.lock.any()
    assert (trace.tasks.lock_held >= 0.05).all() and (trace.tasks.lock_wait > 0).all()


def test_sampling_keeps_nothing_of_a_task_alive(client, recorded):
    def sampled():
        held = np.ones(10)
        time.sleep(0.15)
        return weakref.ref(held)

    def frees_at_once():
        gc.disable()
        try:
            return sampled()() is None
        finally:
            gc.enable()

    freed = []
    trace = recorded(client, lambda: freed.append(client.submit(frees_at_once).result()))
    assert freed == [True] and np.isfinite(trace.tasks.site).all()


def test_a_program_that_a_task_runs_counts_as_its_cpu(client, recorded):
    code = "import time\nwhile time.process_time() < 0.2: pass"
    trace = recorded(
        client, lambda: client.submit(subprocess.call, [sys.executable, "-c", code]).result()
    )
    assert trace.tasks.native_cpu[0] > 0.19 > trace.tasks.cpu[0]


def test_every_task_in_a_long_row_of_trivial_ones_has_its_measurements(client, recorded):
    def job():
        one = list(client.nthreads())[:1]
        wait(client.map(abs, range(600), workers=one, pure=False))

    trace = recorded(client, job)
    tasks = trace.tasks
    assert not trace.notes
    assert np.isfinite([tasks.cpu, tasks.core_wait, tasks.worker_cpu, tasks.gil_samples]).all()
    assert np.median(tasks.start[1:] - (tasks.start + tasks.duration)[:-1]) > 0


@pytest.mark.parametrize(
    "result",
    [kind(range(50)) for kind in (list, tuple, set, frozenset, Counter)]
    + [dict.fromkeys(range(50)), np.arange(50), "x" * 50],
    ids=lambda result: type(result).__name__,
)
def test_items_count_where_dask_serialises_them_one_by_one(result):
    frames = protocol.dumps({"data": protocol.to_serialize(result)})
    assert described(result).get("items") == (50 if len(frames) > 50 else None)


def described(result):
    noted = {}
    describe_result({"result": result, "nbytes": sizeof(result)}, noted)
    return noted


class Model:
    def __init__(self, weights):
        self.weights = weights


class Reloading(Model):
    def __getstate__(self):
        return {}


def test_an_object_that_dask_cannot_weigh_is_weighed_by_its_attributes():
    weights = np.ones(1_000_000)
    assert described(Model(Model(weights)))["opaque"] == weights.nbytes
    assert not described(Reloading(weights)) and not described(Model(1))


def test_each_result_of_one_fetch_has_its_own_cost_and_size(client, recorded, rows):
    first, second = sorted(client.nthreads())[:2]

    def listed():
        return list(range(5000))

    def wrapped():
        return SimpleNamespace(values=np.ones(1_000_000))

    def job():
        parts = [client.submit(make, workers=[first]) for make in (listed, wrapped)]
        wait(parts)
        client.submit(len, parts, workers=[second]).result()

    trace = recorded(client, job)
    tasks = trace.tasks
    (long,), (hidden,), (last,) = (rows(trace, name) for name in ("listed", "wrapped", "len"))
    assert tasks.items[[long, hidden, last]].tolist() == [5000, 0, 0]
    assert tasks.nbytes[hidden] < 1000 and tasks.wire_bytes[hidden] == pytest.approx(8e6, rel=0.01)
    assert tasks.packing[long] > 100 * tasks.packing[hidden]
    assert all(worker.item_s > 0 for worker in trace.workers)


def test_one_slow_reading_does_not_set_the_time_for_an_item(monkeypatch):
    timer = sending.ItemTimer()
    with monkeypatch.context() as slowed:
        slowed.setattr(sending, "dumps", lambda message: time.sleep(0.1))
        slow_s = timer.read()
    time.sleep(0.11)
    assert timer.due(5000) and not timer.due(20)
    assert timer.read() < slow_s


@pytest.mark.parametrize("chance", ["collection", "import"])
def test_what_befalls_one_send_is_not_the_cost_of_its_result(client, recorded, chance):
    first, second = sorted(client.nthreads())[:2]

    class Unlucky:
        def __reduce__(self):
            if chance == "collection":
                gc.collect()
            else:
                sum(range(1_000_000))
                sys.modules[f"imported_{uuid.uuid4().hex}"] = sys
            return int, ()

    def job():
        made = client.submit(Unlucky, workers=[first], pure=False)
        client.submit(str, made, workers=[second]).result()

    tasks = recorded(client, job).tasks
    assert len(tasks) == 2 and not (tasks.packing > tasks.transfer.sum() / 2).any()


def test_a_result_that_cannot_be_sent_fails_as_it_would_have(client, recorded):
    with pytest.raises(TypeError, match="Could not serialize"):
        recorded(client, lambda: client.submit(lambda: [threading.Lock()] * 20).result())


@pytest.mark.parametrize("kept", [False, True])
def test_memory_that_is_faulted_in_again_and_again_is_named(client, recorded, kept):
    def touch():
        held = []
        for _ in range(200):
            held = held if kept else []
            held.append(mmap.mmap(-1, 2**19))
            np.frombuffer(held[-1], np.uint8)[:: mmap.PAGESIZE] = 1

    trace = recorded(client, lambda: wait(client.submit(touch, pure=False)))
    assert any("page faults" in note for note in trace.notes) != kept
