"""The serial time that a multi-user benchmark hides.

Each of u users takes S + u P / nodes while every serial part has a node to itself. With more users
than nodes the pool is full, and each takes u (S + P) / nodes.
"""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dasklimits.analysis import amdahl
from dasklimits.analysis.measured import NOISE, Sample, by_size
from dasklimits.errors import LimitsError
from dasklimits.units import counted, percent, seconds, times

FULL = 0.9  # one user who keeps this share of the pool busy leaves no room for another


@dataclass(frozen=True)
class Split:
    """One user's job on ``nodes`` nodes."""

    nodes: int
    serial_s: float
    parallel_s: float

    @property
    def serial_fraction(self) -> float:
        return amdahl.serial_fraction(self.serial_s, self.parallel_s)

    @property
    def full_at_users(self) -> int:
        return 1 if self.busy(1) >= FULL else self.nodes

    def wall_s(self, users: float) -> float:
        return self.serial_s * max(1, users / self.nodes) + users * self.parallel_s / self.nodes

    def busy(self, users: float) -> float:
        """The share of the pool's time that is spent working."""
        return users * (self.serial_s + self.parallel_s) / (self.nodes * self.wall_s(users))

    def to_dict(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "serial_fraction": self.serial_fraction,
            "ceiling": amdahl.ceiling(self.serial_fraction),
            "serial_share_of_wall": self.serial_s / self.wall_s(1),
            "full_at_users": self.full_at_users,
        }


@dataclass(frozen=True)
class Load:
    users: float
    runs: int
    wall_s: float  # the median of the runs
    slowdown: float  # against the fewest users
    model_s: float | None
    busy: float | None


@dataclass(frozen=True)
class MultiUser:
    nodes: int
    loads: Sequence[Load]
    split: Split | None  # None where the timings are outside the model's range
    answer: str
    statements: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "multi_user": self.split.to_dict() if self.split else None,
            "loads": [asdict(load) for load in self.loads],
            "statements": [self.answer, *self.statements],
        }


def infer_split(samples: Sequence[Sample], nodes: int) -> MultiUser:
    """Serial and parallel time from (users, seconds that each took). A count may repeat."""
    runs = by_size(samples)
    if len(runs) < 2:
        raise LimitsError(
            "Too few points: the serial part shows only between two numbers of users. "
            "Time one user alone, and then several at once."
        )
    walls = {users: statistics.median(values) for users, values in runs.items()}
    counts = list(walls)
    used = counts[: max(2, sum(users <= nodes for users in counts))]
    misfit = _misfit({users: walls[users] for users in used})
    split = None if misfit else _line(used, [walls[users] for users in used], nodes)
    loads = [
        Load(
            users=users,
            runs=len(runs[users]),
            wall_s=wall,
            slowdown=wall / walls[counts[0]],
            model_s=split.wall_s(users) if split else None,
            busy=split.busy(users) if split else None,
        )
        for users, wall in walls.items()
    ]
    if not split:
        return MultiUser(nodes, loads, None, misfit, [])
    answer = (
        f"{seconds(split.serial_s)} of one user's {seconds(split.wall_s(1))} is serial "
        f"({percent(split.serial_s / split.wall_s(1))}). With {seconds(split.parallel_s)} of "
        f"parallel work, the serial fraction is {split.serial_fraction:.1%} and the ceiling "
        f"{times(amdahl.ceiling(split.serial_fraction))}."
    )
    return MultiUser(nodes, loads, split, answer, _statements(split, loads, loads[len(used) - 1]))


def _misfit(walls: dict[float, float]) -> str:
    """Why the timings do not fit the model; empty where they do."""
    (fewest, base), *others = walls.items()
    for users, wall in others:
        took = (
            f"These timings do not fit the model: {users:,g} users took {seconds(wall)} each, "
            f"against {seconds(base)} for {fewest:,g}."
        )
        if wall < base * (1 - NOISE):
            return f"{took} More users cannot be faster; look for a cache or a cold first run."
        if wall > base * users / fewest * (1 + NOISE):
            return f"{took} That is slower than taking turns; look for locks or a lack of memory."
    return ""


def _line(users: Sequence[float], walls: Sequence[float], nodes: int) -> Split:
    """Through the first point, so that the split adds up to the time that was measured there."""
    slope, _ = statistics.linear_regression(
        [count - users[0] for count in users],
        [wall - walls[0] for wall in walls],
        proportional=True,
    )
    slope = min(max(slope, 0.0), walls[0] / users[0])
    return Split(nodes, max(walls[0] - slope * users[0], 0.0), slope * nodes)


def _statements(split: Split, loads: Sequence[Load], last_used: Load) -> list[str]:
    said = []
    if split.full_at_users > 1:
        said.append(
            f"{last_used.users:,g} users take only {times(last_used.wall_s / split.wall_s(1))} as "
            f"long as one. That is not good scaling: one user leaves {percent(1 - split.busy(1))} "
            "of the pool idle, and the others fill the gap."
        )
    said.append(
        f"The pool of {counted(split.nodes, 'node')} is full at "
        f"{counted(split.full_at_users, 'user')}. Each further user adds time in proportion, "
        f"about {seconds((split.serial_s + split.parallel_s) / split.nodes)}."
    )
    if last_used.users > split.nodes:
        said.append(
            f"The split assumes a free node for every serial part, which {last_used.users:,g} "
            f"users on {counted(split.nodes, 'node')} do not have, so the serial time may be more."
        )
    for load in loads:
        expected = load.model_s if load.users > last_used.users or load.users <= split.nodes else 0
        if expected and abs(load.wall_s / expected - 1) > 0.15:
            said.append(
                f"{load.users:,g} users took {seconds(load.wall_s)} where the model gives "
                f"{seconds(expected)}, so it does not describe that load."
            )
            break
    return said
