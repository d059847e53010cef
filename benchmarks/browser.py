"""The system's Chromium, driven by Playwright, for the benchmark and the tests of pages."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

_DRAWN = """() => window.Bokeh?.documents.length === document.querySelectorAll(".plot").length
    && Bokeh.documents.every((figures) => figures.is_idle)"""


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


def visit(page, url):
    """Return once Bokeh has drawn every figure."""
    page.goto(url)
    page.wait_for_function(_DRAWN)
