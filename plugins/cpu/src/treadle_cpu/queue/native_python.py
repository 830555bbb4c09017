"""Native code, like `native`: what Python calls. Its own loads and stores are not ordered.

The first two are built-in functions of Python's, which are called far sooner than by ctypes.
"""

from treadle_cpu.queue import records as r
from treadle_cpu.queue.native import submit
from treadle_cpu.queue.primitives import get, invoke, load, pool, store


def submit_bytes(unused: int, packet: int) -> int:
    data = invoke(get(pool() + r.AS_STRING), packet)
    return data and invoke(get(pool() + r.FROM_LONG), submit(data))


def load_word(packed_address: int, unused: int) -> int:
    word = load(get(invoke(get(pool() + r.AS_STRING), packed_address)))
    return invoke(get(pool() + r.FROM_LONG), word)


def store_word(address: int, value: int) -> int:
    return store(address, value)
