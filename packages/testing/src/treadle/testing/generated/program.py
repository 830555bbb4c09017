"""A generated program, and its text in the kernel language.

Every value is an int32. No two threads touch the same memory between synchronisations, except
atomically, so a program has exactly one right result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

INPUT_SIZE = 1024
LOCAL_SIZE = 4
COUNTERS = 8
ROWS = 4
DEPTH = 3

# What each thread sums up in the end. The last are loop variables, which outlive their loops.
VARIABLES = ("v0", "v1", "v2", "a0", "a1", "u0", "u1", *(f"i{n}" for n in range(DEPTH + 1)))


class Call(NamedTuple):
    """A key of OPERATIONS or of READS, with its operands."""

    name: str
    operands: tuple[Expression, ...]


Expression = int | str | Call  # a str is a variable


class Statement(NamedTuple):
    """`kind` is a key of STATEMENTS; `detail` a variable's name, or a row or step."""

    kind: str
    detail: str | int = 0
    operands: tuple[Expression, ...] = ()
    bodies: tuple[Body, ...] = ()


Body = tuple[Statement, ...]


class Program(NamedTuple):
    seed: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    launches: tuple[tuple[int, int], ...]  # the scalar arguments p and q of each
    body: Body

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def total(self) -> int:
        return self.threads * math.prod(self.grid)


def wrap(value: int, bits: int = 32) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


