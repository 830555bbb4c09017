"""One specialisation of a function, as a `KernelSource`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from treadle.compiler import ir
from treadle.compiler.source import ArrayArg, Lowered, Parameter, Signature
from treadle.triton import tiles
from treadle.triton.definitions import Definition
from treadle.triton.language import casts, windows
from treadle.triton.language.dtypes import float32, int32, pointer_type
from treadle.triton.language.values import Storage, number, tensor
from treadle.triton.lowering.machine import Machine
from treadle.triton.runtime.arguments import Constant, Group, Kind, Pointer, Scalar
from treadle.triton.tools.tensor_descriptor import TensorDescriptor
from treadle.triton.trace import Trace


def _labels(name: str, kind: Kind) -> Iterator[str]:
    match kind:
        case Scalar():
            yield name
        case Pointer():
            yield from (name, f"{name}_start")[: 1 + kind.is_offset]
        case Group():
            for place, part in enumerate(kind.parts):
                yield from _labels(f"{name}[{place}]", part)


class TileSource:
    convert = None

    def __init__(
        self, function: Definition, kinds: Sequence[Kind], machine: Machine, checked: bool
    ) -> None:
        self.function, self.kinds, self.machine, self.checked = function, kinds, machine, checked
        self.name = function.fn.__name__
        pairs = zip(function.arg_names, kinds, strict=True)
        self.parameters = tuple(Parameter(label) for pair in pairs for label in _labels(*pair))

    def lower(self, signature: Signature) -> Lowered:
        from treadle.triton.frontend.statements import Inliner
        from treadle.triton.lowering import lower

        trace = Trace(self.checked, signature.wide)
        inliner, reader = Inliner(trace), _Reader(self.parameters, signature, trace)
        trace.b.pos = ir.Position(self.function._file, self.function._tree.lineno)
        with trace.active():
            values = dict(zip(self.function.arg_names, map(reader.read, self.kinds), strict=True))
            inliner.call(self.function, (), values)
        kernel = ir.Kernel(
            self.name,
            signature.block,
            tuple(reader.buffers),
            tuple(reader.params),
            lower(trace.b.body(), self.machine, signature.wide),
            tuple(trace.b.messages),
            wide=signature.wide,
            is_unrolled=self.machine.is_vector,
        )
        return Lowered(kernel, inliner.guards.checker())


class _Reader:
    """Makes the kernel's values of the launch's arguments, in their order."""

    def __init__(self, parameters: Sequence[Parameter], signature: Signature, trace: Trace) -> None:
        self.names, self.args, self.index = (
            [p.name for p in parameters],
            signature.args,
            trace.index,
        )
        self.numbers = count()
        self.buffers: list[ir.Buffer] = []
        self.params: list[ir.Param] = []

    def read(self, kind: Kind) -> Any:
        match kind:
            case Constant():
                return kind.value
            case Group(model, parts) if model is TensorDescriptor:
                return windows.make_tensor_descriptor(*map(self.read, parts))
            case Group(model, parts):
                return getattr(model, "_make", tuple)(list(map(self.read, parts)))
            case Scalar(type, is_one):
                carried = (
                    type if type.primitive_bitwidth >= 32 else int32 if type.is_int() else float32
                )
                given = tensor(
                    tiles.uniform(self._param(carried._ir_type, next(self.numbers))), carried
                )
                return number(1, type) if is_one else casts.cast(given, type)
        at = next(self.numbers)
        array, name = self.args[at], self.names[at]
        assert isinstance(array, ArrayArg)
        self.buffers.append(buffer := ir.Buffer(name, "global", array.type, arg=at))
        storage = Storage(name, buffer, self._param(self.index, at, "size"))
        start = (
            self._param(self.index, next(self.numbers))
            if kind.is_offset
            else ir.const(self.index, 0)
        )
        return tensor(tiles.uniform(start), pointer_type(kind.element), (storage,))

    def _param(self, type: ir.Type, at: int, field: Any = "value") -> ir.Expr:
        name = self.names[at] if field == "value" else f"{self.names[at]}_{field}"
        self.params.append(ir.Param(name, type, at, field))
        return self.params[-1]
