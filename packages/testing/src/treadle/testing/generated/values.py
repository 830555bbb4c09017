"""Draws programs over vectors, structs, records, complex and random numbers.

The reference is the same text, run by Python thread by thread, with NumPy's arrays as its vectors.
Every number is a small whole one. A program may be refused only for an alias that is not certain.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from treadle.core import CompileError
from treadle.testing.backend import Backend
from treadle.testing.generated.array_programs import indented
from treadle.testing.generated.checking import define

THREADS = 40
_RECORD = [("tag", "u1"), ("pos", "i4", 3), ("wave", "c8"), ("n", "i2")]
_IMPORTS = """\
from treadle import compiler as tc
from treadle.runtime import kernel
"""
_CLASSES = """\
import dataclasses, enum, typing
import numpy as np

class Kind(enum.Enum):
    A, B, C = 3, 5, 8

class Span(typing.NamedTuple):
    low: int
    high: int
    def __add__(self, other): return Span(self.low + other.high, other.low - self.high)
    @property
    def width(self): return self.high - self.low

@dataclasses.dataclass
class Cell:
    n: int
    span: Span = Span(1, 2)
    def bump(self, step):
        self.n = (self.n + step) % 97
        return self.n

@dataclasses.dataclass
class Box:
    cell: Cell
    other: Cell

TABLE, LIST = {0: 4, 1: 7, 2: -1}, [2, 3, 5]

@tc.func
def larger(a, b):
    return a if a.n > b.n else b

@tc.func
def churn(cell, rng, rounds):
    for step in range(rounds % 3):
        if cell.bump(np.int32(rng.bits() % 7)) % 4 == 0:
            return step
    return 9
"""
_START = [
    "i = tc.global_idx.x",
    "a, b, z, kind, span = i, given.low, complex(i % 3, 1), Kind.A, given",
    "v, c, d, rng = tc.vec(p[i]), Cell(i), Cell(5), tc.random.generator(given.high, i)",
    "box = Box(Cell(2), c if SHARED else Cell(3))",
]
_END = [
    "out[i, :8] = a, b, z.real, z.imag, kind.value, span.width, rng.bits() % 999, tc.block.sum(a)",
    "out[i, 8:] = *v, c.n, d.n, d.span.low, box.cell.n, box.other.n",
]


class ValueProgram(NamedTuple):
    function: str  # defines `generated`
    is_aligned: bool
    block: int = THREADS


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def cell(self) -> str:
        return self.pick(("c", "d", "box.cell", "box.other"))

    def number(self, depth: int = 2) -> str:
        if not depth:
            return self.pick(("a", "b", "i", "3", "v.y", "span.high", f"{self.cell()}.n"))
        x, y, cell = self.number(depth - 1), self.number(depth - 1), self.cell()
        forms = (
            *(f"({x} + {y})", f"({x} - {cell}.bump({y}))", f"({x} if {self.test()} else {y})"),
            *(f"churn({cell}, rng, {x})", "np.int32(rng.bits() % 11)", f"{cell}.span.width"),
            *(f"TABLE[{x} % 3]", f"LIST[{x} % 3]", f"np.clip({x}, 2, 30)", "kind.value"),
            *("int(np.dot(v, p[i]) % 53)", "int(sum(r[i]['pos']) % 19)", "int(r[i]['n'])"),
        )
        return self.pick(forms)

    def test(self) -> str:
        return self.pick(
            (f"{self.number(0)} % 3 == 0", f"{self.cell()}.bump(1) % 2", "kind is Kind.B")
        )

    def vector(self) -> str:
        x = self.number(1)
        forms = (
            *(
                "v + p[i]",
                f"tc.vec({x}, a, 2) * v",
                "np.cross(v, r[i]['pos'])",
                f"{x} - p[i, ::-1]",
            ),
            *("tc.mat(v, p[i], (1, 0, 2)) @ v", "np.maximum(-v, r[i]['pos'])"),
        )
        return f"({self.pick(forms)}) % 23"

    def simple(self) -> str:
        pick, x, cell = self.pick, f"{self.number()} % 89", self.cell()
        source = pick((self.cell(), f"larger({self.cell()}, {self.cell()})"))
        new = pick(
            (f"Cell({x})", f"dataclasses.replace({source})", f"Cell(b, {source}.span)", source)
        )
        forms = (
            *(f"{pick('ab')} = {x}", f"{cell}.n = {x}", f"{cell}.n += {self.number(1)} % 5"),
            *(f"{cell}.bump({x})", f"{cell} = {new}", "c, d = d, c", f"box = Box({new}, Cell(a))"),
            *(f"span = span._replace(low={x})", f"{cell}.span = span + Span(a, b)"),
            *(f"v = tc.vec({self.vector()})", f"p[i] = {self.vector()}", "r[i]['pos'] += v"),
            *(f"r[i]['n'] = {x}", "r[i] = spare[i]", "r[i]['wave'] += z"),
            f"z = (complex({x}, a) * 1j + r[i]['wave'] * 0).conjugate()",
            f"kind = Kind.B if {self.test()} else Kind.C",
        )
        return pick(forms)

    def block(self, depth: int, in_loop: bool = False) -> list[str]:
        lines: list[str] = []
        for _ in range(self.random.randint(1, 2 + depth)):
            form = self.pick(("if", "for", "match", "jump", "", "", "") if depth else ("", "jump"))
            if form == "if":
                lines += [f"if {self.test()}:", *indented(self.block(depth - 1, in_loop))]
                lines += ["else:", *indented(self.block(depth - 1, in_loop))] * self.pick((0, 1))
            elif form == "for":
                lines.append(f"for _ in {self.pick((f'range({self.number(0)} % 4)', '(0, 1)'))}:")
                lines += indented(self.block(depth - 1, True))
            elif form == "match":
                lines.append(f"match {self.number(1)} % 4:")
                for pattern in ("0 | 2", "1"):
                    lines += indented([f"case {pattern}:", *indented(self.block(0, in_loop))])
            elif form == "jump" and in_loop:
                lines.append(f"if {self.test()}: {self.pick(('break', 'continue'))}")
            else:
                lines.append(self.simple())
        return lines


def generate(seed: int, wide_types: bool = False) -> ValueProgram:
    writer = _Writer(seed)
    body = [*_START, *writer.block(3), *writer.block(1), *_END]
    lines = [f"SHARED = {seed % 3 == 0}", "@kernel", "def generated(given, p, r, spare, out):"]
    return ValueProgram("\n".join([*lines, *indented(body), ""]), seed % 2 == 0)


def philox_words(seed: int, stream: int) -> Iterator[int]:
    """The bits of `td.random.generator(seed, stream)`, in Python's integers."""
    for count in itertools.count():
        a, b, c, d = count % 2**32, count >> 32, stream % 2**32, stream % 2**64 >> 32
        for n in range(10):
            k0, k1 = (seed + n * 0x9E3779B9) % 2**32, ((seed >> 32) + n * 0xBB67AE85) % 2**32
            first, second = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
            a, b, c, d = second[0] ^ b ^ k0, second[1], first[0] ^ d ^ k1, first[1]
        yield from (a, b, c, d)


