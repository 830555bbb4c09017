"""Turns an expression into a Python function, with the front end's own types and checks.

A *template* is a part of a function's tree that has no control flow of its own. Its local names
and its `Operand`s stand for values that are given at run time. It is lowered for their forms.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from treadle.compiler import ir
from treadle.compiler.abi import child_launches
from treadle.compiler.frontend.stepping import (
    Array,
    Context,
    DebugInfo,
    Function,
    Instance,
    LoweringError,
    Maybe,
    Range,
    Scalar,
    Value,
    admit,
    bound,
    computable,
    convert,
    count_over,
    inline,
    is_bool,
    is_number,
    like,
    tuple_like,
)
from treadle.compiler.language import Func
from treadle.compiler.passes.common.breaks import flatten
from treadle.compiler.passes.common.fragments import Arithmetic, Splitter
from treadle.core import UnsupportedError
from treadle_sim import translation
from treadle_sim.values import (
    Form,
    Struct,
    Typed,
    has_form,
    is_fixed,
    signature,
    with_parts,
)


class Special(ast.expr):
    """A node that only the simulator has. `lower` gives its value from those of `operands`."""

    _fields = ("operands",)
    operands: list[ast.expr]
    lower: Callable[..., Value]


def special(lower: Callable[..., Value], at: ast.AST, *operands: ast.expr) -> Special:
    node = ast.copy_location(Special.__new__(Special), at)
    node.operands, node.lower = list(operands), lower
    return node


class _Bare(Scalar):
    """An expression whose result is wanted as a plain Python value, with no form."""


class Site(NamedTuple):
    """A template in `func`, and the names of its operands. A call's `node` is the original."""

    func: Func
    template: ast.expr | ast.stmt
    names: tuple[str, ...]
    node: ast.AST | None = None


class Operation(NamedTuple):
    """If there is a `callee`, `function` gives the values of its parameters."""

    function: Callable[..., Any]
    callee: Func | None
    operands: Sequence[Any]  # kept alive, since some are known by their id


class Templates(Function):
    """Lowers one template, at one place of the kernel."""

    def __init__(self, info: DebugInfo, func: Func, path: tuple[object, ...]) -> None:
        super().__init__(info.cx, func, None)
        self.info = info
        self.path = path

    def lower_Special(self, node: Special) -> Value:
        return node.lower(self, *node.operands)

    def lower_Name(self, node: ast.Name) -> Value:
        """A variable keeps its type if a debugger assigns to it."""
        value = super().lower_Name(node)
        return self.as_noted(value, node) if node.id in self.names else value

    def lower_Attribute(self, node: ast.Attribute) -> Value:
        if node.attr == "__parts__":  # from which a `View` makes a NumPy array
            array = self.lower(node.value)
            assert isinstance(array, Array)
            return tuple(map(_Bare, array.parts))
        return super().lower_Attribute(node)

    def attribute_of(self, owner: Value, node: ast.Attribute) -> Value:
        """A field is converted when it is read, since paths meet without looking at it."""
        return self.as_noted(super().attribute_of(owner, node), node, "read")

    def subscripted(self, node: ast.expr) -> Value:
        is_users = not isinstance(node, ast.Name) or node.id.isidentifier()
        return super().subscripted(node) if is_users else self.lower(node)

    def as_noted(self, value: Value, node: ast.AST, what: object = None) -> Value:
        return _conformed(self.cx, self.info.notes.get((self.path, node, what)), value)

    def bounds(self, node: ast.expr) -> Value:
        """The first value of a loop over a range, whether it is reversed, and its bounds."""
        steps = self.lower(node)
        assert isinstance(steps, range | Range)
        counter = count_over(self.cx, steps)
        return counter.item(), isinstance(steps, Range) and steps.is_reversed, *counter.bounds

    def arguments(self) -> Value:
        self.b.emit(*self.info.prologue)
        self.cx.heap = self.info.heap
        return self.info.arguments


