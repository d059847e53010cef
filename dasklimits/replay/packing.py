"""Results that cost more to send than their size says: long lists, and objects of other classes."""

from dataclasses import dataclass

import numpy as np

from dasklimits.replay.engine.data import UNPACKING
from dasklimits.trace.intervals import covered, groups_of
from dasklimits.trace.model import Floats, Ints, Trace

REAL_ITEM = 1.4  # times the small one that the probe timed


@dataclass(frozen=True)
class Packing:
    """The arrays are per task."""

    pack_s: Floats
    wire_bytes: Floats
    sent_s: Floats  # the same as ``pack_s``, if the result was seen to be sent
    fetched_keys: Ints  # the results that it was the first on its worker to need
    fetched_s: Floats  # of both workers, for those
    beside: Floats  # the share of its run for which its worker packed or unpacked results
    hidden_bytes: float  # that crossed between workers beyond the results' sizes

    def dominates(self, transfers_s: float) -> bool:
        """Whether transfers of this length say little about the network."""
        return bool(self.fetched_s.sum() > transfers_s / 4)


def measure_packing(trace: Trace) -> Packing:
    tasks = trace.tasks
    inputs, users = _first_fetches(trace)
    pack_s, wire_bytes = _by_step(trace, inputs)
    fetched_s = np.zeros(len(tasks))
    np.add.at(fetched_s, users, pack_s[inputs] * (1 + UNPACKING))
    return Packing(
        pack_s=pack_s,
        wire_bytes=wire_bytes,
        sent_s=pack_s * np.isfinite(tasks.packing),
        fetched_keys=np.bincount(users, minlength=len(tasks)),
        fetched_s=fetched_s,
        beside=_beside(trace, float(fetched_s.sum())),
        hidden_bytes=float(np.maximum(wire_bytes - tasks.nbytes, 0)[inputs].sum()),
    )


def _first_fetches(trace: Trace) -> tuple[Ints, Ints]:
    """Each result that went to another worker, and the first task there to need it."""
    tasks = trace.tasks
    users = np.repeat(np.arange(len(tasks)), np.diff(tasks.input_start))
    everywhere = (tasks.worker < 0) | (tasks.replicas >= len(trace.workers))
    home = np.where(everywhere[tasks.inputs], tasks.worker[users], tasks.worker[tasks.inputs])
    away = np.flatnonzero(tasks.worker[users] != home)
    copies = tasks.inputs[away] * len(trace.workers) + tasks.worker[users[away]]
    edges = away[np.unique(copies, return_index=True)[1]]
    return tasks.inputs[edges], users[edges]


def _by_step(trace: Trace, crossed: Ints) -> tuple[Floats, Floats]:
    """A result is like those of its step that were sent. If none was, only its items tell."""
    tasks = trace.tasks
    items, measured = np.nan_to_num(tasks.items), np.isfinite(tasks.packing + tasks.wire_bytes)
    item_s = np.median([worker.item_s for worker in trace.workers if worker.item_s] or 0)
    # The probe times its items in a millisecond, in which a machine may run at half its speed.
    counted = measured & (items > 0)
    item_s = max((tasks.packing[counted] / items[counted]).min(initial=item_s), item_s / 2)
    pack_s, wire_bytes = items * item_s * REAL_ITEM, np.fmax(tasks.nbytes, 0.0)
    wire_bytes[~measured] = np.fmax(wire_bytes, tasks.wire_bytes)[~measured]
    sent = tasks.wait >= 0
    sent[crossed] = True
    for _, rows in groups_of(np.where(np.isin(tasks.step, tasks.step[measured]), tasks.step, -1)):
        known, size = rows[measured[rows]], np.maximum(items[rows], 1)
        # The probe reports only costly sends, so one of many may have met a garbage collection.
        if 2 * len(known) >= sent[rows].sum() or items[known].all():
            for column, seen in ((pack_s, tasks.packing), (wire_bytes, tasks.wire_bytes)):
                column[rows] = size * np.median(seen[known] / size[measured[rows]])
            wire_bytes[known] = tasks.wire_bytes[known]
    return pack_s, wire_bytes


def _beside(trace: Trace, packed_s: float) -> Floats:
    tasks, transfers = trace.tasks, trace.transfers
    moving_s = np.zeros(len(tasks))
    for worker, rows in groups_of(tasks.worker) if packed_s else ():
        own = (transfers.source == worker) | (transfers.target == worker)
        if own.any():
            run = (tasks.start[rows], tasks.start[rows] + tasks.duration[rows])
            moving_s[rows] = covered(transfers.start[own], transfers.duration[own], *run)
    share = min(packed_s / max(transfers.duration.sum(), 1e-9), 1.0)
    return share * np.minimum(moving_s / np.maximum(tasks.duration, 1e-9), 1)
