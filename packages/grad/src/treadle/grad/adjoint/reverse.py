"""Writes a kernel's backward kernel, in which each thread runs forwards again, and then backwards.

Far more is written than is needed, such as a stack for each variable of a loop. `prune` then drops
what no gradient depends on.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.common.simplify import simplify
from treadle.grad.adjoint.activity import refusal
from treadle.grad.adjoint.liveness import prune
from treadle.grad.adjoint.normal_form import (
    SLOPE,
    counters,
    entering,
    exit_test,
    is_collective,
)
from treadle.grad.adjoint.rules import contribution, gradient_type, unless_unused
from treadle.grad.adjoint.shadows import Memory, Request
from treadle.grad.adjoint.stencils import extra_blocks, gathering

_UNORDERED = "an atomic's result depends on the order of the threads, which cannot be repeated"
_NOTHING = -0.0  # adding this changes no number, so compilers drop the addition


class Backward(NamedTuple):
    kernel: ir.Kernel
    extra_blocks: tuple[int, ...] = (0, 0, 0)  # beyond the forward launch's grid


def backward_kernels(kernel: ir.Kernel, request: Request) -> list[Backward]:
    """`kernel` is in normal form. In turn, these make the shadows after a launch those before."""
    writer = _Writer(kernel, request)
    level = _Level.at_once(_Names(request.shared_bytes))
    reverse = writer.body(kernel.body, level)
    cleared = tuple(writer.cleared(var) for var in writer.gradients)
    memory = writer.memory

    def place_of(buffer: ir.Buffer) -> object:
        if buffer.space == "global" and buffer.number >= request.arguments:
            return None
        return memory.group(buffer)

    body = prune((*level.replay.body(), *cleared, *reverse, *writer.ending.body()), place_of)
    for expr in ir.expressions(body):
        if isinstance(expr, ir.Var) and expr in writer.unknowable:
            raise refusal(writer.unknowable[expr], kernel, _UNORDERED)

    def finished(body: ir.Body, suffix: str = "backward") -> ir.Kernel:
        used = dict.fromkeys(ir.buffers(body))
        return replace(
            kernel,
            name=f"{kernel.name}_{suffix}",
            buffers=tuple(buffer for buffer in used if buffer.space == "global"),
            body=memory.clearing(used) + body,
            messages=tuple(writer.b.messages),
        )

    shifts = memory.stencil_updates
    if not memory.may_gather(body) or not (
        gather := gathering(finished(body), shifts, lambda part: prune(part, place_of))
    ):
        return [Backward(simplify(finished(body)))]
    extra = tuple(extra_blocks([*shifts.values()], kernel.block))
    rest = prune(ir.rewrite(body, lambda s: () if ir.target(s) in shifts else (s,)), place_of)
    first = Backward(simplify(finished(gather, "backward_gather")), extra)
    return [first, Backward(simplify(finished(rest)))] if rest else [first]


class _Names(dict[ir.Var, ir.Expr]):
    """One copy of the kernel's variables."""

    def __init__(self, shared_bytes: int) -> None:
        self.shared_bytes = shared_bytes

    def __missing__(self, var: ir.Var) -> ir.Expr:
        return self.setdefault(var, ir.Var(var.name, var.type))

    def var(self, var: ir.Var) -> ir.Var:
        own = self[var]
        assert isinstance(own, ir.Var)
        return own

    def __call__(self, expr: ir.Expr) -> ir.Expr:
        return ir.map_expr(expr, self._leaf)

    def _leaf(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Special) and expr.name == "shared_bytes":
            return ir.const(ir.I32, self.shared_bytes)
        return self[expr] if isinstance(expr, ir.Var) else expr

    def statement(self, stmt: ir.Stmt) -> ir.Stmt:
        moved = ir.map_operands(stmt, self)
        if isinstance(moved, ir.Warp) and moved.op == "native" and moved.var:
            return ir.Assign(self.var(moved.var), moved.args[0], pos=stmt.pos)
        var = ir.target(stmt)
        return replace(moved, var=self.var(var)) if var else moved  # type: ignore[arg-type]


