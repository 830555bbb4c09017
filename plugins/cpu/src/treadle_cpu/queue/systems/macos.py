"""Native code: with `posix`, `System` on macOS."""

from treadle_cpu.queue import records as r
from treadle_cpu.queue.primitives import libc, pool, put
from treadle_cpu.queue.systems import Function
from treadle_cpu.queue.systems.posix import new_attributes, start_with

CLOCK_UPTIME_RAW = 8  # CLOCK_MONOTONIC counts only whole microseconds here


def start_thread(function: Function, stack_bytes: int) -> int:
    """The quality of service decides which cores a thread gets, so it has its starter's."""
    attributes = new_attributes(stack_bytes)
    if attributes:
        libc.pthread_attr_set_qos_class_np(attributes, libc.qos_class_self() & 0xFFFFFFFF, 0)
        start_with(attributes, function)
    return 0


def share_core() -> int:
    """A yield would drop this thread to the lowest priority for a whole time slice."""
    return 0


def now(me: int) -> int:
    return libc.clock_gettime_nsec_np(CLOCK_UPTIME_RAW)


def sleep_for(me: int, condition: int, nanoseconds: int) -> int:
    time = me + r.TIMESPEC
    put(time, nanoseconds // 1_000_000_000)
    put(time + 8, nanoseconds % 1_000_000_000)
    return libc.pthread_cond_timedwait_relative_np(pool() + condition, pool() + r.MUTEX, time)
