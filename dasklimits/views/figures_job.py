"""Figures of a recorded job: speedup, time by step, and losses by pool."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bokeh.core.properties import value
from bokeh.models.annotations.geometry import BoxAnnotation, Span

from dasklimits.analysis import amdahl
from dasklimits.analysis.results import Cause, Point, Tally
from dasklimits.analysis.wording import pool_name
from dasklimits.units import counted, percent, seconds
from dasklimits.views import figures
from dasklimits.views.document import Chart, Series
from dasklimits.views.figures import Drawing, Fill, State

SERIAL = Fill(figures.RED, "right_diagonal_line")
CLIENT = Fill(figures.YELLOW, "dot")
PARALLEL = Fill(figures.SKY)
USEFUL = "useful work"

_KINDS = {"serial": SERIAL, "client": CLIENT, "parallel": PARALLEL}
_CAUSES: dict[str, Fill] = {Cause.SERIAL_STEP: SERIAL, Cause.CLIENT: CLIENT}
_MOST_STEPS = 9
_AXES = ("Pool size (threads)", "Speedup over one thread (times)")


def amdahl_chart(tally: Tally) -> Chart:
    """Amdahl's curve out to where it flattens, with the recorded pool on it."""
    size = max(tally.pool.size, 1)
    enough = min(amdahl.units_for(tally.serial_fraction) or 1, 1024)
    linear, law = _laws(tally, max(4 * size, enough, 16))
    here = Series("this pool, at best", [size], [tally.speedup(tally.amdahl_s(size))], "points")
    series = [linear, law, _measured(tally), here]
    return Chart("Amdahl's speedup", *_AXES, series, log_x=True, log_y=True)


def draw_speedup(tally: Tally, curve: Sequence[Point]) -> Drawing:
    """The three answers against pool size. The model ``speedup.pool`` marks the chosen pool."""
    outlooks = [point.outlook for point in curve]
    replay = Series(
        "replay, with its range",
        [outlook.pool.size for outlook in outlooks],
        [tally.speedup(outlook.wall_s) for outlook in outlooks],
        low=[tally.speedup(outlook.high_s) for outlook in outlooks],
        high=[tally.speedup(outlook.low_s) for outlook in outlooks],
    )
    linear, law = _laws(tally, max(*replay.x, tally.pool.size, 2))
    bounds = [tally.speedup(tally.bound_s(round(size))) for size in law.x]
    bound = Series("critical-path bound", law.x, bounds)
    series = [replay, linear, law, bound, _measured(tally)]
    chart = Chart("Speedup against pool size", *_AXES, series, log_x=True, log_y=True)
    drawing = figures.draw_chart(chart, "speedup")
    mark = Span(name="speedup.pool", location=1, dimension="height", level="underlay")
    mark.update(line_color=figures.INK, line_alpha=0.08, line_width=16)
    drawing.plot.add_layout(mark)
    return replace(drawing, height=410)


def _laws(tally: Tally, largest: float) -> tuple[Series, Series]:
    sizes = sorted({round(largest ** (step / 60)) for step in range(61)})
    speedups = [amdahl.speedup(tally.serial_fraction, size) for size in sizes]
    return Series("linear", sizes, sizes), Series("Amdahl", sizes, speedups)


def _measured(tally: Tally) -> Series:
    return Series("measured", [tally.pool.size], [tally.speedup(tally.wall_s)], "points")


def draw_steps(tally: Tally) -> Drawing:
    plot = figures.frame("steps", "Time, summed over tasks (s)")
    plot.yaxis.visible = plot.ygrid.visible = False
    plot.xaxis[0].ticker.desired_num_ticks = 5
    bars = [
        plot.hbar(
            y="y",
            left="left",
            right="right",
            height=0.36,
            source=figures.source(f"steps.{kind}", "y", "left", "right", "tip"),
            **fill.properties(),
        )
        for kind, fill in _KINDS.items()
    ]
    plot.text(
        x=0,
        y="y",
        text="text",
        source=figures.source("steps.names", "y", "text"),
        text_baseline="bottom",
        text_color=figures.INK,
        text_font=value(figures.FONT),
        text_font_size="12px",
        x_offset=2,
    )
    figures.add_tips(plot, bars)
    state = steps_state(tally)
    height = 60 + 36 * math.ceil(state["steps.y"]["start"])
    return Drawing(plot, list(_KINDS.items()), "Time by step", height).filled(state)


