"""The jobs that the replay was developed against. Each takes a client and runs to its end."""

import functools
import random
import time

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import as_completed, get_worker, wait, worker_client


def nap(seconds, *inputs, nbytes=0):
    time.sleep(seconds)
    return np.ones(nbytes, np.uint8) if nbytes else 1


def slowly(block, seconds):
    """Pass a partition through; not slowly when Dask only probes with an empty one."""
    time.sleep(seconds if len(block) else 0)
    return block


def task(name, seconds, *inputs, **options):
    return dask.delayed(named(nap, name), pure=False)(seconds, *inputs, **options)


@functools.cache
def named(function, name):
    """A copy of a function, so that its tasks form a step called ``name``."""

    def call(*args, **options):
        return function(*args, **options)

    call.__name__ = name
    return call


def tree(name, seconds, level, fan):
    while len(level) > 1:
        level = [task(name, seconds, *level[i : i + fan]) for i in range(0, len(level), fan)]
    return level[0]


def fan_out(client):
    plan = task("plan", 0.1, task("schema", 0.15))
    parts = [task("local", 0.04, task("filter", 0.04, plan)) for _ in range(64)]
    task("write", 0.06, *[task("final", 0.02, *parts) for _ in range(5)]).compute()


def wavefront(client):
    cells = {}
    for i in range(14):
        for j in range(14):
            above = [cells[at] for at in ((i - 1, j), (i, j - 1)) if at in cells]
            cells[i, j] = task("cell", 0.03, *above)
    cells[13, 13].compute()


def independent(client):
    rng = random.Random(1)
    client.gather(client.map(nap, [rng.uniform(0.02, 0.08) for _ in range(150)], pure=False))


def tree_sum(client):
    tree("add", 0.03, [task("leaf", 0.04) for _ in range(96)], 2).compute()


def skewed(client):
    rng = random.Random(2)
    parts = [task("part", min(0.03 * rng.paretovariate(1.3), 0.9)) for _ in range(70)]
    task("join", 0.05, *parts).compute()


def compute_loop(client):
    for _ in range(6):
        task("update", 0.03, *[task("gradient", 0.05) for _ in range(16)]).compute()
        time.sleep(0.04)


def trivial(client):
    wait(client.map(abs, range(2500), pure=False))


def refill(client):
    """Keeps 12 tasks in flight, and submits one more as each ends."""
    rng = random.Random(3)
    durations = [rng.uniform(0.03, 0.09) for _ in range(90)]
    running = as_completed([client.submit(nap, durations.pop(), pure=False) for _ in range(12)])
    for future in running:
        future.result()
        if durations:
            running.add(client.submit(nap, durations.pop(), pure=False))


def stencil(client):
    row = [task("init", 0.03) for _ in range(20)]
    for _ in range(6):
        row = [task("relax", 0.035, *row[max(i - 1, 0) : i + 2]) for i in range(20)]
    dask.compute(*row)


def random_graph(seed, layers=6, widest=40, longest=0.08):
    return functools.partial(run_random_graph, seed, layers, widest, longest)


def run_random_graph(seed, layers, widest, longest, client):
    rng = random.Random(seed)
    made, last = [], []
    for layer in range(layers):
        seconds, name = rng.uniform(0.015, longest), f"layer{'abcdefghijkl'[layer]}"
        last = [
            task(
                name,
                seconds * rng.uniform(0.5, 1.5),
                *rng.sample(last, min(len(last), rng.randint(1, 3))),
            )
            for _ in range(rng.randint(3, widest))
        ]
        made += last
    task("end", 0.01, *made).compute()


def array_anomaly(client):
    x = da.ones((800, 800), chunks=100).map_blocks(slowly, 0.04, dtype=float)
    (x - x.mean(axis=0)).map_blocks(slowly, 0.03, dtype=float).std().compute()


def frame(partitions, seconds, rows=2000):
    def read(index):
        rng = np.random.default_rng(index)
        return slowly(
            pd.DataFrame({"k": rng.integers(0, 500, rows), "v": rng.random(rows)}), seconds
        )

    meta = pd.DataFrame({"k": [0], "v": [0.0]}).iloc[:0]
    return dd.from_map(read, range(partitions), meta=meta)


