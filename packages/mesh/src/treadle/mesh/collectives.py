"""One member's part in each collective. All take a step, `x` and `out`, and then their options."""

from __future__ import annotations

from typing import Any

import numpy as np

from treadle.mesh import checks, native, reductions
from treadle.mesh.arrays import axis_of, resized, shard_lengths, split
from treadle.mesh.direct import direct_reduction
from treadle.mesh.steps import Step


def barrier(step: Step, x: None, out: None) -> Any:
    step.agree(None)
    step.route()
    return step.defer(None) if step.is_captured else step.finish()


def all_reduce(step: Step, x: Any, out: Any, op: str) -> Any:
    x = step.take(x)
    direct = None if step.is_captured else direct_reduction(step, x, op)
    dtype = direct.dtype if direct else reductions.result_dtype(x.dtype, op)
    step.take_out(out, x.shape, dtype)
    if direct:
        direct.run(step, step.staged(x), step.target(x.shape, dtype))
        return step.finish()
    step.agree(x, op)
    if step.is_captured:
        return step.defer(x, x.shape, dtype)
    link, x = step.route(x.dtype, op), step.staged(x)
    reductions.all_reduce(link, x, step.target(x.shape, dtype, x, in_place=True), op)
    return step.finish()


def reduce_scatter(step: Step, x: Any, out: Any, op: str, axis: int) -> Any:
    x = step.take(x)
    dtype, axis = reductions.result_dtype(x.dtype, op), axis_of(x.shape, axis)
    lengths = shard_lengths(x.shape[axis], step.host.size)
    shape = resized(x.shape, axis, lengths[step.host.rank])
    step.take_out(out, shape, dtype)
    step.agree(x, f"{op}, axis={axis}")
    if step.is_captured:
        return step.defer(x, shape, dtype)
    link, x = step.route(x.dtype, op), step.staged(x)
    reductions.reduce_scatter(link, split(x, axis, lengths), step.target(shape, dtype, x), op)
    return step.finish()


def gather(step: Step, x: Any, out: Any, dst: int | None, axis: int) -> Any:
    """Also `all_gather`, which has no `dst`."""
    rank, size, given = step.host.rank, step.host.size, step.take(x)
    x = given if given.ndim else given.reshape(1)
    axis = axis_of(x.shape, axis)
    options = f"axis={axis}"
    if step.operation == "gather":
        dst = checks.rank_among(size, dst, "dst")
        options = f"dst={dst}, {options}"
    shape = resized(x.shape, axis, x.shape[axis] * size) if dst in (None, rank) else None
    if shape is not None:
        step.take_out(out, shape, x.dtype)
    step.agree(given, options)
    if step.is_captured:
        return step.defer(given, shape, x.dtype)
    link, x = step.route(), step.staged(x)
    if dst is not None and dst != rank:
        link.move([(dst, x)], ())
        return step.finish()
    target = step.target(shape, x.dtype, x)
    slots = split(target, axis, [x.shape[axis]] * size)
    if dst is None:
        native.all_gather(link, x, slots, target, axis)
    else:
        link.trade([x] * size, slots, sends=False)
    return step.finish()


def broadcast(step: Step, x: Any, out: Any, src: int) -> Any:
    rank, src = step.host.rank, checks.rank_among(step.host.size, src, "src")
    x = step.take(x) if x is not None or src == rank else None
    known = step.take_out(out) if x is None else x
    if x is not None:
        step.take_out(out, x.shape, x.dtype)
    call = step.agree(known, f"src={src}")
    if step.is_captured:
        return step.defer(x, call.shape, call.dtype)
    link = step.route()
    if src == rank:
        x = step.staged(x)
        native.broadcast(link, x, src)
        step.target(x.shape, x.dtype, x, in_place=True)[...] = x
    else:
        native.broadcast(link, step.target_for(call, is_given=x is not None), src)
    return step.finish()


