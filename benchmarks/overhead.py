"""What recording costs a job and its scheduler.

    python -m benchmarks.overhead time [--tasks N] [--rounds N] [--shape map|tree]
    python -m benchmarks.overhead scale [--tasks N] [--preload]
    python -m benchmarks.overhead jobs [--jobs N]

Every task is trivial, which is the worst case for a recorder.
"""

import argparse
import asyncio
import gc
import pickle
import sys
import tempfile
import time
import tracemalloc
import uuid
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from threading import get_ident

import dask
import numpy as np
from distributed import Client, LocalCluster, performance_report, wait

from dasklimits import record
from dasklimits.recorder import history, ship
from dasklimits.trace import load


def pool(preload=False, **options):
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"preload": ["dasklimits.preload"] * preload, **options},
        silence_logs=50,
    )


def flat_map(client, tasks):
    wait(client.map(abs, range(tasks), pure=False))


def tree(client, tasks):
    name = f"node-{uuid.uuid4().hex}"
    graph = {
        (name, i): (max, 0, 0, *((name, j) for j in (2 * i + 1, 2 * i + 2) if j < tasks))
        for i in range(tasks)
    }
    client.get(graph, (name, 0))


def wall_time(options, folder):
    """Each way runs once a round, in rotating order, and is timed to three points."""
    job = {"map": flat_map, "tree": tree}[options.shape]
    ways = {
        "plain": nullcontext,
        "record": lambda: record(folder / "job.trace"),
        "performance_report": lambda: performance_report(str(folder / "report.html")),
    }
    ends = ("the job alone", "with attaching and saving", "until the scheduler is empty")
    times = {name: [] for name in ways}
    with pool() as cluster, Client(cluster) as client:
        for way in ways.values():
            with way():
                job(client, 100)
        for turn in range(options.rounds):
            for name in (list(ways) * 2)[turn % 3 :][:3]:
                time.sleep(0.05)
                gc.collect()
                entering = time.perf_counter()
                with ways[name]():
                    began = time.perf_counter()
                    job(client, options.tasks)
                    inside = time.perf_counter() - began
                left = time.perf_counter()
                while cluster.scheduler.tasks:
                    time.sleep(0.001)
                times[name].append((inside, left - entering, time.perf_counter() - entering))
            print(f"round {turn + 1} of {options.rounds}", file=sys.stderr, end="\r")
    for name, runs in times.items():
        for end, own, plain in zip(
            ends, np.transpose(runs), np.transpose(times["plain"]), strict=True
        ):
            low, middle, high = np.quantile(own / plain - 1, [0.25, 0.5, 0.75])
            print(
                f"{name:19}{end:29}{np.median(own):7.3f} s  adds {middle:+.1%} "
                f"(quartiles {low:+.1%} to {high:+.1%})"
            )


class Stopwatch:
    """The longest CPU time of one call on the loop, less Python's own garbage collection."""

    def __init__(self):
        self.longest, self.collecting = {}, Counter()  # by thread, as each has its own clock
        gc.callbacks.append(self._collection)

    def _collection(self, phase, info):
        self.collecting[get_ident()] += time.thread_time() * (1 if phase == "stop" else -1)

    def watch(self, owner, name, only=lambda *args: True):
        call = getattr(owner, name)

        def timed(*args, **kwargs):
            if not only(*args):
                return call(*args, **kwargs)
            began = time.thread_time() - self.collecting[get_ident()]
            try:
                return call(*args, **kwargs)
            finally:
                took = time.thread_time() - self.collecting[get_ident()] - began
                self.longest[name] = max(self.longest.get(name, 0), took)

        setattr(owner, name, timed)


def is_a_step_of_ours(handle):
    task = getattr(handle._callback, "__self__", None)
    step = task.get_coro() if isinstance(task, asyncio.Task) else None
    while hasattr(step, "cr_code"):
        if step.cr_code.co_filename.endswith("remote.stream>"):
            return True
        step = step.cr_await
    return False


def held_bytes(log):
    """All that a log holds, but for the keys, which are the scheduler's own objects."""
    marks = {id(mark): mark for mark in log.marks.values()}.values()
    chunks = [*(log.store.kept or ()), *(log.store.outbox or ()), log.store.tables]
    parts = [part for chunk in chunks for part in chunk.values()]
    return sum(
        map(sys.getsizeof, [log.marks, log.store.keys, log._submission_of, *marks, *chunks, *parts])
    )


def scale(options, folder):
    plugin, stopwatch = pickle.loads(ship.shipped("plugin")), Stopwatch()
    for hook in ("transition", "update_graph", "log_event"):
        stopwatch.watch(plugin.Recorder, hook)
    stopwatch.watch(plugin.Handlers, "_receive")
    stopwatch.watch(history.History, "snapshot")
    stopwatch.watch(asyncio.Handle, "_run", is_a_step_of_ours)
    dask.config.set({"distributed.scheduler.worker-saturation": 50})  # only to finish sooner
    with pool(options.preload, dashboard=False) as cluster, Client(cluster) as client:

        async def weigh():
            recorder = cluster.scheduler.plugins[ship.NAME]
            if recorder.history:
                recorder.history.snapshot(recorder.history.recent()[0].id)
            return held_bytes(recorder.logs[0])

        with record(folder / "job.trace"):
            futures = client.map(abs, range(options.tasks), pure=False)
            held = 0
            for future in futures[:: options.tasks // 10]:
                future.result()
                held = max(held, client.sync(weigh))
            wait(futures)
            held = max(held, client.sync(weigh))
    began = time.perf_counter()
    trace = load(folder / "job.trace")
    print(f"loaded in {time.perf_counter() - began:.2f} s")
    print(f"{len(trace.tasks):,} of {options.tasks:,} tasks recorded; complete: {trace.complete}")
    print(f"{held / options.tasks:.0f} bytes a task on the scheduler, at most")
    print(f"{(folder / 'job.trace').stat().st_size / options.tasks:.0f} bytes a task in the file")
    for name, took in stopwatch.longest.items():
        print(f"longest {'stream step' if name == '_run' else name}: {took * 1000:.1f} ms")


def jobs(options, folder):
    """Python's heap in the scheduler's process, with each job from a client of its own."""
    # Short logs of Dask's own fill at once, and so hide nothing.
    logs = {"log-length": 10, "low-level-log-length": 10, "system-monitor.log-length": 10}
    dask.config.set({f"distributed.admin.{name}": length for name, length in logs.items()})
    for preload in (False, True):
        with pool(preload, dashboard=False) as cluster:
            tracemalloc.start()
            heap = []
            for number in range(1, options.jobs + 1):
                with Client(cluster) as client:
                    flat_map(client, 5)
                if number in (options.jobs // 10, options.jobs):
                    gc.collect()
                    heap.append(tracemalloc.get_traced_memory()[0] / 1000)
            tracemalloc.stop()
        print(
            f"{'preloaded' if preload else 'plain':9} grew by {heap[1] - heap[0]:,.0f} kB from job "
            f"{options.jobs // 10:,} to job {options.jobs:,}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["time", "scale", "jobs"])
    parser.add_argument("--tasks", type=int)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--shape", choices=["map", "tree"], default="map")
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--preload", action="store_true")
    options = parser.parse_args()
    options.tasks = options.tasks or (200_000 if options.what == "scale" else 2000)
    with tempfile.TemporaryDirectory() as folder:
        {"time": wall_time, "scale": scale, "jobs": jobs}[options.what](options, Path(folder))


if __name__ == "__main__":
    main()
