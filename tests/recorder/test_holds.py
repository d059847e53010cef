"""Which of Python's own locks a stack of calls is found to hold."""

import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from dasklimits.recorder.remote.holds import Holds

LOCK, OTHER = threading.Lock(), threading.RLock()
THREE = threading.Semaphore(3)
UPLOADER = ThreadPoolExecutor(2)
CONNECTIONS = queue.Queue()
CONNECTIONS.queue.extend(range(4))
WORKER = SimpleNamespace(lock=threading.Lock())


def get_worker():
    return WORKER


class Model:
    def __init__(self):
        self._lock = threading.Lock()

    @property
    def lock(self):
        self.asked = getattr(self, "asked", 0) + 1
        return self._lock

    def run(self, look):
        return self.step(look)

    def step(self, look):
        with self._lock:
            return look()


MODEL = Model()


def a_thread():
    return SimpleNamespace(extras={}, holds={}, inspections=0)


def look():
    """The leases of each lock that its callers hold."""
    holds, thread = Holds(WORKER), a_thread()
    holds.sample([(thread, sys._getframe(1))])
    return sorted(-leases for _, leases in holds.shares(thread, "step"))


def test_only_the_body_of_a_with_holds_its_lock():
    before = look()
    with LOCK:
        try:
            raise KeyError
        except KeyError:
            handling = look()
        with OTHER, THREE:
            nested = look()
    assert (before, handling, nested, look()) == ([], [1], [1, 1, 3], [])


def test_from_acquire_to_release():
    before = look()
    LOCK.acquire(timeout=5)
    try:
        inside = look()
    finally:
        LOCK.release()
    assert (before, inside, look()) == ([], [1], [])


def test_a_queue_of_connections_has_a_lease_for_each():
    connection = CONNECTIONS.get()
    inside = look()
    CONNECTIONS.put(connection)
    assert (inside, look()) == ([4], [])


def test_a_lock_of_a_global_object_is_found_through_its_methods():
    seen = MODEL.run(look)
    assert seen == [1]


def test_a_lock_that_may_be_the_tasks_own_does_not_count():
    lock = threading.Lock()
    with lock:
        assert look() == []
    seen = Model().run(look)
    assert seen == []


def test_a_lock_is_found_through_an_import_or_the_worker():
    from tests.recorder.test_holds import LOCK as imported_lock

    worker = get_worker()
    with imported_lock, worker.lock:
        assert look() == [1, 1]


def test_no_property_is_run():
    with MODEL.lock:
        assert look() == [] and MODEL.asked == 1


def test_a_wait_for_a_modules_executor_holds_one_of_its_threads():
    holds, thread, frame = Holds(WORKER), a_thread(), sys._getframe()
    UPLOADER.submit(holds.sample, [(thread, frame)]).result()
    holds.sample([(thread, frame)])
    ((identity, share),) = holds.shares(thread, "step").items()
    assert (identity[1], share) == (-2, (0.5, 0.0))


def test_tasks_at_one_lock_share_it_and_wait_for_the_rest():
    holds, threads = Holds(WORKER), [a_thread() for _ in range(4)]
    with LOCK:
        holds.sample([(thread, sys._getframe()) for thread in threads])
    assert [list(holds.shares(t, "step").values()) for t in threads] == [[(0.25, 0.75)]] * 4


@pytest.mark.parametrize(("sampled", "inherits"), [(1, False), (3, True)])
def test_an_unsampled_task_is_like_the_last_once_its_step_has_settled(sampled, inherits):
    holds, thread = Holds(WORKER), a_thread()
    for _ in range(sampled):
        with LOCK:
            holds.sample([(thread, sys._getframe())])
        holds.shares(thread, "step")
    assert bool(holds.shares(thread, "step")) == inherits and not holds.shares(thread, "other")
