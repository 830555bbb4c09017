"""Lowers assignments, branches, assertions and returns."""

from __future__ import annotations

import ast
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from treadle.compiler import ir, limits
from treadle.compiler.frontend import arrays, sequences, text
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.expressions import Expressions
from treadle.compiler.frontend.liveness import assigned_names, only_feeds_itself
from treadle.compiler.frontend.merging import Path, meet, owned
from treadle.compiler.frontend.promotion import convert, typed
from treadle.compiler.frontend.values import (
    Array,
    LoweringError,
    Method,
    Scalar,
    Value,
    describe,
    is_number,
    require_within,
)
from treadle.compiler.language import Func
from treadle.core.errors import CompileError


class Statements(Expressions):
    """`exit` is the label that `return` breaks to, or None in the kernel itself."""

    def __init__(self, cx: Context, func: Func, exit: ir.Label | None) -> None:
        super().__init__(cx, func)
        self.exit = exit
        self.returns: list[tuple[Value, list[ir.Stmt]]] = []
        self.is_reachable = True
        # Names that will meet another path's value. They are updated in place, as C code would.
        self.meeting: frozenset[str] = frozenset()

    def block(self, body: list[ast.stmt]) -> None:
        for stmt in body:
            if not self.is_reachable:
                break
            self.lower(stmt)

    @contextmanager
    def updating(self, names: Iterable[str]) -> Iterator[None]:
        outer, self.meeting = self.meeting, self.meeting.union(names)
        yield
        self.meeting = outer

    def continue_from(
        self, paths: list[Path], node: ast.stmt, place: Literal["after", "again"]
    ) -> None:
        """Go on where `paths` meet: after `node`, or at the end of a round of it."""
        self.is_reachable = bool(paths)
        if paths:
            liveness, assigned = self.syntax.liveness, assigned_names([node])
            live = (liveness.after if place == "after" else liveness.head)[node]
            self.names = meet(self.cx, paths, assigned, live)
            for name in assigned if len(paths) > 1 else ():
                if name in live:
                    self.cx.note(self.names[name], node, (place, name))

    def lower_Pass(self, node: ast.Pass) -> None:
        pass

    def lower_Expr(self, node: ast.Expr) -> None:
        value = self.lower(node.value)
        if (callable(value) or isinstance(value, Method)) and not isinstance(node.value, ast.Call):
            raise LoweringError(f"{describe(value)} is named but not called. Add ().")
        if isinstance(node.value, ast.Compare | ast.BinOp) or self._only_computes(node.value):
            raise LoweringError(
                "this result is not used. Assign it with = or +=, or test it with assert."
            )

    def _only_computes(self, node: ast.expr) -> bool:
        """Whether this is a call such as `td.warp.sum(v)`, which may seem to change `v`."""
        if not isinstance(node, ast.Call):
            return False
        if any(isinstance(part, ast.Call | ast.Subscript) for part in ast.walk(node.func)):
            return False  # lowering the callee again could repeat an effect
        callee = self.lower(node.func)
        if isinstance(callee, Method):
            return callee.name.startswith(("sum", "min", "max", "scan", "shuffle"))
        is_builtin = isinstance(callee, ir.Type | types.BuiltinFunctionType)
        return is_builtin and callee is not print and callee is not breakpoint

    def lower_Assign(self, node: ast.Assign) -> None:
        value = self.lower(node.value)
        if len(node.targets) > 1:
            value = owned(self.cx, value, "value")
        for target in node.targets:
            self._refuse_lost_result(node, target, value)
            self.assign(target, value)

    def lower_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            value = self.lower(node.value)
            self.check_annotation(node.annotation, value)
            self.assign(node.target, value)

    def check_annotation(self, annotation: ast.expr | None, value: Value) -> None:
        """`total: td.int64 = 0` reads as a declaration, but an annotation converts nothing."""
        if not isinstance(annotation, ast.Name | ast.Attribute) or not is_number(value):
            return
        try:
            wanted = self.lower(annotation)
        except CompileError:
            return  # it is meant for a type checker
        if not isinstance(wanted, ir.Type):
            return
        found = typed(self.cx, value).type
        is_weak = not isinstance(value, Scalar) or value.weak
        is_index = wanted is ir.I32 and found is self.cx.index  # int64 only in a huge launch
        if not (wanted is found or is_index or (is_weak and wanted is ir.F32)):
            raise self.syntax.error(
                f"the value is {found.name}, and an annotation does not convert it. Cast the "
                f"value with {ast.unparse(annotation)}(...).",
                annotation,
            )

    def lower_AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            array = self._stored_to(target)
            index = self.index(target.slice)
            address = arrays.element_address(self.cx, array, index, self.cx.checked)
            address = address._replace(index=self.b.let(address.index, "index"))
            old = Scalar(self.b.load(array.element, address))
            new = self.binary(node.op, old, self.lower(node.value))
            self.b.store(address, convert(self.cx, new, array.element))
        else:
            value = self.binary(node.op, self.lower(target), self.lower(node.value))
            self._refuse_lost_result(node, target, value)
            self.assign(target, value)

    def _refuse_lost_result(self, node: ast.stmt, target: ast.expr, value: Value) -> None:
        """`out = ...` in the place of `out[i] = ...` would run, and do nothing."""
        if self.exit is not None or not isinstance(target, ast.Name) or not is_number(value):
            return
        name = target.id
        if all(name != parameter.arg for parameter in self.syntax.tree.args.args):
            return
        is_array = isinstance(self.names.get(name), Array)
        is_dead = is_array and name not in self.syntax.liveness.after[node]
        if is_dead or only_feeds_itself(name, self.syntax.body):
            remedy = "Write" if is_array else "Pass an array, and write"
            raise LoweringError(
                f"assigning to the parameter {name} changes nothing outside the kernel. "
                f"{remedy} to an element, as in {name}[i] = value, or use td.atomic.add."
            )

    def assign(self, target: ast.expr, value: Value, in_place: bool = True) -> None:
        try:
            if isinstance(target, ast.Name):
                self.bind(target.id, value, in_place)
            elif isinstance(target, ast.Subscript):
                arrays.write(self.cx, self._stored_to(target), self.index(target.slice), value)
            elif isinstance(target, ast.Tuple | ast.List):
                for part, item in self._unpacked(target.elts, value):
                    self.assign(part, item, in_place)
            else:
                raise LoweringError(
                    "attributes cannot be assigned. Use a variable or an array element."
                )
        except LoweringError as refusal:
            raise self.located(refusal, target) from None

    def bind(self, name: str, value: Value, in_place: bool = True) -> None:
        is_varying = isinstance(value, Scalar) and not isinstance(value.expr, ir.Const)
        if in_place and is_varying and (var := self.home(name, value.type)):
            self.b.assign(var, value.expr)
            self.names[name] = Scalar(var, value.weak, value.span, value.exact)
        else:
            self.names[name] = owned(self.cx, value, name)
        base = value.base if isinstance(value, Array) else None
        if isinstance(base, ir.Buffer) and base.name == base.space != "global":
            # A new allocation takes its name, for reports. Nothing has read the old one yet.
            object.__setattr__(base, "name", name)

    def home(self, name: str, type: ir.Type) -> ir.Var | None:
        """The variable in which a new value of `name` should replace the present one."""
        old = self.names.get(name) if name in self.meeting else None
        if isinstance(old, Scalar) and isinstance(old.expr, ir.Var) and old.type is type:
            return old.expr
        return None

    def _stored_to(self, target: ast.Subscript) -> Array:
        array = self.subscripted(target.value)
        if isinstance(array, tuple):
            raise LoweringError(
                "a tuple cannot be changed. Build a new one, or use td.local(n, dtype)."
            )
        if not isinstance(array, Array):
            raise LoweringError(f"{describe(array)} has no elements to assign; only an array has.")
        arrays.require_writable(array)
        return array

    def _unpacked(self, targets: list[ast.expr], value: Value) -> list[tuple[ast.expr, Value]]:
        if not isinstance(value, tuple | range | Array):
            raise LoweringError(
                f"{describe(value)} cannot be unpacked into {len(targets)} targets."
            )
        values = list(owned(self.cx, sequences.items(self.cx, value), "item"))
        targets = list(targets)
        for at, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
                end = at + len(values) - len(targets) + 1
                targets[at], values[at:end] = target.value, [tuple(values[at:end])]
        if len(values) != len(targets):
            raise LoweringError(
                f"{len(values)} values cannot be unpacked into {len(targets)} targets."
            )
        return list(zip(targets, values, strict=True))

    def lower_If(self, node: ast.If) -> None:
        cond = self.condition(node.test)
        if isinstance(cond, ir.Const):
            self.block(node.body if cond.value else node.orelse)
            return
        assigned, live = assigned_names([node]), self.syntax.liveness.after[node]
        before, paths, sides = self.names, [], []
        self.cx.branch_depth += 1
        require_within(limits.BRANCH_DEPTH, self.cx.branch_depth)
        with self.updating(live.intersection(assigned)):
            for body in (node.body, node.orelse):
                self.names, self.is_reachable = dict(before), True
                with self.b.collect() as statements:
                    self.block(body)
                sides.append(statements)
                if self.is_reachable:
                    paths.append(Path(self.names, statements))
        self.cx.branch_depth -= 1
        self.continue_from(paths, node, "after")
        self.b.emit(ir.If(cond, tuple(sides[0]), tuple(sides[1]), pos=self.b.pos))

    def lower_Assert(self, node: ast.Assert) -> None:
        cond = self.condition(node.test)
        if isinstance(cond, ir.Const) and cond.value:
            return
        with self.b.collect() as statements:
            reason = self.lower(node.msg) if node.msg else ast.unparse(node.test)
        if all(isinstance(stmt, ir.Assign) for stmt in statements):
            self.b.splice(statements)
            text.check(self.cx, cond, "assertion failed: ", reason)
        else:
            with self.b.if_(ir.op("not", cond)):
                self.b.splice(statements)
                text.check(self.cx, ir.FALSE, "assertion failed: ", reason)
        if isinstance(cond, ir.Const):
            self.is_reachable = False

    def lower_Return(self, node: ast.Return) -> None:
        value = self.lower(node.value) if node.value else None
        if self.exit is not None:
            self.returns.append((value, self.cx.gap()))
            self.b.break_(self.exit)
        elif value is None:
            self.b.emit(ir.Return(pos=self.b.pos))
        else:
            raise LoweringError("a kernel cannot return a value. Write it to an array argument.")
        self.is_reachable = False
