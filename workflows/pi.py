"""Pi by Monte Carlo: serial, with multiprocessing and on Dask, side by side.

Each task throws darts from its own seeded stream, a block at a time, so memory does not grow with
the throws and all three ways count exactly the same hits.
"""

import argparse
import math
import multiprocessing
import os
import sys
import time

import numpy as np

from dasklimits import record
from dasklimits.errors import LimitsError
from dasklimits.pools.connect import open_pool

BLOCK = 2**14  # throws at a time: small enough to stay in the processor's cache


def count_hits(throws: int, seed: int, stream: int) -> int:
    """How many darts thrown at the unit square land within 1 of the origin."""
    bits = np.random.SFC64(np.random.SeedSequence(seed, spawn_key=[stream]))
    generator = np.random.Generator(bits)
    darts = np.empty((2, BLOCK), dtype=np.float32)  # reused: fresh memory costs more than the sums
    hits = 0
    for done in range(0, throws, BLOCK):
        generator.random(dtype=np.float32, out=darts)
        darts *= darts
        darts[0] += darts[1]
        hits += np.count_nonzero(darts[0, : throws - done] <= 1)
    return int(hits)


def shares(throws: int, streams: int, seed: int) -> list[tuple[int, int, int]]:
    """The arguments of count_hits for each stream."""
    return [((throws + stream) // streams, seed, stream) for stream in range(streams)]


def serially(jobs) -> int:
    return sum(count_hits(*job) for job in jobs)


def with_multiprocessing(processes, jobs) -> int:
    return sum(processes.starmap(count_hits, jobs, chunksize=1))


def with_dask(client, jobs) -> int:
    return sum(client.gather(client.map(count_hits, *zip(*jobs, strict=True), pure=False)))


def timed(way, *args) -> tuple[int, float]:
    start = time.perf_counter()
    return way(*args), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="its address; without it, an embedded pool")
    parser.add_argument("--throws", type=float, default=5e8)
    parser.add_argument("--streams", type=int, default=32, help="one task each")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trace", help="save the recording here")
    options = parser.parse_args()
    if not (1 <= options.throws < math.inf and options.streams >= 1 and options.seed >= 0):
        parser.error("--throws and --streams must be at least 1, and --seed at least 0")
    throws = int(options.throws)
    jobs = shares(throws, options.streams, options.seed)

    with open_pool(options.scheduler) as client:
        threads = sum(client.nthreads().values())
        local = min(threads, os.cpu_count() or 1)
        warm_up = shares(4 * threads * BLOCK, 4 * threads, options.seed)
        print(f"{'Way':<16}{'Workers':>8}{'Pi':>11}{'Seconds':>9}{'Million throws/s':>18}")

        def show(way: str, workers: int, hits: int, seconds: float) -> int:
            estimate, rate = 4 * hits / throws, throws / seconds / 1e6
            print(f"{way:<16}{workers:>8}{estimate:>11.6f}{seconds:>9.2f}{rate:>18,.0f}")
            return hits

        counts = {show("serial", 1, *timed(serially, jobs))}
        spawn = multiprocessing.get_context("spawn")
        all_started = spawn.Barrier(local)
        with spawn.Pool(local, initializer=all_started.wait) as processes:
            with_multiprocessing(processes, warm_up)
            counts.add(
                show("multiprocessing", local, *timed(with_multiprocessing, processes, jobs))
            )
        with_dask(client, warm_up)
        with record(options.trace, client=client) as recording:
            hits, seconds = timed(with_dask, client, jobs)
        counts.add(show("Dask", threads, hits, seconds))

    standard_error = math.sqrt(math.pi * (4 - math.pi) / throws)
    if len(counts) > 1 or abs(4 * hits / throws - math.pi) > 6 * standard_error:
        sys.exit(f"Wrong result: {sorted(counts)} hits in {throws:,} throws.")
    print(f"Checked: all three count {hits:,} hits. The standard error is {standard_error:.1e}.\n")
    print(recording.analysis)


if __name__ == "__main__":
    try:
        main()
    except LimitsError as error:
        sys.exit(str(error))
