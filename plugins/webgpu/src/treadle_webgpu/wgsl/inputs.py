"""Where a shader gets its buffers and numbers from."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import I32, WARP_SIZE, cast, const, op
from treadle_webgpu.layout import Source, round_up
from treadle_webgpu.wgsl.expressions import THREAD, ZERO
from treadle_webgpu.wgsl.memory import Place


class Inputs:
    """`groups` are the buffers of each global home, and `sources` say what each Param is."""

    def __init__(self, kernel: ir.Kernel, aliases: Sequence[int]) -> None:
        self.sources: dict[ir.Param, tuple[Source, int, int]] = {ZERO: ("zero", 0, 1)}
        self.sources |= {param: ("param", n, 1) for n, param in enumerate(kernel.params)}
        self.groups: dict[ir.Buffer, list[int]] = {}
        self.places: dict[ir.Buffer, Place] = {}
        self.constants = bytearray()
        self._added: dict[tuple[Source, int, int], ir.Param] = {}
        self._place_arguments(kernel, aliases)
        self._place_constants(kernel)

    def replace_specials(self, kernel: ir.Kernel) -> ir.Kernel:
        """Leave only THREAD, and `block_idx` within the dispatch, which may be one of several."""
        b = ir.Builder()

        @functools.cache
        def named(name: str, axis: int) -> ir.Expr:
            hint = name if name in ("lane", "shared_bytes") else f"{name}_{'xyz'[axis]}"
            return b.let(self._special(name, axis, hint, kernel.block), hint)

        def change(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ir.Special):
                return cast(named(expr.name, expr.axis), expr.type)
            return expr

        body = ir.substitute(kernel.body, change)
        return replace(kernel, body=b.body() + body)

    def _special(self, name: str, axis: int, hint: str, block: tuple[int, int, int]) -> ir.Expr:
        if name == "lane":
            return op("and", THREAD, WARP_SIZE - 1)
        if name == "block_idx":
            first = self._param(f"first_{hint}", "first_block", axis)
            return op("add", ir.Special("block_idx", axis), first)
        if name != "thread_idx":
            return self._param(hint, "grid_dim" if name == "grid_dim" else "shared_bytes", axis)
        if block[axis] == 1:
            return const(I32, 0)
        if block[axis] == math.prod(block):
            return THREAD
        stride = (1, block[0], block[0] * block[1])[axis]
        index = cast(THREAD, ir.U32)
        if stride > 1:
            index = op("div", index, stride)
        if any(extent > 1 for extent in block[axis + 1 :]):
            index = op("rem", index, block[axis])
        return cast(index, I32)

    def _param(self, name: str, source: Source, which: int, unit: int = 1) -> ir.Param:
        param = self._added.setdefault(
            (source, which, unit), ir.Param(name, I32, ir.Hidden.UNBOUND)
        )
        self.sources[param] = source, which, unit
        return param

    def _place_arguments(self, kernel: ir.Kernel, aliases: Sequence[int]) -> None:
        """Buffers in the same memory share a binding, unless they are all only read."""
        changing = ir.written_buffers(kernel.body) | {
            stmt.address.buffer
            for stmt in ir.walk(kernel.body)
            if isinstance(stmt, ir.Load) and stmt.volatile
        }
        shared = {aliases[n] for n, buffer in enumerate(kernel.buffers) if buffer in changing}
        for n, buffer in enumerate(kernel.buffers):
            home = kernel.buffers[aliases[n]] if aliases[n] in shared else buffer
            self.groups.setdefault(home, []).append(n)
            start = functools.partial(self._param, f"{buffer.name}_start", "start", n)
            self.places[buffer] = Place(home, start)

    def _place_constants(self, kernel: ir.Kernel) -> None:
        """They go in one binding: a driver copies a `const` array into every thread."""
        home = ir.Buffer("constants", "constant", ir.U32)
        for buffer in ir.buffers(kernel.body):
            if buffer.space == "constant":
                start = functools.partial(_in_units, len(self.constants))
                self.places[buffer] = Place(home, start)
                self.constants += buffer.data.ljust(round_up(len(buffer.data) or 1, 16), b"\0")


def _in_units(nbytes: int, unit: int) -> ir.Expr:
    return const(I32, nbytes // unit)
