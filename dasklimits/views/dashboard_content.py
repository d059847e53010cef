"""What the live page shows. Its parts are pieces of HTML, by the id of the element they fill."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dasklimits.analysis.results import Tally
from dasklimits.analysis.tally import tally_trace
from dasklimits.analysis.verdict import incomplete
from dasklimits.recorder.history import STILL_RUNNING, Job, Snapshot
from dasklimits.replay.job import Pool
from dasklimits.views import figures, figures_job, figures_timeline
from dasklimits.views.page import macros, render

logger = logging.getLogger("dasklimits")

_NOTHING = Tally((), Pool(1), 0, 0.0, 0.0, 0.0, 0.0, 0.0, (), (), ())
_STEP_ROWS = 5  # the figure keeps its height, so few steps must not stretch to fill it


def page(navigation: dict[str, Any]) -> str:
    amdahl = figures.draw_chart(figures_job.amdahl_chart(_NOTHING), "amdahl")
    steps = replace(figures_job.draw_steps(_NOTHING), height=amdahl.height)
    busy = figures_timeline.draw_busy()
    return render("live.html", amdahl=amdahl, steps=steps, busy=busy, **navigation)


def listing(jobs: Sequence[Job], shown: Job | None, wanted: str, passive: bool) -> dict[str, str]:
    parts = macros("live-parts.html")
    return {"status": parts.status(shown, wanted, passive), "jobs": parts.jobs(jobs, shown)}


def view(job: Job, snapshot: Snapshot) -> dict[str, Any]:
    """One job's parts, and the state of its figures, which is None while there is none to draw."""
    parts = macros("live-parts.html")
    try:
        tally, timeline = tally_trace(snapshot.trace())
    except Exception:
        logger.exception("Cannot work out the Limits page")
        return {"parts": {"summary": parts.failure(), "table": ""}, "figures": None}
    problems = incomplete([each for each in tally.problems if each != STILL_RUNNING])
    state = (
        figures.chart_state(figures_job.amdahl_chart(tally), "amdahl")
        | figures_job.steps_state(tally, _STEP_ROWS)
        | figures_timeline.busy_state(tally, timeline)
    )
    return {
        "parts": {"summary": parts.summary(job, tally, problems), "table": parts.steps(job, tally)},
        "figures": state if tally.tasks else None,
    }
