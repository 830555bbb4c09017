"""The statements in front of a translation, which give it its inputs from a launch's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from treadle.compiler import ir
from treadle.compiler.source import Arg, ArrayArg
from treadle.cudacpp.program import ArraySlot, Memory


def param_type(type: ir.Type) -> ir.Type:
    """A launch passes no number of fewer than 32 bits."""
    return type if type.bits >= 32 else ir.F32 if type.is_float else ir.I32


class Entry:
    def __init__(self) -> None:
        self.b = ir.Builder()
        self.buffers: list[ir.Buffer] = []
        self.params: list[ir.Param] = []

    def param(self, param: ir.Param) -> ir.Param:
        self.params.append(param)
        return param

    def number(self, var: ir.Var, number: int) -> None:
        param = self.param(ir.Param(var.name, param_type(var.type), number))
        self.b.assign(var, ir.cast(param, var.type))

    def array(self, slot: ArraySlot, number: int, arg: ArrayArg | None) -> None:
        name, size_type = slot.ref.name, slot.nbytes.type
        ref, nbytes, tag = ir.NULL, ir.const(size_type, 0), ir.const(ir.I32, 0)
        if arg is not None:
            ref = ir.Buffer(name, "global", arg.type, arg=number)
            self.buffers.append(ref)
            size = self.param(ir.Param(f"{name}_size", size_type, number, "size"))
            alignment = self.param(ir.Param(f"{name}_alignment", ir.I32, number, "alignment"))
            nbytes = ir.op("mul", size, ref.element.size)
            if arg.layout != "contiguous":
                nbytes = self.param(ir.Param(f"{name}_span", size_type, number, "span"))
            tag = ir.op("add", alignment, 256 * slot.number)
        for var, value in ((slot.ref, ref), (slot.nbytes, nbytes), (slot.tag, tag)):
            self.b.assign(var, value)

    def indirect(
        self, slots: Sequence[ArraySlot], memory: Memory, args: Sequence[Arg], first: int
    ) -> None:
        """Reads what `IndirectArguments` adds, from the argument `first` on."""
        parts = [(s.address, s.nbytes, s.start, s.tag, s.position) for s in slots]
        for number, var in enumerate((*chain(*parts), *memory), first):
            if isinstance(arg := args[number], ArrayArg):
                assert isinstance(var, ir.Var)
                self.buffers.append(ir.Buffer(var.name, "global", arg.type, arg=number))
                self.b.assign(var, self.buffers[-1])
            elif isinstance(var, ir.Var):
                self.number(var, number)
        for slot in slots:
            self.b.assign(slot.ref, memory.all)
