"""PTX's arithmetic and comparisons."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from treadle.compiler import ir
from treadle.compiler.ir import bitcast, cast, op, select
from treadle.cudacpp.lowering.ptx import rounding
from treadle.cudacpp.lowering.ptx.instruction import (
    Handlers,
    Instruction,
    packed,
    unpacked,
    widened,
)
from treadle.cudacpp.lowering.ptx.registers import CARRY, resized, unsigned

_ARITY = {
    **dict.fromkeys(("neg", "abs", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "min", "max", "copysign", "rem"), 2),
    **dict.fromkeys(("addc", "subc", "mul24"), 2),
    **dict.fromkeys(("fma", "mad", "madc", "mad24", "sad"), 3),
}
_RENAMED = {"lg2": "log2", "ex2": "exp2", "mad": "fma"}
_DIRECTED: dict[str, Callable[..., ir.Expr]] = {
    "add": rounding.add,
    "mul": rounding.mul,
    "div": rounding.div,
    "sqrt": rounding.sqrt,
    "fma": rounding.fma,
}
_ORDERS = ("eq", "ne", "lt", "le", "gt", "ge")
_UNSIGNED_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_SMALLEST = {ir.F16: 2.0**-14, ir.BF16: 2.0**-126, ir.F32: 2.0**-126, ir.F64: 2.0**-1022}


def flushed(x: ir.Expr, type: ir.Type) -> ir.Expr:
    """With zero for what is subnormal as a `type`."""
    if type not in _SMALLEST:
        return x
    return select(op("lt", op("abs", x), _SMALLEST[type]), op("copysign", 0.0, x), x)


def saturated(x: ir.Expr) -> ir.Expr:
    return select(op("gt", x, 0), op("min", x, 1), ir.const(x.type, 0))


def rectified(x: ir.Expr) -> ir.Expr:
    return select(op("lt", x, 0), ir.const(x.type, 0), x)


def saturating_add(a: ir.Expr, b: ir.Expr, name: str = "add") -> ir.Expr:
    total = op(name, cast(a, ir.I64), cast(b, ir.I64))
    return cast(op("max", op("min", total, ir.I32.max), ir.I32.min), ir.I32)


def _compute(i: Instruction) -> None:
    type, count = i.lanes()
    if not type.is_float:
        i.write(_of_integers(i, type))
        return
    cx, mode = i.cx, i.take("rn", "approx", "full", *rounding.DIRECTED)
    flushes, limit, keeps_nan = i.take("ftz"), i.take("sat", "relu"), i.take("NaN")
    sources = [i.read_lanes(n + 1, type, count) for n in range(_ARITY[i.name])]
    results = []
    for lane in zip(*sources, strict=True):
        given = [cx.named(widened(x)) for x in lane]
        given = [cx.let(flushed(x, type)) for x in given] if flushes else given
        result = cx.let(_of_floats(i, type, mode, given))
        for x in given * bool(keeps_nan):
            result = cx.let(select(op("isnan", x), x, result))
        result = cx.let(flushed(result, type)) if flushes else result
        result = {"sat": saturated, "relu": rectified}[limit](result) if limit else result
        results.append(cast(result, type))
    i.write(packed(results))


def _of_floats(i: Instruction, type: ir.Type, mode: str, given: list[ir.Expr]) -> ir.Expr:
    cx, name = i.cx, _RENAMED.get(i.name, i.name)
    if name == "rcp":
        name, given = "div", [ir.const(given[0].type, 1), *given]
    elif name == "sub" and mode in rounding.DIRECTED:
        name, given = "add", [given[0], op("neg", given[1])]
    elif name == "copysign":
        given = given[::-1]
    if mode in rounding.DIRECTED:
        if name not in _DIRECTED or type.is_narrow or (name == "fma" and type is ir.F64):
            raise i.refusal(f" (.{mode})")
        return _DIRECTED[name](cx, mode, *given)
    if name == "fma" and type.is_narrow:  # the product is exact, and the sum is rounded again
        return rounding.add(cx, "odd", cx.let(op("mul", *given[:2])), given[2])
    if mode == "rn" and name in ("add", "sub", "mul"):
        return rounding.unfused(cx, op(name, *(rounding.unfused(cx, x) for x in given)))
    return op(name, *given)


def _of_integers(i: Instruction, type: ir.Type) -> ir.Expr:
    name = i.name
    a, *rest = (widened(i.read(n + 1, type)) for n in range(min(_ARITY[name], 2)))
    if name.startswith(("mul", "mad")):
        a = i.cx.let(_product(i, type, a, rest[0]))
        if name.startswith("mul"):
            return a
        type, rest, name = a.type, [widened(i.read(3, a.type))], "add" + "c" * (name == "madc")
        a = widened(a)
    if name.startswith(("add", "sub")):
        return cast(_sum(i, name, a, rest[0]), type)
    if name == "sad":
        gap = op("sub", op("max", a, *rest), op("min", a, *rest))
        return cast(op("add", gap, widened(i.read(3, type))), type)
    if name in ("div", "rem"):
        i.cx.b.check(op("ne", rest[0], 0), "integer division by zero")
    result = op(name, a, *rest)
    return cast(op("max", result, 0) if i.take("relu") else result, type)


def _product(i: Instruction, type: ir.Type, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    part = i.need("lo", "hi", *["wide"] * (type.bits < 64))
    if i.name.endswith("24"):
        a, b = (cast(op("shr", op("shl", x, 8), 8), ir.I64) for x in (a, b))
        return cast(op("shr", op("mul", a, b), 16 * (part == "hi")), type)
    if part == "wide":
        double = ir.integer_type(2 * type.bits, type.kind == "int")
        return op("mul", cast(a, double), cast(b, double))
    if part == "hi" and type.bits >= 32:
        return op("mulhi", a, b)
    return cast(op("shr", op("mul", a, b), type.bits * (part == "hi")), type)


def _sum(i: Instruction, name: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The names that end in c take the carry, or the borrow."""
    if a.type is ir.I32 and len(name) == 3 and i.take("sat"):
        return saturating_add(a, b, name)
    a, b = (bitcast(x, unsigned(x.type)) for x in (a, b))
    carry = i.registers.read(CARRY, ir.BOOL) if name.endswith("c") else ir.FALSE
    total = i.cx.let(op(name[:3], op(name[:3], a, b), cast(carry, a.type)))
    if i.take("cc"):
        pair = (total, a) if name.startswith("add") else (a, b)
        i.results.append((CARRY, select(carry, op("le", *pair), op("lt", *pair))))
    return total


