"""Native code: the part of `System` that Linux and macOS share."""

from treadle_cpu.queue import records as r
from treadle_cpu.queue.primitives import address, get, invoke, libc, pool, store
from treadle_cpu.queue.systems import Function

SIGINT = 2
ATTRIBUTE_BYTES = 256  # more than any pthread_attr_t


def set_up(free_local: Function) -> int:
    return libc.pthread_key_create(pool() + r.KEY, free_local)


def get_local() -> int:
    return libc.pthread_getspecific(get(pool() + r.KEY))


def set_local(value: int) -> int:
    return libc.pthread_setspecific(get(pool() + r.KEY), value)


def new_attributes(stack_bytes: int) -> int:
    """A pthread_attr_t with room for a pthread_t after it, or null."""
    attributes = libc.calloc(ATTRIBUTE_BYTES + 8, 1)
    if attributes:
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, stack_bytes)
    return attributes


def start_with(attributes: int, function: Function) -> int:
    libc.pthread_create(attributes + ATTRIBUTE_BYTES, attributes, function, 0)
    libc.pthread_attr_destroy(attributes)
    return libc.free(attributes)


def yield_core() -> int:
    return libc.sched_yield()


def reset_mutex() -> int:
    return libc.pthread_mutex_init(pool() + r.MUTEX, 0)


def lock() -> int:
    return libc.pthread_mutex_lock(pool() + r.MUTEX)


def unlock() -> int:
    return libc.pthread_mutex_unlock(pool() + r.MUTEX)


def reset_condition(condition: int) -> int:
    return libc.pthread_cond_init(pool() + condition, 0)


def sleep(condition: int) -> int:
    return libc.pthread_cond_wait(pool() + condition, pool() + r.MUTEX)


def wake_one(condition: int) -> int:
    return libc.pthread_cond_signal(pool() + condition)


def wake_all(condition: int) -> int:
    return libc.pthread_cond_broadcast(pool() + condition)


def catch_sigint(handler: Function) -> int:
    if invoke(get(pool() + r.GET_HANDLER), SIGINT) != address(handler):
        libc.sigaction(SIGINT, 0, pool() + r.OLD_ACTION)
        store(pool() + r.ARMED, 1)
        invoke(get(pool() + r.SET_HANDLER), SIGINT, handler)
    return 0


def pass_sigint_on() -> int:
    libc.sigaction(SIGINT, pool() + r.OLD_ACTION, 0)
    return libc.pthread_kill(libc.pthread_self(), SIGINT)
