"""The queue and its threads. Python never runs this: `translate` compiles it, with int64 values.

Whichever thread sets a stream's BUSY advances it. A small job it runs at once; a larger one it
offers in CLAIM, from which threads take contiguous chunks in order, and the one that finishes the
last block goes on advancing. Those threads are the workers, one fewer than the pool's size, and
the caller that waits. When no caller comes, the reserve thread takes that place.

Whoever hands work or results to another thread does so with `store`, `publish`, `add` or `swap_if`,
and the other finds them with `load`. `get` and `put` are for what such a pair has handed over.
"""

from treadle_cpu import abi
from treadle_cpu.queue import records as r
from treadle_cpu.queue.native_threads import (
    context,
    free_context,
    notify,
    relax,
    wake_callers,
    wake_workers,
)
from treadle_cpu.queue.primitives import (
    add,
    get,
    get32,
    invoke,
    libc,
    load,
    pool,
    publish,
    put,
    put32,
    refetch,
    store,
    swap_if,
    system,
)

INLINE_COST = 40_000  # a launch below this is over before another thread could have started it
CHUNK_COST = 16_000
LARGEST_CHUNK = 1 << 16
SPIN_NS = 400_000  # longer than Python takes between two launches
TICK_NS = 2_000_000
IDLE_TICKS = 25
STACK_BYTES = 16 << 20
LEFT = (1 << r.CLAIM_BITS) - 1


def initialize() -> int:
    system.set_up(free_context)
    reset()
    return pool()


def reset() -> int:
    """Forgets all threads, as the child of a fork must."""
    libc.memset(pool() + r.SLEEPING_WORKERS, 0, r.HALTS - r.SLEEPING_WORKERS)
    put(pool() + r.STARTED, 0)
    put(pool() + r.LENDERS, 0)
    put(pool() + r.MAIN, 0)
    put(pool() + r.HANDLERS, 0)
    system.reset_mutex()
    system.reset_condition(r.WORK)
    system.reset_condition(r.PROGRESS)
    system.reset_condition(r.TICK)
    stream = get(pool() + r.STREAMS)
    while stream:
        put(stream + r.BUSY, 0)
        put(stream + r.CLAIM, 0)
        put(stream + r.JOB, 0)
        put(stream + r.HELPERS, 0)
        stream = get(stream + r.NEXT_STREAM)
    return 0


def attach(stream: int) -> int:
    put(stream + r.NEXT_STREAM, load(pool() + r.STREAMS))
    while not swap_if(pool() + r.STREAMS, get(stream + r.NEXT_STREAM), stream):
        put(stream + r.NEXT_STREAM, load(pool() + r.STREAMS))
    return 0


def submit(packet: int) -> int:
    """Returns the command's position, or minus the time if it is done, or 0 if out of memory."""
    stream = get(packet + r.STREAM)
    tail = get(stream + r.TAIL)
    slot = stream + 8 * (tail & (r.RING - 1))
    size = get(packet + r.SIZE)
    me = context()
    if get(slot + r.CAPACITIES) < size:
        libc.free(get(slot + r.COMMANDS))
        put(slot + r.COMMANDS, libc.malloc(size))
        put(slot + r.CAPACITIES, size if get(slot + r.COMMANDS) else 0)
    command = get(slot + r.COMMANDS)
    if not command or not me:
        return 0
    libc.memcpy(command, packet, size)
    if load(stream + r.HEAD) == tail and is_brief(command):
        done = 0
        count = job_count(command)
        while done < count and not run_alone(me, stream, job_of(command, done)):
            done += 1
        if done == count:
            return -system.now(me)
        while not swap_if(stream + r.BUSY, 0, 1):  # its last thread may still be leaving
            system.yield_core()
        put(stream + r.CURSOR, done)
        store(stream + r.TAIL, tail + 1)
        halt(stream)
        return tail + 1
    store(stream + r.TAIL, tail + 1)
    if not get(pool() + r.STARTED):
        start_threads()
    if not load(stream + r.BUSY):
        wake_workers(1)
    if load(pool() + r.RESERVE_ASLEEP):
        notify(r.TICK)
    return tail + 1


