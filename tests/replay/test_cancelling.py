"""Clients that give up tasks."""

import dataclasses
import time
from itertools import islice

import numpy as np
import pytest
from distributed import as_completed

from benchmarks.synthetic import made_trace
from dasklimits.replay import Pool, build_job, for_users, simulate
from dasklimits.trace.model import Cancellations, Waits
from tests.analysis.made import in_rounds
from tests.replay.live import recorded, sleeper


def first_to_end(client, count, send):
    def job():
        trials = send(sleeper("trial"), [0.2] * 40)
        list(islice(as_completed(trials), count))
        client.cancel(trials)
        client.submit(sleeper("train"), 0.01, pure=False).result()

    return recorded(client, job)


@pytest.mark.parametrize("together", [True, False])
def test_every_task_that_the_client_gives_up_is_known(client, together):
    def send(trial, lengths):
        if together:
            return client.map(trial, lengths, pure=False)
        return [client.submit(trial, seconds, pure=False) for seconds in lengths]

    job, trace = first_to_end(client, 6, send)
    assert len(trace.tasks) - 1 + len(job.unstarted.step) == 40 > len(trace.tasks)
    assert any("cancelled before starting" in line for line in job.uncovered)
    assert np.isin(np.flatnonzero(job.nodes.cancelled), trace.cancellations.task).all()


@pytest.mark.parametrize(
    ("workers", "users", "waves"), [(3, 1, 3), (16, 1, 2), (64, 1, 1), (128, 2, 1)]
)
def test_tasks_that_never_started_may_keep_the_threads_of_a_larger_pool(workers, users, waves):
    rounds = [0] * 6 + [1]
    trace = made_trace([1] * 6 + [0.01], step=rounds, wait=rounds, group_size=[40] * 6 + [1])
    trace, never = in_rounds(trace, rounds, 0.01), np.zeros(34, int)
    trace = dataclasses.replace(
        trace,
        waits=Waits(trace.tasks.start[[0, 6]], np.zeros(2), np.array([True, False]), np.zeros(2)),
        cancellations=Cancellations(never + trace.submissions.woke[1], never, never, never - 1),
    )
    run = simulate(for_users(build_job([trace]), users), Pool(workers))
    assert run.wall_s == pytest.approx(waves, abs=0.15)


@pytest.mark.parametrize(
    ("lengths", "wins_s"), [([1, 3, 3, 3, 1, 3], 1 + 1 + 1), ([1, 1, 3, 3, 1, 1], 1 + 3 + 1)]
)
def test_any_copy_may_win_a_race_unless_each_round_has_its_own_length(lengths, wins_s):
    rounds = np.arange(6) // 2
    trace = in_rounds(made_trace(lengths, wait=[0, -1, 1, -1, 2, -1]), rounds, 0.01)
    never = np.repeat(np.arange(3), 10)
    trace = dataclasses.replace(
        trace,
        waits=Waits(trace.tasks.start[::2], np.zeros(3), np.ones(3, bool), np.zeros(3)),
        cancellations=Cancellations(
            trace.submissions.woke[never + 1], 0 * never, never, 0 * never - 1
        ),
    )
    job = build_job([trace])
    waited_s = simulate(job, Pool(64)).wall_s - job.client.think_s.sum()
    assert waited_s == pytest.approx(wins_s, abs=0.1)


def test_a_trace_that_lists_no_cancellations_still_names_them(client):
    _, trace = first_to_end(client, 2, lambda *args: client.map(*args, pure=False))
    none = Cancellations(*(column[:0] for column in vars(trace.cancellations).values()))
    job = build_job([dataclasses.replace(trace, cancellations=none)])
    assert any("only those that ran" in line for line in job.uncovered)


def test_a_task_that_another_still_needs_is_not_given_up(client):
    def job():
        parts = client.map(time.sleep, [0.02] * 20, pure=False)
        total = client.submit(len, parts)
        del parts
        total.result()

    assert not len(recorded(client, job)[1].cancellations)
