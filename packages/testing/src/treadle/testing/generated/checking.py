"""Compares a device with the reference, and shrinks the programs on which they differ."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from treadle.core import KernelError
from treadle.runtime import Kernel
from treadle.testing.backend import Backend, assert_same
from treadle.testing.generated.program import Body, Call, Expression, Program, source_of
from treadle.testing.generated.reference import Fault, Memory, initial_memory, interpret

_numbers = count()


def check(backend: Backend, program: Program) -> None:
    """Raises AssertionError unless the device and the reference agree, or both fault."""
    compare(backend, program, define(source_of(program)))


def define(text: str) -> Kernel:
    """The kernel `generated` of a module with this text."""
    file = f"<generated kernel {next(_numbers)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    module: dict[str, Any] = {"__name__": "generated"}
    exec(compile(text, file, "exec", dont_inherit=True), module)
    kernel: Kernel = module["generated"]
    return kernel


def compare(backend: Backend, program: Program, kernel: Kernel) -> None:
    for scalars in program.launches:
        try:
            expected = interpret(program, scalars)
        except Fault:
            expected = None
        actual = initial_memory(program)
        try:
            backend.launch(kernel, program.grid, program.block, actual.x, *scalars, *actual[1:])
        except KernelError as error:
            if expected is None:
                continue
            raise AssertionError(f"with p, q = {scalars} nothing should fault: {error}") from None
        if expected is None:
            raise AssertionError(f"with p, q = {scalars} a thread should fault, but none did")
        for name, got, right in zip(Memory._fields, actual, expected, strict=True):
            assert_same(got, right, f"with p, q = {scalars}, {name}")


def reproducer(program: Program) -> str:
    """A script that launches the kernel on the default device and compares with the reference."""
    return (
        f"{source_of(program)}\n\n"
        "from treadle.core import device\n"
        "from treadle.testing.backend import Backend\n"
        "from treadle.testing.generated.checking import compare\n"
        "from treadle.testing.generated.program import Call, Program, Statement\n\n"
        f"compare(Backend(device()), {program!r}, generated)\n"
    )


def shrink(program: Program, fails: Callable[[Program], bool]) -> Program:
    """A smaller program that still `fails`."""
    for scalars in program.launches:
        if fails(single := program._replace(launches=(scalars,))):
            program = single
            break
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
        if statement.kind != "for":  # other bounds could make billions of trips
            for operands in _simpler(statement.operands):
                yield (*body[:at], statement._replace(operands=operands), *body[at + 1 :])
        yield from _inside(body, at, _with_a_simpler_operand)


def _simpler(operands: tuple[Expression, ...]) -> Iterator[tuple[Expression, ...]]:
    for at, operand in enumerate(operands):
        if isinstance(operand, Call):
            deeper = (Call(operand.name, inner) for inner in _simpler(operand.operands))
            for other in (1, *operand.operands, *deeper):
                yield (*operands[:at], other, *operands[at + 1 :])
