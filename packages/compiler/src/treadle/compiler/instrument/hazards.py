"""Records which operations with an `ir.Hazard` gave a wrong number that was then used.

Expressions may be evaluated on paths that drop them, as in `n * n if n < 100 else 0`. So each
hazard has a bit, which travels with the value and is recorded where that has an effect.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.instrument.accesses import Additions
from treadle.compiler.ir import op

RECORD = "hazards"  # the added buffer, which has a word for each `WORD_BITS` sites
WORD_BITS = 32
_CLEAN = ir.const(ir.U32, 0)
_Marks = dict[int, ir.Expr]  # by word; one that is missing is clean


class Site(NamedTuple):
    """A kind of hazard on one line, and the type that does not hold the number."""

    kind: ir.HazardKind
    file: str
    line: int
    type: ir.Type


def follow_hazards(kernel: ir.Kernel, added: Additions) -> tuple[ir.Kernel, list[Site]]:
    """Instruments a front end's kernel. The records are atomics on the buffer `RECORD`."""
    sites = list(dict.fromkeys(filter(None, map(_site, ir.expressions(kernel.body)))))
    if not sites:
        return kernel, []
    tracker = _HazardTracker(kernel.body, sites, added.buffer(RECORD))
    return added.added_to(replace(kernel, body=ir.rewrite(kernel.body, tracker.change))), sites


def _site(expr: ir.Expr) -> Site | None:
    if not isinstance(expr, ir.Op) or not expr.hazard:
        return None
    return Site(expr.hazard.kind, expr.hazard.pos.file, expr.hazard.pos.line, expr.type)


class _HazardTracker:
    def __init__(self, body: ir.Body, sites: list[Site], record: ir.Buffer) -> None:
        self.b = ir.Builder()
        self.record = record
        self.numbers = {site: number for number, site in enumerate(sites)}
        self.marks: dict[ir.Expr, dict[int, ir.Var]] = {}
        readers: dict[ir.Expr, list[ir.Var]] = {}
        pending: list[tuple[ir.Var, int]] = []
        for stmt in (each for each in ir.walk(body) if isinstance(each, ir.Assign)):
            for expr in ir.subexpressions(stmt.value):
                if site := _site(expr):
                    pending.append((stmt.var, self.numbers[site] // WORD_BITS))
                elif isinstance(expr, ir.Var):
                    readers.setdefault(expr, []).append(stmt.var)
        for var, word in pending:
            if word not in self.marks.setdefault(var, {}):
                self.marks[var][word] = ir.Var("hazards", ir.U32)
                pending += [(reader, word) for reader in readers.get(var, ())]

    def change(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        b, var = self.b, ir.target(stmt)
        b.pos = stmt.pos
        with b.collect() as out:
            marks = self.merged(*(self.visit(operand)[1] for operand in ir.operands(stmt)))
            if not isinstance(stmt, ir.Assign):
                for word, mark in marks.items() if not isinstance(stmt, ir.Prefetch) else ():
                    address = ir.Address(self.record, ir.const(ir.I32, word), ir.U64.size)
                    b.atomic("or", address, ir.cast(mark, ir.U64))
                marks = {}
            for word, held in self.marks.get(var, {}).items() if var else ():
                b.assign(held, marks.get(word, _CLEAN))
        return [*out, stmt]

    def visit(self, expr: ir.Expr) -> tuple[ir.Expr, _Marks]:
        """An expression of the same value, and the hazards that went wrong on the way to it."""
        if not isinstance(expr, ir.Op):
            return expr, dict(self.marks.get(expr, {}))
        visited = [self.visit(arg) for arg in expr.args]
        each, site = [marks for _, marks in visited], _site(expr)
        if not (site or any(each)):
            return expr, {}
        args = tuple(self.b.let(value) for value, _ in visited)
        value = self.b.let(ir.make(expr.op, expr.type, args))
        if expr.op == "select":
            each[1:] = self.where(args[0], each[1]), self.where(op("not", args[0]), each[2])
        elif expr.type is ir.BOOL and expr.op in ("and", "or"):
            each[1] = self.where(args[0] if expr.op == "and" else op("not", args[0]), each[1])
        if site:
            word, bit = divmod(self.numbers[site], WORD_BITS)
            is_wrong = _is_wrong(expr, args, value)
            each.append(self.where(is_wrong, {word: ir.const(ir.U32, 1 << bit)}))
        return value, self.merged(*each)

    def where(self, cond: ir.Expr, marks: _Marks) -> _Marks:
        return {word: ir.select(cond, mark, _CLEAN) for word, mark in marks.items()}

    def merged(self, *each: _Marks) -> _Marks:
        total: _Marks = {}
        for marks in each:
            for word, mark in marks.items():
                total[word] = op("or", total[word], mark) if word in total else mark
        return {word: self.b.let(mark) for word, mark in total.items()}


def _is_wrong(marked: ir.Op, args: tuple[ir.Expr, ...], result: ir.Expr) -> ir.Expr:
    """Whether `result` is not the number that Python gives."""
    name, type, a, b = marked.op, marked.type, args[0], args[-1]
    if name == "cast":
        if type.is_float:  # the way back saturates, which would hide a rounding up to 2**bits
            return op("or", op("ne", ir.cast(result, a.type), a), op("ge", result, a.type.max + 1))
        below = op("lt", a, max(type.min, a.type.min))
        return op("or", below, op("gt", a, min(type.max, a.type.max)))
    if name == "select":
        shift = marked.args[1]
        shifted = shift.args[0] if isinstance(shift, ir.Op) and shift.op == "shl" else shift
        return op("and", op("not", a), op("ne", shifted, 0))
    if name == "shl":
        return op("and", op("in_range", b, type.bits), op("ne", op("shr", result, b), a))
    if type.kind == "uint":
        wrong = {"add": op("lt", result, a), "sub": op("lt", a, b), "neg": op("ne", a, 0)}
        return op("ne", op("mulhi", a, b), 0) if name == "mul" else wrong.get(name, ir.FALSE)
    if name == "mul":
        return op("ne", op("mulhi", a, b), op("shr", result, type.bits - 1))
    if name in ("add", "sub"):
        other = op("xor", b, result if name == "add" else a)
        return op("lt", op("and", op("xor", a, result), other), 0)
    is_least = op("eq", a, type.min)
    return op("and", is_least, op("eq", b, -1)) if name == "div" else is_least
