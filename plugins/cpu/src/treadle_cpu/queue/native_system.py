"""Native code, like `native`: sleeping and waking, the clock, threads' contexts and Ctrl-C."""

from treadle_cpu import abi
from treadle_cpu.queue import records as r
from treadle_cpu.queue.primitives import (
    address,
    get,
    invoke,
    libc,
    load,
    pause,
    pool,
    put,
    put32,
    store,
    swap_if,
)

SPINS_BETWEEN_YIELDS = 128
SIGINT = 2


def wake_workers(count: int) -> int:
    sleeping = load(pool() + r.SLEEPING_WORKERS)
    if count >= sleeping:
        return sleeping and notify(r.WORK)
    libc.pthread_mutex_lock(pool() + r.MUTEX)
    libc.pthread_mutex_unlock(pool() + r.MUTEX)
    while count:
        libc.pthread_cond_signal(pool() + r.WORK)
        count -= 1
    return 0


def wake_callers() -> int:
    return load(pool() + r.SLEEPING_CALLERS) and notify(r.PROGRESS)


def notify(condition: int) -> int:
    libc.pthread_mutex_lock(pool() + r.MUTEX)  # whoever means to sleep is then asleep
    libc.pthread_mutex_unlock(pool() + r.MUTEX)
    libc.pthread_cond_broadcast(pool() + condition)
    return 0


def sleep(me: int, condition: int, duration: int) -> int:
    libc.clock_gettime(0, me + r.TIMESPEC)
    nanoseconds = get(me + r.TIMESPEC + 8) + duration
    put(me + r.TIMESPEC, get(me + r.TIMESPEC) + nanoseconds // 1_000_000_000)
    put(me + r.TIMESPEC + 8, nanoseconds % 1_000_000_000)
    libc.pthread_cond_timedwait(pool() + condition, pool() + r.MUTEX, me + r.TIMESPEC)
    return 0


def relax(spins: int) -> int:
    if spins % SPINS_BETWEEN_YIELDS == 0:
        libc.sched_yield()
    return pause()


def now(me: int) -> int:
    libc.clock_gettime(get(pool() + r.CLOCK), me + r.TIMESPEC)
    return get(me + r.TIMESPEC) * 1_000_000_000 + get(me + r.TIMESPEC + 8)


def context() -> int:
    me: int = libc.pthread_getspecific(get(pool() + r.KEY))
    if not me:
        me = libc.calloc(r.CONTEXT_BYTES + 64, 1)
        libc.pthread_setspecific(get(pool() + r.KEY), me)
    return me


def free_context(me: int) -> int:
    libc.free(get(me + r.MEMORY))
    libc.free(me)
    return 0


def catch_ctrl_c(me: int) -> int:
    """Python cannot act on a signal while its main thread runs a block, so this gets it first."""
    put(pool() + r.MAIN, me)
    if invoke(get(pool() + r.GET_HANDLER), SIGINT) != address(on_ctrl_c):
        libc.sigaction(SIGINT, 0, pool() + r.OLD_ACTION)
        store(pool() + r.ARMED, 1)
        invoke(get(pool() + r.SET_HANDLER), SIGINT, on_ctrl_c)
    return 0


def on_ctrl_c(unused: int) -> int:
    me = get(pool() + r.MAIN)
    if me:
        put(me + r.DEADLINE, 0)
        job = get(me + r.RUNNING)
        if job:
            put32(job + r.LAUNCH + abi.STOP, r.INTERRUPTED)
    if not swap_if(pool() + r.ARMED, 1, 0):  # a later handler passes signals on to this one
        return invoke(get(pool() + r.SET_INTERRUPT))
    libc.sigaction(SIGINT, pool() + r.OLD_ACTION, 0)
    libc.pthread_kill(libc.pthread_self(), SIGINT)
    return 0
