"""Sleeping jobs whose tasks share something, or wait for one another, outside the graph."""

import fcntl
import random
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from io import StringIO
from queue import LifoQueue

from distributed import (
    Event,
    MultiLock,
    Queue,
    Variable,
    as_completed,
    fire_and_forget,
    get_client,
    progress,
    rejoin,
    secede,
    wait,
    worker_client,
)

from benchmarks.jobs.parts import by_name, frame, named, nap, slowly

MODEL_LOCK = threading.Lock()
CONNECTIONS = threading.BoundedSemaphore(2)
UPLOADER = ThreadPoolExecutor(1)
MODELS = {}
SESSIONS = LifoQueue()
SESSIONS.queue.extend(range(2))


def classify(_):
    time.sleep(0.015)
    with MODEL_LOCK:
        time.sleep(0.035)


def module_lock(client):
    client.gather(client.map(classify, range(96), pure=False))


class Reader:
    def __init__(self):
        self._lock = threading.RLock()

    def read(self, seconds):
        with self._lock:
            time.sleep(seconds)


READER = Reader()


def read_tile(seed):
    READER.read(random.Random(seed).uniform(0.02, 0.06))


def object_lock(client):
    client.gather(client.map(read_tile, range(96), pure=False))


def query(_):
    with CONNECTIONS:
        time.sleep(0.05)


def connection_pool(client):
    client.gather(client.map(query, range(96), pure=False))


def append_row(seed, path):
    time.sleep(random.Random(seed).uniform(0.02, 0.06))
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        time.sleep(0.012)


def file_lock(client):
    with tempfile.NamedTemporaryFile() as file:
        client.gather(client.map(append_row, range(96), path=file.name, pure=False))


def log_partition(part, path):
    with open(path, "a") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        slowly(part, 0.015)
        fcntl.lockf(file, fcntl.LOCK_UN)
    return slowly(part, 0.01)


def audit_log(client):
    table = frame(56, 0.04)
    with tempfile.NamedTemporaryFile() as file:
        table.map_partitions(log_partition, file.name, meta=table._meta).v.sum().compute()


def transfer(seed, name):
    time.sleep(random.Random(seed).uniform(0.02, 0.05))
    with MultiLock([f"{name}-ledger", f"{name}-{seed % 7}"]):
        time.sleep(0.01)


def several_locks(client):
    client.gather(client.map(transfer, range(80), name=uuid.uuid4().hex, pure=False))


def call_service(_):
    time.sleep(0.03)
    secede()
    time.sleep(0.3)


def secedes(client):
    client.gather(client.map(call_service, range(96), pure=False))


def call_and_parse(_):
    secede()
    time.sleep(0.25)
    rejoin()
    time.sleep(0.04)


def rejoins(client):
    client.gather(client.map(call_and_parse, range(64), pure=False))


class Weights:
    def update(self, seconds):
        time.sleep(seconds)


def train(seed, weights):
    time.sleep(random.Random(seed).uniform(0.02, 0.06))
    weights.update(0.01).result()


def parameter_server(client):
    weights = client.submit(Weights, actor=True, pure=False).result()
    client.gather(client.map(train, range(80), weights=weights, pure=False))


def consume(_, queue):
    while queue.get() is not None:
        time.sleep(0.04)


def queue_consumers(client):
    queue = Queue()
    consumers = client.map(consume, range(8), queue=queue, pure=False)
    for item in [1] * 80 + [None] * 8:
        queue.put(item)
    wait(consumers)


def after_the_signal(_, event):
    event.wait()
    time.sleep(0.04)


def signalled(client):
    event = Event()
    waiting = client.map(after_the_signal, range(64), event=event, pure=False)
    time.sleep(0.5)
    event.set()
    wait(waiting)


def progress_bar(client):
    for _ in range(2):
        futures = client.map(nap, [0.05] * 48, pure=False)
        with redirect_stdout(StringIO()):
            progress(futures, notebook=False)


