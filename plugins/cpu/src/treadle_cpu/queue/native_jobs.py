"""Native code, like `native`: fills and copies, called as generated kernels are."""

from treadle_cpu import abi
from treadle_cpu.queue import records as r
from treadle_cpu.queue.primitives import get, libc


def fill(launch: int, scratch: int, first: int, last: int) -> int:
    """The arguments are the target, its size, and eight bytes to repeat."""
    start = get(launch + abi.ARGUMENTS) + first * r.FILL_BLOCK
    size = min(get(launch + abi.ARGUMENTS + 8), last * r.FILL_BLOCK) - first * r.FILL_BLOCK
    pattern = get(launch + abi.ARGUMENTS + 16)
    if pattern == (pattern & 0xFF) * 0x0101010101010101:
        libc.memset(start, pattern & 0xFF, size)
        return 0
    done = min(size, 8)
    libc.memcpy(start, launch + abi.ARGUMENTS + 16, done)
    while done < size:
        count = min(min(done, 16384), size - done)  # the source stays in the first-level cache
        libc.memcpy(start + done, start, count)
        done += count
    return 0


def copy(launch: int, scratch: int, first: int, last: int) -> int:
    """The arguments are the target, the source and their size."""
    skip = first * r.FILL_BLOCK
    size = min(get(launch + abi.ARGUMENTS + 16), last * r.FILL_BLOCK) - skip
    libc.memcpy(get(launch + abi.ARGUMENTS) + skip, get(launch + abi.ARGUMENTS + 8) + skip, size)
    return 0
