import pytest

from tests.views.browsing import browser, page, watch_a_job

__all__ = ["browser", "page"]


@pytest.mark.browser
def test_the_live_page_follows_a_plain_job(stack, page):
    with stack.client() as client:
        watch_a_job(page, f"{stack.dashboard}/limits", client)
