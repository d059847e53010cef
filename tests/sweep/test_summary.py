"""Hand-made timings around real traces, so that no verdict depends on this machine's load."""

import time
from dataclasses import replace

import pytest
from distributed import Client

from dasklimits import record
from dasklimits.analysis.sweep import Run, summarise
from dasklimits.replay import Pool, predict
from dasklimits.views import terminal
from dasklimits.views.document import Document
from dasklimits.views.sweep import sweep_blocks


@pytest.fixture(scope="module")
def trace(pool):
    with Client(pool.scheduler_address) as client, record(client=client) as recording:
        client.gather(client.map(time.sleep, [0.05] * 16, pure=False))
    return recording.trace


def alone(trace, workers, wall_s, **measured):
    run = Run(workers, workers, 2, 1, wall_s, work_s=8, cpu_s=8, core_wait_s=0, trace=trace)
    return replace(run, **measured)


def text(sweep):
    return " ".join(terminal.as_text(Document("", sweep_blocks(sweep))).split())


def test_rows_hold_the_median_its_speedup_and_the_error(trace):
    walls = [(1, 10), (1, 12), (1, 50), (2, 7.5), (4, 5.25)]
    sweep = summarise([alone(trace, workers, wall) for workers, wall in walls])
    assert [row.wall_s for row in sweep.rows] == [12, 7.5, 5.25]
    assert [row.efficiency for row in sweep.rows] == pytest.approx([1, 0.8, 4 / 7])
    assert [row.karp_flatt for row in sweep.rows] == pytest.approx([None, 0.25, 0.25])
    predicted = predict([trace] * 3, Pool(4, 1, 2)).wall_s
    assert sweep.rows[2].error == pytest.approx(predicted / 5.25 - 1)


@pytest.mark.parametrize(
    ("measured", "cause", "words"),
    [
        ({"work_s": 16, "core_wait_s": 8}, "cores", "50% of their time waiting"),
        ({"work_s": 16, "cpu_s": 16}, "cores", "16 s of CPU, not 8 s"),
        ({"work_s": 16}, "unexplained", "100% longer"),
        ({"work_s": 16, "core_wait_s": 8, "cores": 8}, "unexplained", "another program"),
        ({}, "unexplained", "between them"),
    ],
)
def test_the_machine_is_blamed_only_on_evidence(trace, measured, cause, words):
    runs = [alone(trace, 1, 200), alone(trace, 2, 100), alone(trace, 4, 100, **measured)]
    sweep = summarise(runs)
    assert (sweep.plateau.cause, sweep.plateau.workers) == (cause, 2)
    assert words in text(sweep)


def test_a_plateau_that_spare_cores_would_not_lift_is_the_jobs(trace):
    free = predict([trace], Pool(64, 1)).wall_s
    sweep = summarise([alone(trace, 16, free), alone(trace, 64, free, core_wait_s=4)])
    assert sweep.plateau.cause == "job"
    assert "gains little beyond 16 workers" in text(sweep)


def test_good_scaling_has_no_plateau(trace):
    assert summarise([alone(trace, 1, 8), alone(trace, 4, 2.1)]).plateau is None


def test_users_give_the_serial_time_and_say_that_the_pool_was_idle(trace):
    one = alone(trace, 4, 1.0)
    runs = [one, replace(one, users=4, wall_s=1.8), replace(one, users=5, wall_s=2.25)]
    sweep = summarise(runs)
    split = sweep.to_dict()["multi_user"]
    assert (split["serial_s"], split["parallel_s"]) == pytest.approx((0.7333, 1.0667), abs=1e-4)
    assert "one user leaves 55% of the pool idle" in text(sweep)
    assert "full at 4 users" in text(sweep)
    assert not sweep.warnings
    crowded = summarise([one, replace(runs[1], core_wait_s=4)])
    assert "makes serial time look parallel" in text(crowded)
