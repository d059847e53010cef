"""The recent jobs of one scheduler, for the live page. Every method runs on its loop."""

import uuid
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from dasklimits.recorder.build import build
from dasklimits.trace import Trace

MOST_JOBS = 20
MOST_BYTES = 128 * 2**20  # for all jobs together: about 600,000 tasks
QUIET_S = 10.0  # a client that has had nothing to run for this long starts a new job

STILL_RUNNING = "The job was still running."
_TOO_LARGE = "The live page keeps only the start of a job this large; record() keeps all of it."


@dataclass(frozen=True)
class Job:
    id: str  # hexadecimal
    client: str
    started: float  # Unix time
    running: bool  # some of its tasks are unfinished
    tasks: int  # rows so far


@dataclass(frozen=True)
class Snapshot:
    """A job as it stood. Nothing in it changes, so any thread may read it."""

    chunks: tuple[dict[str, Any], ...]
    header: dict[str, Any]

    def trace(self) -> Trace:
        unfinished = self.header["unfinished"] and not self.header["problems"]
        return build(self.chunks, self.header, None, [STILL_RUNNING] * bool(unfinished))


@dataclass
class _Entry:
    log: Any
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    cut: Snapshot | None = None
    cut_bytes: int = 0

    @property
    def nbytes(self) -> int:
        return self.cut_bytes if self.cut else self.log.store.sealed_bytes

    def snapshot(self) -> Snapshot:
        if self.cut:
            return self.cut
        log = self.log
        log.store.seal()
        header = log.header()
        if not log.unfinished:
            header["other_work_s"] = log.other_work_while_active_s
        return Snapshot((*log.store.kept, log.running() if log.open else {}), header)


class History:
    def __init__(self) -> None:
        self.passive = False  # whether clients that never call record() are recorded
        self._entries: dict[Any, _Entry] = {}  # by log, oldest first
        self._passive_logs: dict[str, Any] = {}  # by client

    def recent(self) -> list[Job]:
        """Newest first."""
        return [
            Job(entry.id, log.client, log.started, log.open and log.unfinished > 0, log.rows)
            for log, entry in reversed(self._entries.items())
        ]

    def snapshot(self, job: str) -> Snapshot | None:
        """None once the job has left the list."""
        return next((e.snapshot() for e in self._entries.values() if e.id == job), None)

    # The scheduler plugin calls the rest.

    def passive_log(self, recorder: Any, client: str) -> Any:
        if not self.passive:
            return None
        for name, log in list(self._passive_logs.items()):
            quiet = not log.unfinished and perf_counter() - log.active > QUIET_S
            gone = not log.unfinished and name not in recorder.scheduler.clients
            if quiet or gone or not log.open:
                recorder.stop(self._passive_logs.pop(name))
        if client not in self._passive_logs and len(self._passive_logs) < MOST_JOBS:
            self._passive_logs[client] = recorder.open(client)
        return self._passive_logs.get(client)

    def show(self, recorder: Any, log: Any) -> None:
        """A graph has come for this log."""
        if not log.submissions:
            log.store.kept = []
            self._entries[log] = _Entry(log)
            self.trim(recorder)

    def client_left(self, recorder: Any, client: str) -> None:
        log = self._passive_logs.get(client)
        if log and not log.unfinished:
            recorder.stop(self._passive_logs.pop(client))

    def ended(self, recorder: Any, log: Any, fetched: bool) -> None:
        if not fetched and not self.passive:
            self._entries.pop(log, None)
        self.trim(recorder)

    def trim(self, recorder: Any) -> None:
        entries = self._entries

        def too_large() -> bool:
            return sum(entry.nbytes for entry in entries.values()) > MOST_BYTES

        for log in list(entries)[:-1]:
            if not log.unfinished or not log.open:
                if len(entries) <= MOST_JOBS and not too_large():
                    break
                self._let_go(recorder, entries.pop(log))
        if too_large():
            for entry in entries.values():
                if not entry.cut and entry.log.open and entry.nbytes > MOST_BYTES / len(entries):
                    whole = entry.snapshot()
                    header = whole.header | {"problems": (*whole.header["problems"], _TOO_LARGE)}
                    entry.cut, entry.cut_bytes = Snapshot(whole.chunks, header), entry.nbytes
                    self._let_go(recorder, entry)

    def _let_go(self, recorder: Any, entry: _Entry) -> None:
        entry.log.store.kept = None
        if entry.log.store.outbox is None:
            recorder.stop(entry.log)
