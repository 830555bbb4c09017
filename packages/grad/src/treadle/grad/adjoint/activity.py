"""Which variables and buffers depend on what is being differentiated, and what cannot be."""

from __future__ import annotations

from collections.abc import Iterator, Set

from treadle.compiler import ir
from treadle.core import CompileError
from treadle.grad.adjoint.normal_form import CONSTANT, entering

FLAT = frozenset({"floor", "ceil", "trunc", "rint"})


def refusal(stmt: ir.Stmt, kernel: ir.Kernel, reason: str) -> CompileError:
    message = (
        f"{kernel.name} cannot be differentiated: {reason}. Give the derivative by hand, with "
        "backward= on a helper or on the kernel."
    )
    pos = stmt.pos
    return (
        CompileError(message, pos.file, pos.line, pos.column + 1) if pos else CompileError(message)
    )


class Activity:
    """Of the arguments' buffers, `sources` hold what varies, and `shadowed` have a gradient."""

    def __init__(
        self, kernel: ir.Kernel, sources: Set[ir.Buffer], shadowed: Set[ir.Buffer]
    ) -> None:
        self.kernel, self.shadowed = kernel, shadowed
        self.varying: set[ir.Expr] = set(sources)
        count = -1
        while count != len(self.varying):
            count = len(self.varying)
            self.varying.update(
                found for stmt in ir.walk(kernel.body) for found in self._spread(stmt)
            )

    def varies(self, expr: ir.Expr) -> bool:
        if not isinstance(expr, ir.Op):
            return expr in self.varying
        carries = expr.type.is_float and expr.op not in FLAT
        return carries and any(self.varies(arg) for arg in expr.args if arg.type.is_float)

    def has_shadow(self, buffer: ir.Buffer) -> bool:
        return buffer in (self.shadowed if buffer.space == "global" else self.varying)

    def _spread(self, stmt: ir.Stmt) -> Iterator[ir.Expr]:
        var, address = ir.target(stmt), ir.address_of(stmt)
        if isinstance(stmt, ir.Store | ir.Atomic) and self.varies(stmt.value):
            yield stmt.address.buffer
        if var and var.type.is_float and not (isinstance(stmt, ir.Warp) and stmt.text == CONSTANT):
            operands = ir.operands(stmt)[: 2 if isinstance(stmt, ir.Warp) else None]
            if address.buffer in self.varying if address else any(map(self.varies, operands)):
                yield var

    def check(self, records: Set[ir.Buffer]) -> None:
        """Refuses what would lose a gradient in silence."""
        for stmt in ir.walk(self.kernel.body):
            if isinstance(stmt, ir.Fence) or ir.is_volatile(stmt):
                raise refusal(
                    stmt, self.kernel, "its threads signal through fences or volatile memory"
                )
            if isinstance(stmt, ir.Atomic) and stmt.op != "add" and stmt.value.type.is_float:  # noqa: SIM102
                if self.has_shadow(stmt.address.buffer):
                    raise refusal(
                        stmt, self.kernel, f"an atomic {stmt.op} hides whose value stayed"
                    )
        self._check_bits(records)

    def _check_bits(self, records: Set[ir.Buffer]) -> None:
        """The bits of a varying float may be tested, but not become a float again, or be stored."""
        bits: set[ir.Expr] = set()
        fields: set[ir.Expr] = set()  # from a record, so perhaps true integers, which may be stored

        def holds(expr: ir.Expr, known: set[ir.Expr]) -> bool:
            if not isinstance(expr, ir.Op) or not expr.type.is_integer:
                return expr in known
            is_cast = expr.op == "bitcast" and self.varies(expr.args[0])
            return is_cast or any(holds(arg, known) for arg in expr.args)

        count = -1
        while count != len(bits) + len(fields):
            count = len(bits) + len(fields)
            for stmt in ir.walk(self.kernel.body):
                if (var := ir.target(stmt)) is None or not var.type.is_integer:
                    continue
                if address := ir.address_of(stmt):
                    if address.buffer in self.varying:
                        is_plain = address.buffer.element.is_float and address.buffer not in records
                        (
                            bits
                            if is_plain and address.buffer.space != "dynamic_shared"
                            else fields
                        ).add(var)
                else:
                    for known in (bits, fields):
                        known.update(
                            [var] if any(holds(e, known) for e in ir.operands(stmt)) else []
                        )
        given = self._only_for_given_slopes()
        for stmt in ir.walk(self.kernel.body):
            remade = [
                expr.args[0]
                for expr in ir.subexpressions(*ir.operands(stmt))
                if isinstance(expr, ir.Op) and expr.op == "bitcast" and expr.type.is_float
            ]
            is_stored = isinstance(stmt, ir.Store | ir.Atomic) and holds(stmt.value, bits)
            if is_stored or (
                stmt not in given and any(holds(each, bits | fields) for each in remade)
            ):
                raise refusal(stmt, self.kernel, "a float is moved or changed as its bits")

    def _only_for_given_slopes(self) -> set[ir.Stmt]:
        """The assignments whose own derivatives nothing asks for."""
        statements = list(ir.walk(self.kernel.body))
        wanted: set[ir.Expr | None] = {None}
        count = -1
        while count != len(wanted):
            count = len(wanted)
            for stmt in statements:
                if ir.target(stmt) in wanted and not isinstance(stmt, ir.If | ir.Check):
                    operands = ir.operands(stmt)
                    if isinstance(stmt, ir.Warp) and stmt.op == "native":
                        operands = () if stmt.text == CONSTANT else operands[:2]
                    wanted.update(e for e in ir.subexpressions(*operands) if e.type.is_float)
        is_cut = (s for s in statements if isinstance(s, ir.Warp) and s.op == "native")
        return {*is_cut, *(stmt for stmt in statements if ir.target(stmt) not in wanted)}

    def only_accumulates(self, loop: ir.Loop, read_after: Set[ir.Var]) -> bool:
        """Whether each varying value that outlasts a trip is a sum, to which the trips only add."""
        assigned = ir.assigned(loop.body)
        lasting = [
            v
            for v in assigned
            if v in self.varying and (v in read_after or v in entering(loop.body))
        ]
        for var in lasting:
            holders: dict[ir.Expr, bool] = {var: True}
            if not (_passes_on(loop.body, holders) and holders.get(var)):
                return False
            if any(other in holders for other in lasting if other is not var):
                return False
        return True


