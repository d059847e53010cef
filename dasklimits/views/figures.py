"""Bokeh figures: their shared look, and the drawing of a Chart.

A figure is a frame with named models, plus a State that fills them. A report fills the frame once;
the live page sends the frame once and then only states. Legends are HTML, which can wrap.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bokeh.embed import json_item
from bokeh.models import (
    ColumnDataSource,
    CustomJSTickFormatter,
    FixedTicker,
    HoverTool,
    PlainText,
    Range1d,
    dom,
)
from bokeh.plotting import figure

from dasklimits.views.document import Chart, Series
from dasklimits.views.terminal import printable

State = dict[str, dict[str, Any]]  # a model's name -> its properties

# Okabe and Ito's palette for colour-blind readers. A hatch, dash or marker repeats each colour.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, YELLOW = "#56B4E9", "#CC79A7", "#F0E442"
INK, MUTED, GREY, RULE = "#1B2430", "#556170", "#B9C1CB", "#E6E9EE"
LABEL_LENGTH = 16  # of a row's name
FONT = "system-ui, Helvetica, Arial, sans-serif"

_HATCHES = (
    "blank",
    "left_diagonal_line",
    "vertical_line",
    "horizontal_line",
    "diagonal_cross",
    "dot",
    "right_diagonal_line",
    "cross",
)
_NUMBER = """return tick.toLocaleString("en", {
    maximumSignificantDigits: 9, notation: Math.abs(tick) >= 1e5 ? "compact" : "standard"})"""


@dataclass(frozen=True)
class Fill:
    colour: str
    hatch: str = "blank"

    def properties(self) -> dict[str, Any]:
        return {
            "fill_color": self.colour,
            "hatch_pattern": None if self.hatch == "blank" else self.hatch,
            "hatch_color": INK,
            "hatch_alpha": 0.3,
            "hatch_scale": 8 if self.hatch == "dot" else 12,
            "line_color": None,
        }


@dataclass(frozen=True)
class Stroke:
    colour: str
    dash: tuple[int, ...] = ()
    width: float = 2
    marker: str | None = None  # drawn in place of the line


@dataclass(frozen=True)
class Drawing:
    plot: Any
    legend: Sequence[tuple[str, Fill | Stroke]]
    label: str  # what it shows, for a screen reader
    height: int = 340
    note: str = ""

    def filled(self, state: State) -> "Drawing":
        models = {model.name: model for model in self.plot.references()}
        for name, properties in state.items():
            models[name].update(**properties)
        return self

    def item(self) -> Any:
        return json_item(self.plot)


_LINES = (
    Stroke(BLUE, (), 2.6),
    Stroke(GREEN, (10, 3, 2, 3)),
    Stroke(RED, (3, 3)),
    Stroke(PURPLE, (14, 5)),
    Stroke(SKY, (6, 2, 2, 2, 2, 2)),
)
_GUIDES = ("linear", "perfect division")  # these may leave the top of their chart
_NAMED = {  # the same on every page
    **dict.fromkeys(_GUIDES, Stroke(MUTED, (2, 3), 1.2)),
    **dict.fromkeys(("critical path", "critical-path bound"), _LINES[1]),
    "amdahl": Stroke(ORANGE, (8, 4), 3),
    "gustafson": _LINES[3],
}
_MARKERS = (
    Stroke(INK, marker="circle"),
    Stroke(RED, marker="diamond"),
    Stroke(PURPLE, marker="square"),
    Stroke(GREEN, marker="triangle"),
)


def fills(*colours: str) -> Iterator[Fill]:
    """Fills for categories in order of weight."""
    return map(Fill, itertools.cycle(colours), itertools.cycle(_HATCHES))


def frame(name: str, x_label: str, y_label: str = "", **options: Any) -> Any:
    """An empty plot whose ranges are the models ``NAME.x`` and ``NAME.y``."""
    for each in "xy":
        options[f"{each}_range"] = Range1d(start=1, end=2, name=f"{name}.{each}")
    options = {"tools": "", "toolbar_location": None, "outline_line_color": None} | options
    plot = figure(name=name, sizing_mode="stretch_both", **options)
    plot.update(min_border_right=18, min_border_top=8)
    plot.toolbar.logo = None
    plot.grid.grid_line_color = RULE
    for axis, label in ((plot.xaxis[0], x_label), (plot.yaxis[0], y_label)):
        axis.update(
            axis_label=PlainText(text=printable(label)) if label else None,  # never read as TeX
            axis_label_text_color=MUTED,
            axis_label_text_font=FONT,
            axis_label_text_font_size="12px",
            axis_label_text_font_style="normal",
            axis_line_color=GREY,
            formatter=CustomJSTickFormatter(code=_NUMBER),
            major_label_text_color=MUTED,
            major_label_text_font=FONT,
            major_label_text_font_size="12px",
            major_tick_in=0,
            major_tick_line_color=GREY,
            minor_tick_line_color=None,
        )
    return plot


def source(name: str, *columns: str) -> ColumnDataSource:
    return ColumnDataSource({column: [] for column in columns}, name=name)


def label_rows(plot: Any, labels: dict[float, str]) -> None:
    """Name positions on the y axis. Bokeh would read an overridden label as TeX."""
    ticks, texts = list(labels), [shortened(text, LABEL_LENGTH) for text in labels.values()]
    formatter = CustomJSTickFormatter(
        args={"at": ticks, "texts": texts}, code="return texts[at.indexOf(tick)]"
    )
    plot.yaxis[0].update(
        ticker=FixedTicker(ticks=ticks),
        formatter=formatter,
        axis_line_color=None,
        major_tick_line_color=None,
    )
    plot.ygrid.visible = False


def add_tips(plot: Any, renderers: Sequence[Any], **options: Any) -> None:
    """Show the ``tip`` column under the pointer. Bokeh 3.6 would read "@tip" as HTML."""
    style = {"white-space": "pre-line", "max-width": "260px", "overflow-wrap": "anywhere"}
    tip = dom.Template(children=[dom.Div(style=style, children=[dom.ValueRef(field="tip")])])
    plot.add_tools(HoverTool(renderers=list(renderers), tooltips=tip, visible=False, **options))


def shortened(text: str, most: int) -> str:
    """A user's name, cut in the middle: the two ends tell names apart."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def draw_chart(chart: Chart, name: str) -> Drawing:
    scales = {"x": chart.log_x, "y": chart.log_y}
    types = {f"{axis}_axis_type": "log" if log else "linear" for axis, log in scales.items()}
    plot = frame(name, chart.x_label, chart.y_label, **types)
    for axis, log in scales.items():
        if log:
            ticker = FixedTicker(name=f"{name}.{axis}.ticks")
            getattr(plot, f"{axis}axis").ticker = getattr(plot, f"{axis}grid").ticker = ticker
    measured = [x for series in chart.series if series.kind == "points" for x in series.x]
    if not chart.log_x and all(float(x).is_integer() for x in measured):
        plot.xaxis[0].ticker.min_interval = 1
    strokes = list(_strokes(chart.series))
    renderers = []
    for index, (series, stroke) in enumerate(zip(chart.series, strokes, strict=True)):
        data = source(f"{name}.{index}", "x", "y", "low", "high", "tip")
        renderers.append(_draw_series(plot, data, series, stroke))
    plot.renderers = sorted(plot.renderers, key=lambda each: -getattr(each.glyph, "size", math.inf))
    add_tips(plot, renderers, line_policy="nearest")
    legend = [(series.name, stroke) for series, stroke in zip(chart.series, strokes, strict=True)]
    return Drawing(plot, legend, chart.title).filled(chart_state(chart, name))


