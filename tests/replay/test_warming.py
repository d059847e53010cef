"""What counts as a worker's warm-up, and what as a slow task."""

import dataclasses

import numpy as np
import pytest
from pytest import approx

from dasklimits.replay import Pool, build_job, simulate
from dasklimits.trace.model import Worker
from tests.analysis.made import in_waves


def test_every_new_worker_pays_the_warm_up():
    job = build_job([in_waves([0.55, 0.55] + [0.05] * 30, 2)])
    assert job.steps.warm_idle_s == approx([0.5], abs=0.01)
    assert simulate(job, Pool(8)).wall_s == approx(0.5 + 4 * 0.05, rel=0.1)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("first_site", "warm_s"), [(7, 0), (8, 0.5)])
def test_a_warm_up_is_time_on_a_line_of_its_own(workers, first_site, warm_s):
    trace = in_waves([0.55] * workers + [0.05] * 30, workers)
    tasks = dataclasses.replace(trace.tasks, site=np.array([first_site] * workers + [7.0] * 30))
    job = build_job([dataclasses.replace(trace, tasks=tasks)])
    assert job.steps.warm_idle_s == approx([warm_s], abs=0.01)


def test_one_slow_first_task_is_no_warm_up():
    for workers in (1, 2):
        assert build_job([in_waves([0.55] + [0.05] * 31, workers)]).steps.warm_idle_s == [0]


def test_first_tasks_that_handled_more_data_are_no_warm_up():
    durations = np.array([0.55, 0.55] + [0.05] * 30)
    trace = in_waves(durations, 2)
    tasks = dataclasses.replace(trace.tasks, nbytes=(durations * 1e6).astype(int))
    assert build_job([dataclasses.replace(trace, tasks=tasks)]).steps.warm_idle_s == [0]


def test_tasks_sorted_by_length_show_no_warm_up():
    trace = in_waves([0.4 / (1 + i) + 0.01 for i in range(50)], 2)
    assert build_job([trace]).steps.warm_idle_s == [0]


def test_a_first_task_that_others_overtake_on_its_worker_is_no_warm_up():
    trace = in_waves([0.55, 0.55] + [0.05] * 30, 4)
    tasks = dataclasses.replace(trace.tasks, worker=trace.tasks.worker % 2)
    trace = dataclasses.replace(trace, tasks=tasks, workers=(Worker("a", 2), Worker("b", 2)))
    assert build_job([trace]).steps.warm_idle_s == [0]


def with_slow_tasks(places, site=8.0):
    slow = np.isin(np.arange(96), places)
    trace = in_waves(0.05 + 0.5 * slow, 2)
    tasks = dataclasses.replace(trace.tasks, site=np.where(slow, site, 7.0))
    return build_job([dataclasses.replace(trace, tasks=tasks)])


@pytest.mark.parametrize("places", [[0, 1, 2, 5, 8, 9], [0, 1, 32, 33, 64, 65]])
def test_every_worker_loads_each_thing_that_its_tasks_cache(places):
    job = with_slow_tasks(places)
    assert simulate(job, Pool(4)).wall_s == approx(3 * 0.5 + 24 * 0.05, rel=0.05)
    assert simulate(job, Pool(1)).wall_s == approx(3 * 0.5 + 96 * 0.05, rel=0.05)


def test_a_load_that_no_sample_met_counts_like_the_others():
    site = np.where(np.arange(96) == 8, np.nan, 8.0)
    assert with_slow_tasks([0, 1, 2, 5, 8, 9], site).steps.warm_idle_s == approx([0.5])


@pytest.mark.parametrize(
    ("places", "site"),
    [
        ([0, 1, 2, 5, 8, 9], 7.0),  # on the usual line
        ([0, 1, 2, 5, 8], 8.0),  # not as many on each worker
        ([0, 1, 2, 3, 4, 5], 8.0),  # sorted to the front
        ([0, 1, 20, 51, 70, 93], 8.0),  # anywhere
        ([2, 3, 32, 33, 64, 65], 8.0),  # the first ones found nothing to load
    ],
)
def test_other_slow_tasks_are_no_cache_misses(places, site):
    assert with_slow_tasks(places, site).steps.warm_idle_s == [0]
