"""Draws programs in which each thread makes one cell of a grid from the cells around it."""

from __future__ import annotations

import math
import random
from functools import partial
from typing import Any

from treadle.core import ceil_div
from treadle.testing.generated.array_programs import ArrayProgram, Launch, indented, small_numbers
from treadle.testing.generated.generator import EXTREMES

_BLOCKS = {
    1: [(n, 1, 1) for n in (1, 7, 32, 64, 100, 256)],
    2: [(16, 16, 1), (32, 8, 1), (8, 8, 1), (16, 4, 1), (24, 3, 1), (64, 1, 1), (4, 8, 1)],
    3: [(8, 8, 8), (16, 2, 2), (32, 4, 1), (8, 1, 4), (10, 3, 2)],
}
_WIDTHS = (1, 5, 15, 16, 17, 18, 31, 33, 34, 48, 64, 66, 70, 100, 131, 210, 290)
_DTYPES = ("uint8", "uint8", "int16", "int32", "float32", "float32", "int64", "float64")
_EXTENTS = {"x": "w", "y": "h", "z": "d"}
_BEYOND_EDGES = (
    "min(max({i}, 0), {n} - 1)",
    "max(min({n} - 1, {i}), 0)",
    "({i}) % {n}",
    "({i} + 3 * {n}) % {n}",
    "(0 if {i} < 0 else {i} if {i} < {n} else {n} - 1)",
    "min(abs({i}), {n} - 1)",
)
_LOW_BITS = ("x // 2", "x & -2", "x >> 2", "x // 3", "x % 4", "x // 64", "x % 100")