def scatter(step: Step, x: Any, out: Any, src: int, axis: int) -> Any:
    rank, size = step.host.rank, step.host.size
    src, axis = checks.rank_among(size, src, "src"), checks.integer(axis, "axis")
    x = step.take(x) if x is not None or src == rank else None
    if x is not None:
        axis_of(x.shape, axis)
    step.take_out(out)
    call = step.agree(x, f"src={src}, axis={axis}")
    whole = call.shape or ()
    link, axis = step.route(), axis_of(whole, axis)
    lengths = shard_lengths(whole[axis], size)
    shape = resized(whole, axis, lengths[rank])
    if step.is_captured:
        return step.defer(x, shape, call.dtype)
    if src == rank:
        x = step.staged(x)
        parts = split(x, axis, lengths)
        link.move([(peer, parts[peer]) for peer in link.others], ())
        step.target(shape, x.dtype, x)[...] = parts[src]
    else:
        link.move((), [(src, step.target_for(call, shape, is_given=x is not None))])
    return step.finish()


def all_to_all(step: Step, x: Any, out: Any, axis: int, concat_axis: int | None) -> Any:
    size, x = step.host.size, step.take(x)
    axis = axis_of(x.shape, axis)
    joined = axis if concat_axis is None else axis_of(x.shape, concat_axis)
    lengths = shard_lengths(x.shape[axis], size)
    arriving = resized(x.shape, axis, lengths[step.host.rank])
    shape = resized(arriving, joined, arriving[joined] * size)
    step.take_out(out, shape, x.dtype)
    step.agree(x, f"axis={axis}, concat_axis={joined}")
    if step.is_captured:
        return step.defer(x, shape, x.dtype)
    link, x = step.route(), step.staged(x)
    target = step.target(shape, x.dtype, x)
    slots = split(target, joined, [arriving[joined]] * size)
    if not native.all_to_all(link, x, axis, slots, target, joined):
        link.trade(split(x, axis, lengths), slots)
    return step.finish()


def unshard(step: Step, x: Any, out: Any, axis: int) -> Any:
    size, x = step.host.size, step.take(x)
    axis = axis_of(x.shape, axis)
    step.take_out(out)
    step.agree(x, f"axis={axis}", resized(x.shape, axis, -1))
    counts = np.full((size, 1), x.shape[axis], np.int64)
    step.host.trade([counts[step.host.rank]] * size, list(counts))
    lengths = counts.ravel().tolist()
    shape = resized(x.shape, axis, sum(lengths))
    if step.is_captured:
        return step.defer(x, shape, x.dtype)
    link, x = step.route(), step.staged(x)
    link.trade([x] * size, split(step.target(shape, x.dtype, x), axis, lengths))
    return step.finish()


def pair(step: Step, x: Any, out: Any, dst: int | None, src: int | None) -> Any:
    """`send`, `recv` and `send_recv`."""
    rank = step.host.rank
    step.partners = [p for p in {dst, src} if p is not None and p != rank]
    x = None if dst is None else step.take(x)
    out = step.take_out(out)
    if dst == rank:
        step.take_out(out, x.shape, x.dtype)
        step.agree_with({})
        if step.is_captured:
            return step.defer(x, x.shape, x.dtype)
        x = step.staged(x)
        step.target(x.shape, x.dtype, x)[...] = x
        return step.finish()
    calls = {}
    if src is not None:
        calls[src] = step.call("recv", out)
    if dst is not None:
        calls[dst] = step.call("send_recv" if dst == src else "send", x)
    answers = step.agree_with(calls)
    if step.is_captured:
        if src is None:
            return step.defer(x)
        return step.defer(x, answers[src].shape, answers[src].dtype)
    link = step.route()
    sends = [] if dst is None else [(dst, step.staged(x))]
    receives = []
    if src is not None:
        source = sends[0][1] if sends else None
        target = step.target_for(answers[src], source=source, is_given=x is not None)
        receives.append((src, target))
    link.move(sends, receives)
    return step.finish()
