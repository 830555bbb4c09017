"""Writes statements in order, for front ends and passes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from treadle.compiler.ir import nodes as n
from treadle.compiler.ir.fragments import FragmentType
from treadle.compiler.ir.ops import const, op
from treadle.compiler.ir.types import I32, Type


class Builder:
    """Appends to the innermost open body. New statements take the position `pos`."""

    def __init__(self, pos: n.Position | None = None) -> None:
        self.pos = pos
        self.statements: list[n.Stmt] = []
        self.messages: list[n.Message] = []
        self.emitted = 0

    def body(self) -> n.Body:
        return tuple(self.statements)

    def emit(self, *statements: n.Stmt) -> None:
        self.statements.extend(statements)
        self.emitted += len(statements)

    def splice(self, statements: Iterable[n.Stmt]) -> None:
        """Appends what `collect` gathered, which `emitted` has counted already."""
        self.statements.extend(statements)

    def assign(self, var: n.Var, value: n.Expr) -> None:
        self.emit(n.Assign(var, value, pos=self.pos))

    def var(self, value: n.Expr, name: str = "t") -> n.Var:
        """A new variable that starts as `value`."""
        var = n.Var(name, value.type)
        self.assign(var, value)
        return var

    def let(self, value: n.Expr, name: str = "t") -> n.Expr:
        """The present value of `value`: cheap to repeat, and safe from later assignments."""
        return self.var(value, name) if isinstance(value, n.Op | n.Var) else value

    def load(self, type: Type, address: n.Address, volatile: bool = False) -> n.Var:
        var = n.Var("loaded", type)
        self.emit(n.Load(var, address, volatile, pos=self.pos))
        return var

    def store(self, address: n.Address, value: n.Expr, volatile: bool = False) -> None:
        self.emit(n.Store(address, value, volatile, pos=self.pos))

    def atomic(
        self, name: n.AtomicOp, address: n.Address, value: n.Expr, expected: n.Expr | None = None
    ) -> n.Var:
        old = n.Var("old", value.type)
        self.emit(n.Atomic(old, name, address, value, expected, pos=self.pos))
        return old

    def warp(self, name: n.WarpOp, type: Type, *args: n.Expr) -> n.Var:
        result = n.Var(name, type)
        self.emit(n.Warp(result, name, args, pos=self.pos))
        return result

    def native(self, text: str, type: Type, *args: n.Expr) -> n.Var:
        result = n.Var("result", type)
        self.emit(n.Warp(result, "native", args, text=text, pos=self.pos))
        return result

    def unpack(self, accumulator: n.Expr) -> list[n.Var]:
        """This lane's elements of a fragment."""
        type = accumulator.type
        assert isinstance(type, FragmentType)
        numbers = (const(I32, number) for number in range(type.count))
        return [self.warp("unpack", type.element, accumulator, number) for number in numbers]

    def check(self, cond: n.Expr, template: str, values: Sequence[n.Expr] = ()) -> None:
        if not (isinstance(cond, n.Const) and cond.value):
            message = self._message(template, values, False)
            self.emit(n.Check(cond, message, tuple(values), pos=self.pos))

    def print(self, template: str, values: Sequence[n.Expr] = (), printf: bool = False) -> None:
        self.emit(n.Print(self._message(template, values, printf), tuple(values), pos=self.pos))

    def _message(self, template: str, values: Sequence[n.Expr], printf: bool) -> int:
        self.messages.append(n.Message(template, tuple(v.type for v in values), self.pos, printf))
        return len(self.messages) - 1

    def break_(self, label: n.Label) -> None:
        self.emit(n.Break(label, pos=self.pos))

    def break_unless(self, cond: n.Expr, label: n.Label) -> None:
        with self.if_(op("not", cond)):
            self.break_(label)

    @contextmanager
    def collect(self) -> Iterator[list[n.Stmt]]:
        """Gather statements in a list of their own, without emitting them."""
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    @contextmanager
    def if_(self, cond: n.Expr) -> Iterator[None]:
        pos = self.pos
        with self.collect() as body:
            yield
        self.emit(n.If(cond, tuple(body), pos=pos))

    @contextmanager
    def else_(self) -> Iterator[None]:
        """The other branch of the `if_` that has just closed."""
        last = self.statements.pop()
        assert isinstance(last, n.If) and not last.otherwise
        with self.collect() as body:
            yield
        self.emit(n.If(last.cond, last.then, tuple(body), pos=last.pos))

    @contextmanager
    def loop(self) -> Iterator[n.Label]:
        label, pos = n.Label(), self.pos
        with self.collect() as body:
            yield label
        self.emit(n.Loop(label, tuple(body), pos=pos))

    @contextmanager
    def scope(self) -> Iterator[n.Label]:
        label, pos = n.Label(), self.pos
        with self.collect() as body:
            yield label
        self.emit(n.Scope(label, tuple(body), pos=pos))

    @contextmanager
    def range(self, start: n.Expr | int, stop: n.Expr, step: n.Expr | int = 1) -> Iterator[n.Var]:
        """Count upwards. The caller sees to it that the counter cannot wrap."""
        counter = self.var(const(stop.type, start) if isinstance(start, int) else start, "i")
        with self.loop() as label:
            self.break_unless(op("lt", counter, stop), label)
            yield counter
            self.assign(counter, op("add", counter, step))


def thread_number(block: tuple[int, int, int]) -> n.Expr:
    """The thread's place in its block, x fastest."""
    number = const(I32, 0)
    for axis in (2, 1, 0):
        if block[axis] > 1:
            number = op("add", op("mul", number, block[axis]), n.Special("thread_idx", axis))
    return number