def callbacks(client):
    follow_ups, done = [], threading.Semaphore(0)

    def follow(future):
        follow_ups.append(client.submit(named(nap, "publish"), 0.03, future, pure=False))
        done.release()

    firsts = client.map(nap, [0.05] * 48, pure=False)
    for future in firsts:
        future.add_done_callback(follow)
    for _ in firsts:
        done.acquire()
    wait(follow_ups)


def calibrate(_):
    with worker_client() as client:
        for _ in range(3):
            client.gather(client.map(nap, [0.04] * 8, pure=False))
            time.sleep(0.02)


def parents_in_rounds(client):
    client.gather(client.map(calibrate, range(4), pure=False))


def coordinate():
    with worker_client() as client:
        pending = as_completed(client.map(nap, [0.05] * 40, pure=False))
        saved = [client.submit(named(nap, "save"), 0.04, done, pure=False) for done in pending]
        client.gather(saved)


def driver_in_a_task(client):
    client.submit(coordinate, pure=False).result()


def finish_page(queue):
    time.sleep(0.05)
    queue.put(1)


def list_pages(_, queue):
    time.sleep(0.04)
    fire_and_forget(get_client().map(finish_page, [queue] * 8, pure=False))


def forgotten_children(client):
    queue = Queue()
    listed = client.map(list_pages, range(8), queue=queue, pure=False)
    for _ in range(64):
        queue.get()
    wait(listed)


def upload(_):
    time.sleep(0.02)
    UPLOADER.submit(time.sleep, 0.03).result()


def one_uploader(client):
    client.gather(client.map(upload, range(96), pure=False))


def use_published(_, variable):
    secede()
    variable.get().result()
    rejoin()
    time.sleep(0.04)


def published_future(client):
    variable = Variable()
    parts = client.map(nap, [0.05] * 40, pure=False)
    variable.set(client.submit(named(nap, "fit"), 0.1, *parts, pure=False))
    client.gather(client.map(use_published, range(24), variable=variable, pure=False))
    variable.delete()


def borrow(_):
    session = SESSIONS.get()
    try:
        time.sleep(0.04)
    finally:
        SESSIONS.put(session)


def borrowed_sessions(client):
    client.gather(client.map(borrow, range(96), pure=False))


def predict(_, run):
    with MODEL_LOCK:
        if run not in MODELS:
            MODELS[run] = nap(0.3)
    time.sleep(0.04)


def loads_once(client):
    client.gather(client.map(predict, range(72), run=uuid.uuid4().hex, pure=False))


def supervise():
    with worker_client() as client:
        parts = client.map(nap, [0.06] * 64, pure=False)
        time.sleep(0.9)
        client.gather(parts)


def parent_works_meanwhile(client):
    client.submit(supervise, pure=False).result()


def poll_children():
    with worker_client() as client:
        parts = client.map(nap, [0.06] * 64, pure=False)
        while not all(part.done() for part in parts):
            time.sleep(0.02)
        client.gather(parts)
        time.sleep(0.1)


def parent_polls(client):
    client.submit(poll_children, pure=False).result()


def overlapped_batches():
    with worker_client() as client:
        running = client.map(nap, [0.05] * 8, pure=False)
        for _ in range(8):
            following = client.map(nap, [0.05] * 8, pure=False)
            client.gather(running)
            time.sleep(0.06)
            running = following
        client.gather(running)


def parent_prefetches(client):
    client.submit(overlapped_batches, pure=False).result()


def keep_window():
    with worker_client() as client:
        pending = as_completed(client.map(nap, [0.04] * 6, pure=False))
        for count, _ in enumerate(pending):
            if count < 72:
                pending.add(client.submit(nap, 0.04, pure=False))


def parent_keeps_a_window(client):
    client.submit(keep_window, pure=False).result()


JOBS = by_name(
    borrowed_sessions,
    loads_once,
    parent_works_meanwhile,
    parent_polls,
    parent_prefetches,
    parent_keeps_a_window,
    module_lock,
    object_lock,
    connection_pool,
    file_lock,
    audit_log,
    several_locks,
    secedes,
    rejoins,
    parameter_server,
    queue_consumers,
    signalled,
    progress_bar,
    callbacks,
    parents_in_rounds,
    driver_in_a_task,
    forgotten_children,
    one_uploader,
    published_future,
)
