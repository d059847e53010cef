"""Figures over time: busy threads, and tasks by worker. Their size is bounded, whatever the job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from bokeh.models import BoxZoomTool, CustomJS, PanTool, ResetTool

from dasklimits.analysis.results import Tally, Timeline
from dasklimits.trace.model import Floats, Ints
from dasklimits.units import counted, percent, seconds
from dasklimits.views import figures
from dasklimits.views.figures import (
    BLUE,
    GREEN,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    YELLOW,
    Drawing,
    Fill,
    State,
    Stroke,
)
from dasklimits.views.figures_job import CLIENT, PARALLEL, SERIAL

MOST_BARS = 4000  # a row with more than its share of these has its short tasks merged
_SLICES = 240
_COLOURS = (SKY, ORANGE, GREEN, PURPLE, BLUE, YELLOW, RED)  # for the largest steps
_MOST_LABELS = 32
_TIME = "Time since the recording began (s)"
_OTHER = Fill(figures.GREY)


def draw_busy() -> Drawing:
    plot = figures.frame("busy", _TIME, "Busy (threads)")
    data = figures.source("busy.threads", "x", "y", "size", "tip")
    plot.varea_step("x", 0, "y", source=data, step_mode="after", color=PARALLEL.colour)
    plot.step("x", "size", source=data, color=figures.INK, line_dash=[8, 4])
    line = plot.line("x", "y", source=data, line_alpha=0)
    figures.add_tips(plot, [line], mode="vline", line_policy="prev")
    plot.yaxis[0].ticker.update(min_interval=1, desired_num_ticks=4)
    legend: list[tuple[str, Fill | Stroke]] = [
        ("running a task", PARALLEL),
        ("in the pool", Stroke(figures.INK, (8, 4), 1)),
    ]
    return Drawing(plot, legend, "Busy threads over time", height=190)


def busy_state(tally: Tally, timeline: Timeline) -> State:
    end = _end(tally, timeline)
    edges = np.linspace(0, end, _SLICES + 1)
    done = _elapsed(timeline.start, edges) - _elapsed(timeline.stop, edges)
    busy = np.round(np.diff(done) / np.diff(edges), 3).clip(0).tolist()
    x, y, size = edges.tolist(), busy + busy[-1:], tally.pool.size
    tips = [f"{count:.3g} busy at {seconds(at)}" for at, count in zip(x, y, strict=True)]
    return {
        "busy.threads": {"data": {"x": x, "y": y, "size": [size] * len(x), "tip": tips}},
        "busy.x": {"start": 0, "end": end},
        "busy.y": {"start": 0, "end": 1.1 * max(size, *busy, 1)},
    }


def _elapsed(moments: Floats, edges: Floats) -> Floats:
    """For each edge, the time since each earlier moment, summed."""
    slot = np.searchsorted(edges, moments)
    counts = np.bincount(slot, minlength=len(edges) + 1).cumsum()[:-1]
    sums = np.bincount(slot, moments, len(edges) + 1).cumsum()[:-1]
    return counts * edges - sums


def _end(tally: Tally, timeline: Timeline) -> float:
    return float(timeline.stop.max(initial=tally.wall_s)) or 1.0


@dataclass(frozen=True)
class Bars:
    row: Ints
    start: Floats
    stop: Floats
    busy: Floats  # the share of the bar that its intervals cover
    count: Ints
    longest: Ints  # the index of the longest interval in the bar


def merged(row: Ints, start: Floats, stop: Floats, end: float, most: int) -> Bars:
    """A bar for each interval; past ``most``, short ones that share a row and a slice share one."""
    duration = stop - start
    group = np.arange(len(row))
    if len(row) > most:
        slices = min(max(most // len(np.unique(row)), 1), 2 * _SLICES)
        cell = row * (slices + 1) + (start / end * slices).astype(np.int64).clip(0, slices)
        group = np.where(duration < end / slices, cell, -1 - group)
    order = np.lexsort((-duration, group))
    _, first, count = np.unique(group[order], return_index=True, return_counts=True)
    left = np.minimum.reduceat(start[order], first)
    right = np.maximum.reduceat(stop[order], first)
    covered = np.add.reduceat(duration[order], first)
    busy = np.divide(covered, right - left, out=np.ones(len(first)), where=right > left)
    return Bars(row[order[first]], left, right, busy.clip(0, 1), count, order[first])


def draw_timeline(tally: Tally, timeline: Timeline) -> Drawing:
    """A row for each thread, under rows for the client, serial time and the critical path."""
    end = _end(tally, timeline)
    row, workers = _thread_rows(timeline, tally.pool.threads)
    rows = max((bottom for _, bottom in workers), default=1)
    row_px = min(34.0, 560 / rows, max(240 / rows, 14))
    track = 22 / row_px  # the height of each row above the threads

    zoom = BoxZoomTool(dimensions="width")
    tools = [zoom, PanTool(dimensions="width"), ResetTool()]
    plot = figures.frame("timeline", _TIME, tools=tools, toolbar_location="above")
    plot.toolbar.active_drag = zoom
    follow = CustomJS(code='fill({"busy.x": {start: cb_obj.x0, end: cb_obj.x1}})')
    plot.js_on_event("rangesupdate", follow)
    tracks = {"client": -3 * track, "serial": -2 * track, "critical path": -track}
    labelled = list(workers.items())[:: len(workers) // _MOST_LABELS + 1]
    figures.label_rows(
        plot,
        {y: name for name, y in tracks.items()}
        | {(top + bottom) / 2: _worker_label(name) for (top, bottom), name in labelled},
    )
    plot.hspan([top for (top, _), _ in labelled], color=figures.GREY, line_alpha=0.6)

    names = [figures.shortened(step.name, 60) for step in tally.steps]
    path = np.flatnonzero(timeline.critical)
    marks = (
        ("client", timeline.client.start, timeline.client.stop, timeline.client.step, CLIENT),
        ("serial", timeline.serial.start, timeline.serial.stop, timeline.serial.step, SERIAL),
        ("critical path", timeline.start[path], timeline.stop[path], timeline.step[path], None),
    )
    renderers = []
    for name, start, stop, step, fill in marks:
        bars = merged(np.zeros(len(start), np.int64), start, stop, end, 2 * _SLICES)
        titles = [name if at < 0 else f"{name}: {names[at]}" for at in step[bars.longest]]
        data = _columns(bars, np.full(len(titles), tracks[name]), 0.7 * track, titles, "part")
        renderers.append(_quads(plot, data, fill or Fill(figures.INK), end))
        if fill is SERIAL:
            shade = {"fill_color": RED, "fill_alpha": 0.12 * bars.busy, "line_color": None}
            plot.quad(bars.start, bars.stop, 0, rows, **shade)

    bars = merged(row, timeline.start, timeline.stop, end, MOST_BARS)
    step = timeline.step[bars.longest]
    titles = [
        names[at] + (f"\n{figures.shortened(str(key), 80)}" if count == 1 else "")
        for at, key, count in zip(step, timeline.key[bars.longest], bars.count, strict=True)
    ]
    data = _columns(bars, np.add(bars.row, 0.5), 0.78, titles, "task")
    legend: list[tuple[str, Fill | Stroke]] = []
    for name, steps, fill in _step_fills(tally, names):
        chosen = np.isin(step, steps)
        renderers.append(_quads(plot, {key: data[key][chosen] for key in data}, fill, end))
        legend.append((name, fill))
    outlined = timeline.critical[bars.longest] & (bars.count == 1)
    sides = [data[side][outlined] for side in ("left", "right", "top", "bottom")]
    plot.quad(*sides, fill_color=None, line_color=figures.INK, line_width=1.5)
    figures.add_tips(plot, renderers)

    note = "Outlined tasks are on the critical path; shaded stretches are serial. Drag to zoom."
    if len(bars.row) < len(row):
        note += (
            " Short tasks that run close together share one bar, in the style of the longest: "
            "its height shows how busy the thread was."
        )
    height = round(90 + (rows + 3.6 * track) * row_px)
    return Drawing(plot, legend, "Tasks by worker over time", height, note).filled(
        {
            "timeline": alignment(timeline),
            "timeline.x": {"start": 0, "end": end, "bounds": (0, end)},
            "timeline.y": {"start": rows, "end": -3.6 * track},
        }
    )


def alignment(timeline: Timeline) -> dict[str, int]:
    """A left border that holds the timeline's labels, so that busy threads line up under it."""
    longest = max(map(len, ("critical path", *map(_worker_label, timeline.workers))))
    return {"min_border_left": 6 + 7 * min(longest, figures.LABEL_LENGTH + 1)}


