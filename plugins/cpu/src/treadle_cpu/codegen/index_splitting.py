"""Index-set splitting, which removes range checks and branches from most steps of a body.

It rewrites a body for the steps in which its checks pass and its tests of edges go the usual way.
The steps are the threads of a row, or the trips of a loop. A wrong guess of the usual way costs
only time: the steps outside `IndexSplitter.bounds` must run the body as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.common.breaks import breaks_out
from treadle.compiler.passes.common.unroll import size
from treadle_cpu.codegen.lines import Bounds, Line, Lines, both
from treadle_cpu.codegen.versions import counter_of

_MAX_BOUNDS = 96
_MAX_TEST = 64  # comparisons
_NEAR = 64  # a coordinate is rarely below a smaller constant
_LEAST_DIVISOR = 64  # a quotient by a smaller constant changes too often
_USE_LOW_BITS = ("and", "or", "xor", "shr", "div", "rem")


class Test(NamedTuple):
    """A comparison of lines, or logic on tests. It is `flat` if that is the same in every step."""

    name: str
    args: tuple[Known, ...]
    flat: Line | None
    size: int = 1


Known = Line | Test
Env = dict[ir.Expr, Known | None]  # None: it is neither. A missing leaf never changes.


class IndexSplitter:
    """`step` is an int64. Without `probe`, a step that is likely to pass, it drops only checks.

    `is_place` tells the leaves of the prologue that depend on where the thread is.
    """

    def __init__(
        self,
        lines: Lines,
        step: ir.Expr,
        probe: ir.Expr | None = None,
        is_place: Callable[[ir.Expr], bool] = lambda leaf: False,
    ) -> None:
        self.lines, self.step, self.probe, self.is_place = lines, step, probe, is_place
        self.bounds: Bounds = {}
        self.indices: dict[ir.Stmt, Line] = {}  # of the rewritten accesses
        self.unguarded: set[ir.Stmt] = set()  # those that no test of an edge keeps in bounds
        self.guards: list[tuple[Known, bool]] = []  # without one of these outcomes a step is idle
        self.guessed = False  # whether steps that have work to do may fail the bounds
        self.doubtful = False  # whether most may, if a guess at a branch was wrong
        self.uses_low_bits = False  # of a line, which then needs to start at a round number
        self.loaded: set[ir.Expr] = set()  # the variables that depend on what was loaded
        self.far: set[ir.Expr] = set()  # leaves that look like the far edge of an array

    def body(self, body: ir.Body, env: Env, usual: bool = True, last: bool = False) -> ir.Body:
        """`usual`: every step gets here. `last`: and does nothing before or after."""
        out: list[ir.Stmt] = []
        for at, stmt in enumerate(body, 1):
            if isinstance(stmt, ir.Loop):
                out.append(self.loop(stmt, env, usual))
            elif isinstance(stmt, ir.If):
                out += self.branch(stmt, env, usual, last and at == len(body))
            else:
                out += self.simple(stmt, env, usual)
            last &= isinstance(stmt, ir.Assign)
        return tuple(out)

    def simple(self, stmt: ir.Stmt, env: Env, usual: bool) -> ir.Body:
        found = {x: self.evaluate(x, env, usual) for x in ir.operands(stmt)}
        is_usual_check = isinstance(stmt, ir.Check) and usual
        if is_usual_check and self.require(
            self.bounds_for(found[ir.operands(stmt)[0]][1], True, sure=True)
        ):
            return ()
        new = ir.map_operands(stmt, lambda operand: found[operand][0])
        if (address := ir.address_of(stmt)) and isinstance(line := found[address.index][1], Line):
            self.indices[new] = line
            self.unguarded |= {new} if usual else set()
        if var := ir.target(stmt):
            env[var] = found[stmt.value][1] if isinstance(stmt, ir.Assign) else None
            if not isinstance(stmt, ir.Assign) or self.is_of_data(stmt.value):
                self.loaded.add(var)
        return (new,)

    def branch(self, stmt: ir.If, env: Env, usual: bool, last: bool) -> ir.Body:
        cond, known = self.evaluate(stmt.cond, env, usual)
        if usual and self.probe and known and self.marks_an_edge(known):
            larger = size(stmt.then) >= size(stmt.otherwise)
            for outcome in (larger, not larger):
                taken, other = ir.bodies(stmt)[:: 1 if outcome else -1]
                if not breaks_out(taken) and self.require(self.bounds_for(known, outcome)):
                    last &= not other
                    self.guards += [(known, outcome)] * last
                    self.guessed |= not last
                    self.doubtful |= not last and not _tests_equality(known)
                    return self.body(taken, env, usual, last)
        # What data decides says nothing of the place, so the checks behind it should pass too.
        usual &= known is None and self.probe is not None and self.is_of_data(stmt.cond)
        before = len(self.bounds)
        new = ir.If(cond, *(self.body(b, env.copy(), usual) for b in ir.bodies(stmt)), pos=stmt.pos)
        self.doubtful |= len(self.bounds) > before
        env |= dict.fromkeys(ir.assigned([stmt]))
        return (new,)

    def is_of_data(self, expr: ir.Expr) -> bool:
        return not self.loaded.isdisjoint(ir.subexpressions(expr))

    def loop(self, loop: ir.Loop, env: Env, usual: bool) -> ir.Stmt:
        sweep = self.sweep(loop, env)
        env |= dict.fromkeys(ir.assigned(loop.body))
        if sweep is None:
            return replace(loop, body=self.body(loop.body, env.copy(), False))
        self.doubtful |= breaks_out(loop.body[1:])
        inner = self.body(loop.body[1:-1], env | sweep, usual)
        return replace(loop, body=(loop.body[0], *inner, loop.body[-1]))

    def sweep(self, loop: ir.Loop, env: Env) -> Env | None:
        """The counter of a loop whose ends are the same in every step."""
        count, lines = counter_of(loop), self.lines
        if not count or count.step != 1 or count.counter.type is not ir.I32:
            return None
        start, stop = (_flat(self.evaluate(end, env, False)[1]) for end in count[:2])
        if not (start and stop):
            return None
        first, end = (ir.cast(lines.first(each), ir.I64) for each in (start, stop))
        last = lines.op("max", lines.op("sub", lines.op("sub", end, first), 1), 0)
        return {count.counter: start._replace(sweeps=((last, 1),), assumed=True)}

    def with_long_indices(self, body: ir.Body) -> ir.Body:
        """For a rewritten body, of a kernel that is not wide."""

        def change(stmt: ir.Stmt) -> ir.Body:
            line, address = self.indices.get(stmt), ir.address_of(stmt)
            if not (line and address and line.slope and is_plain(address)) or line.sweeps:
                return (stmt,)
            address = address._replace(index=self.lines.at(self.lines.long(line), self.step))
            return (replace(stmt, address=address),)  # type: ignore[arg-type]

        return ir.rewrite(body, change)

    def require(self, bounds: Bounds | None) -> bool:
        if bounds is None or len(merged := both(self.bounds, bounds)) > _MAX_BOUNDS:
            return False
        self.bounds = merged
        return True

    def evaluate(self, expr: ir.Expr, env: Env, usual: bool) -> tuple[ir.Expr, Known | None]:
        """The expression as the steps that pass need it, and what is known of it."""
        if isinstance(expr, ir.Buffer) or (expr.type.is_float and not isinstance(expr, ir.Op)):
            return expr, None
        if not isinstance(expr, ir.Op):
            if isinstance(expr, ir.Param) and expr.field in ("shape", "size"):
                self.far.add(expr)
            return expr, env[expr] if expr in env else self.lines.flat(expr)
        exprs, known = zip(*[self.evaluate(arg, env, usual) for arg in expr.args], strict=True)
        new = ir.make(expr.op, expr.type, exprs, expr.hazard) if exprs != expr.args else expr
        flats = list(filter(None, map(_flat, known)))
        flat = self.computed(expr, flats) if len(flats) == len(known) else None
        if expr.type is ir.BOOL:
            return new, _test(expr, known, flat)
        if not all(known) or not _is_whole(expr.type):
            return new, flat
        if (line := self.linear(expr, known)) or flat:
            if expr.op == "sub" and flat and line and not self.is_place(line.start):
                self.far.add(line.start)
            return new, line or flat
        found = self.assume(expr, exprs, known) if usual else None
        self.uses_low_bits |= not found and expr.op in _USE_LOW_BITS
        return found or (new, None)

    def computed(self, expr: ir.Op, args: list[Line]) -> Line | None:
        if expr.type.is_float:  # a second copy might be rounded another way
            return None
        value = ir.make(expr.op, expr.type, tuple(map(self.lines.first, args)))
        return self.lines.flat(value, any(arg.assumed for arg in args))

    def linear(self, expr: ir.Op, args: tuple[Known, ...]) -> Line | None:
        a, b, lines = args[0], args[-1], self.lines
        if not (isinstance(a, Line) and isinstance(b, Line) and _is_whole(a.type)):
            return None
        if expr.op == "mul" and a.number is not None:
            a, b = b, a
        match expr.op:
            case "add":
                return lines.sum(a, b)
            case "sub":
                return lines.difference(a, b)
            case "neg":
                return lines.scaled(a, -1)
            case "mul" if b.number is not None and not b.assumed:
                return lines.scaled(a, b.number)
            case "shl" if b.number is not None and not b.assumed and 0 <= b.number < 31:
                return lines.scaled(a, 1 << b.number)
            case "cast" | "bitcast" if expr.type.bits <= a.type.bits:
                return lines.converted(a, expr.type)[0]
        return None

    def assume(
        self, expr: ir.Op, exprs: tuple[ir.Expr, ...], args: tuple[Known, ...]
    ) -> tuple[ir.Expr, Line] | None:
        """An operation that is linear only between some steps."""
        a, b, lines = args[-2 if len(args) > 1 else 0], args[-1], self.lines
        if not (isinstance(a, Line) and isinstance(b, Line) and _is_whole(a.type)):
            return None
        if expr.op == "cast":
            line, bounds = lines.converted(a, expr.type)
            new = ir.cast(exprs[0], expr.type) if a.sweeps else lines.at(line, self.step)
            return (new, line) if self.require(bounds) else None
        if not self.probe:
            return None
        choices: list[tuple[Bounds | None, ir.Expr, Line | None]] = []
        if expr.op == "select":
            sides = {True: (exprs[1], a), False: (exprs[2], b)}
            choices = [(self.bounds_for(args[0], outcome), *sides[outcome]) for outcome in sides]
            if all(bounds is not None for bounds, _, _ in choices):
                choices = [choices[b.moves]] if a.moves != b.moves else []
        elif expr.op in ("min", "max") and a.moves != b.moves:
            moving, edge = (a, b) if a.moves else (b, a)
            ordered = (moving, edge) if expr.op == "min" else (edge, moving)
            choices = [(lines.less(*ordered, strict=False), exprs[b.moves], moving)]
        elif expr.op in ("div", "rem") and not b.moves and a.slope == 1:
            is_short = b.number is not None and b.number < _LEAST_DIVISOR
            choices = [] if is_short else [self.divided(expr.op, exprs[0], a, b)]
        for needs, new, result in choices:
            if result and self.require(needs):
                self.guessed = True
                return new, result._replace(assumed=True)
        return None

    def divided(
        self, name: str, dividend: ir.Expr, a: Line, b: Line
    ) -> tuple[Bounds | None, ir.Expr, Line | None]:
        """For the steps that have the probe's quotient."""
        assert self.probe
        lines, op = self.lines, self.lines.op
        divisor = lines.first(b)
        quotient = op("div", op("max", lines.at(a, self.probe), 0), divisor)
        taken = op("mul", quotient, divisor)
        if not (rest := lines.difference(a, Line(taken))):
            return None, dividend, None
        bounds = both(
            lines.less(Line(taken), a, strict=False),
            lines.less(rest, b, strict=True),
            lines.less(lines.flat(ir.const(a.type, 0)), rest, strict=False),
        )
        if name == "div":
            return bounds, quotient, Line(quotient)
        return bounds, ir.op("sub", dividend, taken), rest

    def marks_an_edge(self, known: Known) -> bool:
        if isinstance(known, Test):
            return any(map(self.marks_an_edge, known.args))
        return known.moves or self.is_place(known.start)

    def bounds_for(self, known: Known | None, outcome: bool, sure: bool = False) -> Bounds | None:
        """The bounds for an outcome that is `sure` to be usual, or at least looks it."""
        lines, flat = self.lines, _flat(known)
        if flat and (sure or isinstance(known, Line)) and not self.is_family(known, outcome):
            return lines.holds(flat.start if outcome else lines.op("not", flat.start))
        if not isinstance(known, Test):
            return None
        name, args = known.name, known.args
        if name == "not":
            return self.bounds_for(args[0], not outcome, sure)
        if name == "select":
            for holds in (False, True):
                parts = (
                    self.bounds_for(args[0], holds),
                    self.bounds_for(args[2 - holds], outcome, sure),
                )
                if parts[0] is not None and parts[1] is not None:
                    return both(parts[0], parts[1])
            return None
        if name in ("and", "or"):
            each = [self.bounds_for(arg, outcome, sure) for arg in sorted(args, key=_moves)]
            found = [bounds for bounds in each if bounds is not None]
            if outcome == (name == "and"):
                return both(*found) if len(found) == 2 else None
            return found[0] if found and not sure else None
        a, b = args
        assert isinstance(a, Line) and isinstance(b, Line)
        if not outcome:
            name, a, b = _NEGATED.get(name, "eq"), b, a
        if name == "eq" or not (sure or name not in ("lt", "le") or self.is_likely_less(a, b)):
            return None
        if flat and not self.is_family(known, outcome):
            return self.bounds_for(known, outcome, sure=True)
        return self.compared(name, a, b)

    def is_family(self, known: Known | None, outcome: bool) -> bool:
        """Whether it is a test of the row that may imply others, as of `y - 1` and of `y + 1`."""
        if not isinstance(known, Test) or not self.marks_an_edge(known):
            return False
        return known.name in ("lt", "le") or (known.name == "in_range" and outcome)

    def is_likely_less(self, a: Line, b: Line) -> bool:
        is_near = b.number is not None and b.number < _NEAR
        return not is_near and (a.moves or a.start not in self.far or not self.marks_an_edge(b))

    def compared(self, name: str, a: Line, b: Line) -> Bounds | None:
        lines = self.lines
        if name == "in_range":
            zero = lines.flat(ir.const(a.type, 0))
            return both(lines.less(zero, a, strict=False), lines.less(a, b, strict=True))
        if name != "ne":
            return lines.less(a, b, strict=name == "lt")
        if not self.probe:
            return None
        below = lines.op("lt", lines.at(a, self.probe), lines.at(b, self.probe))
        return both(lines.less(a, b, True, below), lines.less(b, a, True, lines.op("not", below)))


