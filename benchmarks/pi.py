"""The pi workflow against a plain NumPy loop on one core, and against multiprocessing on two.

Run from the repository's root: python -m benchmarks.pi
"""

import multiprocessing
import statistics
from collections.abc import Callable

import click
import cloudpickle
import numpy as np

from dasklimits import record
from dasklimits.pools.embedded import embedded_pool
from workflows import pi

WORKERS = 2
STREAMS = 32


def numpy_loop(throws: int, block: int) -> int:
    generator = np.random.default_rng(0)
    hits = 0
    for _ in range(throws // block):
        x, y = generator.random(block), generator.random(block)
        hits += np.count_nonzero(x * x + y * y <= 1)
    return int(hits)


def medians(ways: dict[str, Callable[[], object]], repeat: int) -> dict[str, float]:
    """The ways take turns, so that a change in the machine's load meets them all."""
    runs: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(repeat):
        for name, way in ways.items():
            runs[name].append(pi.timed(way)[1])
    return {name: statistics.median(seconds) for name, seconds in runs.items()}


def one_core(repeat: int) -> None:
    throws = 2**26
    loops = {
        f"NumPy loop, blocks of {block:,}": lambda block=block: numpy_loop(throws, block)
        for block in (2**12, 2**13, 2**14, 2**15, 2**16)
    }
    seconds = medians({**loops, "workflow": lambda: pi.count_hits(throws, 0, 0)}, repeat)
    for name, median in seconds.items():
        print(f"{name:<32}{throws / median / 1e6:>7.0f} million throws a second")
    ratio = min(seconds[name] for name in loops) / seconds["workflow"]
    print(f"The workflow is {ratio:.2f} times as fast as the best loop (target: at least 1).\n")


def two_workers(throws: int, repeat: int) -> None:
    cloudpickle.register_pickle_by_value(pi)  # as when it runs as a script
    jobs = pi.shares(throws, STREAMS, 0)
    with (
        embedded_pool(WORKERS, 1, dashboard=False) as client,
        multiprocessing.get_context("spawn").Pool(WORKERS) as processes,
    ):

        def recorded() -> None:
            with record(client=client):
                pi.with_dask(client, jobs)

        ways = {
            "multiprocessing": lambda: pi.with_multiprocessing(processes, jobs),
            "Dask": lambda: pi.with_dask(client, jobs),
            "Dask, recorded": recorded,
        }
        medians(ways, 1)  # warms both pools
        seconds = medians(ways, repeat)
    print(f"{throws:,} throws on {WORKERS} workers (target: at most 1.1 times multiprocessing)")
    for name, median in seconds.items():
        print(f"{name:<32}{median:>7.3f} s{median / seconds['multiprocessing']:>8.3f} times")


@click.command(help=__doc__)
@click.option("--throws", default=10**9, show_default=True)
@click.option("--repeat", default=5, show_default=True)
def main(throws: int, repeat: int) -> None:
    one_core(repeat)
    two_workers(throws, repeat)


if __name__ == "__main__":
    main()
