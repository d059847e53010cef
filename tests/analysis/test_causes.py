from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from pytest import approx

from benchmarks.synthetic import made_trace
from dasklimits.analysis.analyse import analyse
from dasklimits.analysis.causes import account
from dasklimits.analysis.study import Study
from dasklimits.replay import Pool, build_job
from dasklimits.trace.model import Lock, Outcome, Restriction, Settings
from tests.analysis.made import chain, in_rounds, layers, on, one_read, random_traces


def busy(gil_held):
    return layers(("crunch", [0.1] * 32), cpu=0.1, gil_samples=10, gil_held=gil_held)


def embedded():
    trace = in_rounds(layers(("lookup", [0.01] * 16), worker_cpu=0.06), [0] * 16, 0.2)
    return replace(trace, submissions=replace(trace.submissions, nbytes=np.array([10**8, 0])))


def twice():
    trace = layers(("load", [0.1] * 32), key=np.tile(np.arange(16), 2).astype(str))
    trace = replace(trace, tasks=replace(trace.tasks, repeat=np.repeat([0, 1], 16)))
    return in_rounds(trace, np.repeat([0, 1], 16), 0.01)


def spilling():
    trace = layers(("load", [0.02] * 24), nbytes=10**8, disk_write=[0] * 12 + [0.2] * 12)
    return on(trace, 2, memory_limit=10**9)


PLANTED = {
    "one read": (one_read(), "serial-step", "read"),
    "one read, recorded on one thread": (on(one_read(), 1), "serial-step", "read"),
    "final concat": (
        on(layers(("load", [0.1] * 16), ("concat", [1.0])), 4),
        "serial-step",
        "concat",
    ),
    "planning": (on(in_rounds(layers(("work", [0.05] * 32)), [0] * 32, 1.0), 2), "client", None),
    "loop": (on(in_rounds(layers(("work", [0.1] * 12)), range(12), 0.002), 2), "client", None),
    "embedded data": (on(embedded(), 2), "client", None),
    "few partitions": (on(layers(("work", [1.0] * 3)), 2, 4), "few-partitions", "work"),
    "hot key": (on(layers(("group", [0.1] * 8 + [1.5] + [0.1] * 7)), 2), "skew", "group"),
    "chain": (on(chain(30, 0.05), 2), "dependencies", "link"),
    "chain of trivial tasks": (on(chain(100, 0.0001), 2), "dependencies", "link"),
    "trivial tasks": (on(layers(("tiny", [0.00001] * 200)), 2), "scheduler", "tiny"),
    "no stealing": (
        replace(
            on(layers(("seed", [0.01]), ("fit", [0.3] * 8)), 4), settings=Settings(stealing=False)
        ),
        "placement",
        "fit",
    ),
    "large inputs": (
        on(layers(("make", [0.01] * 8), ("join", [0.01] * 4), nbytes=2 * 10**8), 2),
        "transfer",
        "join",
    ),
    "long lists": (
        on(layers(("make", [0.01] * 8), ("join", [0.01] * 4), items=20_000), 2, item_s=1e-5),
        "transfer",
        "join",
    ),
    "python on threads": (on(busy(gil_held=10), 1, 4, cores=8), "gil", "crunch"),
    "too few cores": (on(busy(gil_held=0), 8, cores=2), "cpu-contention", "crunch"),
    "one lock": (
        replace(on(layers(("append", [0.1] * 16), lock=0, lock_held=0.1), 4), locks=(Lock(),)),
        "shared-resource",
        "append",
    ),
    "a lock in each process": (
        replace(
            on(layers(("read", [0.1] * 16), lock=0, lock_held=0.1), 1, 4),
            locks=(Lock(per_worker=True),),
        ),
        "shared-resource",
        "read",
    ),
    "spilling": (spilling(), "spill", "load"),
    "computed twice": (on(twice(), 2), "recompute", "load"),
    "pinned": (
        replace(
            on(layers(("train", [0.1] * 16), restriction=0), 4), restrictions=(Restriction((0,)),)
        ),
        "restrictions",
        "train",
    ),
}