class _Vector(np.ndarray[Any, Any]):
    y = property(lambda self: int(self[1]))


def _arguments(program: ValueProgram, span: Any) -> list[Any]:
    numbers = np.random.default_rng(0).integers(0, 9, (3, THREADS, 3), np.int32)
    records = np.zeros((2, THREADS), np.dtype(_RECORD, align=program.is_aligned))
    records["pos"], records["n"] = numbers[1:], numbers[1:, :, 0] * 7
    return [span(4, 11), numbers[0], *records, np.zeros((THREADS, 16), np.int32)]


def _run_in_python(program: ValueProgram) -> list[Any]:
    def generator(seed: int, stream: int) -> SimpleNamespace:
        return SimpleNamespace(bits=philox_words(seed, stream).__next__)

    tc = SimpleNamespace(
        func=lambda function: function,
        vec=lambda *items: np.array(items if items[1:] else items[0]).view(_Vector),
        mat=lambda *rows: np.array(rows),
        random=SimpleNamespace(generator=generator),
        block=SimpleNamespace(sum=lambda value: value),
    )
    names: dict[str, Any] = {"__name__": __name__, "tc": tc, "kernel": tc.func}
    exec(compile(_CLASSES + program.function, "<reference>", "exec", dont_inherit=True), names)
    arguments = _arguments(program, names["Span"])
    for thread in range(THREADS):
        tc.global_idx = SimpleNamespace(x=thread)
        names["generated"](*arguments)
    arguments[-1][:, 7] = arguments[-1][:, 7].sum()
    return arguments


def check(backend: Backend, program: ValueProgram) -> bool:
    """Raises AssertionError unless the results agree. False if the program was refused."""
    kernel = define(_IMPORTS + _CLASSES + program.function)
    actual = _arguments(program, kernel.__wrapped__.__globals__["Span"])
    try:
        backend.launch(kernel, 1, THREADS, *actual)
    except CompileError as error:
        if "on some paths only" not in error.message:
            raise
        return False
    for at, (got, right) in enumerate(zip(actual, _run_in_python(program), strict=True)):
        np.testing.assert_array_equal(got, right, f"argument {at}")
    return True
