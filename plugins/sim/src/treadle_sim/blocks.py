"""Runs the threads of one block in turn, each until it meets others."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from functools import reduce
from typing import Any

from treadle.compiler.host_thread import HostThread
from treadle.compiler.ir import WARP_SIZE
from treadle_sim.arithmetic import greatest, least

Meeting = tuple[Any, ...]  # progress, what, operands
Thread = Generator[Meeting, Any, object]

_TOTALS: dict[str, Callable[[dict[int, Any]], Any]] = {
    "barrier": lambda votes: sum(votes.values()),
    "ballot": lambda votes: sum(vote << n % WARP_SIZE for n, vote in votes.items()),
    "sum": lambda values: reduce(lambda a, b: a + b, values.values()),
    "min": lambda values: reduce(least, values.values()),
    "max": lambda values: reduce(greatest, values.values()),
    "sync": lambda values: None,
}


def run_block(start: Callable[..., Thread], indices: Sequence[Any], current: HostThread) -> None:
    """`indices` has each thread's coordinates. `current` is kept at the one that runs."""
    threads = [start(index, current.block_idx, n % WARP_SIZE) for n, index in enumerate(indices)]
    waiting: dict[int, Meeting] = {}
    ready: dict[int, Any] = dict.fromkeys(range(len(threads)))
    while ready:
        for number, answer in ready.items():
            current.thread_idx = indices[number]
            try:
                waiting[number] = threads[number].send(answer)
            except StopIteration:
                waiting.pop(number, None)
        ready = _released(waiting)


def _released(waiting: dict[int, Meeting]) -> dict[int, Any]:
    """The threads that may go on, with their results: warps' first, and else a barrier's."""
    warps: dict[int, dict[int, Meeting]] = {}
    for number, meeting in waiting.items():
        warps.setdefault(number // WARP_SIZE, {})[number] = meeting
    ready: dict[int, Any] = {}
    for lanes in warps.values():
        what, met = _furthest_behind(lanes)
        if what != "barrier":
            ready |= _results(what, met)
    return ready if ready or not waiting else _results(*_furthest_behind(waiting))


def _furthest_behind(waiting: dict[int, Meeting]) -> tuple[str, dict[int, Meeting]]:
    progress, what = min(meeting[:2] for meeting in waiting.values())
    return what, {n: meeting[2:] for n, meeting in waiting.items() if meeting[0] == progress}


def _results(what: str, met: dict[int, Meeting]) -> dict[int, Any]:
    values = {n: operands[0] for n, operands in met.items() if operands}
    if what != "shuffle":
        return dict.fromkeys(met, _TOTALS[what](values))
    return {n: values.get(n - n % WARP_SIZE + lane, own) for n, (own, lane) in met.items()}