def chart_state(chart: Chart, name: str) -> State:
    state: State = {}
    seen: dict[str, list[float]] = {"x": [], "y": []}
    for index, series in enumerate(chart.series):
        data = _columns(chart, series)
        state[f"{name}.{index}"] = {"data": data}
        seen["x"] += data["x"]
        if series.name.lower() not in _GUIDES:
            seen["y"] += data["y"] + data["low"] + data["high"]
    for axis, log in (("x", chart.log_x), ("y", chart.log_y)):
        low, high = min(seen[axis], default=1), max(seen[axis], default=1)
        if log:
            ratio = high / low
            margin = (
                max(ratio, 2) ** 0.03 if axis == "x" else max(ratio**0.08, (2.5 / ratio) ** 0.5)
            )
            start, end = low / margin, high * margin
            state[f"{name}.{axis}.ticks"] = {"ticks": _log_ticks(start, end, axis == "x")}
        elif axis == "x":
            margin = 0.03 * (high - low) or 1
            start, end = low - margin, high + margin
        else:
            start, end = min(low, 0), 1.08 * high if high > 0 else 1
        state[f"{name}.{axis}"] = {"start": start, "end": end}
    return state


def _columns(chart: Chart, series: Series) -> dict[str, list[Any]]:
    """The points that the chart's axes can show."""
    low = series.y if series.low is None else series.low
    high = series.y if series.high is None else series.high
    rows = [
        [float(value) for value in row]
        for row in zip(series.x, series.y, low, high, strict=True)
        if all(map(math.isfinite, row))
        and (row[0] > 0 or not chart.log_x)
        and (min(row[1:]) > 0 or not chart.log_y)
    ]
    name, x_label, y_label = map(printable, (series.name, chart.x_label, chart.y_label))
    tips = [
        f"{name}\n{x_label}: {_number(x)}\n{y_label}: {_number(y)}"
        + (f" ({_number(least)} to {_number(most)})" if most > least else "")
        for x, y, least, most in rows
    ]
    names = ("x", "y", "low", "high")
    return {column: [row[at] for row in rows] for at, column in enumerate(names)} | {"tip": tips}