def is_brief(command: int) -> int:
    kind = get(command + r.KIND)
    cost = get(command + r.COST)
    if kind == r.KIND_WAIT:
        return load(get(command + r.OTHER) + r.HEAD) >= get(command + r.POSITION)
    return cost and (1 if kind == r.KIND_GRAPH else block_count(command)) <= INLINE_COST // cost


def job_count(command: int) -> int:
    kind = get(command + r.KIND)
    return get(command + r.JOB_COUNT) if kind == r.KIND_GRAPH else kind == r.KIND_LAUNCH


def job_of(command: int, index: int) -> int:
    is_graph = get(command + r.KIND) == r.KIND_GRAPH
    return get(get(command + r.JOBS) + 8 * index) if is_graph else command


def block_count(job: int) -> int:
    grid = job + r.LAUNCH + abi.GRID
    return get32(grid) * get32(grid + 4) * get32(grid + 8)


def begin(stream: int, job: int) -> int:
    put(job + r.LAUNCH + abi.STOP, 0)  # and FAULTED
    put(job + r.LAUNCH + abi.FAULT, stream + r.FAULT)
    publish(stream + r.JOB, job)  # whoever stops it does so after STOP was cleared
    return 0


def end(stream: int, job: int) -> int:
    """Returns whether the job has failed. It is then left in JOB."""
    if get(job + r.LAUNCH + abi.STOP) and not load(stream + r.CANCELLED):
        return 1
    put(stream + r.JOB, 0)
    return 0


def run_alone(me: int, stream: int, job: int) -> int:
    begin(stream, job)
    run(me, job, 0, block_count(job))
    finish(me, job)
    return end(stream, job)


def run(me: int, job: int, first: int, last: int) -> int:
    launch = job + r.LAUNCH
    needed = get(job + r.SCRATCH) + get32(launch + abi.SHARED_BYTES) + abi.HEADER + 256
    if get(me + r.CAPACITY) < needed:
        libc.free(get(me + r.MEMORY))
        put(me + r.MEMORY, libc.calloc(needed, 1))
        put(me + r.CAPACITY, needed if get(me + r.MEMORY) else 0)
    if not get(me + r.MEMORY):
        put32(launch + abi.STOP, r.NO_SCRATCH)
    publish(me + r.RUNNING, job)
    if not get(launch + abi.STOP):
        refetch()
        invoke(get(job + r.FUNCTION), launch, scratch_of(me), first, last)
    put(me + r.RUNNING, 0)
    return 0


def scratch_of(me: int) -> int:
    return (get(me + r.MEMORY) + abi.HEADER + 63) & -64


def finish(me: int, job: int) -> int:
    """Follows a thread's last blocks of a job."""
    if get(me + r.MEMORY) and get(scratch_of(me) + abi.UNFINISHED):
        invoke(get(job + r.FUNCTION), job + r.LAUNCH, scratch_of(me), 0, 0)
    return 0


def halt(stream: int) -> int:
    add(pool() + r.HALTS, 1)
    store(stream + r.HALTED, 1)
    store(stream + r.BUSY, 0)
    return notify(r.PROGRESS)


def resume(stream: int) -> int:
    if swap_if(stream + r.HALTED, 1, 2):
        put(stream + r.JOB, 0)
        add(pool() + r.HALTS, -1)
        store(stream + r.HALTED, 0)
        start_threads()
        wake_workers(1)
        notify(r.TICK)
    return 0


def stop(stream: int) -> int:
    job = load(stream + r.JOB)
    if job:
        put32(job + r.LAUNCH + abi.STOP, r.INTERRUPTED)
    return resume(stream)


def may_run(me: int, stream: int) -> int:
    deadline = get(me + r.DEADLINE)
    if load(stream + r.HEAD) >= get(me + r.TARGET):
        return 0
    return deadline == r.FOREVER or system.now(me) < deadline