def _passes_on(body: ir.Body, holders: dict[ir.Expr, bool]) -> bool:
    """`holders` have the sum plus something, on every path or, if false, on some."""

    def is_apart(*exprs: ir.Expr) -> bool:
        return holders.keys().isdisjoint(ir.subexpressions(*exprs))

    def is_sum(expr: ir.Expr) -> bool:
        match expr:
            case ir.Op("add" | "sub", _, (a, b)) if is_apart(b):
                return is_sum(a)
            case ir.Op("add", _, (a, b)) if is_apart(a):
                return is_sum(b)
            case ir.Op("fma", _, (a, b, c)):
                return is_apart(a, b) and is_sum(c)
            case ir.Op("select", _, (cond, a, b)):
                return is_apart(cond) and is_sum(a) and is_sum(b)
        return holders.get(expr, False)

    for stmt in body:
        if isinstance(stmt, ir.Assign) and is_sum(stmt.value):
            holders[stmt.var] = True
            continue
        if not is_apart(*ir.operands(stmt)):
            return False
        if var := ir.target(stmt):
            holders.pop(var, None)
        # A loop is as a branch that may be taken twice, after which nothing more changes.
        for inner in (stmt.body,) * 2 if isinstance(stmt, ir.Loop) else ir.bodies(stmt)[:1]:
            one, other = dict(holders), dict(holders)
            rest = stmt.otherwise if isinstance(stmt, ir.If) else ()
            if not (_passes_on(inner, one) and _passes_on(rest, other)):
                return False
            holders.clear()
            holders |= {v: one.get(v, False) and other.get(v, False) for v in one | other}
    return True
