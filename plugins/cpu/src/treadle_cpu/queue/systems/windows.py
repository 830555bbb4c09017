"""Native code: `System` on Windows."""

from treadle_cpu.queue import records as r
from treadle_cpu.queue.primitives import address, get, libc, pool, put, store
from treadle_cpu.queue.systems import Function

SIGINT = 2
SIG_DFL = 0
INFINITE = 0xFFFFFFFF
STACK_SIZE_PARAM_IS_A_RESERVATION = 0x10000


def set_up(free_local: Function) -> int:
    put(pool() + r.KEY, libc.FlsAlloc(free_local) & 0xFFFFFFFF)
    return libc.QueryPerformanceFrequency(pool() + r.FREQUENCY)


def get_local() -> int:
    return libc.FlsGetValue(get(pool() + r.KEY))


def set_local(value: int) -> int:
    return libc.FlsSetValue(get(pool() + r.KEY), value)


def start_thread(function: Function, stack_bytes: int) -> int:
    thread = libc.CreateThread(0, stack_bytes, function, 0, STACK_SIZE_PARAM_IS_A_RESERVATION, 0)
    return thread and libc.CloseHandle(thread)


def yield_core() -> int:
    return libc.SwitchToThread()


def share_core() -> int:
    return libc.SwitchToThread()


def now(me: int) -> int:
    libc.QueryPerformanceCounter(me + r.TIMESPEC)
    ticks = get(me + r.TIMESPEC)
    frequency = get(pool() + r.FREQUENCY)
    return ticks // frequency * 1_000_000_000 + ticks % frequency * 1_000_000_000 // frequency


def reset_mutex() -> int:
    return libc.InitializeSRWLock(pool() + r.MUTEX)


def lock() -> int:
    return libc.AcquireSRWLockExclusive(pool() + r.MUTEX)


def unlock() -> int:
    return libc.ReleaseSRWLockExclusive(pool() + r.MUTEX)


def reset_condition(condition: int) -> int:
    return libc.InitializeConditionVariable(pool() + condition)


def sleep(condition: int) -> int:
    return libc.SleepConditionVariableSRW(pool() + condition, pool() + r.MUTEX, INFINITE, 0)


def sleep_for(me: int, condition: int, nanoseconds: int) -> int:
    milliseconds = (nanoseconds + 999_999) // 1_000_000
    return libc.SleepConditionVariableSRW(pool() + condition, pool() + r.MUTEX, milliseconds, 0)


def wake_one(condition: int) -> int:
    return libc.WakeConditionVariable(pool() + condition)


def wake_all(condition: int) -> int:
    return libc.WakeAllConditionVariable(pool() + condition)


def catch_sigint(handler: Function) -> int:
    """PyOS_getsig would ignore Ctrl-C for a moment here. The console calls from a new thread."""
    old = libc.signal(SIGINT, handler)
    if old != address(handler) and old != SIG_DFL:  # it is that while a handler is being called
        put(pool() + r.OLD_ACTION, old)
        store(pool() + r.ARMED, 1)
    return 0


def pass_sigint_on() -> int:
    libc.signal(SIGINT, get(pool() + r.OLD_ACTION))
    return libc.raise_(SIGINT)