def blocker(stream: int) -> int:
    other = load(stream + r.BLOCKED_ON)
    return other if other and load(other + r.HEAD) < load(stream + r.BLOCKED_UNTIL) else 0


def can_start(stream: int) -> int:
    if load(stream + r.BUSY) or load(stream + r.HEAD) >= load(stream + r.TAIL):
        return 0
    return not load(stream + r.HALTED) and not blocker(stream)


def has_work(stream: int) -> int:
    return load(stream + r.CLAIM) & LEFT or can_start(stream)


def serve(me: int, stream: int) -> int:
    """Does some of the stream's work, and returns whether there was any."""
    if load(stream + r.CLAIM) & LEFT:
        return take_blocks(me, stream)
    if can_start(stream) and swap_if(stream + r.BUSY, 0, 1):
        advance(me, stream)
        return 1
    return 0


def advance(me: int, stream: int) -> int:
    """Goes through commands until a job is offered, or else gives up BUSY."""
    head = load(stream + r.HEAD)
    while head < load(stream + r.TAIL) and not load(stream + r.HALTED):
        slot = stream + 8 * (head & (r.RING - 1))
        command = get(slot + r.COMMANDS)
        cursor = get(stream + r.CURSOR)
        if get(command + r.KIND) == r.KIND_WAIT and not is_brief(command):
            store(stream + r.BLOCKED_ON, 0)
            store(stream + r.BLOCKED_UNTIL, get(command + r.POSITION))
            store(stream + r.BLOCKED_ON, get(command + r.OTHER))
            store(get(command + r.OTHER) + r.WATCHED, 1)
            wake_callers()
            break
        if cursor == job_count(command):
            head += 1
            put(slot + r.TIMES, system.now(me))
            put(stream + r.CURSOR, 0)
            put(stream + r.BLOCKED_ON, 0)
            store(stream + r.HEAD, head)
            if load(pool() + r.SLEEPING_CALLERS) or load(stream + r.WAKE_AT) == head:
                notify(r.PROGRESS)
            if load(stream + r.WATCHED) and swap_if(stream + r.WATCHED, 1, 0):
                wake_workers(1)
            continue
        skips = load(command + r.SKIPS)
        if not load(stream + r.CANCELLED) and not (skips and get(skips + 8 * cursor)):
            if not may_run(me, stream):
                break
            job = job_of(command, cursor)
            if offer(stream, job, head):
                return 0
            if run_alone(me, stream, job):
                return halt(stream)
        put(stream + r.CURSOR, cursor + 1)
    store(stream + r.BUSY, 0)
    return 0


