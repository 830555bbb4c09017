"""`td.sanitize`: gives launches shadow memory, and runs them with checks compiled in."""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from treadle.compiler import ir
from treadle.compiler.instrument import clocks, hazards, races
from treadle.compiler.instrument.accesses import is_argument
from treadle.compiler.passes.pipeline import prepare
from treadle.core import KernelError
from treadle.core.scopes import needs_with
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.programs import Program
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Stream
from treadle.runtime.tools import instrumented
from treadle.runtime.tools.instrumented import Words
from treadle.runtime.tools.sanitizer_report import Report

_Added = dict[tuple[str, int], Words | int]  # by the keys of `races.Sanitized`


@needs_with("td.sanitize")
def sanitize() -> AbstractContextManager[None]:
    """Checks each launch of a `with` block, on the CPU. A launch waits, and raises what it finds.

    KernelError reports a data race, a read of unwritten shared memory, a barrier that only some
    threads reach, the use of a value shuffled from an absent lane, or an access out of bounds.
    A RuntimeWarning names each line where an integer that was given no type overflows or is cut,
    or where `/` rounds an integer.
    """
    return instrumented.intercept("sanitize", partial(_launch, set()))


class _Variants:
    """A program's instrumented forms: one for each way in which its arguments overlap."""

    def __init__(self, program: Program) -> None:
        with instrumented.compiling():
            kernel = prepare(program.whole)
        sizes = races.smallest_accesses(kernel)
        self.sizes = {b.number: size for b, size in sizes.items() if is_argument(b)}
        self.read = {buffer.arg for buffer in ir.read_buffers(kernel.body)}
        self.made: dict[Hashable, tuple[races.Sanitized, Program]] = {}


_variants: WeakKeyDictionary[Program, _Variants] = WeakKeyDictionary()


def _launch(warned: set[hazards.Site], program: Program, run: BoundLaunch, stream: Stream) -> Event:
    variants = _variants.get(program) or _variants.setdefault(program, _Variants(program))
    shadows = list(_shadows(program, variants, run.arguments))
    shadowed = dict(sorted((n, shadow.how) for shadow in shadows for n in shadow.starts))
    key = (tuple(shadowed.items()), run.shared_bytes)
    if key not in variants.made:
        kernel, count = program.whole, instrumented.count_arguments(run)
        with instrumented.compiling():
            made = races.sanitized(kernel, count, shadowed, run.shared_bytes)
            variants.made[key] = made, instrumented.load(made.kernel, stream)
    made, checking = variants.made[key]
    report = Report(made, run.grid)
    added: _Added = {("span", n): run.arguments[n]._layout.span for n in variants.sizes}
    added |= {("block_shift", 0): report.block_shift, ("zero", 0): 0}
    added[hazards.RECORD, 0] = record = instrumented.zero_words(len(made.hazards))
    for launch in instrumented.launches(checking, run, stream):
        blocks = instrumented.zero_words(clocks.BLOCK_WORDS * math.prod(run.grid))
        added["blocks", 0] = blocks
        for shadow in shadows:
            added |= shadow.blank()
        try:
            event = launch([added[key] for key in made.keys])
        except KernelError as error:
            if finding := report.finding(error):
                raise finding from None
            if cause := report.unwritten(blocks):
                error.add_note(f"Before that: {cause}")
            for site, text in report.hazards(record):
                error.add_note(f"Before that: {site.file}:{site.line}: {text}")
            raise
        if unwritten := report.unwritten(blocks):
            raise unwritten
    for site, text in report.hazards(record):
        if site not in warned:
            warned.add(site)
            warnings.warn_explicit(text, RuntimeWarning, site.file, site.line)
    return event


class _Shadow(NamedTuple):
    """The records of arguments that overlap. `starts` has the first cell of each."""

    how: races.Shadowing
    cells: int
    starts: dict[int, int]

    def blank(self) -> _Added:
        planes: _Added = {}
        for name in races.PLANES if self.how.is_read else races.PLANES[:1]:
            plane = instrumented.zero_words(self.cells)
            planes |= {(name, n): plane[start:] for n, start in self.starts.items()}
        return planes


def _shadows(
    program: Program, variants: _Variants, values: Mapping[ir.Argument, Any]
) -> Iterator[_Shadow]:
    """Memory that nothing writes needs none."""
    groups: list[list[int]] = []
    ends: list[int] = []
    for n in sorted(variants.sizes, key=lambda n: values[n]._address):
        if not ends or values[n]._address >= ends[-1]:
            groups.append([])
            ends.append(0)
        groups[-1].append(n)
        ends[-1] = max(ends[-1], values[n]._address + values[n]._layout.span)
    for group, end in zip(groups, ends, strict=True):
        if set(group).isdisjoint(program.own_writes):
            continue
        start = values[group[0]]._address
        offsets = {n: values[n]._address - start for n in group}
        cell = math.gcd(*(variants.sizes[n] for n in group), *offsets.values())
        how = races.Shadowing(cell, not variants.read.isdisjoint(group))
        yield _Shadow(how, (end - start) // cell + 1, {n: at // cell for n, at in offsets.items()})
