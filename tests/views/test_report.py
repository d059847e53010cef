import math
import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.browser import visit
from benchmarks.synthetic import made_trace
from dasklimits.analysis.analyse import analyse
from dasklimits.analysis.wording import pool_name
from dasklimits.trace.model import Worker
from dasklimits.units import seconds
from dasklimits.views.document import Chart, Document, Series, Table, Text
from dasklimits.views.page import analysis_page, document_page, notebook_html
from dasklimits.views.terminal import printable
from tests.views.browsing import MARKUP, drawn

pytestmark = pytest.mark.browser


def fan(name="load", **changes):
    """One long task, sixteen that use it, and one that gathers them."""
    edges = [(0, n) for n in range(1, 17)] + [(n, 17) for n in range(1, 17)]
    names = [name, "clean", "write"]
    keys = [name, *map(str, range(17))]
    trace = made_trace([4] + [1] * 17, edges, [0] + [1] * 16 + [2], names, key=keys)
    return analyse(replace(trace, **changes), price=2.0)


@pytest.fixture
def show(page, tmp_path):
    """Open a page from a file with the network off. It must ask for nothing else."""
    path = tmp_path / "page.html"

    def show(html):
        path.write_text(html, encoding="utf-8")
        page.context.set_offline(True)
        visit(page, path.as_uri())

    yield show
    assert {url for url in page.requests if not url.startswith("data:")} == {path.as_uri()}


def fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    return page.wait_for_function(f"() => document.documentElement.scrollWidth <= {width}")


def test_the_report_has_its_parts_in_order_and_its_control_picks_a_pool(page, show):
    analysis = fan()
    show(analysis_page(analysis, [Text("Rows: 5")]))
    sections = page.eval_on_selector_all("section", "all => all.map((each) => each.id)")
    assert sections == ["verdict", "pools", "causes", "changes", "run", "graph", "assumptions"]
    assert page.locator(".verdict li").all_inner_texts() == list(analysis.verdict)
    assert "Rows: 5" in page.inner_text("#verdict")
    assert analysis.changes[0].action in page.inner_text("#changes")
    assert re.search(r"narrow · \d+ B\s+wide · \d+ B", page.text_content(".graph .scroll"))
    speedups = [analysis.tally.speedup(point.outlook.wall_s) for point in analysis.curve]
    assert drawn(page, "speedup.0")["y"] == speedups
    assert "recommended" in page.inner_text(".pool:visible")

    slider = page.get_by_label("Pick a pool")
    for key, point in (("Home", analysis.curve[0]), ("End", analysis.curve[-1])):
        slider.press(key)
        shown, outlook = page.inner_text(".pool:visible"), point.outlook
        for figure in (pool_name(outlook.pool), seconds(outlook.wall_s), seconds(outlook.core_s)):
            assert figure in shown
        assert drawn(page, "speedup.pool", "location") == outlook.pool.size
    assert "serial-step" in shown
    page.hover("#busy")
    page.get_by_text("1 busy at").wait_for()
    assert fits(page, 360)


def test_names_stay_text_and_an_incomplete_recording_is_plain(page, show):
    analysis = fan(MARKUP, workers=(Worker("$$w$$<img>", 1),), problems=("A worker died.",))
    show(analysis_page(analysis))
    assert "incomplete" in page.title()
    assert "A worker died." in page.locator("#verdict .warning").first.inner_text()
    assert printable(MARKUP) in page.inner_text("#graph table")

    plot = page.locator("#timeline")
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    plot.hover(position={"x": 170, "y": box["height"] - 62})
    tip = page.locator(".bk-tooltip-content:visible")
    assert "</script><img src=x" in tip.inner_text()
    assert not page.locator("img").count()
    assert fits(page, 360)

    page.set_content(notebook_html(analysis))
    for text in (*analysis.verdict[:2], printable(MARKUP), "Incomplete recording"):
        assert text in page.inner_text(".limits")
    assert not page.locator("img, script").count()


@pytest.mark.parametrize(("durations", "plots"), [([], 0), ([0.0], 5)])
def test_a_job_of_no_task_or_one_has_a_report(page, show, durations, plots):
    show(analysis_page(analyse(made_trace(durations))))
    assert page.locator(".plot").count() == plots
    assert not re.search(r"\b(nan|inf|None)\b", page.inner_text("main"))


def test_a_document_draws_what_its_axes_can_show(page, show):
    series = [
        Series(MARKUP, np.arange(4), [1, 2, math.inf, 3]),
        Series("measured", [2], [2], "points", low=[1], high=[3]),
        Series("nothing", [], []),
    ]
    blocks = [
        Text(MARKUP, "warning"),
        Chart(MARKUP, "$$x$$", MARKUP, series, log_x=True, log_y=True),
        Table(MARKUP, [MARKUP, "Runs"], [[MARKUP, "1"]]),
    ]
    show(document_page(Document(MARKUP, blocks, [MARKUP])))
    assert page.inner_text("main").count(printable(MARKUP)) == 8
    assert drawn(page, "chart0.0")["x"] == [1, 3]
    assert not page.locator("img").count()
    assert fits(page, 360)
