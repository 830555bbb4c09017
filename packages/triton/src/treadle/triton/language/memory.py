"""Loads, stores and atomics through pointers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from treadle.compiler import ir
from treadle.compiler.ir import op
from treadle.triton import tiles
from treadle.triton.language.casts import cast
from treadle.triton.language.dtypes import int1
from treadle.triton.language.values import Storage, broadcast, broadcast_to, tensor, to_tensor
from treadle.triton.tiles import Tile
from treadle.triton.trace import current

_ORDERS = (None, "", "acquire", "release", "acq_rel", "relaxed")
_SCOPES = (None, "", "gpu", "cta", "sys")


def _pointer(value: Any) -> tensor:
    if not (isinstance(value, tensor) and value.storages):
        raise TypeError(f"expected a pointer, but got {value!r}.")
    return value


def _operands(pointer: Any, mask: Any, *values: Any) -> list[tensor]:
    """In the pointer's shape, and the values in the type that it points to."""
    pointer, mask = _pointer(pointer), to_tensor(True if mask is None else mask)
    if mask.dtype != int1:
        raise TypeError(f"a mask must be boolean, but this is {mask}. Compare it with 0.")
    converted = (cast(value, pointer.dtype.element_ty) for value in values)
    return [pointer, *(broadcast_to(each, pointer.shape) for each in (mask, *converted))]


def _count(storage: Storage, itemsize: int) -> ir.Expr:
    own, size = storage.buffer.element.size, storage.size
    if itemsize >= own:
        return op("shr", size, (itemsize // own).bit_length() - 1)
    return op("mul", op("min", size, size.type.max // (own // itemsize)), own // itemsize)


def _accesses(pointer: tensor, mask: tensor) -> Iterator[tiles.Access]:
    """One for each storage, under a mask that leaves the others' elements out."""
    trace, offset = current(), pointer.tile
    for storage in pointer.storages:
        own, fault = mask.tile, None
        if pointer.which:
            number = tiles.uniform(ir.const(ir.I32, storage.buffer.number), pointer.shape)
            own = trace.pointwise(
                lambda m, a, b: op("and", m, op("eq", a, b)), own, pointer.which, number
            )
        if trace.checked:
            text = f"offset {{}} is out of bounds for the storage of {storage.name}, "
            fault = trace.message(text + "which has {} elements", offset.type, offset.type)
        count = trace.b.let(_count(storage, pointer.dtype.element_ty.itemsize), "count")
        yield tiles.Access(storage.buffer, offset, own, count, fault)


def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
    cache_policy: Any = None,
) -> tensor:
    """Where the mask is false and there is no `other`, it gives 0."""
    if hasattr(pointer, "window"):
        if mask is not None or other is not None:
            raise ValueError("a block pointer takes boundary_check, in place of mask and other.")
        other = pointer.padding(padding_option)
        pointer, mask = pointer.window(boundary_check)
    elif boundary_check or padding_option:
        raise ValueError("boundary_check and padding_option are for block pointers. Use a mask.")
    if _pointer(pointer).shape:
        pointer = broadcast(pointer, *(each for each in (mask, other) if each is not None))[0]
    pointer, mask, other = _operands(pointer, mask, 0 if other is None else other)
    trace, value = current(), other.tile
    is_volatile = volatile or cache_modifier == ".cv"
    for access in _accesses(pointer, mask):
        if pointer.shape:
            result = Tile(value.shape, value.type)
            trace.emit(tiles.Load, (result,), (value,), access, is_volatile)
            value = result
        else:
            value = _load_scalar(access, value, is_volatile)
    return tensor(value, other.dtype)


def _load_scalar(access: tiles.Access, other: Tile, volatile: bool) -> Tile:
    """Every thread loads it."""
    trace = current()
    offset, mask, value = map(tiles.value_of, (access.offset, access.mask, other))
    b, result = trace.b, trace.b.var(value, "loaded")
    with b.if_(mask):
        access.check(b, offset)
        address = ir.Address(access.buffer, ir.cast(offset, trace.index), other.type.size)
        b.assign(result, b.load(other.type, address, volatile))
    return tiles.uniform(result)


def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
    cache_policy: Any = None,
) -> None:
    if hasattr(pointer, "window"):
        if mask is not None:
            raise ValueError("a block pointer takes boundary_check, in place of a mask.")
        pointer, mask = pointer.window(boundary_check)
    elif boundary_check:
        raise ValueError("boundary_check is for block pointers. Use a mask.")
    pointer, mask, value = _operands(pointer, mask, value)
    for access in _accesses(pointer, mask):
        current().emit(tiles.Store, (), (value.tile,), access)


def _atomic(
    name: ir.AtomicOp, pointer: Any, mask: Any, sem: Any, scope: Any, *values: Any
) -> tensor:
    if sem not in _ORDERS or scope not in _SCOPES:
        raise ValueError(f"sem is one of {_ORDERS[2:]}, and scope one of {_SCOPES[2:]}.")
    pointer, mask, *operands = _operands(pointer, mask, *values)
    trace, type = current(), operands[0].dtype
    if type.itemsize == 1 or (name in ("and", "or", "xor") and not type.is_int()):
        raise TypeError(f"atomic_{name} does not support {type}.")
    old = None
    for access in _accesses(pointer, mask):
        result, fences = Tile(pointer.shape, type._ir_type), sem != "relaxed" if sem else None
        trace.emit(tiles.Atomic, (result,), tuple(x.tile for x in operands), access, name, fences)
        old = trace.pointwise(ir.select, access.mask, result, old) if old else result
    assert old
    return tensor(trace.result(old), type)


def _atomic_function(name: Any) -> Callable[..., tensor]:
    def atomic(
        pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None
    ) -> tensor:
        """Gives the old values."""
        return _atomic(name, pointer, mask, sem, scope, val)

    return atomic


atomic_add, atomic_min, atomic_max = map(_atomic_function, ("add", "min", "max"))
atomic_and, atomic_or, atomic_xor = map(_atomic_function, ("and", "or", "xor"))
atomic_xchg = _atomic_function("exchange")


def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> tensor:
    return _atomic("cas", pointer, None, sem, scope, val, cmp)
