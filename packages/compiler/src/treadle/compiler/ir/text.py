"""The IR as text. It holds all that decides the generated code, so caches key on it."""

from __future__ import annotations

from typing import assert_never

from treadle.compiler.ir import nodes as n
from treadle.compiler.ir.traversal import bodies, buffers, is_volatile, target


def dump(kernel: n.Kernel, positions: bool = False) -> str:
    """Readable text that is the same in every process."""
    return _Printer(positions).kernel(kernel)


class _Printer:
    def __init__(self, positions: bool) -> None:
        self.positions = positions
        self.names: dict[object, str] = {}
        self.lines: list[str] = []

    def name(self, node: n.Var | n.Param | n.Buffer | n.Label) -> str:
        if node not in self.names:
            hint = "label" if isinstance(node, n.Label) else node.name
            self.names[node] = f"{hint}.{len(self.names)}"
        return self.names[node]

    def kernel(self, kernel: n.Kernel) -> str:
        flags = f"strict={kernel.strict} wide={kernel.wide}" + " fast_math" * kernel.fast_math
        self.lines.append(f"kernel {kernel.name} block={kernel.block} {flags}")
        for buffer in dict.fromkeys((*kernel.buffers, *buffers(kernel.body))):
            detail = f"argument {buffer.arg}" if buffer.space == "global" else buffer.count
            declared = f"{buffer.space} {self.name(buffer)}: {buffer.element}[{detail}]"
            self.lines.append(f"  {declared} {buffer.data.hex()}".rstrip())
        for param in kernel.params:
            source = f"{param.field}[{param.axis}] of argument {param.arg}"
            self.lines.append(f"  param {self.name(param)}: {param.type} = {source}")
        for number, message in enumerate(kernel.messages):
            self.lines.append(f"  message {number}: {message.template!r}")
        self.body(kernel.body, "  ")
        return "\n".join(self.lines) + "\n"

    def body(self, body: n.Body, indent: str) -> None:
        for stmt in body:
            var = target(stmt)
            line = (f"{self.name(var)}: {var.type} = " if var else "") + self.statement(stmt)
            if self.positions and stmt.pos:
                line += f"  # {stmt.pos.file}:{stmt.pos.line}"
            self.lines.append(indent + line)
            for number, inner in enumerate(bodies(stmt)):
                if number and inner:
                    self.lines.append(indent + "else:")
                self.body(inner, indent + "  ")

    def statement(self, stmt: n.Stmt) -> str:
        word = type(stmt).__name__.lower()
        if is_volatile(stmt):
            word = "volatile " + word
        match stmt:
            case n.Assign():
                return self.expr(stmt.value)
            case n.Load() | n.Prefetch():
                return f"{word} {self.address(stmt.address)}"
            case n.Store():
                return f"{word} {self.address(stmt.address)}, {self.expr(stmt.value)}"
            case n.Atomic():
                given = self.list(stmt.value, stmt.expected)
                return f"atomic {stmt.op} {self.address(stmt.address)}, {given}"
            case n.If():
                return f"if {self.expr(stmt.cond)}:"
            case n.Loop() | n.Scope():
                return f"{word} {self.name(stmt.label)}:"
            case n.Break():
                return f"break {self.name(stmt.label)}"
            case n.Barrier():
                return f"barrier({self.list(stmt.vote)})"
            case n.Warp():
                view = f" of {self.name(stmt.view.buffer)}{stmt.view[1:]}" if stmt.view else ""
                return f"warp {stmt.text or stmt.op}({self.list(*stmt.args)}){view}"
            case n.Check():
                report = f"message {stmt.message}({self.list(*stmt.values)})"
                return f"check {self.expr(stmt.cond)} else {report}"
            case n.Print():
                return f"print message {stmt.message}({self.list(*stmt.values)})"
            case n.Hint():
                return f"{word} {stmt.name}({stmt.count}){' aligned' * stmt.is_aligned}"
            case n.Return() | n.GridSync() | n.Fence():
                return word
        assert_never(stmt)

    def address(self, address: n.Address) -> str:
        offset = f" + {address.offset}" if address.offset else ""
        return f"{self.expr(address.base)}[{self.expr(address.index)} * {address.scale}{offset}]"

    def list(self, *exprs: n.Expr | None) -> str:
        return ", ".join([self.expr(expr) for expr in exprs if expr])

    def expr(self, expr: n.Expr) -> str:
        match expr:
            case n.Const():
                return f"{expr.type}({expr.value!r})"
            case n.Special():
                has_axes = expr.name not in ("lane", "shared_bytes")
                return f"{expr.name}.{'xyz'[expr.axis]}" if has_axes else expr.name
            case n.Op():
                result = f"<{expr.type}>" if expr.op in ("cast", "bitcast") else ""
                result += f"[{expr.hazard.kind}]" if expr.hazard else ""
                return f"{expr.op}{result}({self.list(*expr.args)})"
            case n.Var() if expr not in self.names:
                return f"{self.name(expr)}: {expr.type}"
            case n.Var() | n.Param() | n.Buffer():
                return self.name(expr)
        assert_never(expr)
