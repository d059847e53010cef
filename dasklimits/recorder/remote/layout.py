"""The packed rows that the scheduler writes, and the recorder reads back as columns."""

import math
import struct
import zlib

NAME = __name__.rpartition(".")[0]  # of the plugins; it changes with their source
EXTRAS = f"{NAME}+"  # in a task's metadata, what few tasks have; NAME has its "probed" row

# As in dasklimits.trace.model.Outcome. A task that was taken from its worker is WITHDRAWN, until
# it is known whether it had started.
DONE, ERRED, LOST, DATA, WITHDRAWN = range(5)

TRIVIAL_S = 0.0003  # in a long row of tasks this short, the probe reports only some
BY_PROCESS = 0  # the leases of a lock that keeps out other processes, and no thread of its own
SQLITE = "sqlite:"  # begins the name of a database's lock

# Bits of a task's flags.
WANTED, FEW_INPUTS, DATA_PRODUCER = 1, 2, 4


TABLES = {
    "tasks": (
        "outcome:B flags:B step:i group:i group_size:i submission:i worker:i thread:i "
        "restriction:i input_count:i nbytes:q assigned:d start:d reported:d duration:f "
        "user_priority:d generation:d order:f transfer:f disk_read:f disk_write:f scheduler_cpu:f"
    ),
    "probed": (
        "began:d cpu:f core_wait:f worker_cpu:f native_cpu:f scratch:f "
        "gil_samples:f gil_held:f gil_watched:f gil_asked:f site:f"
    ),
    "inputs": "row:i",
    "releases": "row:i time:d",
    "shuffles": "row:i shard:d shuffled:d",
    "collections": "row:i items:d",
    "sends": "row:i packing:f wire_bytes:d",
    "replications": "row:i replicas:d",
    "broadcasts": "start:d duration:f",  # of results or data, to all workers
    "leases": "row:i lock:i lock_wait:f lock_held:f lock_retry:f",
    "coordination": "row:i seceded:f rejoining:f takes:f since:d wait_count:i got_count:i",
    "task_waits": "began:d ended:d",  # in the order of those rows, on the clock of `since`
    "got": "time:d key_code:d",
    "opaque": "row:i wire_bytes:d",
    "faults": "row:i faults:f kernel_cpu:f",
    "given_up": "row:i submission:i step:i time:d",
    "cancellations": "row:i thread:i duration:f",  # of those that had started
    "submissions": (
        "number:i sent:d received:d ready:d woke:d busy:d fetching:d prefetching:f "
        "stalling:f cpu:f core_wait:f nbytes:q"
    ),
    "parents": "number:i row:i",
    "transfers": "start:d duration:d nbytes:q source:i target:i",
}
LISTS = ("steps", "restrictions", "locks")


def key_code(key: object) -> int:
    """How a task names one that it waited for, which the scheduler may since have forgotten."""
    return zlib.crc32(str(key).encode(errors="backslashreplace"))


def columns(table: str) -> list[tuple[str, str]]:
    return [(column[:-2], column[-1]) for column in TABLES[table].split()]


PACK = {
    table: struct.Struct("<" + "".join(code for _, code in columns(table))).pack for table in TABLES
}
NOT_PROBED = PACK["probed"](*[math.nan] * len(columns("probed")))

# A watched client names each graph: update-graph-TIME, then for each recording that covers it
# MARK token,sent,woke,busy,fetching,prefetching,stalling,cpu,core_wait.
# Any scheduler accepts such a name.
MARK = "|limits:"
