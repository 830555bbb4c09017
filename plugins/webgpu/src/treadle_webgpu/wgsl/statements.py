"""Prints the statements of a fully lowered kernel as WGSL."""

from __future__ import annotations

from collections.abc import Set
from typing import assert_never

from treadle.compiler import ir
from treadle.compiler.cfamily.declarations import needing_zero
from treadle_webgpu.wgsl.expressions import Expressions, type_name


class Statements:
    """Gathers the lines of the entry point's body. `atomic` are the arrays declared so."""

    def __init__(self, body: ir.Body, atomic: Set[ir.Buffer], strong_cas: bool) -> None:
        self.lines: list[str] = []
        self.expressions = Expressions(self._emit)
        self._atomic, self._strong_cas = atomic, strong_cas
        self._depth = 1
        self._read = {e for e in ir.expressions(body) if isinstance(e, ir.Var)}
        self._counts = ir.assigned(body)
        self._declared = set(early := needing_zero(body))
        for var in early:
            self._emit(f"var {self.expressions.name(var)}: {type_name(var.type)};")
        for stmt in body:
            self._statement(stmt)

    def _emit(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def _block(self, opening: str, body: ir.Body) -> None:
        self._emit(opening + " {")
        self._depth += 1
        for stmt in body:
            self._statement(stmt)
        self._depth -= 1

    def _assign(self, var: ir.Var, value: str) -> None:
        keyword = "" if var in self._declared else "let " if self._counts[var] == 1 else "var "
        self._declared.add(var)
        self._emit(f"{keyword}{self.expressions.name(var)} = {value};")

    def _cell(self, address: ir.Address) -> str:
        array, index = address.buffer, address.index
        # WGSL refuses a constant index that is out of bounds, even in code that never runs.
        count = {"global": 2**29, "constant": 2**29, "dynamic_shared": 1}.get(
            array.space, array.count
        )
        if isinstance(index, ir.Const) and not 0 <= index.value < count:
            text = self.expressions.hidden(index)
        else:
            text = self.expressions.whole(index)
        return f"{self.expressions.name(array)}[{text}]"

    def _statement(self, stmt: ir.Stmt) -> None:
        whole = self.expressions.whole
        match stmt:
            case ir.Assign():
                self._assign(stmt.var, whole(stmt.value))
            case ir.Load():
                cell, is_atomic = self._cell(stmt.address), stmt.address.buffer in self._atomic
                self._assign(stmt.var, f"atomicLoad(&{cell})" if is_atomic else cell)
            case ir.Store() if stmt.address.buffer in self._atomic:
                self._emit(f"atomicStore(&{self._cell(stmt.address)}, {whole(stmt.value)});")
            case ir.Store():
                self._emit(f"{self._cell(stmt.address)} = {whole(stmt.value)};")
            case ir.Atomic():
                self._update(stmt)
            case ir.If(cond, (ir.Break() | ir.Return() as leave,), ()):
                word = "break" if isinstance(leave, ir.Break) else "return"
                self._emit(f"if {whole(cond)} {{ {word}; }}")
            case ir.If():
                self._block(f"if {whole(stmt.cond)}", stmt.then)
                if stmt.otherwise:
                    self._block("} else", stmt.otherwise)
                self._emit("}")
            case ir.Loop():
                self._block("loop", stmt.body)
                self._emit("}")
            case ir.Break():
                self._emit("break;")
            case ir.Return():
                self._emit("return;")
            case ir.Barrier():
                self._emit("workgroupBarrier();")
            case ir.Fence():
                self._emit("storageBarrier();")
            case ir.Warp(ir.Var() as var, "ballot", (vote,)):
                self._assign(var, f"subgroupBallot({whole(vote)}).x")
            case ir.Warp(ir.Var() as var, "shuffle", (value, lane)):
                self._assign(var, f"subgroupShuffle({whole(value)}, u32({whole(lane)}))")
            case ir.Warp() | ir.Check() | ir.Print() | ir.Prefetch() | ir.Scope() | ir.GridSync():
                raise ir.InvalidIRError(f"WGSL has no {type(stmt).__name__}")
            case _:
                assert_never(stmt)

    def _update(self, stmt: ir.Atomic) -> None:
        cell, value = self._cell(stmt.address), self.expressions.whole(stmt.value)
        if stmt.expected is None:
            call = f"atomic{stmt.op.title()}(&{cell}, {value})"
            if stmt.var in self._read:
                self._assign(stmt.var, call)
            else:
                self._emit(f"{call};")
            return
        expected = self.expressions.text(stmt.expected)
        call = f"atomicCompareExchangeWeak(&{cell}, {expected}, {value})"
        if self._strong_cas:
            self._assign(stmt.var, f"{call}.old_value")
            return
        old = self.expressions.fresh("found")
        self._emit(f"var {old}: {type_name(stmt.var.type)};")
        self._emit("loop {")
        self._emit(f"    let attempt = {call};")
        self._emit(f"    {old} = attempt.old_value;")
        self._emit(f"    if attempt.exchanged || {old} != {expected} {{ break; }}")
        self._emit("}")
        self._assign(stmt.var, old)
