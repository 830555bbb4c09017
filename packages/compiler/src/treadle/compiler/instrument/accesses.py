"""What the instrumenting passes share: memory accesses, thread numbers and added arguments."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir
from treadle.compiler.ir import op

Access = ir.Load | ir.Store | ir.Atomic
LANE = ir.Special("lane")


def type_of(access: Access) -> ir.Type:
    return access.value.type if isinstance(access, ir.Store) else access.var.type


def verb_of(access: Access) -> str:
    if isinstance(access, ir.Atomic):
        return "atomic"
    return "read" if isinstance(access, ir.Load) else "write"


def is_shared(buffer: ir.Buffer) -> bool:
    return buffer.space in ("shared", "dynamic_shared")


def is_argument(buffer: ir.Buffer) -> bool:
    """Whether it is global memory, and not one of the runtime's hidden buffers."""
    return isinstance(buffer.arg, int)


def byte_of(address: ir.Address) -> ir.Expr:
    """The int64 distance from the start of the buffer."""
    return op("add", op("mul", ir.cast(address.index, ir.I64), address.scale), address.offset)


def block_number() -> ir.Expr:
    x, y, z = (ir.cast(ir.Special("block_idx", axis), ir.I64) for axis in range(3))
    width, height = (ir.cast(ir.Special("grid_dim", axis), ir.I64) for axis in range(2))
    return op("add", x, op("mul", op("add", y, op("mul", z, height)), width))


class Additions:
    """Arguments after the kernel's own, from number `first` on. `keys` says what each one is."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.keys: list[tuple[str, int]] = []
        self._buffers: dict[tuple[str, int], ir.Buffer] = {}
        self._params: dict[tuple[str, int], ir.Param] = {}

    def buffer(self, name: str, number: int = 0) -> ir.Buffer:
        """An array of uint64."""
        if (key := (name, number)) not in self._buffers:
            self._buffers[key] = ir.Buffer(name, "global", ir.U64, arg=self._claim(key))
        return self._buffers[key]

    def param(self, name: str, number: int = 0) -> ir.Param:
        """An int64."""
        if (key := (name, number)) not in self._params:
            self._params[key] = ir.Param(name, ir.I64, self._claim(key))
        return self._params[key]

    def __contains__(self, buffer: object) -> bool:
        return buffer in self._buffers.values()

    def added_to(self, kernel: ir.Kernel) -> ir.Kernel:
        buffers = dict.fromkeys((*kernel.buffers, *self._buffers.values()))
        params = dict.fromkeys((*kernel.params, *self._params.values()))
        return replace(kernel, buffers=tuple(buffers), params=tuple(params))

    def _claim(self, key: tuple[str, int]) -> int:
        self.keys.append(key)
        return self.first + len(self.keys) - 1
