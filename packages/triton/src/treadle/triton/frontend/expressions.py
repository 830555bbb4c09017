"""Evaluates expressions. Constants are Python's own values, and follow its rules."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from types import ModuleType
from typing import Any, NamedTuple

from treadle.compiler import ir
from treadle.compiler.frontend.guards import MISSING, Guards
from treadle.core import CompileError
from treadle.triton import language as tl
from treadle.triton import tiles
from treadle.triton.definitions import Definition
from treadle.triton.frontend.joins import Join, MismatchError
from treadle.triton.language import arithmetic, shapes
from treadle.triton.language.values import known, tensor, unwrapped
from treadle.triton.trace import Trace

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda x, items: x in items,
    ast.NotIn: lambda x, items: x not in items,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda x: arithmetic.logical_not(x) if isinstance(x, tensor) else not x,
}


def _either(python: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **named: Any) -> Any:
        if not any(isinstance(arg, tensor) for arg in args):
            named.pop("propagate_nan", None)
            return python(*args, **named)
        return reduce(partial(ours, **named), args) if len(args) > 1 else ours(*args)

    return call


_BUILTINS: dict[str, Any] = {
    **vars(builtins),
    "range": tl.range,
    "print": tl.device_print,
    "min": _either(min, tl.minimum),
    "max": _either(max, tl.maximum),
    "abs": _either(abs, tl.abs),
}


class Undefined(NamedTuple):
    """In place of a variable's value: why it has none."""

    reason: str