def frame_shuffle(client):
    table = frame(32, 0.08).shuffle("k")
    table.map_partitions(slowly, 0.06, meta=table._meta).v.sum().compute()


def bag_fold(client):
    bag = db.from_sequence(range(480), npartitions=48).map_partitions(slowly, 0.09)
    bag.foldby(lambda n: n % 7, max).compute()


def persisted(client):
    weights = client.scatter(np.ones(1000), hash=False)
    parts = client.persist([task("load", 0.07) for _ in range(24)])
    wait(parts)
    for _ in range(3):
        dask.compute(*[task("score", 0.04, part, weights) for part in parts])


def large_results(client):
    parts = [task("make", 0.06, nbytes=8_000_000) for _ in range(36)]
    pairs = [task("cross", 0.06, a, b) for a, b in zip(parts, parts[7:] + parts[:7], strict=True)]
    task("end", 0.01, *pairs).compute()


def launch(count):
    time.sleep(0.05)
    with worker_client() as client:
        client.gather(client.map(nap, [0.06] * count, pure=False))
    time.sleep(0.05)


def nested(client):
    client.gather(client.map(launch, [16] * 4, pure=False))


def predict_with_model(run):
    loaded = vars(get_worker()).setdefault("models", {})
    if run not in loaded:
        time.sleep(0.4)
        loaded[run] = True
    time.sleep(0.04)


def warm_up(client):
    client.gather(client.map(predict_with_model, [time.time()] * 90, pure=False))


def python_loop(count, *inputs):
    total = 0
    for i in range(count):
        total += i * i % 7
    return total


def numpy_loop(count, *inputs):
    values = np.linspace(0, 1, 100_000)
    out = np.empty_like(values)
    for _ in range(count):
        np.sin(values, out=out)
    return 1


def pure_python(client):
    client.gather(client.map(python_loop, [1_500_000] * 40, pure=False))


def numpy_tasks(client):
    client.gather(client.map(numpy_loop, [100] * 40, pure=False))


def read_then_parse(client):
    parsed = [dask.delayed(python_loop)(800_000, task("read", 0.04)) for _ in range(36)]
    dask.delayed(python_loop)(3_000_000, *parsed).compute()


def array_math(client):
    x = da.random.default_rng(1).random((8000, 8000), chunks=1000)
    (da.sin(x) ** 2 + da.cos(x.T)).sum().compute()


def frame_groupby(client):
    frame(40, 0, rows=1_500_000).groupby("k").v.agg(["mean", "std"]).compute()


SLEEPING = {
    job.__name__: job
    for job in (
        fan_out,
        wavefront,
        independent,
        tree_sum,
        skewed,
        compute_loop,
        trivial,
        refill,
        stencil,
        array_anomaly,
        frame_shuffle,
        bag_fold,
        persisted,
        large_results,
        nested,
        warm_up,
    )
} | {f"random_{seed}": random_graph(seed) for seed in (1, 2)}
CPU = {
    job.__name__: job
    for job in (pure_python, numpy_tasks, read_then_parse, array_math, frame_groupby)
}


def short_python(client):
    parts = [dask.delayed(python_loop)(700_000) for _ in range(24)]
    dask.delayed(python_loop)(1_000_000, *parts).compute()


def read_and_count(client):
    dask.compute(*[dask.delayed(python_loop)(500_000, task("read", 0.06)) for _ in range(24)])


QUOTA = {job.__name__: job for job in (short_python, read_and_count)}
FRESH = {job.__name__: job for job in (stencil, frame_shuffle)}


def warm_pool(client, collections):
    """Imports and connections between workers, so that no job pays for those after it."""
    workers = list(client.nthreads())
    parts = [client.submit(nap, 0, nbytes=10, workers=[w], pure=False) for w in workers]
    wait([client.submit(nap, 0, *parts, workers=[w], pure=False) for w in workers])
    wait([client.submit(launch, 1, workers=[w], pure=False) for w in workers])
    if collections:
        client.run(exec, "import dask.array, dask.bag, dask.dataframe, xarray")
        frame(4 * len(workers), 0).shuffle("k").groupby("k").v.mean().compute()
        da.random.default_rng(0).random((64, 64), chunks=8).std().compute()
