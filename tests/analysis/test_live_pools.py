"""The tally and the causes, from real recordings of sleeping tasks."""

import pytest
from distributed import Client, LocalCluster
from pytest import approx

from benchmarks.causes_tally import reference_chain, relay
from dasklimits import record


@pytest.fixture
def one_worker():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


def analysed(job, client):
    with record(client=client) as recording:
        job(client)
    return recording.analysis


@pytest.mark.parametrize("pool_fixture", ["one_worker", "client"])
def test_the_reference_chain_tallies_to_its_ceiling_on_any_pool(pool_fixture, request):
    client = request.getfixturevalue(pool_fixture)
    for _ in range(3):  # a stalled machine can only add serial time
        analysis = analysed(reference_chain, client)
        if analysis.task_ceiling > 0.95 * 21.78:
            break
    assert analysis.task_ceiling == approx(21.78, rel=0.05)
    assert analysis.steps.nlargest(3, "serial_s").name.tolist() == ["schema", "plan", "write"]


def test_a_relay_over_four_workers_is_serial_however_busy_each_looks(client):
    analysis = analysed(relay, client)
    assert len(set(analysis.timeline.worker)) == 4
    assert analysis.serial_fraction > 0.97
    assert "dependencies" in analysis.limits.cause.tolist()
