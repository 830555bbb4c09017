"""Integers as sums of unknowns times constants, with the power of two that divides each unknown."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from treadle.compiler import ir

_MAX_ALIGNMENT = 1 << 16


class Unknown(NamedTuple):
    identity: Hashable
    alignment: int


class Affine(NamedTuple):
    """`constant` plus the terms, modulo the width of its type."""

    terms: frozenset[tuple[Unknown, int]]
    constant: int

    @property
    def alignment(self) -> int:
        """The power of two that divides the terms."""
        return math.gcd(
            _MAX_ALIGNMENT, *(unknown.alignment * times for unknown, times in self.terms)
        )

    @property
    def divisor(self) -> int:
        return math.gcd(self.alignment, self.constant)

    def split(self) -> tuple[Affine, int]:
        """A multiple of the alignment and what is left, whose sum cannot wrap."""
        left = self.constant % self.alignment
        return Affine(self.terms, self.constant - left), left

    def plus(self, other: Affine, times: int = 1) -> Affine:
        terms = dict(self.terms)
        for unknown, count in other.terms:
            terms[unknown] = terms.get(unknown, 0) + count * times
        kept = frozenset(term for term in terms.items() if term[1])
        return Affine(kept, self.constant + other.constant * times)


_ZERO = Affine(frozenset(), 0)


def _unknown(identity: Hashable, alignment: int) -> Affine:
    return Affine(frozenset([(Unknown(identity, math.gcd(alignment, _MAX_ALIGNMENT)), 1)]), 0)


class Forms:
    """What is known of each variable, for a caller that goes through a body in order."""

    def __init__(self, body: ir.Body) -> None:
        self.known: dict[ir.Var, Affine] = {}
        self._numbers: dict[Hashable, int] = {}  # keeps identities flat, and so quick to hash
        self._alignments = dict.fromkeys(ir.assigned(body), _MAX_ALIGNMENT)
        assigning = [(v, s) for s in ir.walk(body) if (v := ir.target(s)) and v.type.is_integer]
        before = None
        while before != self._alignments:
            before = dict(self._alignments)
            for var, stmt in assigning:
                alignment = self.of(stmt.value).divisor if isinstance(stmt, ir.Assign) else 1
                if alignment < self._alignments[var]:
                    self._alignments[var] = alignment
                    self.forget([var])
        self.known.clear()

    def forget(self, variables: Iterable[ir.Var]) -> None:
        for var in variables:
            self.known.pop(var, None)

    def step(self, stmt: ir.Stmt) -> None:
        """Passes a statement that has no bodies."""
        if isinstance(stmt, ir.Assign) and stmt.var.type.is_integer:
            self.known[stmt.var] = self.of(stmt.value)
        elif var := ir.target(stmt):
            self.forget([var])

    def of(self, expr: ir.Expr) -> Affine:
        if isinstance(expr, ir.Var):
            if expr not in self.known:
                alignment = self._alignments.get(expr, 1) if expr.type.is_integer else 1
                self.known[expr] = _unknown(object(), alignment)
            return self.known[expr]
        if isinstance(expr, ir.Const) and expr.type.is_integer:
            signed = ir.integer_type(expr.type.bits, True)
            return Affine(frozenset(), signed.wrap(int(expr.value)))
        if isinstance(expr, ir.Special):
            return _unknown((expr.name, expr.axis), 1)
        if not isinstance(expr, ir.Op):
            return _unknown(expr, 1)
        if all(each.type.is_integer and not each.type.is_narrow for each in (expr, *expr.args)):
            return self._arithmetic(expr)
        if expr.op == "select" and expr.type.is_integer:
            return _unknown(object(), math.gcd(*(self.of(arg).divisor for arg in expr.args[1:])))
        return _unknown(object(), 1)

    def _arithmetic(self, expr: ir.Op) -> Affine:
        name, source = expr.op, expr.args[0].type
        a, *rest = map(self.of, expr.args)
        b = rest[0] if rest else _ZERO
        if name in ("cast", "bitcast"):
            if expr.type.bits == source.bits:
                return a
            whole, left = a.split()
            return self._named(expr, (whole,), whole.divisor)._replace(constant=left)
        if name == "shl" and not b.terms and 0 <= b.constant < source.bits:
            name, b = "mul", Affine(frozenset(), 1 << b.constant)
        if name in ("add", "sub"):
            return a.plus(b, 1 if name == "add" else -1)
        if name == "mul" and not (a.terms and b.terms):
            return _ZERO.plus(a, b.constant) if a.terms else _ZERO.plus(b, a.constant)
        alignment = 1
        if name in ("mul", "and"):
            alignment = a.divisor * b.divisor if name == "mul" else max(a.divisor, b.divisor)
        elif name in ("min", "max", "rem", "or", "xor"):
            alignment = min(a.divisor, b.divisor)
        return self._named(expr, (a, *rest), alignment)

    def _named(self, expr: ir.Op, operands: tuple[Affine, ...], alignment: int) -> Affine:
        key = expr.op, expr.type, expr.args[0].type, operands
        return _unknown(self._numbers.setdefault(key, len(self._numbers)), alignment)
