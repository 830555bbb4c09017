"""Loads 16-bit factors from shared memory with PTX's `ldmatrix`, 16 by 16 elements at a time."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.compiler.passes.analysis import ranges
from treadle.compiler.passes.analysis.affine import Forms

WORDS = ir.fragment_type(ir.U32, "accumulator", 16, 8)  # any type of four words would do
_LANE = ir.Special("lane")
_ROW = 8  # the elements that one lane points to, which must be aligned as a whole

DEFINITIONS = """struct td_uint32x4 { unsigned x[4]; };
#ifdef __CUDA_ARCH__
template <class Words, bool transposed>
static __device__ __forceinline__ Words td_ldmatrix(const void *array, int bytes) {
    Words d;
    unsigned row = (unsigned)__cvta_generic_to_shared(array) + bytes;
    if (transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(d.x[0]), "=r"(d.x[1]), "=r"(d.x[2]), "=r"(d.x[3]) : "r"(row) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(d.x[0]), "=r"(d.x[1]), "=r"(d.x[2]), "=r"(d.x[3]) : "r"(row) : "memory");
    return d;
}
#endif"""


class MatrixLoads:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.is_used = False
        self.may_fault = ir.holds(kernel.body, ir.Check)
        self.forms = Forms(kernel.body)
        # A view names the array as declared. Its loads know where the generator has moved it.
        self.addresses: dict[ir.Expr, ir.Address] = {
            stmt.var: stmt.address for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Load)
        }

    def load(self, b: ir.Builder, type: ir.FragmentType, stmt: ir.Warp) -> list[ir.Expr] | None:
        """The parts that a pack makes, if its view has aligned rows or columns."""
        if not stmt.view or type.element.size != 2 or min(type.rows, type.columns) < 16:
            return None
        array, down, across = stmt.view
        between, along = (across, down) if type.role == "b" else (down, across)
        pitch, start, address = max(down, across), stmt.args[-1], self.addresses[stmt.args[0]]
        if min(down, across) != 1 or pitch % _ROW or self.forms.of(start).divisor % _ROW:
            return None
        words = type.count // type.lines // 2
        offsets = {
            (i, j): 2 * _ROW * (i * between + j * along)
            for i in range(0, type.lines, 2)
            for j in range(0, words, 2)
        }
        last_row = array.nbytes - max(offsets.values()) - 2 * _ROW
        if last_row < 0:
            return None
        self.is_used = True
        # The four 8 by 8 matrices, as (line, word), in the order of `mma.sync`'s registers.
        order = [divmod(n, 2) if type.role == "b" else divmod(n, 2)[::-1] for n in range(4)]
        own = op("add", ir.cast(start, ir.I32), op("mul", op("and", _LANE, 7), pitch))
        for bit in (1, 2):
            line, word = order[bit]
            is_set = op("and", op("shr", _LANE, 2 + bit), 1)
            own = op("add", own, op("mul", is_set, _ROW * (line * between + word * along)))
        # Idle warps load too, and then this variable is still 0 or an earlier address.
        own = op("mul", own, 2)
        if self.may_fault:  # So do warps that have faulted, and a stray address would trap.
            own = ir.cast(op("min", ir.cast(own, ir.U32), last_row - last_row % (2 * _ROW)), ir.I32)
        own = b.let(own, "row")
        view = ir.SharedView(address.buffer, down, across)
        text = f"td_ldmatrix<td_uint32x4, {str(along != 1).lower()}>({{pointer}}, {{0}})"
        parts: dict[tuple[int, int], ir.Expr] = {}
        for (i, j), offset in offsets.items():
            operands = op("add", own, address.offset + offset), ir.const(ir.I32, 0)
            loaded = ir.Var("words", WORDS)
            b.emit(ir.Warp(loaded, "native", operands, view, text, pos=b.pos))
            for n, (line, word) in enumerate(order):
                parts[i + line, j + word] = b.native(f"{{0}}.x[{n}]", ir.U32, loaded)
        return [parts[place] for place in sorted(parts)]

    def without_idle_clamps(self, kernel: ir.Kernel) -> ir.Kernel:
        """Takes the lowered kernel, whose ranges allow for the threads that have faulted."""
        if not (self.is_used and self.may_fault):
            return kernel
        bounds = ranges.analyse(kernel).bounds

        def change(expr: ir.Expr) -> ir.Expr:
            match expr:
                case ir.Op("min", ir.U32, (value, ir.Const(_, limit))) if value in bounds:
                    return value if bounds[value][1] <= limit else expr
            return expr

        return replace(kernel, body=ir.substitute(kernel.body, change))
