"""Words what the sanitizer's checks find."""

from __future__ import annotations

import linecache
import math
import re
from collections.abc import Iterator, Sequence

from treadle.compiler import ir
from treadle.compiler.instrument import clocks, hazards, races, shuffles
from treadle.compiler.instrument.accesses import is_shared
from treadle.core import KernelError, UnsupportedError
from treadle.runtime.tools.instrumented import Words

Index3 = tuple[int, int, int]

_FINDING = re.compile(r"sanitizer found (race|barrier|shuffle) ([\d ]+)")
_VERBS = {"read": "reads it", "write": "writes it", "atomic": "updates it atomically"}
_FEWEST_BARRIER_BITS = 2


class Report:
    """Turns the stamps of one launch into errors."""

    def __init__(self, made: races.Sanitized, grid: Index3) -> None:
        self.made, self.grid, self.fields = made, grid, made.fields
        self.block_shift = 64 - math.prod(grid).bit_length()
        if self.block_shift < self.fields.barriers + _FEWEST_BARRIER_BITS:
            raise UnsupportedError(
                f"td.sanitize cannot tell {math.prod(grid)} blocks of {made.kernel.name} apart. "
                "Launch a smaller grid."
            )

    def finding(self, error: KernelError) -> KernelError | None:
        """What a failed check of the sanitizer's means. None for a fault of the kernel's own."""
        if not (found := _FINDING.search(error.message)):
            return None
        kind, numbers = found[1], [*map(int, found[2].split())]
        assert error.block is not None and error.thread is not None
        if kind == "race":
            return self.race(*numbers, block=error.block)
        if kind == "barrier":
            return self.barrier(numbers[0], numbers[1], error.block, error.thread)
        number, reader, absent = shuffles.origin_of(numbers[0])
        use = ir.Position(error.file, error.line) if error.file and error.line else None
        return self.error(
            "a value that was shuffled from an inactive lane is used",
            [
                (
                    f"lane {reader} reads lane {absent}, which is not there",
                    self.made.shuffles[number],
                ),
                (f"thread {error.thread} uses the result", use),
            ],
            "Have every lane reach the shuffle, or drop the value where its source is absent.",
            error.block,
            error.thread,
        )

    def race(self, *numbers: int, block: Index3) -> KernelError:
        other, mine, byte = numbers
        buffer = self.site(mine).buffer
        assert buffer is not None
        blocks = [block, block]
        if not is_shared(buffer):
            blocks[1] = _coordinates(other >> self.block_shift, self.grid)
        steps = []
        for stamp, owner in zip((mine, other), blocks, strict=True):
            site = self.site(stamp)
            alias = f" as {site.buffer.name}" if site.buffer and site.buffer is not buffer else ""
            who = f"thread {self.thread(stamp)} of block {owner}"
            steps.append((f"{who} {_VERBS[site.verb]}{alias}", site.pos))
        remedy = "Put a barrier between the two, or make both atomic."
        if blocks[0] != blocks[1]:
            remedy = "No barrier orders two blocks: use atomics, a grid sync or separate launches."
        return self.error(
            f"data race on {_element(buffer, byte)}", steps, remedy, block, self.thread(mine)
        )

    def barrier(self, other: int, mine: int, block: Index3, thread: Index3) -> KernelError:
        steps = [(f"thread {self.thread(other)} waits here", self.site(other).pos)]
        if mine:
            steps.append((f"thread {thread} is out of step with it here", self.site(mine).pos))
        else:
            steps.append((f"thread {thread} skips a barrier and runs on", None))
        remedy = "Every thread of a block must reach the same barriers, unless it has returned."
        return self.error("divergent barrier", steps, remedy, block, thread)

    def unwritten(self, blocks: Words) -> KernelError | None:
        notes = blocks[clocks.UNWRITTEN :: clocks.BLOCK_WORDS]
        if not notes.any():
            return None
        number = int(notes.nonzero()[0][0])
        note = int(notes[number])
        site, thread = self.site(note), self.thread(note)
        assert site.buffer is not None
        return self.error(
            f"read of unwritten {_element(site.buffer, (note >> self.fields.ticks) - 1)}",
            [(f"thread {thread} {_VERBS[site.verb]}", site.pos)],
            "Shared memory holds anything at first: write it, and then pass a barrier.",
            _coordinates(number, self.grid),
            thread,
        )

    def hazards(self, record: Words) -> Iterator[tuple[hazards.Site, str]]:
        """Those that went wrong, each with its warning."""
        for number, site in enumerate(self.made.hazards if record.any() else ()):
            word, bit = divmod(number, hazards.WORD_BITS)
            if int(record[word]) >> bit & 1:
                yield site, f"in kernel {self.made.kernel.name}, {_warning(site)}"

    def site(self, stamp: int) -> races.Site:
        return self.made.sites[self.fields.site_of(stamp)]

    def thread(self, stamp: int) -> Index3:
        return _coordinates(self.fields.thread_of(stamp), self.made.kernel.block)

    def error(
        self,
        title: str,
        steps: Sequence[tuple[str, ir.Position | None]],
        remedy: str,
        block: Index3,
        thread: Index3,
    ) -> KernelError:
        lines = [f"{title}\n  in kernel {self.made.kernel.name}, block {block}"]
        for text, pos in steps:
            lines.append(f"  {pos.file}:{pos.line}: {text}" if pos else f"  {text}")
            if pos and (source := linecache.getline(pos.file, pos.line).strip()):
                lines.append(f"    {source}")
        file, line = steps[0][1][:2] if steps[0][1] else (None, None)
        place = f"{file}:{line}: " if file else ""
        return KernelError(place + "\n".join([*lines, remedy]), file, line, block, thread)


def _warning(site: hazards.Site) -> str:
    type = site.type
    if site.kind == "digits":
        wider = ", or td.float64(a) / b" if type is ir.F32 else ""
        return (
            f"/ rounds an integer to {type}, which loses digits. Use //{wider}. If that is meant, "
            f"write td.{type}(a) / b."
        )
    if site.kind == "narrowing":
        return (
            f"an integer does not fit in {type}, and wraps. Use a type that holds it. If that is "
            f"meant, cast it with td.{type}()."
        )
    wider = "Cast its first operand with td.int64()"
    if type.bits == 64:
        wider = "Compute it in floats, from td.float64()"
    return (
        f"integer arithmetic overflows {type}, and wraps. {wider}. If it is meant to wrap, cast "
        f"the operand with td.{type}()."
    )


def _element(buffer: ir.Buffer, byte: int) -> str:
    space = "shared" if is_shared(buffer) else "global"
    return f"element {byte // buffer.element.size} of {buffer.name}, in {space} memory"


def _coordinates(number: int, shape: Index3) -> Index3:
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])
