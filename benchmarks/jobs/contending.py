"""Sleeping jobs whose tasks compete: they try again for a lock, or empty one queue."""

import fcntl
import random
import sqlite3
import tempfile
import time
from contextlib import closing, suppress

from distributed import Queue, wait

from benchmarks.jobs.parts import by_name, nap


def insert(path):
    nap(0.04)
    with sqlite3.connect(path, timeout=60) as connection:
        connection.execute("begin immediate")
        nap(0.012)


def sqlite_writes(client):
    with tempfile.TemporaryDirectory() as folder:
        client.gather(client.map(insert, [f"{folder}/db"] * 64, pure=False))


def log_trial(seconds, path):
    nap(seconds)
    with closing(sqlite3.connect(path, timeout=60)) as connection, connection:
        connection.execute("insert into trials values (?)", [seconds])
        nap(0.02)


def logged_trials(client):
    rng = random.Random(3)
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(f"{folder}/db")) as connection:
            connection.executescript("pragma journal_mode=wal; create table trials (x)")
        lengths = [rng.uniform(0.03, 0.15) for _ in range(40)]
        wait(client.map(log_trial, lengths, path=f"{folder}/db", pure=False))


def add_to_manifest(path):
    nap(0.06)
    with open(path, "a") as file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.05)
        nap(0.01)
        fcntl.flock(file, fcntl.LOCK_UN)


def polled_manifest(client):
    with tempfile.TemporaryDirectory() as folder:
        wait(client.map(add_to_manifest, [f"{folder}/manifest"] * 48, pure=False))


def drain(_, queue):
    while seconds := queue.get():
        nap(seconds)


def work_queue(client):
    queue, rng = Queue(), random.Random(1)
    for seconds in [rng.uniform(0.02, 0.1) for _ in range(60)] + [0] * 12:
        queue.put(seconds)
    wait(client.map(drain, range(12), queue=queue, pure=False))


JOBS = by_name(
    sqlite_writes,
    logged_trials,
    polled_manifest,
    work_queue,
)
