"""The analysis on paper: a job as a list of steps, each with a cost that grows in a stated way."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dasklimits.analysis import amdahl
from dasklimits.analysis.distribute import MACHINE_BYTES, Thresholds, thresholds

COMPARED_FRACTIONS = (0.02, 0.1, 0.3)
GROWTH_FACTORS = (1, 10, 100, 1_000, 10_000)


@dataclass(frozen=True)
class Step:
    """A step costs ``fixed`` touches, and more for each row, partition and row group."""

    name: str
    divisible: bool
    fixed: float = 0
    per_row: float = 0
    per_partition: float = 0
    per_row_group: float = 0

    @property
    def grows(self) -> bool:
        return any((self.per_row, self.per_partition, self.per_row_group))


@dataclass(frozen=True)
class Job:
    name: str
    steps: Sequence[Step]
    rows: int | None = None
    partitions: int = 1  # the fewest that the job uses
    rows_per_partition: int | None = None
    rows_per_group: int | None = None
    row_bytes: float | None = None
    coordination_items: int | None = None
    records_moved: int | None = None
    machine_gib: float = MACHINE_BYTES / 2**30

    def touches(self, step: Step, rows: int | None = None) -> float:
        rows = rows or self.rows or 0
        partitions = max(self.partitions, _pieces(rows, self.rows_per_partition))
        return (
            step.fixed
            + step.per_row * rows
            + step.per_partition * partitions
            + step.per_row_group * _pieces(rows, self.rows_per_group)
        )

    def total(self, divisible: bool, rows: int | None = None) -> float:
        return sum(self.touches(step, rows) for step in self.steps if step.divisible == divisible)


@dataclass(frozen=True)
class Growth:
    """A job of another size, if serial work stays as it is today, and if it grows as stated."""

    rows: int
    fixed_ceiling: float
    growing_serial: float
    growing_ceiling: float
    growing_units_for_90: int | None


@dataclass(frozen=True)
class Model:
    serial_fraction: float
    units: Sequence[int]
    job: Job | None = None
    growth: Sequence[Growth] = ()
    thresholds: Thresholds | None = None

    @property
    def ceiling(self) -> float:
        return amdahl.ceiling(self.serial_fraction)

    @property
    def reduction(self) -> float | None:
        """Rows read for each record that is moved."""
        job = self.job
        return job.rows / job.records_moved if job and job.rows and job.records_moved else None

    def to_dict(self) -> dict[str, Any]:
        fraction, job = self.serial_fraction, self.job
        return {
            "serial_fraction": fraction,
            "ceiling": self.ceiling,
            "units_for_90": amdahl.units_for(fraction),
            "speedups": [
                {**asdict(row), "scaled_speedup": amdahl.scaled_speedup(fraction, row.units)}
                for row in amdahl.speedups(fraction, self.units)
            ],
            "growth": [asdict(row) for row in self.growth],
            "steps": [
                {"name": step.name, "touches": job.touches(step), "divisible": step.divisible}
                for step in job.steps
            ]
            if job
            else [],
            "serial_touches": job.total(divisible=False) if job else None,
            "divisible_touches": job.total(divisible=True) if job else None,
            "reduction": self.reduction,
            "thresholds": asdict(self.thresholds) if self.thresholds else None,
        }


def model_job(job: Job, units: Sequence[int] = amdahl.UNITS, sizes: Iterable[int] = ()) -> Model:
    fraction = amdahl.serial_fraction(job.total(divisible=False), job.total(divisible=True))
    if not job.rows:
        return Model(fraction, units, job)
    growth = []
    if any(step.grows for step in job.steps):
        growth = [_grown(job, rows) for rows in sizes or (job.rows * n for n in GROWTH_FACTORS)]
    limits = None
    if job.coordination_items or job.row_bytes:
        machine_bytes = job.machine_gib * 2**30
        limits = thresholds(job.rows, job.coordination_items, job.row_bytes, machine_bytes)
    return Model(fraction, units, job, growth, limits)


def _grown(job: Job, rows: int) -> Growth:
    divisible, serial = job.total(True, rows), job.total(False, rows)
    fixed = amdahl.serial_fraction(job.total(divisible=False), divisible)
    growing = amdahl.serial_fraction(serial, divisible)
    return Growth(
        rows, amdahl.ceiling(fixed), serial, amdahl.ceiling(growing), amdahl.units_for(growing)
    )


def _pieces(rows: int, rows_each: int | None) -> int:
    return math.ceil(rows / rows_each) if rows_each else 0
