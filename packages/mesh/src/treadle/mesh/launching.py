"""One launch, split over several devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.core import ArgumentError, Device, Dim3, ceil_div
from treadle.mesh import arrays
from treadle.mesh.groups import Group
from treadle.runtime import Array, Event, Kernel, asarray
from treadle.runtime.internal import (
    compile_kernel,
    converted_arguments,
    imported,
    note_write,
    refuse_in_capture,
    require_kernel,
)


class _ShardStart:
    """As an argument of `DeviceMesh.launch`: the index at which the device's shard begins."""

    def __repr__(self) -> str:
        return "SHARD_START"


SHARD_START = _ShardStart()


@dataclass(frozen=True, eq=False)
class Split:
    """As an argument of `DeviceMesh.launch`: an array of which each device gets a shard."""

    array: Any
    axis: int = 0


@dataclass
class _Share:
    """One device's part of the launch."""

    part: slice
    args: list[Any]
    grid: Any
    written: list[int]


class SplitLaunch:
    def __init__(
        self,
        kernel: Kernel,
        args: Sequence[Any],
        grid: Callable[[int], Any] | None,
        block: Any,
        shared_bytes: int,
    ) -> None:
        require_kernel(kernel, "mesh.launch")
        if grid is not None and not callable(grid):
            raise ArgumentError(f"grid is {grid!r}, but must be a function of a shard's length.")
        self.kernel, self.args, self.block, self.shared_bytes = kernel, args, block, shared_bytes
        self.grid = grid or (lambda length: ceil_div(length, Dim3.of(block, "block").x))
        self.splits: dict[int, tuple[Any, int]] = {}
        for number, arg in enumerate(args):
            if isinstance(arg, Split):
                array = arrays.as_array(arg.array, f"Argument {number}")
                self.splits[number] = (array, arrays.axis_of(array.shape, arg.axis))
        lengths = {array.shape[axis] for array, axis in self.splits.values()}
        if len(lengths) != 1:
            raise ArgumentError(
                "The Split arguments must be at least one, and equally long on their axes, but "
                f"their lengths are {sorted(lengths)}. A Split within a struct does not count."
            )
        (self.length,) = lengths

    def on_devices(self, devices: Sequence[Device]) -> None:
        """Drives every device from this thread. No result is stored unless all succeed."""
        shares = [self._share(device, len(devices), i) for i, device in enumerate(devices)]
        for event in [self._start(share) for share in shares]:
            event.wait()
        for share in shares:
            for number in share.written:
                whole, axis = self.splits[number]
                arrays.assign(arrays.along(whole, axis, share.part), share.args[number])
                note_write(self.args[number].array)

    def on_ranks(self, group: Group, device: Device) -> None:
        refuse_in_capture("launch on a running mesh")
        share = self._share(device, group.size, group._member("launch"))
        self._start(share)  # if it fails, unshard tells every rank
        for number in share.written:
            group.unshard(share.args[number], self.splits[number][1], out=self.args[number].array)

    def _share(self, device: Device, shards: int, index: int) -> _Share:
        part = arrays.shard_slice(self.length, shards, index)
        copies: dict[tuple[int, int], Array] = {}  # an array passed twice stays one array
        args = []
        for number, arg in enumerate(self.args):
            if number in self.splits:
                whole, axis = self.splits[number]
                key = (id(arg.array), axis)
                if key not in copies:
                    copies[key] = asarray(arrays.along(whole, axis, part), device, copy=True)
                arg = copies[key]
            elif arg is SHARD_START:
                arg = part.start
            elif isinstance(source := imported(arg), Array | np.ndarray):
                arg = asarray(source, device)
            args.append(arg)
        grid = self.grid(part.stop - part.start) if part.stop > part.start else 0
        program = compile_kernel(self.kernel, *args, block=self.block, grid=grid, device=device)
        # The program numbers what the launch gets, which for C++ is each member of a struct.
        converted = converted_arguments(self.kernel, tuple(args), {})
        numbers = {id(arg): number for number, arg in enumerate(args)}
        written = {numbers.get(id(converted[n]), -1) for n in program.written_arguments}
        for number in written:
            if number not in self.splits:
                what = f"argument {number}" if number >= 0 else "a variable or a member's array"
                raise ArgumentError(
                    f"{self.kernel.name} writes {what}, of which each device has a copy. Pass it "
                    "as Split(array)."
                )
            arrays.as_output(self.args[number].array, f"Argument {number}")
        return _Share(part, args, grid, sorted(written))

    def _start(self, share: _Share) -> Event:
        return self.kernel[share.grid, self.block, None, self.shared_bytes](*share.args)