class _Level:
    """The code of the kernel's body, or of a loop's, that comes before its reverse.

    `forward` runs in the forward sweep. `replay` runs just before the reverse, and works out again
    all that it can. The rest it gets from `frame`, which a loop pushes at the end of each trip.
    """

    def __init__(
        self,
        forward: ir.Builder,
        first: _Names,
        replay: ir.Builder,
        again: _Names,
        loop: ir.Loop | None,
    ) -> None:
        self.forward, self.first, self.replay, self.again, self.loop = (
            forward,
            first,
            replay,
            again,
            loop,
        )
        self.frame: list[tuple[ir.Var, ir.Var]] = []

    @classmethod
    def at_once(cls, names: _Names) -> _Level:
        """For code whose reverse follows it directly, so that one run serves for both."""
        builder = ir.Builder()
        return cls(builder, names, builder, names, None)

    def keep(self, value: ir.Expr) -> ir.Expr:
        """A value of the forward sweep, for the replay and the reverse."""
        kept = self.forward.var(value, "kept")
        if self.loop is None:
            return kept
        self.frame.append((kept, ir.Var("popped", kept.type)))
        return self.frame[-1][1]

    def hand_over(self, var: ir.Var) -> None:
        if self.loop:
            self.replay.assign(self.again.var(var), self.keep(self.first[var]))


