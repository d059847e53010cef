"""For tests that record a job on a live pool."""

import time

from dasklimits import record
from dasklimits.replay import build_job


def recorded(client, job):
    with record(client=client) as recording:
        job()
    return build_job([recording.trace]), recording.trace


def sleeper(name):
    def sleep(seconds, *inputs):
        time.sleep(seconds)

    sleep.__name__ = name
    return sleep
