"""The trace file: a zip archive of one JSON header and one NumPy array for each column."""

import io
import json
import math
import os
import stat
import zipfile
import zlib
from dataclasses import asdict, fields, is_dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dasklimits.errors import LimitsError
from dasklimits.files import PathLike, atomic_write
from dasklimits.trace import limits
from dasklimits.trace.check import Damaged, check, typed
from dasklimits.trace.model import Flags, Floats, Ints, Trace

FORMAT = "dasklimits-trace"
VERSION = 8

_HEADER = "header.json"
_TABLES: dict[str, Any] = {
    f.name: f.type for f in fields(Trace) if is_dataclass(f.type) and hasattr(f.type, "__len__")
}
_DTYPES: dict[Any, type] = {Floats: np.float64, Ints: np.int64, Flags: np.bool_}
# The columns that each format added. In older files they were not measured.
_ADDED = {
    2: "tasks/scratch tasks/gil_watched tasks/gil_asked submissions/fetching",
    3: "tasks/site submissions/cpu submissions/core_wait",
    4: "tasks/items tasks/packing tasks/wire_bytes tasks/replicas",
    5: (
        "tasks/seceded tasks/rejoining tasks/blocked tasks/takes tasks/awaited tasks/woke "
        "tasks/collected submissions/stalling"
    ),
    6: "tasks/lock_retry",
    7: (
        "submissions/prefetching cancellations/time cancellations/step cancellations/submission "
        "cancellations/task"
    ),
    8: (
        "tasks/prompts submissions/follows submissions/strand_woke submissions/strand_waited "
        "submissions/strand_cpu submissions/broadcasting waits/among"
    ),
}
_SINCE = {f"{name}.npy": version for version, names in _ADDED.items() for name in names.split()}
_NPY_PREAMBLE = 128  # bytes before the values of a one-dimensional array

# What zipfile, zlib, json and NumPy raise on bytes that they cannot follow.
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
)


def save(trace: Trace, path: PathLike) -> None:
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        _write(trace, file)


def to_bytes(trace: Trace) -> bytes:
    file = io.BytesIO()
    _write(trace, file)
    return file.getvalue()


