import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from pytest import approx

from benchmarks.synthetic import made_trace
from dasklimits.analysis.tally import tally_trace
from dasklimits.replay import Pool, build_job, simulate
from dasklimits.trace.model import Outcome, Step
from tests.analysis.made import chain, in_rounds, layers, on, one_read, random_traces

REFERENCE = layers(
    ("schema", [0.150]),
    ("plan", [0.100]),
    ("filter", [3.199 / 8] * 8),
    ("local-reduce", [3.199 / 8] * 8),
    ("shuffle", [0.008] * 5),
    ("final-reduce", [0.001] * 5),
    ("write", [0.060]),
)


def test_the_reference_chain_has_its_known_ceiling():
    tally, _ = tally_trace(REFERENCE)
    assert (tally.work_s, tally.serial_s) == approx((6.753, 0.310))
    assert tally.task_ceiling == approx(21.78, abs=0.005)
    assert [step.serial_s for step in tally.steps] == approx([0.15, 0.1, 0, 0, 0, 0, 0.06])


def test_only_steps_that_gather_partitions_block():
    tally, _ = tally_trace(REFERENCE)
    assert [step.name for step in tally.steps if step.kind == "blocking"] == ["shuffle", "write"]
    assert [(stage.steps, stage.bytes_in) for stage in tally.stages] == [
        ((0, 1, 2, 3), 0),
        ((4, 5), 8 * 28),
        ((6,), 5 * 28),
    ]


def test_a_p2p_shuffle_is_one_boundary_with_the_bytes_that_it_moved():
    trace = layers(
        ("send", [0.1] * 4),
        ("barrier", [0.0]),
        ("receive", [0.1] * 2),
        shuffled=[1000] * 4 + [0] * 3,
        shard=[np.nan] * 5 + [0, 0.5],
    )
    steps = (Step("send"), Step("barrier", barrier=True), Step("receive"))
    tally, _ = tally_trace(replace(trace, steps=steps))
    assert [stage.bytes_in for stage in tally.stages] == [0, 4000]
    assert tally.steps[2].kind == "blocking"


def test_the_tail_of_a_long_task_is_serial():
    tally, timeline = tally_trace(layers(("work", [1.0, 0.3, 0.2])))
    assert (tally.serial_s, tally.parallel_s) == approx((0.7, 0.8))
    assert timeline.critical.tolist() == [True, False, False]
    assert timeline.serial.stop - timeline.serial.start == approx([0.7])


def test_tasks_that_the_client_sends_one_by_one_are_serial():
    tally, timeline = tally_trace(in_rounds(layers(("work", [0.1] * 5)), range(5), 0.2))
    assert (tally.serial_s, tally.client_s, tally.span_s) == approx((0.5, 1.0, 1.5))
    assert len(timeline.client.start) == 5
    assert timeline.critical.all()


def test_each_step_has_its_share_of_the_work_and_of_the_path():
    read, parse, _ = tally_trace(one_read())[0].steps
    assert (read.work_share, parse.work_share) == approx((1 / 4.21, 3.2 / 4.21))
    assert (read.path_share, parse.path_share) == approx((1 / 1.062, 0.05 / 1.062))


def test_scattered_data_is_no_task():
    trace = layers(
        ("table", [0.0]), ("use", [0.1] * 2), outcome=[Outcome.DATA, 0, 0], submission=[-1, 0, 0]
    )
    tally, _ = tally_trace(trace)
    assert (tally.tasks, [step.name for step in tally.steps]) == (2, ["use"])
    assert tally.task_ceiling == math.inf


def test_a_recording_without_tasks_is_all_client_time():
    tally, _ = tally_trace(made_trace([]))
    assert (tally.tasks, tally.client_s, tally.ceiling) == (0, tally.wall_s, 1)


@pytest.mark.parametrize("workers", [1, 4])
def test_a_chain_is_serial_on_any_pool(workers):
    assert tally_trace(on(chain(12, 0.1), workers))[0].serial_fraction == approx(1)


@given(random_traces())
def test_the_parts_add_up_and_no_replay_beats_the_span(trace):
    tally, _ = tally_trace(trace)
    assert sum(step.serial_s + step.parallel_s for step in tally.steps) == approx(tally.work_s)
    assert tally.serial_s <= tally.span_s + 1e-9
    assert sum(step.path_share for step in tally.steps) <= 1 + 1e-9
    assert simulate(build_job([trace]), Pool(4, 4)).wall_s >= tally.span_s - 1e-9