def _thread_rows(timeline: Timeline, least: int) -> tuple[Ints, dict[tuple[int, int], str]]:
    """Each task's row, and each worker's range of rows. Idle threads keep theirs."""
    threads = np.full(len(timeline.workers), least)
    np.maximum.at(threads, timeline.worker, timeline.thread + 1)
    names = timeline.workers
    order = sorted(range(len(names)), key=lambda at: (len(names[at]), names[at]))
    bottom = np.zeros_like(threads)
    bottom[order] = np.cumsum(threads[order])
    top = bottom - threads
    row = top[timeline.worker] + timeline.thread.clip(0)
    return row, {(int(top[at]), int(bottom[at])): names[at] for at in order}


def _worker_label(name: str) -> str:
    return f"worker {name}" if name.isdigit() else name.split("://")[-1]


def _step_fills(tally: Tally, names: Sequence[str]) -> list[tuple[str, list[int], Fill]]:
    ranked = sorted(range(len(names)), key=lambda at: -tally.steps[at].work_share)
    styled = sorted(zip(ranked[: len(_COLOURS)], figures.fills(*_COLOURS), strict=False))
    groups = [(names[at], [at], fill) for at, fill in styled]
    if rest := ranked[len(_COLOURS) :]:
        name = names[rest[0]] if len(rest) == 1 else counted(len(rest), "other step")
        groups.append((name, rest, _OTHER))
    return groups


def _columns(
    bars: Bars, middle: Floats, height: float, titles: Sequence[str], noun: str
) -> dict[str, Any]:
    half = height / 2 * bars.busy.clip(0.12)
    tips = [
        f"{title}\n{seconds(stop - start)}, from {seconds(start)}"
        + (f"\n{counted(count, noun)}, {percent(busy)} of that time" if count > 1 else "")
        for title, start, stop, count, busy in zip(
            titles, bars.start, bars.stop, bars.count, bars.busy, strict=True
        )
    ]
    sides = {"left": bars.start, "right": bars.stop, "top": middle - half, "bottom": middle + half}
    return sides | {"tip": np.array(tips, dtype=object)}


def _quads(plot: Any, data: dict[str, Any], fill: Fill, end: float) -> Any:
    """An outline parts wide bars from each other, and keeps the narrowest in sight."""
    edge = np.where(data["right"] - data["left"] > 2 * end / _SLICES, "white", fill.colour)
    look = fill.properties() | {"line_color": "edge", "line_width": 0.7}
    return plot.quad(source=data | {"tip": data["tip"].tolist(), "edge": edge.tolist()}, **look)
