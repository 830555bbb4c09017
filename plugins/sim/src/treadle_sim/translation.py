"""Writes one thread's work as a Python generator, and notes the source line of each of its lines.

The thread yields where it meets others: `(progress, what, *operands)`. Progress is the place and
iteration of each loop around the meeting, then its own place, so the least is the furthest behind.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from treadle.compiler import debugging, ir, status
from treadle.compiler.debugging import Routine
from treadle.compiler.passes.expand_math import expand_math
from treadle.compiler.passes.narrow_floats import lower_narrow_floats
from treadle.runtime.driver import Code
from treadle_sim.arithmetic import literal, operation

_SPECIALS = {"lane": "_lane", "shared_bytes": "_shared_bytes", "grid_dim": "_grid[{}]"}


def translate(kernel: ir.Kernel) -> Code:
    marks = status.marks(kernel)
    declared = {b.arg: b.element.name for b in kernel.buffers}
    kernel = expand_math(lower_narrow_floats(kernel, set()), lambda name, type: True)
    writer = _Writer(kernel)
    writer.thread()
    info: dict[str, Any] = {
        "lines": writer.places,
        "frames": writer.frames,
        "buffers": [
            (name, b.name, b.space, declared.get(b.arg, b.element.name), b.nbytes, b.data.hex())
            for b, name in writer.buffers.items()
        ],
        "messages": [(m.template, [t.name for t in m.types], m.printf) for m in kernel.messages],
        "status": [b.arg for b in kernel.buffers].index(status.STATUS_ARG),
        "tag": kernel.params.index(status.TAG),
        "record": kernel.params.index(status.RECORD),
        "read_marks": [kernel.params.index(mark) for mark in marks.read],
        "written_marks": [kernel.params.index(mark) for mark in marks.written],
    }
    return Code("\n".join(writer.lines) + "\n", info)


class _Writer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        used = dict.fromkeys((*kernel.buffers, *ir.buffers(kernel.body)))
        self.routines = list(dict.fromkeys(filter(None, map(debugging.routine_of, used))))
        real = [b for b in used if not debugging.routine_of(b) and not debugging.variable_of(b)]
        self.buffers = {buffer: f"_b{n}" for n, buffer in enumerate(real)}
        self.names: dict[ir.Expr, str] = {p: f"_p{n}" for n, p in enumerate(kernel.params)}
        self.names |= {var: f"_v{n}" for n, var in enumerate(ir.variables(kernel.body))}
        self.lines: list[str] = []
        self.places: list[int] = []
        self.frames: dict[str, tuple[str, str]] = {}  # the file and name of each function written
        self.numbers = itertools.count()
        self.progress: list[str] = []
        self.depth = 0
        # The kernel's own notes come first. One in another language has none.
        self.routine = self.routines[0] if self.routines else Routine("<sim>", kernel.name, 1, 1)
        self.line = self.routine.first
        self.in_call = self.in_loop = False

    def emit(self, text: str) -> None:
        self.lines.append(" " * self.depth + text)
        self.places.append(self.line)

    @contextmanager
    def suite(self, header: str) -> Iterator[None]:
        self.emit(header)
        self.depth += 1
        count = len(self.lines)
        yield
        if count == len(self.lines):
            self.emit("pass")
        self.depth -= 1

    def thread(self) -> None:
        self.frames["_thread"] = self.routine.file, self.routine.name
        with self.suite("def _thread(thread_idx, block_idx, _lane):"):
            self.emit("if False: yield")
            for var in ir.variables(self.kernel.body):
                zero = 0.0 if var.type.is_float else False if var.type is ir.BOOL else 0
                self.emit(f"{self.names[var]} = {zero}")
            for buffer, name in self.buffers.items():
                if buffer.space == "local":
                    self.emit(f"{name} = _unwritten({buffer.nbytes})")
            self.body(self.kernel.body)

    def body(self, body: ir.Body) -> None:
        owner = self.routine
        owners = [owner := self.owner(stmt) or owner for stmt in body]
        for routine, group in itertools.groupby(zip(owners, body, strict=True), lambda x: x[0]):
            statements = tuple(stmt for _, stmt in group)
            if routine != self.routine:
                self.call(routine, statements)
                continue
            for stmt in statements:
                if stmt.pos and routine.holds(stmt.pos):
                    self.line = stmt.pos.line
                self.statement(stmt)

    def owner(self, stmt: ir.Stmt) -> Routine | None:
        around = [routine for routine in self.routines if routine.holds(stmt.pos)]
        return min(around, key=lambda routine: routine.last - routine.first, default=None)

    def call(self, routine: Routine, body: ir.Body) -> None:
        """Gives an inlined function a frame again, with its own file and variables."""
        name = f"_f{next(self.numbers)}"
        self.frames[name] = routine.file, routine.name
        outer = self.routine, self.line, self.in_call, self.in_loop
        with self.suite(f"def {name}(thread_idx, block_idx):"):
            self.routine, self.line, self.in_call, self.in_loop = (
                routine,
                routine.first,
                True,
                False,
            )
            if assigned := [self.names[var] for var in ir.assigned(body)]:
                self.emit(f"nonlocal {', '.join(assigned)}")
            self.body(body)
        self.routine, self.line, self.in_call, self.in_loop = outer
        self.emit(f"_exit = {'yield from ' * _meets(body)}{name}(thread_idx, block_idx)")
        if self.in_loop:
            self.emit("if _exit == 'break': break")
        self.emit("if _exit: return _exit")

    def statement(self, stmt: ir.Stmt) -> None:
        var = ir.target(stmt)
        result = f"{self.names[var]} = " if var else ""
        match stmt:
            case ir.Assign():
                self.emit(result + self.expr(stmt.value))
            case ir.Load():
                self.emit(f"{result}_load_{stmt.var.type}({self.address(stmt.address)})[0]")
            case ir.Store() if name := debugging.variable_of(stmt.address.buffer):
                self.emit(f"{name} = {self.expr(stmt.value)}")
            case ir.Store():
                place = self.address(stmt.address)
                self.emit(f"_store_{stmt.value.type}({place}, {self.expr(stmt.value)})")
            case ir.Atomic():
                self.atomic(stmt)
            case ir.If():
                line = self.line
                with self.suite(f"if {self.expr(stmt.cond)}:"):
                    self.body(stmt.then)
                if stmt.otherwise:
                    self.line = line
                    with self.suite("else:"):
                        self.body(stmt.otherwise)
                self.line = line
            case ir.Loop():
                self.loop(stmt)
            case ir.Break():
                self.emit("break" if self.in_loop else "return 'break'")
            case ir.Return():
                self.emit("return 'return'" if self.in_call else "return")
            case ir.Barrier():
                self.meet(result, "barrier", self.expr(stmt.vote or ir.FALSE))
            case ir.Warp():
                self.meet(result, stmt.op, *map(self.expr, stmt.args))
                if stmt.op == "sum" and var:
                    self.emit(result + operation("cast", var.type, var.type, [self.names[var]]))
            case ir.Check():
                failure = f"_Fault({stmt.message}, {self.items(stmt.values)})"
                self.emit(f"if not {self.expr(stmt.cond)}: raise {failure}")
            case ir.Print() if self.kernel.messages[stmt.message].template == debugging.BREAKPOINT:
                self.emit("_breakpoint()")
            case ir.Print():
                self.emit(f"_print({stmt.message}, {self.items(stmt.values)})")
            case ir.Prefetch() | ir.Fence():
                self.emit("pass")
            case _:
                raise ir.InvalidIRError(f"the simulator has no {type(stmt).__name__}")

    def atomic(self, stmt: ir.Atomic) -> None:
        type, place, new = stmt.var.type, self.address(stmt.address), self.expr(stmt.value)
        self.emit(f"_old = _load_{type}({place})[0]")
        if stmt.expected:
            new = (
                f"{new} if _pack_{type}(_old) == _pack_{type}({self.expr(stmt.expected)}) else _old"
            )
        elif stmt.op != "exchange":
            new = operation(stmt.op, type, type, ["_old", new])
        self.emit(f"_store_{type}({place}, {new}); {self.names[stmt.var]} = _old")

    def loop(self, stmt: ir.Loop) -> None:
        number, outer, line = next(self.numbers), self.in_loop, self.line
        self.progress.append(f"{number}, _n{number}, ")
        self.in_loop = True
        if is_counted := _meets(stmt.body):
            self.emit(f"_n{number} = 0")
        with self.suite("while True:"):
            if is_counted:
                self.emit(f"_n{number} += 1")
            self.body(stmt.body)
        self.progress.pop()
        self.in_loop, self.line = outer, line

    def meet(self, result: str, what: str, *operands: str) -> None:
        progress = f"({''.join(self.progress)}{next(self.numbers)},)"
        self.emit(f"{result}yield {', '.join([progress, repr(what), *operands])}")

    def address(self, address: ir.Address) -> str:
        index = self.expr(address.index)
        return f"{self.buffers[address.buffer]}, {index} * {address.scale} + {address.offset}"

    def items(self, values: tuple[ir.Expr, ...]) -> str:
        return f"[{', '.join(map(self.expr, values))}]"

    def expr(self, expr: ir.Expr) -> str:
        if isinstance(expr, ir.Const):
            return literal(expr.value)
        if isinstance(expr, ir.Special):
            return _SPECIALS.get(expr.name, expr.name + "[{}]").format(expr.axis)
        if isinstance(expr, ir.Op):
            return operation(expr.op, expr.type, expr.args[0].type, [*map(self.expr, expr.args)])
        return self.names[expr]


def _meets(body: ir.Body) -> bool:
    return any(isinstance(stmt, ir.Barrier | ir.Warp) for stmt in ir.walk(body))
