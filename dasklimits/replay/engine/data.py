"""Where results are, and what it takes to fetch them."""

from dasklimits.replay.engine.clock import chore, link, open_batch
from dasklimits.replay.engine.gil import interrupt
from dasklimits.replay.engine.state import NEVER, NONE, SHUFFLE_COMMS, State, World

LARGE_BYTES = 1e6  # only larger fetches move Dask's estimate of the bandwidth
BUSY_FETCH = 1.3  # longer, at most: each turn of a fetch wakes a process that needs a core
BULK_KEYS, BULK_SHARE = 24, 0.15  # past so many in one fetch, a key costs only this share
UNPACKING = 0.35  # of the time that serialising took


def find_replica(s: State, t: int, w: int) -> int:
    replica = s.tasks[t].first_replica
    while replica != NONE and s.replica_worker[replica] != w:
        replica = s.next_replica[replica]
    return replica


def add_replica(s: State, t: int, w: int, arrival: float) -> None:
    """A copy of a result on a worker. One that is needed but not yet asked for arrives NEVER."""
    world, task = s.world[0], s.tasks[t]
    replica = world.replicas
    world.replicas += 1
    s.replica_worker[replica] = w
    s.replica_arrival[replica] = arrival
    s.next_replica[replica] = task.first_replica
    task.first_replica = replica
    if arrival < NEVER:
        store(s, w, task.nbytes)


def store(s: State, w: int, nbytes: float) -> None:
    world, worker = s.world[0], s.workers[w]
    worker.stored_bytes += nbytes
    if worker.stored_bytes > world.peak_stored_bytes:
        world.peak_stored_bytes = worker.stored_bytes
    if worker.stored_bytes + worker.working_bytes > world.peak_bytes:
        world.peak_bytes = worker.stored_bytes + worker.working_bytes
    over = worker.stored_bytes - world.spill_bytes
    if over > 0 and nbytes > 0 and world.spill_byte_s > 0:
        chore(s, w, min(nbytes, over) * world.spill_byte_s)


def allocate_s(world: World, nbytes: float) -> float:
    """Memory that nothing has touched yet costs page faults, which are slow in virtual machines."""
    fresh = nbytes - world.spare_bytes if nbytes > world.spare_bytes else 0.0
    world.spare_bytes -= nbytes - fresh
    return fresh * world.fresh_byte_s


def take_memory_s(s: State, t: int) -> float:
    """A task needs room for its result, and for its scratch while it runs."""
    task = s.tasks[t]
    s.workers[task.worker].working_bytes += task.scratch
    store(s, task.worker, 0.0)
    return allocate_s(s.world[0], task.nbytes + task.scratch)


def return_memory(s: State, t: int) -> None:
    task = s.tasks[t]
    s.workers[task.worker].working_bytes -= task.scratch
    s.world[0].spare_bytes += task.scratch


def unspill_s(s: State, t: int) -> float:
    """Reading a task's inputs back from disk, and writing out what they displace."""
    world, task = s.world[0], s.tasks[t]
    stored = s.workers[task.worker].stored_bytes
    if stored <= world.spill_bytes:
        return 0.0
    return task.input_bytes * (1 - world.spill_bytes / stored) * world.unspill_byte_s


def let_go(s: State, t: int) -> None:
    """One holder fewer. After the last, the scheduler tells each worker to free its copy."""
    task = s.tasks[t]
    task.holders -= 1
    if task.holders == 0:
        replica = task.first_replica
        while replica != NONE:
            if s.replica_arrival[replica] < NEVER:
                w = s.replica_worker[replica]
                s.workers[w].stored_bytes -= task.nbytes
                s.world[0].spare_bytes += task.nbytes
                open_batch(s, w)
            replica = s.next_replica[replica]


def comm_cost_s(s: State, t: int, w: int) -> float:
    """SchedulerState.get_comm_cost"""
    world, task = s.world[0], s.tasks[t]
    missing = 0.0
    for edge in range(task.first_input, task.end_input):
        replica = find_replica(s, s.inputs[edge], w)
        if replica == NONE or s.replica_arrival[replica] > world.now:
            missing += s.tasks[s.inputs[edge]].nbytes
    return missing / world.bandwidth


