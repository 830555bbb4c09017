"""Quicksort by child launches: a block partitions its part, and launches a child for each side."""

import numpy as np

import treadle as td

BLOCK = 256


@td.kernel
def rank_sort(keys):
    """For at most BLOCK keys: each thread counts those that belong before its own."""
    i = td.thread_idx.x
    if i >= keys.size:
        return
    key, rank = keys[i], 0
    for j in range(keys.size):
        rank += keys[j] < key or (keys[j] == key and j < i)
    td.sync_threads()
    keys[rank] = key


@td.func
def sort_part(keys, scratch):
    if keys.size > BLOCK:
        quicksort[1, BLOCK](keys, scratch)
    elif keys.size > 1:
        rank_sort[1, BLOCK](keys)


@td.kernel
def quicksort(keys, scratch):
    t, n = td.thread_idx.x, keys.size
    first, middle, last = keys[0], keys[n // 2], keys[n - 1]
    pivot = max(min(first, middle), min(max(first, middle), last))
    counts = td.shared(2, td.int32)
    if t < 2:
        counts[t] = 0
    td.sync_threads()
    for i in range(t, n, BLOCK):
        if keys[i] < pivot:
            scratch[td.atomic.add(counts, 0, 1)] = keys[i]
        elif keys[i] > pivot:
            scratch[n - 1 - td.atomic.add(counts, 1, 1)] = keys[i]
    td.sync_threads()
    low, high = counts[0], n - counts[1]
    for i in range(t, n, BLOCK):
        keys[i] = pivot if low <= i < high else scratch[i]
    if t == 0:
        sort_part(keys[:low], scratch[:low])
        sort_part(keys[high:], scratch[high:])


def main():
    values = np.random.default_rng(0).integers(0, 10_000, 20_000, np.int32)
    keys = td.asarray(values)
    quicksort[1, BLOCK](keys, td.empty(keys.shape, keys.dtype))
    np.testing.assert_array_equal(keys.numpy(), np.sort(values))
    print(f"Sorted {keys.size} keys on {keys.device}.")


if __name__ == "__main__":
    main()
