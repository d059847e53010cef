"""The tally of two jobs of sleeping tasks whose answers are known.

Run from the repository's root: python -m benchmarks.causes_tally
"""

import time
import uuid

import dask

from dasklimits import record
from dasklimits.pools.embedded import embedded_pool

TOUCH_S = 0.001


def _sleeper():
    """Made anew, so that it is pickled whole and no worker has to import this module."""
    return lambda touches, *inputs: time.sleep(touches * TOUCH_S)


def reference_chain(client):
    def task(step, touches, *inputs):
        return dask.delayed(_sleeper())(
            touches, *inputs, dask_key_name=f"{step}-{uuid.uuid4().hex}"
        )

    plan = task("plan", 100, task("schema", 150))
    reduced = [task("local-reduce", 3199 / 8, task("filter", 3199 / 8, plan)) for _ in range(8)]
    keys = [task("final-reduce", 1, task("shuffle", 8, *reduced)) for _ in range(5)]
    client.compute(task("write", 60, *keys)).result()


def relay(client):
    baton = None
    for worker in list(client.nthreads()) * 2:
        key = f"leg-{uuid.uuid4().hex}"
        baton = client.submit(_sleeper(), 150, baton, workers=[worker], key=key)
    baton.result()


def main():
    for workers, jobs in ((1, [reference_chain]), (4, [reference_chain, relay])):
        with embedded_pool(workers, 1, dashboard=False) as client:
            for job in jobs:
                with record(client=client) as recording:
                    job(client)
                found = recording.analysis
                print(
                    f"{job.__name__} on {workers}: task-time ceiling {found.task_ceiling:.2f}, "
                    f"serial fraction {found.serial_fraction:.1%}"
                )


if __name__ == "__main__":
    main()
