"""Reductions on the host. Values combine in rank order, so every communicator gives equal bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle.core import ArgumentError
from treadle.mesh.arrays import shard_lengths, split
from treadle.mesh.communicator import Collectives
from treadle.mesh.job import Link
from treadle.mesh.native import as_bytes, collectives_of
from treadle.runtime.internal import HostArray

_FUNCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "mean": np.add,
}
_REFUSED = {"b": ("sum", "prod"), "c": ("min", "max")}
# What gives the same bits in any order, on the signed integers of that size.
_EXACT = {"i": ("sum", "prod", "min", "max"), "u": ("sum", "prod")}
# Longer shards are bound by bandwidth, where a library's own collectives only add copies.
_SHORT_SHARD = 64 << 10
_FLOAT64 = np.dtype(np.float64)


def result_dtype(dtype: np.dtype[Any], op: Any) -> np.dtype[Any]:
    if not isinstance(op, str) or op not in _FUNCTIONS:
        raise ArgumentError(f"op is {op!r}, but must be one of {', '.join(_FUNCTIONS)}.")
    if op in _REFUSED.get(dtype.kind, ()):
        raise ArgumentError(f"op {op!r} does not take {dtype}. Convert the array with astype.")
    return _FLOAT64 if op == "mean" and dtype.kind in "biu" else dtype


def combine(values: Sequence[HostArray], out: HostArray, op: str) -> None:
    """`out` may overlap the first two values.

    Call it with NumPy's warnings off: one rank's, made an error, would strand the others.
    """
    function, total = _FUNCTIONS[op], out
    if out.dtype.itemsize < 4 and out.dtype.kind not in "biu":
        total = np.empty(out.shape, np.float32)
    if len(values) == 1:
        total[...] = values[0]
    else:
        function(values[0], values[1], out=total, dtype=total.dtype)
        for value in values[2:]:
            function(total, value, out=total, dtype=total.dtype)
        if op == "mean":
            np.divide(total, len(values), out=total)
    if total is not out:
        out[...] = total


def reduce_scatter(link: Link, parts: Sequence[Any], target: Any, op: str) -> None:
    """`target` is contiguous, and overlaps no part."""
    parts = [link.packed(part).reshape(-1) for part in parts]
    if link.on_device:
        link.communicator.reduce_scatter(parts, target, op, link.job.timeout)
        return
    is_short = parts[0].size == parts[-1].size and parts[0].nbytes <= _SHORT_SHARD
    if is_short and (own := collectives_of(link, parts[0].nbytes * link.size)):
        _reduce_shards(own, link, np.concatenate(parts), target.reshape(-1), op)
        return
    for piece in _pieces(link, parts):
        _reduce_piece(link, parts, piece, target.reshape(-1)[piece], op)


def all_reduce(link: Link, source: Any, target: Any, op: str) -> None:
    """Each rank reduces a shard and hands it round. `target` is contiguous, and may be `source`."""
    source, target = link.packed(source).reshape(-1), target.reshape(-1)
    if link.on_device:
        link.communicator.all_reduce(source, target, op, link.job.timeout)
        return
    each = source.size // link.size
    is_short = 0 < each * source.itemsize <= _SHORT_SHARD
    if is_short and (own := collectives_of(link, target.nbytes)):
        if source.itemsize >= 4 and op in _EXACT.get(source.dtype.kind, ()):
            target[...] = source
            own.all_reduce(target.view(f"i{source.itemsize}"), op, link.job.timeout)
            return
        shard, even = np.empty(each, target.dtype), each * link.size
        _reduce_shards(own, link, source[:even], shard, op)
        own.all_gather(as_bytes(shard), as_bytes(target[:even]), link.job.timeout)
        source, target = source[even:], target[even:]
    lengths = shard_lengths(source.size, link.size)
    parts, results = split(source, 0, lengths), split(target, 0, lengths)
    for piece in _pieces(link, parts):
        shard = results[link.rank][piece]
        _reduce_piece(link, parts, piece, shard, op)
        link.move(
            [(peer, shard) for peer in link.others],
            [(peer, results[peer][piece]) for peer in link.others],
        )


@np.errstate(all="ignore")
def _reduce_shards(
    own: Collectives, link: Link, shards: HostArray, out: HostArray, op: str
) -> None:
    values = link.scratch(out.size, shards.dtype)
    own.all_to_all(as_bytes(shards), as_bytes(values), link.job.timeout)
    combine(list(values), out, op)


def _pieces(link: Link, parts: Sequence[HostArray]) -> list[slice]:
    step = link.communicator.piece_bytes // parts[0].itemsize
    return [slice(start, start + step) for start in range(0, parts[0].size, step)]


@np.errstate(all="ignore")
def _reduce_piece(
    link: Link, parts: Sequence[HostArray], piece: slice, out: HostArray, op: str
) -> None:
    own = parts[link.rank][piece]
    values = list(link.scratch(own.size, own.dtype))
    if not np.may_share_memory(own, out):
        if own.dtype == out.dtype and link.size > 1:
            values[1 if link.rank == 0 else 0] = out  # one buffer less passes through the cache
        values[link.rank] = own
    elif link.rank < 2:
        values[link.rank] = own
    else:
        values[link.rank][...] = own
    link.move(
        [(peer, parts[peer][piece]) for peer in link.others],
        [(peer, values[peer]) for peer in link.others],
    )
    combine(values, out, op)
