"""Draws programs. They lean towards what compilers treat specially: values that a block shares,
values that are affine in the thread index, comparisons between the two, and sums that wrap."""

from __future__ import annotations

import math
import random
from typing import Literal, NamedTuple

from treadle.testing.generated import program as p
from treadle.testing.generated.program import Call, Expression, Statement

BLOCKS = (
    *((n, 1, 1) for n in (1, 2, 8, 16, 32, 32, 64, 64, 96, 128, 3, 17, 33, 50, 100)),
    *((x, y, 1) for x, y in ((16, 4), (8, 8), (32, 2), (64, 2), (4, 4), (1, 40), (7, 9), (48, 2))),
    *((4, 4, 4), (2, 4, 2), (16, 1, 3), (3, 5, 3), (8, 2, 5)),
)
GRIDS = ((1, 1, 1), (2, 1, 1), (3, 1, 1), (1, 2, 1), (2, 1, 2))
EXTREMES = (2**31 - 1, 2**31 - 20, 2**31 - 70, -(2**31), -(2**31) + 11, 2**30, 2**27, 65530)
COMPARISONS = ("<", "<", "<=", ">", ">=", "==", "!=", "u<")
UNARY = ("neg", "not", "abs", "int8", "uint16", "u>>", "u%", "float")
BINARY = ("+", "+", "-", "*", "&", "|", "^", "<<", ">>", "min", "max")
WARP_OPERATIONS = ("sum", "min", "max", "ballot", "any", "all")
SHUFFLES = ("shuffle", "shuffle_up", "shuffle_down", "shuffle_xor")

Kind = Literal["uniform", "affine", "varying"]


class Context(NamedTuple):
    """`together`: every thread of the block that has not returned is here, or none is."""

    together: bool = True
    loop_together: bool | None = None  # the same of the innermost loop's body, if there is one
    loops: int = 0
    nesting: int = 0
    uniform_names: tuple[str, ...] = ("p", "q", "b", "u0", "u1")


def call(name: str, *operands: Expression) -> Call:
    return Call(name, operands)


