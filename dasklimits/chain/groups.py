"""The group-by kernel: number the keys, then fold the values into one slot for each number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dasklimits.chain.numbers import WIDE, Numbers, peak, stack

Codes = NDArray[np.intp]
Hashes = NDArray[np.uint64]

_UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}
_HASHED_BYTES = 128  # of a text key: the rest only changes how evenly the keys spread


@dataclass(frozen=True)
class Rows:
    keys: list[pa.ChunkedArray]
    values: Numbers

    def __len__(self) -> int:
        return len(self.keys[0])

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in [*self.keys, self.values.values])


@dataclass(frozen=True)
class Groups:
    """One row for each key. ``min`` and ``max`` are null where ``count`` is 0."""

    keys: list[pa.Array]
    count: pa.Array
    sum: pa.Array
    min: pa.Array
    max: pa.Array
    places: int  # of the last three

    def __len__(self) -> int:
        return len(self.count)

    @property
    def nbytes(self) -> int:
        return sum(a.nbytes for a in [*self.keys, self.count, self.sum, self.min, self.max])

    def take(self, indices: pa.Array) -> "Groups":
        count, total, low, high = (
            column.take(indices) for column in (self.count, self.sum, self.min, self.max)
        )
        return Groups(
            [key.take(indices) for key in self.keys], count, total, low, high, self.places
        )


def reduce_rows(rows: Rows) -> Groups:
    slots = _Slots(rows.keys)
    values, places = rows.values
    count = slots.count(values)
    total, low, high = (slots.fold(values, how, count) for how in _UFUNCS)
    return Groups(slots.keys(), pa.array(count), total, low, high, places)


def merge_groups(parts: Sequence[Groups]) -> Groups:
    slots = _Slots([pa.chunked_array(key) for key in zip(*(p.keys for p in parts), strict=True)])
    count = slots.fold(pa.chunked_array([part.count for part in parts]), "sum").to_numpy()
    columns = {how: _stacked(parts, how) for how in _UFUNCS}
    total, low, high = (slots.fold(column.values, how, count) for how, column in columns.items())
    return Groups(slots.keys(), pa.array(count), total, low, high, columns["sum"].places)


def concat_groups(parts: Sequence[Groups]) -> Groups:
    """Parts that share no key, end to end."""
    keys = [pa.concat_arrays(key) for key in zip(*(part.keys for part in parts), strict=True)]
    total, low, high = (_stacked(parts, how) for how in _UFUNCS)
    return Groups(
        keys,
        pa.concat_arrays([part.count for part in parts]),
        total.values.combine_chunks(),
        low.values.combine_chunks(),
        high.values.combine_chunks(),
        total.places,
    )


def count_distinct(keys: Sequence[pa.ChunkedArray]) -> int:
    return len(_Slots(keys).used)


def hash_keys(keys: Sequence[pa.Array]) -> Hashes:
    """The same in every process and on every machine, unlike Python's ``hash``."""
    hashes = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        for word in _words(key):
            hashes += word
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


