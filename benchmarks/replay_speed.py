"""Tasks a second of one replay on 64 threads, on traces made by calculation.

python -m benchmarks.replay_speed
"""

import time
from statistics import median

from benchmarks.synthetic import map_reduce
from dasklimits.replay import Pool, build_job, expect, simulate


def rate(job, pool, repeat):
    def seconds(seed):
        began = time.perf_counter()
        simulate(job, pool, seed)
        return time.perf_counter() - began

    return len(job.nodes) / median(map(seconds, range(repeat)))


def main():
    small = build_job([map_reduce(1000)])
    print(f"uncompiled, 1,000 tasks on 16 x 4: {rate(small, Pool(16, 4), 5):,.0f} tasks/s")
    expect(small, 10**6)
    simulate(small, Pool(1))
    for count in (1000, 100_000, 1_000_000):
        job = build_job([map_reduce(count)])
        for pool in (Pool(16, 4), Pool(64, 1)):
            shape = f"{pool.workers} x {pool.threads}"
            print(f"compiled, {count:,} tasks on {shape}: {rate(job, pool, 3):,.0f} tasks/s")


if __name__ == "__main__":
    main()
