import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from dasklimits.errors import LimitsError
from dasklimits.replay import Pool, build_job, changes, simulate
from dasklimits.replay.ideal import ideal_schedule
from tests.analysis.made import chain, in_rounds, layers, random_traces


@given(random_traces(), st.data())
def test_a_split_keeps_the_work_and_the_order_and_never_lengthens_the_span(trace, data):
    job = build_job([trace])
    count = len(job.nodes)
    pieces = np.array(data.draw(st.lists(st.integers(1, 4), min_size=count, max_size=count)))
    split = changes.split(job, pieces)
    nodes = split.nodes
    assert np.bincount(nodes.row, nodes.work_s) == approx(job.nodes.work_s)
    assert (nodes.inputs < nodes.users).all()
    joined = set(zip(nodes.row[nodes.inputs], nodes.row[nodes.users], strict=True))
    assert joined == set(zip(job.nodes.inputs, job.nodes.users, strict=True))
    assert ideal_schedule(split).span_s <= ideal_schedule(job).span_s + 1e-9
    schedule = simulate(split, Pool(2))
    assert schedule.wall_s >= schedule.stop.max()


def test_the_client_waits_for_every_piece_of_a_split_result():
    job = build_job([in_rounds(layers(("work", [1.0] * 2)), [0, 1], 0.5)])
    assert simulate(changes.split_steps(job, {0: 4}), Pool(2)).wall_s == approx(2, abs=0.05)


def test_steps_that_are_split_alike_stay_narrow():
    job = build_job([layers(("a", [1.0] * 2), ("b", [1.0] * 2))])
    assert len(changes.split_steps(job, {0: 5, 1: 5}).nodes.inputs) == 10


def test_a_split_too_large_to_replay_is_refused():
    with pytest.raises(LimitsError, match="fewer pieces"):
        changes.split_steps(build_job([layers(("a", [1.0] * 10))]), {0: 10**6})


def test_only_the_named_step_gets_faster():
    job = changes.faster(build_job([layers(("a", [1.0]), ("b", [1.0]))]), 1, 4)
    assert job.nodes.work_s == approx([1, 0.25])


def test_the_end_of_an_undone_chain_still_waits_for_all_of_it():
    job = changes.unchained(build_job([chain(9, 1.0)]), np.ones(9, bool))
    assert sorted(job.nodes.inputs) == list(range(8))
    assert ideal_schedule(job).span_s == approx(2, abs=0.01)
