"""HTML pages: one file each, which loads nothing from anywhere."""

import itertools
import shlex
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from bokeh.util.paths import static_path
from markupsafe import Markup

from dasklimits import units
from dasklimits.analysis.results import Analysis, Point
from dasklimits.analysis.wording import pool_name
from dasklimits.views import analysis as tables
from dasklimits.views import figures, figures_graph, figures_job, figures_timeline
from dasklimits.views.document import Block, Chart, Document, Table, Text
from dasklimits.views.terminal import printable

_TEMPLATES = Path(__file__).with_name("templates")


def document_page(document: Document) -> str:
    return render("document.html", document=document, blocks=_drawn(document.blocks))


def analysis_page(analysis: Analysis, blocks: Sequence[Block] = ()) -> str:
    """The report. ``blocks`` are a command's own results, which follow the verdict."""
    tally, timeline, curve = analysis.tally, analysis.timeline, analysis.curve
    busy = figures_timeline.draw_busy().filled(figures_timeline.busy_state(tally, timeline))
    return render(
        "report.html",
        analysis=analysis,
        tally=tally,
        blocks=_drawn(blocks),
        chosen=_recommended(analysis, curve),
        shares=figures_job.shares,
        useful=figures_job.USEFUL,
        cause_fills=figures_job.cause_fills(curve),
        speedup=figures_job.draw_speedup(tally, curve),
        losses=figures_job.draw_losses(curve),
        steps=figures_job.draw_steps(tally),
        busy=busy.filled({"busy": figures_timeline.alignment(timeline)}),
        steps_table=without(tables.steps_table(tally, figures_graph.MOST_STEPS), "Kind", "Stage"),
        timeline=figures_timeline.draw_timeline(tally, timeline),
        graph=figures_graph.lay_out(tally),
    )


def notebook_html(analysis: Analysis) -> str:
    """The verdict and its tables, with no script, so that they show in any notebook viewer."""
    return render("notebook.html", analysis=analysis, tally=analysis.tally)


def render(template: str, /, **variables: Any) -> str:
    return _environment().get_template(template).render(variables)


def macros(template: str) -> Any:
    return _environment().get_template(template).module


def _drawn(blocks: Sequence[Block]) -> list[Text | Table | figures.Drawing]:
    names = map("chart{}".format, itertools.count())
    return [
        figures.draw_chart(block, next(names)) if isinstance(block, Chart) else block
        for block in blocks
    ]


def without(table: Table, *columns: str) -> Table:
    kept = [at for at, column in enumerate(table.columns) if column not in columns]
    rows = [[row[at] for at in kept] for row in table.rows]
    words = [place for place, at in enumerate(kept) if at in table.words]
    return Table(table.title, [table.columns[at] for at in kept], rows, words)


def _recommended(analysis: Analysis, curve: Sequence[Point]) -> int:
    size = analysis.sizing.recommended.pool.size
    return min(range(len(curve)), key=lambda at: abs(curve[at].outlook.pool.size - size))


@cache
def _environment() -> jinja2.Environment:
    dask = str(files("distributed") / "http" / "templates")
    loaders = [
        jinja2.FileSystemLoader(_TEMPLATES),
        jinja2.PrefixLoader({"dask": jinja2.FileSystemLoader(dask)}),
    ]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        auto_reload=False,
        finalize=lambda value: printable(value) if type(value) is str else value,
        lstrip_blocks=True,
        trim_blocks=True,
    )
    formats = (units.seconds, units.times, units.percent, units.size, units.counted, pool_name)
    environment.filters.update(
        {format.__name__: format for format in formats}, without=without, shell=shlex.join
    )
    environment.globals.update(asset=_asset, tables=tables, layout=figures_graph)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _asset(name: str) -> Markup:
    folder = static_path() / "js" if name.startswith("bokeh") else _TEMPLATES
    return Markup((folder / name).read_text(encoding="utf-8"))