class Expressions:
    """One call of a function."""

    def __init__(self, function: Definition, trace: Trace, guards: Guards) -> None:
        self.function, self.trace, self.b, self.guards = function, trace, trace.b, guards
        self.names: dict[str, Any] = {}

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Puts statements and errors on the node's line."""
        outer = self.b.pos
        if not self.function._is_library:
            self.b.pos = ir.Position(self.function._file, node.lineno, node.col_offset)
        try:
            yield
        except Exception as error:
            if isinstance(error, CompileError) and error.file:
                raise
            assert self.b.pos
            file, line, column = self.b.pos
            kind = type(error) if isinstance(error, CompileError) else CompileError
            raise kind(str(error) or repr(error), file, line, column + 1) from error
        finally:
            self.b.pos = outer

    def value(self, node: ast.expr) -> Any:
        with self.at(node):
            return unwrapped(self._evaluate(node))

    def condition(self, node: ast.expr) -> bool | ir.Expr:
        """A bool if it is known."""
        value = known(self.value(node))
        if not isinstance(value, tensor):
            return bool(value)
        if value.numel > 1:
            raise TypeError(f"the truth of {value} is ambiguous. Use tl.where, or reduce it first.")
        return tiles.value_of(tl.cast(shapes.item(value), tl.int1).tile)

    def branch(
        self, condition: ir.Expr, bodies: Sequence[list[ir.Stmt]], joins: Sequence[tuple[Join, Any]]
    ) -> None:
        """Ends each of two bodies by giving the joins their values from it."""
        for number, body in enumerate(bodies):
            with self.b.collect() as end:
                for join, values in joins:
                    join.assign(values[number])
            body += end
        self.b.emit(ir.If(condition, tuple(bodies[0]), tuple(bodies[1]), pos=self.b.pos))

    def _evaluate(self, node: ast.expr) -> Any:
        value = self.value
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._named(node.id)
            case ast.Attribute():
                return self._attribute(value(node.value), node.attr)
            case ast.Tuple() | ast.List():
                return self._items(node.elts)
            case ast.Slice():
                parts = node.lower, node.upper, node.step
                return slice(*(part and known(value(part)) for part in parts))
            case ast.Subscript():
                return self._guarded(value(node.value)[known(value(node.slice))], "an item")
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](value(node.operand))
            case ast.BinOp() if type(node.op) in OPERATORS:
                return OPERATORS[type(node.op)](value(node.left), value(node.right))
            case ast.Compare():
                sides = [value(each) for each in (node.left, *node.comparators)]
                tests = (OPERATORS[type(o)](*sides[n : n + 2]) for n, o in enumerate(node.ops))
                return _logical(True, tests)
            case ast.BoolOp():
                return _logical(isinstance(node.op, ast.And), map(value, node.values))
            case ast.IfExp():
                return self._choice(node)
            case ast.Call():
                return self._call(node)
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), items, tests)]):
                outer, results = self.names, []
                for each in value(items):
                    self.names = outer | {name: each}
                    results += [value(item)] if all(known(value(test)) for test in tests) else []
                self.names = outer
                return results
            case ast.JoinedStr():
                return "".join(map(value, node.values))
            case ast.FormattedValue():
                shown = value(node.value)
                shown = repr(shown) if node.conversion == ord("r") else shown
                return format(shown, value(node.format_spec) if node.format_spec else "")
        raise TypeError(f"`{ast.unparse(node)}` is not part of Triton's language.")

    def _items(self, nodes: list[ast.expr]) -> tuple[Any, ...]:
        groups = (
            self.value(n.value) if isinstance(n, ast.Starred) else [self.value(n)] for n in nodes
        )
        return tuple(item for group in groups for item in group)

    def _named(self, name: str) -> Any:
        fn = self.function.fn
        if name in self.names:
            found = self.names[name]
        elif name in fn.__code__.co_freevars and fn.__closure__:
            found = self.guards.cell(fn.__closure__[fn.__code__.co_freevars.index(name)], name)
        else:
            found = self.guards.item(fn.__globals__, name, name)
            found = _BUILTINS.get(name, MISSING) if found is MISSING else found
        if found is MISSING or isinstance(found, Undefined):
            raise NameError(f"{name} is not defined{'' if found is MISSING else found.reason}")
        return self._guarded(found, name)

    def _guarded(self, found: Any, name: str) -> Any:
        """Lists are about to be copied whole. A dict's values are guarded as they are read."""
        if isinstance(found, list | dict):
            self.guards.contents(found, name)
        for item in found if isinstance(found, list | tuple) else ():
            self._guarded(item, name)
        return found

    def _attribute(self, owner: Any, name: str) -> Any:
        if name == "value" and not hasattr(owner, name) and not isinstance(owner, tensor):
            return owner  # it was a constexpr
        if _is_ours(owner):
            if isinstance(owner, ModuleType) and not hasattr(owner, name):
                module = owner.__name__.removeprefix("treadle.")
                raise AttributeError(f"Treadle has no {module}.{name}.")
        elif isinstance(owner, ModuleType | type) or name in getattr(owner, "__dict__", ()):
            self.guards.attribute(owner, name, name)
        return self._guarded(getattr(owner, name), name)

    def _choice(self, node: ast.IfExp) -> Any:
        if isinstance(condition := self.condition(node.test), bool):
            return self.value(node.body if condition else node.orelse)
        bodies, values = [], []
        for side in (node.body, node.orelse):
            with self.b.collect() as body:
                values.append(self.value(side))
            bodies.append(body)
        try:
            join = Join(values)
        except MismatchError as error:
            raise error.about("this") from None
        self.branch(condition, bodies, [(join, values)])
        return join.value

    def _call(self, node: ast.Call) -> Any:
        function, args, named = self.value(node.func), self._items(node.args), dict[str, Any]()
        for each in node.keywords:
            named |= {each.arg: self.value(each.value)} if each.arg else self.value(each.value)
        if function in (int, float, bool):
            args = tuple(map(known, args))
        if function is isinstance and args[1:] == (tl.constexpr,):
            return not isinstance(args[0], tensor)
        is_plain = getattr(function, "__code__", None) and not _is_ours(function)
        if is_plain and any(isinstance(arg, tensor) for arg in (*args, *named.values())):
            raise TypeError(f"{function.__name__} is given a tensor, so it needs @triton.jit.")
        return function(*args, **named)


def _is_ours(value: Any) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(home).startswith("treadle.")


def _logical(is_and: bool, values: Iterator[Any]) -> Any:
    """Only a constant can end it early. Tensors are joined element by element."""
    tensors, value = [], None
    for value in values:
        if isinstance(value, tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    join = arithmetic.logical_and if is_and else arithmetic.logical_or
    return reduce(join, tensors) if tensors else value
