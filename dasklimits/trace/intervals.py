"""Rows in groups, and how intervals of time overlap."""

from collections.abc import Iterator

import numpy as np

from dasklimits.trace.model import Floats, Ints


def groups_of(labels: Ints, least: int = 1) -> Iterator[tuple[int, Ints]]:
    """Each label from 0 up that has at least ``least`` rows, with those rows in order."""
    order = np.argsort(labels, kind="stable")
    values, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    for index in np.flatnonzero((counts >= least) & (values >= 0)):
        yield int(values[index]), order[starts[index] : starts[index] + counts[index]]


def latest(times: Floats, by: Floats) -> Floats:
    """The last of these sorted times up to each moment, or 0."""
    return np.append(0, times)[np.searchsorted(times, by, side="right")]


def _running_total(
    start: Floats, duration: Floats, weight: Floats | None = None
) -> tuple[Floats, Floats]:
    """The starts and then the ends of intervals, and how much of all had passed by each."""
    times = np.concatenate([start, start + duration])
    order = np.argsort(times, kind="stable")
    weight = np.ones(len(start)) if weight is None else weight
    running = np.cumsum(np.concatenate([weight, -weight])[order])
    area = np.empty(len(times))
    area[order] = np.concatenate([[0], np.cumsum(running[:-1] * np.diff(times[order]))])
    return times, area


def covered(
    start: Floats, duration: Floats, begin: Floats, end: Floats, weight: Floats | None = None
) -> Floats:
    """How much of these intervals falls in each stretch from ``begin`` to ``end``."""
    times, area = _running_total(start, duration, weight)
    order = np.argsort(times)
    return np.interp(end, times[order], area[order]) - np.interp(begin, times[order], area[order])


def concurrency(start: Floats, duration: Floats, weight: Floats | None = None) -> Floats:
    """How many of these intervals were open, on average, during each of them."""
    area = _running_total(start, duration, weight)[1]
    mean = (area[len(start) :] - area[: len(start)]) / np.maximum(duration, 1e-9)
    return np.maximum(mean, 1 if weight is None else weight)
