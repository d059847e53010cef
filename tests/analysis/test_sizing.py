from dataclasses import replace

import pytest
from pytest import approx

from dasklimits.analysis.analyse import analyse
from dasklimits.analysis.sizing import size_pool
from dasklimits.analysis.study import Study
from dasklimits.replay import Pool, build_job
from tests.analysis.made import chain, layers, on, one_read

TWELVE = layers(("work", [1.0] * 12))


def studied(trace, **options):
    return Study(trace, build_job([trace]), **options)


def test_the_search_agrees_with_trying_every_pool():
    study = studied(one_read())
    walls = {workers: study.outlook(Pool(workers)).wall_s for workers in range(1, 41)}
    best_s = min(walls.values())
    sizing = size_pool(studied(one_read()), threads=1)
    assert sizing.fastest.wall_s == approx(best_s, rel=0.05)
    assert sizing.recommended.wall_s <= 1.1 * sizing.fastest.wall_s
    assert sizing.recommended.pool.workers <= min(n for n in walls if walls[n] <= 1.1 * best_s) + 1


def test_no_more_threads_are_advised_than_there_are_tasks():
    sizing = size_pool(studied(TWELVE, price=3.6))
    assert sizing.recommended.pool == sizing.fastest.pool == Pool(12)
    assert (sizing.fastest.core_s, sizing.fastest.cost) == approx((12, 0.012), rel=0.02)


def test_a_chain_gets_one_thread():
    assert size_pool(studied(on(chain(20, 0.1), 4))).recommended.pool == Pool(1)


def test_python_that_holds_the_gil_gets_processes():
    trace = on(layers(("crunch", [0.5] * 8), cpu=0.5, gil_samples=50, gil_held=50), 1, 4)
    assert size_pool(studied(trace)).recommended.pool == Pool(8, 1)


def test_a_choice_among_given_pools():
    sizing = size_pool(studied(TWELVE), among=[Pool(2), Pool(4, 4), Pool(8, 4)])
    assert sizing.recommended.pool == Pool(4, 4)


@pytest.mark.parametrize(("deadline_s", "threads"), [(100, 1), (4.5, 3), (2.5, 6), (1.5, 12)])
def test_a_deadline_gets_the_smallest_pool_that_meets_it(deadline_s, threads):
    assert size_pool(studied(TWELVE), deadline_s).deadline.met_by.pool.size == threads


def test_a_deadline_below_the_span_names_the_step():
    deadline = size_pool(studied(one_read()), 0.5).deadline
    assert deadline.met_by is None
    assert "critical path" in deadline.answer
    assert '"read"' in deadline.answer


def test_a_deadline_lost_to_overhead_names_the_cause():
    deadline = size_pool(studied(layers(("tiny", [0.0001] * 100))), 0.005).deadline
    assert deadline.met_by is None
    assert "scheduler" in deadline.answer


@pytest.mark.parametrize(
    ("trace", "facts", "verdict"),
    [
        (TWELVE, {}, "use one machine's cores"),
        (TWELVE, {"rows": 3199, "input_bytes": 915_000}, "do not distribute"),
        (TWELVE, {"rows": 10**9, "input_bytes": 10**11}, "distribute"),
        (TWELVE, {"rows": "many"}, "use one machine's cores"),
        (layers(("tiny", [0.00001] * 100)), {}, "do not distribute"),
        (layers(("work", [10.0] * 64)), {}, "distribute"),
    ],
)
def test_whether_to_distribute(trace, facts, verdict):
    assert analyse(replace(trace, facts=facts)).distribution.verdict == verdict
