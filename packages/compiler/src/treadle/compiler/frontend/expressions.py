"""Lowers the expressions of one call of a function."""

from __future__ import annotations

import ast
import builtins
import types
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, EnumType
from typing import Any

from treadle.compiler import ir, limits
from treadle.compiler.frontend import arrays, calls, operators, overloads, sequences, structs, text
from treadle.compiler.frontend.attributes import attribute, hint
from treadle.compiler.frontend.comparisons import compare, compared, contains
from treadle.compiler.frontend.compounds import (
    BoundMethod,
    Listed,
    complex_of,
    fields_of,
    is_sequence,
    model_of,
)
from treadle.compiler.frontend.constants import admit, mapping_of
from treadle.compiler.frontend.context import Context
from treadle.compiler.frontend.descriptions import describe
from treadle.compiler.frontend.guards import MISSING
from treadle.compiler.frontend.liveness import assigned_names
from treadle.compiler.frontend.merging import owned
from treadle.compiler.frontend.paths import choose
from treadle.compiler.frontend.promotion import truth
from treadle.compiler.frontend.syntax import syntax_of
from treadle.compiler.frontend.values import (
    INCOMPARABLE,
    NO_METHOD,
    UNBOUND,
    Array,
    Conflict,
    FromEnd,
    Instance,
    LoweringError,
    Maybe,
    Method,
    Scalar,
    Value,
    from_expr,
    is_bool,
    is_constant,
    is_number,
    known,
    require_within,
)
from treadle.compiler.language import Func
from treadle.compiler.prelude.mappings import Mapping
from treadle.compiler.prelude.vectors import Tensor
from treadle.compiler.source import Launchable

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.MatMult: "matmul",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}

_INSTEAD = {
    "DictComp": ("dict comprehensions", "Build the dict outside the kernel."),
    "Set": ("sets", "Use a tuple."),
    "SetComp": ("sets", "Use a tuple."),
    "Lambda": ("lambdas", "Define a @td.func outside the kernel."),
    "NamedExpr": (":=", "Assign in a statement of its own."),
    "Yield": ("generators", "Write the values to an array."),
    "YieldFrom": ("generators", "Write the values to an array."),
    "FunctionDef": ("nested functions", "Define a @td.func outside the kernel."),
    "ClassDef": ("classes", "Define a dataclass or a NamedTuple outside the kernel."),
    "Delete": ("`del`", "Leave it out: variables cost nothing once they are unused."),
    "With": ("`with`", "Write its body on its own."),
    "Raise": ("`raise`", 'Write `assert condition, "message"`, which raises KernelError.'),
    "Try": ("`try`", "Test for the case with `if`."),
    "Import": ("`import`", "Import it outside the kernel."),
    "ImportFrom": ("`import`", "Import it outside the kernel."),
    "Global": ("`global`", "Write results to an array argument."),
    "Nonlocal": ("`nonlocal`", "Write results to an array argument."),
}


