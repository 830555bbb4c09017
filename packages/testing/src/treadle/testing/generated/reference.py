"""Runs a program one thread at a time, on Python's integers. It shares nothing with the compiler.

A thread is a generator that stops at each barrier or warp operation, and names its place: the
path through the statements, with the iteration of each loop. The earliest place goes first.
"""

from __future__ import annotations

from collections.abc import Generator
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np

from treadle.testing.generated import program as p
from treadle.testing.generated.program import wrap

Place = tuple[int, ...]


class Stop(NamedTuple):
    place: Place
    operation: str = "sync"
    operands: tuple[int, ...] = ()


Steps = Generator[Stop, int, str | None]  # ends with the kind of the jump that left, if any


class Memory(NamedTuple):
    """The kernel's array arguments."""

    x: Any
    out: Any
    octets: Any
    counters: Any


def initial_memory(program: p.Program) -> Memory:
    x = (np.arange(p.INPUT_SIZE) ** 2 * 7919 + program.seed) % 257 - 90
    return Memory(
        x.astype(np.int32),
        np.zeros((p.ROWS + 1, 2 * program.total + 1), np.int32),
        np.zeros(program.total, np.int8),
        np.zeros(p.COUNTERS, np.int32),
    )


class Fault(Exception):
    """A thread indexed outside an array or divided by zero."""


def _add(array: Any, index: Any, amount: int) -> None:
    array[index] = wrap(int(array[index]) + amount)


def _guarded(array: Any, index: int) -> int:
    return int(array[index]) if 0 <= index < len(array) else -3


class Thread:
    def __init__(
        self, names: dict[str, int], memory: Memory, board: list[int], tally: list[int]
    ) -> None:
        self.names = dict.fromkeys(p.VARIABLES, 0) | names
        self.memory, self.board, self.tally = memory, board, tally
        self.mine = [names["t"] + n for n in range(p.LOCAL_SIZE)]

    def value(self, expression: p.Expression) -> int:
        if not isinstance(expression, p.Call):
            return self.names[expression] if isinstance(expression, str) else expression
        name, operands = expression
        if name in p.OPERATIONS:
            try:
                return wrap(p.OPERATIONS[name][1](*map(self.value, operands)))
            except ZeroDivisionError:
                raise Fault from None
        first = self.value(operands[0])
        match name:
            case "and":
                return int(bool(first and self.value(operands[1])))
            case "or":
                return int(bool(first or self.value(operands[1])))
            case "choose":
                return self.value(operands[1 if first else 2])
            case "guarded":
                return _guarded(self.memory.x, first)
            case "wide_guarded":
                return _guarded(self.memory.x, first + self.value(operands[1]))
            case "local":
                return self.mine[first % p.LOCAL_SIZE]
        array = self.memory.x.view(np.int8) if name == "byte" else self.memory.x
        if not 0 <= first < array.size:
            raise Fault
        return int(array[first])

    def run(self, body: p.Body) -> Steps:
        if (yield from self.body(body, (), 0)) is None:
            digest = sum(self.names[name] * (2 * n + 1) for n, name in enumerate(p.VARIABLES))
            self.memory.out[p.ROWS, self.names["g"]] = wrap(digest)
        return None

    def body(self, body: p.Body, place: Place, depth: int) -> Steps:
        for number, statement in enumerate(body):
            here = (*place, number)
            if statement.kind in ("break", "continue", "return"):
                return statement.kind
            if statement.kind == "if":
                side = 0 if self.value(statement.operands[0]) else 1
                jump = yield from self.body(statement.bodies[side], (*here, side), depth)
            elif statement.bodies:
                jump = yield from self.loop(statement, here, depth)
            else:
                jump = yield from self.simple(statement, here)
            if jump:
                return jump
        return None

    def loop(self, statement: p.Statement, place: Place, depth: int) -> Steps:
        kind, detail, operands, (body,) = statement
        start, stop = map(self.value, operands) if kind == "for" else (0, 0)
        values = range(start, stop, int(detail))
        for turn in count():
            if kind == "for" and turn < len(values):
                self.names[f"i{depth}"] = values[turn]
            elif kind == "for" or turn == detail or not self.value(operands[0]):
                break
            jump = yield from self.body(body, (*place, turn), depth + 1)
            if jump in ("break", "return"):
                return jump if jump == "return" else None
        return None

    def simple(self, statement: p.Statement, place: Place) -> Steps:
        values = tuple(map(self.value, statement.operands))
        names, target, memory = self.names, str(statement.detail), self.memory
        match statement.kind:
            case "assign":
                names[target] = values[0]
            case "store":
                row = int(target)
                _add(memory.out, (row, p.PLACES[row][1](names["g"], memory.octets.size)), *values)
            case "store_byte":
                memory.octets[names["g"]] = wrap(values[0], 8)
            case "local":
                self.mine[values[0] % p.LOCAL_SIZE] = values[1]
            case "atomic":
                _add(memory.counters, values[0] % p.COUNTERS, values[1])
            case "tally":
                _add(self.tally, values[0] % 2, values[1])
            case "barrier":
                yield Stop(place)
            case "read_tally":
                yield Stop((*place, 0))
                names[target] = self.tally[values[0] % 2]
                yield Stop((*place, 1))
            case "exchange" | "warp_exchange":
                self.board[names["t"]] = values[0]
                yield Stop((*place, 0))
                in_warp = names["t"] - names["lane"] + values[1] % 32
                index = values[1] if statement.kind == "exchange" else in_warp
                names[target] = _guarded(self.board, index)
                yield Stop((*place, 1))
            case operation:
                names[target] = wrap((yield Stop(place, operation, values)))
        return None


