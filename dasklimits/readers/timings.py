"""A table of timings, as people save and type it."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from dasklimits import tables
from dasklimits.analysis.measured import Measure, Sample
from dasklimits.errors import LimitsError
from dasklimits.readers import read_text
from dasklimits.readers.headers import SECONDS_PER, Column, column, columns, find_header
from dasklimits.tables import listed, quoted

MAX_BYTES = 8 * 2**20
MAX_LINE = 4_000
MAX_TIMINGS = 100_000
MAX_UNITS = 1e8
VALUES = (1e-12, 1e18)

_MISSING = {"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none"}
_SUMMARY = re.compile(r"(grand )?(total|sum|mean|average|avg|median)s?:?")
_CLOCK = re.compile(r"(?:([0-9]+)[:h] ?)?([0-9]+)[:m] ?([0-5]?[0-9](?:[.,][0-9]+)?)s?")
_SUFFIX = re.compile(r"(.*[0-9]) ?([^\W\d]+|\u00d7)")

Row = tuple[int, list[str]]  # the line's number, and its cells


@dataclass(frozen=True)
class Choices:
    """What the user said about the table, where its header is not enough."""

    x: str | None = None
    y: str | None = None
    measure: Measure | None = None
    decimal: str | None = None
    users: bool = False  # look for users against seconds


@dataclass(frozen=True)
class Timings:
    noun: str
    measure: Measure
    samples: Sequence[Sample]
    notes: Sequence[str]


def read_timings(path: Path, choices: Choices) -> Timings:
    header, rows, separator = _split(read_text(path, MAX_BYTES), path, choices)
    found = columns(header)
    values = _value_columns(found, path, choices)
    size = _size_column(found, rows, path, choices)
    if any(value.index == size.index for value in values):
        raise LimitsError(f"{quoted(size.name)} cannot be both sizes and timings. Check --x, --y.")
    if len(rows) * len(values) > MAX_TIMINGS:
        raise _too_many(path)
    rows, skipped = _data_rows(rows, size, values, path)
    notes = []
    if skipped:
        lines = ", ".join(map(str, skipped[:10])) + (" and more" if len(skipped) > 10 else "")
        notes.append(f"Left out, as holding no timing of one size: line {lines}.")
    if not rows:
        raise LimitsError(f"{path} has no timings under its header. Add a row for each run.")
    mark = choices.decimal or _decimal_mark(rows, [size, *values], separator, notes)
    samples = []
    sizes: dict[str, float] = {}
    for line, cells in rows:
        place, cell = f"{path}, line {line}", cells[size.index]
        units = sizes.get(cell) or sizes.setdefault(cell, _size(cell, mark, place))
        samples += [
            (units, _value(cells[value.index], value, mark, place))
            for value in values
            if cells[value.index].lower() not in _MISSING
        ]
    return Timings(size.noun, cast(Measure, values[0].kind), samples, notes)


def _split(text: str, path: Path, choices: Choices) -> tuple[Sequence[str], list[Row], str]:
    """The header, the rows that are not blank, and the separator."""
    if text.count("\n") > 3 * MAX_TIMINGS:
        raise _too_many(path)
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise LimitsError(
                f"{path}, line {number} is over the limit of {MAX_LINE:,} characters. "
                "Keep only the columns of sizes and timings."
            )
    layout = find_header(lines, choices.x, choices.y)
    start = layout.title_lines + layout.header_lines
    width = len(layout.names)
    named = max((index + 1 for index, name in enumerate(layout.names) if name.strip()), default=0)
    if not named:
        raise LimitsError(f'{path} has no header. Start it with a line such as "workers,seconds".')
    if (len(lines) - start) * width > MAX_BYTES:
        raise _too_many(path)
    body = (line + "\n" for line in lines[start:])
    reader = csv.reader(body, delimiter=layout.separator, skipinitialspace=True)
    rows, number = [], start + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any("\n" in cell and layout.separator in cell for cell in raw):
                raise csv.Error
            if re.search("[^-:=`]", "".join(cells)) and not cells[0].startswith("#"):
                if any(map(tables.readings, cells[named:])) and any(
                    map(tables.readings, cells[:named])
                ):
                    raise LimitsError(
                        f"{path}, line {number} has more numbers than the header has names. "
                        "Name every column, and quote any number that holds a comma."
                    )
                rows.append((number, (cells + [""] * width)[:width]))
            number = start + reader.line_num + 1
    except csv.Error:
        raise LimitsError(f"{path}, line {number} leaves a quote open. Close it.") from None
    return [name.strip() for name in layout.names], rows, layout.separator


def _value_columns(found: Sequence[Column], path: Path, choices: Choices) -> list[Column]:
    if choices.y is not None:
        chosen = found[tables.find_column(choices.y, [each.name for each in found], path)]
        kind = choices.measure or chosen.kind
        if kind in ("", "size"):
            raise LimitsError(
                f"The name {quoted(chosen.name)} does not say what was measured. "
                "Add --measure seconds, speedup or throughput."
            )
        return [replace(chosen, kind=kind)]
    order = ["seconds", "throughput"] if choices.users else ["throughput", "seconds"]
    for kind in [choices.measure] if choices.measure else [*order, "speedup"]:
        matching = [each for each in found if each.kind == kind]
        if len({each.series for each in matching}) > 1:
            names = listed([each.name for each in matching])
            raise LimitsError(f"{path} has several columns of {kind}: {names}. Pick one with --y.")
        if matching:
            return matching
    raise _absent(found, path, choices.measure or "seconds, speedup or throughput", "--y")


def _size_column(
    found: Sequence[Column], rows: Sequence[Row], path: Path, choices: Choices
) -> Column:
    if choices.x is not None:
        return found[tables.find_column(choices.x, [each.name for each in found], path)]
    sizes = [each for each in found if each.kind == "size"]
    if not sizes:
        raise _absent(found, path, "workers, nodes, cores, threads, load or users", "--x")
    varying = [
        each
        for each in sizes
        if len({cells[each.index] for _, cells in rows if cells[each.index][:1].isdigit()}) > 1
    ]
    if len(varying) > 1:
        raise LimitsError(
            f"Several sizes vary in {path}: {listed([each.name for each in varying])}. "
            "Keep the rows in which only one does, or pick one with --x."
        )
    return (varying or sizes)[0]


def _data_rows(
    rows: Sequence[Row], size: Column, values: Sequence[Column], path: Path
) -> tuple[list[Row], list[int]]:
    """Without failed runs, footnotes, totals and repeats of the header; and the lines of those."""
    kept: list[Row] = []
    skipped = []
    for line, cells in rows:
        label = tables.plain_name(cells[size.index])
        measured = [cells[value.index].lower() for value in values]
        if (
            _MISSING.issuperset(measured)
            or not (label[:1].isdigit() or any(re.match(r"\W*\d", cell) for cell in measured))
            or _SUMMARY.fullmatch(label or cells[0].lower())
        ):
            names = (label, tables.plain_name(measured[0]))
            same = names == (tables.plain_name(size.name), tables.plain_name(values[0].name))
            if kept and not same and all(column(0, name).kind for name in names):
                raise LimitsError(f"{path}, line {line} starts a second table. Save it on its own.")
            skipped.append(line)
        else:
            kept.append((line, cells))
    return kept, skipped


def _decimal_mark(
    rows: Sequence[Row], used: Sequence[Column], separator: str, notes: list[str]
) -> str | None:
    cells = {_number_and_suffix(cells[each.index])[0] for _, cells in rows for each in used}
    if mark := tables.decimal_mark(cells, separator):
        return mark
    # Where every timing has three digits after one mark, the other reading changes only the unit.
    timings = [cells[each.index] for _, cells in rows for each in used[1:]]
    for mark in ".,":
        if all(re.fullmatch(rf"[0-9]{{1,3}}[{mark}][0-9]{{3}}", cell) for cell in timings):
            notes.append(
                f"{quoted(timings[0])} is read as {tables.readings(timings[0])[mark]:g}. If its "
                f"mark groups thousands, pass --decimal {'comma' if mark == '.' else 'point'}."
            )
            return mark
    return None


def _number_and_suffix(cell: str) -> tuple[str, str]:
    match = None if cell[-1:].isdigit() else _SUFFIX.fullmatch(tables.plain_name(cell))
    return (match[1], match[2]) if match else (cell, "")


def _size(cell: str, mark: str | None, place: str) -> float:
    number, suffix = _number_and_suffix(cell)
    if suffix and column(0, suffix).kind != "size":
        number = cell
    options = tables.readings(number)
    if len(set(options.values())) > 1 and not min(options.values()).is_integer():
        units = max(options.values())  # 1,024 or 1.024 of them is a whole number
    else:
        units = tables.read_number(number, mark, place)
    if not 1 <= units <= MAX_UNITS:
        raise LimitsError(
            f"{place}: the size {quoted(cell)} is not from 1 to {MAX_UNITS:,.0f}. Correct it."
        )
    return units


def _value(cell: str, source: Column, mark: str | None, place: str) -> float:
    number, suffix = _number_and_suffix(cell)
    if source.kind == "seconds" and (clock := _CLOCK.fullmatch(cell)):
        hours, minutes, rest = (float((part or "0").replace(",", ".")) for part in clock.groups())
        value = 3600 * hours + 60 * minutes + rest
    elif source.kind == "seconds" and suffix in SECONDS_PER:
        value = tables.read_number(number, mark, place) * SECONDS_PER[suffix]
    elif source.kind == "speedup" and suffix in ("x", "\u00d7"):
        value = tables.read_number(number, mark, place)
    else:
        value = tables.read_number(cell, mark, place) * (
            source.scale if source.kind == "seconds" else 1
        )
    if not VALUES[0] <= value <= VALUES[1]:
        problem = "above 0" if value <= 0 else f"from {VALUES[0]:g} to {VALUES[1]:g}"
        raise LimitsError(
            f"{place}: {source.kind} must be {problem}, not {quoted(cell)}. Correct or remove it."
        )
    return value


def _absent(found: Sequence[Column], path: Path, what: str, option: str) -> LimitsError:
    names = listed([each.name for each in found if each.name])
    return LimitsError(
        f"{path} has no column of {what}; its header reads {names}. "
        f"Rename the column, or name it with {option}."
    )


def _too_many(path: Path) -> LimitsError:
    return LimitsError(
        f"{path} is over the limit of {MAX_TIMINGS:,} timings. Keep a few runs of each size."
    )
