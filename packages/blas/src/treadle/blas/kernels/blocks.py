"""Reductions over all the threads of a one-dimensional block."""

from typing import Any

from treadle.compiler import func, shared, sync_threads, thread_idx, warp

WARP = 32


@func
def _across_warps(value: Any, threads: Any) -> Any:
    results = shared(threads // WARP, value.dtype)
    sync_threads()  # an earlier call may still be reading them
    if thread_idx.x % WARP == 0:
        results[thread_idx.x // WARP] = value
    sync_threads()
    return tuple(results[i] for i in range(threads // WARP))


@func
def block_sum(value: Any, threads: Any) -> Any:
    value = warp.sum(value)
    if threads > WARP:
        value = sum(_across_warps(value, threads))
    return value


@func
def block_max(value: Any, threads: Any) -> Any:
    """Ignores NaNs."""
    value = warp.max(value)
    if threads > WARP:
        for other in _across_warps(value, threads):
            value = max(value, other)
    return value
