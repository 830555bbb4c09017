"""Prints a kernel in a dialect of C."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, assert_never

from treadle.compiler import ir
from treadle.compiler.cfamily.declarations import Names, identifier, needing_zero
from treadle.compiler.cfamily.dialect import Dialect, Entry, Variable
from treadle.compiler.cfamily.expressions import Expressions, Text
from treadle.compiler.cfamily.memory import Memory, padded_bytes
from treadle.compiler.passes import portability
from treadle.compiler.passes.analysis import ranges
from treadle.compiler.passes.common.hints import AsyncCopy, copy_asynchronously
from treadle.compiler.passes.lowering.lane_indices import split_lane_indices
from treadle.compiler.passes.lowering.wide_accesses import WideLoad, WideStore, merge_accesses
from treadle.compiler.passes.pipeline import run
from treadle.core import UnsupportedError

_MAX_DEPTH = 24  # of an expression; clang refuses more than 256 open brackets


class Source(NamedTuple):
    """The text, how to call it, and the bytes that its arrays take."""

    text: str
    entry: Entry
    shared_bytes: int
    local_bytes: int
    constant_bytes: int


def print_kernel(kernel: ir.Kernel, dialect: Dialect) -> Source:
    """Lower and print a kernel that `prepare` and `status.attach` have seen."""
    lowered = portability.lower(kernel, dialect.target(kernel))
    if dialect.vectorizes_threads:
        lowered = run(split_lane_indices, lowered)
    lowered = run(_limit_depth, dialect.finish(lowered))
    if kernel.has_hints:
        lowered = run(copy_asynchronously, lowered)
    if dialect.wide_load:
        lowered = run(merge_accesses, lowered)
    return _Printer(lowered, dialect).source(len(kernel.params))


def _limit_depth(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, body=ir.rewrite(kernel.body, _shallow))


def _shallow(stmt: ir.Stmt) -> ir.Body:
    """The statement, after assignments that take the depth out of its expressions."""
    b = ir.Builder(stmt.pos)

    def cut(expr: ir.Expr, depth: int = 0) -> ir.Expr:
        if not isinstance(expr, ir.Op):
            return expr
        if depth == _MAX_DEPTH:
            return b.var(cut(expr))
        args = tuple([cut(arg, depth + 1) for arg in expr.args])
        return expr if args == expr.args else ir.Op(expr.op, expr.type, args)

    b.emit(ir.map_operands(stmt, cut))
    return b.body()


def _quoted(path: str) -> str:
    """A string literal with nothing that a preprocessor could take for syntax."""
    raw = path.encode(errors="replace")
    plain = {*range(32, 127)} - {*b'"\\?'}
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in raw) + '"'


class _Printer:
    def __init__(self, kernel: ir.Kernel, dialect: Dialect) -> None:
        self.kernel = kernel
        self.dialect = dialect
        self.names = Names()
        exact = ranges.analyse(kernel).exact
        self.expressions = Expressions(dialect, kernel.block, self.names, exact)
        self.memory = Memory(kernel.body, self.expressions)
        self.declared: set[ir.Var] = set()
        self.uses: set[str] = set()
        self.lines: list[str] = []
        self.depth = 1
        self.file, self.next_line = "", 0  # where the C compiler takes itself to be

    def source(self, passed: int) -> Source:
        """`passed` counts the params that a launch gives. The rest are alignments."""
        kernel, memory, type_name = self.kernel, self.memory, self.expressions.type
        arguments = tuple(map(memory.argument, kernel.buffers))
        params = tuple(Variable(self.names.of(p), type_name(p.type)) for p in kernel.params)
        arrays: dict[str, list[ir.Buffer]] = {"shared": [], "local": [], "constant": []}
        dynamic = None
        for buffer in memory.types:
            if buffer.space == "dynamic_shared":
                dynamic = memory.argument(buffer)
            elif buffer.space != "global":
                arrays[buffer.space].append(buffer)
        for buffer in (*arrays["shared"], *arrays["local"]):
            self.line(memory.declaration(buffer))
        pointers = {b.arg: self.names.of(b) for b in kernel.buffers}
        for param in kernel.params[passed:]:
            address = self.dialect.address.format(pointers[param.arg])
            self.line(f"int {self.names.of(param)} = (int)({address} & 255);")
        for var in needing_zero(kernel.body):
            self.assign(var, self.dialect.zeros.get(var.type, "0"))
        self.body(kernel.body)
        name, uses = f"td_{identifier(kernel.name)}_entry", self.uses | self.expressions.specials
        entry = Entry(
            name, kernel.block, arguments, params[:passed], dynamic, frozenset(uses), kernel.body
        )
        parts = (
            self.dialect.preamble(entry).strip(),
            "\n".join([*memory.typedefs(), *map(memory.declaration, arrays["constant"])]),
            "\n".join([self.dialect.header(entry), *self.lines, "}\n"]),
            self.dialect.footer(entry),
        )
        sizes = (sum(map(padded_bytes, buffers)) for buffers in arrays.values())
        return Source("\n\n".join(filter(None, parts)), entry, *sizes)

    def line(self, text: str, pos: ir.Position | None = None) -> None:
        if pos and pos.line > 0 and (pos.file, pos.line) != (self.file, self.next_line):
            file = "" if pos.file == self.file else f" {_quoted(pos.file)}"
            self.lines.append(f"#line {pos.line}{file}")
            self.file, self.next_line = pos.file, pos.line
        self.lines.append("    " * self.depth + text)
        self.next_line += 1

    def assign(self, var: ir.Var, value: str, pos: ir.Position | None = None) -> None:
        type = "" if var in self.declared else f"{self.expressions.type(var.type)} "
        self.declared.add(var)
        self.line(f"{type}{self.names.of(var)} = {value};", pos)

    def body(self, body: ir.Body) -> None:
        for stmt in body:
            self.statement(stmt)

    def block(self, opening: str, body: ir.Body, pos: ir.Position | None = None) -> None:
        self.line(f"{opening} {{", pos)
        self.depth += 1
        self.body(body)
        self.depth -= 1

    def statement(self, stmt: ir.Stmt) -> None:
        text, pos = self.expressions.text, stmt.pos
        match stmt:
            case ir.Assign():
                self.assign(stmt.var, text(stmt.value).bare, pos)
            case WideLoad():
                self.assign(stmt.var, self.dialect.wide_load.format(**self.wide(stmt)), pos)
            case WideStore():
                call = self.dialect.wide_store.format(value=text(stmt.value), **self.wide(stmt))
                self.line(f"{call};", pos)
            case AsyncCopy():
                target, source = (
                    self.memory.pointer(a, ir.U32) for a in (stmt.address, stmt.source)
                )
                template = self.dialect.functions["native:copy_async"]
                facts = {"size": stmt.size, "is_aligned": str(stmt.is_aligned).lower()}
                self.line(f"{template.format(target=target, source=source, **facts)};", pos)
            case ir.Hint():
                self.line(
                    f"{self.dialect.functions[f'native:{stmt.name}'].format(stmt.count)};", pos
                )
            case ir.Load():
                place = self.memory.place(stmt.address, stmt.var.type, stmt.volatile)
                self.assign(stmt.var, f"{place} != 0" if stmt.var.type is ir.BOOL else place, pos)
            case ir.Store():
                place = self.memory.place(stmt.address, stmt.value.type, stmt.volatile)
                self.line(f"{place} = {text(stmt.value).bare};", pos)
            case ir.Atomic():
                self.assign(stmt.var, self.atomic(stmt), pos)
            case ir.If():
                self.branch(stmt)
            case ir.Loop():
                self.loop(stmt)
            case ir.Break():
                self.line("break;", pos)
            case ir.Return():
                self.line(f"{self.dialect.end_thread};", pos)
            case ir.Barrier(ir.Var() as var, vote) if vote:
                self.assign(var, self.dialect.vote.format(text(vote)), pos)
            case ir.Barrier():
                self.line(f"{self.dialect.barrier};", pos)
            case ir.Fence():
                self.uses.add("fence")
                self.line(f"{self.dialect.fence};", pos)
            case ir.Warp():
                self.uses.add("warp")
                template = stmt.text or self.dialect.warp[stmt.op]
                call = template.format(*map(text, stmt.args), pointer=self.memory.corner(stmt))
                if stmt.var:
                    self.assign(stmt.var, call, pos)
                else:
                    self.line(f"{call};", pos)
            case ir.Check() | ir.Print() | ir.Prefetch() | ir.Scope() | ir.GridSync():
                raise ir.InvalidIRError(f"a {type(stmt).__name__} outlived the portability passes")
            case _:
                assert_never(stmt)

    def wide(self, stmt: WideLoad | WideStore) -> dict[str, object]:
        size, unit, is_aligned = stmt.width
        is_argument = stmt.address.buffer.space == "global"
        known = self.dialect.aligned_arguments if is_argument else "true"
        return {
            "pointer": self.memory.pointer(stmt.address, unit),
            "size": size,
            "unit": self.expressions.type(unit),
            "is_aligned": known if is_aligned else "false",
        }

    def atomic(self, stmt: ir.Atomic) -> str:
        type, text = stmt.var.type, self.expressions.text
        template = self.dialect.atomic(stmt.op, type, stmt.address.buffer.space)
        if template is None:
            raise UnsupportedError(
                f"Kernel {self.kernel.name} needs {type.bits}-bit atomics, which this target "
                "lacks. Use a 32-bit type, or another device."
            )
        pointer = Text(self.memory.pointer(stmt.address, type))
        expected = stmt.expected and text(stmt.expected)
        return template.format(pointer=pointer, value=text(stmt.value), expected=expected)

    def branch(self, stmt: ir.If) -> None:
        opening = "if"
        while True:
            self.block(f"{opening} ({self.expressions.text(stmt.cond).bare})", stmt.then, stmt.pos)
            if len(stmt.otherwise) != 1 or not isinstance(stmt.otherwise[0], ir.If):
                break
            opening, stmt = "} else if", stmt.otherwise[0]
        if stmt.otherwise:
            self.block("} else", stmt.otherwise)
        self.line("}")

    def loop(self, stmt: ir.Loop) -> None:
        condition, body = "true", stmt.body
        match body[:1]:
            case (ir.If(ir.Op("not", _, (cond,)), (ir.Break(),), ()),):
                condition, body = self.expressions.text(cond).bare, body[1:]
        self.block(f"while ({condition})", body, stmt.pos)
        self.line("}")