class _Slots:
    """The slot of each row. Equal keys share one, and some slots may stay unused."""

    def __init__(self, keys: Sequence[pa.ChunkedArray]) -> None:
        self.codes, first = _encode(keys[0])
        self.labels = [first]
        for key in keys[1:]:
            codes, labels = _encode(key)
            self.codes, pairs = _encode(pa.chunked_array([self.codes * len(labels) + codes]))
            old, new = np.divmod(pairs.to_numpy(), max(len(labels), 1))
            self.labels = [*(label.take(old) for label in self.labels), labels.take(new)]
        self.rows = np.bincount(self.codes, minlength=len(self.labels[0]))
        self.used = np.flatnonzero(self.rows)

    def keys(self) -> list[pa.Array]:
        return [label.take(self.used) for label in self.labels]

    def count(self, values: pa.ChunkedArray) -> NDArray[np.int64]:
        if not values.null_count:
            return self.rows[self.used]
        absent = self.codes[values.is_null().to_numpy()]
        return (self.rows - np.bincount(absent, minlength=len(self.rows)))[self.used]

    def fold(
        self, values: pa.ChunkedArray, how: str, count: NDArray[np.int64] | None = None
    ) -> pa.Array:
        """The sum, min or max of each used slot. Nulls are left out."""
        is_float = values.type == pa.float64()
        may_overflow = how == "sum" and not is_float and peak(values) * len(values) >= 2**63
        if may_overflow or values.type == WIDE:
            return self._fold_wide(values.cast(WIDE), how)

        low, high = (-np.inf, np.inf) if is_float else (-(2**63), 2**63 - 1)
        neutral = {"sum": 0, "min": high, "max": low}[how]
        slots = np.full(len(self.rows), neutral, np.float64 if is_float else np.int64)
        start = 0
        for chunk in values.chunks:
            filled = chunk.fill_null(neutral) if chunk.null_count else chunk
            with np.errstate(all="ignore"):
                _UFUNCS[how].at(slots, self.codes[start : start + len(chunk)], filled.to_numpy())
            start += len(chunk)
        all_filled = how == "sum" or count is None or count.all()
        return pa.array(slots[self.used], mask=None if all_filled else count == 0)

    def _fold_wide(self, values: pa.ChunkedArray, how: str) -> pa.Array:
        options = pc.ScalarAggregateOptions(min_count=0) if how == "sum" else None
        grouped = pa.table({"slot": self.codes, "value": values}).group_by(
            "slot", use_threads=False
        )
        folded = grouped.aggregate([("value", how, options)]).sort_by("slot")
        return folded[f"value_{how}"].combine_chunks()


def _encode(key: pa.ChunkedArray) -> tuple[Codes, pa.Array]:
    """A number for each row, and the key that each number stands for."""
    if not len(key):
        return np.empty(0, np.intp), pa.array([], getattr(key.type, "value_type", key.type))
    if pa.types.is_integer(key.type) and key.null_count < len(key):
        low, high = pc.min_max(key).as_py().values()
        if high - low <= len(key) and high < 2**63 - 1:  # dense integers need no hash table
            labels = pa.array(np.arange(low, high + 1)).cast(key.type)
            return _numbered([chunk.cast(pa.int64()) for chunk in key.chunks], low, labels)
    key = key.unify_dictionaries() if pa.types.is_dictionary(key.type) else key.dictionary_encode()
    return _numbered([chunk.indices for chunk in key.chunks], 0, key.chunks[-1].dictionary)


def _numbered(chunks: Sequence[pa.Array], low: int, labels: pa.Array) -> tuple[Codes, pa.Array]:
    """Null takes the number after the last label."""
    codes = np.empty(sum(map(len, chunks)), np.intp)
    start = 0
    for chunk in chunks:
        filled = chunk.fill_null(low + len(labels)) if chunk.null_count else chunk
        np.subtract(filled.to_numpy(), low, out=codes[start : start + len(chunk)])
        start += len(chunk)
    if any(chunk.null_count for chunk in chunks):
        labels = pa.concat_arrays([labels, pa.nulls(1, labels.type)])
    return codes, labels


def _stacked(parts: Sequence[Groups], how: str) -> Numbers:
    return stack([Numbers(getattr(part, how), part.places) for part in parts])


def _words(key: pa.Array) -> Iterator[Hashes]:
    """Integers whose sum depends on a row's key alone, and not on the other rows."""
    kind = key.type
    if pa.types.is_primitive(kind) and kind.bit_width >= 8:
        bits = key.view(pa.type_for_alias(f"uint{kind.bit_width}"))
        yield bits.fill_null(0).to_numpy().astype(np.uint64, copy=False)
        return
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        key = key.cast(pa.string())
    text = key.cast(pa.large_binary()).fill_null(b"")
    _, offsets, data = text.buffers()
    edges = np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]
    padded = b"".join((data or b"", bytes(_HASHED_BYTES + 8)))
    eights: Hashes = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    masks = np.array([256**count - 1 for count in range(9)], np.uint64)
    lengths = np.diff(edges)
    for at in range(0, min(lengths.max(initial=0), _HASHED_BYTES), 8):
        word = eights[edges[:-1] + at] & masks[np.clip(lengths - at, 0, 8)]
        yield (word ^ (word >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9 + 2 * at)
