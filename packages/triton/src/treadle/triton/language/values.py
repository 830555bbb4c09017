"""Tensors and constants, and how they are converted and broadcast."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from treadle.compiler import ir
from treadle.triton import tiles
from treadle.triton.language import dtypes
from treadle.triton.language.dtypes import block_type, dtype
from treadle.triton.tiles import Shape, Tile
from treadle.triton.trace import current

TRITON_MAX_TENSOR_NUMEL = 1 << 20
Number = bool | int | float


class constexpr:
    """As an annotation, it marks what is known at compile time. On the host it wraps a value."""

    def __init__(self, value: Any) -> None:
        self.value = unwrapped(value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"


def _forward(name: str, function: Callable[..., Any], wraps: bool, swaps: bool = False) -> None:
    def method(self: constexpr, *others: Any) -> Any:
        operands = [self.value, *map(unwrapped, others)]
        result = function(*operands[:: -1 if swaps else 1])
        return constexpr(result) if wraps else result

    setattr(constexpr, f"__{name}__", method)


ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
    "pow",
)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
for _name in (*ARITHMETIC, *COMPARISONS, "neg", "invert", "index", "getitem"):
    _forward(_name, getattr(operator, f"__{_name}__"), _name in ARITHMETIC)
for _name in ARITHMETIC:
    _forward(f"r{_name}", getattr(operator, f"__{_name}__"), True, swaps=True)
for _function in (bool, int, float, hash, iter, len):
    _forward(_function.__name__, _function, False)


def unwrapped(value: Any) -> Any:
    """As the compiler holds it: with no `constexpr`, NumPy scalar or list."""
    if isinstance(value, constexpr):
        return value.value
    if isinstance(value, list | tuple):
        return rebuilt(value, map(unwrapped, value))
    return value.item() if isinstance(value, np.generic) else value


def rebuilt(model: Any, items: Iterable[Any]) -> Any:
    """A tuple, which has names if `model` has."""
    return getattr(type(model), "_make", tuple)(items)


class Storage(NamedTuple):
    """All the memory of a pointer argument: `size` elements of its buffer's type."""

    name: str
    buffer: ir.Buffer
    size: ir.Expr


@dataclass(frozen=True, eq=False)
class tensor:
    """A value of the kernel. Its operators and methods are those functions of `tl` that it has.

    A pointer's tile counts elements from the start of one of its `storages`. If there are several,
    `which` has the argument's number.
    """

    tile: Tile
    dtype: Any
    storages: tuple[Storage, ...] = ()
    which: Tile | None = None

    @property
    def shape(self) -> Shape:
        return self.tile.shape

    @property
    def numel(self) -> int:
        return self.tile.size

    @property
    def type(self) -> Any:
        return block_type(self.dtype, self.shape) if self.shape else self.dtype

    def __bool__(self) -> bool:
        raise TypeError("this must be known at compile time. Make it a tl.constexpr.")

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}"

    __iter__ = None
    if TYPE_CHECKING:  # `methods` attaches them
        __add__ = __mul__ = __neg__ = __invert__ = __lt__ = __gt__ = __ge__ = __eq__ = cast(Any, 0)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a tensor has no attribute {name!r}")


def moved(x: tensor, move: Callable[[Tile], Tile]) -> tensor:
    """With its elements in other places."""
    return replace(x, tile=move(x.tile), which=x.which and move(x.which))


def which_of(pointer: tensor) -> Tile:
    only = ir.const(ir.I32, pointer.storages[0].buffer.number)
    return pointer.which or tiles.uniform(only, pointer.shape)


def number(value: Number, type: dtype) -> tensor:
    held = type._ir_type
    if held.is_float and held.is_narrow:
        return tensor(tiles.uniform(current().b.let(ir.cast(ir.const(ir.F32, value), held))), type)
    return tensor(tiles.uniform(ir.const(held, value)), type)


def to_tensor(value: Any) -> tensor:
    if isinstance(value, tensor):
        return value
    if isinstance(value, Number):
        return number(value, dtypes.dtype_of_number(value))
    raise TypeError(f"expected a tensor or a number, but got {value!r}.")


def known(value: Any) -> Any:
    """A scalar whose value the compiler knows as that number, and all else as it is."""
    match value:
        case tensor(tiles.Uniform((), _, ir.Const(_, constant))) if not value.storages:
            return constant
    return value


def integer(value: Any, what: str) -> int:
    if not isinstance(value := known(value), int):
        raise TypeError(f"{what} must be a tl.constexpr integer, but is {value!r}.")
    return int(value)


def integers(values: Any, what: str) -> Shape:
    """Of a tuple, or of one that holds only a tuple, as `*shape` may."""
    values = values if isinstance(values, tuple | list) else (values,)
    is_nested = len(values) == 1 and isinstance(values[0], tuple | list)
    return tuple(integer(each, what) for each in (values[0] if is_nested else values))


def checked_shape(extents: Any) -> Shape:
    shape = integers(extents, "each extent")
    if any(extent < 1 or extent & extent - 1 for extent in shape):
        raise ValueError(f"each extent must be a power of 2, but the shape is {list(shape)}.")
    if np.prod(shape, dtype=object) > TRITON_MAX_TENSOR_NUMEL:
        raise ValueError(
            f"a tensor may have {TRITON_MAX_TENSOR_NUMEL:,} elements, but the shape is "
            f"{list(shape)}. Go through the data in a loop."
        )
    return shape


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= (axis := integer(axis, "an axis")) < rank:
        raise ValueError(f"invalid axis {axis} for {rank} dimensions.")
    return int(axis % rank)


def broadcast_to(input: Any, *shape: Any) -> tensor:
    x, wanted = to_tensor(input), checked_shape(shape)
    axes = tuple(range(len(wanted) - len(x.shape), len(wanted)))
    if len(x.shape) > len(wanted) or any(
        extent not in (1, wanted[axis]) for extent, axis in zip(x.shape, axes, strict=True)
    ):
        raise ValueError(f"the shape {list(x.shape)} cannot be broadcast to {list(wanted)}.")
    return moved(x, lambda tile: tiles.rearranged(tile, wanted, axes))


def broadcast(*inputs: Any) -> tuple[tensor, ...]:
    tensors = tuple(map(to_tensor, inputs))
    shapes = [each.shape for each in tensors]
    if len(set(shapes)) == 1:
        return tensors
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"the shapes {listed} cannot be broadcast together.") from None
    return tuple(broadcast_to(each, shape) for each in tensors)


def widened(value: ir.Expr) -> ir.Expr:
    """In the type that it is computed in."""
    type = value.type
    if type.bits >= 32:
        return value
    return ir.cast(value, ir.F32 if type.is_float else ir.I32 if type.kind == "int" else ir.U32)


def computed(formula: Callable[..., ir.Expr], result: dtype, *operands: tensor) -> tensor:
    """`formula` takes an element of each, at least 32 bits wide. Its value is cast to `result`."""

    def whole(*elements: ir.Expr) -> ir.Expr:
        return ir.cast(formula(*map(widened, elements)), result._ir_type)

    return tensor(current().pointwise(whole, *(x.tile for x in broadcast(*operands))), result)