def steps_state(tally: Tally, least_rows: int = 2) -> State:
    """A bar for the client and for each of the largest steps, in the order that data flows."""
    ranked = sorted(tally.steps, key=lambda step: -step.work_share)
    rest = ranked[_MOST_STEPS - 1 :] if len(ranked) > _MOST_STEPS else []
    shown = {step.name for step in ranked[: len(ranked) - len(rest)]}
    groups = [(step.name, [step]) for step in tally.steps if step.name in shown]
    groups += [(counted(len(rest), "other step"), rest)] if rest else []
    rows = [("the client", {"client": tally.client_s})]
    for name, steps in groups:
        serial_s = sum(step.serial_s for step in steps)
        rows.append((name, {"serial": serial_s, "parallel": sum(s.parallel_s for s in steps)}))

    bars: dict[str, list[tuple[float, float, float, str]]] = {kind: [] for kind in _KINDS}
    for y, (name, parts) in enumerate(rows):
        left = 0.0
        for kind, time_s in parts.items():
            tip = f"{figures.shortened(name, 200)}\n{seconds(time_s)} of {kind} time"
            bars[kind].append((y + 0.72, left, left + time_s, tip))
            left += time_s
    totals = [sum(parts.values()) for _, parts in rows]
    names = [
        f"{figures.shortened(name, 32)} · {seconds(total)}"
        for (name, _), total in zip(rows, totals, strict=True)
    ]
    state: State = {f"steps.{kind}": {"data": _bar_columns(bars[kind])} for kind in _KINDS}
    return state | {
        "steps.names": {"data": {"y": [y + 0.5 for y in range(len(rows))], "text": names}},
        "steps.x": {"start": 0, "end": 1.02 * max(totals) or 1},
        "steps.y": {"start": max(len(rows), least_rows) + 0.1, "end": 0},
    }


def shares(point: Point) -> dict[str, float]:
    """The parts of a replay's wall time, as shares of it."""
    account = point.account
    parts = {USEFUL: account.useful_s} | {str(loss.cause): loss.lost_s for loss in account.losses}
    total = sum(part for part in parts.values() if part > 0)
    return {name: part / total for name, part in parts.items() if part > 0}


def cause_fills(curve: Sequence[Point]) -> dict[str, Fill]:
    weights: Counter[str] = Counter()
    for point in curve:
        weights.update(shares(point))
    styles = figures.fills(
        figures.SKY, figures.GREEN, figures.PURPLE, figures.GREY, figures.ORANGE, figures.BLUE
    )
    names = dict.fromkeys([USEFUL, *(name for name, _ in weights.most_common())])
    return {name: _CAUSES.get(name) or next(styles) for name in names}


def draw_losses(curve: Sequence[Point]) -> Drawing:
    """A bar for each pool, split by cause. The model ``losses.pool`` marks the chosen pool."""
    plot = figures.frame("losses", "Share of the replayed wall time (%)")
    styles = cause_fills(curve)
    bars: dict[str, list[tuple[float, float, float, str]]] = {name: [] for name in styles}
    for y, point in enumerate(curve):
        parts, left = shares(point), 0.0
        for name in filter(parts.__contains__, styles):
            share = parts[name]
            tip = (
                f"{name}: {seconds(share * point.account.wall_s)}, {percent(share)}\n"
                f"on {pool_name(point.account.pool)}"
            )
            bars[name].append((y, left, left + 100 * share, tip))
            left += 100 * share
    renderers = [
        plot.hbar(
            y="y",
            left="left",
            right="right",
            height=0.7,
            source=_bar_columns(bars[name]),
            **fill.properties() | {"line_color": "white"},
        )
        for name, fill in styles.items()
    ]
    figures.add_tips(plot, renderers)
    labels = [f"{each.outlook.pool.size:,} · {seconds(each.outlook.wall_s)}" for each in curve]
    figures.label_rows(plot, dict(enumerate(labels)))
    plot.yaxis.axis_label = "Threads · wall time"
    mark = BoxAnnotation(name="losses.pool", top=-0.46, bottom=0.46, fill_color=None)
    mark.update(line_color=figures.INK, line_alpha=1, line_width=1.5)
    plot.add_layout(mark)
    seen = [(name, styles[name]) for name in styles if any(b[2] - b[1] > 0.3 for b in bars[name])]
    drawing = Drawing(plot, seen, "Wall time by cause and pool", max(60 + 28 * len(curve), 190))
    return drawing.filled(
        {"losses.x": {"start": 0, "end": 100}, "losses.y": {"start": len(curve) - 0.4, "end": -0.6}}
    )


def _bar_columns(bars: Sequence[tuple[float, float, float, str]]) -> dict[str, list[object]]:
    columns = ("y", "left", "right", "tip")
    return {column: [bar[at] for bar in bars] for at, column in enumerate(columns)}
