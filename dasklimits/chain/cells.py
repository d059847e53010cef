"""Text cells to numbers and keys, a whole column at a time."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dasklimits.chain.numbers import FLOAT_DIGITS, Numbers, as_numbers
from dasklimits.tables import quoted, readings

MAX_PLACES = 9  # cells with more decimals were printed from floats, and are read as floats
_EVIDENCE = 2_000  # distinct cells that are asked for their decimal mark
_ROUNDER = 1.5 * 2**52  # floats of this size have no fraction, so adding it rounds
_MARKS = {".": "point", ",": "comma"}


class BadCell(Exception):
    """The reader that knows the file, the row and the column turns this into a message."""

    def __init__(self, cells: pa.Array, cell: str, complaint: str) -> None:
        super().__init__(f"{quoted(cell)} {complaint}")
        self.index: int = pc.index(cells, cell).as_py()


@dataclass(frozen=True)
class Spelling:
    """How one file writes its numbers."""

    mark: str | None = None  # the decimal mark, where the user or the first rows gave it
    point_is_usual: bool = True  # so 1.234 is a decimal, unless a cell shows otherwise
    missing: Sequence[str] = ()


def shown_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the cells that can be read one way only, if they agree."""
    marks = {mark for found in map(readings, cells) if len(found) == 1 for mark in found}
    return marks.pop() if len(marks) == 1 else None


def parse_numbers(cells: pa.Array, spelling: Spelling) -> Numbers:
    """Every cell as a number or, if it is empty, a null. Any other cell raises BadCell."""
    if spelling.missing:
        absent = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(spelling.missing, pa.string()))
        cells = pc.if_else(absent, None, cells)
    present = {mark for mark in _MARKS if _holds(cells, mark)}
    mark = spelling.mark
    if present and not mark:
        marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
        mark = shown_mark(marked.unique()[:_EVIDENCE].to_pylist())
    if not mark and spelling.point_is_usual and "," not in present:
        mark = "."

    text = pc.replace_substring(cells, ",", ".") if "," in present else cells
    floats = _try_floats(text) if present <= {mark} else None
    if floats is None:
        text = _respell(cells, mark)
        floats = text.cast(pa.float64())
    finite = pc.is_finite(floats)
    if finite.false_count:
        raise _not_a_number(cells, cells[pc.index(finite, False).as_py()].as_py())
    return _exact(text, floats) or Numbers(floats)


def tidy(cells: pa.Array) -> pa.Array:
    """CSV text without the spaces around it, with accents composed, and null where empty."""
    if pa.types.is_dictionary(cells.type):
        labels = tidy(cells.dictionary)
        if labels.equals(cells.dictionary):
            return cells
        return labels.take(cells.indices).dictionary_encode()
    if _holds(cells, " "):
        cells = pc.utf8_trim(cells, " ")
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
    return cells if _bytes(cells).max(initial=0) < 128 else pc.utf8_normalize(cells, "NFC")


def _bytes(cells: pa.Array) -> NDArray[np.uint8]:
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)


def _holds(cells: pa.Array, character: str) -> bool:
    """False if no cell holds ``character``. One scan of the bytes that back the array."""
    return pc.equal(_bytes(cells), pa.scalar(ord(character), pa.uint8())).true_count > 0


def _try_floats(text: pa.Array) -> pa.Array | None:
    try:
        text[:100].cast(pa.float64())  # a cast that fails on every cell is slow to say so
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _respell(cells: pa.Array, mark: str | None) -> pa.Array:
    """Plain digits and a point. Only the distinct cells that are not plain go through Python."""
    trimmed = pc.utf8_trim_whitespace(cells)
    fraction = f"([{mark}][0-9]*)?" if mark else ""
    plain = pc.match_substring_regex(trimmed, f"^[+-]?[0-9]+{fraction}$")
    odd = cells.filter(pc.invert(plain)).unique()
    mended = pa.array([_digits(cells, cell, mark) for cell in odd.to_pylist()], pa.string())
    return pc.if_else(
        plain, pc.replace_substring(trimmed, ",", "."), mended.take(pc.index_in(cells, odd))
    )


def _digits(cells: pa.Array, cell: str, mark: str | None) -> str | None:
    if not cell.strip():
        return None
    found = readings(cell)
    if not found:
        raise _not_a_number(cells, cell)
    if mark and mark not in found:
        raise BadCell(
            cells, cell, f"does not fit this column's decimal {_MARKS[mark]}. Use one mark in it."
        )
    if not mark and len(set(found.values())) > 1:
        low, high = sorted(found.values(), key=abs)
        remedy = "Name the decimal mark with --decimal point or --decimal comma."
        raise BadCell(cells, cell, f"could be {low:g} or {high:g}. {remedy}")
    mark = mark or next(iter(found))
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    return re.sub(f"[^0-9eE+{mark}-]", "", text).replace(",", ".")


def _not_a_number(cells: pa.Array, cell: str) -> BadCell:
    return BadCell(
        cells, cell, "is not a number. Correct it, or name it with --missing if it means no value."
    )


def _exact(text: pa.Array, floats: pa.Array) -> Numbers | None:
    """The cells as exact decimals, unless they have too many digits to be anything but floats."""
    if (pc.max(pc.binary_length(text)).as_py() or 0) > FLOAT_DIGITS:
        return _exact_from_text(text)
    values = (floats.fill_null(0) if floats.null_count else floats).to_numpy()
    largest = float(max(values.max(initial=0), -values.min(initial=0)))
    for places in range(MAX_PLACES + 1):
        if largest * 10**places >= 10**FLOAT_DIGITS:
            return _exact_from_text(text)
        integers = None if _scaled(floats[:500], places) is None else _scaled(floats, places)
        if integers is not None:
            return Numbers(integers, places)
    return None


def _scaled(floats: pa.Array, places: int) -> pa.Array | None:
    """``floats`` times 10**places as integers, if nothing is lost."""
    scaled = pc.multiply(floats, 10.0**places)
    whole = pc.subtract(pc.add(scaled, _ROUNDER), _ROUNDER)
    if pc.not_equal(pc.divide(whole, 10.0**places), floats).true_count:
        return None
    return whole.cast(pa.int64(), safe=False)


def _exact_from_text(text: pa.Array) -> Numbers | None:
    pattern = rf"^[+-]?[0-9]{{0,50}}(\.[0-9]{{0,{MAX_PLACES}}})?$"
    if any(pc.match_substring_regex(part, pattern).false_count for part in (text[:500], text)):
        return None
    point = pc.find_substring(text, ".")
    after = pc.subtract(pc.binary_length(text), point).filter(pc.greater_equal(point, 0))
    return as_numbers(text.cast(pa.decimal256(76, (pc.max(after).as_py() or 1) - 1)))
