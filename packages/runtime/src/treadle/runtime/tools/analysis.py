"""`td.analyze`: coalescing, bank conflicts and divergence, by source line, from a real run."""

from __future__ import annotations

import json
import linecache
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from treadle.compiler.instrument import counters
from treadle.compiler.instrument.counters import Counter
from treadle.core import Dim3
from treadle.runtime.execution import context
from treadle.runtime.execution.events import Event
from treadle.runtime.execution.programs import Program
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.execution.streams import Stream
from treadle.runtime.launch.kernels import Kernel, require_kernel
from treadle.runtime.tools import instrumented

_CONTEXT_LINES = 3  # longer gaps between annotated lines are left out


@dataclass(frozen=True)
class GlobalAccess:
    """A request is one warp's access. `efficiency` is bytes used over bytes of sectors moved."""

    array: str
    access: str
    requests: int
    sectors: int
    efficiency: float
    pattern: str
    stride_bytes: int | None

    def __str__(self) -> str:
        pattern = self.pattern + (f" by {self.stride_bytes} bytes" if self.stride_bytes else "")
        mean = f"{self.sectors / self.requests:.3g}"
        return (
            f"global {self.access} of {self.array}: {pattern}, "
            f"{mean} sector{'' if mean == '1' else 's'} a request, {self.efficiency:.1%} efficient"
        )


@dataclass(frozen=True)
class SharedAccess:
    """`ways` is the most distinct words that a request asks of one bank: 1 is no conflict."""

    array: str
    access: str
    requests: int
    mean_ways: float
    worst_ways: int

    def __str__(self) -> str:
        conflict = f"{self.worst_ways}-way bank conflict, {self.mean_ways:.3g}-way on average"
        verdict = conflict if self.worst_ways > 1 else "no bank conflict"
        return f"shared {self.access} of {self.array}: {verdict}"


@dataclass
class Line:
    """`branches` counts the times that a warp met a condition here."""

    file: str
    line: int
    source: str
    global_accesses: list[GlobalAccess] = field(default_factory=list)
    shared_accesses: list[SharedAccess] = field(default_factory=list)
    branches: int = 0
    divergent_branches: int = 0

    def notes(self) -> list[str]:
        notes = [str(access) for access in (*self.global_accesses, *self.shared_accesses)]
        if split := self.divergent_branches:
            share = split / self.branches
            notes.append(f"divergent in {split} of {self.branches} branches ({share:.1%})")
        return notes


@dataclass(frozen=True)
class Analysis:
    """What one launch did, with its children. Printing it gives the annotated source."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    lines: list[Line]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def __str__(self) -> str:
        out = [f"kernel {self.kernel}, grid {self.grid}, block {self.block}"]
        file, shown = None, 0
        for line in self.lines:
            start = shown + 1
            if line.file != file or line.line - start > _CONTEXT_LINES:
                out.append("  ..." if line.file == file else line.file)
                start = line.line
            for number in range(start, line.line + 1):
                text = linecache.getline(line.file, number).rstrip()
                out.append(f"{number:5} | {text}".rstrip())
            indent = text[: len(text) - len(text.lstrip())]
            out += [f"      | {indent}^ {note}" for note in line.notes()]
            file, shown = line.file, line.line
        return "\n".join(out)


def analyze(
    kernel: Kernel, /, *args: Any, grid: Any, block: Any, shared_bytes: int = 0, **named: Any
) -> Analysis:
    """Launches the kernel once on the CPU, and reports what its warps would cost on a GPU."""
    numba_function = getattr(kernel, "py_func", None)  # its kernels launch as ours do
    if numba_function is None:
        require_kernel(kernel, "td.analyze")
    context.refuse_in_capture("analyze a kernel")
    configuration = kernel[grid, block, None, shared_bytes]
    tally = _Tally()
    with instrumented.intercept("analyze", tally.launch):
        configuration(*args, **named)
    name = numba_function.__name__ if numba_function else kernel.name
    shape = tuple(Dim3.of(grid, "grid")), tuple(Dim3.of(block, "block"))
    return Analysis(name, *shape, _lines(tally.by_site()))


class _Tally:
    """Counts a launch and those of its children."""

    def __init__(self) -> None:
        self.programs: dict[Program, tuple[counters.Counted, Program, instrumented.Words]] = {}

    def launch(self, program: Program, run: BoundLaunch, stream: Stream) -> Event:
        if program not in self.programs:
            with instrumented.compiling():
                made = counters.counted(program.whole, instrumented.count_arguments(run))
                counting = instrumented.load(made.kernel, stream)
            words = instrumented.zero_words(len(made.sites) * counters.SHARDS * counters.WORDS)
            self.programs[program] = made, counting, words
        made, counting, words = self.programs[program]
        # An allocation on a GPU starts at a sector, which NumPy's need not.
        added = [words if name == "counters" else run.arguments[n]._offset for name, n in made.keys]
        for launch in instrumented.launches(counting, run, stream):
            event = launch(added)
        return event

    def by_site(self) -> dict[counters.Site, list[instrumented.Words]]:
        """The shards of each site, from every program that has it."""
        shards: dict[counters.Site, list[instrumented.Words]] = {}
        for made, _, words in self.programs.values():
            each = np.resize(words, (len(made.sites), counters.SHARDS, counters.WORDS))
            for site, own in zip(made.sites, each, strict=True):
                shards.setdefault(site, []).extend(own)
        return shards


def _lines(sites: Mapping[counters.Site, list[instrumented.Words]]) -> list[Line]:
    lines: dict[tuple[str, int], Line] = {}
    for site, rows in sites.items():
        shards = np.array(rows)
        totals, peak = shards.sum(0).tolist(), int(shards[:, Counter.PEAK].max())
        requests, cost = totals[Counter.REQUESTS], totals[Counter.COST]
        if not requests:
            continue
        place = site.pos.file, site.pos.line
        line = lines.setdefault(place, Line(*place, linecache.getline(*place).strip()))
        what = site.array, site.verb, requests
        if site.space == "branch":
            line.branches, line.divergent_branches = requests, cost
        elif site.space == "shared":
            line.shared_accesses.append(SharedAccess(*what, cost / requests, peak))
        else:
            seen = totals[Counter.PATTERNS :]
            pattern = counters.PATTERNS[seen.index(max(seen))]
            efficiency = totals[Counter.BYTES] / (cost * counters.SECTOR_BYTES)
            stride = peak if pattern == "strided" else None
            line.global_accesses.append(GlobalAccess(*what, cost, efficiency, pattern, stride))
    return [lines[place] for place in sorted(lines)]
