"""Output files: checked before the work starts, then written whole or not at all."""

import itertools
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dasklimits.errors import LimitsError

PathLike = str | os.PathLike[str]


def unused_path(name: str) -> Path:
    """``name``, or ``name`` with the first free number, so that a default replaces nothing."""
    path = Path(name)
    numbered = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
    return next(p for p in itertools.chain([path], numbered) if not os.path.lexists(p))


def check_writable(path: PathLike, *, keep: Iterable[PathLike] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of the files in ``keep``."""
    target = Path(path).resolve()
    if target.is_dir():
        raise LimitsError(f"{path} is a folder. Give the name of a file.")
    if target.exists() and not target.is_file():
        raise LimitsError(f"{path} is not an ordinary file. Give another name.")
    if any(target == Path(other).resolve() for other in keep):
        raise LimitsError(f"Writing {path} would replace another file of this job. Rename it.")
    with _scratch_beside(path) as scratch:
        scratch.touch()


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` once the block succeeds."""
    with _scratch_beside(path) as scratch:
        yield scratch
        os.replace(scratch, Path(path).resolve())


@contextmanager
def _scratch_beside(path: PathLike) -> Iterator[Path]:
    scratch = Path(path).resolve().with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise LimitsError(
            f"Cannot write {path}: {reason}. Choose a folder that exists, is writable and has room."
        ) from error
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()