def offer(stream: int, job: int, head: int) -> int:
    """Lets all threads take the job's blocks, unless it is too small to share."""
    blocks = block_count(job)
    cost = get(job + r.COST)
    grain = max(CHUNK_COST // cost if cost else 1, 1)
    if blocks <= grain:
        return 0
    begin(stream, job)
    put(stream + r.BLOCKS, blocks)
    put(stream + r.UNFINISHED, blocks)
    row = get32(job + r.LAUNCH + abi.GRID)
    put(stream + r.ROW, row if cost and blocks >= 8 * row * get(pool() + r.THREADS) else 1)
    put(stream + r.GRAIN, max(grain, blocks // (64 * get(pool() + r.THREADS))))
    store(stream + r.CLAIM, (head & 0x7FFF) << r.CLAIM_BITS | blocks)
    wake_workers((blocks - 1) // grain)
    if load(pool() + r.LENDERS):
        notify(r.TICK)
    wake_callers()
    return 1


def take_blocks(me: int, stream: int) -> int:
    """Chunks shrink as the job goes on: few are taken, yet all threads end together."""
    job = 0
    taken = 0
    claim = load(stream + r.CLAIM)
    while claim & LEFT and may_run(me, stream):
        left = claim & LEFT
        share = max(left // (3 * get(pool() + r.THREADS)), get(stream + r.GRAIN))
        count = min(min(share, LARGEST_CHUNK), left)
        count += (left - count) % get(stream + r.ROW)
        if job and get(job + r.LAUNCH + abi.STOP):
            count = left
        if swap_if(stream + r.CLAIM, claim, claim - count):
            job = get(stream + r.JOB)  # it cannot end until this thread reports
            first = get(stream + r.BLOCKS) - left
            if load(stream + r.CANCELLED):
                put32(job + r.LAUNCH + abi.STOP, r.INTERRUPTED)
            run(me, job, first, first + count)
            taken += count
        claim = load(stream + r.CLAIM)
    if taken:
        finish(me, job)
    if taken and not add(stream + r.UNFINISHED, -taken):
        if end(stream, job):
            halt(stream)
        else:
            put(stream + r.CURSOR, get(stream + r.CURSOR) + 1)
            advance(me, stream)
    return taken


def worker(unused: int) -> int:
    me = context()
    idle_since = 0
    spins = 0
    while me:
        put(me + r.TARGET, r.FOREVER)
        put(me + r.DEADLINE, r.FOREVER)
        stream = find_work()
        spins += 1
        if stream and serve(me, stream):
            idle_since = 0
        elif not idle_since:
            idle_since = system.now(me)
        elif spins & 15 or system.now(me) - idle_since < SPIN_NS:
            relax(spins)
        else:
            system.lock()
            add(pool() + r.SLEEPING_WORKERS, 1)
            if not find_work():
                system.sleep(r.WORK)
            add(pool() + r.SLEEPING_WORKERS, -1)
            system.unlock()
            idle_since = 0
    return 0


def find_work() -> int:
    stream = load(pool() + r.STREAMS)
    while stream and not has_work(stream):
        stream = get(stream + r.NEXT_STREAM)
    return stream


def reserve(unused: int) -> int:
    me = context()
    idle = 0
    while me:
        idle = 0 if serve_unattended(me) else idle + 1
        stream = load(pool() + r.STREAMS)
        while stream:
            if get(stream + r.SEEN_TAIL) != load(stream + r.TAIL):
                put(stream + r.SEEN_TAIL, load(stream + r.TAIL))
                idle = 0
            stream = get(stream + r.NEXT_STREAM)
        system.lock()
        store(pool() + r.RESERVE_ASLEEP, idle > IDLE_TICKS)
        if idle > IDLE_TICKS and not is_anything_pending():
            system.sleep(r.TICK)
        else:
            store(pool() + r.RESERVE_ASLEEP, 0)
            system.sleep_for(me, r.TICK, TICK_NS)
        store(pool() + r.RESERVE_ASLEEP, 0)
        system.unlock()
    return 0


def serve_unattended(me: int) -> int:
    """Serves streams that their host has left alone for a tick, or waits on without helping."""
    put(me + r.TARGET, r.FOREVER)
    last_work = 0
    spins = 0
    while 1:
        put(me + r.DEADLINE, system.now(me) + TICK_NS)
        is_needed = 0
        stream = load(pool() + r.STREAMS)
        while stream:
            tail = load(stream + r.TAIL)
            is_left = tail == get(stream + r.SEEN_TAIL) or load(pool() + r.LENDERS)
            if is_left and load(stream + r.HEAD) < tail and not load(stream + r.HELPERS):
                is_needed = 1
                if serve(me, stream):
                    last_work = system.now(me)
            stream = get(stream + r.NEXT_STREAM)
        if not is_needed or system.now(me) - last_work > SPIN_NS:
            break
        spins += 1
        relax(spins)
    if last_work and find_work():
        wake_workers(1)
    return last_work


def is_anything_pending() -> int:
    stream = load(pool() + r.STREAMS)
    while stream and (load(stream + r.HEAD) == load(stream + r.TAIL) or load(stream + r.HALTED)):
        stream = get(stream + r.NEXT_STREAM)
    return stream


def start_threads() -> int:
    """A thread that the system refuses only costs time, since a waiting caller does the work."""
    if swap_if(pool() + r.STARTED, 0, 1):
        system.start_thread(reserve, STACK_BYTES)
        count = 1
        while count < get(pool() + r.THREADS):
            system.start_thread(worker, STACK_BYTES)
            count += 1
    return 0
