"""The operations of expressions, their typing rules, and constructors that fold constants.

Operands share one type, which is bool or 32 or 64 bits wide except in select, cast and bitcast.

Integers wrap. div and rem truncate; MIN / -1 is MIN; a zero divisor gives an unspecified value.
shl and shr (arithmetic if signed) give an unspecified value for a count outside 0..bits-1.
clz and ctz of 0 are the width. in_range(i, n) is 0 <= i < n, for n >= 0.

Floats follow IEEE 754, and add may fuse with mul. min and max ignore a NaN. Of the comparisons
only ne holds for a NaN. rint rounds ties to even. MATH follows C's functions of the same names.
`op("unfused", x)` is made of the others. It equals x, but no add fuses with a mul across it.

cast rounds once, to nearest even; float to integer truncates and saturates, with NaN as 0; to bool
is `!= 0`; overflow to float8_e4m3fn is NaN, as in ml_dtypes.

"either:NAME" is its first operand, or where a target has such an instruction, "native:NAME.TYPE" of
the others. Only the target knows what a "native:" operation does.
"""

from __future__ import annotations

from treadle.compiler.ir.folding import fold, round_to
from treadle.compiler.ir.nodes import Const, Expr, Hazard, Op
from treadle.compiler.ir.types import BOOL, Type, integer_type

_NUMBER = ("int", "uint", "float")
_INTEGER = ("int", "uint")
_BITS = ("int", "uint", "bool")
_FLOAT = ("float",)


def _rules(
    names: str, arity: int, kinds: tuple[str, ...]
) -> dict[str, tuple[int, tuple[str, ...]]]:
    return dict.fromkeys(names.split(), (arity, kinds))


_MATH_RULES = _rules(
    "exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf erfc cbrt rsqrt lgamma tgamma",
    1,
    _FLOAT,
) | _rules("pow atan2 hypot fmod remainder", 2, _FLOAT)
MATH = frozenset(_MATH_RULES)  # what `expand_math` can write in terms of the other operations
PREDICATES = frozenset({"eq", "ne", "lt", "le", "in_range", "isnan"})

# name -> (operand count, allowed kinds)
RULES = (
    _rules("add sub mul div min max lt le", 2, _NUMBER)
    | _rules("neg abs", 1, _NUMBER)
    | _rules("eq ne", 2, (*_NUMBER, "bool", "ref"))
    | _rules("rem shl shr mulhi in_range", 2, _INTEGER)
    | _rules("popcount clz ctz bit_reverse", 1, _INTEGER)
    | _rules("and or xor", 2, _BITS)
    | _rules("not", 1, _BITS)
    | _rules("sqrt floor ceil trunc rint isnan", 1, _FLOAT)
    | _rules("copysign", 2, _FLOAT)
    | _rules("fma", 3, _FLOAT)
    | _MATH_RULES
)


class InvalidIRError(Exception):
    """A front end or pass broke the IR's rules: a fault of Treadle's, not of the kernel."""


def check_op(name: str, result: Type, args: tuple[Expr, ...]) -> None:
    """Raise InvalidIRError unless the operation is well typed."""
    types = [arg.type for arg in args]
    if name == "select":
        valid = types == [BOOL, result, result]
    elif name == "cast":
        valid = len(types) == 1 and "ref" not in (types[0].kind, result.kind)
    elif name == "bitcast":
        valid = len(types) == 1 and types[0].bits == result.bits
        valid = valid and types[0].kind in _NUMBER and result.kind in _NUMBER
    elif ":" in name:
        valid = name.startswith("native:") or types[:1] == [result]
    else:
        arity, kinds = RULES.get(name, (-1, ()))
        valid = (
            types == types[:1] * arity
            and len(types) == arity
            and types[0].kind in kinds
            and not types[0].is_narrow
            and result is (BOOL if name in PREDICATES else types[0])
        )
    if not valid:
        raise InvalidIRError(f"{name}{tuple(types)} -> {result} is not an operation")


def make(name: str, result: Type, args: tuple[Expr, ...], hazard: Hazard | None = None) -> Expr:
    """A checked operation, or something simpler that equals it."""
    check_op(name, result, args)
    if ":" in name:
        is_known = name.startswith("either:") and isinstance(args[0], Const)
        return args[0] if is_known else Op(name, result, args)
    folded = fold(name, result, args)
    return Op(name, result, args, hazard) if folded is None else folded


def const(type: Type, value: bool | int | float) -> Expr:
    """`value` wrapped or rounded to `type`."""
    if type.is_float and type.is_narrow:
        if value == 0 and str(value)[0] != "-":
            return Op("bitcast", type, (Const(integer_type(type.bits, False), 0),))
        raise InvalidIRError(f"there are no {type} constants: cast a float32 or bitcast an integer")
    if type.is_float:
        return Const(type, round_to(type, value))
    return Const(type, bool(value) if type is BOOL else type.wrap(int(value)))


def op(name: str, *operands: Expr | bool | int | float) -> Expr:
    """Apply an operation; Python numbers take the other operands' type. gt and ge swap."""
    if name in ("gt", "ge"):
        return op("l" + name[1], *reversed(operands))
    type = next(x.type for x in operands if not isinstance(x, int | float))
    args = tuple(const(type, x) if isinstance(x, int | float) else x for x in operands)
    if name == "unfused":
        return _unfused(*args)
    return make(name, BOOL if name in PREDICATES else type, args)


def _unfused(x: Expr) -> Expr:
    """Two choices that change nothing, since the largest floats are whole.

    A compiler drops the test for NaN where x is a product of converted integers, and may drop the
    other where it knows that x is whole.
    """
    is_ordinary = op("lt", op("abs", x), 2.0 ** (127 if x.type.bits == 32 else 1023))
    same = select(is_ordinary, x, op("trunc", x))
    return select(op("isnan", x), const(x.type, float("nan")), same)


def select(cond: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return make("select", if_true.type, (cond, if_true, if_false))


def cast(value: Expr, type: Type) -> Expr:
    return value if value.type is type else make("cast", type, (value,))


def bitcast(value: Expr, type: Type) -> Expr:
    return value if value.type is type else make("bitcast", type, (value,))


TRUE = Const(BOOL, True)
FALSE = Const(BOOL, False)
