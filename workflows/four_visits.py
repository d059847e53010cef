"""A query that visits four workers one at a time, against the same work spread evenly.

The relay keeps each worker busy in turn, and is wholly serial all the same. Sleeping stands in for
the work, so four workers can show this on fewer cores.
"""

import argparse
import math
import sys
import time

import dask.config

from dasklimits import record
from dasklimits.errors import LimitsError
from dasklimits.pools.connect import open_pool

VISITS = 4
ROWS = 1000  # in each worker's shard


def visit(shard: int, seconds: float, total: int = 0) -> int:
    """Add one shard's numbers to the total so far."""
    time.sleep(seconds)
    return total + sum(range(shard * ROWS, (shard + 1) * ROWS))


def relay(client, route: list[str], seconds: float) -> int:
    total = 0
    for shard, worker in enumerate(route):
        total = client.submit(visit, shard, seconds, total, workers=[worker], pure=False)
    return total.result()


def spread(client, route: list[str], seconds: float) -> int:
    totals = [
        client.submit(visit, shard, seconds, workers=[worker], pure=False)
        for shard, worker in enumerate(route)
    ]
    return sum(client.gather(totals))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="its address; without it, an embedded pool")
    parser.add_argument("--seconds", type=float, default=4.0, help="of work in the whole query")
    parser.add_argument("--trace", help="save the recording of the relay here")
    options = parser.parse_args()
    if not 0 < options.seconds < math.inf:
        parser.error("--seconds must be above 0")

    with dask.config.set({"limits.workers": VISITS}), open_pool(options.scheduler) as client:
        workers = sorted(client.nthreads())
        route = [workers[shard % len(workers)] for shard in range(VISITS)]
        if len(workers) < VISITS:
            print(f"The pool has {len(workers)} of {VISITS} workers, so some are visited again.")
        spread(client, route, 0)  # warms the workers up
        print(f"{'Query':<8}{'Seconds':>9}{'Serial fraction':>17}{'Ceiling':>9}")
        for query, trace in ((spread, None), (relay, options.trace)):
            with record(trace, client=client) as recording:
                total = query(client, route, options.seconds / VISITS)
            if total != sum(range(VISITS * ROWS)):
                sys.exit(f"Wrong result: the {query.__name__} gave {total:,}.")
            found = recording.analysis
            figures = f"{found.wall_s:>9.2f}{found.serial_fraction:>17.1%}{found.ceiling:>9.2f}"
            print(f"{query.__name__:<8}{figures}")

    print(f"Checked: both give {total:,}. The analysis below is of the relay.\n")
    print(recording.analysis)


if __name__ == "__main__":
    try:
        main()
    except LimitsError as error:
        sys.exit(str(error))
