"""What the user asks for. A condition is parsed into data, and never run as code."""

import codecs
import re
from dataclasses import dataclass

from dasklimits.errors import LimitsError
from dasklimits.tables import quoted

MAX_KEYS = 32
MAX_WHERE = 2_000  # characters

_QUOTED = r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+"|`(?:[^`]|``)*+`"""
_CONDITION = re.compile(
    rf"""\s*+(?P<column>{_QUOTED}|[^<>=!'"`]*?[^<>=!'"`\s])
    (?: \s++is\s++(?P<negated>not\s++)?null
      | \s*+(?P<operator>[<>=!]=|<>|[<>=])\s*+(?P<literal>{_QUOTED}|[^\s<>=!'"`;()&|]++) )
    (?: \s++and\s++(?=\S) | \s*+$ )""",
    re.IGNORECASE | re.VERBOSE,
)
_SPELLINGS = {"=": "==", "<>": "!="}


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str  # ==, !=, <, <=, >, >=, "is null" or "is not null"
    literal: str = ""
    is_text: bool = False  # the literal was in quotes


@dataclass(frozen=True)
class Query:
    by: tuple[str, ...] = ("region",)
    value: str = "m3"
    where: tuple[Condition, ...] = ()
    decimal: str | None = None  # "." or ","; None lets each file's cells show their mark
    missing: tuple[str, ...] = ()  # texts that stand for "no number", beside the empty cell
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if not 1 <= len(self.by) <= MAX_KEYS:
            raise LimitsError(f"Group by 1 to {MAX_KEYS} columns, not {len(self.by)}.")
        if len(set(self.by)) < len(self.by):
            raise LimitsError("--by names the same column twice. Name each once.")
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise LimitsError(
                f"{quoted(self.encoding)} is not a text encoding. Try cp1252 or utf-16."
            ) from None

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.by, self.value, *(c.column for c in self.where)]))

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")


def parse_where(text: str | None) -> tuple[Condition, ...]:
    """Comparisons of a column with a constant, joined by ``and``."""
    if text is None:
        return ()
    if len(text) > MAX_WHERE:
        raise LimitsError(f"--where is longer than {MAX_WHERE:,} characters. Shorten it.")
    conditions: list[Condition] = []
    position = 0
    while position < len(text) or not conditions:
        match = _CONDITION.match(text, position)
        if not match:
            raise LimitsError(
                f"Cannot read --where at {quoted(text[position:])}. Write comparisons joined by "
                """"and", such as "m3 > 5 and region != 'north' and meter is not null"."""
            )
        column, literal = _unquote(match["column"]), match["literal"]
        if literal is None:
            conditions.append(Condition(column, "is not null" if match["negated"] else "is null"))
        else:
            operator = _SPELLINGS.get(match["operator"], match["operator"])
            conditions.append(Condition(column, operator, _unquote(literal), literal[0] in "'\"`"))
        position = match.end()
    return tuple(conditions)


def _unquote(text: str) -> str:
    quote = text[0]
    return text[1:-1].replace(quote * 2, quote) if quote in "'\"`" else text
