"""Shapes of code that users write, each as the text of a kernel's body at any size n.

A body sees the thread's index `i`, the float32 arrays `x` and `out`, and `picks`, whose int32
elements index `x`. It starts with `v = x[i]`, and what it leaves in `v` is stored in `out[i]`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

THREADS = 64
LENGTH = 1 << 15  # of each array

HELPERS = """
def blend(a, b, t):
    return a + (b - a) * t

def clamp(a, low, high):
    if a < low:
        return low
    if a > high:
        return high
    return a
"""


class Shape(NamedTuple):
    lines: Callable[[int], Iterator[str]]
    n: int


SHAPES: dict[str, Shape] = {}


def shape(n: int) -> Callable[[Callable[[int], Iterator[str]]], None]:
    def register(lines: Callable[[int], Iterator[str]]) -> None:
        SHAPES[lines.__name__.replace("_", " ")] = Shape(lines, n)

    return register


@shape(30)
def straight_line(n):
    yield "w = x[i + 1]"
    for k in range(n):
        yield f"v, w = w * {0.5 + k % 7 / 32} + v * 0.25, v * 0.125 + {k / 1024}"


@shape(16)
def loads(n):
    for k in range(n):
        yield f"v += x[i + {k}]"


@shape(16)
def stores(n):
    for k in range(1, n + 1):
        yield f"out[i + {k * THREADS}] = v + {k}"


@shape(8)
def strided_stores(n):
    for k in range(n):
        yield f"out[{THREADS} + i * {n} + {k}] = v + x[i * {n} + {k}]"


@shape(12)
def gathers(n):
    for k in range(n):
        yield f"v += x[picks[i + {k}]]"


@shape(12)
def clamped_stencil(n):
    for k in range(n):
        yield f"v += x[min(max(i + {k - n // 2}, 0), len(x) - 1)]"


@shape(9)
def elif_arms(n):
    for k in range(n):
        yield f"{'elif' if k else 'if'} i == {k}:"
        yield f"    v = v * {k + 2} + x[i + {k}]"


@shape(12)
def guards_in_a_row(n):
    for k in range(n):
        yield f"if i + {k} < picks[0]:"
        yield f"    v += x[i + {k}]"


@shape(8)
def ifs_in_a_row(n):
    for k in range(n):
        yield f"if picks[i + {k}] % 3 == 0:"
        yield f"    v += x[i + {k}]"
        yield "else:"
        yield f"    out[i + {(k + 1) * THREADS}] = v"


@shape(4)
def nested_ifs(n):
    for k in range(n):
        yield "    " * k + f"if i > {k}:"
        yield "    " * k + f"    v += x[i + {k}]"


@shape(6)
def loops_in_a_row(n):
    for k in range(n):
        yield "for j in range(picks[1] % 5):"
        yield f"    v += x[i + j + {k}]"


@shape(6)
def divergent_loops(n):
    for k in range(n):
        yield f"for j in range(i + {k}, picks[2], {THREADS}):"
        yield "    v += x[j]"


@shape(3)
def constant_loops(n):
    for k in range(n):
        yield "for j in range(16):"
        yield f"    v += x[i + j * {k + 1}]"


@shape(1)
def nested_constant_loops(n):
    for k in range(n):
        yield "    " * k + f"for j{k} in range(3):"
    yield "    " * n + f"v = v * 0.5 + x[i + {' + '.join(f'j{k}' for k in range(n))}]"


@shape(58)
def lu(n):
    """The matrix whose factorisation takes about n steps: 6 by 6, and at 10n 12 by 12."""
    order = round((3 * n) ** (1 / 3))
    yield from f"""\
a = td.local(({order}, {order}), td.float32)
for r in range({order}):
    for c in range({order}):
        a[r, c] = x[(r * {order} + c) * {THREADS} + i]
    a[r, r] += {order}
for k in range({order}):
    for r in range(k + 1, {order}):
        a[r, k] /= a[k, k]
        for c in range(k + 1, {order}):
            a[r, c] -= a[r, k] * a[k, c]
for r in range({order}):
    v += a[r, r]""".splitlines()


@shape(66)
def pivoted_lu(n):
    """As `lu`, with rows swapped and the matrices one after another: 5 by 5, and 11 by 11."""
    order = int((2.1 * n) ** (1 / 3))
    yield from f"""\
a = td.local(({order}, {order}), td.float32)
for r in range({order}):
    for c in range({order}):
        a[r, c] = x[(i * {order} + r) * {order} + c]
    a[r, {order - 1} - r] += {order}
for k in range({order}):
    p = k
    for r in range(k + 1, {order}):
        if abs(a[r, k]) > abs(a[p, k]):
            p = r
    for c in range({order}):
        a[k, c], a[p, c] = a[p, c], a[k, c]
    for r in range(k + 1, {order}):
        a[r, k] /= a[k, k]
        for c in range(k + 1, {order}):
            a[r, c] -= a[r, k] * a[k, c]
for r in range({order}):
    v += a[r, r]""".splitlines()


@shape(2)
def small_matrices(n):
    yield "a, b = td.local((4, 4), td.float32), td.local((4, 4), td.float32)"
    yield "for r in range(4):"
    yield "    for c in range(4):"
    yield f"        a[r, c] = x[(r * 4 + c) * {THREADS} + i]"
    for k in range(n):
        source, result = ("a", "b") if k % 2 == 0 else ("b", "a")
        yield "for r in range(4):"
        yield "    for c in range(4):"
        yield f"        {result}[r, c] = 0.25"
        yield "        for j in range(4):"
        yield f"            {result}[r, c] += 0.125 * {source}[r, j] * {source}[j, c]"
    yield "for r in range(4):"
    yield "    v += a[r, r]"


@shape(12)
def helpers(n):
    for k in range(n):
        yield f"v = clamp(blend(v, x[i + {k}], 0.5), 0.125, 0.75)"


@shape(8)
def maths_calls(n):
    for k in range(n):
        name = ("sin", "exp", "log", "tanh", "cos")[k % 5]
        yield f"v = 0.5 * v + 0.125 * math.{name}(x[i + {k}] + 1)"


@shape(6)
def barriers(n):
    yield f"s = td.shared({(n + 1) * THREADS}, td.float32)"
    for k in range(n):
        yield f"s[i + {k * THREADS}] = v + x[i + {k}]"
        yield "td.sync_threads()"
        yield f"v = 0.5 * s[{k * THREADS} + (i + 1) % {THREADS}]"


@shape(12)
def atomics(n):
    for k in range(n):
        yield f"td.atomic.add(out, {THREADS} + picks[i + {k}], v)"


@shape(12)
def live_variables(n):
    for k in range(n):
        yield f"a{k} = x[i + {k}]"
    yield "for j in range(picks[1] % 5):"
    for k in range(n):
        yield f"    a{k} = a{k} * 0.5 + a{(k + 1) % n} * 0.25"
    for k in range(n):
        yield f"v += a{k}"
