"""Fixtures and steps for tests in a real browser."""

import os
import re
import time
from pathlib import Path

import pytest
from distributed import Event

from benchmarks.browser import CHROMIUM, chromium, visit
from dasklimits.trace import load

MARKUP = "</script><img src=x onerror=alert(1)> $$x^2$$ @{tip} {{ 7*7 }} \x1b[31m"


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running in this thread, so it ends with the module."""
    if not CHROMIUM:
        leave = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        leave("There is no Chromium. Install Debian's chromium package.")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A tab that fails its test on any error or warning in its console, and on any dialog."""
    with browser.new_context() as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.faults, page.requests = [], []
        page.on("console", lambda m: m.type in ("error", "warning") and page.faults.append(m.text))
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: page.requests.append(request.url))
        yield page
        assert not page.faults


def drawn(page, model, name="data"):
    """A property of a named Bokeh model, as the browser has it."""
    return page.evaluate(
        """([model, name]) => JSON.parse(JSON.stringify(
            Bokeh.documents.map((each) => each.get_model_by_name(model)).find(Boolean)[name],
            (_, value) => (ArrayBuffer.isView(value) ? [...value] : value)))""",
        [model, name],
    )


def wait_for_tasks(page, count):
    page.locator("#summary").get_by_text(re.compile(rf"\b{count} tasks in")).wait_for()


def watch_a_job(page, url, client):
    """Open the live page during a plain Dask job, which an event holds at the halfway point."""

    def nap(*_):
        time.sleep(0.05)

    tag = os.urandom(16).hex()
    gate = Event(tag, client=client)
    first = client.submit(nap, key=f"load-{tag}")
    half = [client.submit(nap, first, key=(f"clean-{tag}", n)) for n in range(5)]
    held = client.submit(lambda *_: Event(tag).wait(), half, key=f"hold-{tag}")
    rest = [client.submit(nap, held, key=(f"score-{tag}", n)) for n in range(4)]

    def figures():
        names = ("steps.parallel", "steps.names", "amdahl.1", "amdahl.3", "busy.threads")
        return [drawn(page, name) for name in names]

    try:
        visit(page, url)
        wait_for_tasks(page, 7)
        assert page.inner_text("#status .badge") == "running"
        assert not re.search("score|critical path", page.inner_text("#table"))
        assert not page.locator("#summary .warning").count()
        before = figures()
    finally:
        gate.set()  # or the held task would keep a thread of the shared pool
    client.gather(rest)
    wait_for_tasks(page, 11)
    page.get_by_text("For the best pool").wait_for()
    assert page.inner_text("#status .badge") == "finished"
    assert "score" in page.inner_text("#table")
    assert all(now != then for now, then in zip(figures(), before, strict=True))
    assert drawn(page, "amdahl.3")["x"] == [sum(client.nthreads().values())]

    with page.expect_download() as download:
        page.click("text=Download its trace")
    trace = load(Path(download.value.path()))
    assert (len(trace.tasks), trace.complete) == (11, True)
    origin = "/".join(url.split("/")[:3])
    assert all(each.startswith((origin, "data:")) for each in page.requests)
