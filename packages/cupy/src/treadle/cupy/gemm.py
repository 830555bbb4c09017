"""Row-major products as the column-major libraries want them.

To such a library a row-major matrix is its own transpose, so it is asked for out.T = b.T @ a.T.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from treadle.blas.provider import Matmul, Operand

# The values of cudaDataType, which CuPy translates for hipBLAS.
DATA_TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "bfloat16": 14,
    "float8_e4m3fn": 28,
    "float8_e5m2": 29,
}

_LARGEST = 2**31 - 1
_MOST_CALLS = 64


class Matrix(NamedTuple):
    """Column-major as it is stored. `transposed` says whether the product uses its transpose."""

    dtype: str
    itemsize: int
    rows: int
    columns: int
    leading: int
    transposed: bool
    batch_stride: int
    call_stride: int


class Gemm(NamedTuple):
    """`calls` products of `batches` matrices each: out (m by n) = op(first) @ op(second)."""

    first: Matrix  # b
    second: Matrix  # a
    out: Matrix
    m: int
    n: int
    k: int
    batches: int
    calls: int

    @property
    def matrices(self) -> tuple[Matrix, Matrix, Matrix]:
        return self.first, self.second, self.out

    def addresses(self, starts: list[int]) -> list[list[int]]:
        """Those of each call's three matrices."""
        steps = [matrix.call_stride * matrix.itemsize for matrix in self.matrices]
        pairs = list(zip(starts, steps, strict=False))
        return [[start + call * step for start, step in pairs] for call in range(self.calls)]


def gemm_of(problem: Matmul, out: Operand) -> Gemm | None:
    """The bare product of `a` and `b` into `out`, if strides can describe it."""
    encoding = problem.encoding
    quantized = problem.group_scales or problem.zero_points or encoding.nibbles
    if quantized or encoding.panel or not problem.k:
        return None
    operands = (problem.b, problem.a, out)
    if any(stride < 0 for operand in operands for stride in operand.strides):
        return None
    batches, calls, strides = _batching(operands)
    flips = (encoding.transposed, problem.a_transposed, False)
    first, second, result = map(_matrix, operands, flips, strides)
    if not (first and second and result) or result.transposed or calls > _MOST_CALLS:
        return None
    sizes = (problem.m, problem.n, problem.k, batches, first.leading, second.leading)
    if max(*sizes, result.leading) > _LARGEST:
        return None
    return Gemm(first, second, result, problem.n, problem.m, problem.k, batches, calls)


def sums_of(problem: Matmul) -> Operand:
    """A dense array for the bare product, which a portable kernel then finishes."""
    shape = (*problem.out.shape[:-1], problem.n)
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return problem.out._replace(shape=shape, strides=strides, dtype=problem.accumulator)


def name_of(dtype: type[Any]) -> str:
    return dtype.__name__


def _batching(operands: tuple[Operand, ...]) -> tuple[int, int, list[tuple[int, int]]]:
    """The libraries have one batch axis. Unless the two merge, the shorter is a loop of calls."""
    if len(operands[0].shape) == 2:
        return 1, 1, [(0, 0)] * 3
    outer, inner = operands[2].shape[:2]
    strides = [(operand.strides[1], operand.strides[0]) for operand in operands]
    if inner > 1 and (outer == 1 or all(far == near * inner for near, far in strides)):
        return outer * inner, 1, [(near, 0) for near, _ in strides]
    if outer > inner:
        return outer, inner, [(far, near * (inner > 1)) for near, far in strides]
    return inner, outer, strides if inner > 1 else [(0, 0)] * 3


def _matrix(operand: Operand, transposed: bool, steps: tuple[int, int]) -> Matrix | None:
    (columns, rows), (leading, unit) = operand.shape[-2:], operand.strides[-2:]
    if rows > 1 and unit != 1:
        rows, columns, unit, leading, transposed = columns, rows, leading, unit, not transposed
    if columns == 1:
        leading = rows
    if (rows > 1 and unit != 1) or leading < rows:
        return None
    itemsize = operand.dtype(0).itemsize
    return Matrix(name_of(operand.dtype), itemsize, rows, columns, leading, transposed, *steps)