def _answer(stop: Stop, lane: int, present: dict[int, int]) -> int:
    """What a warp operation gives one lane. `present` has each lane's first operand."""
    if stop.operation.startswith("shuffle"):
        n = stop.operands[1] % 32
        sources = {"": n, "_up": lane - n, "_down": lane + n, "_xor": lane ^ n}
        return present.get(sources[stop.operation.removeprefix("shuffle")], present[lane])
    if stop.operation == "ballot":
        return sum(1 << other for other, value in present.items() if value)
    reduce: Any = {"sum": sum, "min": min, "max": max, "any": any, "all": all}[stop.operation]
    return int(reduce(present.values()))


def _run_block(threads: list[Steps]) -> None:
    waiting = {t: stop for t, thread in enumerate(threads) if (stop := next(thread, None))}
    while waiting:
        earliest = min(stop.place for stop in waiting.values())
        group = {t: stop for t, stop in waiting.items() if stop.place == earliest}
        warps: dict[int, dict[int, int]] = {}
        for t, stop in group.items():
            warps.setdefault(t // 32, {})[t % 32] = stop.operands[0] if stop.operands else 0
        for t, stop in group.items():
            answer = _answer(stop, t % 32, warps[t // 32]) if stop.operands else 0
            try:
                waiting[t] = threads[t].send(answer)
            except StopIteration:
                del waiting[t]


def interpret(program: p.Program, scalars: tuple[int, int]) -> Memory:
    """The arguments after the launch. Raises Fault if any thread faults."""
    memory, size = initial_memory(program), program.threads
    for b, (_, by, bx) in enumerate(product(*map(range, program.grid[::-1]))):
        board, tally, threads = list(range(b * size, (b + 1) * size)), [0, 0], []
        for t, (tz, ty, tx) in enumerate(product(*map(range, program.block[::-1]))):
            names = {
                "tx": tx,
                "ty": ty,
                "tz": tz,
                "t": t,
                "lane": t % 32,
                "b": b,
                "g": b * size + t,
            }
            names |= {"gx": bx * program.block[0] + tx, "gy": by * program.block[1] + ty}
            names["p"], names["q"] = scalars
            threads.append(Thread(names, memory, board, tally).run(program.body))
        _run_block(threads)
    return memory
