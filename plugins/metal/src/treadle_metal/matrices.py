"""Float fragments as SIMD-group matrices, which are 8 by 8.

Metal does not say which lane holds which element, so elements come and go through threadgroup
memory. Nor does it multiply one type into another, so all are float32, which loses nothing.
"""

from __future__ import annotations

from treadle.compiler import ir
from treadle.compiler.ir import FragmentType, op, thread_number
from treadle.compiler.passes.common.fragments import Arithmetic, Parts, types_of

TILE = ir.fragment_type(ir.F32, "accumulator", 8, 8)
FILLED = "make_filled_simdgroup_matrix<float, 8, 8>({0})"
HELPERS = """
#include <metal_simdgroup_matrix>

simdgroup_float8x8 td_load(const threadgroup float *from, ulong stride, bool transposed) {
    simdgroup_float8x8 tile;
    simdgroup_load(tile, from, stride, ulong2(0), transposed);
    return tile;
}
simdgroup_float8x8 td_mma(simdgroup_float8x8 a, simdgroup_float8x8 b, simdgroup_float8x8 c) {
    simdgroup_float8x8 d;
    simdgroup_multiply_accumulate(d, a, b, c);
    return d;
}"""


class SimdMatrices(Arithmetic):
    """A float fragment's parts are its tiles, in the order of its elements."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.thread = thread_number(kernel.block)
        self.corner = op("mul", op("and", self.thread, -ir.WARP_SIZE), 2)  # of this warp's tile
        self.scratch = ir.SharedView(ir.Buffer("tiles", "shared", ir.F32, 2 * kernel.threads), 8, 1)

    def part_types(self, type: FragmentType) -> list[ir.Type]:
        return [TILE] * (type.count // 2) if type.element.is_float else super().part_types(type)

    def pack(self, b: ir.Builder, type: FragmentType, stmt: ir.Warp) -> Parts:
        if not type.element.is_float:
            return super().pack(b, type, stmt)
        if stmt.view and (tiles := _loaded_in_place(b, type, stmt.view, stmt.args[-1])):
            return tiles
        elements = [ir.cast(element, ir.F32) for element in stmt.args[: type.count]]
        if isinstance(first := elements[0], ir.Const) and all(each is first for each in elements):
            return [b.native(FILLED, TILE, first)] * (type.count // 2)
        view = self.scratch._replace(row_stride=1, column_stride=8)
        tiles = []
        for start in range(0, type.count, 2):
            for step in range(2):
                b.store(self.own_place(step), elements[start + step])
            _sync(b)
            tiles.append(_load(b, view if type.role == "b" else self.scratch, self.corner))
            _sync(b)
        return tiles

    def unpack(self, b: ir.Builder, type: FragmentType, parts: Parts, number: int) -> ir.Expr:
        if not type.element.is_float:
            return super().unpack(b, type, parts, number)
        operands = parts[number // 2], self.corner
        text = "simdgroup_store({0}, {pointer}, 8)"
        b.emit(ir.Warp(None, "native", operands, self.scratch, text, pos=b.pos))
        _sync(b)
        element = b.load(ir.F32, self.own_place(number % 2))
        _sync(b)
        return element

    def multiply(
        self, b: ir.Builder, stmt: ir.Warp, left: Parts, right: Parts, totals: Parts
    ) -> Parts:
        a_type, b_type, _ = types_of(stmt)
        if not a_type.element.is_float:
            return super().multiply(b, stmt, left, right, totals)
        down, across, sums = a_type.lines, b_type.lines, list(totals)
        for k in range(a_type.columns // 8):
            for number, total in enumerate(sums):
                j, i = divmod(number, down)
                factors = left[k * down + i], right[k * across + j]
                sums[number] = b.native("td_mma({0}, {1}, {2})", TILE, *factors, total)
        return sums

    def own_place(self, step: int) -> ir.Address:
        return ir.Address(self.scratch.buffer, self.thread, 8, 4 * step)


def _sync(b: ir.Builder) -> None:
    b.emit(ir.Warp(None, "sync", pos=b.pos))


def _load(b: ir.Builder, view: ir.SharedView, start: ir.Expr) -> ir.Expr:
    transposed = view.column_stride != 1
    stride = view.column_stride if transposed else view.row_stride
    text = f"td_load({{pointer}}, {stride}, {str(transposed).lower()})"
    b.emit(ir.Warp(tile := ir.Var("tile", TILE), "native", (start,), view, text, pos=b.pos))
    return tile


def _loaded_in_place(
    b: ir.Builder, type: FragmentType, view: ir.SharedView, start: ir.Expr
) -> list[ir.Expr] | None:
    """The tiles, if Metal can read the view as it is."""
    buffer, down, across = view
    room = buffer.count - (type.rows - 1) * down - (type.columns - 1) * across
    is_float32 = type.element is ir.F32 and buffer.element is ir.F32
    if not is_float32 or min(down, across) != 1 or max(down, across) < 8 or room <= 0:
        return None
    # Warps that are idle or have failed a check load too, from wherever `start` happens to point.
    start = op("min", op("max", start, 0), room - 1)
    corners = type.places[::2]
    return [_load(b, view, op("add", start, i * down + j * across)) for i, j in corners]
