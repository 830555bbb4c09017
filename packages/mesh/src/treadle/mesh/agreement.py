"""Before data moves, ranks tell each other what they were asked to do.

Headers have one size and share one channel, whatever the operation and the group, so ranks that
have parted ways still read each other's. Half of a header is a `Call`; the other half carries the
values of a small all-reduce, which then needs no second message.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

from treadle.mesh.checks import name_ranks
from treadle.mesh.communicator import HEADERS
from treadle.mesh.job import Job, Link

HALF = 320
DIRECT_RANKS = 16  # larger groups relay their headers, in log2(size) rounds
FAILED = "failed"
_RANK_BYTES = 4


class Call(NamedTuple):
    """A rank that takes its shape from the others has None for it. An extent of -1 is free."""

    group: str
    operation: str
    options: str = ""
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    is_treadle: bool = False  # no part of the agreement
    is_paired: bool = False  # between two ranks, not the whole group
    is_captured: bool = False

    def fits(self, other: Call) -> bool:
        alike = self[:3] == other[:3] and self.is_captured == other.is_captured
        return alike and self.fits_array_of(other)

    def fits_array_of(self, other: Call) -> bool:
        return self.shape is None or other.shape is None or self[3:5] == other[3:5]

    def __str__(self) -> str:
        if self.operation == FAILED:
            return f"raised {self.options}"
        array = "" if self.shape is None else f"{self.dtype} {self.shape}".replace("-1", "any")
        verb = "captured" if self.is_captured else "called"
        return f"{verb} {self.operation}({', '.join(filter(None, [array, self.options]))})"


@functools.lru_cache(maxsize=1024)
def encode(call: Call) -> bytes:
    """Even a shape of 64 axes fits, since its product is below 2**63."""
    return json.dumps(call, separators=(",", ":")).encode().ljust(HALF)


@functools.lru_cache(maxsize=1024)
def decode(text: bytes) -> Call:
    call = Call(*json.loads(text[: HALF - _RANK_BYTES]))
    return call if call.shape is None else call._replace(shape=tuple(call.shape))


def inbox(link: Link) -> list[tuple[int, bytearray]] | None:
    """Each other member's rank and room for its header, or None for a group that relays."""
    if link.size > DIRECT_RANKS:
        return None
    return [(link.ranks[peer], bytearray(2 * HALF)) for peer in link.others]


def swap(job: Job, headers: Sequence[tuple[int, bytes]]) -> dict[int, bytearray]:
    """Sends each of these ranks its header, and returns theirs."""
    answers = [(rank, bytearray(2 * HALF)) for rank, _ in headers]
    job.communicator.exchange(headers, answers, HEADERS, job.timeout)
    return dict(answers)


def relay(link: Link, call: Call) -> dict[int, Call]:
    """Two calls that conflict, if any in the group do, and else the one that says most."""
    job, ranks = link.job, link.ranks
    known = {job.rank: call}
    for step in (1 << power for power in range((link.size - 1).bit_length())):
        halves = [
            encode(known[rank])[:-_RANK_BYTES] + rank.to_bytes(_RANK_BYTES)
            for rank in (min(known), max(known))
        ]
        answer = bytearray(2 * HALF)
        sends = [(ranks[(link.rank + step) % link.size], b"".join(halves))]
        job.communicator.exchange(sends, [(ranks[link.rank - step], answer)], HEADERS, job.timeout)
        if answer[HALF - _RANK_BYTES : HALF].isspace():  # from an operation that does not relay
            known[ranks[link.rank - step]] = decode(bytes(answer[:HALF]))
        else:
            for half in (bytes(answer[:HALF]), bytes(answer[HALF:])):
                known[int.from_bytes(half[-_RANK_BYTES:])] = decode(half)
        known = witnesses(known)
    return known


def witnesses(calls: dict[int, Call]) -> dict[int, Call]:
    """The call that says most, and one that conflicts with it if there is any."""
    base = min(calls, key=lambda rank: (calls[rank].shape is None, rank))
    conflicting = [rank for rank, call in calls.items() if not call.fits(calls[base])]
    return {rank: calls[rank] for rank in (base, *conflicting[:1])}


def describe(calls: dict[int, Call]) -> str:
    """Who did what."""
    several_groups = len({call.group for call in calls.values()}) > 1
    by_text: dict[str, list[int]] = {}
    for rank, call in sorted(calls.items()):
        text = f"{call} on {call.group}" if several_groups else str(call)
        by_text.setdefault(text, []).append(rank)
    return "; ".join(f"{name_ranks(ranks)} {text}" for text, ranks in by_text.items())
