"""The Limits page of Dask's dashboard: its routes, and the pace at which it is worked out.

The page is no Bokeh server session, whose every step would run on the scheduler's loop. It is a
fixed page that asks for its state, which a thread works out once for all who watch.
"""

import asyncio
import json
import re
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from time import monotonic, thread_time
from typing import TYPE_CHECKING, Any

from tornado import web

from dasklimits.trace import to_bytes

if TYPE_CHECKING:
    from dasklimits.recorder.history import History, Job

PAGE = "limits"
DUTY = 0.015  # the share of the scheduler's time that the page may take: the two share a GIL
LEAST_PAUSE_S = 0.5
_RESTING = 10  # how many times longer the figures of a job at rest are kept


def mount(scheduler: Any, history: "History") -> None:
    """Add the page and its link to a scheduler's dashboard. Without a dashboard, do nothing."""
    application = scheduler.http_application
    dashboard = next((app for app in application.applications if hasattr(app, "app_paths")), None)
    if dashboard is None:
        return
    from distributed.dashboard.scheduler import template_variables

    navigation = template_variables(scheduler)  # memoised, so every page shares its list
    if PAGE in navigation["pages"]:
        return
    navigation["pages"].insert(navigation["pages"].index("info"), PAGE)
    live = {"live": _Live(history, navigation)}
    home = f"{dashboard.prefix.rstrip('/')}/{PAGE}"
    root = re.escape(home)
    routes = [
        (root, _Page, live),
        (f"{root}/", web.RedirectHandler, {"url": f"../{PAGE}", "permanent": False}),
        (rf"{root}/state\.json", _State, live),
        (rf"{root}/(\w+)\.trace", _Download, live),
    ]
    application.add_handlers(".*$", routes)


@dataclass
class _View:
    job: "Job"  # as it was when the view was made
    text: str  # JSON
    made: float
    pause_s: float
    seen: "Job | None" = None  # as it was at the last request
    seen_since: float = 0.0

    def is_stale(self, job: "Job", now: float) -> bool:
        """A job that has come to rest shows its last figures without waiting out the pause."""
        if job != self.seen:
            self.seen, self.seen_since = job, now
        if job.running:
            return now - self.made > self.pause_s
        if job == self.job:
            return now - self.made > _RESTING * self.pause_s
        return now - self.made > self.pause_s or now - self.seen_since > LEAST_PAUSE_S


class _Live:
    def __init__(self, history: "History", navigation: dict[str, Any]) -> None:
        self.history = history
        self._navigation = navigation
        self._views: dict[str, _View] = {}
        self._turn = asyncio.Lock()
        self._page = ""

    @cached_property
    def _content(self) -> Any:
        """Bokeh's plotting and the analysis load when someone first looks."""
        return import_module("dasklimits.views.dashboard_content")

    async def page(self) -> str:
        async with self._turn:
            if not self._page:
                self._page = await asyncio.to_thread(lambda: self._content.page(self._navigation))
        return self._page

    async def state(self, wanted: str, have: str) -> str:
        """The list of jobs, and the view of one unless the browser has that version."""
        await self.page()
        async with self._turn:
            jobs = self.history.recent()
            listed = {job.id: job for job in jobs}
            self._views = {key: view for key, view in self._views.items() if key in listed}
            shown = listed.get(wanted) or max(jobs, key=lambda job: job.running, default=None)
            view = await self._view(shown) if shown else None
        parts = self._content.listing(jobs, shown, wanted, self.history.passive)
        version = str(hash(view.text)) if view else ""
        text = view.text if view and version != have else "null"
        return f'{{"version": "{version}", "parts": {json.dumps(parts)}, "view": {text}}}'

    async def trace(self, job: str) -> bytes | None:
        async with self._turn:
            snapshot = self.history.snapshot(job)
            if snapshot is None:
                return None
            return await asyncio.to_thread(lambda: to_bytes(snapshot.trace()))

    async def _view(self, job: "Job") -> _View:
        view = self._views.get(job.id)
        if view is None or view.is_stale(job, monotonic()):
            snapshot = self.history.snapshot(job.id)

            def work_out() -> tuple[str, float]:
                began = thread_time()
                return json.dumps(self._content.view(job, snapshot)), thread_time() - began

            text, cost_s = await asyncio.to_thread(work_out)
            pause_s = max(cost_s / DUTY, LEAST_PAUSE_S)
            view = self._views[job.id] = _View(job, text, monotonic(), pause_s)
        return view


class _Handler(web.RequestHandler):
    def initialize(self, live: _Live) -> None:
        self.live = live
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")

    def compute_etag(self) -> None:
        """Hashing a large answer would hold up the loop."""


class _Page(_Handler):
    async def get(self) -> None:
        self.write(await self.live.page())


class _State(_Handler):
    async def get(self) -> None:
        wanted, have = self.get_argument("job", ""), self.get_argument("have", "")
        self.set_header("Content-Type", "application/json")
        self.write(await self.live.state(wanted, have))


class _Download(_Handler):
    async def get(self, job: str) -> None:
        trace = await self.live.trace(job)
        if trace is None:
            self.set_status(404)
            self.write("This job has left the list of recent jobs. Run it again.")
            return
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Content-Disposition", f'attachment; filename="job-{job}.trace"')
        self.write(trace)
