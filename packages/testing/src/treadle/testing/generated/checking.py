"""Compares a device with the reference, and shrinks the programs on which they differ."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from treadle.core import KernelError
from treadle.testing.backend import Backend, assert_same
from treadle.testing.generated.program import Body, Call, Expression, Program, source_of
from treadle.testing.generated.reference import Fault, Memory, initial_memory, interpret

_numbers = count()


def check(backend: Backend, program: Program) -> None:
    """Raises AssertionError unless the device and the reference agree, or both fault."""
    text, file = source_of(program), f"<generated kernel {next(_numbers)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    module: dict[str, Any] = {"__name__": "generated"}
    exec(compile(text, file, "exec"), module)
    try:
        expected = interpret(program)
    except Fault:
        expected = None
    actual = initial_memory(program)
    arguments = (actual.x, *program.scalars, *actual[1:])
    try:
        backend.launch(module["generated"], program.grid, program.block, *arguments)
    except KernelError as error:
        if expected is None:
            return
        raise AssertionError(f"no thread should fault, but: {error}") from None
    if expected is None:
        raise AssertionError("a thread should fault, but none did")
    for name, got, right in zip(Memory._fields, actual, expected, strict=True):
        assert_same(got, right, name)


def reproducer(program: Program) -> str:
    """A script that launches the kernel on the default device and compares with the reference."""
    return (
        f"{source_of(program)}\n\n"
        "from treadle.testing.backend import assert_same\n"
        "from treadle.testing.generated.program import Call, Program, Statement\n"
        "from treadle.testing.generated.reference import initial_memory, interpret\n\n"
        f"program = {program!r}\n"
        "memory = initial_memory(program)\n"
        f"generated[GRID, BLOCK](memory.x, *{program.scalars}, *memory[1:])\n"
        "for name, got, right in zip(memory._fields, memory, interpret(program)):\n"
        "    assert_same(got, right, name)\n"
    )


def shrink(program: Program, fails: Callable[[Program], bool]) -> Program:
    """A smaller program that still `fails`."""
    if fails(single := program._replace(grid=(1, 1, 1))):
        program = single
    for smaller in (_without_a_statement, _with_a_simpler_operand, _without_a_statement):
        tried = 0  # going on from where the last success was saves most launches
        while tried < len(bodies := list(smaller(program.body))):
            if fails(candidate := program._replace(body=bodies[tried])):
                program = candidate
            else:
                tried += 1
    return program


def _leaves_its_loop(body: Body) -> bool:
    return any(
        s.kind in ("break", "continue") or (s.kind == "if" and any(map(_leaves_its_loop, s.bodies)))
        for s in body
    )


def _inside(body: Body, at: int, smaller: Callable[[Body], Iterator[Body]]) -> Iterator[Body]:
    bodies = body[at].bodies
    for side, inner in enumerate(bodies):
        for changed in smaller(inner):
            statement = body[at]._replace(bodies=(*bodies[:side], changed, *bodies[side + 1 :]))
            yield (*body[:at], statement, *body[at + 1 :])


def _without_a_statement(body: Body) -> Iterator[Body]:
    for at in reversed(range(len(body))):
        yield body[:at] + body[at + 1 :]
        for inner in body[at].bodies:
            # Lifting a loop's body would renumber the variables of the loops in it.
            is_flat = not _leaves_its_loop(inner) and not any(s.bodies for s in inner)
            if inner and (body[at].kind == "if" or is_flat):
                yield body[:at] + inner + body[at + 1 :]
        yield from _inside(body, at, _without_a_statement)


def _with_a_simpler_operand(body: Body) -> Iterator[Body]:
    for at, statement in enumerate(body):
        for operands in _simpler(statement.operands, lift=statement.kind != "for"):
            yield (*body[:at], statement._replace(operands=operands), *body[at + 1 :])
        yield from _inside(body, at, _with_a_simpler_operand)


def _simpler(operands: tuple[Expression, ...], lift: bool) -> Iterator[tuple[Expression, ...]]:
    """Without `lift` the outermost operations stay: they keep a loop's bounds small."""
    for at, operand in enumerate(operands):
        if isinstance(operand, Call):
            deeper = (Call(operand.name, inner) for inner in _simpler(operand.operands, True))
            for other in (1, *operand.operands[: 3 * lift], *deeper):
                yield (*operands[:at], other, *operands[at + 1 :])
