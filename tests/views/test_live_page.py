import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import get_ident
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from distributed import Client, LocalCluster

from benchmarks.browser import visit
from dasklimits import record
from dasklimits.pools.embedded import embedded_pool
from dasklimits.recorder.history import Job
from dasklimits.views import dashboard, dashboard_content
from tests.views.browsing import MARKUP, wait_for_tasks, watch_a_job


@contextmanager
def pool_with(dashboard_address="127.0.0.1:0", **scheduler):
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "n_workers": 1}
    with (
        LocalCluster(
            dashboard_address=dashboard_address, scheduler_kwargs=scheduler, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client, f"http://127.0.0.1:{cluster.scheduler.http_server.port}"


def get(url):
    with urlopen(url) as response:
        return response.read().decode()


def missing(url):
    with pytest.raises(HTTPError, match="404") as caught:
        get(url)
    with caught.value as response:
        return response.read().decode()


@pytest.mark.browser
def test_it_follows_a_plain_job_on_the_embedded_pool(page):
    with embedded_pool(2, 1) as client:
        watch_a_job(page, client.dashboard_link.replace("status", "limits"), client)
        page.close()


@pytest.mark.browser
def test_from_empty_to_a_list_of_jobs_under_a_prefix(page):
    with pool_with(http_prefix="/team/a", preload=["dasklimits.preload"]) as (client, root):
        visit(page, f"{root}/team/a/limits/")
        page.get_by_text("Run any Dask job").wait_for()
        assert page.is_hidden("#figures")
        assert page.inner_text(".navbar .active") == "Limits"

        with Client(client.scheduler.address, name=MARKUP) as other:
            other.gather([other.submit(abs, n, key=(MARKUP, n)) for n in range(2)])
        wait_for_tasks(page, 2)
        assert "script><img" in page.inner_text("#table")
        assert "</script><img" in page.inner_text("#jobs")

        client.gather(client.map(abs, range(3)))
        wait_for_tasks(page, 3)
        page.locator("#jobs time").last.click()
        wait_for_tasks(page, 2)
        assert not page.locator(".limits img").count()
        assert not page.faults

    page.locator("#offline").wait_for()
    page.close()
    page.faults.clear()  # the requests that found no scheduler


def test_record_adds_the_page_and_one_link():
    with pool_with() as (client, root):
        missing(f"{root}/limits")
        for count in (2, 3):
            with record(client=client):
                client.gather(client.map(abs, range(count), pure=False))
        assert get(f"{root}/status").count('href="limits"') == 1
        state = json.loads(get(f"{root}/limits/state.json?job=gone"))
        assert "left the list" in state["parts"]["status"]
        assert state["parts"]["jobs"].count(".trace") == 2
        assert "3 tasks" in state["view"]["parts"]["summary"]
        assert "left the list" in missing(f"{root}/limits/gone.trace")


def test_a_scheduler_without_a_dashboard_gets_no_page():
    with pool_with(dashboard=False, preload=["dasklimits.preload"]) as (_, root):
        missing(f"{root}/limits")


def test_a_job_whose_pool_was_restarted_says_that_it_is_incomplete():
    with pool_with(preload=["dasklimits.preload"]) as (client, root):
        with record(client=client):
            client.submit(abs, 1).result()
            client.restart(wait_for_workers=False)
        summary = json.loads(get(f"{root}/limits/state.json"))["view"]["parts"]["summary"]
        assert "Incomplete recording" in summary
        assert "restarted" in summary


def test_figures_are_worked_out_once_for_all_viewers_and_off_the_loop(monkeypatch):
    threads, view = [], dashboard_content.view
    monkeypatch.setattr(dashboard, "LEAST_PAUSE_S", 1000)
    monkeypatch.setattr(
        dashboard_content, "view", lambda *args: threads.append(get_ident()) or view(*args)
    )
    with pool_with(preload=["dasklimits.preload"]) as (client, root), ThreadPoolExecutor() as many:
        client.submit(abs, 1).result()
        states = [*map(json.loads, many.map(get, [f"{root}/limits/state.json"] * 6))]
        assert all(state["view"]["figures"] for state in states)
        assert len(threads) == 1
        assert threads[0] != client.run_on_scheduler(lambda: get_ident())
        again = get(f"{root}/limits/state.json?have={states[0]['version']}")
        assert json.loads(again)["view"] is None


def test_a_view_waits_out_its_pause_unless_the_job_has_come_to_rest():
    running, done = Job("a", "c", 0, True, 10), Job("a", "c", 0, False, 20)
    view = dashboard._View(running, "", made=0, pause_s=100)
    assert not view.is_stale(running, now=1)
    assert not view.is_stale(done, now=2)  # it may be between two rounds
    assert view.is_stale(done, now=3)
    assert view.is_stale(running, now=101)
