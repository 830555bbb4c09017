"""`td.vec` and `td.mat`. The same code serves kernels and plain Python."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

from treadle.core.errors import ArgumentError

MAX_LENGTH = 16
MAX_SIDE = 4


def _same_length(v: Any, other: Any) -> Any:
    w = vec(other)
    if len(w) != len(v):
        raise ArgumentError(f"the vectors have different lengths, {len(v)} and {len(w)}.")
    return w


def _same_shape(m: Any, other: Any) -> Any:
    n = mat(other)
    if n.shape != m.shape:
        raise ArgumentError(f"the matrices have different shapes, {m.shape} and {n.shape}.")
    return n


def _by_element(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator's method, and the reflected one."""

    def operands(self: Any, other: Any) -> Any:
        if isinstance(other, Number):
            return (other,) * len(self)
        return _same_length(self, other) if isinstance(self, vec) else _same_shape(self, other)

    def forward(self: Any, other: Any) -> Any:
        return type(self)([operation(a, b) for a, b in zip(self, operands(self, other))])  # noqa: B905

    def reflected(self: Any, other: Any) -> Any:
        return type(self)([operation(b, a) for a, b in zip(self, operands(self, other))])  # noqa: B905

    return forward, reflected


def _component(at: int, name: str) -> property:
    def get(self: Any) -> Any:
        if len(self) <= at:
            raise AttributeError(f"a vector of {len(self)} has no {name}.")
        return self[at]

    return property(get)


class Tensor(tuple[Any, ...]):
    """What vectors and matrices share: arithmetic by element."""

    __slots__ = ()
    __array_priority__ = 1  # so that NumPy's numbers and rows leave their operators to these

    __add__, __radd__ = _by_element(operator.add)
    __sub__, __rsub__ = _by_element(operator.sub)
    __mul__, __rmul__ = _by_element(operator.mul)
    __truediv__, __rtruediv__ = _by_element(operator.truediv)
    __floordiv__, __rfloordiv__ = _by_element(operator.floordiv)
    __mod__, __rmod__ = _by_element(operator.mod)
    __pow__, __rpow__ = _by_element(operator.pow)

    def __neg__(self) -> Any:
        return type(self)([-a for a in self])

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return type(self)([abs(a) for a in self])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self))})"


class vec(Tensor):
    """`vec(a, b, ...)` or `vec(row)`: 1 to 16 numbers of one type, with arithmetic by element."""

    __slots__ = ()

    def __new__(cls, *numbers: Any) -> vec:
        items = _spread(numbers)
        if not 1 <= len(items) <= MAX_LENGTH or not all(map(_is_real, items)):
            raise ArgumentError(f"a vector holds 1 to {MAX_LENGTH} real numbers, not {items!r}.")
        return tuple.__new__(cls, items)

    x, y, z, w = (_component(at, name) for at, name in enumerate("xyzw"))

    def dot(self, other: Any) -> Any:
        return sum(self * _same_length(self, other))

    def cross(self, other: Any) -> Any:
        """A vector in three dimensions, and a number in two."""
        a, b = self, _same_length(self, other)
        if len(a) == 2:
            return a[0] * b[1] - a[1] * b[0]
        if len(a) != 3:
            raise ArgumentError(f"cross takes vectors of 2 or 3, not of {len(a)}.")
        return vec(a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])

    def outer(self, other: Any) -> mat:
        row = vec(other)
        return mat([a * row for a in self])

    def norm(self) -> Any:
        floats = self * 1.0  # the squares of integers could wrap
        return math.sqrt(floats.dot(floats))

    def normalized(self) -> Any:
        return self / self.norm()

    def sum(self) -> Any:
        return sum(self)

    def min(self) -> Any:
        return min(self)

    def max(self) -> Any:
        return max(self)

    def __matmul__(self, other: Any) -> Any:
        return mat(other).T @ self if _is_matrix(other) else self.dot(other)

    def __rmatmul__(self, other: Any) -> Any:
        return mat(other) @ self if _is_matrix(other) else self.dot(other)


class mat(Tensor):
    """`mat(row, row, ...)` or `mat(view)`: a matrix of up to 4 by 4. `m[i]` is a `vec`."""

    __slots__ = ()

    def __new__(cls, *rows: Any) -> mat:
        items = [vec(row) for row in (rows[0] if len(rows) == 1 and _is_matrix(rows[0]) else rows)]
        lengths = sorted({len(row) for row in items})
        if len(lengths) != 1 or max(len(items), *lengths) > MAX_SIDE:
            raise ArgumentError(
                f"a matrix has 1 to {MAX_SIDE} equally long rows of up to {MAX_SIDE}, not "
                f"{len(items)} of lengths {lengths}."
            )
        return tuple.__new__(cls, items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            return self[index[0]][index[1]]
        return tuple.__getitem__(self, index)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self[0])

    @property
    def T(self) -> mat:
        return mat(tuple(zip(*self)))  # noqa: B905

    def __matmul__(self, other: Any) -> Any:
        right: Any = mat(other) if _is_matrix(other) else vec(other)
        if len(right) != self.shape[1]:
            shape = right.shape if isinstance(right, mat) else (len(right),)
            raise ArgumentError(f"@ cannot multiply the shapes {self.shape} and {shape}.")
        if isinstance(right, vec):
            return vec([row.dot(right) for row in self])
        columns = right.T
        return mat([[row.dot(column) for column in columns] for row in self])

    def __rmatmul__(self, other: Any) -> Any:
        return mat(other) @ self if _is_matrix(other) else self.T @ other

    def trace(self) -> Any:
        return sum(self[k][k] for k in range(_side(self, "trace")))

    def det(self) -> Any:
        return sum(self[0][k] * _cofactor(self, 0, k) for k in range(_side(self, "det")))

    def inverse(self) -> Any:
        """By cofactors. That of a singular matrix is not finite."""
        n, m = _side(self, "inverse"), self * 1.0
        adjugate = mat([[_cofactor(m, j, i) for j in range(n)] for i in range(n)])
        return adjugate / m[0].dot(adjugate.T[0])


def _side(m: Any, name: str) -> Any:
    if len(m) != len(m[0]):
        raise ArgumentError(f"{name} needs a square matrix, not one of shape {m.shape}.")
    return len(m)


def _cofactor(m: Any, i: int, j: int) -> Any:
    rows = [row[:j] + row[j + 1 :] for row in m[:i] + m[i + 1 :]]
    if len(rows) == 3:
        minor = vec(rows[0]).dot(vec(rows[1]).cross(rows[2]))
    elif len(rows) == 2:
        minor = vec(rows[0]).cross(rows[1])
    else:
        minor = rows[0][0] if rows else 1
    return -minor if (i + j) % 2 else minor


def _is_matrix(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return len(value) > 0 and (isinstance(value[0], tuple | list) or _axes(value[0]) > 0)
    return _axes(value) > 1


def _axes(value: Any) -> Any:
    return value.ndim if hasattr(value, "ndim") else 0


def _spread(numbers: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(numbers[0]) if len(numbers) == 1 and _is_sequence(numbers[0]) else numbers


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "__iter__") and getattr(value, "ndim", 1) > 0


def _is_real(value: Any) -> bool:
    is_complex = isinstance(value, complex) or getattr(value, "imag", 0) != 0
    return hasattr(value, "__float__") and not (is_complex or _is_sequence(value))
