"""Walking and rewriting the IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import assert_never

from treadle.compiler.ir import nodes as n
from treadle.compiler.ir.ops import make

_Assigning = n.Assign | n.Load | n.Atomic | n.Warp | n.Barrier
_Addressing = n.Load | n.Store | n.Atomic | n.Prefetch
_Control = n.Check | n.If | n.Loop | n.Scope | n.Break | n.Return | n.GridSync | n.Fence | n.Print
_NotAssigning = n.Store | n.Prefetch | _Control
_NotAddressing = n.Assign | n.Warp | n.Barrier | _Control


def bodies(stmt: n.Stmt) -> tuple[n.Body, ...]:
    if isinstance(stmt, n.Simple):
        return ()
    match stmt:
        case n.If():
            return stmt.then, stmt.otherwise
        case n.Loop() | n.Scope():
            return (stmt.body,)
    assert_never(stmt)


def walk(body: Iterable[n.Stmt]) -> Iterator[n.Stmt]:
    """Every statement, parents first, in source order."""
    pending = list(body)[::-1]
    while pending:
        stmt = pending.pop()
        yield stmt
        for inner in bodies(stmt)[::-1]:
            pending += inner[::-1]


def holds(body: Iterable[n.Stmt], *kinds: type) -> bool:
    """Whether there is a statement of one of these classes, at any depth."""
    return any(isinstance(stmt, kinds) for stmt in walk(body))


def target(stmt: n.Stmt) -> n.Var | None:
    """The variable that the statement itself assigns."""
    if isinstance(stmt, _Assigning):
        return stmt.var
    if isinstance(stmt, _NotAssigning):
        return None
    assert_never(stmt)


def address_of(stmt: n.Stmt) -> n.Address | None:
    if isinstance(stmt, _Addressing):
        return stmt.address
    if isinstance(stmt, _NotAddressing):
        return None
    assert_never(stmt)


def is_volatile(stmt: n.Stmt) -> bool:
    return isinstance(stmt, n.Load | n.Store) and stmt.volatile


def operands(stmt: n.Stmt) -> tuple[n.Expr, ...]:
    """The expressions that the statement itself reads."""
    match stmt:
        case n.Assign():
            return (stmt.value,)
        case n.Load() | n.Prefetch():
            return stmt.address[:2]
        case n.Store():
            return *stmt.address[:2], stmt.value
        case n.Atomic():
            return *stmt.address[:2], stmt.value, *([stmt.expected] if stmt.expected else [])
        case n.If():
            return (stmt.cond,)
        case n.Check():
            return stmt.cond, *stmt.values
        case n.Print():
            return stmt.values
        case n.Warp():
            return stmt.args
        case n.Barrier():
            return (stmt.vote,) if stmt.vote else ()
        case n.Loop() | n.Scope() | n.Break() | n.Return() | n.GridSync() | n.Fence():
            return ()
    assert_never(stmt)


def subexpressions(*roots: n.Expr) -> Iterator[n.Expr]:
    pending = list(roots[::-1])
    while pending:
        expr = pending.pop()
        yield expr
        if isinstance(expr, n.Op):
            pending += expr.args[::-1]


def expressions(body: Iterable[n.Stmt]) -> Iterator[n.Expr]:
    """Every expression that is read in `body`, nested ones too."""
    for stmt in walk(body):
        yield from subexpressions(*operands(stmt))


def reads(stmt: n.Stmt) -> list[n.Var]:
    """The variables that the statement itself reads."""
    return [e for e in subexpressions(*operands(stmt)) if isinstance(e, n.Var)]


def assigned(body: Iterable[n.Stmt]) -> dict[n.Var, int]:
    """How many statements assign each variable, in order of first assignment."""
    counts: dict[n.Var, int] = {}
    for stmt in walk(body):
        if var := target(stmt):
            counts[var] = counts.get(var, 0) + 1
    return counts


def variables(body: n.Body) -> list[n.Var]:
    """Every variable, in an order that is the same in every process."""
    read = (e for e in expressions(body) if isinstance(e, n.Var))
    return list(dict.fromkeys((*assigned(body), *read)))


def buffers(body: n.Body) -> list[n.Buffer]:
    """Every buffer, in order of first use."""
    return list(dict.fromkeys(e for e in expressions(body) if isinstance(e, n.Buffer)))


def written_buffers(body: n.Body) -> set[n.Buffer]:
    return {s.address.buffer for s in walk(body) if isinstance(s, n.Store | n.Atomic)}


def read_buffers(body: n.Body) -> set[n.Buffer]:
    return {s.address.buffer for s in walk(body) if isinstance(s, n.Load | n.Atomic)}


def map_expr(expr: n.Expr, change: Callable[[n.Expr], n.Expr]) -> n.Expr:
    """Apply `change` from the leaves up, folding what becomes constant."""
    if isinstance(expr, n.Op):
        args = tuple([map_expr(arg, change) for arg in expr.args])
        if args != expr.args:
            expr = make(expr.op, expr.type, args, expr.hazard)
    return change(expr)


def map_operands(stmt: n.Stmt, change: Callable[[n.Expr], n.Expr]) -> n.Stmt:
    """The statement with `change` applied to each of its own operands, whole."""

    def moved(address: n.Address) -> n.Address:
        return n.Address(change(address.base), change(address.index), *address[2:])

    pos = stmt.pos
    match stmt:
        case n.Assign():
            return n.Assign(stmt.var, change(stmt.value), pos=pos)
        case n.Load():
            return n.Load(stmt.var, moved(stmt.address), stmt.volatile, pos=pos)
        case n.Prefetch():
            return n.Prefetch(moved(stmt.address), pos=pos)
        case n.Store():
            return n.Store(moved(stmt.address), change(stmt.value), stmt.volatile, pos=pos)
        case n.Atomic():
            address, value = moved(stmt.address), change(stmt.value)
            expected = stmt.expected and change(stmt.expected)
            return n.Atomic(stmt.var, stmt.op, address, value, expected, pos=pos)
        case n.If():
            return n.If(change(stmt.cond), stmt.then, stmt.otherwise, pos=pos)
        case n.Check():
            return n.Check(change(stmt.cond), stmt.message, (*map(change, stmt.values),), pos=pos)
        case n.Print():
            return n.Print(stmt.message, tuple(map(change, stmt.values)), pos=pos)
        case n.Warp():
            args = tuple(map(change, stmt.args))
            return n.Warp(stmt.var, stmt.op, args, stmt.view, stmt.text, pos=pos)
        case n.Barrier():
            return n.Barrier(stmt.var, change(stmt.vote), pos=pos) if stmt.vote else stmt
        case n.Loop() | n.Scope() | n.Break() | n.Return() | n.GridSync() | n.Fence():
            return stmt
    assert_never(stmt)


def map_bodies(stmt: n.Stmt, change: Callable[[n.Body], n.Body]) -> n.Stmt:
    if isinstance(stmt, n.Simple):
        return stmt
    match stmt:
        case n.If():
            return n.If(stmt.cond, change(stmt.then), change(stmt.otherwise), pos=stmt.pos)
        case n.Loop() | n.Scope():
            return type(stmt)(stmt.label, change(stmt.body), pos=stmt.pos)
    assert_never(stmt)


def rewrite(body: n.Body, change: Callable[[n.Stmt], Iterable[n.Stmt]]) -> n.Body:
    """Replace each statement with `change` of it, children first."""
    return tuple(
        new for stmt in body for new in change(map_bodies(stmt, lambda b: rewrite(b, change)))
    )


def substitute(body: n.Body, change: Callable[[n.Expr], n.Expr]) -> n.Body:
    """Apply `change` to every expression that is read, from the leaves up."""
    return rewrite(body, lambda stmt: [map_operands(stmt, lambda e: map_expr(e, change))])