_NEGATED = {"lt": "le", "le": "lt", "eq": "ne"}  # with the operands swapped


def is_plain(address: ir.Address) -> bool:
    """Whether, in a kernel that is not wide, no valid index is near the end of int32."""
    return address.buffer.space == "global" and address.scale >= address.buffer.element.size


def _is_whole(type: ir.Type) -> bool:
    return type.is_integer and not type.is_narrow


def _flat(known: Known | None) -> Line | None:
    if isinstance(known, Test):
        return known.flat
    return None if known is None or known.moves else known


def _tests_equality(known: Known) -> bool:
    """And nothing else, so that it holds for few steps or for nearly all."""
    if isinstance(known, Test) and known.name in ("not", "and", "or"):
        return all(map(_tests_equality, known.args))
    return isinstance(known, Test) and known.name in ("eq", "ne")


def _moves(known: Known) -> bool:
    return _flat(known) is None


def _test(expr: ir.Op, args: tuple[Known, ...], flat: Line | None) -> Known | None:
    logic = expr.op in ("not", "and", "or", "select")
    if not all(args) or not (logic or (expr.op in ir.PREDICATES and _is_whole(expr.args[0].type))):
        return flat
    count = 1 + sum(arg.size for arg in args if isinstance(arg, Test))
    return Test(expr.op, args, flat, count) if count <= _MAX_TEST else flat
