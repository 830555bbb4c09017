"""Layers that span a group: tensor-parallel products, and a pipeline."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from treadle.core import ArgumentError, UnsupportedError
from treadle.mesh import arrays, checks
from treadle.mesh.groups import Group
from treadle.mesh.steps import Step
from treadle.runtime import Array, asarray, empty
from treadle.runtime.extend import temporary


class _ParallelLinear:
    """Holds this member's shard of a whole (N, K) weight, packed on its device.

    With `sharded`, the weight is this member's own already, and so is a column-parallel bias.
    """

    def __init__(
        self, group: Group, weight: Any, bias: Any, axis: int, unit: int, sharded: bool
    ) -> None:
        blas = _blas()
        if not isinstance(weight, blas.Quantized | blas.Packed):
            weight = arrays.as_array(weight, "weight")
        elif str(weight.device) != str(group._device):
            raise ArgumentError(
                f"weight is on {weight.device}, but this member is on {group._device}. Make it "
                "there, from td.asarray(weight, mesh.device)."
            )
        bias = None if bias is None else arrays.as_array(bias, "bias")
        if len(weight.shape) != 2 or (bias is not None and bias.shape != weight.shape[:1]):
            raise ArgumentError(
                f"weight must be (N, K) and bias (N,), but they are {weight.shape} and "
                f"{None if bias is None else bias.shape}."
            )
        self.group, self._product = group, blas.linear
        activations = None
        if not sharded and group.size > 1 and isinstance(weight, blas.Packed):
            from treadle.blas.unpacking import unpack

            weight, activations = unpack(weight)
        if not sharded:
            weight = _shard_of(group, weight, axis, unit)
            bias = group.shard(bias, 0, unit) if bias is not None and axis == 0 else bias
        weight = self._on_device(weight) if isinstance(weight, np.ndarray | Array) else weight
        self._weight = blas.pack(weight, activations=activations)
        if axis == 1 and group.rank != 0:
            bias = None  # the partial products are summed, so only one may hold it
        self._bias = None if bias is None else asarray(bias, group._device, copy=True)

    def _linear(self, x: Any, activation: Any = None) -> Array:
        y: Array = self._product(
            self._on_device(x), self._weight, self._bias, activation=activation
        )
        return y

    def _on_device(self, x: Any) -> Array:
        return asarray(x, self.group._device)


class ColumnParallelLinear(_ParallelLinear):
    """`blas.linear` whose members each compute a shard of the N outputs, in whole `unit`s."""

    def __init__(
        self, group: Group, weight: Any, bias: Any = None, *, unit: int = 1, sharded: bool = False
    ) -> None:
        super().__init__(group, weight, bias, 0, unit, sharded)

    def __call__(self, x: Any, *, activation: Any = None, gather: bool = False) -> Array:
        """This member's shard of the result, or with `gather` all of it."""
        if activation == "swiglu" and self.group.size > 1:
            raise ArgumentError(
                "swiglu pairs columns that different members hold. Make one layer for the gates "
                "and one for the values."
            )
        y = self._linear(x, activation)
        return self.group.unshard(y, -1) if gather else y


class RowParallelLinear(_ParallelLinear):
    """`blas.linear` whose members each take a shard of the K inputs, in whole `unit`s."""

    def __init__(
        self, group: Group, weight: Any, bias: Any = None, *, unit: int = 1, sharded: bool = False
    ) -> None:
        super().__init__(group, weight, bias, 1, unit, sharded)

    def __call__(self, x: Any) -> Array:
        """The whole result. `x` is this member's shard, as a column-parallel layer leaves it."""
        y = self._linear(x)
        return self.group.all_reduce(y, out=y) if self.group.size > 1 else y


def _shard_of(group: Group, weight: Any, axis: int, unit: int) -> Any:
    if isinstance(weight, np.ndarray | Array):
        return group.shard(weight, axis, unit)
    group.shard(np.broadcast_to(0, weight.shape), axis, unit)  # for its checks
    if group.size == 1:
        return weight
    blas, length = _blas(), weight.shape[axis]
    parts = [arrays.shard_slice(length, group.size, rank, unit) for rank in range(group.size)]
    own = parts[group._member("shard")]
    if axis == 0:
        return weight[own]
    # Every member refuses, or none.
    grouped = weight.group_size if weight.group_size and weight.group_size < length else 1
    step = math.lcm(grouped, 2 if weight.format == "int4" else 1)
    if any(part.start % step for part in parts if part.start < length):
        raise ArgumentError(
            f"{weight!r} can be cut along K only at multiples of {step}. Pass "
            f"unit={math.lcm(unit, step)}, to the layer before it too."
        )
    if own.start == length:  # a member with nothing to do still gives zeros of the same dtype
        return blas.Quantized(empty((weight.shape[0], 0), np.int8, group._device), 1.0)
    return weight[:, own]


def pipeline(
    group: Group, stage: Callable[[Any], Any], x: Any = None, micro_batches: int = 1
) -> Any:
    """Cuts the first member's `x` along axis 0, and passes each part through every `stage`.

    Members work on different parts at once. The last one returns the results, joined along axis
    0, and the others return None.
    """
    with Step(group, "pipeline") as step:  # a capture runs this too, since it reads no array
        rank, count = step.host.rank, checks.count(micro_batches, "micro_batches")
        parts = []
        if rank == 0:
            x = arrays.as_array(x)
            length = x.shape[arrays.axis_of(x.shape, 0)]
            parts = arrays.split(x, 0, arrays.shard_lengths(length, max(1, min(count, length))))
        step.agree(None, f"micro_batches={count}")
        step.route()
        total = np.array(len(parts), np.int64)
        step.host.broadcast(total, 0)
        step.finish()
    results = []
    for number in range(total):
        y = stage(group.recv(rank - 1) if rank else parts[number])
        if rank + 1 < group.size:
            group.send(y, rank + 1)
        else:
            y = arrays.as_array(y, "A stage's result")
            results.append(y.copy() if number + 1 < total else y)  # a stage may reuse its array
    return _joined(results) if results else None


def _joined(parts: list[Any]) -> Any:
    first = parts[0]
    if len(parts) == 1:
        return first
    if any(not p.ndim or (p.shape[1:], p.dtype) != (first.shape[1:], first.dtype) for p in parts):
        found = ", ".join(f"{part.dtype} {part.shape}" for part in parts)
        raise ArgumentError(f"The last stage's results must join along axis 0, but are {found}.")
    lengths = [len(part) for part in parts]
    allocate = partial(temporary, first.runtime) if isinstance(first, Array) else np.empty
    whole = allocate(arrays.resized(first.shape, 0, sum(lengths)), first.dtype)
    for slot, part in zip(arrays.split(whole, 0, lengths), parts, strict=True):
        arrays.assign(slot, part)
    return whole


def _blas() -> ModuleType:
    try:
        import treadle.blas as blas
    except ModuleNotFoundError as error:
        raise UnsupportedError("Parallel layers need td.blas. Install all of Treadle.") from error
    return blas
