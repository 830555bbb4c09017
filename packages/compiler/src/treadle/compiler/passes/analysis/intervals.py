"""Bounds on the result of an integer operation, given bounds on its operands."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.compiler import ir

Interval = tuple[int, int]  # both ends included; false is 0 and true is 1


def whole(type: ir.Type) -> Interval:
    return (type.min, type.max) if type.is_integer else (0, 1)


def union(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def contains(outer: Interval, inner: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def unwrapped(name: str, type: ir.Type, args: Sequence[Interval]) -> Interval | None:
    """The range of the exact result, before it wraps to `type`; None if nothing is known."""
    (a0, a1), (b0, b1) = args[0], args[-1]
    counts_fit = b0 >= 0 and b1 < type.bits
    match name:
        case "add":
            return a0 + b0, a1 + b1
        case "sub":
            return a0 - b1, a1 - b0
        case "neg":
            return -a1, -a0
        case "abs":
            return max(a0, -a1, 0), max(-a0, a1)
        case "mul":
            return _span(a0 * b0, a0 * b1, a1 * b0, a1 * b1)
        case "min":
            return min(a0, b0), min(a1, b1)
        case "max":
            return max(a0, b0), max(a1, b1)
        case "shl" if counts_fit:
            return _span(a0 << b0, a0 << b1, a1 << b0, a1 << b1)
        case "shr" if counts_fit:
            return _span(a0 >> b0, a0 >> b1, a1 >> b0, a1 >> b1)
        case "div" if b0 > 0:
            return _span(*(-(-a // b) if a < 0 else a // b for a in (a0, a1) for b in (b0, b1)))
        case "rem" if b0 > 0:
            return max(min(a0, 0), 1 - b1), min(max(a1, 0), b1 - 1)
        case "popcount" | "clz" | "ctz":
            return 0, type.bits
        case "not" if type is ir.BOOL:
            return 1 - a1, 1 - a0
        case "and" if type is ir.BOOL:
            return a0 & b0, a1 & b1
        case "or" if type is ir.BOOL:
            return a0 | b0, a1 | b1
        case "and" if a0 >= 0 or b0 >= 0:
            return 0, min(high for low, high in args if low >= 0)
        case "or" | "xor" if a0 >= 0 and b0 >= 0:
            return 0, (1 << max(a1, b1).bit_length()) - 1
        case "lt":
            return int(a1 < b0), int(a0 < b1)
        case "le":
            return int(a1 <= b0), int(a0 <= b1)
        case "eq":
            return int(a0 == a1 == b0 == b1), int(a0 <= b1 and b0 <= a1)
        case "ne":
            return int(a1 < b0 or b1 < a0), int(not a0 == a1 == b0 == b1)
        case "in_range":
            return int(a0 >= 0 and a1 < b0), 1
    return None


def _span(*values: int) -> Interval:
    return min(values), max(values)
