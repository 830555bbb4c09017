"""Checks that a kernel keeps the IR's rules."""

from __future__ import annotations

from typing import assert_never

from treadle.compiler.ir import fragments
from treadle.compiler.ir import nodes as n
from treadle.compiler.ir.ops import InvalidIRError, check_op
from treadle.compiler.ir.traversal import address_of, bodies, operands, subexpressions
from treadle.compiler.ir.types import BOOL, I32, I64, REF, U32, Type


def verify(kernel: n.Kernel) -> None:
    """Raise InvalidIRError at the first statement that is ill typed or ill placed."""
    bound: set[n.Buffer | n.Param] = {*kernel.buffers, *kernel.params}

    def visit(body: n.Body, labels: tuple[n.Label, ...]) -> None:
        for stmt in body:
            try:
                _require(isinstance(stmt, n.Stmt), "the IR has no such statement")
                for expr in subexpressions(*operands(stmt)):
                    _check_expression(expr, bound)
                _check_statement(stmt, kernel, labels)
            except InvalidIRError as error:
                where = f" at {stmt.pos.file}:{stmt.pos.line}" if stmt.pos else ""
                raise InvalidIRError(
                    f"{kernel.name}: {type(stmt).__name__}{where}: {error}"
                ) from None
            opened = (stmt.label,) if isinstance(stmt, n.Loop | n.Scope) else ()
            for inner in bodies(stmt):
                visit(inner, labels + opened)

    visit(kernel.body, ())


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise InvalidIRError(rule)


def _check_expression(expr: n.Expr, bound: set[n.Buffer | n.Param]) -> None:
    if isinstance(expr, n.Op):
        check_op(expr.op, expr.type, expr.args)
    elif isinstance(expr, n.Const):
        if expr.type.is_integer:
            _require(expr.type.min <= expr.value <= expr.type.max, "a constant must fit its type")
        else:
            _require(not expr.type.is_narrow and expr.type is not REF, "no such constants exist")
    elif isinstance(expr, n.Param):
        is_listed = expr in bound or expr.arg is n.Hidden.UNBOUND
        _require(is_listed, f"the kernel must list the parameter {expr.name}")
        _require(expr.type.bits >= 32, "a parameter is 32 or 64 bits wide")
    elif isinstance(expr, n.Buffer):
        is_listed = expr in bound or expr.space != "global"
        _require(is_listed, f"the kernel must list the buffer {expr.name}")
    elif not isinstance(expr, n.Var | n.Special):
        assert_never(expr)


def _check_statement(stmt: n.Stmt, kernel: n.Kernel, labels: tuple[n.Label, ...]) -> None:
    if address := address_of(stmt):
        _require(address.base.type is REF, "an address starts from a ref")
        _require(address.index.type in (I32, I64), "an index is int32 or int64")
        _require(address.scale > 0, "a scale is positive")
        if isinstance(stmt, n.Store | n.Atomic) and isinstance(address.base, n.Buffer):
            _require(address.base.space != "constant", "constant memory is read-only")
    match stmt:
        case n.Assign():
            _require(stmt.var.type is stmt.value.type, f"{stmt.var.name} has another type")
        case n.Load():
            _require(stmt.var.type is not REF, "memory holds no refs")
        case n.Store():
            _require(stmt.value.type is not REF, "memory holds no refs")
        case n.Atomic():
            type = stmt.var.type
            _require(type is stmt.value.type and type not in (BOOL, REF), "bad atomic type")
            _require(type.is_integer or stmt.op not in ("and", "or", "xor"), "needs an integer")
            expected = stmt.expected.type if stmt.expected else None
            _require(expected is (type if stmt.op == "cas" else None), "only cas expects a value")
        case n.If() | n.Check():
            _require(stmt.cond.type is BOOL, "a condition is a bool")
        case n.Break():
            _require(stmt.label in labels, "a break names an enclosing loop or scope")
        case n.Barrier():
            types = (stmt.var and stmt.var.type, stmt.vote and stmt.vote.type)
            _require(types in ((None, None), (I32, BOOL)), "a vote counts bools in an int32")
        case n.Warp():
            args = [arg.type for arg in (stmt.args[:-1] if stmt.view else stmt.args)]
            _check_warp(stmt.op, stmt.var.type if stmt.var else None, args)
        case (
            n.Print() | n.Prefetch() | n.Loop() | n.Scope() | n.Return() | n.GridSync() | n.Fence()
        ):
            pass
        case _:
            assert_never(stmt)
    if isinstance(stmt, n.Check | n.Print):
        _require(0 <= stmt.message < len(kernel.messages), "the kernel must list the message")
        given = tuple(value.type for value in stmt.values)
        _require(given == kernel.messages[stmt.message].types, "values must match their message")
        _require(not any(t.is_narrow or t is REF for t in given), "widen a reported value")
        _require(isinstance(stmt, n.Print) or len(given) <= n.MAX_CHECK_VALUES, "too many values")


def _check_warp(op: str, result: Type | None, args: list[Type]) -> None:
    if op == "sync":
        valid = result is None and not args
    elif op == "native":
        valid = True  # only its target knows
    elif op == "ballot":
        valid = result is U32 and args == [BOOL]
    elif op in fragments.OPERATIONS:
        valid = fragments.is_well_typed(op, result, args)
    else:
        valid = result is not None and result.bits >= 32 and result.kind not in ("ref", "fragment")
        valid = valid and args == ([result, I32] if op == "shuffle" else [result])
    _require(valid, f"warp {op}{tuple(args)} -> {result} is not an operation")
