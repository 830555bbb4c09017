"""Writes the text of one LLVM function. Text is several times quicker than llvmlite's builder."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite.binding import llvm_version_info

from treadle.compiler import ir
from treadle_cpu.target import Target

Scalar = str | bool | int | float  # a register or a constant

_FLOATS = {ir.F16: "half", ir.F32: "float", ir.F64: "double"}


def llvm_type(type: ir.Type, lanes: int = 0) -> str:
    """The scalar type, or a vector of `lanes` of them."""
    name = "i1" if type is ir.BOOL else _FLOATS[type] if type.is_float else f"i{type.bits}"
    return f"<{lanes} x {name}>" if lanes else name


def signed(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def literal(type: ir.Type, value: Scalar, lanes: int = 0) -> str:
    """A register as it is, or a constant, in every lane if there are `lanes`."""
    if isinstance(value, str):
        return value
    if type is ir.BOOL:
        text = "true" if value else "false"
    elif type.is_float:
        text = f"0x{ir.to_bits(ir.F64, value):016X}"
    else:
        text = str(signed(int(value), type.bits))
    return f"splat ({llvm_type(type)} {text})" if lanes else text


def vector_literal(type: ir.Type, values: tuple[Scalar, ...]) -> str:
    name = llvm_type(type)
    return "<" + ", ".join([f"{name} {literal(type, value)}" for value in values]) + ">"


def aligned(type: str, pointer: str, bytes: int) -> str:
    """As a masked access takes it. LLVM 22 reads the older form too, but aborts if it has a tag."""
    if llvm_version_info >= (22,):
        return f"{type} align {bytes} {pointer}"
    return f"{type} {pointer}, i32 {bytes}"


class Block:
    """A basic block. It is open until it has an `end`."""

    __slots__ = ("end", "known", "leaves", "lines", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: list[str] = []
        self.end = ""
        self.leaves = False  # whether it ends with a check
        self.known: dict[str, str] = {}


class Writer:
    def __init__(self, target: Target) -> None:
        self.target, bits = target, target.vector_bytes * 8
        self.attributes = (  # of every function
            f'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        )
        self.in_kernel = True
        self.spent: Counter[str] = Counter()  # of the budgets
        self._numbers = itertools.count()
        self.blocks: list[Block] = []
        self.entry = self.current = self.block("entry")
        self.definitions: dict[str, str] = {}  # the rest of the module, by name
        self._metadata: dict[str, str] = {}

    def block(self, name: str) -> Block:
        self.blocks.append(Block(f"{name}{next(self._numbers)}"))
        return self.blocks[-1]

    def register(self) -> str:
        return f"%v{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.current.lines.append(instruction)

    def emit(self, instruction: str) -> str:
        name = self.register()
        self.current.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Like `emit`, for an instruction whose result depends on its operands alone."""
        known = self.current.known
        if instruction not in known:
            known[instruction] = self.emit(instruction)
        return known[instruction]

    def jump(self, target: Block) -> None:
        self.current.end = f"br label %{target.name}"

    def branch(self, cond: Scalar, yes: Block, no: Block, likely: bool = False) -> None:
        end = f"br i1 {literal(ir.BOOL, cond)}, label %{yes.name}, label %{no.name}"
        if likely:
            end += ", !prof " + self.metadata('!"branch_weights", i32 2000, i32 1')
        self.current.end = end

    def split(self, cond: Scalar, likely: bool = False) -> Block:
        """Goes on where `cond` holds, and returns the open block where it does not."""
        yes, no = self.block("yes"), self.block("no")
        self.branch(cond, yes, no, likely)
        self.current = yes
        return no

    def leave_unless(self, cond: Scalar, rare: Block) -> None:
        """Goes on where `cond` holds, as it nearly always does."""
        before, yes = self.current, self.block("yes")
        self.branch(cond, yes, rare, likely=True)
        before.leaves = True
        self.current, yes.known, before.known = yes, before.known, {}

    @contextmanager
    def unless(self, cond: Scalar) -> Iterator[None]:
        """What is written inside runs only where `cond` does not hold, which is rare."""
        before, rare = self.current, self.block("rare")
        self.current = rare
        yield
        self.join(self.current)
        with self.at(before):
            self.branch(cond, self.blocks[-1], rare, likely=True)
        self.current.known, before.known = before.known, {}

    def join(self, *ends: Block) -> None:
        """Goes on in a new block, which these open ones lead to."""
        joined = self.block("join")
        for self.current in ends:
            self.jump(joined)
        self.current = joined

    def phi(self, type: str, *incoming: tuple[str, Block], name: str = "") -> str:
        """Puts a phi at the start of the current block."""
        name = name or self.register()
        pairs = ", ".join([f"[{value}, %{block.name}]" for value, block in incoming])
        self.current.lines.insert(0, f"{name} = phi {type} {pairs}")
        return name

    @contextmanager
    def at(self, block: Block) -> Iterator[None]:
        outer, self.current = self.current, block
        try:
            yield
        finally:
            self.current = outer

    def stack(self, type: str) -> str:
        with self.at(self.entry):
            return self.emit(f"alloca {type}, align 64")

    def metadata(self, fields: str) -> str:
        return self._metadata.setdefault(fields, f"!{len(self._metadata)}")

    def alias_tag(self, name: str) -> str:
        """A suffix for accesses, which tells LLVM that those of other names touch other memory."""
        root = self.metadata('!"memory"')
        kind = self.metadata(f'!"{name}", {root}, i64 0')
        return ", !tbaa " + self.metadata(f"{kind}, {kind}, i64 0")

    def shuffle(
        self, type: ir.Type, lanes: int, first: str, second: str, picks: tuple[int, ...]
    ) -> str:
        """Never narrow a vector to one element: LLVM 22 can abort on that. Extract it instead."""
        vector = llvm_type(type, lanes)
        order = vector_literal(ir.I32, picks) if any(picks) else "zeroinitializer"
        return self.pure(
            f"shufflevector {vector} {first}, {vector} {second}, <{len(picks)} x i32> {order}"
        )

    @contextmanager
    def function(self) -> Iterator[None]:
        """What is written inside is another function's body."""
        outer = self.blocks, self.entry, self.current, self.in_kernel
        self.blocks, self.in_kernel = [], False
        self.entry = self.current = self.block("entry")
        try:
            yield
        finally:
            self.blocks, self.entry, self.current, self.in_kernel = outer

    def definition(self, signature: str) -> str:
        lines = [f"define {signature} {self.attributes} {{"]
        for block in self.blocks:
            lines += [f"{block.name}:", *[f"  {line}" for line in block.lines]]
            lines.append(f"  {block.end or 'unreachable'}")
        return "\n".join([*lines, "}"])

    def text(self, signature: str) -> str:
        lines = [self.definition(signature), *self.definitions.values()]
        lines += [f"{name} = !{{{fields}}}" for fields, name in self._metadata.items()]
        return "\n".join(lines) + "\n"
