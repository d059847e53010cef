"""Replay a recorded job on any pool, by Dask's own scheduling rules."""

from dasklimits.replay.build import build_job
from dasklimits.replay.job import Job, Pool, Prediction, Schedule
from dasklimits.replay.prediction import for_users, forecast, predict
from dasklimits.replay.runner import MAX_THREADS, MAX_WORKERS, check_pool, expect, simulate

__all__ = [
    "MAX_THREADS",
    "MAX_WORKERS",
    "Job",
    "Pool",
    "Prediction",
    "Schedule",
    "build_job",
    "check_pool",
    "expect",
    "for_users",
    "forecast",
    "predict",
    "simulate",
]
