"""Jobs of known shape, as traces made by calculation."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from benchmarks.synthetic import made_trace
from dasklimits.trace.model import Submissions, Worker


def layers(*specs, **columns):
    """Each spec is a step's name and its durations.

    A layer as wide as the one before follows it task by task; any other needs all of it.
    """
    durations, steps, edges, before = [], [], [], []
    for step, (_, seconds) in enumerate(specs):
        rows = list(range(len(durations), len(durations) + len(seconds)))
        paired = len(rows) == len(before)
        edges += (
            zip(before, rows, strict=True) if paired else [(a, b) for a in before for b in rows]
        )
        durations += seconds
        steps += [step] * len(rows)
        before = rows
    return made_trace(durations, edges, steps, [name for name, _ in specs], **columns)


def chain(count, seconds):
    return made_trace([seconds] * count, [(i, i + 1) for i in range(count - 1)], names=["link"])


def on(trace, workers, threads=1, **worker):
    pool = tuple(Worker(str(index), threads, **worker) for index in range(workers))
    return replace(trace, workers=pool)


def in_rounds(trace, submission, pause_s):
    """The client sends each submission ``pause_s`` after the one before has ended."""
    submission = np.asarray(submission)
    shift = (submission + 1) * pause_s
    tasks = replace(
        trace.tasks,
        submission=submission,
        assigned=trace.tasks.start + shift,
        start=trace.tasks.start + shift,
        reported=trace.tasks.reported + shift,
    )
    woke = np.array([0, *(tasks.reported[submission == k].max() for k in np.unique(submission))])
    sent = np.append(woke[:-1] + pause_s, woke[-1])
    none, unknown = np.zeros(len(sent), int), [np.nan * sent] * 4
    rows = Submissions(
        sent, sent, sent, woke, sent - woke, *[0 * sent] * 6, none, none - 1, *unknown
    )
    return replace(trace, tasks=tasks, submissions=rows, wall_s=float(sent[-1]))


def of_strands(trace, strand):
    """Each graph is of that strand, which had waited until the latest result came."""
    graphs = trace.submissions
    before = [np.flatnonzero(np.equal(strand[:k], own)) for k, own in enumerate(strand)]
    follows = np.array([*(rows[-1] if len(rows) else np.nan for rows in before), np.nan])
    since = graphs.sent[np.nan_to_num(follows).astype(int)] + 0 * follows
    woke = graphs.woke + 0 * follows
    graphs = replace(graphs, follows=follows, strand_woke=woke, strand_waited=woke - since)
    return replace(trace, submissions=graphs)


def one_read():
    return on(layers(("read", [1.0]), ("parse", [0.05] * 64), ("total", [0.01])), 2)


@st.composite
def random_traces(draw):
    count = draw(st.integers(1, 14))
    durations = draw(st.lists(st.floats(0, 1), min_size=count, max_size=count))
    pairs = draw(st.sets(st.tuples(*[st.integers(0, count - 1)] * 2), max_size=25))
    steps = np.unique(
        draw(st.lists(st.integers(0, 2), min_size=count, max_size=count)), return_inverse=True
    )[1]
    trace = made_trace(durations, sorted({(a, b) for a, b in pairs if a < b}), steps)
    if draw(st.booleans()):
        trace = in_rounds(trace, np.arange(count) // draw(st.integers(1, 5)), 0.02)
    return on(trace, draw(st.integers(1, 3)), draw(st.integers(1, 2)))


def in_waves(durations, workers):
    """Independent tasks, as that many workers would have run them side by side."""
    durations = np.array(durations, float)
    worker = np.arange(len(durations)) % workers
    stop = np.empty(len(durations))
    for w in range(workers):
        stop[worker == w] = np.cumsum(durations[worker == w] + 0.0005)
    start = stop - durations
    trace = made_trace(durations, worker=worker, start=start, assigned=start, reported=stop)
    return replace(trace, workers=tuple(Worker(str(w), 1) for w in range(workers)))
