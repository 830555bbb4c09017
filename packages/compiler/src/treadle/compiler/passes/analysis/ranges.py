"""Range analysis: which checks cannot fail, which operations cannot wrap.

Each integer or bool that a thread computes is a `Value`, shared by equal computations. At each
place a `State` bounds the values and remembers the comparisons that led there.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import assert_never

from treadle.compiler import ir
from treadle.compiler.passes.analysis.intervals import Interval, contains, union, unwrapped, whole


@dataclass
class Ranges:
    """What holds wherever a node stands. A node that is never reached has no entry."""

    bounds: dict[ir.Expr, Interval] = field(default_factory=dict)
    exact: dict[ir.Expr, bool] = field(default_factory=dict)  # it neither wraps nor traps
    safe: dict[ir.Stmt, bool] = field(default_factory=dict)  # a check holds, an access is inside


def analyse(kernel: ir.Kernel) -> Ranges:
    """Analyse a prepared kernel."""
    return Analysis(kernel).run()


@dataclass(eq=False, slots=True)
class Value:
    """`source` is a leaf that has this value, or an operation that makes it of `args`."""

    widest: Interval
    source: ir.Expr | None = None
    args: tuple[Value, ...] = ()

    @property
    def logic(self) -> str:
        """The operation, of a bool. A cast to bool may pass an integer's `and` or `not` through."""
        source = self.source
        return source.op if isinstance(source, ir.Op) and source.type is ir.BOOL else ""


_FLOAT = Value((0, 1))  # stands for any float, of which nothing is known


@dataclass(slots=True)
class State:
    variables: dict[ir.Var, Value]
    bounds: dict[Value, Interval]
    less: dict[tuple[Value, Value], None]  # a set, in order

    def copy(self) -> State:
        return State(self.variables.copy(), self.bounds.copy(), self.less.copy())

    def of(self, value: Value) -> Interval:
        return self.bounds.get(value, value.widest)

    def limits(self, value: Value) -> list[Value]:
        """The values that it is known to be below."""
        return [large for small, large in self.less if small is value]

    def narrow(self, value: Value, low: int, high: int) -> None:
        old = self.of(value)
        low, high = max(low, old[0]), min(high, old[1])
        if low <= high:  # otherwise this place is never reached, and any bounds will do
            self.bounds[value] = low, high

    def assume(self, cond: Value, holds: bool) -> None:
        self.narrow(cond, holds, holds)
        match cond.logic, cond.args:
            case "not", (inner,):
                self.assume(inner, not holds)
            case "and" | "or", (a, b) if holds == (cond.logic == "and"):
                self.assume(a, holds)
                self.assume(b, holds)
            case "lt" | "le", (a, b):
                strict = holds == (cond.logic == "lt")
                self.order(*((a, b) if holds else (b, a)), strict)
            case "in_range", (index, size) if holds and self.of(size)[0] >= 0:
                self.narrow(index, 0, index.widest[1])
                self.order(index, size, True)
            case "eq" | "ne", (a, b):
                if holds == (cond.logic == "eq"):
                    self.narrow(a, *self.of(b))
                    self.narrow(b, *self.of(a))
                elif (low := self.of(a)[0], low) == self.of(b):
                    self.narrow(a, low + 1, a.widest[1])

    def order(self, small: Value, large: Value, strict: bool) -> None:
        self.narrow(small, small.widest[0], self.of(large)[1] - strict)
        self.narrow(large, self.of(small)[0] + strict, large.widest[1])
        if strict:
            self.less[small, large] = None


