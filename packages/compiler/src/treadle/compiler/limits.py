"""The largest kernel that Treadle compiles, whatever its language. A device may allow less."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from treadle.compiler import ir
from treadle.core.errors import CompileError, UnsupportedError


class Limit(NamedTuple):
    """A kernel may have `most` of `what`."""

    most: int
    what: str
    remedy: str

    @property
    def refusal(self) -> str:
        return f"this goes beyond the limit of {self.most:,} {self.what}. {self.remedy}"


_AS_ARGUMENT = "Keep the data in an array argument."
_ROLL_UP = "Write a `for` loop over a range in place of repeated calls or unrolled copies."

LOCAL_BYTES = Limit(2**30, "bytes of local arrays in a thread", _AS_ARGUMENT)
BLOCK_LOCAL_BYTES = Limit(
    2**32,
    "bytes of local arrays in a warp, or in a block that has a barrier",
    "Use smaller blocks, or keep the data in an array argument.",
)
SHARED_BYTES = Limit(2**30, "bytes of shared arrays", _AS_ARGUMENT)
CONSTANT_BYTES = Limit(2**26, "bytes of constant tables", _AS_ARGUMENT)
ARGUMENTS = Limit(4096, "arguments", "Pack several into one array.")
STATEMENTS = Limit(100_000, "statements after inlining and unrolling", _ROLL_UP)
OPERATIONS = Limit(1_000_000, "operations after inlining and unrolling", _ROLL_UP)
NESTING = Limit(256, "levels of branches and loops", "Put them one after another.")
EXPRESSION_DEPTH = Limit(512, "levels in an expression", "Assign parts of it to variables.")

# Those of the Python front end, which stops before it has made the IR.
BRANCH_DEPTH = Limit(
    100,
    "levels of branches, counting each elif",
    "Look the value up in a tuple or an array, or split the cases into groups.",
)
CALL_DEPTH = Limit(200, "levels of calls", "Call the functions one after another.")
RECURSION_DEPTH = Limit(24, "levels of recursion", "Write it as a loop.")
STEPS = Limit(500_000, "steps of evaluation at compile time", _ROLL_UP)
RANGE_ITEMS = Limit(4096, "items unrolled from a range or an array", "Write a `for` loop over it.")
SEQUENCE_ITEMS = Limit(2**20, "items in a tuple or a string", _AS_ARGUMENT)
INTEGER_BITS = Limit(
    2**21,
    "bits in a constant integer",
    "Use floats, or wrap it with a cast, as in td.uint64(3) ** n.",
)

_SPACES = {"local": LOCAL_BYTES, "shared": SHARED_BYTES, "constant": CONSTANT_BYTES}
_FRAMES = 6000  # enough for any pass over a kernel within the limits
_recursing = threading.RLock()


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Front ends and passes recurse over what is nested, further than Python allows by default."""
    with _recursing:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(max(before, _FRAMES))
        try:
            yield
        finally:
            sys.setrecursionlimit(before)


def require_within(
    kernel: ir.Kernel,
    what: str,
    needed: int,
    allowed: int,
    remedy: str,
    error: type[UnsupportedError] = UnsupportedError,
) -> None:
    """Checks a limit that only a backend's code generator knows."""
    if needed > allowed:
        raise error(
            f"Kernel {kernel.name} needs {needed:,} {what}, but this device allows {allowed:,}. "
            + remedy
        )


def check(kernel: ir.Kernel) -> None:
    """Raises CompileError at the statement that passes a limit, and looks no further."""

    def require(limit: Limit, count: int, pos: ir.Position | None) -> None:
        if count > limit.most:
            place = (pos.file, pos.line, pos.column + 1) if pos else ()
            raise CompileError(f"in {kernel.name}, {limit.refusal}", *place)

    arguments = {each.arg for each in kernel.buffers} | {each.arg for each in kernel.params}
    require(ARGUMENTS, sum(isinstance(number, int) for number in arguments), None)
    nbytes = dict.fromkeys(_SPACES, 0)
    seen: set[ir.Buffer] = set()
    statements = operations = 0
    together, last_local = min(kernel.threads, ir.WARP_SIZE), None
    pending = [(stmt, 0) for stmt in reversed(kernel.body)]
    while pending:
        stmt, depth = pending.pop()
        statements += 1
        require(STATEMENTS, statements, stmt.pos)
        for body in reversed(ir.bodies(stmt)):
            require(NESTING, depth + 1, stmt.pos)
            pending += [(inner, depth + 1) for inner in reversed(body)]
        if isinstance(stmt, ir.Barrier):
            together = kernel.threads
        level, height = list(ir.operands(stmt)), 0
        while level:
            below: list[ir.Expr] = []
            for expr in level:
                if isinstance(expr, ir.Op):
                    operations += 1
                    below += expr.args
                elif isinstance(expr, ir.Buffer) and expr.space in nbytes and expr not in seen:
                    seen.add(expr)
                    nbytes[expr.space] += expr.nbytes
                    require(_SPACES[expr.space], nbytes[expr.space], stmt.pos)
                    last_local = stmt.pos if expr.space == "local" else last_local
            if level := below:
                height += 1
                require(EXPRESSION_DEPTH, height, stmt.pos)
                require(OPERATIONS, operations, stmt.pos)
    require(BLOCK_LOCAL_BYTES, nbytes["local"] * together, last_local)
