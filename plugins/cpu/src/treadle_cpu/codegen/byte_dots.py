"""Integer dot products, for the matmul of quantised weights.

`native:dot_KIND(sum, w0, a0, w1, a1, ...)` adds to `sum` the products of the four bytes of each
`w` with those of its `a`, which lie within -127..127. The bytes of `w` are by KIND:

    nibbles    0..15, in at most eight words
    unsigned   0..255, which is quick only with VNNI
    signed     -128..127
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from treadle.compiler import ir
from treadle_cpu.codegen.values import Lanes, Value
from treadle_cpu.codegen.writer import Writer
from treadle_cpu.target import Target

_Pairs = Sequence[tuple[str, str]]


def byte_dot(lanes: Lanes, kind: str, args: Sequence[Value]) -> Value:
    """The instructions take whole registers, so the lanes are dealt into those."""
    w, count, width = lanes.w, lanes.count, lanes.target.vector_bytes // 4
    vectors, register = [lanes.vector(arg) for arg in args], _Register(lanes.w, width)
    multiply = register.choose(kind, lanes.target)
    parts = []
    for first in range(0, count, width):
        picks = tuple((first + lane) % count for lane in range(width))
        total, *words = (w.shuffle(ir.I32, count, each, "poison", picks) for each in vectors)
        parts.append(multiply(total, list(zip(words[::2], words[1::2], strict=True))))
    while len(parts) > 1:
        halves, both = zip(parts[::2], parts[1::2], strict=True), tuple(range(2 * width))
        parts, width = [w.shuffle(ir.I32, width, *pair, both) for pair in halves], 2 * width
    return Value(ir.I32, vector=w.shuffle(ir.I32, width, parts[0], "poison", tuple(range(count))))


class _Register:
    """Instructions on one vector register of `width` words."""

    def __init__(self, writer: Writer, width: int) -> None:
        self.w, self.width = writer, width
        self.words, self.shorts, self.bytes = (
            f"<{width * 32 // bits} x i{bits}>" for bits in (32, 16, 8)
        )

    def choose(self, kind: str, target: Target) -> Callable[[str, _Pairs], str]:
        if kind != "signed" and target.has_vnni:
            return self.vnni
        if kind == "unsigned":
            return partial(self.widening, extend="zext")
        if target.has("dotprod"):
            return self.sdot
        if target.is_x86 and any(map(target.has, ("ssse3", "sse4.2", "avx2"))):
            return self.pairs_of_nibbles if kind == "nibbles" else self.pairs_of_bytes
        return self.widening

    def call(self, result: str, name: str, *args: tuple[str, str]) -> str:
        types = ", ".join(type for type, _ in args)
        self.w.definitions[name] = f"declare {result} @llvm.{name}({types})"
        return self.w.pure(f"call {result} @llvm.{name}({', '.join(map(' '.join, args))})")

    def as_bytes(self, words: str) -> tuple[str, str]:
        return self.bytes, self.w.pure(f"bitcast {self.words} {words} to {self.bytes}")

    def vnni(self, total: str, pairs: _Pairs) -> str:
        name = f"x86.avx512.vpdpbusd.{self.width * 32}"
        for pair in pairs:
            total = self.call(self.words, name, *((self.words, x) for x in (total, *pair)))
        return total

    def sdot(self, total: str, pairs: _Pairs) -> str:
        name = "aarch64.neon.sdot.v4i32.v16i8"
        for pair in pairs:
            total = self.call(self.words, name, (self.words, total), *map(self.as_bytes, pair))
        return total

    def pair_sums(self, unsigned: tuple[str, str], signed: tuple[str, str]) -> str:
        names = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
        return self.call(self.shorts, f"x86.{names[self.width]}", unsigned, signed)

    def add_shorts(self, total: str, shorts: str) -> str:
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[self.width]
        ones = f"<{', '.join(['i16 1'] * 2 * self.width)}>"
        sums = self.call(self.words, f"x86.{name}", (self.shorts, shorts), (self.shorts, ones))
        return self.w.pure(f"add {self.words} {total}, {sums}")

    def pairs_of_nibbles(self, total: str, pairs: _Pairs) -> str:
        """Sixteen products of 15 and 127 still fit 16 bits."""
        shorts = "zeroinitializer"
        for pair in pairs:
            more = self.pair_sums(*map(self.as_bytes, pair))
            shorts = self.w.pure(f"add {self.shorts} {shorts}, {more}")
        return self.add_shorts(total, shorts)

    def pairs_of_bytes(self, total: str, pairs: _Pairs) -> str:
        """The sign of `w` moves to `a`, since one side must be unsigned and a pair fit 16 bits."""
        for pair in pairs:
            (type, w), (_, a) = map(self.as_bytes, pair)
            size = self.call(type, f"abs.v{4 * self.width}i8", (type, w), ("i1", "false"))
            if name := {4: "ssse3.psign.b.128", 8: "avx2.psign.b"}.get(self.width):
                a = self.call(type, f"x86.{name}", (type, a), (type, w))
            else:
                is_negative = self.w.pure(f"icmp slt {type} {w}, zeroinitializer")
                negated = self.w.pure(f"sub {type} zeroinitializer, {a}")
                a = self.w.pure(f"select <64 x i1> {is_negative}, {type} {negated}, {type} {a}")
            total = self.add_shorts(total, self.pair_sums((type, size), (type, a)))
        return total

    def widening(self, total: str, pairs: _Pairs, extend: str = "sext") -> str:
        count = 4 * self.width
        wide = f"<{count} x i16>"
        for pair in pairs:
            w, a = (" ".join(self.as_bytes(each)) for each in pair)
            w, a = self.w.pure(f"{extend} {w} to {wide}"), self.w.pure(f"sext {a} to {wide}")
            products = self.w.pure(f"mul {wide} {w}, {a}")
            for byte in range(4):
                some = self.w.shuffle(ir.I16, count, products, "poison", (*range(byte, count, 4),))
                some = self.w.pure(f"sext <{self.width} x i16> {some} to {self.words}")
                total = self.w.pure(f"add {self.words} {total}, {some}")
        return total
