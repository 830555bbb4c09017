"""Treadle's IR to LLVM's. docs/cpu.md describes the method."""

from __future__ import annotations

from typing import NamedTuple

from treadle.compiler import ir
from treadle.compiler.passes.common.proven_checks import drop_proven_checks
from treadle.compiler.passes.common.unroll import unroll
from treadle.compiler.passes.lowering.narrow_floats import lower_narrow_floats
from treadle.compiler.passes.pipeline import run
from treadle_cpu.codegen import geometry, maths, regions
from treadle_cpu.codegen.blocks import KernelWriter
from treadle_cpu.codegen.merged_checks import merge_checks
from treadle_cpu.codegen.prefetching import prefetch_strides
from treadle_cpu.codegen.shapes import Shape
from treadle_cpu.target import Target

__all__ = ["Generated", "generate"]


class Generated(NamedTuple):
    """A module with the function that `abi` describes."""

    text: str
    scratch_bytes: int


def generate(kernel: ir.Kernel, target: Target) -> Generated:
    """The LLVM text of a prepared kernel."""
    in_source = maths.uses(kernel.body)
    kernel = run(drop_proven_checks, run(unroll, kernel))
    kernel = run(lower_narrow_floats, kernel, {ir.F16} if target.converts_float16 else set())
    if in_source:
        from treadle.compiler.passes.lowering.expand_math import expand_math  # slow to import

        left = maths.shared(in_source) | (
            {("rsqrt", ir.F32)} if target.vector_bytes == 64 else set()
        )
        kernel = run(expand_math, kernel, lambda name, type: (name, type) not in left)
    layout = geometry.choose(kernel, target)
    cut = regions.cut(merge_checks(run(prefetch_strides, kernel)), layout.warps)
    kept: dict[ir.Var, Shape] = {}
    while True:
        writer = KernelWriter(cut, layout, target, kept)
        text = writer.write()
        if not writer.stale:
            return Generated(text, writer.effects.storage.scratch_bytes)