def _conformed(cx: Context, model: Value, value: Value) -> Value:
    """`value` as it is where it meets other paths, if the front end made `model` for them all."""
    model = model.value if isinstance(model, Maybe) else model
    value = like(cx, model, value)
    if is_bool(model) and (not isinstance(model, Scalar) or is_fixed(model.expr)):
        return value if isinstance(model, bool) and isinstance(value, bool) else model
    if isinstance(model, Scalar) and is_number(value):
        is_alike = isinstance(value, Scalar) and value.type is model.type
        if is_alike and (model.exact or is_fixed(model.expr)):
            return value
        return model.holding(cx.b.var(convert(cx, value, model.type)))
    if isinstance(model, tuple) and isinstance(value, tuple) and len(model) == len(value):
        return tuple_like(model, [_conformed(cx, *pair) for pair in zip(model, value, strict=True)])
    if isinstance(model, Array) and isinstance(value, Array) and model.ndim == value.ndim:
        parts = zip(model.parts, value.parts, strict=True)
        array = value.with_parts([own if is_fixed(part) else cx.b.var(own) for part, own in parts])
        array.name, array.spaces = model.name, model.spaces
        return array
    return value


class Compiler:
    """Makes the operations of one kernel."""

    def __init__(self, info: DebugInfo, evaluator: Callable[..., Any]) -> None:
        self.info = info
        self.evaluator = evaluator
        self.forms: dict[Hashable, Form] = {}
        self.numbers: translation.Numbers = {}
        self.record_words = _record_words(info.cx)
        self.fragments = Splitter(Arithmetic())

    def pieces(self, part: ir.Var) -> list[ir.Var]:
        """A fragment is held as several numbers."""
        return self.fragments.holders(part) if part.type.kind == "fragment" else [part]

    def operation(self, site: Site, path: tuple[object, ...], operands: Sequence[Any]) -> Operation:
        cx, lowering = self.info.cx, Templates(self.info, site.func, path)
        inputs: list[ir.Var] = []
        callees: list[Func] = []
        structs: dict[Struct, tuple[Instance, ir.Var]] = {}

        def call(cx: Context, func: Func, args: Any, keywords: Any, is_library: bool) -> Value:
            if is_library or cx.calls:
                return inline(cx, func, args, keywords, is_library)
            callees.append(func)
            given = bound(cx, func, args, keywords)
            return tuple(given[name] for name in parameters_of(func))

        cx.inline, cx.heap, sites = call, {}, len(cx.sites)
        with cx.b.collect() as statements:
            for name, operand in zip(site.names, operands, strict=True):
                lowering.names[name] = self._lifted(operand, name, inputs, structs)
            before = dict(cx.heap)
            value = lowering.lower(site.template)
            result = _Result(self, value, dict(structs.values()), before)
        body = flatten(ir.rewrite(cx.filled(statements), self.fragments.statement))
        body = (*body, ir.Print(translation.RESULT, (*result.values,)))
        kernel = ir.Kernel("", cx.block or (1, 1, 1), (), (), body, cx.b.messages)
        if len(cx.sites) > sites:
            if _record_words(cx) > self.record_words:
                del cx.sites[sites:]
                reason = "a constant that this launch was compiled for has been assigned to."
                raise lowering.located(LoweringError(reason), site.template)
            kernel, _ = child_launches.with_children(kernel, cx.sites, ())
        is_async = isinstance(site.template, ast.Call) and not callees
        if not is_async and ir.holds(body, ir.Barrier, ir.Warp, ir.GridSync):
            raise UnsupportedError(
                "The simulator cannot wait for other threads inside an operator or a property. "
                "Make it a method, or use another device."
            )
        text = translation.translate(kernel, self.numbers, inputs, result.text, is_async)
        sync = next((stmt for stmt in body if isinstance(stmt, ir.GridSync)), None)
        function = translation.load(text, cx.b.messages, _sync=sync, **result.names)
        return Operation(function, callees[0] if callees else None, operands)

    def _lifted(
        self,
        operand: Any,
        name: str,
        inputs: list[ir.Var],
        structs: dict[Struct, tuple[Instance, ir.Var]],
    ) -> Value:
        """The front end's value for an operand, with a new input for each of its parts."""

        def new_input(expr: ir.Expr) -> ir.Expr:
            inputs.extend(self.pieces(var := ir.Var(name, _storage(expr.type))))
            return ir.bitcast(var, expr.type)

        if isinstance(operand, Typed):
            return with_parts(operand.form.model, new_input)
        if isinstance(operand, tuple | list):  # Python gives `*rest` a list
            return tuple_like(
                operand, [self._lifted(item, name, inputs, structs) for item in operand]
            )
        if isinstance(operand, Struct):
            if operand not in structs:
                structs[operand] = instance, _ = (
                    Instance(operand._state.model),
                    ir.Var(name, ir.REF),
                )
                inputs.append(structs[operand][1])
                fields = self._lifted(operand._state, name, inputs, structs)
                assert isinstance(fields, tuple)
                self.info.cx.heap[instance] = fields
            return structs[operand][0]
        return admit(self.info.cx, operand, name)