class Generator:
    def __init__(self, seed: int, int64: bool) -> None:
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.seed, self.int64 = seed, int64
        self.block = self.pick(BLOCKS)
        # Each program leaves some features out, since one of them can mask the paths of another.
        self.barriers, self.warps, self.returns = (self.chance(0.6) for _ in range(3))
        self.may_fault = self.chance(0.1)
        self.indexing = self.chance(0.5)  # less control flow, and more index arithmetic
        self.budget = 22

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def program(self) -> p.Program:
        sizes = (self.random.randrange(math.prod(self.block) + 2), self.pick((31, 32, 64, 255)), 7)
        launches = tuple(
            zip(sizes, (self.constant(), self.constant(), self.pick(EXTREMES)), strict=True)
        )
        start = [Statement("assign", name, (self.affine(Context(), 2),)) for name in ("a0", "a1")]
        start += [Statement("assign", "v0", (call("input", "g"),))]
        start += [Statement("assign", "u0", (self.uniform(Context(), 1),))]
        body = (*start, *self.body(Context(), 12 if self.indexing else 7))
        return p.Program(self.seed, self.pick(GRIDS), self.block, launches, body)

    def constant(self) -> int:
        if self.chance(0.12):
            return self.pick(EXTREMES)
        return self.pick((0, 1, 2, 3, 4, 8, 16, 31, 32, 33, 64, -1, self.random.randrange(-9, 100)))

    def uniform(self, context: Context, size: int) -> Expression:
        if size == 0 or self.chance(0.4):
            return self.constant() if self.chance(0.4) else self.pick(context.uniform_names)
        return self.combine("uniform", context, size)

    def affine(self, context: Context, size: int) -> Expression:
        if size == 0 or self.chance(0.25):
            return self.pick(
                ("t", "t", "tx", "tx", "ty", "tz", "g", "gx", "gy", "lane", "a0", "a1")
            )
        inner = self.affine(context, size - 1)
        if self.indexing and self.chance(0.45):
            return self.index(context, inner)
        match self.random.randrange(8):
            case 0:
                return call("*", inner, self.pick((-1, 2, 3, 4, self.constant())))
            case 1:
                return call(self.pick("+-"), inner, self.affine(context, size - 1))
            case 2:
                return call(self.pick(("//", "%")), inner, self.pick((2, 8, 16, 32, 64, 5, -4)))
            case 3:
                return call(
                    self.pick(("<<", ">>", "&", "^", "|")), inner, self.pick((1, 5, 31, 32))
                )
            case 4:
                return call("-", self.uniform(context, 1), inner)
        return call("+", inner, self.uniform(context, 1))

    def index(self, context: Context, inner: Expression) -> Expression:
        """Clamps, wraps and splits, which leave a value affine in some warps only."""
        bound = self.pick(("p", "p", "q", self.constant()))
        match self.random.randrange(6):
            case 0:
                return call(self.pick(("min", "max", "umin")), inner, bound)
            case 1:
                divisor = self.pick((call("+", "p", 1), call("|", "q", 1), 32, 48, 64, 100))
                names = ("//", "%", "u//", "wide%" if self.int64 else "%")
                return call(self.pick(names), inner, divisor)
            case 2:
                return call(self.pick("&&|^"), inner, self.pick((bound, 63, 127, -32, 15)))
            case 3:
                other = self.pick((call("-", inner, bound), bound, self.affine(context, 1)))
                return call("choose", call(self.pick(COMPARISONS), inner, bound), inner, other)
            case 4:
                return call(self.pick(UNARY), inner)
        return call("+", inner, self.pick(("q", "q", self.pick(EXTREMES))))

    def observation(self, context: Context) -> Statement:
        """Stores an index, what is read at it, or a comparison, so that no error goes unseen."""
        value = self.affine(context, self.pick((2, 3, 4)))
        uses = [value, call("guarded", value), self.condition(False, context, 2)]
        if self.int64:
            uses.append(call(self.pick(("wide_guarded", "wide+", "wide<")), value, "q"))
        return Statement("store", self.random.randrange(p.ROWS), (self.pick(uses),))

    def varying(self, context: Context, size: int) -> Expression:
        if self.chance(0.3):
            return self.expression(self.pick(("uniform", "affine", "affine")), context, size)
        if size == 0 or self.chance(0.2):
            return self.pick(("v0", "v0", "v1", "v2", *p.VARIABLES))
        if self.chance(0.1):
            return call("local", self.varying(context, size - 1))
        return self.combine("varying", context, size)

    def expression(self, kind: Kind, context: Context, size: int) -> Expression:
        draw = {"uniform": self.uniform, "affine": self.affine, "varying": self.varying}
        return draw[kind](context, size)

    def combine(self, kind: Kind, context: Context, size: int) -> Expression:
        a, b = (self.expression(kind, context, size - 1) for _ in range(2))
        index = a if kind == "uniform" or self.chance(0.3) else self.affine(context, 2)
        match self.random.randrange(12):
            case 0:
                return call(self.pick(UNARY), a)
            case 1:
                divisor = b if self.may_fault and self.chance(0.2) else call("|", b, 1)
                return call(self.pick(("//", "%")), a, divisor)
            case 2:
                return call("choose", self.condition(kind == "uniform", context, 0), a, b)
            case 3:
                return self.condition(kind == "uniform", context, size - 1)
            case 4 | 5:
                return call("guarded", index)
            case 6:
                inside = self.pick(("b", "p") if kind == "uniform" else ("g", "t", "gx", "ty"))
                near = call("+", inside, self.random.randrange(-self.may_fault, 300))
                choices = (near, near, call("&", index, 1023), index if self.may_fault else inside)
                return call(self.pick(("input", "input", "byte")), self.pick(choices))
            case 7 if self.int64:
                return call(self.pick(("wide+", "wide*", "wide<")), index, b)
        return call(self.pick(BINARY), a, b)

    def condition(self, uniform: bool, context: Context, size: int = 1) -> Expression:
        if size and self.chance(0.25):
            parts = (self.condition(uniform or self.chance(0.2), context, size - 1) for _ in "ab")
            return call(self.pick(("and", "or")), *parts)
        kind: Kind = "uniform" if uniform else self.pick(("affine", "affine", "varying"))
        value, bound = self.expression(kind, context, size + 1), self.uniform(context, size)
        match self.random.randrange(6):
            case 0 | 1:
                return call(self.pick(("==", "!=")), call("%", value, self.pick((2, 3, 4))), 0)
            case 2:
                return call("between", self.pick((0, 0, 3)), value, bound)
            case 3:
                return call(self.pick(COMPARISONS), self.expression(kind, context, size), value)
        return call(self.pick(COMPARISONS), value, self.pick((bound, "p")))

    def body(self, context: Context, length: int) -> p.Body:
        return tuple(self.statement(context) for _ in range(length) if self.budget > 0)

    def statement(self, context: Context) -> Statement:
        self.budget -= 1
        if self.indexing and self.chance(0.5):
            return self.observation(context)
        draw = self.random.random()
        if context.nesting <= p.DEPTH and draw < 0.35 - 0.04 * context.nesting:
            return self.branch(context) if self.chance(0.45) else self.loop(context)
        if 0.35 < draw < 0.5 and (jump := self.jump(context)):
            return jump
        if draw > 0.72 and (meeting := self.meeting(context)):
            return meeting
        return self.effect(context)

    def effect(self, context: Context) -> Statement:
        value, other = self.varying(context, 3), self.varying(context, 1)
        match self.random.randrange(11):
            case 0 if context.together:
                return Statement("assign", self.pick(("u0", "u1")), (self.uniform(context, 2),))
            case 1:
                return Statement("assign", self.pick(("a0", "a1")), (self.affine(context, 2),))
            case 2:
                name = self.pick(("a0", "a1", "v1"))
                return Statement("assign", name, (call("+", name, self.uniform(context, 0)),))
            case 3:
                return Statement("assign", "v2", (self.uniform(context, 1),))
            case 4 | 5:
                return Statement("store", self.random.randrange(p.ROWS), (value,))
            case 6:
                return Statement("store_byte", 0, (value,))
            case 7 | 8:
                kind = self.pick(("local", "atomic", "tally" if self.barriers else "local"))
                return Statement(kind, 0, (other, value))
        name = self.pick(("v0", "v1", "v2"))
        return Statement("assign", name, (call(self.pick("+^"), name, value),))

    def meeting(self, context: Context) -> Statement | None:
        target, value = self.pick(("v0", "v1", "v2")), self.varying(context, 1)
        other = self.expression(self.pick(("uniform", "affine", "varying")), context, 1)
        if self.barriers and context.together and self.chance(0.6):
            kind = self.pick(("exchange", "exchange", "warp_exchange", "read_tally", "barrier"))
            if kind == "barrier":
                return Statement(kind)
            # The index of a tally is read between the barriers, so it must not fault.
            return Statement(kind, target, ("t",) if kind == "read_tally" else (value, other))
        if not self.warps:
            return None
        if self.chance(0.5):
            return Statement(self.pick(SHUFFLES), target, (value, other))
        kind = self.pick(WARP_OPERATIONS)
        is_vote = kind in ("ballot", "any", "all")
        return Statement(kind, target, (self.condition(False, context) if is_vote else value,))

    def jump(self, context: Context) -> Statement | None:
        kinds = ["return"] * self.returns
        # Threads that meet at a barrier in a loop must also leave that loop together.
        if context.loop_together is not None and (context.together or not context.loop_together):
            kinds += ["break", "continue"] * 2
        if not kinds:
            return None
        kind = self.pick(kinds)
        uniform = bool(kind != "return" and context.loop_together) or self.chance(0.15)
        condition = self.condition(uniform, context)
        if kind == "return" and not uniform:  # spare most threads
            condition = call("and", condition, self.condition(False, context, 0))
        before = self.body(context._replace(together=False, nesting=9), self.pick((0, 0, 1)))
        return Statement("if", 0, (condition,), ((*before, Statement(kind)), ()))

    def branch(self, context: Context) -> Statement:
        uniform = self.chance(0.3)
        inner = context._replace(together=context.together and uniform, nesting=context.nesting + 1)
        bodies = self.body(inner, self.pick((1, 2, 3))), self.body(inner, self.pick((0, 1, 2)))
        return Statement("if", 0, (self.condition(uniform, context),), bodies)

    def loop(self, context: Context) -> Statement:
        uniform = self.chance(0.55)
        together = context.together and uniform and self.chance(0.7)
        inner = Context(together, together, context.loops + 1, context.nesting + 1)
        inner = inner._replace(uniform_names=context.uniform_names)
        length = self.pick((2, 3, 4))
        if self.chance(0.3):
            condition = self.condition(uniform, context)
            return Statement(
                "while", self.pick((2, 3, 5)), (condition,), (self.body(inner, length),)
            )
        kind: Kind = "uniform" if uniform else self.pick(("affine", "varying"))
        step = self.pick((1, 1, 1, 2, -1, -3, 32))
        start: Expression = call("%", self.expression(kind, context, 1), 2 * abs(step) + 1)
        stop: Expression = call("%", self.expression(kind, context, 1), 4 * abs(step) + 1)
        start = self.pick((0, 0, start, "tx" if step == 32 and not uniform else 1))
        stop = self.pick((3 * abs(step), stop, stop))
        if self.chance(0.1):  # a counter at the top of its range
            start, stop = (call("-", 2**31 - 1 - abs(step), bound) for bound in (stop, start))
        if uniform:
            inner = inner._replace(uniform_names=(*inner.uniform_names, *[f"i{context.loops}"] * 2))
        bounds = (start, stop) if step > 0 else (stop, start)
        return Statement("for", step, bounds, (self.body(inner, length),))


def generate(seed: int, int64: bool = True) -> p.Program:
    """The same seed always gives the same program. Without `int64` it uses no 64-bit type."""
    return Generator(seed, int64).program()