def _draw_series(plot: Any, data: ColumnDataSource, series: Series, stroke: Stroke) -> Any:
    colour, ranged = stroke.colour, series.low is not None
    if stroke.marker:
        if ranged:
            plot.segment("x", "low", "x", "high", source=data, color=colour, line_width=1.5)
        size = 10 if stroke.marker == "circle" else 18
        look = {"marker": stroke.marker, "size": size, "fill_color": colour, "line_color": "white"}
        return plot.scatter("x", "y", source=data, **look)
    if ranged:
        plot.varea("x", "low", "high", source=data, color=colour, alpha=0.16)
    if ranged or len(set(series.x)) == 1:
        plot.scatter("x", "y", source=data, size=6, color=colour)
    dash = list(stroke.dash)
    return plot.line("x", "y", source=data, color=colour, line_dash=dash, line_width=stroke.width)


def _strokes(series: Sequence[Series]) -> Iterator[Stroke]:
    lines, markers = itertools.cycle(_LINES), itertools.cycle(_MARKERS)
    for each in series:
        if each.kind == "points":
            yield next(markers)
        else:
            yield _NAMED.get(each.name.lower()) or next(lines)


def _log_ticks(start: float, end: float, whole: bool) -> list[float]:
    """A few round values: powers of two for pools, else of ten."""
    if end / start < 500 and not whole:
        marks = (1, 1.5, 2, 3, 5, 7) if end / start < 16 else (1, 2, 5)
        decade = 10.0 ** math.floor(math.log10(start))
        ticks = (decade * tens * each for tens in (1, 10, 100, 1000) for each in marks)
        return [tick for tick in ticks if start <= tick <= end]
    base = 2.0 if start >= 0.1 and end < 20_000 else 10.0
    first, last = math.ceil(math.log(start, base)), math.floor(math.log(end, base))
    if last - first < 1:
        base, first, last = 2.0, math.ceil(math.log2(start)), math.floor(math.log2(end))
    stride = (last - first) // 9 + 1
    return [base**power for power in range(first, last + 1) if power % stride == 0]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
