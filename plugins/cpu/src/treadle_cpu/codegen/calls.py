"""Long sequences that a kernel repeats often become calls to one function that they share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from treadle.compiler import ir
from treadle_cpu.codegen import budgets
from treadle_cpu.codegen.shapes import Shape, Shapes, exact_shape
from treadle_cpu.codegen.values import TRUE, Lanes, Value

Write = Callable[..., Value | None]  # of a pointer, a mask and operands


class Calls:
    def __init__(self, lanes: Lanes) -> None:
        self.w = lanes.w
        self.shapes = Shapes(lanes)
        self.functions: dict[Hashable, tuple[str, tuple[ir.Type, Shape] | None]] = {}

    def is_due(self, kind: str) -> bool:
        """Counts one more of a kind of `budgets.IN_PLACE`, and tells whether to make it a call."""
        self.w.spent[kind] += self.w.in_kernel
        return self.w.in_kernel and self.w.spent[kind] > budgets.IN_PLACE[kind]

    def call(
        self, key: Hashable, write: Write, pointer: str, mask: Value, operands: Sequence[Value]
    ) -> Value | None:
        """What `write` gives. `key` must tell apart all else that its code depends on."""
        full = mask.number is True
        values = [*operands] if full else [mask, *operands]
        shapes = tuple([(value.type, exact_shape(value)) for value in values])
        if (key, full, shapes) not in self.functions:
            self.functions[key, full, shapes] = self.define(write, full, shapes)
        callee, result = self.functions[key, full, shapes]
        arguments = [f"ptr {pointer}"]
        for (type, shape), value in zip(shapes, values, strict=True):
            parts = self.shapes.parts(shape, type, value)
            arguments += map("{} {}".format, self.shapes.types(shape, type), parts)
        call = f"call {callee}({', '.join(arguments)})"
        if result is None:
            self.w.do(call)
            return None
        return self.shapes.value(result[1], result[0], [self.w.emit(call)])

    def define(
        self, write: Write, full: bool, shapes: Sequence[tuple[ir.Type, Shape]]
    ) -> tuple[str, tuple[ir.Type, Shape] | None]:
        w, values, parameters = self.w, [TRUE] * full, ["ptr %pointer"]
        with w.function():
            for type, shape in shapes:
                types = self.shapes.types(shape, type)
                names = [w.register() for _ in types]
                parameters += map("{} {}".format, types, names)
                values.append(self.shapes.value(shape, type, names))
            result, returned, part = None, "void", ""
            if value := write("%pointer", *values):
                shape = Shape(bases=int(value.is_uniform))
                result, (returned,) = (value.type, shape), self.shapes.types(shape, value.type)
                (part,) = self.shapes.parts(shape, value.type, value)
            w.current.end = f"ret {returned} {part}"
            # Windows's own convention passes vectors through memory. Its stack has no red zone.
            is_windows = w.target.is_windows
            callee = f"{'x86_64_sysvcc ' * is_windows}{returned} @shared{len(self.functions)}"
            w.definitions[callee] = w.definition(
                f"private {callee}({', '.join(parameters)}) noinline{' noredzone' * is_windows}"
            )
        return callee, result
