"""What the columns of a table of timings mean, going by their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from dasklimits.tables import MAX_TITLE_LINES, Layout, find_layout, plain_name

SECONDS_PER = {
    **dict.fromkeys(["ns", "nanoseconds"], 1e-9),
    **dict.fromkeys(["us", "\u03bcs", "usec", "microseconds"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
}
_SIZES = {
    **dict.fromkeys(["worker", "executor", "instance", "replica"], "workers"),
    **dict.fromkeys(["node", "machine", "server", "host"], "nodes"),
    **dict.fromkeys(["core", "cpu", "vcpu"], "cores"),
    **dict.fromkeys(["processor", "proc", "processe", "process", "rank"], "processors"),
    **dict.fromkeys(["user", "client"], "users"),
    **dict.fromkeys(["load", "concurrency"], "units of load"),
    "thread": "threads",
    "gpu": "GPUs",
    "unit": "units",
}
_BARE_SIZES = {"n", "p", "np"}
_TIMES = {"time", "runtime", "walltime", "wall", "wallclock", "elapsed", "duration", "latency"}
_RATES = {"throughput", "tput", "tps", "qps", "rps", "ops"}
_DERIVED = {"std", "stdev", "stddev", "sd", "error", "err", "ideal", "predicted", "id", "start"}
_SHARES = {"pct", "percent", "usage", "util", "utilization", "utilisation", "efficiency"}

_TWO_NUMBERS = re.compile(r'(^|[,;\t|])[ "]*\d[^,;\t|]*[,;\t|](.*[,;\t|])?[ "]*\d')
_SPACED_NUMBERS = re.compile(r" *\d[\d.,]*( +\d[\d.,]*)+ *")


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    kind: str  # size, seconds, speedup or throughput; empty where the name does not say
    noun: str = "units"  # what a size counts
    scale: float = 1.0  # seconds per unit of a time

    @property
    def series(self) -> str:
        """Columns such as "time 1" and "time 2" are repeats, and share this name."""
        return re.sub(r"(?<![p\d])\d+", "", plain_name(self.name))  # p50 and p99 stay apart


def column(index: int, name: str) -> Column:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name[:200]).replace("/", " per ")
    words = re.findall(r"[^\W\d_]+", plain_name(spaced))
    text = " ".join(words)
    units = [SECONDS_PER[word] for word in words if word in SECONDS_PER]
    if "min" in words and (len(units) > 1 or words[0] == "min"):  # the least, not minutes
        units.remove(60.0)
    scale = units[-1] if units else 1.0
    per = words[words.index("per") + 1 :][:1] if "per" in words else []
    if (_DERIVED | _SHARES).intersection(words) or "%" in name:
        return Column(index, name, "", scale=scale)
    if "speedup" in words or "speed up" in text:
        return Column(index, name, "speedup")
    if _RATES.intersection(words) or (per and per[0] in SECONDS_PER and words[0] not in _TIMES):
        return Column(index, name, "throughput")
    nouns = [_SIZES[word] for word in map(_singular, words) if word in _SIZES]
    if _TIMES.intersection(words) or (units and not (nouns and words[-1] == "s")) or text == "t":
        return Column(index, name, "seconds", scale=scale)
    if nouns or text in _BARE_SIZES:
        return Column(index, name, "size", noun=nouns[0] if nouns else "units")
    return Column(index, name, "")


def columns(names: Sequence[str]) -> list[Column]:
    return [column(index, name) for index, name in enumerate(names)]


def find_header(lines: Sequence[str], x: str | None, y: str | None) -> Layout:
    """The row that names sizes and timings. ``x`` and ``y`` are names that the user gave."""
    given = {plain_name(name): role for role, name in (("x", x), ("y", y)) if name is not None}

    @cache
    def role(name: str) -> str:
        by_name = {"": "", "size": "x"}.get(column(0, name).kind, "y")
        return given.get(plain_name(name), by_name)

    def search(start: int, stop: int) -> Layout:
        found = find_layout("\n".join(lines[start:stop]), ["workers", "seconds"], role)
        return replace(found, title_lines=start + found.title_lines)

    def complete(layout: Layout) -> bool:
        return {"x", "y"} <= set(map(role, layout.names))

    stop = min(len(lines), MAX_TITLE_LINES + 10)
    layout = search(0, stop)
    if not complete(layout):
        return _spaced_header(lines[:stop]) or layout
    # A title such as "Run time, by workers" reads like a header. The real one is next to the data.
    for index in range(layout.title_lines + layout.header_lines, stop):
        if _TWO_NUMBERS.search(lines[index]) or _SPACED_NUMBERS.fullmatch(lines[index]):
            break
        if complete(later := search(index, index + 1)):
            layout = later
    return layout


def _spaced_header(lines: Sequence[str]) -> Layout | None:
    """The header of a table whose columns are set apart by spaces alone."""
    header = None
    for index, line in enumerate(lines):
        if _SPACED_NUMBERS.fullmatch(line):
            return header
        if re.search(r"\w", line):
            names = re.split(" {2,}" if "  " in line.strip() else " ", line.strip())
            header = Layout(" ", tuple(names), index, 1)
    return None


def _singular(word: str) -> str:
    """The one key behind workers, nworkers and numworkers."""
    stems = (re.sub(r"^(num|n)?(.+?)s?$", r"\2", word), word.removesuffix("s"))
    return next((stem for stem in stems if stem in _SIZES), word)
