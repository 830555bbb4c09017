"""What the passes have decided about a kernel, for the writer and for the log."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from treadle.compiler import ir

# The generator's own operations, whose results are uniform.
SURELY = "surely"  # `Lanes.surely`
EVERY = "every"  # whether a bool holds in every lane
DISJOINT = "disjoint"  # whether two global buffers share no byte
SPAN = "span"  # of a global buffer, in bytes
ADDRESS = "address"  # of a global buffer

LOOSE_ADD = "loose_add"  # of floats, which LLVM may reassociate
JOINED = ir.Param("joined", ir.I32, ir.Hidden.UNBOUND)  # the blocks that are run side by side


@dataclass(frozen=True, eq=False, slots=True)
class WholeLoad(ir.Load):
    """Idle lanes may make it too."""


@dataclass
class Schedule:
    fallbacks: set[ir.Stmt] = field(default_factory=set)  # in which nothing is worth copying
    brief: set[ir.Label] = field(default_factory=set)  # the loops that need not poll the stop flag
    streamed: dict[ir.Stmt, ir.Expr] = field(default_factory=dict)  # stores, where the test holds
    interior: ir.Label | None = None  # the loop of long rows that has budgets of its own
    by_threads: ir.Label | None = None  # the one that runs a single thread in each trip
    vectorises_loops: bool = False  # whether a scalar loop is left for LLVM to vectorise
    choices: dict[str, None] = field(default_factory=dict)  # a set, in order

    def note(self, choice: str, reason: str, pos: ir.Position | None = None) -> None:
        self.choices[f"{choice}{f' at line {pos.line}' if pos else ''}: {reason}"] = None


def disjoint(
    these: set[ir.Buffer],
    those: set[ir.Buffer],
    order: list[ir.Buffer],
    unless: Callable[[ir.Buffer, ir.Buffer], ir.Expr] = lambda a, b: ir.FALSE,
) -> ir.Expr:
    """Whether no global buffer of `these` overlaps another of `those`. `order` lists them all.

    `unless` gives the test that excuses a pair.
    """
    test: ir.Expr = ir.TRUE
    listed = [buffer for buffer in order if buffer.space == "global"]
    for at, a in enumerate(listed):
        for b in listed[:at]:
            if (a in these and b in those) or (b in these and a in those):
                known = isinstance(a.arg, int) and isinstance(b.arg, int)
                apart = ir.Op(DISJOINT, ir.BOOL, (a, b)) if known else ir.FALSE
                test = ir.op("and", test, ir.op("or", apart, unless(a, b)))
    return test