def load(path: PathLike) -> Trace:
    """Read a trace, and refuse one that is damaged, too large or of a newer format."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise LimitsError(f"{path} is not a file. Give the file that a recording saved.")
        if not status.st_size:
            raise LimitsError(f"{path} is empty. Record the job again.")
        limits.refuse_above(path, status.st_size, limits.FILE_BYTES, "bytes")
        with open(path, "rb") as file:
            return _read(file, path)
    except OSError as error:
        raise LimitsError(
            f"Cannot read {path}: {error.strerror}. Give the file that a recording saved."
        ) from error
    except Damaged as error:
        raise LimitsError(f"{path} is damaged: {error}. Record the job again.") from error


def _write(trace: Trace, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_HEADER, json.dumps(_header(trace), default=_plain))
        for name in _TABLES:
            table = getattr(trace, name)
            for column in fields(table):
                values = getattr(table, column.name)
                values = _lines(values) if column.name == "key" else _narrowest(values)
                member = io.BytesIO()
                npy.write_array(member, values, version=(1, 0), allow_pickle=False)
                archive.writestr(f"{name}/{column.name}.npy", member.getbuffer())


def _header(trace: Trace) -> dict[str, Any]:
    header = {f.name: getattr(trace, f.name) for f in fields(trace) if f.name not in _TABLES}
    header["settings"] = settings = asdict(trace.settings)
    if math.isinf(settings["saturation"]):
        settings["saturation"] = None
    rows = {name: len(getattr(trace, name)) for name in _TABLES}
    rows["edges"] = len(trace.tasks.inputs)
    return {"format": FORMAT, "version": VERSION, "rows": rows, **header}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else vars(value)


def _lines(keys: NDArray[Any]) -> NDArray[np.uint8]:
    text = "".join([str(key).replace("\n", "\\n") + "\n" for key in keys.tolist()])
    return np.frombuffer(text.encode(errors="backslashreplace"), np.uint8)


def _narrowest(values: NDArray[Any]) -> NDArray[Any]:
    """The same numbers, in the smallest type that holds them exactly."""
    for dtype in {"i": ("i1", "<i2", "<i4"), "f": ("<f4",)}.get(values.dtype.kind, ()):
        with np.errstate(over="ignore"):
            narrow = values.astype(dtype)
        if np.array_equal(narrow, values, equal_nan=True):
            return narrow
    return values


def _read(file: IO[bytes], path: PathLike) -> Trace:
    if file.read(4) != b"PK\x03\x04":
        raise _another_format(path)
    try:
        with zipfile.ZipFile(file) as archive:
            header = _read_header(archive, path)
            rows = _row_counts(header, path)
            tables = {name: _read_table(archive, name, rows, header["version"]) for name in _TABLES}
    except _UNREADABLE as error:
        raise Damaged("it is cut short, or its bytes were changed") from error
    settings = header.get("settings")
    if isinstance(settings, dict) and settings.get("saturation", 0) is None:
        settings["saturation"] = math.inf
    described = {
        f.name: typed(header.get(f.name), f.type, f.name)
        for f in fields(Trace)
        if f.name not in _TABLES
    }
    trace = Trace(**tables, **described)
    check(trace)
    return trace


def _another_format(path: PathLike) -> LimitsError:
    return LimitsError(
        f"{path} is not a dasklimits trace. Make one with `dasklimits run --trace FILE SCRIPT`."
    )


def _read_header(archive: zipfile.ZipFile, path: PathLike) -> dict[str, Any]:
    if _HEADER not in archive.namelist():
        raise _another_format(path)
    header = json.loads(_member(archive, _HEADER, limits.HEADER_BYTES))
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise _another_format(path)
    version = typed(header.get("version"), int, "version")
    if version > VERSION:
        raise LimitsError(
            f"{path} has trace format {version}, and this dasklimits reads up to format "
            f"{VERSION}. Upgrade dasklimits."
        )
    if version < 1:
        raise Damaged(f"there is no trace format {version}")
    return header


def _row_counts(header: dict[str, Any], path: PathLike) -> dict[str, int]:
    rows = typed(header.get("rows"), dict[str, int], "rows")
    if header["version"] < _SINCE["cancellations/time.npy"]:
        rows["cancellations"] = 0
    for name, most in limits.ROWS.items():
        if rows.get(name, -1) < 0:
            raise Damaged(f"its header does not count the {name}")
        limits.refuse_above(path, rows[name], most, name)
    return rows


def _member(archive: zipfile.ZipFile, name: str, most_bytes: int) -> bytes:
    if name not in archive.namelist():
        raise Damaged(f"{name} is missing")
    info = archive.getinfo(name)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Damaged(f"{name} is packed in an unknown way")
    if info.file_size > most_bytes:
        raise Damaged(f"{name} takes {info.file_size:,} bytes, and may take {most_bytes:,}")
    with archive.open(info) as member:
        return member.read(info.file_size + 1)


def _read_table(archive: zipfile.ZipFile, name: str, rows: dict[str, int], version: int) -> Any:
    lengths = {"inputs": rows["edges"], "input_start": rows[name] + 1}
    columns: dict[str, NDArray[Any]] = {}
    values: NDArray[Any]
    for column in fields(_TABLES[name]):
        member = f"{name}/{column.name}.npy"
        length = lengths.get(column.name, rows[name])
        if version < _SINCE.get(member, 1):
            values = np.full(length, np.nan).astype(_DTYPES[column.type])
        elif column.name == "key":
            text = _array(archive, member, limits.KEY_BYTES, "u").tobytes().decode()
            values = np.array(text.split("\n", length)[:-1], dtype=object)
        else:
            dtype = np.dtype(_DTYPES[column.type])
            with np.errstate(invalid="ignore"):
                values = _array(archive, member, 8 * length, dtype.kind).astype(dtype)
        if len(values) != length:
            raise Damaged(f"{member} has {len(values):,} rows in place of {length:,}")
        columns[column.name] = values
    return _TABLES[name](**columns)


def _array(archive: zipfile.ZipFile, name: str, most_bytes: int, kind: str) -> NDArray[Any]:
    """Sized by the bytes that are there, never by the shape that the array claims."""
    data = _member(archive, name, most_bytes + _NPY_PREAMBLE)
    preamble = io.BytesIO(data)
    try:
        npy.read_magic(preamble)
        dtype = npy.read_array_header_1_0(preamble)[2]
    except Exception as error:  # NumPy parses this text as Python, and passes on any error
        raise Damaged(f"{name} is not an array") from error
    if dtype.kind != kind or dtype.itemsize > 8:
        raise Damaged(f"{name} holds values of the wrong type")
    return np.frombuffer(data, dtype, offset=preamble.tell())
