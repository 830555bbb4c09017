"""Compiles the small subset of Python in which the queue is written to LLVM IR.

Every value is an int64, and so is a function's address. `//` and `%` truncate.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Collection, Sequence
from types import ModuleType

from treadle_cpu.queue import records

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.LShift: "shl",
}
_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}
# {p} is the first argument as a pointer. A line that starts with "=" gives a value, known as {v}.
_PRIMITIVES = {
    "load": ["= load atomic i64, ptr {p} seq_cst, align 8"],
    "store": ["store atomic i64 {1}, ptr {p} seq_cst, align 8"],
    "publish": ["store atomic i64 {1}, ptr {p} release, align 8"],
    "get": ["= load atomic i64, ptr {p} monotonic, align 8"],
    "put": ["store atomic i64 {1}, ptr {p} monotonic, align 8"],
    "get32": ["= load atomic i32, ptr {p} monotonic, align 4", "= sext i32 {v} to i64"],
    "put32": ["= trunc i64 {1} to i32", "store atomic i32 {v}, ptr {p} monotonic, align 4"],
    "add": ["= atomicrmw add ptr {p}, i64 {1} seq_cst", "= add i64 {v}, {1}"],
    "swap_if": [
        "= cmpxchg ptr {p}, i64 {1}, i64 {2} seq_cst seq_cst",
        "= extractvalue {{i64, i1}} {v}, 1",
        "= zext i1 {v} to i64",
    ],
    "min": ["= call i64 @llvm.smin.i64(i64 {0}, i64 {1})"],
    "max": ["= call i64 @llvm.smax.i64(i64 {0}, i64 {1})"],
    "pool": ["= ptrtoint ptr @the_pool to i64"],
    "address": ["= add i64 {0}, 0"],
    "pause": [],
    "refetch": [],
}
_ISB = ["call void @llvm.aarch64.isb(i32 15)"]
_BY_PROCESSOR = {
    "x86_64": {"pause": ["call void @llvm.x86.sse2.pause()"]},
    **{name: {"pause": _ISB, "refetch": _ISB} for name in ("aarch64", "arm64")},
}


def translate(modules: Sequence[ModuleType], exports: Collection[str], triple: str) -> str:
    """One LLVM module of the functions of all `modules`. Their names gain the prefix `queue_`."""
    pool = f"[{records.POOL_BYTES} x i8] zeroinitializer, align {records.CACHE_LINE}"
    lines = [f"@the_pool = internal global {pool}"]
    declared: dict[str, str] = {}
    primitives = _PRIMITIVES | _BY_PROCESSOR.get(triple.partition("-")[0], {})
    for module in modules:
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.FunctionDef):
                lines += _Function(module, declared, primitives).define(node, node.name in exports)
    return "\n".join([*lines, *declared.values(), ""])


class _Function:
    def __init__(
        self, module: ModuleType, declared: dict[str, str], primitives: dict[str, list[str]]
    ) -> None:
        self.globals = vars(module)
        self.declared = declared
        self.primitives = primitives
        self.lines: list[str] = []
        self.locals: dict[str, None] = {}
        self.loops: list[tuple[str, str]] = []
        self.count = 0

    def define(self, node: ast.FunctionDef, is_exported: bool) -> list[str]:
        names = [argument.arg for argument in node.args.args]
        for name in names:
            self.assign(name, f"%{name}.given")
        self.block(node.body[bool(ast.get_docstring(node)) :])
        given = ", ".join(f"i64 %{name}.given" for name in names)
        head = f"define {'' if is_exported else 'internal'} i64 @queue_{node.name}({given})"
        slots = [f"%{name} = alloca i64" for name in self.locals]
        # The time goes to atomics and system calls. Optimising would only delay each first run.
        return [f"{head} nounwind noinline optnone {{", *slots, *self.lines, "unreachable", "}"]

    def fresh(self) -> str:
        self.count += 1
        return f"n.{self.count}"

    def emit(self, text: str) -> str:
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {text}")
        return name

    def assign(self, name: str, value: str) -> None:
        self.locals[name] = None
        self.lines.append(f"store i64 {value}, ptr %{name}")

    def jump(self, target: str, then: str | None = None) -> None:
        self.lines += [f"br label %{target}", f"{then or self.fresh()}:"]

    def branch(self, value: str, on_true: str, on_false: str, then: str) -> None:
        truth = self.emit(f"icmp ne i64 {value}, 0")
        self.lines += [f"br i1 {truth}, label %{on_true}, label %{on_false}", f"{then}:"]

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                assert value is not None
                self.assign(name, self.value(value))
            case ast.AugAssign(ast.Name(name) as target, operator, operand):
                self.assign(name, self.value(ast.BinOp(target, operator, operand)))
            case ast.Expr(call):
                self.value(call)
            case ast.Return(result) if result:
                self.lines += [f"ret i64 {self.value(result)}", f"{self.fresh()}:"]
            case ast.If(test, body, otherwise):
                yes, no, after = self.fresh(), self.fresh(), self.fresh()
                self.branch(self.value(test), yes, no, yes)
                self.block(body)
                self.jump(after, no)
                self.block(otherwise)
                self.jump(after, after)
            case ast.While(test, body, []):
                top, inside, after = self.fresh(), self.fresh(), self.fresh()
                self.jump(top, top)
                self.branch(self.value(test), inside, after, inside)
                self.loops.append((top, after))
                self.block(body)
                self.jump(self.loops.pop()[0], after)
            case ast.Break() | ast.Continue():
                self.jump(self.loops[-1][isinstance(node, ast.Break)])
            case _:
                raise NotImplementedError(ast.unparse(node))

    def value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int(number)):
                return str(number)
            case ast.Name(name) if name in self.locals:
                return self.emit(f"load i64, ptr %{name}")
            case ast.Name(name) if callable(self.globals[name]):
                return self.emit(f"ptrtoint ptr @queue_{name} to i64")
            case ast.Name(name):
                return str(int(self.globals[name]))
            case ast.Attribute(ast.Name(module), name):
                return str(int(getattr(self.globals[module], name)))
            case ast.BinOp(left, operator, right):
                operands = f"{self.value(left)}, {self.value(right)}"
                return self.emit(f"{_OPERATORS[type(operator)]} i64 {operands}")
            case ast.Compare(left, [comparison], [right]):
                operands = f"{self.value(left)}, {self.value(right)}"
                truth = self.emit(f"icmp {_COMPARISONS[type(comparison)]} i64 {operands}")
                return self.emit(f"zext i1 {truth} to i64")
            case ast.UnaryOp(ast.USub(), operand):
                return self.emit(f"sub i64 0, {self.value(operand)}")
            case ast.UnaryOp(ast.Not(), operand):
                return self.value(ast.Compare(operand, [ast.Eq()], [ast.Constant(0)]))
            case ast.BoolOp(junction, parts):
                return self.short_circuit(isinstance(junction, ast.And), parts)
            case ast.IfExp(test, body, otherwise):
                result = ast.Name(self.fresh())
                arms: list[list[ast.stmt]] = [[ast.Assign([result], e)] for e in (body, otherwise)]
                self.statement(ast.If(test, *arms))
                return self.value(result)
            case ast.Call(function, arguments, []):
                return self.call(function, [self.value(argument) for argument in arguments])
        raise NotImplementedError(ast.unparse(node))

    def short_circuit(self, is_and: bool, parts: list[ast.expr]) -> str:
        result, after = self.fresh(), self.fresh()
        for part in parts:
            value, more = self.value(part), self.fresh()
            self.assign(result, value)
            self.branch(value, more if is_and else after, after if is_and else more, more)
        self.jump(after, after)
        return self.value(ast.Name(result))

    def call(self, function: ast.expr, arguments: list[str]) -> str:
        name = function.id if isinstance(function, ast.Name) else ast.unparse(function)
        pointer = self.emit(f"inttoptr i64 {arguments[0]} to ptr") if arguments else ""
        if name in self.primitives:
            value = "0"
            for template in self.primitives[name]:
                line = template.format(*arguments, p=pointer, v=value)
                if line.startswith("="):
                    value = self.emit(line[2:])
                else:
                    self.lines.append(line)
            return value
        if name == "invoke":
            callee, arguments = pointer, arguments[1:]
        elif name.startswith("libc."):
            callee = name.replace("libc.", "@").removesuffix("_")
            words = ", ".join(["i64"] * len(arguments))
            self.declared[name] = f"declare i64 {callee}({words}) nobuiltin"
        else:
            callee = f"@queue_{name.removeprefix('system.')}"
        return self.emit(f"call i64 {callee}({', '.join(f'i64 {a}' for a in arguments)})")
