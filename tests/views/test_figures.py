import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.synthetic import made_trace, map_reduce
from dasklimits.analysis.tally import tally_trace
from dasklimits.views import figures, figures_graph, figures_job, figures_timeline
from dasklimits.views.document import Chart, Series


@given(st.integers(0, 2**32), st.integers(0, 400), st.integers(1, 60))
def test_merging_bounds_the_bars_and_loses_no_task_and_no_time(seed, count, most):
    random = np.random.default_rng(seed)
    row = random.integers(0, 3, count)
    start, stop = np.sort(random.random(2 * count) ** 3).reshape(-1, 2).T
    bars = figures_timeline.merged(row, start, stop, 1.0, most)
    assert len(bars.row) <= 2 * max(most, 3)
    assert bars.count.sum() == count
    assert (bars.busy * (bars.stop - bars.start)).sum() == pytest.approx((stop - start).sum())
    assert count > most or len(bars.row) == count


def test_the_timeline_of_a_large_job_stays_small():
    drawing = figures_timeline.draw_timeline(*tally_trace(map_reduce(100_000)))
    assert len(json.dumps(drawing.item())) < 1_000_000
    assert "share one bar" in drawing.note


def test_the_area_under_busy_threads_is_the_work():
    tally, timeline = tally_trace(map_reduce(300))
    data = figures_timeline.busy_state(tally, timeline)["busy.threads"]["data"]
    assert np.diff(data["x"]) @ data["y"][:-1] == pytest.approx(tally.work_s, rel=1e-3)


def many_steps(count=60):
    edges = [(a, b) for a, b in itertools.combinations(range(count), 2) if b - a in (1, 2, 7)]
    return tally_trace(made_trace(np.arange(1, count + 1), edges, np.arange(count)))[0]


def test_steps_past_the_limit_share_a_bar():
    tally = many_steps()
    state = figures_job.steps_state(tally)
    assert state["steps.names"]["data"]["text"][-1].startswith("52 other steps")
    bars = [state[f"steps.{kind}"]["data"] for kind in ("serial", "client", "parallel")]
    total = sum(sum(data["right"]) - sum(data["left"]) for data in bars)
    assert total == pytest.approx(tally.one_thread_s)


def test_a_large_graph_says_what_it_leaves_out():
    tally = many_steps()
    graph = figures_graph.lay_out(tally)
    assert [box.step.name for box in graph.boxes] == [f"step{n}" for n in range(30, 60)]
    edges = len(tally.edges) - len(graph.arrows)
    assert graph.note == f"Not drawn: 30 smaller steps and {edges} edges."


@given(st.floats(1e-9, 1e12), st.floats(1, 1e9))
def test_a_log_axis_has_a_few_ticks(low, ratio):
    series = Series("time", [1, 2], [low, low * ratio])
    state = figures.chart_state(Chart("", "x", "y", [series], log_y=True), "chart")
    assert 1 <= len(state["chart.y.ticks"]["ticks"]) <= 10