HEALTHY = {
    "map": layers(("work", [0.1] * 64)),
    "pipeline with a short end": layers(("a", [0.1] * 48), ("b", [0.1] * 48), ("sum", [0.02])),
    "a few wide rounds": in_rounds(layers(("work", [0.1] * 96)), np.arange(96) // 32, 0.01),
}


@pytest.mark.parametrize(("trace", "cause", "step"), PLANTED.values(), ids=PLANTED)
def test_the_planted_cause_comes_first_with_a_change_that_helps(trace, cause, step):
    analysis = analyse(trace)
    first = analysis.limits[0]
    assert (first.cause, first.step) == (cause, step)
    assert first.summary in analysis.verdict[2]
    change = next(change for change in analysis.changes if change.cause == cause)
    assert change.gain_s > 0.3 * first.lost_s


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("trace", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_job_is_told_so_and_gets_no_advice(trace, workers):
    analysis = analyse(on(trace, workers))
    assert (analysis.limits, analysis.changes) == ((), ())
    assert "scales well" in analysis.verdict[2]


def test_a_client_that_starves_its_own_scheduler_is_told_to_move_it():
    trace = on(made_trace([0.02] * 200), 8)
    own, woke = np.array([0, 0.5]), np.array([0, trace.wall_s])
    trace = replace(
        trace,
        tasks=replace(trace.tasks, start=np.maximum(trace.tasks.start - 0.1, 0)),
        submissions=replace(trace.submissions, busy=own, cpu=own, woke=woke),
    )
    assert not any("scheduler" in limit.summary for limit in analyse(trace).limits)
    analysis = analyse(replace(trace, client_has_scheduler=True))
    assert "holds up the scheduler" in analysis.limits[0].summary
    assert "own process" in analysis.changes[0].action and analysis.changes[0].gain_s > 0.3


def test_a_serial_step_loses_all_threads_but_its_own():
    trace = one_read()
    losses = account(Study(trace, build_job([trace])), Pool(4)).account.losses
    assert (losses[0].cause, losses[0].lost_s) == ("serial-step", approx(0.75 * 1.01, rel=0.01))


def test_two_serial_steps_are_two_limits():
    trace = on(layers(("read", [1.0]), ("work", [0.05] * 32), ("write", [0.6])), 4)
    assert [limit.step for limit in analyse(trace).limits] == ["read", "write"]


def test_building_a_graph_of_very_many_tasks_is_a_cost_of_the_tasks():
    trace = on(in_rounds(layers(("tiny", [0.00001] * 1000)), [0] * 1000, 1.0), 4)
    losses = account(Study(trace, build_job([trace])), Pool(4)).account.losses
    assert losses[0].cause == "scheduler"
    assert losses[0].lost_s > 1


def test_a_retry_is_work_done_again():
    trace = made_trace(
        [1.0, 1.0], [(0, 1)], names=["flaky"], key=["k", "k"], outcome=[Outcome.ERRED, Outcome.DONE]
    )
    limit = analyse(trace).limits[0]
    assert (limit.cause, limit.lost_s) == ("recompute", approx(1, abs=0.02))
    assert "raised" in limit.evidence


@given(random_traces())
def test_every_account_adds_up_with_nothing_left_over(trace):
    analysis = analyse(trace)
    job = build_job([trace])
    shared = account(Study(trace, job, users=2), Pool(2, 2)).account
    for each, users in (*((found, 1) for found in analysis.accounts), (shared, 2)):
        assert all(loss.lost_s > 0 for loss in each.losses)
        assert each.useful_s + sum(loss.lost_s for loss in each.losses) == approx(each.wall_s)
        assert each.useful_s * each.pool.size == approx(users * analysis.tally.work_s)
    lost = [limit.lost_s for limit in analysis.limits]
    assert lost == sorted(lost, reverse=True)


def test_a_shuffles_outputs_that_wait_behind_a_hot_key_are_not_the_schedulers_fault():
    trace = on(layers(("group", [1.5] + [0.02] * 7), shard=[0.0] * 4 + [0.5] * 4), 2)
    first = analyse(trace).accounts[0].losses[0]
    assert (first.cause, first.step) == ("skew", "group")
