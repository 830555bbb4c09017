"""Closes LLVM's loops, and hides from its loop passes those on which they would spend too long.

Those passes take cubic time in a loop's exits, and quadratic time in the number of loops. They
pass over a cycle that has a second way in, and still work on the loops inside it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.writer import Block, Scalar, Writer


class Carried(NamedTuple):
    """The register `name` is `start` in a loop's first trip, and then the last trip's `later`."""

    type: str
    name: str
    start: str
    later: str


class _Loop(NamedTuple):
    before: Block
    head: Block
    last: Block
    latest: Block  # of the blocks that were made while it was written
    carried: Sequence[Carried]
    again: Scalar
    done: Block | None


class Loops:
    def __init__(self, writer: Writer) -> None:
        self.w = writer
        self.loops: list[_Loop] = []

    def close(
        self, before: Block, head: Block, carried: Sequence[Carried], again: Scalar = True
    ) -> None:
        """Goes back to `head`, which `before` leads to. With a test `again`, it may go on."""
        w = self.w
        last, latest = w.current, w.blocks[-1]
        done = None if again is True else w.block("done")
        loop = _Loop(before, head, last, latest, carried, again, done)
        if w.in_kernel:
            self.loops.append(loop)
        else:
            self.write(loop, last, head)
        w.current = done or last

    @contextmanager
    def counting(self, stop: Scalar, step: int = 1) -> Iterator[str]:
        """Repeats what is written inside for an int64 from 0 to `stop`, which is positive."""
        w, before = self.w, self.w.current
        w.join(before)
        head, count = w.current, w.register()
        yield count
        later = w.emit(f"add nuw nsw i64 {count}, {step}")
        again = w.emit(f"icmp slt i64 {later}, {stop}")
        self.close(before, head, [Carried("i64", count, "0", later)], again)

    def finish(self) -> None:
        blocks = self.w.blocks
        places = {block: place for place, block in enumerate(blocks)}
        # A loop that was written again has lost its blocks.
        spans = [(x, places[x.head], places[x.latest] + 1) for x in self.loops if x.head in places]
        steps = [0] * (len(blocks) + 1)
        for _, start, end in spans:
            steps[start] += 1
            steps[end] -= 1
        depths, exits = list(accumulate(steps)), [0, *accumulate(b.leaves for b in blocks)]
        room = min(budgets.LOOPS, budgets.LOOPS_TIMES_CHECKS // max(exits[-1], 1) + 1)
        for loop, start, end in sorted(spans, key=lambda span: -depths[span[1]]):
            if room > 0 and exits[end] - exits[start] <= budgets.LOOP_EXITS:
                self.write(loop, loop.last, loop.head)
                room -= 1
            else:
                self.hide(loop)

    def hide(self, loop: _Loop) -> None:
        w = self.w
        w.current = side = w.block("side")
        carried = [
            x._replace(later=w.phi(x.type, (x.start, loop.before), (x.later, loop.last)))
            for x in loop.carried
        ]
        w.do("call void @llvm.sideeffect()")  # or the block would be merged away
        w.jump(loop.head)
        w.current = loop.before
        w.branch(w.emit("icmp sge i64 %first, 0"), loop.head, side, likely=True)
        self.write(loop._replace(carried=carried), side, side)

    def write(self, loop: _Loop, source: Block, target: Block) -> None:
        """The last block goes back to `target`, and the head is reached again from `source`."""
        w = self.w
        w.current = loop.head
        for type, name, start, later in loop.carried:
            w.phi(type, (start, loop.before), (later, source), name=name)
        w.current = loop.last
        if loop.done:
            w.branch(loop.again, target, loop.done)
        else:
            w.jump(target)
