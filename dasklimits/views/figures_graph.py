"""The graph of steps, laid out for SVG: a column of steps, with longer edges in lanes beside it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from dasklimits.analysis.results import Edge, StepTally, Tally
from dasklimits.units import counted, size
from dasklimits.views.figures import shortened

MOST_STEPS = 30
MOST_LONG_EDGES = 16

# In pixels.
LEFT, BOX_WIDTH, BOX_HEIGHT = 12, 270, 44
_GAP, _STAGE_HEAD, _STAGE_FOOT, _LANE, _ARROW_X = 34, 26, 10, 22, 110


@dataclass(frozen=True)
class Box:
    y: int
    step: StepTally
    name: str
    detail: str


@dataclass(frozen=True)
class Band:
    top: int
    bottom: int
    label: str


@dataclass(frozen=True)
class Arrow:
    path: str
    wide: bool
    label: str
    x: float
    y: float
    upright: bool  # the label runs along a lane


@dataclass(frozen=True)
class Graph:
    width: int
    height: int
    boxes: Sequence[Box]
    bands: Sequence[Band]
    arrows: Sequence[Arrow]
    note: str


def lay_out(tally: Tally) -> Graph:
    steps = tally.steps
    largest = sorted(range(len(steps)), key=lambda at: -steps[at].work_share)[:MOST_STEPS]
    part = _parts(largest, tally.edges)
    order = sorted(largest, key=lambda at: (part[at], steps[at].stage, at))
    loops = {edge.source for edge in tally.edges if edge.source == edge.target}
    boxes: dict[int, Box] = {}
    bands, y = [], 0
    for (_, stage), members in itertools.groupby(order, lambda at: (part[at], steps[at].stage)):
        top = y
        y += _STAGE_HEAD
        for at in members:
            step = steps[at]
            detail = f"{counted(step.tasks, 'task')} · {step.kind}"
            detail += " · feeds itself" * (at in loops)
            boxes[at] = Box(y, step, shortened(step.name, 28), detail)
            y += BOX_HEIGHT + _GAP
        y += _STAGE_FOOT - _GAP
        bands.append(Band(top, y, f"Stage {stage}"))
        y += _GAP - _STAGE_FOOT

    place = {at: index for index, at in enumerate(order)}
    edges = [edge for edge in tally.edges if edge.source != edge.target]
    between = [edge for edge in edges if edge.source in place and edge.target in place]
    short = [edge for edge in between if place[edge.target] == place[edge.source] + 1]
    long = [edge for edge in between if place[edge.target] != place[edge.source] + 1]
    long = sorted(long, key=lambda edge: (not edge.wide, -edge.nbytes))[:MOST_LONG_EDGES]
    lanes = _lanes(long, place)
    arrows = [_straight(edge, boxes) for edge in short]
    arrows += [_around(edge, boxes, lane) for edge, lane in lanes]

    left_out = ((len(steps) - len(order), "smaller step"), (len(edges) - len(arrows), "edge"))
    missing = " and ".join(counted(count, noun) for count, noun in left_out if count)
    width = 2 * LEFT + BOX_WIDTH + _LANE * max((lane + 2 for _, lane in lanes), default=0)
    height = bands[-1].bottom if bands else 0
    note = f"Not drawn: {missing}." if missing else ""
    return Graph(width, height, list(boxes.values()), bands, arrows, note)


def _parts(steps: Sequence[int], edges: Sequence[Edge]) -> dict[int, int]:
    """For each step, the first one that edges join it to. Separate graphs are drawn apart."""
    part = {at: at for at in steps}
    for edge in edges:
        if edge.source in part and edge.target in part:
            first, other = sorted((part[edge.source], part[edge.target]))
            part = {at: first if found == other else found for at, found in part.items()}
    return part


def _lanes(edges: Sequence[Edge], place: dict[int, int]) -> list[tuple[Edge, int]]:
    """The innermost free lane for each edge, shortest first."""

    def rows(edge: Edge) -> set[int]:
        first, last = sorted((place[edge.source], place[edge.target]))
        return set(range(first, last + 1))

    taken: list[set[int]] = [set() for _ in edges]
    lanes = []
    for edge in sorted(edges, key=lambda edge: len(rows(edge))):
        lane = next(lane for lane, used in enumerate(taken) if not used & rows(edge))
        taken[lane] |= rows(edge)
        lanes.append((edge, lane))
    return lanes


def _straight(edge: Edge, boxes: dict[int, Box]) -> Arrow:
    top, bottom = boxes[edge.source].y + BOX_HEIGHT, boxes[edge.target].y
    path = f"M{_ARROW_X} {top}V{bottom - 7}"
    y = top + (21 if bottom - top == _GAP else 26)
    return Arrow(path, edge.wide, _label(edge), _ARROW_X + 10, y, upright=False)


def _around(edge: Edge, boxes: dict[int, Box], lane: int) -> Arrow:
    side = LEFT + BOX_WIDTH
    x = side + _LANE * (lane + 1)
    start, end = boxes[edge.source].y + BOX_HEIGHT - 12, boxes[edge.target].y + 12
    path = f"M{side} {start}H{x}V{end}H{side + 7}"
    return Arrow(path, edge.wide, _label(edge), x + 6, (start + end) / 2, upright=True)


def _label(edge: Edge) -> str:
    return f"{'wide' if edge.wide else 'narrow'} · {size(edge.nbytes)}"