def fetch_inputs(s: State, t: int) -> float:
    """WorkerState._ensure_communicating. Returns when the last input of the task is there."""
    task = s.tasks[t]
    last = 0.0
    for edge in range(task.first_input, task.end_input):
        wanted = s.inputs[edge]
        replica = find_replica(s, wanted, task.worker)
        if s.replica_arrival[replica] == NEVER:
            s.replica_arrival[replica] = fetch(s, wanted, t)
        last = max(last, s.replica_arrival[replica])
    return last


def fetch(s: State, t: int, user: int) -> float:
    world, result, w = s.world[0], s.tasks[t], s.tasks[user].worker
    nbytes = result.nbytes
    if nbytes == 0:
        return world.now
    source = least_busy_holder(s, t)
    latency_s = world.fetch_s * (1 + BUSY_FETCH * world.load)
    # Keys that one batch of tasks needs from one worker travel together.
    cpu_s = 0.0
    if s.workers[source].stamp != world.stamp:
        s.workers[source].stamp, s.workers[source].keys_asked = world.stamp, 0
        cpu_s = world.fetch_cpu_s
        if world.connect_s > 0 and not s.connected[w * world.workers + source]:
            s.connected[w * world.workers + source] = True
            cpu_s += world.connect_s / 2
            latency_s += world.connect_s
        chore(s, source, cpu_s)
        open_batch(s, world.workers + w)
    s.workers[source].keys_asked += 1
    share = BULK_SHARE if s.workers[source].keys_asked > BULK_KEYS else 1.0
    chore(s, w, cpu_s + share * world.fetch_key_s)
    if result.pack_s > 0:
        latency_s += pack(s, source, result.pack_s, user)
    if nbytes > LARGE_BYTES and world.fetch_byte_s > 0:
        measured = nbytes / (latency_s + result.wire_bytes * world.fetch_byte_s)
        world.bandwidth += (measured - world.bandwidth) * 0.05 / world.workers
    store(s, w, nbytes)
    faults_s = allocate_s(world, nbytes)
    if faults_s > 0:
        chore(s, link(world, w), faults_s)
    return move(s, source, w, result.wire_bytes) + latency_s


def pack(s: State, source: int, pack_s: float, user: int) -> float:
    """The holder's loop serialises a result. Returns how long that takes on a core of its own."""
    task, held_up_s = s.tasks[user], interrupt(s, source, pack_s)
    chore(s, source, pack_s)
    task.packed_by = max(task.packed_by, s.loops[source].free)
    task.unpack_s += UNPACKING * pack_s
    return s.loops[source].free - s.world[0].cpu_clock + held_up_s


def send_shards(s: State, t: int) -> None:
    """CommShardsBuffer: a P2P shuffle sends each output's worker its part, in the background."""
    world, task = s.world[0], s.tasks[t]
    others = world.workers - 1
    if world.shard_byte_s > 0:
        chore(s, task.worker, task.shuffled * world.shard_byte_s)
    messages = min(others, SHUFFLE_COMMS, max(task.shuffle_outputs, 1))
    for index in range(messages):
        target = (task.worker + 1 + (t * messages + index) % others) % world.workers
        move(s, task.worker, target, task.shuffled * others / world.workers / messages)
        chore(s, task.worker, world.shard_s)
        chore(s, target, world.shard_s)


def least_busy_holder(s: State, t: int) -> int:
    now = s.world[0].now
    best = NONE
    replica = s.tasks[t].first_replica
    while replica != NONE:
        w = s.replica_worker[replica]
        if s.replica_arrival[replica] <= now and (
            best == NONE or s.workers[w].link_free < s.workers[best].link_free
        ):
            best = w
        replica = s.next_replica[replica]
    return best


def move(s: State, source: int, target: int, nbytes: float) -> float:
    """When the bytes have crossed. They take time from both workers' links.

    Between workers that share cores there is no wire, and that time is CPU time.
    """
    world, sender, receiver = s.world[0], s.workers[source], s.workers[target]
    seconds = nbytes * world.fetch_byte_s
    world.moved_bytes += nbytes
    sender.link_free = max(sender.link_free, world.now) + seconds
    receiver.link_free = max(receiver.link_free, world.now) + seconds
    if world.cores < NEVER and nbytes > LARGE_BYTES:
        chore(s, link(world, source), seconds / 2)
        chore(s, link(world, target), seconds)
    return max(sender.link_free, receiver.link_free)