def _dot(i: Instruction) -> None:
    first, second = (i.type().kind == "int" for _ in range(2))
    a = unpacked(i.read(1, ir.U32), ir.integer_type(8 if i.name == "dp4a" else 16, first))
    b = unpacked(i.read(2, ir.U32), ir.integer_type(8, second))
    if i.name == "dp2a":
        b = b[:2] if i.need("lo", "hi") == "lo" else b[2:]
    products = (op("mul", cast(x, ir.I32), cast(y, ir.I32)) for x, y in zip(a, b, strict=True))
    i.write(reduce(lambda x, y: op("add", x, y), products, i.read(3, ir.I32)))


def _video(i: Instruction) -> None:
    """The instructions on each byte or half of a word, without selectors."""
    name, bits = i.name[1:-1], 32 // int(i.name[-1])
    result, *sources = (ir.integer_type(bits, i.type().kind == "int") for _ in range(3))
    given = (unpacked(i.read(n + 1, ir.U32), type) for n, type in enumerate(sources))
    parts = []
    for pair in zip(*given, strict=True):
        a, b = (cast(x, ir.I32) for x in pair)
        parts.append(op("abs", op("sub", a, b)) if name == "absdiff" else op(name, a, b))
    start = i.read(3, ir.I32)
    if i.take("add"):
        i.write(reduce(lambda x, y: op("add", x, y), parts, start))
        return
    if i.take("sat"):
        parts = [op("max", op("min", x, result.max), result.min) for x in parts]
    i.write(packed([cast(x, result) for x in parts]))


def _comparison(i: Instruction) -> tuple[ir.Expr, ir.Expr]:
    """The outcome and its opposite, each combined with the fourth operand if there is one."""
    name = i.need(*_ORDERS, *_UNSIGNED_ORDERS, *(f"{each}u" for each in _ORDERS), "num", "nan")
    type = i.type()
    a, b = (widened(i.read(n, type)) for n in (1, 2))
    if i.take("ftz"):
        a, b = (i.cx.let(flushed(x, type)) for x in (a, b))
    if name in _UNSIGNED_ORDERS:
        holds = op(_UNSIGNED_ORDERS[name], *(bitcast(x, unsigned(x.type)) for x in (a, b)))
    elif not type.is_float:
        holds = op(name, a, b)
    else:
        unordered = op("or", op("isnan", a), op("isnan", b))
        holds = op(name[:2], a, b) if name[:2] in _ORDERS else ir.const(ir.BOOL, name == "num")
        holds = select(unordered, ir.const(ir.BOOL, name == "nan" or name.endswith("u")), holds)
    holds = i.cx.let(holds)
    if joint := i.take("and", "or", "xor"):
        other = i.read(3, ir.BOOL)
        return op(joint, holds, other), op(joint, op("not", holds), other)
    return holds, op("not", holds)


def _set(i: Instruction) -> None:
    type = i.type()
    truth = cast(_comparison(i)[0], ir.F32 if type.is_float else ir.I32)
    i.write(cast(truth if type.is_float else op("neg", truth), type))


def _select(i: Instruction) -> None:
    type = i.type()
    condition = i.read(3, ir.BOOL) if i.name == "selp" else op("ge", i.read(3, i.type()), 0)
    i.write(select(condition, i.read(1, type), i.read(2, type)))


def _classify(i: Instruction) -> None:
    type = i.type()
    size = i.cx.let(op("abs", i.read(1, type)))
    is_finite = op("lt", size, rounding.INFINITY)
    bits, least = resized(size, unsigned(type)), 1 << (52 if type is ir.F64 else 23)
    is_subnormal = op("and", op("ne", bits, 0), op("lt", bits, least))
    classes = {
        "finite": is_finite,
        "infinite": op("eq", size, rounding.INFINITY),
        "number": op("not", op("isnan", size)),
        "notanumber": op("isnan", size),
        "normal": op("and", is_finite, op("not", is_subnormal)),  # zero too, in PTX
        "subnormal": is_subnormal,
    }
    i.write(classes[i.need(*classes)])


HANDLERS: Handlers = {
    " ".join(_ARITY): _compute,
    "dp4a dp2a": _dot,
    "vadd2 vsub2 vabsdiff2 vmin2 vmax2 vadd4 vsub4 vabsdiff4 vmin4 vmax4": _video,
    "setp": lambda i: i.write_optional(*_comparison(i)),
    "set": _set,
    "selp slct": _select,
    "testp": _classify,
}
