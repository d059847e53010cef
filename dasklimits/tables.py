"""CSV files as people save them: where the header is, and how the numbers are spelled."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from dasklimits.errors import LimitsError

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100

_PLAIN = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}(?P<gap>[{other} '\u2019_])([0-9]{{2,3}}(?P=gap))*[0-9]{{3}}"
        rf"([{mark}][0-9]*)?"
    )
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Layout:
    separator: str
    names: tuple[str, ...]  # the header's cells, as written
    title_lines: int  # lines above the header, blank ones included
    header_lines: int  # more than 1 where a quoted name holds a line break


def plain_name(name: str) -> str:
    """A column's name without its letter case, byte-order mark and spare spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).lstrip("\ufeff").casefold().split())


def find_layout(
    sample: str,
    wanted: Iterable[str],
    key: Callable[[str], str] = plain_name,
) -> Layout:
    """The separator and header row that show the most ``wanted`` names, compared by ``key``.

    ``sample`` is the start of the file. Where it holds none of the names, the first row with the
    most words is the header, so that the caller can say which columns there are.
    """
    keys = {key(name) for name in wanted}
    stream = io.StringIO(sample.lstrip("\ufeff"), newline="")
    lines = list(itertools.islice(stream, MAX_TITLE_LINES + 10))
    best, best_score = Layout(SEPARATORS[0], (), 0, 0), (0, 0)
    for start in range(min(len(lines), MAX_TITLE_LINES + 1)):
        for separator in SEPARATORS:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            try:
                cells = next(reader)
            except csv.Error:  # a cell past the csv module's size limit is no name
                continue
            words = sum(cell[:1].isalpha() for cell in cells)
            score = (len(keys & {key(cell) for cell in cells}), words)
            if score > best_score:
                best, best_score = Layout(separator, tuple(cells), start, reader.line_num), score
    return best


def find_column(wanted: str, names: Sequence[str], source: object) -> int:
    """The position of ``wanted``: spelled exactly, or else in another case or spacing."""
    found = [index for index, name in enumerate(names) if name == wanted] or [
        index for index, name in enumerate(names) if plain_name(name) == plain_name(wanted)
    ]
    if not found:
        raise LimitsError(
            f"{source} has no column {quoted(wanted)}. Its columns are {listed(names)}."
        )
    if len(found) > 1:
        raise LimitsError(f"{source} has {len(found)} columns named {quoted(wanted)}. Rename one.")
    return found[0]


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that it allows. Empty if it is no number."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")
    found = {}
    for mark, other in (".,", ",."):
        grouped = _GROUPED[mark].fullmatch(text)
        digits = text.replace(grouped["gap"], "") if grouped else text
        if other not in digits and _PLAIN.fullmatch(digits := digits.replace(mark, ".")):
            found[mark] = float(digits)
    return found


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The decimal mark that ``cells`` use, "." or ","; None where they leave it open.

    1.5 and 1.234,5 show their mark, and 1.234 does not. Where no cell shows it, the separator's
    custom holds if the cells agree with it: a comma beside semicolons, and otherwise a point.
    """
    shown: set[str] = set()
    doubtful = set()
    for cell in cells:
        found = readings(cell)
        if len(found) == 1:
            shown.update(found)
        elif len(set(found.values())) > 1:
            doubtful.add("," if "," in cell else ".")
    if shown:
        return shown.pop() if len(shown) == 1 else None
    custom = "," if separator == ";" else "."
    return custom if doubtful <= {custom} else None


def read_number(cell: str, mark: str | None, place: str) -> float:
    """The cell's value. ``mark`` settles cells such as 1,234; ``place`` starts a refusal."""
    found = readings(cell)
    if not found:
        raise LimitsError(f"{place}: {quoted(cell)} is not a number. Correct or remove it.")
    if mark in found:
        return found[mark]
    low, high = min(found.values(), key=abs), max(found.values(), key=abs)
    if low != high:
        raise LimitsError(
            f"{place}: {quoted(cell)} could be {low:g} or {high:g}. "
            "Name the decimal mark with --decimal point or --decimal comma."
        )
    return low


def quoted(text: str, most: int = 40) -> str:
    """A user's text, cut to fit in a message."""
    return f'"{text}"' if len(text) <= most else f'"{text[:most]}..."'


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(quoted(name) for name in names[:most]) or "missing"
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
