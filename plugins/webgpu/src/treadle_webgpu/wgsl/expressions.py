"""Prints the IR's expressions as WGSL.

An 8- or 16-bit integer is held in 32 bits, extended by its sign. WGSL evaluates constant
expressions while compiling and refuses those that overflow or are not finite, so any that the IR
has left unfolded is hidden behind `ZERO`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable

import numpy as np

from treadle.compiler import ir

ZERO = ir.Param("zero", ir.U32, ir.Hidden.UNBOUND)  # 0 at run time, which no compiler can know
THREAD = ir.Special("thread_idx")  # workgroups have one dimension

_MAX_DEPTH = 24  # naga's parser recurses, and gives up on deep nesting
_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "rem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
}
_FUNCTIONS = {
    **{name: name for name in ("min", "max", "abs", "sqrt", "floor", "ceil", "trunc", "fma")},
    "rint": "round",
    "popcount": "countOneBits",
    "clz": "countLeadingZeros",
    "ctz": "countTrailingZeros",
    "bit_reverse": "reverseBits",
}
_SUFFIXES = {"i32": "i", "u32": "u", "i64": "li", "u64": "lu", "f32": "f", "f64": "lf"}

Named = ir.Var | ir.Param | ir.Special | ir.Buffer


def type_name(type: ir.Type) -> str:
    return "bool" if type is ir.BOOL else f"{type.kind[0]}{max(32, type.bits)}"


class Expressions:
    """`emit` takes the `let` lines that must come before the statement being printed."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self.params: list[ir.Param] = []  # those printed so far
        self._emit = emit
        self._names: dict[object, str] = {}
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        """A new identifier. None of WGSL's own words, nor the printer's, ends like this."""
        stem = "_".join(re.findall("[A-Za-z0-9]+", hint))[:32].rstrip("_")
        stem = stem if stem[:1].isalpha() else f"v{stem}"
        self._counts[stem] = count = self._counts.get(stem, -1) + 1
        return f"{stem}_{count}"

    def name(self, node: Named) -> str:
        if isinstance(node, ir.Special):
            return "thread" if node is THREAD else f"block.{'xyz'[node.axis]}"
        if node not in self._names:
            self._names[node] = self.fresh(node.name)
            if isinstance(node, ir.Param):
                self.params.append(node)
        return ("params." if isinstance(node, ir.Param) else "") + self._names[node]

    def whole(self, expr: ir.Expr) -> str:
        """The text of an expression that needs no parentheses around it."""
        return _bare(self.text(expr))

    def text(self, expr: ir.Expr, depth: int = 0) -> str:
        """The text of an operand. If it starts with a parenthesis, that encloses all of it."""
        if isinstance(expr, ir.Const):
            return self._constant(expr)
        if not isinstance(expr, ir.Op):
            return self.name(expr)
        if depth == _MAX_DEPTH:
            name = self.fresh("part")
            self._emit(f"let {name} = {self.whole(expr)};")
            return name
        args = [self.text(arg, depth + 1) for arg in expr.args]
        for index, arg in enumerate(expr.args):
            if isinstance(arg, ir.Const) and _must_hide(expr, index):
                args[index] = self.hidden(arg)
        return _operation(expr, args)

    def hidden(self, constant: ir.Const) -> str:
        type, zero = constant.type, self.name(ZERO)
        if type is ir.BOOL:
            return f"({zero} {'==' if constant.value else '!='} 0u)"
        if type.is_narrow:
            type = ir.I32 if type.kind == "int" else ir.U32
        bits = ir.to_bits(type, constant.value)
        text = f"({bits:#x}lu | u64({zero}))" if type.bits == 64 else f"({bits:#x}u | {zero})"
        return text if type.kind == "uint" else f"bitcast<{type_name(type)}>{text}"

    def _constant(self, constant: ir.Const) -> str:
        type, value = constant.type, constant.value
        if type is ir.BOOL:
            return "true" if value else "false"
        if not math.isfinite(value):
            return self.hidden(constant)
        suffix = _SUFFIXES[type_name(type)]
        if type.kind == "int" and value == type.min:
            return f"({int(value) + 1}{suffix} - 1{suffix})"
        text = str(np.float32(value)) if type is ir.F32 else repr(value)
        return f"({text}{suffix})" if text.startswith("-") else text + suffix


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text


def _must_hide(expr: ir.Op, index: int) -> bool:
    arg = expr.args[index]
    assert isinstance(arg, ir.Const)
    if all(isinstance(other, ir.Const) for other in expr.args):
        return True
    if arg.type.is_float:
        # Drivers take x * 0 for 0 and x + 0 for x, which loses NaNs and the sign of zero.
        return arg.value == 0 and expr.op in ("add", "sub", "mul", "div", "fma")
    if expr.op in ("shl", "shr"):
        return index == 1 and not 0 <= arg.value < arg.type.bits
    return expr.op in ("div", "rem") and index == 1 and arg.value == 0


def _operation(expr: ir.Op, args: list[str]) -> str:
    name, source, first, last = expr.op, expr.args[0].type, args[0], args[-1]
    if name == "cast":
        return _cast(expr, first)
    if name == "bitcast":
        return _bitcast(expr.type, first)
    if name == "select":
        return f"select({', '.join(map(_bare, args[::-1]))})"
    if name == "not":
        return f"({'!' if source is ir.BOOL else '~'}{first})"
    if name == "neg":
        return f"(0 - {first})" if source.kind == "uint" else f"(-{first})"
    if name in ("shl", "shr"):
        count = expr.args[1]
        if isinstance(count, ir.Const) and 0 <= count.value < source.bits:
            last = f"{count.value}u"
        elif source is not ir.U32:
            last = f"u32({last})"
        return f"({first} {'<<' if name == 'shl' else '>>'} {last})"
    if name == "ne" and source.is_float:
        return f"(!({first} == {last}))"  # naga's != is false for a NaN
    if name == "xor" and source is ir.BOOL:
        return f"({first} != {last})"
    if name in _INFIX:
        return f"({first} {_INFIX[name]} {last})"
    return f"{_FUNCTIONS[name]}({', '.join(map(_bare, args))})"


def _cast(expr: ir.Op, value: str) -> str:
    source, type = expr.args[0].type, expr.type
    if type is ir.BOOL:
        return f"(!({value} == 0))" if source.is_float else f"({value} != 0)"
    if source.bits < type.bits == 64 and {source.kind, type.kind} == {"int", "uint"}:
        value = f"{source.kind[0]}64({value})"  # naga would extend by the result's signedness
    if type_name(source) != type_name(type):
        value = f"{type_name(type)}({_bare(value)})"
    fits = source is ir.BOOL or (type.min <= source.min and source.max <= type.max)
    return _wrapped(type, value) if type.is_narrow and not fits else value


def _bitcast(type: ir.Type, value: str) -> str:
    if not type.is_narrow:
        return f"bitcast<{type_name(type)}>({_bare(value)})"
    return _wrapped(type, f"{type_name(type)}({value})")


def _wrapped(type: ir.Type, value: str) -> str:
    spare = 32 - type.bits
    return (
        f"({value} & {type.max}u)"
        if type.kind == "uint"
        else f"(({value} << {spare}u) >> {spare}u)"
    )
