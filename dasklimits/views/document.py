"""What a result says, before it is drawn. The terminal and the HTML page render the same blocks.

Every string here is plain text, and may be a user's: renderers escape it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Text:
    text: str
    tone: Literal["plain", "answer", "note", "warning"] = "plain"


@dataclass(frozen=True)
class Table:
    """Formatted cells. The columns whose index is in ``words`` align left, the others right."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    kind: Literal["line", "points"] = "line"
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None


@dataclass(frozen=True)
class Chart:
    """Drawn on pages, and left out of the terminal. Axis labels carry their units."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False


Block = Text | Table | Chart


@dataclass(frozen=True)
class Document:
    title: str
    blocks: Sequence[Block]
    next_commands: Sequence[str] = field(default_factory=tuple)
