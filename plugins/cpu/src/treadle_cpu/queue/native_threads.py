"""Native code, like `native`: waking and spinning, threads' contexts and Ctrl-C."""

from treadle_cpu import abi
from treadle_cpu.queue import records as r
from treadle_cpu.queue.primitives import (
    add,
    get,
    invoke,
    libc,
    load,
    pause,
    pool,
    publish,
    put,
    put32,
    store,
    swap_if,
    system,
)

SPINS_BETWEEN_YIELDS = 128


def wake_workers(count: int) -> int:
    sleeping = load(pool() + r.SLEEPING_WORKERS)
    if count >= sleeping:
        return sleeping and notify(r.WORK)
    system.lock()
    system.unlock()
    while count:
        system.wake_one(r.WORK)
        count -= 1
    return 0


def wake_callers() -> int:
    return load(pool() + r.SLEEPING_CALLERS) and notify(r.PROGRESS)


def notify(condition: int) -> int:
    system.lock()  # whoever means to sleep is then asleep
    system.unlock()
    system.wake_all(condition)
    return 0


def relax(spins: int) -> int:
    if spins % SPINS_BETWEEN_YIELDS == 0:
        system.share_core()
    return pause()


def context() -> int:
    me = system.get_local()
    if not me:
        me = libc.calloc(r.CONTEXT_BYTES + r.CACHE_LINE, 1)
        system.set_local(me)
    return me


def free_context(me: int) -> int:
    if me:
        libc.free(get(me + r.MEMORY))
        libc.free(me)
    return 0


def catch_ctrl_c(me: int) -> int:
    """Python cannot act on a signal while its main thread runs a block, so this gets it first."""
    publish(pool() + r.MAIN, me)
    return system.catch_sigint(on_ctrl_c)


def release_ctrl_c() -> int:
    """A handler in another thread must tell Python before the main thread finds its job stopped."""
    store(pool() + r.MAIN, 0)
    while load(pool() + r.HANDLERS):
        system.yield_core()
    return 0


def on_ctrl_c(unused: int) -> int:
    add(pool() + r.HANDLERS, 1)
    me = load(pool() + r.MAIN)
    if me:
        put(me + r.DEADLINE, 0)
        job = load(me + r.RUNNING)
        if job:
            put32(job + r.LAUNCH + abi.STOP, r.INTERRUPTED)
    if swap_if(pool() + r.ARMED, 1, 0):
        system.pass_sigint_on()
    else:  # a later handler passes signals on to this one
        invoke(get(pool() + r.SET_INTERRUPT))
    return add(pool() + r.HANDLERS, -1)
