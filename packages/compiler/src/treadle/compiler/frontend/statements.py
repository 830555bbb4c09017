"""Lowers assignments, branches, assertions and returns."""

from __future__ import annotations

import ast
import dataclasses
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from treadle.compiler import ir, limits
from treadle.compiler.frontend import arrays, overloads, records, sequences, stores, structs, text
from treadle.compiler.frontend.compounds import BoundMethod, Listed, is_complex, is_sequence
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe, example_index
from treadle.compiler.frontend.dialects import PLAIN
from treadle.compiler.frontend.expressions import OPERATORS, Expressions
from treadle.compiler.frontend.merging import all_owned, owned
from treadle.compiler.frontend.paths import Path, meet
from treadle.compiler.frontend.promotion import typed
from treadle.compiler.frontend.values import (
    Array,
    LoweringError,
    Method,
    NumPyFunction,
    Scalar,
    Value,
    is_number,
    known,
    require_within,
)
from treadle.compiler.language import Func, Intrinsic
from treadle.compiler.prelude.vectors import Tensor
from treadle.core.errors import CompileError


class Statements(Expressions):
    """`exit` is the label that `return` breaks to, or None in the kernel itself."""

    def __init__(self, cx: Context, func: Func, exit: ir.Label | None) -> None:
        super().__init__(cx, func)
        self.func = func
        self.exit = exit
        self.returns: list[Path] = []  # each has the name `result`
        self.is_reachable = True
        # Names that will meet another path's value. They are updated in place, as C code would.
        self.meeting: set[str] = set()

    def block(self, body: list[ast.stmt]) -> None:
        for stmt in body:
            if not self.is_reachable:
                break
            self.lower(stmt)

    @contextmanager
    def updating(self, names: Iterable[str]) -> Iterator[None]:
        added = {name for name in names if name not in self.meeting}
        self.meeting |= added
        yield
        self.meeting -= added

    def continue_from(
        self, paths: list[Path], node: ast.stmt, place: Literal["after", "again"]
    ) -> None:
        """Go on where `paths` meet: after `node`, or at the end of a round of it."""
        self.is_reachable = bool(paths)
        if paths:
            liveness = self.syntax.liveness
            live = (liveness.after if place == "after" else liveness.at_head)(node, paths[0].names)
            self.names |= meet(self.cx, paths, live)
            for name in live if len(paths) > 1 else ():
                self.cx.note(self.names[name], node, (place, name))

    def lower_Pass(self, node: ast.Pass) -> None:
        pass

    def lower_Expr(self, node: ast.Expr) -> None:
        self.unused = node.value
        value = self.lower(node.value)
        if not self.cx.dialect.is_pedantic:
            return
        if (callable(value) or isinstance(value, Method | BoundMethod)) and not isinstance(
            node.value, ast.Call
        ):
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
        heap = self.cx.heap
        with self.b.collect():
            callee = self.lower(node.func)
        self.cx.heap = heap
        if isinstance(callee, Method):
            return callee.name.startswith(("sum", "min", "max", "scan", "shuffle", "_replace"))
        if isinstance(callee, BoundMethod):
            return isinstance(callee[1], Tensor) or is_complex(callee[1])
        if isinstance(callee, Intrinsic):
            return callee.name.startswith("block.")
        if callee is dataclasses.replace or isinstance(callee, np.ufunc | NumPyFunction):
            return True
        is_builtin = isinstance(callee, ir.Type | types.BuiltinFunctionType)
        return is_builtin and callee is not print and callee is not breakpoint

    def lower_Assign(self, node: ast.Assign) -> None:
        if all(isinstance(target, ast.Name) for target in node.targets):
            self.unused = node.value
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
        if not self.cx.dialect.is_pedantic:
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
        target, cx = node.target, self.cx
        if isinstance(target, ast.Subscript):
            view = self.selected(target)
            view.offset = self.b.let(view.offset, "index")
            new = self.binary(node.op, arrays.content(cx, view), self.lower(node.value))
            stores.write(cx, view, new, is_update=True)
        elif isinstance(target, ast.Attribute):
            owner = owned(cx, self.lower(target.value), "owner")
            new = self.updated(node.op, self.attribute_of(owner, target), self.lower(node.value))
            self.set_attribute(owner, target.attr, new)
        else:
            value = self.updated(node.op, self.lower(target), self.lower(node.value))
            self._refuse_lost_result(node, target, value)
            self.assign(target, value)

    def updated(self, operator: ast.operator, old: Value, operand: Value) -> Value:
        return overloads.updated(self.cx, OPERATORS[type(operator)], old, operand)

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        if isinstance(owner, Array) and records.field_names(owner):
            stores.write(self.cx, records.field(self.cx, owner, name), value)
        elif isinstance(owner, Array) and owner.ndim == 1 and name in (axes := tuple("xyzw")):
            stores.write(self.cx, arrays.subscript(self.cx, owner, axes.index(name), True), value)
        else:
            structs.set_attribute(self.cx, owner, name, value)

    def _refuse_lost_result(self, node: ast.stmt, target: ast.expr, value: Value) -> None:
        """`out = ...` in the place of `out[i] = ...` would run, and do nothing."""
        is_computed = is_number(value) or is_complex(value) or isinstance(value, Tensor)
        if self.exit is not None or not isinstance(target, ast.Name) or not is_computed:
            return
        if not self.cx.dialect.is_pedantic:
            return
        name = target.id
        if all(name != parameter.arg for parameter in self.syntax.tree.args.args):
            return
        old = self.names.get(name)
        is_array = isinstance(old, Array)
        is_dead = is_array and not self.syntax.liveness.after(node, [name])
        if is_dead or self.syntax.liveness.only_feeds_itself(name):
            remedy = "Write" if is_array else "Pass an array, and write"
            index = example_index(old) if isinstance(old, Array) else "i"
            raise LoweringError(
                f"assigning to the parameter {name} changes nothing outside the kernel. "
                f"{remedy} to an element, as in {name}[{index}] = value, or use td.atomic.add."
            )

    def assign(self, target: ast.expr, value: Value, in_place: bool = True) -> None:
        try:
            if isinstance(target, ast.Name):
                self.bind(target.id, value, in_place)
            elif isinstance(target, ast.Subscript):
                stores.write(self.cx, self.selected(target), value)
            elif isinstance(target, ast.Tuple | ast.List):
                for part, item in self._unpacked(target.elts, value):
                    self.assign(part, item, in_place)
            else:
                assert isinstance(target, ast.Attribute)
                self.set_attribute(self.lower(target.value), target.attr, value)
        except LoweringError as refusal:
            raise self.located(refusal, target) from None

    def bind(self, name: str, value: Value, in_place: bool = True) -> None:
        varying = known(value)
        if in_place and isinstance(varying, Scalar) and (var := self.home(name, varying.type)):
            self.b.assign(var, varying.expr)
            self.names[name] = varying.copied_to(var)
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

    def selected(self, target: ast.Subscript) -> Array:
        """The view that is assigned to."""
        array = self.subscripted(target.value)
        if is_sequence(array):
            kind = "list" if isinstance(array, Listed) else "tuple"
            what = describe(array) if isinstance(array, Tensor) else f"a {kind}"
            raise LoweringError(
                f"{what} cannot be changed. Build a new one, or use td.local(n, dtype)."
            )
        if not isinstance(array, Array):
            raise LoweringError(f"{describe(array)} has no elements to assign; only an array has.")
        arrays.require_writable(array)
        return arrays.subscript(self.cx, array, self.index(target.slice), self.cx.checked)

    def _unpacked(self, targets: list[ast.expr], value: Value) -> list[tuple[ast.expr, Value]]:
        if not (is_sequence(value) or isinstance(value, range | Array)):
            raise LoweringError(
                f"{describe(value)} cannot be unpacked into {len(targets)} targets."
            )
        values = list(all_owned(self.cx, sequences.items(self.cx, value), "item"))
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
        assigned = self.syntax.liveness.assigned(node)
        before, heap, paths, sides = self.values_of(assigned), self.cx.heap, [], []
        self.cx.branch_depth += 1
        require_within(limits.BRANCH_DEPTH, self.cx.branch_depth)
        with self.updating(self.syntax.liveness.after(node, assigned)):
            for body in (node.body, node.orelse):
                self.names |= before
                self.is_reachable, self.cx.heap = True, heap
                with self.b.collect() as statements:
                    self.block(body)
                sides.append(statements)
                if self.is_reachable:
                    paths.append(Path(self.values_of(assigned), statements, self.cx.heap))
        self.cx.branch_depth -= 1
        self.continue_from(paths, node, "after")
        self.b.emit(ir.If(cond, tuple(sides[0]), tuple(sides[1]), pos=self.b.pos))

    def lower_Assert(self, node: ast.Assert) -> None:
        cond = self.condition(node.test)
        if isinstance(cond, ir.Const) and cond.value:
            return
        heap = self.cx.heap
        with self.b.collect() as statements:
            reason = self.lower(node.msg) if node.msg else ast.unparse(node.test)
            reason = text.formatted(self.cx, reason) if heap else reason
        self.cx.heap = heap
        with self.b.collect() as ending:
            is_raised = self.cx.dialect.raised(self.cx, AssertionError, [reason])
        if is_raised:
            with self.b.if_(ir.op("not", cond)):
                self.b.splice(statements + ending)
        elif all(isinstance(stmt, ir.Assign) for stmt in statements):
            self.b.splice(statements)
            text.check(self.cx, cond, "assertion failed: ", reason)
        else:
            with self.b.if_(ir.op("not", cond)):
                self.b.splice(statements)
                text.check(self.cx, ir.FALSE, "assertion failed: ", reason)
        if isinstance(cond, ir.Const):
            self.is_reachable = False

    def lower_Raise(self, node: ast.Raise) -> None:
        if structs.is_prelude(self.fn) and isinstance(node.exc, ast.Call):
            raise LoweringError(self.lower(node.exc.args[0]))
        if self.cx.dialect is PLAIN or node.exc is None:
            self.unsupported(node)
            return
        raised = node.exc if isinstance(node.exc, ast.Call) else ast.Call(node.exc, [], [])
        if not self.cx.dialect.raised(self.cx, self.lower(raised.func), self._spread(raised.args)):
            self.unsupported(node)
        self.is_reachable = False

    def lower_Return(self, node: ast.Return) -> None:
        value = self.lower(node.value) if node.value else None
        if self.exit is not None:
            value = self.cx.dialect.returned(self.cx, self.func, value)
            self.returns.append(Path({"result": value}, self.cx.gap(), self.cx.heap))
            self.b.break_(self.exit)
        elif value is None:
            self.b.emit(ir.Return(pos=self.b.pos))
        else:
            raise LoweringError("a kernel cannot return a value. Write it to an array argument.")
        self.is_reachable = False