class Expressions:
    """`names` holds the value of each local variable at the place being lowered."""

    def __init__(self, cx: Context, func: Func) -> None:
        self.cx = cx
        self.b = cx.b
        self.fn = func.fn
        self.syntax = syntax_of(func)
        self.names: dict[str, Value] = {}
        self.unused: ast.expr | None = None  # whose value is being dropped, or only named

    def lower(self, node: ast.expr | ast.stmt) -> Value:
        """Lower a node at its own position, which any refusal inside it takes too."""
        outer = self.b.pos
        if not self.cx.keeps_position:
            self.b.pos = self.syntax.position(node)
        try:
            self.cx.spend(1)
            value = getattr(self, "lower_" + type(node).__name__, self.unsupported)(node)
        except LoweringError as refusal:
            raise self.located(refusal, node) from None
        finally:
            self.b.pos = outer
        self.cx.note(value, node)
        return value

    def values_of(self, names: Iterable[str]) -> dict[str, Value]:
        """A branch saves and restores only what it assigns, however many variables there are."""
        return {name: self.names.get(name, UNBOUND) for name in names}

    def located(self, refusal: LoweringError, node: ast.expr | ast.stmt) -> Exception:
        if self.cx.in_library:
            return refusal
        return self.syntax.error(str(refusal), node)

    def unsupported(self, node: ast.AST) -> None:
        kind = type(node).__name__
        what, instead = _INSTEAD.get(kind, (f"{kind} syntax", "Do this outside the kernel."))
        raise LoweringError(f"kernels do not support {what}. {instead}")

    def condition(self, node: ast.expr) -> ir.Expr:
        """Whether an expression is true. Its operands need no common type."""
        if isinstance(node, ast.BoolOp):
            result = self.condition(node.values[0])
            for operand in node.values[1:]:
                result = self._connect(isinstance(node.op, ast.And), result, operand)
            return result
        try:
            return truth(self.cx, self.lower(node))
        except LoweringError as refusal:
            raise self.located(refusal, node) from None

    def _connect(self, is_and: bool, first: ir.Expr, second: ast.expr) -> ir.Expr:
        sides = [lambda: from_expr(self.condition(second)), lambda: not is_and]
        return truth(self.cx, choose(self.cx, first, *(sides if is_and else sides[::-1])))

    def lower_Constant(self, node: ast.Constant) -> Value:
        if isinstance(node.value, bytes):
            if (own := self.cx.dialect.admit(self.cx, node.value, "bytes")) is not NO_METHOD:
                return own
            raise LoweringError("kernels do not support bytes values. Use a tuple of numbers.")
        if isinstance(node.value, complex):
            return complex_of(node.value.real, node.value.imag)
        return node.value

    def lower_Name(self, node: ast.Name) -> Value:
        name = node.id
        value = self.names.get(name, UNBOUND)
        if value is UNBOUND:
            if name not in self.syntax.assigned:
                return self._outer_name(name)
            value = self.unbound(name)
        if isinstance(value, Maybe):
            if value.may_be_none:
                self.b.check(value.is_bound, f"{name} is used where it is None")
            elif self.cx.dialect.is_pedantic:
                self.b.check(value.is_bound, f"{name} is used before it has a value")
            value = value.value
        if isinstance(value, Conflict):
            raise LoweringError(
                f"{name} is {value.reason}. Give it one kind of value, or use two names."
            )
        return value

    def unbound(self, name: str) -> Value:
        raise LoweringError(f"{name} is used before it has a value. Assign it earlier.")

    def _outer_name(self, name: str) -> Value:
        fn, guards = self.fn, self.cx.guards
        if fn.__closure__ and name in fn.__code__.co_freevars:
            cell = fn.__closure__[fn.__code__.co_freevars.index(name)]
            found = cell.cell_contents if structs.is_prelude(fn) else guards.cell(cell, name)
        else:
            scope = fn.__globals__
            found = (
                scope.get(name, MISSING) if self.cx.in_library else guards.item(scope, name, name)
            )
            if found is MISSING:
                found = getattr(builtins, name, MISSING)
        if found is MISSING:
            close = hint(name, [*self.names, *fn.__globals__, *vars(builtins)])
            raise LoweringError(f"{name} is not defined.{close}")
        return admit(self.cx, found, name)

    def lower_Attribute(self, node: ast.Attribute) -> Value:
        return self.attribute_of(self.lower(node.value), node)

    def attribute_of(self, owner: Value, node: ast.Attribute) -> Value:
        value = attribute(self.cx, owner, node.attr)
        is_of_struct = isinstance(owner, Array | Instance) or model_of(owner)
        if is_of_struct and not isinstance(value, Method):
            self.cx.note(value, node, "read")  # a call that follows may change what this has read
        return value

    def lower_List(self, node: ast.List) -> Value:
        return Listed(self._spread(node.elts))

    def lower_Dict(self, node: ast.Dict) -> Value:
        pairs: dict[object, tuple[Value, Value]] = {}
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            key = known(self.lower(key_node)) if key_node else Conflict("")
            if not is_constant(key):
                raise LoweringError("a dict's keys must be constants, and each written out.")
            pairs[key] = key, self.lower(value_node)
        return mapping_of(*([pair[at] for pair in pairs.values()] for at in (0, 1)))

    def lower_Tuple(self, node: ast.Tuple) -> Value:
        return tuple(self._spread(node.elts))

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += sequences.items(self.cx, self.lower(node.value))
                require_within(limits.SEQUENCE_ITEMS, len(values))
            else:
                values.append(self.lower(node))
        return values

    def lower_BinOp(self, node: ast.BinOp) -> Value:
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.lower(chain[-1].left)
        for count, link in enumerate(reversed(chain), 1):
            right = self.lower(link.right)
            try:
                value = self.binary(link.op, value, right)
            except LoweringError as refusal:
                raise self.located(refusal, link) from None
            if count % operators.MAX_TERMS == 0:
                value = owned(self.cx, value, "partial")
        return value

    def binary(self, operator: ast.operator, left: Value, right: Value) -> Value:
        return overloads.binary(self.cx, OPERATORS[type(operator)], left, right)

    def lower_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return from_expr(ir.op("not", self.condition(node.operand)))
        return overloads.unary(self.cx, OPERATORS[type(node.op)], self.lower(node.operand))

    def lower_BoolOp(self, node: ast.BoolOp) -> Value:
        is_and = isinstance(node.op, ast.And)

        def value_from(at: int) -> Value:
            value = self.lower(node.values[at])
            if at == len(node.values) - 1:
                return value
            kept = not is_and if is_bool(value) else owned(self.cx, value, "operand")
            cond = truth(self.cx, value if is_bool(value) else kept)
            sides = [lambda: value_from(at + 1), lambda: kept]
            value = choose(self.cx, cond, *(sides if is_and else sides[::-1]))
            self.cx.note(value, node, at)
            return value

        return value_from(0)

    def lower_IfExp(self, node: ast.IfExp) -> Value:
        cond = self.condition(node.test)
        return choose(self.cx, cond, lambda: self.lower(node.body), lambda: self.lower(node.orelse))

    def lower_Compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, at: int) -> Value:
            right = self.lower(node.comparators[at])
            if at == len(node.ops) - 1:
                return self._compare(node.ops[at], left, right)
            right = owned(self.cx, right, "operand")
            holds = truth(self.cx, self._compare(node.ops[at], left, right))
            return choose(self.cx, holds, lambda: chain(right, at + 1), lambda: False)

        match node:
            case ast.Compare(
                ast.Name(name), [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]
            ):
                held = self.names.get(name, UNBOUND)
                if isinstance(held, Maybe) and held.may_be_none:
                    is_none = ir.op("not", held.is_bound)
                    return from_expr(is_none if isinstance(test, ast.Is) else held.is_bound)
        return chain(self.lower(node.left), 0)

    def _compare(self, operator: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(operator, ast.Is | ast.IsNot):
            own = self.cx.dialect.binary(self.cx, "is_", left, right)
            holds = _identical(self.cx, left, right) if own is NO_METHOD else truth(self.cx, own)
        elif isinstance(operator, ast.In | ast.NotIn):
            holds = contains(self.cx, right, left)
        else:
            name = OPERATORS[type(operator)]
            result = self.cx.dialect.binary(self.cx, name, left, right)
            return compared(self.cx, name, left, right) if result is NO_METHOD else result
        is_negated = isinstance(operator, ast.IsNot | ast.NotIn)
        return from_expr(ir.op("not", holds) if is_negated else holds)

    def lower_Subscript(self, node: ast.Subscript) -> Value:
        owner, index = self.subscripted(node.value), self.index(node.slice)
        if isinstance(owner, Array):
            return arrays.read(self.cx, owner, index)
        if isinstance(owner, range):
            owner = sequences.items(self.cx, owner)
        if not isinstance(owner, Tensor) and structs.method(self.cx, owner, "__getitem__"):
            return structs.special(self.cx, owner, "__getitem__", _counted_back(index))
        if is_sequence(owner):
            return sequences.item(self.cx, owner, index)
        if isinstance(index, str) and index in (fields_of(type(owner)) or ()):
            return attribute(self.cx, owner, index)
        if isinstance(owner, EnumType) and isinstance(index, str):
            return attribute(self.cx, owner, index)
        if isinstance(owner, Launchable):
            from treadle.compiler.frontend.children import configured

            return configured(self.cx, owner, index)
        raise LoweringError(f"{describe(owner)} cannot be indexed; only arrays and tuples can.")

    def subscripted(self, node: ast.expr) -> Value:
        """The value of `node`; an array takes the name that it has here, for messages."""
        value = self.lower(node)
        if isinstance(value, Array) and isinstance(node, ast.Name) and value.name != node.id:
            value = value.with_parts(list(value.parts))
            value.name = node.id
        return value

    def index(self, node: ast.expr | None) -> Value:
        match node:
            case None:
                return None
            case ast.Slice():
                # As Any, or mypy takes minutes to match three Values with `slice`'s overloads.
                parts: list[Any] = [self.index(n) for n in (node.lower, node.upper, node.step)]
                return slice(*parts)
            case ast.Tuple() if not any(isinstance(item, ast.Starred) for item in node.elts):
                return tuple(map(self.index, node.elts))
        value = self.lower(node)
        negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
        if negated and isinstance(number := known(value), int) and number < 0:
            return FromEnd(-number)
        return value

    def lower_Call(self, node: ast.Call) -> Value:
        callee = self.lower(node.func)
        if calls.takes_index(callee) and len(node.args) > 1 and not _has_star(node.args[:2]):
            args = [self.subscripted(node.args[0]), self.index(node.args[1])]
            args += self._spread(node.args[2:])
        else:
            args = self._spread(node.args)
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise LoweringError("kernels do not support **arguments. Name each one.")
            keywords[keyword.arg] = self.lower(keyword.value)
        callee, args, keywords = self.cx.dialect.resolved(self.cx, callee, args, keywords)
        if isinstance(callee, tuple) and type(callee) is BoundMethod:
            args.insert(0, callee[1])
            callee = callee[0]
        elif method := structs.method(self.cx, callee, "__call__"):
            callee, args = structs.as_func(method), [callee, *args]
        elif isinstance(callee, types.FunctionType) and structs.is_prelude(callee):
            callee = structs.as_func(callee)
        if not isinstance(callee, Func):
            self.cx.caller = self.fn
            return calls.call(self.cx, callee, args, keywords)
        outer, self.cx.path = self.cx.path, (*self.cx.path, node)
        result = self.cx.inline(self.cx, callee, args, keywords, structs.is_prelude(callee))
        self.cx.path = outer
        if isinstance(result, Maybe):  # in a dialect that has optionals
            if node is self.unused:
                self.cx.note(result, node, "result")
                return result
            self.b.check(result.is_bound, f"{callee.fn.__name__} gave None, which is then used")
            result = result.value
        self.cx.note(result, node, "result")
        return result

    def lower_ListComp(self, node: ast.ListComp) -> Value:
        return Listed(self.lower_GeneratorExp(node))

    def lower_GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> tuple[Value, ...]:
        outer = self.values_of(assigned_names(clause.target for clause in node.generators))
        try:
            return tuple(self._generate(node.elt, node.generators))
        finally:
            self.names |= outer

    def _generate(self, result: ast.expr, clauses: list[ast.comprehension]) -> Iterator[Value]:
        if not clauses:
            yield self.lower(result)
            return
        outer = self.cx.path
        for copy, item in enumerate(sequences.items(self.cx, self.iterated(clauses[0].iter))):
            self.cx.spend(1)
            self.cx.path = *outer, (clauses[0], copy)
            self.assign(clauses[0].target, item, in_place=False)
            if all(map(self._constant_condition, clauses[0].ifs)):
                yield from self._generate(result, clauses[1:])
        self.cx.path = outer

    def iterated(self, node: ast.expr) -> Value:
        """What a loop over `node` goes through: of a dict, its keys."""
        values = self.lower(node)
        if model_of(values) is Mapping:
            self.cx.note(values := sequences.items(self.cx, values), node, "keys")
        return values

    def _constant_condition(self, node: ast.expr) -> Any:
        cond = self.condition(node)
        if not isinstance(cond, ir.Const):
            message = "a generator's `if` must be known at compile time. Write a `for` loop."
            raise self.located(LoweringError(message), node)
        return cond.value

    def assign(self, target: ast.expr, value: Value, in_place: bool = True) -> None:
        raise NotImplementedError

    def lower_JoinedStr(self, node: ast.JoinedStr) -> Value:
        whole = text.joined(self.cx, [self.lower(part) for part in node.values])
        return whole if whole.values else whole.template.format()

    def lower_FormattedValue(self, node: ast.FormattedValue) -> Value:
        value = self.lower(node.value)
        spec = self.lower(node.format_spec) if node.format_spec else ""
        if not isinstance(spec, str):
            raise LoweringError("a format must be known at compile time. Use a td.Const parameter.")
        return text.formatted(self.cx, value, spec, quoted=node.conversion == ord("r"))


def _has_star(nodes: list[ast.expr]) -> bool:
    return any(isinstance(node, ast.Starred) for node in nodes)


def _counted_back(index: Value) -> Value:
    if type(index) is tuple:
        return tuple(map(_counted_back, index))
    return -index.count if isinstance(index, FromEnd) else index


def _is_singleton(value: Value) -> bool:
    return is_bool(value) or issubclass(model_of(value) or object, Enum)


def _identical(cx: Context, left: Value, right: Value) -> ir.Expr:
    if _is_singleton(left) and _is_singleton(right):
        return compare(cx, "eq", left, right)
    for value, other in ((left, right), (right, left)):
        if isinstance(value, Conflict):
            raise LoweringError(f"this is {value.reason}. Give it one kind of value.")
        is_varying = isinstance(value, (Scalar, tuple, Instance, *INCOMPARABLE)) or (
            is_number(value) and not isinstance(value, bool)
        )
        if is_varying and other is not None:
            remedy = "Only `is None` can" if isinstance(value, INCOMPARABLE) else "Use =="
            raise LoweringError(f"`is` cannot compare {describe(value)}. {remedy}.")
    return ir.const(ir.BOOL, left is right)
