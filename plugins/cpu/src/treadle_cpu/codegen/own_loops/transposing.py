"""Moves the lanes' runs into a tile and back, by transposing squares of elements."""

from __future__ import annotations

from functools import partial

from treadle.compiler import ir
from treadle_cpu.codegen.gathers import Place
from treadle_cpu.codegen.own_loops.tiles import PIECE_BYTES, Transfer
from treadle_cpu.codegen.storage import Storage
from treadle_cpu.codegen.values import Value, uniform
from treadle_cpu.codegen.warps import Warps
from treadle_cpu.codegen.writer import Scalar, llvm_type

_MAX_SIDE = 16  # a larger square would not fit the registers
_AHEAD_BYTES = 256


class Transposer:
    def __init__(self, warps: Warps, storage: Storage) -> None:
        self.memory, self.loops, self.storage = warps.memory, warps.loops, storage
        self.w, self.lanes, self.op = warps.w, warps.lanes, warps.op
        self.contents: dict[ir.Buffer, tuple[str, str]] = {}  # where a tile's starts and length are

    def move(
        self, stmt: Transfer, place: Place, tile: str, length: Value, unchanging: Scalar
    ) -> None:
        w, lanes, type = self.w, self.lanes, place.index.type
        starts, held = self.record_of(stmt.tile, type)
        vector, count = llvm_type(type, lanes.count), length.bases[0]
        is_there: Scalar = False
        if unchanging is not False:
            old = Value(type, vector=w.emit(f"load {vector}, ptr {starts}"))
            moved = lanes.any(self.op("ne", old, place.index))
            is_long = lanes.scalar("le", ir.I32, count, w.emit(f"load i32, ptr {held}"))
            is_there = lanes.both(unchanging, is_long, lanes.scalar("not", ir.BOOL, moved))
        with w.at(w.current) if is_there is False else w.unless(is_there):
            w.do(f"store {lanes.typed(place.index)}, ptr {starts}")
            w.do(f"store i32 {count if unchanging is not False else 0}, ptr {held}")
            function = self.function(stmt.tile.element.size, type, stmt.stores)
            w.do(
                f"call void {function}(ptr {place.pointer}, ptr {starts}, ptr {tile}, i32 {count})"
            )

    def record_of(self, tile: ir.Buffer, type: ir.Type) -> tuple[str, str]:
        if tile not in self.contents:
            vector = llvm_type(type, self.lanes.count)
            starts, held = self.contents[tile] = self.w.stack(vector), self.w.stack("i32")
            with self.w.at(self.w.entry):
                self.w.do(f"store {vector} zeroinitializer, ptr {starts}")
                self.w.do(f"store i32 0, ptr {held}")
        return self.contents[tile]

    def function(self, size: int, index: ir.Type, stores: bool) -> str:
        w, name = self.w, f"@{'from' if stores else 'to'}_tile{size}_{index}"
        if name not in w.definitions:
            with w.function():
                self.write(ir.integer_type(8 * size, True), index, stores)
                w.current.end = "ret void"
                parameters = "ptr %array, ptr %starts, ptr noalias %tile, i32 %length"
                w.definitions[name] = w.definition(f"private void {name}({parameters}) noinline")
        return name

    def write(self, type: ir.Type, index: ir.Type, stores: bool) -> None:
        """`length` is at least a piece."""
        lanes, vector_bytes = self.lanes.count, self.memory.target.vector_bytes
        side, whole = PIECE_BYTES // type.size, vector_bytes // type.size
        width = min(lanes, side * min(vector_bytes // PIECE_BYTES, 2))
        by_pieces = partial(self.squares, type, index, stores, side, width)
        # AVX-512 interleaves whole registers in one instruction, so each line is touched once.
        if vector_bytes == 64 and whole <= min(lanes, _MAX_SIDE):
            by_lines = partial(self.squares, type, index, stores, whole, whole)
            is_long = self.lanes.scalar("le", ir.I32, 2 * whole, "%length")
            self.memory.either(is_long, by_lines, by_pieces)
        else:
            by_pieces()

    def squares(self, type: ir.Type, index: ir.Type, stores: bool, side: int, width: int) -> None:
        """A register of `width` elements holds `side` of them from each of one or two lanes."""
        w, memory, scalar, lanes = self.w, self.memory, self.lanes.scalar, self.lanes.count
        length = scalar("cast", ir.I32, "%length", result=ir.I64)

        def element(pointer: str, number: Scalar, type: ir.Type = type) -> str:
            return memory.pointer(Place(pointer, uniform(ir.I64, number), type.size, ""), number)

        with self.loops.counting(lanes, width) as first:
            runs = []
            for lane in range(width):
                at = element("%starts", scalar("add", ir.I64, first, lane), index)
                start = w.emit(f"load {llvm_type(index)}, ptr {at}")
                runs.append(element("%array", scalar("cast", index, start, result=ir.I64)))
            with self.loops.counting(length, side) as even:
                column = scalar("min", ir.I64, even, scalar("sub", ir.I64, length, side))
                corner = scalar("add", ir.I64, scalar("mul", ir.I64, column, lanes), first)
                pieces = [element(run, column) for run in runs]
                if side * type.size > PIECE_BYTES and not stores:
                    for piece in pieces:  # the processor follows too few streams by itself
                        memory.prefetch_line(memory.displaced(piece, _AHEAD_BYTES))
                cells = [
                    element("%tile", scalar("add", ir.I64, corner, n * lanes)) for n in range(side)
                ]
                if stores:
                    self.scatter(
                        type, pieces, self.transposed(type, self.load(type, width, cells), width)
                    )
                else:
                    rows = self.transposed(type, self.gather(type, side, pieces), width)
                    for row, cell in zip(rows, cells, strict=True):
                        w.do(
                            f"store {llvm_type(type, width)} {row}, ptr {cell}, align {PIECE_BYTES}"
                        )

    def load(self, type: ir.Type, count: int, pointers: list[str]) -> list[str]:
        vector = llvm_type(type, count)
        return [self.w.emit(f"load {vector}, ptr {at}, align {type.size}") for at in pointers]

    def gather(self, type: ir.Type, side: int, pieces: list[str]) -> list[str]:
        loaded, picks = self.load(type, side, pieces), tuple(range(2 * side))
        pairs = zip(loaded, loaded[side:], strict=False)
        return [self.w.shuffle(type, side, low, high, picks) for low, high in pairs] or loaded

    def scatter(self, type: ir.Type, pieces: list[str], rows: list[str]) -> None:
        side = len(rows)
        for lane, at in enumerate(pieces):
            half, row = divmod(lane, side)
            picks = tuple(range(half * side, half * side + side))
            piece = self.w.shuffle(type, len(pieces), rows[row], "poison", picks)
            self.w.do(f"store {llvm_type(type, side)} {piece}, ptr {at}, align {type.size}")

    def transposed(self, type: ir.Type, rows: list[str], width: int) -> list[str]:
        """Of the square in each part of the registers. Each step is one instruction."""
        side, half = len(rows), len(rows) // 2
        low = [n // side * side + n % side // 2 + n % 2 * width for n in range(width)]
        for _ in range(half.bit_length()):
            rows = [
                self.w.shuffle(type, width, a, b, tuple(pick + skip for pick in low))
                for a, b in zip(rows, rows[half:], strict=False)
                for skip in (0, half)
            ]
        return rows
