"""Makes one test of many bounds checks in a row, such as those of `x[i]`, `x[i + 1]` and so on.

Indices that differ by constants form a family, and all are in range if its two ends are. Only when
that test fails does a loop go through a table of the checks, in order, to find the fault. No check
moves past an effect or another kind of check, so the fault and all that was stored stay the same.
"""

from __future__ import annotations

import struct
from functools import reduce
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.common.simplify import remove_dead_code
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.checks import FIRST_VALUE

_MAX_OFFSET = 2**29


class _Term(NamedTuple):
    """A leaf as it was when the run began, plus a constant."""

    root: ir.Expr
    offset: int


class _Family(NamedTuple):
    root: ir.Expr
    extent: _Term
    values: tuple[_Term | None, ...]  # None is the index


def merge_checks(body: ir.Body) -> ir.Body:
    """For a prepared kernel's. It is the last pass, as the verifier knows no `FIRST_VALUE`."""
    few = sum(isinstance(stmt, ir.Check) for stmt in ir.walk(body)) <= budgets.MERGED_CHECKS
    return body if few else _merged(body)


def _merged(body: ir.Body) -> ir.Body:
    out: list[ir.Stmt] = []
    run = _Run()
    for stmt in body:
        if not run.takes(stmt):
            out += run.finished()
            if not (run := _Run()).takes(stmt):
                out.append(ir.map_bodies(stmt, _merged))
    return (*out, *run.finished())


class _Run:
    """Statements without effects, whose checks could all be made before the first of them."""

    def __init__(self) -> None:
        self.statements: list[ir.Stmt] = []
        self.checks: list[tuple[_Family, int, int]] = []  # with the offset and the message
        self.terms: dict[ir.Expr, _Term | None] = {}  # None: it depends on a load, or is no integer
        self.leaves: dict[object, ir.Expr] = {}  # one for each distinct computation
        self.b = ir.Builder()  # computes them

    def takes(self, stmt: ir.Stmt) -> bool:
        match stmt:
            case ir.Assign():
                self.terms[stmt.var] = self.term(stmt.value)
            case ir.Load(volatile=False):
                self.terms[stmt.var] = None
            case ir.Check(ir.Op("in_range", _, operands)) if operands[0].type in (ir.I32, ir.I64):
                terms = [self.term(expr) for expr in (*operands, *stmt.values)]
                index, extent, *values = terms
                if not (index and extent and all(values) and abs(index.offset) < _MAX_OFFSET):
                    return False
                shown = tuple([None if value == index else value for value in values])
                self.checks.append((_Family(index.root, extent, shown), index.offset, stmt.message))
            case ir.Store() if stmt.address.buffer.space == "local":
                pass  # nobody sees it after a fault
            case ir.Prefetch():
                pass
            case _:
                return False
        self.statements.append(stmt)
        return True

    def term(self, expr: ir.Expr) -> _Term | None:
        type = expr.type
        if not type.is_integer or type.is_narrow:
            return None
        if isinstance(expr, ir.Const):
            return _Term(self.constant(type, 0), int(expr.value))
        if isinstance(expr, ir.Special):
            return _Term(self.leaves.setdefault((expr.name, expr.axis, type), expr), 0)
        if not isinstance(expr, ir.Op):
            return self.terms.get(expr, _Term(expr, 0))
        args = [term for term in map(self.term, expr.args) if term]
        if len(args) < len(expr.args):
            return None
        a, b, zero = args[0], args[-1], self.constant(type, 0)
        if expr.op in ("add", "mul") and a.root is zero:
            a, b = b, a
        if expr.op in ("add", "sub"):
            root = a.root if b.root is zero else self.computed(expr, a.root, b.root)
            return _Term(root, type.wrap(a.offset + (b.offset if expr.op == "add" else -b.offset)))
        if expr.op == "mul" and b.root is zero:
            root = self.computed(expr, a.root, self.constant(type, b.offset))
            return _Term(root, type.wrap(a.offset * b.offset))
        return _Term(self.computed(expr, *map(self.leaf, args)), 0)

    def constant(self, type: ir.Type, value: int) -> ir.Expr:
        if (type, value) not in self.leaves:
            self.leaves[type, value] = ir.const(type, value)
        return self.leaves[type, value]

    def computed(self, like: ir.Op, *args: ir.Expr) -> ir.Expr:
        key = like.op, like.type, args
        if key not in self.leaves:
            self.leaves[key] = self.b.let(ir.make(like.op, like.type, args), "root")
        return self.leaves[key]

    def leaf(self, term: _Term) -> ir.Expr:
        if not term.offset:
            return term.root
        args = term.root, self.constant(term.root.type, term.offset)
        return self.computed(ir.Op("add", term.root.type, args), *args)

    def finished(self) -> ir.Body:
        offsets: dict[_Family, list[int]] = {}
        for family, offset, _ in self.checks:
            offsets.setdefault(family, []).append(offset)
        least = budgets.MERGED_CHECKS + budgets.MERGED_CHECKS_A_FAMILY * len(offsets)
        if len(self.checks) < max(least, 1):
            return tuple(self.statements)
        tests = []
        for family, own in offsets.items():
            extent = _sum(family.extent)
            tests.append(ir.op("le", 0, extent))
            for end in dict.fromkeys((min(own), max(own))):
                tests.append(ir.op("in_range", _sum(_Term(family.root, end)), extent))
        passes = reduce(lambda a, b: self.b.let(ir.op("and", a, b)), tests)
        with self.b.if_(ir.op("not", passes)):
            self.search({family: number for number, family in enumerate(offsets)})
        rest = (stmt for stmt in self.statements if not isinstance(stmt, ir.Check))
        return *remove_dead_code(self.b.body()), *rest

    def search(self, numbers: dict[_Family, int]) -> None:
        b, i32 = self.b, ir.I32
        data = b"".join(struct.pack("=3i", numbers[family], *rest) for family, *rest in self.checks)
        table = ir.Buffer("checks", "constant", i32, len(data) // 4, data=data)
        row = b.var(ir.const(i32, 0), "row")
        with b.loop() as label:
            number, offset, message = (
                b.load(i32, ir.Address(table, row, 12, n)) for n in (0, 4, 8)
            )
            for family, own in numbers.items():
                with b.if_(ir.op("eq", number, own) if len(numbers) > 1 else ir.TRUE):
                    index = b.let(ir.op("add", family.root, ir.cast(offset, family.root.type)))
                    values = [_sum(value) if value else index for value in family.values]
                    inside = ir.op("in_range", index, _sum(family.extent))
                    b.emit(ir.Check(inside, FIRST_VALUE, (message, *values)))
            b.assign(row, ir.op("add", row, 1))
            b.break_unless(ir.op("ne", row, len(self.checks)), label)


def _sum(term: _Term) -> ir.Expr:
    return ir.op("add", term.root, term.offset)