def parameters_of(func: Func) -> tuple[str, ...]:
    declared = func.syntax.tree.args
    rest = [declared.vararg] if declared.vararg else []
    return tuple(
        a.arg for a in (*declared.posonlyargs, *declared.args, *rest, *declared.kwonlyargs)
    )


def _record_words(cx: Context) -> int:
    """The most that a child launch records of its arguments, or -1 if there is no launch."""
    return max((sum(arg.words for arg in site.args) for site in cx.sites), default=-1)


def _storage(type: ir.Type) -> ir.Type:
    """A part that is a narrow float is held as its bits."""
    return ir.integer_type(type.bits, False) if type.is_float and type.is_narrow else type


class _Result:
    """`text` builds a value from the expressions `values` and the objects `names`.

    It first updates the `operands` whose fields are no longer as they were `before`.
    """

    def __init__(
        self,
        compiler: Compiler,
        value: Value,
        operands: dict[Instance, ir.Var],
        before: dict[Instance, tuple[Value, ...]],
    ) -> None:
        self.compiler = compiler
        self.values: list[ir.Expr] = []
        self.names: dict[str, Any] = {}
        self.operands = operands
        self.made: dict[Instance, str] = {}
        heap = compiler.info.cx.heap
        updates = [
            f"{self.written(each)}._update({self.written(heap[each])}), "
            for each in operands
            if heap[each] is not before[each]
        ]
        self.text = (
            f"({''.join(updates)}{self.written(value)})[-1]" if updates else self.written(value)
        )

    def name(self, constant: object) -> str:
        self.names[name := f"_k{len(self.names)}"] = constant
        return name

    def struct(self, instance: Instance) -> str:
        if instance in self.operands:
            self.values.append(self.operands[instance])
            return f"{{{len(self.values) - 1}}}"
        if instance in self.made:
            return self.made[instance]
        name = self.made[instance] = f"_s{len(self.made)}"
        fields = self.written(self.compiler.info.cx.heap[instance])
        return f"({name} := {self.name(Struct)}({fields}))"

    def written(self, value: Value | ir.Expr) -> str:
        cx = self.compiler.info.cx
        value = value.expr if isinstance(value, _Bare) else value
        if isinstance(value, ir.Expr):
            self.values.append(ir.bitcast(value, _storage(value.type)))
            return f"{{{len(self.values) - 1}}}"
        if isinstance(value, tuple):
            items = "".join(f"{self.written(item)}, " for item in value)
            return f"{self.name(tuple_like)}({self.name(value)}, ({items}))"
        if isinstance(value, Instance):
            return self.struct(value)
        if not has_form(value):
            return self.name(value)
        parts: list[ir.Expr] = []

        def gathered(expr: ir.Expr) -> ir.Expr:
            parts.extend(self.compiler.pieces(var := cx.b.var(expr)))
            return var

        value = with_parts(value, gathered)
        form = self.compiler.forms.setdefault(signature(value), Form(value))
        shown = ""
        if isinstance(value, Scalar):
            shown = self.written(computable(cx, value))
        elif isinstance(value, Array):
            shown = f"{self.name(self.compiler.evaluator)}(_t)"
        held = "".join(f"{self.written(part)}, " for part in parts)
        return f"{self.name(form.make)}(({held}), {shown})"
