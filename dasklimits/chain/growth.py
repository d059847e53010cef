"""Whether the chain's measured serial time stays fixed as its input grows."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from dasklimits.analysis import amdahl
from dasklimits.analysis.results import Tally

# Timings of a few milliseconds differ by this much from run to run.
_NOISE = 1.5
_IN_STEP = 0.8  # the power of the rows from which serial time keeps pace with them


@dataclass(frozen=True)
class Size:
    """Medians of the runs over one row count."""

    rows: int
    wall_s: float
    serial_s: float  # of tasks and the client together
    parallel_s: float
    parts: dict[str, float]  # the serial time of each step, and of the client

    @property
    def ceiling(self) -> float:
        return amdahl.ceiling(amdahl.serial_fraction(self.serial_s, self.parallel_s))


@dataclass(frozen=True)
class Growth:
    sizes: tuple[Size, ...]  # two or more, smallest first

    @property
    def rows_ratio(self) -> float:
        return self.sizes[-1].rows / self.sizes[0].rows

    @property
    def serial_ratio(self) -> float:
        return self.sizes[-1].serial_s / self.sizes[0].serial_s

    @property
    def exponent(self) -> float:
        """Serial time goes as the rows to this power: 0 is fixed, and 1 is in step with them."""
        return math.log(self.serial_ratio) / math.log(self.rows_ratio)

    @property
    def verdict(self) -> Literal["unclear", "fixed", "grows-slowly", "grows"]:
        if self.rows_ratio < _NOISE**2:
            return "unclear"
        if self.serial_ratio < _NOISE:
            return "fixed"
        return "grows" if self.exponent >= _IN_STEP else "grows-slowly"

    @property
    def grows_most(self) -> str:
        first, last = self.sizes[0].parts, self.sizes[-1].parts
        return max(last, key=lambda part: last[part] - first[part])

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "exponent": self.exponent,
            "sizes": [asdict(size) | {"ceiling": size.ceiling} for size in self.sizes],
        }


def summarise(rows: int, runs: Sequence[Tally]) -> Size:
    parts = [{"client": run.client_s} | {s.name: s.serial_s for s in run.steps} for run in runs]
    return Size(
        rows,
        statistics.median(run.wall_s for run in runs),
        statistics.median(run.serial_s + run.client_s for run in runs),
        statistics.median(run.parallel_s for run in runs),
        {name: statistics.median(part[name] for part in parts) for name in parts[0]},
    )
