"""Documents and progress in the terminal."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from dasklimits.views.document import Document, Table, Text

_STYLES = {"plain": "", "answer": "bold", "note": "dim", "warning": "yellow"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDTH = 100


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def show(document: Document, console: Console | None = None) -> None:
    console = console or Console()
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    previous: Text | Table | None = None
    for block in document.blocks:
        if isinstance(block, Text):
            if isinstance(previous, Table):
                console.print()
            console.print(_plain(block.text, _STYLES[block.tone]))
            previous = block
        elif isinstance(block, Table):
            console.print()
            if block.title:
                console.print(_plain(block.title, "bold"))
            console.print(_table(block))
            previous = block
    if document.next_commands:
        console.print()
    for command in document.next_commands:
        console.print(_plain(f"Next: {command}", "cyan"), soft_wrap=True)


def as_text(document: Document) -> str:
    out = io.StringIO()
    show(document, Console(file=out, force_jupyter=False, force_terminal=False))
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def say(message: str) -> None:
    """One line of progress, on standard error."""
    Console(stderr=True).print(_plain(message, "dim"), soft_wrap=True)


@contextmanager
def working(message: str) -> Iterator[None]:
    """A spinner on standard error while the block runs, where that is a terminal."""
    with Console(stderr=True).status(_plain(message)):
        yield


def _plain(text: str, style: str = "") -> RichText:
    return RichText(printable(text), style=style)


def _table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for index, column in enumerate(table.columns):
        drawn.add_column(
            _plain(column), justify="left" if index in table.words else "right", overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*(_plain(cell) for cell in row))
    return drawn
