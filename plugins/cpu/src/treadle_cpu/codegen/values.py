"""What the generator knows of a value across the lanes of a warp."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from treadle.compiler import ir
from treadle.compiler.passes.analysis.intervals import Interval
from treadle_cpu.codegen.instructions import Instructions
from treadle_cpu.codegen.writer import Scalar, Writer, literal, llvm_type, signed, vector_literal
from treadle_cpu.target import Target

Number = bool | int | float


@dataclass(eq=False, slots=True)
class Value:
    """A value in each lane: a `vector`, or a *form*, or both. Never change one.

    In a form, a lane holds its base plus its offset, wrapped. There is one base for the warp, or
    one for each row of the block in it. Only integers have offsets, and a base's least is 0. A form
    with a `guard` is a guess, which holds when the guard does; `vector` then has the truth.
    """

    type: ir.Type
    bases: tuple[Scalar, ...] = ()
    offsets: tuple[int, ...] = ()  # empty if all are 0
    vector: str = ""
    guard: Scalar = True
    zeros: int = 0  # low bits that are 0 in every base
    bounds: Interval | None = None
    constant: tuple[Number, ...] = ()  # the lanes of a constant vector of bools or floats
    all: Scalar = False  # of a vector of bools: if this holds, so does every lane
    none: Scalar = False  # if this holds, no lane does
    other: str = ""  # of bools, `Lanes.wide`; of small integers, their low 16 bits

    @property
    def has_form(self) -> bool:
        return bool(self.bases) and self.guard is True

    @property
    def is_uniform(self) -> bool:
        return len(self.bases) == 1 and not self.offsets and self.guard is True

    @property
    def number(self) -> Number | None:
        """The constant that every lane holds."""
        return None if not self.is_uniform or isinstance(self.bases[0], str) else self.bases[0]


def trailing_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1 if value else 64


def uniform(type: ir.Type, scalar: Scalar, bounds: Interval | None = None) -> Value:
    if type.is_integer and isinstance(scalar, int):
        return Value(type, (scalar,), zeros=trailing_zeros(scalar), bounds=(scalar, scalar))
    return Value(type, (scalar,), bounds=bounds)


def _from_least(
    offsets: Sequence[int], length: int, bits: int
) -> tuple[list[int], tuple[int, ...]]:
    """The least of each run of `length` offsets, and the offsets less those."""
    least, rest = [], []
    for start in range(0, len(offsets), length):
        run = [signed(offset - offsets[start], bits) for offset in offsets[start : start + length]]
        low = min(run)
        least.append(offsets[start] + low)
        rest += [offset - low for offset in run]
    return least, tuple(rest) if any(rest) else ()


TRUE = uniform(ir.BOOL, True)
FALSE = uniform(ir.BOOL, False)


class Lanes:
    """Builds and converts the values of a warp of `count` lanes, which holds `rows` block rows."""

    def __init__(
        self, writer: Writer, count: int, rows: int, fuse: bool, target: Target, mask_type: ir.Type
    ) -> None:
        self.w, self.target = writer, target
        self.count = count
        self.rows = rows
        self.mask_type = mask_type
        self.row_length = count // rows
        self.scalars = Instructions(writer, 0, fuse)
        self.vectors = Instructions(writer, count, fuse)
        self.exact = Instructions(writer, 0, False)  # scalar, and never fused
        self.sums: dict[str, tuple[str, int]] = {}  # registers that are another plus a constant
        self.terms: dict[str, tuple[str, str]] = {}  # of the sums of two int64 registers
        self._packed = ir.Type("a bit for each lane", "uint", count)
        self.index = self.constant(ir.I32, range(count))

    def scalar(
        self, name: str, type: ir.Type, *args: Scalar, result: ir.Type | None = None
    ) -> Scalar:
        """An operation on scalars of `type`, folded where it can be."""
        result = result or (ir.BOOL if name in ir.PREDICATES else type)
        a, b = args[0], args[-1]
        if name == "select":
            if not isinstance(a, str):
                return args[1] if a else b
        elif not any(isinstance(arg, str) for arg in args):
            if (number := ir.evaluate(name, result, type, list(args))) is not None:
                return number
        elif name in ("add", "sub") and type.is_integer:
            if isinstance(a, str) and isinstance(b, int):
                return self._plus(type, a, b if name == "add" else -b)
            if name == "add" and isinstance(a, int) and isinstance(b, str):
                return self._plus(type, b, a)
            if isinstance(a, str) and isinstance(b, str):
                (a, left), (b, right) = self.sums.get(a, (a, 0)), self.sums.get(b, (b, 0))
                total = self.scalars.binary(name, type, a, b)
                if name == "add" and type is ir.I64:
                    self.terms[total] = a, b
                return self._plus(type, total, left + right if name == "add" else left - right)
        elif name == "mul" and type.is_integer and 1 in (a, b):
            return b if a == 1 else a
        elif name == "mul" and type.is_integer and isinstance(a, str) and isinstance(b, int):
            root, constant = self.sums.get(a, (a, 0))
            return self._plus(type, self.scalars.binary(name, type, root, b), constant * b)
        return self.scalars.apply(name, result, type, args)

    def _plus(self, type: ir.Type, register: str, constant: int) -> str:
        """Keeps constants outermost, where they can become the displacements of addresses."""
        root, earlier = self.sums.get(register, (register, 0))
        if not (constant := signed(constant + earlier, type.bits)):
            return root
        total = self.scalars.binary("add", type, root, constant)
        self.sums[total] = root, constant
        return total

    def both(self, *conds: Scalar) -> Scalar:
        return self._combine("and", True, conds)

    def either(self, *conds: Scalar) -> Scalar:
        return self._combine("or", False, conds)

    def _combine(self, name: str, neutral: bool, conds: Sequence[Scalar]) -> Scalar:
        if any(cond is (not neutral) for cond in conds):
            return not neutral
        result: Scalar = neutral
        for cond in dict.fromkeys(cond for cond in conds if cond is not neutral):
            result = cond if result is neutral else self.scalar(name, ir.BOOL, result, cond)
        return result

    def form(
        self, type: ir.Type, bases: Sequence[Scalar], offsets: Sequence[int], zeros: int = 0
    ) -> Value:
        """The value with these bases and any offsets."""
        if not offsets:
            return Value(type, tuple(bases), zeros=zeros)
        least, rest = _from_least(offsets, self.count // len(bases), type.bits)
        moved = [self.scalar("add", type, b, low) for b, low in zip(bases, least, strict=True)]
        return Value(type, tuple(moved), rest, zeros=min(zeros, *map(trailing_zeros, least)))

    def constant(self, type: ir.Type, numbers: Iterable[Number]) -> Value:
        lanes = tuple(numbers)
        if len(set(map(repr, lanes))) == 1:
            return uniform(type, lanes[0])
        if type.is_integer and not type.is_narrow:
            whole = [int(number) for number in lanes]
            return replace(self.form(type, (0,), whole, 64), bounds=(min(whole), max(whole)))
        return Value(type, vector=vector_literal(type, lanes), constant=lanes)

    def numbers(self, value: Value) -> tuple[Number, ...]:
        """The lanes of a constant; empty for any other value."""
        bases = [base for base in value.bases if not isinstance(base, str)]
        if not value.has_form or len(bases) < len(value.bases):
            return value.constant
        lanes = tuple(base for base in bases for _ in range(self.count // len(bases)))
        if not value.offsets:
            return lanes
        return tuple(value.type.wrap(int(b) + o) for b, o in zip(lanes, value.offsets, strict=True))

    def by_rows(self, value: Value) -> Value:
        """The same form, with a base for each row."""
        if len(value.bases) == self.rows:
            return value
        form = self.form(value.type, value.bases * self.rows, value.offsets, value.zeros)
        return replace(value, bases=form.bases, offsets=form.offsets, zeros=form.zeros)

    def row_offsets(self, offsets: tuple[int, ...], bits: int) -> tuple[int, ...]:
        """The offsets that `by_rows` leaves."""
        return _from_least(offsets, self.row_length, bits)[1]

    def splat(self, type: ir.Type, scalar: Scalar, lanes: int) -> str:
        if not isinstance(scalar, str):
            return literal(type, scalar, lanes)
        one = f"insertelement {llvm_type(type, 1)} poison, {llvm_type(type)} {scalar}, i32 0"
        return self.w.shuffle(type, 1, self.w.pure(one), "poison", (0,) * lanes)

    def concatenate(self, type: ir.Type, parts: list[str]) -> str:
        while len(parts) > 1:
            lanes = self.count // len(parts)
            picks = tuple(range(2 * lanes))
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.w.shuffle(type, lanes, first, second, picks) for first, second in pairs]
        return parts[0]

    def vector(self, value: Value) -> str:
        if value.vector:
            return value.vector
        type = value.type
        if value.number is None and (numbers := self.numbers(value)):
            return vector_literal(type, numbers)
        length = self.count // len(value.bases)
        if type is ir.BOOL and len(value.bases) > 1:  # LLVM would join the rows bit by bit
            packed = self.scalars.convert("trunc", self.bits(value), ir.U64, self._packed)
            return self.w.pure(f"bitcast i{self.count} {packed} to <{self.count} x i1>")
        bases = self.concatenate(type, [self.splat(type, base, length) for base in value.bases])
        if not value.offsets:
            return bases
        return self.vectors.binary("add", type, bases, vector_literal(type, value.offsets))

    def typed(self, value: Value) -> str:
        return f"{llvm_type(value.type, self.count)} {self.vector(value)}"

    def counts_lanes(self, value: Value) -> bool:
        """Whether it is one base plus the lane's number."""
        return value.has_form and len(value.bases) == 1 and value.offsets == self.index.offsets

    def pick(self, value: Value, lane: Scalar) -> Scalar:
        """The value in one lane, which must exist."""
        if value.is_uniform:
            return value.bases[0]
        if self.counts_lanes(value):
            step = self.scalar("cast", ir.I32, lane, result=value.type)
            return self.scalar("add", value.type, value.bases[0], step)
        return self.w.pure(f"extractelement {self.typed(value)}, i32 {lane}")

    def bits(self, mask: Value) -> Scalar:
        """A uint64 with a bit for each lane that holds."""
        if numbers := self.numbers(mask):
            return sum(1 << lane for lane, holds in enumerate(numbers) if holds)
        if mask.has_form:
            length = self.count // len(mask.bases)
            total: Scalar = 0
            for row, holds in enumerate(mask.bases):
                own = self.scalar("select", ir.U64, holds, ~(-1 << length) << row * length, 0)
                total = self.scalar("or", ir.U64, total, own)
            return total
        packed = self.w.pure(f"bitcast {self.typed(mask)} to i{self.count}")
        return self.scalars.convert("zext", packed, self._packed, ir.U64)

    @property
    def has_wide_masks(self) -> bool:
        """Without mask registers, LLVM packs bools into bytes between blocks, and unpacks them."""
        return self.target.vector_bytes < 64 and self.count > 1

    def wide(self, mask: Value) -> str:
        """A `mask_type` for each lane, all ones where it holds. LLVM cannot see through it."""
        type = self.mask_type
        if mask.is_uniform:
            return self.splat(type, self.scalar("select", type, mask.bases[0], -1, 0), self.count)
        return mask.other or self.fenced(
            self.vectors.convert("sext", self.vector(mask), ir.BOOL, type)
        )

    def fenced(self, wide: str) -> str:
        w, vector = self.w, llvm_type(self.mask_type, self.count)
        floats = llvm_type(ir.F32, self.count * self.mask_type.size // ir.F32.size)
        same = w.pure(f"bitcast {vector} {wide} to {floats}")
        fenced = w.pure(f"call {floats} @llvm.arithmetic.fence({floats} {same})")
        return w.pure(f"bitcast {floats} {fenced} to {vector}")

    def from_wide(self, wide: str) -> Value:
        holds = self.vectors.binary("icmp slt", self.mask_type, wide, 0)
        return Value(ir.BOOL, vector=holds, other=wide)

    def opaque(self, mask: Value) -> Value:
        """The same mask, which LLVM cannot compare with the conditions that it was made of."""
        hidden = self.from_wide(self.fenced(self.wide(mask)))
        return replace(mask, vector=hidden.vector, other=hidden.other)

    def any(self, mask: Value) -> Scalar:
        if mask.has_form:
            return self.either(*mask.bases)
        return self.scalar("ne", ir.U64, self.bits(mask), 0)

    def first(self, bits: Scalar) -> Scalar:
        """A lane even for no bits: LLVM may `pick` it before the test for those, unclamped."""
        bits = self.scalar("or", ir.U64, bits, 1 << self.count - 1)
        return self.scalar("cast", ir.U64, self.scalar("ctz", ir.U64, bits), result=ir.I32)

    def surely(self, cond: Value, holds: bool = True) -> Scalar:
        """A scalar that is true only if `cond` is `holds` in every lane."""
        if not cond.has_form:
            return cond.all if holds else cond.none
        if holds:
            return self.both(*cond.bases)
        return self.scalar("not", ir.BOOL, self.either(*cond.bases))
