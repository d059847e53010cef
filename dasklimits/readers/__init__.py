"""The small files that people write themselves: step lists and tables of timings."""

from pathlib import Path

from dasklimits.errors import LimitsError
from dasklimits.units import size


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise LimitsError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if "\0" in text:
        raise LimitsError(f"{path} is not UTF-8 text. Save it as plain text in UTF-8.")
    if len(text) > max_bytes:
        raise LimitsError(f"{path} is over the limit of {size(max_bytes)}. Give a smaller file.")
    return text
