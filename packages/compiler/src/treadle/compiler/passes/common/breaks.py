"""Removes scopes and multi-level breaks, which WGSL and MSL have no goto to express."""

from __future__ import annotations

from dataclasses import replace

from treadle.compiler import ir

# Drivers limit nesting, so long chains of early exits go on with a flag instead.
_MAX_NESTING = 12


def flatten_breaks(kernel: ir.Kernel) -> ir.Kernel:
    """Leave no Scope, and only breaks from the innermost Loop. `simplify` drops unread flags."""
    return replace(kernel, body=flatten(kernel.body))


def flatten(body: ir.Body) -> ir.Body:
    return ir.rewrite(body, _flatten_statement)


def without_returns(body: ir.Body) -> ir.Body:
    """A flat body that reaches its end wherever `body` returns."""
    if not ir.holds(body, ir.Return):
        return body
    end = ir.Label()
    body = ir.rewrite(body, lambda s: [ir.Break(end) if isinstance(s, ir.Return) else s])
    return flatten((ir.Scope(end, body),))


def always_exits(body: ir.Body) -> bool:
    """Whether no path runs off the end of `body`."""
    return any(
        isinstance(stmt, ir.Break | ir.Return)
        or (isinstance(stmt, ir.If) and always_exits(stmt.then) and always_exits(stmt.otherwise))
        for stmt in body
    )


def breaks_to(label: ir.Label, *statements: ir.Stmt) -> bool:
    return any(isinstance(s, ir.Break) and s.label is label for s in ir.walk(statements))


def breaks_out(body: ir.Body) -> bool:
    """Whether a flat body may leave the loop around it."""
    own = {stmt.label for stmt in ir.walk(body) if isinstance(stmt, ir.Loop)}
    return any(isinstance(stmt, ir.Break) and stmt.label not in own for stmt in ir.walk(body))


def _flatten_statement(stmt: ir.Stmt) -> ir.Body:
    if not isinstance(stmt, ir.Scope | ir.Loop):
        return (stmt,)
    exit = _Exit(stmt.label)
    if isinstance(stmt, ir.Scope):
        flat = exit.skip_rest(stmt.body, is_last=True, depth=0)
    else:
        flat = (exit.unwind(stmt),)
    return (ir.Assign(exit.taken, ir.FALSE), *flat) if exit.uses_flag else flat


class _Exit:
    """Rewrites the breaks to one label, in statements whose inner scopes are gone already."""

    def __init__(self, label: ir.Label) -> None:
        self.label = label
        self.taken = ir.Var("left", ir.BOOL)
        self.uses_flag = False

    def raise_flag(self) -> ir.Stmt:
        self.uses_flag = True
        return ir.Assign(self.taken, ir.TRUE)

    def unwind(self, loop: ir.Loop) -> ir.Loop:
        """Leave `loop` too wherever the label is named inside it."""

        def visit(body: ir.Body) -> ir.Body:
            out: list[ir.Stmt] = []
            for stmt in body:
                leave = ir.Break(loop.label, pos=stmt.pos)
                if isinstance(stmt, ir.Loop):
                    if breaks_to(self.label, stmt):
                        out += [self.unwind(stmt), ir.If(self.taken, (leave,), pos=stmt.pos)]
                    else:
                        out.append(stmt)
                elif isinstance(stmt, ir.Break) and stmt.label is self.label is not loop.label:
                    out += [self.raise_flag(), leave]
                else:
                    out.append(ir.map_bodies(stmt, visit))
            return tuple(out)

        return replace(loop, body=visit(loop.body))

    def skip_rest(self, body: ir.Body, is_last: bool, depth: int) -> ir.Body:
        """`body` with what follows a break skipped. `is_last`: the scope ends where it does."""
        stretches: list[list[ir.Stmt]] = [[]]
        for at, stmt in enumerate(body):
            out, rest = stretches[-1], body[at + 1 :]
            if not breaks_to(self.label, stmt):
                out.append(stmt)
                continue
            if isinstance(stmt, ir.Break):
                out += [] if is_last else [self.raise_flag()]
                break
            if isinstance(stmt, ir.If):
                then, otherwise = stmt.then, stmt.otherwise
                if depth < _MAX_NESTING and always_exits(then):
                    otherwise, rest = otherwise + rest, ()
                elif depth < _MAX_NESTING and always_exits(otherwise):
                    then, rest = then + rest, ()
                then = self.skip_rest(then, is_last and not rest, depth + 1)
                otherwise = self.skip_rest(otherwise, is_last and not rest, depth + 1)
                out.append(ir.If(stmt.cond, then, otherwise, pos=stmt.pos))
            else:
                assert isinstance(stmt, ir.Loop)
                out.append(self.unwind(stmt))
            if not rest:
                break
            stretches.append([])
        going_on = ir.op("not", self.taken)
        return *stretches[0], *(ir.If(going_on, tuple(later)) for later in stretches[1:])
