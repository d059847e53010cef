"""The tasks that follow ``read_schema`` and ``make_plan``: filter to write.

A task's result carries the counts of the tasks before it, so they reach the client with the
table, and a task that ran twice is counted once.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dasklimits.chain import table
from dasklimits.chain.cells import BadCell, parse_numbers
from dasklimits.chain.columns import ENCODED, as_key
from dasklimits.chain.conditions import passes
from dasklimits.chain.groups import (
    Groups,
    Rows,
    concat_groups,
    hash_keys,
    merge_groups,
    reduce_rows,
)
from dasklimits.chain.numbers import Numbers, as_numbers, stack
from dasklimits.chain.planning import Plan
from dasklimits.chain.query import Query
from dasklimits.chain.sources import Batch, DataFile, reading
from dasklimits.errors import LimitsError
from dasklimits.tables import quoted

T = TypeVar("T", Rows, Groups, pa.Buffer)


@dataclass(frozen=True)
class Part(Generic[T]):
    data: T
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by (step, measure)
    notes: tuple[str, ...] = ()
    reducer: NDArray[np.uint16] | None = None  # for each row of a local reduce

    def __sizeof__(self) -> int:
        """What Dask places and spills by."""
        return self.data.size if isinstance(self.data, pa.Buffer) else self.data.nbytes


def attempt(step: Callable[..., Any], *inputs: Any) -> Any:
    """Run a step. Bad input travels on as a result, so that no worker logs it as a crash."""
    try:
        refusals = (item for item in inputs if isinstance(item, LimitsError))
        return next(refusals, None) or step(*inputs)
    except LimitsError as error:
        return error.with_traceback(None)
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        return LimitsError(
            f"The table passes a limit of Arrow, such as 2 GiB of text in a key or 76 digits in a "
            f"sum ({error}). Group by fewer keys, or keep fewer rows with --where."
        )


def filter_rows(plan: Plan, partition: int) -> Part[Rows]:
    kinds = plan.key_types
    keys: list[list[pa.Array]] = [[] for _ in kinds]
    values: list[Numbers] = []
    counts: Counter[tuple[str, str]] = Counter()
    notes: list[str] = []
    for index, start, stop in plan.partitions[partition]:
        file = plan.schema.files[index]
        with reading(file.location):
            for batch in file.batches(start, stop, plan.encoded):
                batch_keys, batch_values = _select(batch, file, plan.schema.query, kinds)
                for key, array in zip(keys, batch_keys, strict=True):
                    key.append(array)
                values.append(batch_values)
                counts += _flow("filter", "in", batch.rows, batch.nbytes)
                notes += batch.notes
    rows = Rows(list(map(pa.chunked_array, keys, kinds)), stack(values))
    return Part(rows, counts + _flow("filter", "out", len(rows), rows.nbytes), tuple(notes))


def local_reduce(part: Part[Rows], reducers: int) -> Part[Groups]:
    groups = reduce_rows(part.data)
    reducer = (hash_keys(groups.keys) >> np.uint64(32)) * np.uint64(reducers) >> np.uint64(32)
    counts = part.counts + _flow("local-reduce", "out", len(groups), groups.nbytes)
    return Part(groups, counts, part.notes, reducer.astype(np.uint16))


def shuffle(part: Part[Groups], reducer: int) -> Part[Groups]:
    """The rows of one partial table that hash to one reducer. Only these leave the worker."""
    groups = part.data.take(pa.array(np.flatnonzero(part.reducer == reducer)))
    counts = _flow("shuffle", "out", len(groups), groups.nbytes)
    return Part(groups, counts) if reducer else Part(groups, counts + part.counts, part.notes)


def final_reduce(*parts: Part[Groups]) -> Part[Groups]:
    return Part(merge_groups([part.data for part in parts]), *_gathered(parts))


def write(plan: Plan, extension: str, *parts: Part[Groups]) -> Part[pa.Buffer]:
    """The bytes of the table's file. The client saves them, so workers need not see its folder."""
    groups = concat_groups([part.data for part in parts])
    finished = table.finish(groups, plan.schema)
    data = table.encode(finished, extension)
    counts, notes = _gathered(parts)
    notes += tuple(table.lookalikes(finished, plan.schema))
    counts += _flow("final-reduce", "out", len(groups), groups.nbytes)
    return Part(data, counts + _flow("write", "out", len(finished), data.size), notes)


def _select(
    batch: Batch, file: DataFile, query: Query, kinds: Sequence[pa.DataType]
) -> tuple[list[pa.Array], Numbers]:
    """The keys and values of the rows that pass."""
    columns = {name: _repeated(text, batch.rows) for name, text in file.constants.items()}
    columns |= batch.columns
    stored = columns[query.value]
    is_text = stored.type in (pa.string(), ENCODED)
    with _naming(file, batch, query.value):
        if is_text:
            values = parse_numbers(stored.cast(pa.string()), file.spelling)
        else:
            values = as_numbers(
                stored if stored.null_count < len(stored) else pa.nulls(len(stored))
            )

    masks = []
    for condition in query.where:
        if condition.column not in file.constants:  # the schema step has applied those
            is_parsed = is_text and condition.column == query.value
            column = values if is_parsed else columns[condition.column]
            with _naming(file, batch, condition.column):
                masks.append(passes(condition, column, file.spelling))
    keys = [columns[key] for key in query.by]
    if masks:
        kept = pc.indices_nonzero(reduce(pc.and_, masks))
        keys = [pc.take(key, kept, boundscheck=False) for key in keys]
        values = Numbers(pc.take(values.values, kept, boundscheck=False), values.places)

    for index, (key, kind) in enumerate(zip(query.by, kinds, strict=True)):
        with _naming(file, batch, key):
            keys[index] = as_key(keys[index], kind)
    return keys, values


@contextmanager
def _naming(file: DataFile, batch: Batch, column: str) -> Iterator[None]:
    try:
        yield
    except BadCell as error:
        row = batch.row_number(error.index)
        raise LimitsError(f"{file.location}, row {row}, column {quoted(column)}: {error}") from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise LimitsError(
            f"{file.location}, column {quoted(column)}, cannot be read without loss: {error}. "
            "Store it in one plain type in every file."
        ) from None


def _repeated(text: str | None, rows: int) -> pa.Array:
    if text is None:
        return pa.nulls(rows, ENCODED)
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [text], safe=False)


def _flow(step: str, side: str, rows: int, nbytes: int) -> Counter[tuple[str, str]]:
    return Counter({(step, f"rows_{side}"): rows, (step, f"bytes_{side}"): nbytes})


def _gathered(parts: Sequence[Part[Groups]]) -> tuple[Counter[tuple[str, str]], tuple[str, ...]]:
    notes = tuple(note for part in parts for note in part.notes)
    return sum((part.counts for part in parts), Counter()), notes
