"""Sorts 32-bit keys with a stable radix sort, and checks the keys and their order against NumPy.

Each of four passes counts one byte of the keys, turns the counts into places, and moves the keys.
A block is one warp, which walks its own stretch of the keys in order: that keeps the sort stable.
"""

import numpy as np

import treadle as td

DIGITS = 256
STRETCH = 4096  # keys for each block


@td.func
def stretch_of(keys):
    """This lane's first key, and the end of the block's."""
    start = td.block_idx.x * STRETCH
    return start + td.thread_idx.x, min(start + STRETCH, keys.size)


@td.func
def digit_of(key, shift):
    return td.int32((key >> shift) & (DIGITS - 1))


@td.kernel
def count(keys, shift, counts):
    seen = td.shared(DIGITS, td.int32)
    for digit in range(td.thread_idx.x, DIGITS, 32):
        seen[digit] = 0
    td.sync_threads()
    first, end = stretch_of(keys)
    for i in range(first, end, 32):
        td.atomic.add(seen, digit_of(keys[i], shift), 1)
    td.sync_threads()
    for digit in range(td.thread_idx.x, DIGITS, 32):
        counts[digit, td.block_idx.x] = seen[digit]


@td.kernel
def exclusive_sum(x):
    """For one warp. The size is a multiple of 32."""
    carried = 0
    for i in range(td.thread_idx.x, x.size, 32):
        value = x[i]
        x[i] = carried + td.warp.scan(value, exclusive=True)
        carried += td.warp.sum(value)


@td.kernel
def scatter(keys, order, shift, places, new_keys, new_order):
    next_place = td.shared(DIGITS, td.int32)
    for digit in range(td.thread_idx.x, DIGITS, 32):
        next_place[digit] = places[digit, td.block_idx.x]
    td.sync_threads()
    first, end = stretch_of(keys)
    for i in range(first, end, 32):
        digit = digit_of(keys[i], shift)
        peers = td.warp.match_any(digit)
        ahead = td.popcount(peers & td.warp.lanemask_lt())
        place = next_place[digit] + ahead
        new_keys[place] = keys[i]
        new_order[place] = i if order is None else order[i]
        td.warp.sync()
        if ahead == 0:
            next_place[digit] += td.popcount(peers)
        td.warp.sync()


def radix_sort(keys):
    """Returns the sorted uint32 keys, and the place that each came from."""
    blocks = td.ceil_div(keys.size, STRETCH)
    counts = td.empty((DIGITS, blocks), td.int32, keys.device)
    order = None
    for shift in range(0, 32, 8):
        new_keys = td.empty(keys.size, td.uint32, keys.device)
        new_order = td.empty(keys.size, td.int32, keys.device)
        count[blocks, 32](keys, shift, counts)
        exclusive_sum[1, 32](counts.reshape(-1))
        scatter[blocks, 32](keys, order, shift, counts, new_keys, new_order)
        keys, order = new_keys, new_order
    return keys, order


if __name__ == "__main__":
    random = np.random.default_rng(0)
    values = random.integers(0, 2**32, 50_000, np.uint32)
    host = random.choice(values, 200_003)  # with repeats, which show whether the sort is stable
    keys, order = radix_sort(td.asarray(host))
    np.testing.assert_array_equal(keys, np.sort(host))
    np.testing.assert_array_equal(order, np.argsort(host, kind="stable"))
    print(f"Sorted {keys.size:,} keys on {keys.device}.")
