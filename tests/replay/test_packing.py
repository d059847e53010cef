"""Results that are slow to send, on traces built to show it."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from dasklimits.analysis.analyse import analyse
from dasklimits.replay import Pool, build_job, changes, simulate
from dasklimits.replay.engine.data import UNPACKING
from dasklimits.replay.packing import REAL_ITEM
from dasklimits.trace.model import Step, Transfers, Waits
from tests.analysis.made import in_rounds, layers, on

UNSENT = np.nan


def fan_in(count, **columns):
    """Its parts were made on worker 1, and joined on worker 0."""
    trace = layers(("part", [0.01] * count), ("join", [0.01]), worker=[1] * count + [0], **columns)
    return on(trace, 2, item_s=1e-5)


def test_one_worker_tells_what_a_long_list_costs_on_two():
    trace = on(
        layers(("part", [0.1] * 2), ("join", [0.01]), items=[50_000] * 2 + [0]), 1, item_s=1e-5
    )
    job = build_job([trace])
    assert simulate(job, Pool(1)).wall_s < 0.25
    crossing_s = 0.5 * REAL_ITEM * (1 + UNPACKING)
    assert simulate(job, Pool(2)).wall_s == approx(0.11 + crossing_s, abs=0.03)
    assert simulate(changes.without_transfers(job), Pool(2)).wall_s < 0.15
    assert "results of up to 50,000 items" in analyse(on(trace, 2, item_s=1e-5)).limits[0].evidence


def test_a_measured_send_scales_to_its_step_by_items():
    trace = fan_in(
        2, items=[1000, 3000, 0], packing=[0.05, UNSENT, UNSENT], wire_bytes=[1e4, UNSENT, UNSENT]
    )
    nodes = build_job([trace]).nodes
    assert nodes.pack_s == approx([0.05, 0.15, 0]) and nodes.wire_bytes == approx([1e4, 3e4, 28])


@pytest.mark.parametrize(("sent_s", "item_s"), [(0.05, 1e-5), (0.007, 7e-6), (0.0, 5e-6)])
def test_a_quicker_send_of_another_step_corrects_the_probes_time_for_an_item(sent_s, item_s):
    trace = fan_in(1, items=[1000, 1000], packing=[sent_s, UNSENT], wire_bytes=[1e4, UNSENT])
    assert build_job([trace]).nodes.pack_s[1] == approx(1000 * item_s * REAL_ITEM)


def test_one_slow_send_among_many_quick_ones_says_nothing_of_its_step():
    trace = fan_in(8, packing=[0.05] + [UNSENT] * 8, wire_bytes=[100] + [UNSENT] * 8)
    assert not build_job([trace]).nodes.pack_s.any()


def test_an_object_crosses_at_its_true_size():
    trace = fan_in(2, packing=[0, 0, UNSENT], wire_bytes=[2e8, 2e8, UNSENT])
    assert simulate(build_job([trace]), Pool(2)).moved_bytes == 2e8


def test_an_unsent_object_crosses_at_the_size_of_its_attributes():
    trace = on(layers(("part", [0.1] * 2), ("join", [0.01]), wire_bytes=[2e8, 2e8, UNSENT]), 1)
    assert simulate(build_job([trace]), Pool(2)).moved_bytes == 2e8


def test_workers_serialise_for_the_client_side_by_side():
    trace = layers(("rows", [0.001] * 8), items=5000, packing=0.1, wire_bytes=1e5, wait=0)
    trace = in_rounds(trace, [0] * 8, 0.001)
    fetch = np.array([0, 1.0])
    graphs = trace.submissions
    graphs = replace(graphs, sent=graphs.sent + fetch, busy=graphs.busy + fetch, fetching=fetch)
    waits = Waits(np.array([0.002]), np.array([0.001]), np.array([False]), np.zeros(1))
    job = build_job([replace(trace, submissions=graphs, waits=waits, wall_s=trace.wall_s + 1)])
    walls = [simulate(job, pool).wall_s for pool in (Pool(1), Pool(8), Pool(8, 1, 2))]
    assert walls == approx([1.0, 0.3, 0.6], abs=0.05)


def test_a_first_fetch_that_was_slow_to_serialise_is_no_cost_of_connecting():
    trace = fan_in(1, items=[1000, 0], packing=[0.05, UNSENT], wire_bytes=[1e4, UNSENT])
    fetch = Transfers(*(np.array([value]) for value in (0.0, 0.07, 1000, 1, 0)))
    assert build_job([replace(trace, transfers=fetch)]).overheads.connect_s == 0


@pytest.mark.parametrize(
    ("pool", "copies"), [(Pool(1), 0), (Pool(2), 1), (Pool(9), 3), (Pool(9, 1, 2), 6)]
)
def test_a_broadcast_takes_longer_on_more_workers(pool, copies):
    trace = on(in_rounds(layers(("use", [0.001])), [0], 1.5), 2)
    graphs = replace(trace.submissions, broadcasting=np.array([1.0, 0]))
    job = build_job([replace(trace, submissions=graphs)])
    assert simulate(job, pool).wall_s == approx(0.5 + copies, abs=0.02)
    assert simulate(changes.without_broadcasts(job), pool).wall_s == approx(0.5, abs=0.02)


def test_a_report_names_a_long_broadcast():
    trace = on(in_rounds(layers(("use", [0.05] * 8)), [0] * 8, 1.5), 2)
    graphs = replace(trace.submissions, broadcasting=np.array([1.4, 0]))
    assert "for broadcasts" in analyse(replace(trace, submissions=graphs)).limits[0].evidence


@pytest.mark.parametrize(("nbytes", "byte_s"), [(1e7, 2e-9), (1e4, 0)])
def test_a_large_shuffle_costs_the_loops_by_the_byte(nbytes, byte_s):
    split = np.arange(101) // 10 == 9
    trace = layers(
        ("read", [0.01] * 90),
        ("split", [0.001] * 10),
        ("barrier", [0.001]),
        shuffled=split * nbytes,
        worker_cpu=0.0003 + split * 0.02,
    )
    job = build_job([replace(trace, steps=(*trace.steps[:2], Step("barrier", barrier=True)))])
    assert job.overheads.shard_byte_s == approx(byte_s, rel=0.3)
    free_s = simulate(changes.without_transfers(job), Pool(1)).wall_s
    assert simulate(job, Pool(1)).wall_s - free_s == approx(10 * nbytes * byte_s, abs=0.07)
