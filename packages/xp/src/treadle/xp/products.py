"""Products of vectors, matrices and tensors. Those of float matrices go to `blas`."""

from __future__ import annotations

import math
from typing import Any

from treadle import blas
from treadle.blas.geometry import axis_indices
from treadle.blas.portable.pointwise import copy
from treadle.blas.portable.reduce import reduce, sum_of
from treadle.compiler import Func, func
from treadle.core import ArgumentError
from treadle.runtime import Array
from treadle.runtime.extend import temporary
from treadle.runtime.internal import as_integers, replayed
from treadle.xp import dtypes
from treadle.xp.dtypes import DType, kind_of
from treadle.xp.elementwise import imag, real, require_room
from treadle.xp.kernels import monoids
from treadle.xp.manipulation import moveaxis, reshape
from treadle.xp.operands import arrays_of, as_dtype, broadcast_shape, computed, integer, read_as


def _factors(operation: str, x1: Any, x2: Any) -> tuple[Array, Array, DType]:
    a, b = arrays_of(operation, x1, x2)
    dtype = dtypes.common_dtype(operation, a, b)
    dtypes.require_kind(operation, dtype, "biufc")
    return a, b, dtype


def _summed(operation: str, term: Func, a: Array, b: Array, dtype: DType) -> Array:
    """Over the last axis."""
    shape = broadcast_shape(operation, a.shape, b.shape)
    out, operands = (
        temporary(a.runtime, shape[:-1], dtype),
        [read_as(operation, x, dtype) for x in (a, b)],
    )
    reduce(sum_of(dtypes.widened(dtype).type), term, operands, shape, (len(shape) - 1,), [out])
    return out


@func
def _from_products(real_real: Any, imag_imag: Any, real_imag: Any, imag_real: Any) -> Any:
    return complex(real_real - imag_imag, real_imag + imag_real)


@replayed
def matmul(x1: Any, x2: Any, /) -> Array:
    """The matrix product, batched and broadcast as in NumPy."""
    a, b, dtype = _factors("matmul", x1, x2)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-2:][0]:
        raise ArgumentError(
            f"matmul: the shapes {a.shape} and {b.shape} have no inner axis in common."
        )
    if a.ndim == b.ndim == 1 or kind_of(dtype) in "biu":
        if a.ndim > 1 < b.ndim:
            broadcast_shape(f"matmul of {a.shape} and {b.shape}", a.shape[:-2], b.shape[:-2])
            a, b = a[..., None, :], b[..., None, :, :]
        return _summed("matmul", monoids.product, a, b.mT if b.ndim > 1 else b, dtype)
    a, b = as_dtype(a, dtype), as_dtype(b, dtype)
    if dtype.kind != "c":
        return blas.matmul(a, b, out_dtype=dtype)
    parts = [
        blas.matmul(f(a), g(b)) for f, g in ((real, real), (imag, imag), (real, imag), (imag, real))
    ]
    return computed(_from_products, a, parts[0].shape, dtype, *parts)


def matmul_in_place(x: Array, other: Any) -> Array:
    result = matmul(x, other)
    require_room("matmul in place", x, result.shape, result.dtype)
    copy(x, result)
    return x


@replayed
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The sum of `conj(x1) * x2` along an axis. The other axes broadcast."""
    a, b, dtype = _factors("vecdot", x1, x2)
    ndim, axis = min(a.ndim, b.ndim), integer("vecdot", "axis", axis)
    if not -ndim <= axis < ndim or a.shape[axis] != b.shape[axis]:
        raise ArgumentError(
            f"vecdot: the shapes {a.shape} and {b.shape} have no axis {axis} in common."
        )
    term = monoids.conjugate_product if dtype.kind == "c" else monoids.product
    return _summed("vecdot", term, moveaxis(a, axis, -1), moveaxis(b, axis, -1), dtype)


@replayed
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Array:
    """Sums products over the last `axes` of `x1` and the first of `x2`, or over a pair of lists."""
    a, b, _ = _factors("tensordot", x1, x2)
    if not isinstance(axes, tuple | list) and (count := integer("tensordot", "axes", axes)) >= 0:
        axes = range(-count, 0), range(count)
    if not isinstance(axes, tuple | list) or len(axes) != 2:
        raise ArgumentError(f"tensordot: axes is {axes!r}, but must be a count or two sequences.")
    left, right = (
        axis_indices("tensordot", as_integers(each, "axes"), x.shape)
        for each, x in zip(axes, (a, b), strict=True)
    )
    inner = [a.shape[axis] for axis in left]
    if inner != [b.shape[axis] for axis in right]:
        raise ArgumentError(
            f"tensordot: the shapes {a.shape} and {b.shape} differ on axes {left} and {right}."
        )
    a, b = moveaxis(a, left, range(-len(left), 0)), moveaxis(b, right, range(len(right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(inner)
    product = matmul(reshape(a, (math.prod(rows), depth)), reshape(b, (depth, math.prod(columns))))
    return product.reshape(rows + columns)