class Analysis:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.found = Ranges()
        self.values: dict[object, Value] = {}
        self.exits: list[State] = []  # from the innermost loop
        # The ends (0 low, 1 high) that a loop is known to move, so that nested loops settle fast.
        self.moved: set[tuple[ir.Loop, ir.Var, int]] = set()

    def run(self) -> Ranges:
        self.body(self.kernel.body, State({}, {}, {}))
        return self.found

    def body(self, body: ir.Body, state: State | None) -> State | None:
        """The state after `body`, or None if its end is not reached."""
        for stmt in body:
            if state is None:
                break
            state = self.statement(stmt, state)
        return state

    def statement(self, stmt: ir.Stmt, state: State) -> State | None:
        values = [self.evaluate(operand, state) for operand in ir.operands(stmt)]
        match stmt:
            case ir.Assign():
                state.variables[stmt.var] = values[0]
                return state
            case ir.If():
                sides = [state.copy(), state.copy()]
                sides[0].assume(values[0], True)
                sides[1].assume(values[0], False)
                ends = [end for end in map(self.body, ir.bodies(stmt), sides) if end]
                return self.join(stmt, state, ends)
            case ir.Loop():
                return self.loop(stmt, state)
            case ir.Break():
                self.exits.append(state)
                return None
            case ir.Return():
                return None
            case ir.Check():
                self.note(stmt, state.of(values[0])[0] == 1)
                state.assume(values[0], True)
            case ir.Load() | ir.Store() | ir.Atomic():
                size = (stmt.value if isinstance(stmt, ir.Store) else stmt.var).type.size
                address = stmt.address
                ends_at = [i * address.scale + address.offset for i in state.of(values[1])]
                self.note(stmt, ends_at[0] >= 0 and ends_at[1] + size <= address.buffer.nbytes)
            case ir.Scope():
                raise ir.InvalidIRError("flatten breaks before range analysis")
            case ir.Prefetch() | ir.Barrier() | ir.GridSync() | ir.Fence() | ir.Warp() | ir.Print():
                pass
            case _:
                assert_never(stmt)
        if var := ir.target(stmt):
            state.variables[var] = Value(whole(var.type))
        return state

    def note(self, stmt: ir.Stmt, safe: bool) -> None:
        self.found.safe[stmt] = safe and self.found.safe.get(stmt, True)

    def join(self, stmt: ir.Stmt, before: State, ends: list[State]) -> State | None:
        if len(ends) < 2:
            return ends[0] if ends else None
        for var in ir.assigned([stmt]):
            lows, highs = zip(*(end.of(self.read(var, end)) for end in ends), strict=True)
            before.variables[var] = Value((min(lows), max(highs)))
        return before

    def loop(self, loop: ir.Loop, before: State) -> State | None:
        carried = [var for var in ir.assigned(loop.body) if not var.type.is_float]
        outer_exits, settled = self.exits, False
        while not settled:
            head, self.exits, settled = before.copy(), [], True
            assumed: dict[ir.Var, Interval] = {}
            for var in carried:
                start, limit = before.of(self.read(var, before)), whole(var.type)
                low, high = (limit[e] if (loop, var, e) in self.moved else start[e] for e in (0, 1))
                assumed[var] = low, high
                head.variables[var] = Value((low, high))
            if end := self.body(loop.body, head):
                for var in carried:
                    reached = union(assumed[var], end.of(self.read(var, end)))
                    for e in (0, 1):
                        if reached[e] != assumed[var][e]:
                            self.moved.add((loop, var, e))
                            settled = False
        exits, self.exits = self.exits, outer_exits
        return self.join(loop, before, exits)

    def read(self, var: ir.Var, state: State) -> Value:
        if var.type.is_float:
            return _FLOAT
        return state.variables.get(var) or self.shared(0, (0, 0))

    def shared(
        self,
        key: object,
        widest: Interval,
        source: ir.Expr | None = None,
        args: tuple[Value, ...] = (),
    ) -> Value:
        if key not in self.values:
            self.values[key] = Value(widest, source, args)
        return self.values[key]

    def evaluate(self, expr: ir.Expr, state: State) -> Value:
        if isinstance(expr, ir.Op):
            args = tuple([self.evaluate(arg, state) for arg in expr.args])
            if expr.type.is_float:
                return _FLOAT
            value = self.operation(expr, args, state)
            bounds = state.of(value)
            self.found.bounds[expr] = union(bounds, self.found.bounds.get(expr, bounds))
            return value
        if expr.type.is_float or isinstance(expr, ir.Buffer):
            return _FLOAT
        if isinstance(expr, ir.Var):
            return self.read(expr, state)
        if isinstance(expr, ir.Const):
            return self.shared(int(expr.value), (int(expr.value), int(expr.value)))
        if isinstance(expr, ir.Special):
            return self.shared((expr.name, expr.axis), self.coordinate(expr), expr)
        bounds = whole(expr.type)
        if expr.field in ("shape", "size") and not self.kernel.wide:
            bounds = 0, ir.WIDE - 1
        elif expr.field in ("shape", "size") and expr.type is ir.I64:
            bounds = 0, ir.I64.max
        return self.shared((expr.arg, expr.field, expr.axis, expr.type), bounds, expr)

    def coordinate(self, special: ir.Special) -> Interval:
        blocks = ir.I32.max if self.kernel.wide else (ir.WIDE - 1) // self.kernel.threads
        return {
            "thread_idx": (0, self.kernel.block[special.axis] - 1),
            "block_idx": (0, blocks - 1),
            "grid_dim": (1, blocks),
            "lane": (0, ir.WARP_SIZE - 1),
            "shared_bytes": (0, ir.I32.max),
        }[special.name]

    def operation(self, expr: ir.Op, args: tuple[Value, ...], state: State) -> Value:
        name, limits = expr.op, whole(expr.type)
        if any(arg.type.is_float for arg in expr.args):
            return Value(limits)
        given = [state.of(arg) for arg in args]
        if name in ("cast", "bitcast"):
            if contains(limits, given[0]):
                return args[0]
            result = None
        elif name == "select":
            if given[0][0] == given[0][1]:
                return args[2 - given[0][0]]
            result = union(given[1], given[2])
        elif args in state.less and (name == "lt" or (name == "in_range" and given[0][0] >= 0)):
            result = 1, 1
        else:
            result = unwrapped(name, expr.type, given)
        value = self.shared((name, expr.type, expr.args[0].type, args), limits, expr, args)
        fits = result is not None and contains(limits, result)
        self.found.exact[expr] = fits and self.found.exact.get(expr, True)
        if result and fits:
            state.narrow(value, *result)
            if name == "rem" and given[0][0] >= 0:
                state.less[value, args[1]] = None
        return value
