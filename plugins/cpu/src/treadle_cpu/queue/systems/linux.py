"""Native code: with `posix`, `System` on Linux."""

from treadle_cpu.queue import records as r
from treadle_cpu.queue.primitives import get, libc, pool, put
from treadle_cpu.queue.systems import Function
from treadle_cpu.queue.systems.posix import new_attributes, start_with

CLOCK_REALTIME, CLOCK_MONOTONIC = 0, 1


def start_thread(function: Function, stack_bytes: int) -> int:
    attributes = new_attributes(stack_bytes)
    return attributes and start_with(attributes, function)


def share_core() -> int:
    return libc.sched_yield()


def now(me: int) -> int:
    libc.clock_gettime(CLOCK_MONOTONIC, me + r.TIMESPEC)
    return get(me + r.TIMESPEC) * 1_000_000_000 + get(me + r.TIMESPEC + 8)


def sleep_for(me: int, condition: int, nanoseconds: int) -> int:
    libc.clock_gettime(CLOCK_REALTIME, me + r.TIMESPEC)
    nanoseconds += get(me + r.TIMESPEC + 8)
    put(me + r.TIMESPEC, get(me + r.TIMESPEC) + nanoseconds // 1_000_000_000)
    put(me + r.TIMESPEC + 8, nanoseconds % 1_000_000_000)
    return libc.pthread_cond_timedwait(pool() + condition, pool() + r.MUTEX, me + r.TIMESPEC)
