"""From the user's paths, folders, globs and URLs to a list of files, and what any file offers."""

import glob
import os
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from dasklimits.chain.cells import Spelling
from dasklimits.chain.query import Query
from dasklimits.errors import LimitsError
from dasklimits.tables import find_column, plain_name

MAX_FILES = 100_000

_PARQUET = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
_CSV = re.compile(r"\.(csv|tsv|tab)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Unseen(LimitsError):
    """A worker found nothing at ``path``. The client can tell whether it exists at all."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"Found no Parquet or CSV file at {_shown(self.path)}. Check the path."


@dataclass(frozen=True)
class Location:
    fs: fsspec.AbstractFileSystem
    path: str
    size: int

    def __str__(self) -> str:
        return _shown(self.path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def open(self, compression: str | None = None) -> BufferedIOBase:
        return self.fs.open(self.path, "rb", compression=compression)

    def is_parquet(self) -> bool:
        if _PARQUET.search(self.path) or _CSV.search(self.path):
            return bool(_PARQUET.search(self.path))
        with self.open() as stream:
            return stream.read(4) == b"PAR1"

    def hive(self) -> dict[str, str | None]:
        """The columns that folders such as ``month=01`` stand for."""
        pairs = (folder.split("=", 1) for folder in self.path.split("/")[:-1] if "=" in folder)
        return {unquote(k): None if v in ("", _HIVE_NULL) else unquote(v) for k, v in pairs}


@dataclass(frozen=True)
class Batch:
    columns: dict[str, pa.Array]  # by the names in the query
    rows: int
    row_number: Callable[[int], int]  # in the file, from 1. May be slow: it serves messages
    nbytes: int = 0  # taken from the file
    notes: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class DataFile(ABC):
    """A file as the schema step found it. A position in it runs from 0 to ``length``."""

    location: Location
    types: dict[str, pa.DataType]  # of the query's columns that the file itself holds
    constants: dict[str, str | None]  # the query's columns that come from its folders
    spelling: Spelling
    length: int
    rows: int  # to be read; an estimate for CSV
    skipped_rows: int = 0  # in row groups that the filter rules out
    described_bytes: int = 0  # of the footer or the header
    untyped: frozenset[str] = field(default_factory=frozenset)  # columns that are only text
    splits: bool = True

    @abstractmethod
    def cut(self, share: float, anywhere: bool) -> int:
        """A position near ``share`` of the file where a partition may start.

        With ``anywhere``, that may be inside a row group.
        """

    @abstractmethod
    def batches(
        self, start: int, stop: int, encoded: Collection[str] = (), sample: bool = False
    ) -> Iterator[Batch]:
        """The rows between two cuts, the ``encoded`` text columns as dictionaries.

        With ``sample``, batches are small, for a caller that wants only the first.
        """


def absolute(source: str | os.PathLike[str]) -> str:
    """``source`` as a worker in another working directory must spell it."""
    text = os.fspath(source)
    if "://" in text:
        return text
    text = os.path.expanduser(text)
    if os.path.lexists(text) or not glob.has_magic(text):
        return os.path.abspath(text)
    return os.path.normpath(os.path.join(glob.escape(os.getcwd()), text))


def find_files(sources: Iterable[str]) -> tuple[list[Location], list[Location]]:
    """Each data file once, in order, and the files in folders that are not data."""
    found: dict[str, Location] = {}
    others: list[Location] = []
    for source in sources:
        with reading(source):
            files = list(_expand(source, others))
        if not files:
            raise Unseen(source)
        for file in files:
            name = (
                os.path.realpath(file.path)
                if file.is_local
                else file.fs.unstrip_protocol(file.path)
            )
            found.setdefault(name, file)
        if len(found) > MAX_FILES:
            raise LimitsError(f"The sources hold over {MAX_FILES:,} files. Name fewer.")
    return list(found.values()), others


def match_columns(
    query: Query, names: Sequence[str], location: Location
) -> tuple[dict[str, int], dict[str, str | None]]:
    """Where the query's columns are: by position in the file, or else as constants of its path."""
    own = set(map(plain_name, names))
    hive = {name: text for name, text in location.hive().items() if plain_name(name) not in own}
    every = [*names, *hive]
    at = {column: find_column(column, every, location) for column in query.columns}
    return (
        {column: index for column, index in at.items() if index < len(names)},
        {column: hive[every[index]] for column, index in at.items() if index >= len(names)},
    )


@contextmanager
def reading(source: Location | str) -> Iterator[None]:
    """Turn the ways in which a file can fail into messages that name it."""
    path = source if isinstance(source, str) else source.path
    try:
        yield
    except FileNotFoundError as error:
        raise Unseen(error.filename or path) from None
    except UnicodeError:
        raise LimitsError(
            f"{_shown(path)} is not text in the expected encoding. Save it as UTF-8 CSV, or name "
            "its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except (OSError, EOFError, ValueError, ImportError, zlib.error, pa.ArrowException) as error:
        reason = str(error).strip().partition("\n")[0].replace(path, _shown(path))
        raise LimitsError(
            f"Cannot read {_shown(path)}: {reason[:200].rstrip('.')}. "
            "Check that it is a whole Parquet or CSV file that the workers may read."
        ) from None


def _expand(source: str, others: list[Location]) -> Iterator[Location]:
    fs, root = fsspec.core.url_to_fs(source) if "://" in source else (LocalFileSystem(), source)
    if fs.exists(root):
        yield from _walk(fs, root, fs.info(root), others)
    elif glob.has_magic(root):
        depth = len(re.split(r"[*?\[]", root)[0].split("/")) - 1
        matches = fs.glob(root, detail=True)
        for path in sorted(matches):
            if not any(map(_is_hidden, path.split("/")[depth:])):
                by_name = os.path.splitext(root)[1].lstrip(".").isalnum()
                yield from _walk(fs, path, matches[path], others, named=by_name)


def _walk(
    fs: fsspec.AbstractFileSystem,
    path: str,
    info: dict[str, Any],
    others: list[Location],
    named: bool = True,
    above: tuple[str, ...] = (),
) -> Iterator[Location]:
    """A file that the user ``named`` is data. One found in a folder must look like data."""
    if info.get("islink"):
        info = fs.info(os.path.realpath(path))
    if info["type"] == "directory":
        real = os.path.realpath(path) if isinstance(fs, LocalFileSystem) else path
        entries = [] if real in above else fs.ls(path, detail=True)
        for entry in sorted(entries, key=lambda entry: entry["name"]):
            inner = entry["name"].rstrip("/")
            if inner != path.rstrip("/") and not _is_hidden(inner.rpartition("/")[2]):
                yield from _walk(fs, inner, entry, others, False, (*above, real))
    elif info["type"] == "file":
        if info["size"] is None:
            raise LimitsError(f"The size of {_shown(path)} is unknown. Download it first.")
        file = Location(fs, path, info["size"])
        if named or _CSV.search(path) or file.is_parquet():
            yield file
        else:
            others.append(file)


def _is_hidden(name: str) -> bool:
    """Writers keep their own files under such names: _SUCCESS, _metadata, .part.crc."""
    return name.startswith((".", "_")) and "=" not in name


def _shown(path: str) -> str:
    """A path for a message: a URL loses its password and its query, which may hold a token."""
    return re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", path) if "://" in path else path
