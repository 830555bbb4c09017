"""Native code, like `native`: how a caller waits, and runs blocks meanwhile."""

from treadle_cpu.queue import records as r
from treadle_cpu.queue.native import SPIN_NS, TICK_NS, blocker, has_work, serve
from treadle_cpu.queue.native_threads import (
    catch_ctrl_c,
    context,
    notify,
    relax,
    release_ctrl_c,
    wake_workers,
)
from treadle_cpu.queue.primitives import add, get, load, pool, put, store, system

PASSIVE_SPIN_NS = 20_000


def wait(stream: int, position: int, mode: int, timeout: int) -> int:
    """Returns once `position` is reached, a stream on the way is halted, or `timeout` ns pass."""
    me = context()
    if load(stream + r.HEAD) >= position or not me:
        return 0
    idle_since = system.now(me)
    put(me + r.DEADLINE, idle_since + timeout)
    if mode == r.HELPING_UNTIL_CTRL_C:
        catch_ctrl_c(me)
    helped = 0
    spins = 0
    while load(stream + r.HEAD) < position:
        first = first_in_line(me, stream, position)
        if mode != r.PASSIVELY and first != helped:
            leave(helped)
            helped = first
            add(helped + r.HELPERS, 1)
        worked = helped and serve(me, helped)
        if load(stream + r.HEAD) >= position or load(first + r.HALTED):
            break
        time = system.now(me)
        if time >= get(me + r.DEADLINE):
            break
        spins += 1
        if worked:
            idle_since = time
        elif time - idle_since < (SPIN_NS if helped else PASSIVE_SPIN_NS):
            relax(spins)
        else:
            doze(me, first, helped, min(timeout, 5 * TICK_NS))
    leave(helped)
    if mode == r.HELPING_UNTIL_CTRL_C:
        release_ctrl_c()
    return 0


def first_in_line(me: int, stream: int, position: int) -> int:
    """The stream that must move before this one can. TARGET becomes how far it must."""
    other = blocker(stream)
    while other:
        position = load(stream + r.BLOCKED_UNTIL)
        stream = other
        other = blocker(stream)
    put(me + r.TARGET, position)
    return stream


def doze(me: int, stream: int, is_helping: int, duration: int) -> int:
    """A helper wakes for every job. A passive caller, which is the main thread, only at the end."""
    sleepers = pool() + (r.SLEEPING_CALLERS if is_helping else r.LENDERS)
    add(sleepers, 1)
    if not is_helping:
        store(stream + r.WAKE_AT, get(me + r.TARGET))
        notify(r.TICK)
    system.lock()
    is_over = load(stream + r.HEAD) >= get(me + r.TARGET) or load(stream + r.HALTED)
    if not is_over and not blocker(stream) and not (is_helping and has_work(stream)):
        system.sleep_for(me, r.PROGRESS, duration)
    system.unlock()
    add(sleepers, -1)
    return 0


def leave(stream: int) -> int:
    if stream:
        add(stream + r.HELPERS, -1)
        if has_work(stream):
            wake_workers(1)
    return 0