class _Writer:
    def __init__(self, kernel: ir.Kernel, request: Request) -> None:
        self.kernel, self.request = kernel, request
        self.memory = Memory(kernel, request)
        self.varies = self.memory.activity.varies
        self.b = ir.Builder()  # for the reverse
        self.ending = ir.Builder()
        self.gradients: dict[ir.Var, ir.Var] = {}
        self.unknowable: dict[ir.Var, ir.Stmt] = {}
        self.reads = Counter(var for stmt in ir.walk(kernel.body) for var in ir.reads(stmt))
        self.most_trips = dict(request.accesses.trips)
        self.stacked_trips: int | None = 1  # a bound for the loops around, whose frames pile up

    def gradient(self, var: ir.Var) -> ir.Var:
        return self.gradients.setdefault(var, ir.Var(f"d_{var.name}", gradient_type(var.type)))

    def cleared(self, var: ir.Var) -> ir.Stmt:
        return ir.Assign(self.gradient(var), ir.const(gradient_type(var.type), _NOTHING))

    def taken(self, var: ir.Var) -> ir.Expr:
        """The gradient of the value that is being assigned. The one before it has none yet."""
        gradient = self.b.let(self.gradient(var), "d")
        self.b.emit(self.cleared(var))
        return gradient

    def body(self, body: ir.Body, level: _Level) -> ir.Body:
        """Writes the level's code, and gives the reverse."""
        parts = []
        for stmt in body:
            self.b.pos = level.forward.pos = level.replay.pos = stmt.pos
            with self.b.collect() as reverse:
                self.statement(stmt, level)
            parts.append(reverse)
        return tuple(stmt for part in reversed(parts) for stmt in part)

    def statement(self, stmt: ir.Stmt, level: _Level) -> None:
        match stmt:
            case ir.If():
                self.branch(stmt, level)
            case ir.Loop():
                self.loop(stmt, level)
            case ir.Assign():
                self.assign(stmt, level)
            case ir.Load():
                self.load(stmt, level)
            case ir.Store() | ir.Atomic():
                self.store(stmt, level)
            case ir.Warp() if stmt.var:
                self.across_lanes(stmt, stmt.var, level)
            case ir.Warp() | ir.Barrier():
                level.forward.emit(level.first.statement(stmt))
                if stmt.var:
                    level.hand_over(stmt.var)
                self.b.emit(ir.Barrier(pos=stmt.pos) if isinstance(stmt, ir.Barrier) else stmt)

    def noted(
        self, expr: ir.Expr, level: _Level, notes: dict[ir.Expr, tuple[ir.Op, ir.Expr]]
    ) -> ir.Expr:
        """Replays an expression. `notes` gets each varying operation, and its result."""
        if not (isinstance(expr, ir.Op) and self.varies(expr)):
            return level.replay.let(level.again(expr))
        operation = ir.Op(
            expr.op, expr.type, tuple(self.noted(arg, level, notes) for arg in expr.args)
        )
        notes[expr] = operation, level.replay.var(operation)
        return notes[expr][1]

    def propagate(
        self, expr: ir.Expr, gradient: ir.Expr, notes: dict[ir.Expr, tuple[ir.Op, ir.Expr]]
    ) -> None:
        if not self.varies(expr):
            return
        if isinstance(expr, ir.Var):
            self.b.assign(self.gradient(expr), ir.op("add", self.gradient(expr), gradient))
            return
        assert isinstance(expr, ir.Op)
        gradient = self.b.let(gradient, "d")
        for at, arg in enumerate(expr.args):
            if arg.type.is_float and self.varies(arg):
                self.propagate(arg, contribution(self.b, *notes[expr], at, gradient), notes)

    def assign(self, stmt: ir.Assign, level: _Level) -> None:
        notes: dict[ir.Expr, tuple[ir.Op, ir.Expr]] = {}
        if level.loop:
            level.forward.emit(level.first.statement(stmt))
        value = (
            self.noted(stmt.value, level, notes)
            if self.varies(stmt.value)
            else level.again(stmt.value)
        )
        level.replay.assign(level.again.var(stmt.var), value)
        if self.varies(stmt.var):
            self.propagate(stmt.value, self.taken(stmt.var), notes)

    def address(self, address: ir.Address, level: _Level) -> ir.Address:
        return address._replace(index=level.replay.let(level.again(address.index), "index"))

    def load(self, stmt: ir.Load, level: _Level) -> None:
        address = self.address(stmt.address, level)
        level.forward.emit(level.first.statement(stmt))
        if level.loop and self.memory.can_load_again(stmt, level.loop):
            level.replay.emit(level.again.statement(stmt))
        else:
            level.hand_over(stmt.var)
        if self.varies(stmt.var):
            gradient = self.taken(stmt.var)
            if not self.memory.activity.has_shadow(address.buffer):
                return
            if self.memory.may_wait(stmt):
                self.add_at_the_end(stmt, address, gradient)
            else:
                self.memory.add(self.b, stmt, address, gradient)

    def add_at_the_end(self, stmt: ir.Load, address: ir.Address, gradient: ir.Expr) -> None:
        total, index = ir.Var("total", gradient.type), ir.Var("index", address.index.type)
        self.b.assign(total, ir.op("add", total, gradient))
        self.b.assign(index, address.index)
        with self.ending.if_(ir.op("ne", total, 0)):  # or the load may never have been reached
            self.memory.add(self.ending, stmt, address._replace(index=index), total)

    def store(self, stmt: ir.Store | ir.Atomic, level: _Level) -> None:
        memory, address, type = self.memory, self.address(stmt.address, level), stmt.value.type
        notes: dict[ir.Expr, tuple[ir.Op, ir.Expr]] = {}
        self.noted(stmt.value, level, notes)
        if stmt in memory.repeated and memory.group(address.buffer) in memory.undone:
            place = stmt.address._replace(index=level.first(stmt.address.index))
            self.b.store(address, level.keep(level.forward.load(type, place)))
        level.forward.emit(*self.plain((stmt,), level.first))
        if isinstance(stmt, ir.Atomic):
            level.hand_over(stmt.var)
            if self.varies(stmt.var) and self.reads[stmt.var]:
                raise refusal(stmt, self.kernel, _UNORDERED)
        if type.is_float and memory.activity.has_shadow(address.buffer):
            self.propagate(stmt.value, memory.take(self.b, stmt, address), notes)

    def unknown(self, stmt: ir.Stmt, type: ir.Type) -> ir.Var:
        var = ir.Var("unknown", type)
        self.unknowable[var] = stmt
        return var

    def plain(self, body: ir.Body, names: _Names) -> ir.Body:
        """The forward code alone. Its checks have passed once, and it has printed."""

        def once_more(stmt: ir.Stmt) -> ir.Body:
            if isinstance(stmt, ir.Check | ir.Print | ir.Prefetch):
                return ()
            own: ir.Body = (names.statement(stmt),)
            if isinstance(stmt, ir.Store | ir.Atomic) and stmt not in self.memory.repeated:
                own = ()
            if isinstance(stmt, ir.Atomic):
                return *own, ir.Assign(names.var(stmt.var), self.unknown(stmt, stmt.var.type))
            return own

        return ir.rewrite(body, once_more)

    def across_lanes(self, stmt: ir.Warp, var: ir.Var, level: _Level) -> None:
        b, notes = self.b, dict[ir.Expr, tuple[ir.Op, ir.Expr]]()
        if level.loop:
            level.forward.emit(level.first.statement(stmt))
        args = [self.noted(arg, level, notes) for arg in stmt.args]
        level.replay.emit(level.again.statement(stmt))
        if not self.varies(var):
            return
        gradient = self.taken(var)
        if stmt.text == SLOPE:
            self.propagate(stmt.args[0], gradient, notes)
            gradient = b.let(ir.cast(gradient, args[2].type))
            self.propagate(
                stmt.args[1], unless_unused(gradient, ir.op("mul", gradient, args[2])), notes
            )
        elif stmt.op == "shuffle":
            self.propagate(stmt.args[0], self.memory.sent_back(b, args[1], gradient), notes)
        elif stmt.op != "native":
            total: ir.Expr = b.warp("sum", var.type, gradient)
            if stmt.op != "sum":  # the lanes that have the extreme share it
                is_own = b.let(ir.op("eq", args[0], level.replay.let(level.again[var])))
                sharing = ir.cast(ir.op("popcount", b.warp("ballot", ir.U32, is_own)), var.type)
                total = ir.select(is_own, ir.op("div", total, sharing), ir.const(var.type, 0))
            self.propagate(stmt.args[0], total, notes)

    def branch(self, stmt: ir.If, level: _Level) -> None:
        cond, first = level.replay.let(level.again(stmt.cond), "taken"), level.first(stmt.cond)
        forward, replay, reverse = [], [], []
        for body in (stmt.then, stmt.otherwise):
            with level.forward.collect() as ran, level.replay.collect() as replayed:
                reverse.append(self.body(body, level))
            forward.append(tuple(ran))
            replay.append(tuple(replayed))
        if level.loop:
            level.forward.emit(ir.If(first, forward[0], forward[1], pos=stmt.pos))
        level.replay.emit(ir.If(cond, replay[0], replay[1], pos=stmt.pos))
        self.b.emit(ir.If(cond, reverse[0], reverse[1], pos=stmt.pos))

    def loop(self, loop: ir.Loop, level: _Level) -> None:
        assigned, exposed = ir.assigned(loop.body), entering(loop.body)
        inside = Counter(var for stmt in ir.walk(loop.body) for var in ir.reads(stmt))
        read_after = {var for var in assigned if self.reads[var] > inside[var]}
        names = _Names(self.request.shared_bytes)
        starts = {var: level.replay.let(level.again[var], var.name) for var in exposed}
        names.update({var: start for var, start in starts.items() if var not in assigned})
        # These are zero by then in any case, but a compiler would carry them round the loop.
        passing = (
            v for v in assigned if v not in read_after and v not in starts and self.varies(v)
        )
        cleared = [self.cleared(var) for var in passing]
        carried = {var: start for var, start in starts.items() if var in assigned}
        if self.has_no_order(loop, read_after):
            self.in_forward_order(loop, level, names, carried, cleared)
        else:
            self.in_reverse_order(loop, level, names, carried, cleared)
        for var in assigned:
            if var in read_after or var in starts:
                level.hand_over(var)

    def has_no_order(self, loop: ir.Loop, read_after: set[ir.Var]) -> bool:
        """Whether each trip can be reversed as it is run, whatever the later ones do."""
        memory, statements = self.memory, list(ir.walk(loop.body))
        loads = memory.groups_of({stmt for stmt in statements if isinstance(stmt, ir.Load)})
        updates = memory.groups_of({stmt for stmt in statements if isinstance(stmt, ir.Atomic)})
        for stmt in statements:
            if isinstance(stmt, ir.Barrier) or stmt in memory.repeated:
                return False
            if isinstance(stmt, ir.Load) and not memory.can_load_again(stmt, loop):
                return False
            if isinstance(stmt, ir.Store) and memory.activity.has_shadow(
                buffer := stmt.address.buffer
            ):
                is_apart = memory.is_alone(buffer) and memory.group(buffer) not in loads | updates
                if buffer in self.request.accesses.repeated or not is_apart:
                    return False
        return memory.activity.only_accumulates(loop, read_after)

    def in_forward_order(
        self,
        loop: ir.Loop,
        outer: _Level,
        names: _Names,
        carried: dict[ir.Var, ir.Expr],
        cleared: list[ir.Stmt],
    ) -> None:
        outer.forward.emit(*self.plain((loop,), outer.first))
        for var, start in carried.items():
            self.b.assign(names.var(var), start)
        level, around, self.stacked_trips = _Level.at_once(names), self.stacked_trips, 1
        reverse = self.body(loop.body[1:], level)
        self.stacked_trips = around
        # The step comes last, where a backend looks for it.
        replay = level.replay.statements
        steps = [names.var(var) for var in counters(loop)]
        last = [replay.pop()] if replay and ir.target(replay[-1]) in steps else []
        head = names.statement(loop.body[0])
        self.b.emit(replace(loop, body=(head, *replay, *cleared, *reverse, *last)))

    def in_reverse_order(
        self,
        loop: ir.Loop,
        outer: _Level,
        names: _Names,
        carried: dict[ir.Var, ir.Expr],
        cleared: list[ir.Stmt],
    ) -> None:
        b, forward, steps = self.b, outer.forward, counters(loop)
        level = _Level(ir.Builder(loop.pos), outer.first, ir.Builder(loop.pos), names, loop)
        trip, top = ir.Var("trip", ir.I32), ir.Var("top", ir.I32)
        for var, start in carried.items():
            if var in steps:
                passed = ir.op("mul", ir.cast(trip, var.type), names(steps[var]))
                level.replay.assign(names.var(var), ir.op("add", start, passed))
            else:
                level.hand_over(var)
        around, own = self.stacked_trips, self.most_trips.get(loop)
        self.stacked_trips = bound = around and own and around * own
        reverse = self.body(loop.body[1:], level)
        self.stacked_trips, b.pos, level.forward.pos = around, loop.pos, loop.pos

        capacity = min(bound or self.request.max_trips, self.request.max_trips)
        stacks = [ir.Buffer("stack", "local", kept.type, capacity) for kept, _ in level.frame]
        places = [ir.Address(stack, top, stack.element.size) for stack in stacks]
        level.forward.messages = b.messages
        remedy = "Pass a larger max_trips to td.Tape"
        level.forward.check(
            ir.op("lt", top, capacity),
            "to be differentiated, this loop must remember each trip, and a thread makes over "
            f"{self.request.max_trips}. {'Use the CPU' if self.request.fits_no_more else remedy}, "
            "or split the launch",
        )
        for (kept, _), place in zip(level.frame, places, strict=True):
            level.forward.store(place, kept)
        level.forward.assign(top, ir.op("add", top, 1))
        count = forward.var(ir.const(ir.I32, 0), "trips")
        level.forward.assign(count, ir.op("add", count, 1))
        head = ir.If(outer.first(exit_test(loop)), (ir.Break(loop.label),))
        forward.emit(replace(loop, body=(head, *level.forward.body())))

        made = outer.keep(count)
        # Lanes must meet in the same trips as before, so those that made fewer wait.
        meets = any(map(is_collective, ir.walk((*loop.body, *reverse))))
        b.assign(trip, b.warp("max", ir.I32, made) if meets else made)
        with b.loop() as label:
            b.break_unless(ir.op("gt", trip, 0), label)
            b.assign(trip, ir.op("sub", trip, 1))
            with b.if_(ir.op("lt", trip, made) if meets else ir.TRUE):
                b.assign(top, ir.op("sub", top, 1))
                b.emit(
                    *(
                        ir.Load(popped, p)
                        for (_, popped), p in zip(level.frame, places, strict=True)
                    )
                )
                b.emit(*level.replay.body(), *cleared, *reverse)