U = 2**32
# Each has its text, and what it means on Python's integers before the result is wrapped.
OPERATIONS: dict[str, tuple[str, Callable[..., int]]] = {
    "+": ("({} + {})", lambda a, b: a + b),
    "-": ("({} - {})", lambda a, b: a - b),
    "*": ("({} * {})", lambda a, b: a * b),
    "&": ("({} & {})", lambda a, b: a & b),
    "|": ("({} | {})", lambda a, b: a | b),
    "^": ("({} ^ {})", lambda a, b: a ^ b),
    "//": ("({} // {})", lambda a, b: a // b),
    "%": ("({} % {})", lambda a, b: a % b),
    "<<": ("({} << ({} & 63))", lambda a, b: a << (b & 63)),
    ">>": ("({} >> ({} & 63))", lambda a, b: a >> (b & 63)),
    "min": ("min({}, {})", min),
    "max": ("max({}, {})", max),
    "neg": ("(-{})", lambda a: -a),
    "not": ("(~{})", lambda a: ~a),
    "abs": ("abs({})", abs),
    "int8": ("int32(int8({}))", lambda a: wrap(a, 8)),
    "uint16": ("int32(uint16({}))", lambda a: a % 65536),
    "u>>": ("int32(uint32({}) >> 3)", lambda a: a % U >> 3),
    "u%": ("int32(uint32({}) % 24)", lambda a: a % U % 24),
    "u//": ("int32(uint32({}) // uint32({}))", lambda a, b: a % U // (b % U)),
    "umin": ("int32(min(uint32({}), uint32({})))", lambda a, b: min(a % U, b % U)),
    "float": ("int32(float32({} % 4096) * 0.75)", lambda a: a % 4096 * 3 // 4),
    "wide+": ("int32((int64({}) + int64({})) >> 5)", lambda a, b: a + b >> 5),
    "wide*": ("int32((int64(uint32({})) * int64({})) >> 20)", lambda a, b: a % U * b >> 20),
    "wide%": ("int32((int64({}) + 2**33) % int64({}))", lambda a, b: (a + 2**33) % b),
    "<": ("int32({} < {})", lambda a, b: a < b),
    "<=": ("int32({} <= {})", lambda a, b: a <= b),
    ">": ("int32({} > {})", lambda a, b: a > b),
    ">=": ("int32({} >= {})", lambda a, b: a >= b),
    "==": ("int32({} == {})", lambda a, b: a == b),
    "!=": ("int32({} != {})", lambda a, b: a != b),
    "u<": ("int32(uint32({}) < uint32({}))", lambda a, b: a % U < b % U),
    "wide<": ("int32(int64({}) + 9 < int64({}))", lambda a, b: a + 9 < b),
    "between": ("int32({} <= {} < {})", lambda a, b, c: a <= b < c),
}
# These read memory, or evaluate only some of their operands.
READS = {
    "and": "int32(bool({}) and bool({}))",
    "or": "int32(bool({}) or bool({}))",
    "choose": "({1} if {0} else {2})",
    "guarded": "guarded(x, {})",
    "input": "x[int32({})]",
    "wide_guarded": "guarded(x, int64({}) + int64({}))",
    "byte": "int32(x.view(int8)[int32({})])",
    "local": f"mine[{{}} % {LOCAL_SIZE}]",
}

# Where thread g writes in each row of `out`: forwards, backwards, by strides, and shuffled.
PLACES: tuple[tuple[str, Callable[[int, int], int]], ...] = (
    ("g", lambda g, total: g),
    ("TOTAL - 1 - g", lambda g, total: total - 1 - g),
    ("2 * g + 1", lambda g, total: 2 * g + 1),
    ("g ^ 1", lambda g, total: g ^ 1),
)

# `d` is the statement's detail, and `depth` the number of loops around it.
STATEMENTS = {
    "assign": "{d} = {0}",
    "store": "out[{d}, {place}] += {0}",
    "store_byte": "octets[g] = {0}",
    "local": f"mine[{{0}} % {LOCAL_SIZE}] = {{1}}",
    "atomic": f"tc.atomic.add(counters, {{0}} % {COUNTERS}, {{1}})",
    "tally": "tc.atomic.add(tally, {0} % 2, {1})",
    "if": "if {0}:",
    "for": "for i{depth} in range({0}, {1}, {d}):",
    "while": "w{depth} = 0\nwhile w{depth} < {d} and {0}:\n    w{depth} += 1",
    "break": "break",
    "continue": "continue",
    "return": "return",
    "barrier": "tc.sync_threads()",
    "exchange": "board[t] = {0}\ntc.sync_threads()\n{d} = guarded(board, {1})\ntc.sync_threads()",
    "warp_exchange": "board[t] = {0}\ntc.warp.sync()\n"
    "{d} = guarded(board, t - lane + {1} % 32)\ntc.warp.sync()",
    "read_tally": "tc.sync_threads()\n{d} = tally[{0} % 2]\ntc.sync_threads()",
    "shuffle": "{d} = tc.warp.shuffle({0}, {1} % 32)",
    "shuffle_up": "{d} = tc.warp.shuffle_up({0}, {1} % 32)",
    "shuffle_down": "{d} = tc.warp.shuffle_down({0}, {1} % 32)",
    "shuffle_xor": "{d} = tc.warp.shuffle_xor({0}, {1} % 32)",
    "sum": "{d} = tc.warp.sum({0})",
    "min": "{d} = tc.warp.min({0})",
    "max": "{d} = tc.warp.max({0})",
    "ballot": "{d} = int32(tc.warp.ballot({0} != 0))",
    "any": "{d} = int32(tc.warp.any({0} != 0))",
    "all": "{d} = int32(tc.warp.all({0} != 0))",
}

_FRAME = """\
from numpy import float32, int8, int32, int64, uint16, uint32

from treadle import compiler as tc
from treadle.runtime import kernel

GRID, BLOCK, TOTAL = {grid}, {block}, {total}


@tc.func
def guarded(array, i):
    if 0 <= i < array.size:
        return array[i]
    return int32(-3)


@kernel
def generated(x, p, q, out, octets, counters):
    tx, ty, tz, lane = tc.thread_idx.x, tc.thread_idx.y, tc.thread_idx.z, tc.warp.lane()
    b = (tc.block_idx.z * tc.grid_dim.y + tc.block_idx.y) * tc.grid_dim.x + tc.block_idx.x
    t = (tz * tc.block_dim.y + ty) * tc.block_dim.x + tx
    g, gx, gy = b * {threads} + t, tc.global_idx.x, tc.global_idx.y
    {variables} = int32(0)
{body}
    out[{rows}, g] = {digest}
"""


def text_of(expression: Expression) -> str:
    if not isinstance(expression, Call):
        return expression if isinstance(expression, str) else f"int32({expression})"
    name, operands = expression
    return (READS.get(name) or OPERATIONS[name][0]).format(*map(text_of, operands))


def _lines(body: Body, depth: int) -> Iterator[str]:
    for kind, detail, operands, bodies in body:
        texts = [text_of(operand) for operand in operands]
        if kind == "if" and texts[0].startswith("int32("):  # as people write conditions
            name = operands[0].name if isinstance(operands[0], Call) else ""
            texts[0] = texts[0][6:-1] if name in ("<", ">=", "==", "between", "and") else texts[0]
        place = PLACES[int(detail)][0] if kind == "store" else ""
        yield from STATEMENTS[kind].format(*texts, d=detail, depth=depth, place=place).split("\n")
        for number, inner in enumerate(bodies):
            lines = list(_lines(inner, depth + (kind != "if")))
            if number and lines:
                yield "else:"
            yield from ("    " + line for line in lines or ["pass"] * (number == 0))


def source_of(program: Program) -> str:
    """A module that defines the kernel `generated`."""
    lines = list(_lines(program.body, 0))
    used = "\n".join(lines)
    # Declare only what is used, so that some programs have no barrier and no memory of their own.
    setup = []
    if "mine" in used:
        setup += [f"mine = tc.local({LOCAL_SIZE}, int32)"]
        setup += [f"mine[{n}] = t + {n}" for n in range(LOCAL_SIZE)]
    if "board" in used or "tally" in used:
        setup += [f"board, tally = tc.shared({program.threads}, int32), tc.shared(2, int32)"]
        setup += ["board[t] = g", "if t == 0:", "    tally[0] = tally[1] = 0", "tc.sync_threads()"]
    return _FRAME.format(
        grid=program.grid,
        block=program.block,
        total=program.total,
        threads=program.threads,
        variables=" = ".join(VARIABLES),
        body="\n".join("    " + line for line in setup + lines),
        rows=ROWS,
        digest=" + ".join(f"{name} * {2 * n + 1}" for n, name in enumerate(VARIABLES)),
    )