class _Stencil:
    def __init__(self, seed: int, wide_types: bool) -> None:
        self.seed, self.random = seed, random.Random(seed)
        self.pick = pick = self.random.choice
        self.axes = "xyz"[: pick((1, 2, 2, 2, 3))]
        self.threads = pick(("along", "along", "along", "across", "flat"))
        self.block = pick(_BLOCKS[1 if self.threads == "flat" else len(self.axes)])
        self.dtype = pick(_DTYPES if wide_types else _DTYPES[:-2])
        self.casts = ("int32", "int32", "uint32", *["int64"] * wide_types)
        self.index_cast = pick(self.casts) if self.chance(0.3) else ""  # for one flat index
        self.fields = pick((0, 0, 0, 2, 3, 3, 4))
        self.alike = self.chance(0.6)  # whether every field is treated alike
        self.margin = pick((0, 0, 1, 1, 2))
        self.is_pointwise = self.chance(0.3)
        self.may_fault = self.chance(0.15)
        # One kind of term often hides the paths of another, so many programs have only one.
        self.only = pick((None,) * 4 + ("near", "window", "window", "own", "field", "wrap"))
        self.is_pointwise &= self.only not in ("near", "window")
        self.shift = pick((0, 0, 0, -3, 2))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def cell(self, array: str, field: str = "c", **moved: str) -> str:
        indices = [moved.get(axis, axis) for axis in self.axes[::-1]] + [field] * bool(self.fields)
        if not self.index_cast:
            return f"{array}[{', '.join(indices)}]"
        extents = [*(_EXTENTS[axis] for axis in self.axes[-2::-1]), self.fields]
        cast = self.index_cast
        flat = f"{cast}({indices[0]})"
        for index, extent in zip(indices[1:], extents, strict=False):
            flat = f"{cast}({flat} * {cast}({extent}) + {cast}({index}))"
        return f"{array}[{flat}]"

    def near(self, axis: str, offset: int | str, reach: int) -> str:
        index = f"{axis} + {offset}"
        if reach <= self.margin or (self.may_fault and self.chance(0.3)):
            return index
        return self.pick(_BEYOND_EDGES).format(i=index, n=_EXTENTS[axis])

    def term(self) -> list[str]:
        pick, axis, weight = self.pick, self.pick(self.axes + "x"), self.pick((1, 2, -3, 77, 600))
        field = "c" if self.alike else pick(("c", "0", f"{self.fields - 1} - c"))
        offsets = {each: pick((-2, -1, -1, 0, 0, 0, 1, 1, 2)) for each in self.axes}
        moved = {each: self.near(each, n, abs(n)) for each, n in offsets.items() if n}
        own = f"int32({self.cell('source')})"
        kinds = ["own", "own", "bytes", "bytes"] + ["place", "data", "wrap"] * (not self.alike)
        kinds += (
            ["near"] * 5 + ["window", "edge", "bits", "table"] * 2 if not self.is_pointwise else []
        )
        match self.only or pick(kinds):
            case "field":
                return [f"v += ({pick(('c', 'c // 2', 'c % 2'))} + 2) * {own}"]
            case "near":
                return [f"v += {weight} * int32({self.cell('source', field, **moved)})"]
            case "window":
                inner = self.cell("source", field, **{axis: self.near(axis, "k", 2)})
                return [
                    f"for k in range({pick(('-r', '0', '-2'))}, r + 1):",
                    f"    v += int32({inner})",
                ]
            case "edge":
                index, extent = f"{axis} + {pick((-3, -1, 1, 4))}", _EXTENTS[axis]
                inner = self.cell("source", field, **{axis: index})
                return [f"if 0 <= {index} < {extent}:", f"    v += int32({inner})"]
            case "bits":
                return [f"v += int32({self.cell('source', field, x=pick(_LOW_BITS))})"]
            case "table":
                return [f"v += table[{own} + {int(self.may_fault)}] + table[r]"]
            case "place":
                return [f"v += {pick(('c', 'x', 'x & 1', axis, f'min({axis}, 9)', 'x // 5'))}"]
            case "data":
                return [f"if {own} > {pick((5, 32))}:", f"    v -= {pick(('x', '7', own))}"]
            case "wrap":
                return [f"if {self.wrapping_test()}:", "    v += 5"]
            case "bytes":
                scaled = f"({own} * {weight} - {pick((0, 40, 30000))})"
                steps = (
                    "{} >> 1",
                    "min({}, 255)",
                    "abs({})",
                    "{} // 9",
                    "max({}, 3) % 7",
                    "-{} & 99",
                )
                return [f"v += {pick(steps).format(scaled)}"]
        return [f"v += {weight} * {own}"]

    def wrapping_test(self) -> str:
        cast, sign = self.pick(self.casts), self.pick(("+", "-"))
        value = f"{cast}(int32(q {sign} x * {self.pick((1, 1, 2, 1000))}))"
        return f"{value} {self.pick(('<', '>=', '!=', '>'))} {cast}({self.pick(('q', 'w', '200'))})"

    def work(self) -> list[str]:
        lines = ["v = int32(0)"]
        for _ in range(self.pick((1, 1, 2, 3, 4))):
            lines += self.term()
        earlier = f" + int32({self.cell('out')})" if self.chance(0.25) else ""
        store = f"{self.cell('out')} = {self.dtype}((v{earlier}) % 251)"
        if self.chance(0.2):
            lines += ["if v % 3:", f"    {store}", "else:", *indented([*self.term(), store])]
        else:
            lines += ["if v % 3:", f"    {store}"] if self.chance(0.1) else [store]
        if self.chance(0.2):
            index = self.pick(("v % 7", "x % 7", "3", "y % 7" if len(self.axes) > 1 else "0"))
            lines.append(
                f"tc.atomic.{self.pick(('add', 'add', 'min', 'max'))}(sums, {index}, v % 9)"
            )
        return self.for_each_field(lines)

    def for_each_field(self, lines: list[str]) -> list[str]:
        if not self.fields:
            return ["c = 0", *lines]
        return [
            f"for c in {self.pick((f'range({self.fields})', tuple(range(self.fields))[::-1]))}:",
            *indented(lines),
        ]

    def guarded(self, work: list[str]) -> list[str]:
        m, pairs = self.margin, [(axis, _EXTENTS[axis]) for axis in self.axes]
        if self.may_fault and self.chance(0.4):
            pairs.pop(self.random.randrange(len(pairs)))
        inside = [f"{m} <= {i} < {n} - {m}" for i, n in pairs] or ["r >= 0"]
        if self.only == "wrap":
            inside.append(self.wrapping_test())
        elif self.chance(0.15):
            inside.append(
                self.pick((self.wrapping_test(), "x % 2 == 0", "x != 20", "x <= 2 * w // 3"))
            )
        match self.pick(("if", "if", "return", "nested", "unsigned", "else")):
            case "return":
                return [
                    f"if {' or '.join(f'not ({test})' for test in inside)}:",
                    "    return",
                    *work,
                ]
            case "nested":
                for test in inside:
                    work = [f"if {test}:", *indented(work)]
                return work
            case "unsigned" if pairs:
                inside = [f"uint32({i} - {m}) < uint32(max({n} - {2 * m}, 0))" for i, n in pairs]
            case "else" if pairs:
                edge = " or ".join(
                    f"{i} == {k} or {i} == {n} - {k + 1}" for i, n in pairs for k in range(m)
                )
                border = self.for_each_field([f"{self.cell('out')} = {self.dtype}(1)"])
                work = [f"if {edge or 'x == 3'}:", *indented(border), "else:", *indented(work)]
                inside = [f"0 <= {i} < {n}" for i, n in pairs]
        return [f"if {' and '.join(inside)}:", *indented(work)]

    def coordinates(self) -> list[str]:
        def place(axis: str) -> str:
            spelled = f"tc.block_idx.{axis} * tc.block_dim.{axis} + tc.thread_idx.{axis}"
            return self.pick((f"tc.global_idx.{axis}", spelled))

        if self.threads == "flat":
            parts = {1: ["i"], 2: ["i % w", "i // w"], 3: ["i % w", "i // w % h", "i // (w * h)"]}
            return [f"i = {place('x')}", *map("{} = {}".format, self.axes, parts[len(self.axes)])]
        sources = self.axes[::-1] if self.threads == "across" else self.axes
        lines = [
            f"{axis} = {place(source)}" for axis, source in zip(self.axes, sources, strict=True)
        ]
        return [
            *lines,
            f"x = w - 1 - x - {self.shift}" if self.chance(0.1) else f"x += {self.shift}",
        ]

    def launch(self, number: int) -> Launch:
        sizes = [self.pick(_WIDTHS), *(self.pick((1, 3, 6, 9)) for _ in self.axes[1:])]
        while math.prod(sizes) > 3000:
            sizes[-1] -= 1
        sizes[0] *= self.pick((1, 9)) if len(sizes) == 1 else 1
        threads = [sizes[0] + 3, *sizes[1:]]
        threads = {"flat": [math.prod(sizes)], "across": threads[::-1]}.get(self.threads, threads)
        x, y, z = map(ceil_div, [*threads, 1, 1], self.block)
        scalars = [*sizes, 1, 1][:3], self.pick((0, 1, 2)), self.pick((0, 30, 150, *EXTREMES[:5]))
        in_place = self.is_pointwise and number == 1
        return Launch((x, y, z), partial(self.arguments, *scalars, in_place))

    def arguments(self, sizes: list[int], r: int, q: int, in_place: bool) -> list[Any]:
        shape = (*sizes[len(self.axes) - 1 :: -1], *[self.fields] * bool(self.fields))
        shape = (math.prod(shape),) if self.index_cast else shape
        padding = self.seed % 3 * (not self.fields or len(shape) == 1)
        source, out = (small_numbers(n, shape, self.dtype, padding) for n in (1, 2))
        others = small_numbers(3, (64,), "int32"), small_numbers(4, (7,), "int32")
        return [source, source if in_place else out, *others, *sizes, r, q]


def generate(seed: int, wide_types: bool = True) -> ArrayProgram:
    """The same seed always gives the same program."""
    s = _Stencil(seed, wide_types)
    body = indented([*s.coordinates(), *s.guarded(s.work())])
    text = "\n".join(["def generated(source, out, table, sums, w, h, d, r, q):", *body, ""])
    return ArrayProgram(text, s.block, [s.launch(number) for number in range(3)])
