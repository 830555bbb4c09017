"""Programs that look like everyday work on arrays, and their check against Python itself.

Each thread's result depends on no other's, and every number is a small whole one, which floats hold
exactly. So the kernel's own text, run thread by thread, gives the one right result.
"""

from __future__ import annotations

import itertools
import operator
import traceback
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from treadle.core import KernelError
from treadle.testing.backend import Backend, assert_same
from treadle.testing.generated.checking import define
from treadle.testing.generated.program import wrap

Index3 = tuple[int, int, int]
Fault = tuple[int | None, Index3 | None, Index3 | None]  # the line, the block and the thread

HEADER = """\
from numpy import float32, float64, int16, int32, int64, uint8, uint32

from treadle import compiler as tc
from treadle.runtime import kernel


@kernel
"""


class Launch(NamedTuple):
    grid: Index3
    make_arguments: Callable[[], list[Any]]  # the same each time


class ArrayProgram(NamedTuple):
    function: str  # defines `generated`
    block: Index3
    launches: list[Launch]


def check(backend: Backend, program: ArrayProgram) -> None:
    """Raises AssertionError unless the results agree, or the device names a thread that faults."""
    kernel = define(HEADER + program.function)
    for number, (grid, make_arguments) in enumerate(program.launches):
        expected, actual = make_arguments(), make_arguments()
        faults = _run_in_python(program, grid, expected)
        try:
            backend.launch(kernel, grid, program.block, *actual)
        except KernelError as error:
            if (error.line, error.block, error.thread) in faults:
                continue
            raise AssertionError(f"launch {number} has no such fault: {error}") from None
        if faults:
            raise AssertionError(f"launch {number} should fault, as at {next(iter(faults))}")
        for at, (got, right) in enumerate(zip(actual, expected, strict=True)):
            if isinstance(got, np.ndarray):  # what lies around a view must not change either
                got, right = (x if x.base is None else x.base for x in (got, right))
                assert_same(got, right, f"in launch {number}, argument {at}")


class _Array:
    """As in a kernel, no index counts from the end."""

    def __init__(self, values: np.ndarray[Any, Any]) -> None:
        self.values, self.shape, self.size = values, values.shape, values.size

    def __getitem__(self, index: Any) -> Any:
        return self.values.item(_natural(index))

    def __setitem__(self, index: Any, value: float) -> None:
        self.values[_natural(index)] = value


def _natural(index: Any) -> tuple[int, ...]:
    index = index if isinstance(index, tuple) else (index,)
    if min(index) < 0:
        raise IndexError(index)
    return tuple(index)


def _atomic(combine: Callable[[Any, Any], Any], array: _Array, index: Any, value: float) -> None:
    array[index] = combine(array[index], value)


def _run_in_python(program: ArrayProgram, grid: Index3, arguments: list[Any]) -> set[Fault]:
    def triple(values: Any) -> SimpleNamespace:
        return SimpleNamespace(**dict(zip("xyz", values, strict=True)))

    updates: dict[str, Any] = {"add": operator.add, "min": min, "max": max}
    tc: SimpleNamespace = SimpleNamespace(
        sync_threads=lambda: None,
        block_dim=triple(program.block),
        atomic=SimpleNamespace(**{name: partial(_atomic, each) for name, each in updates.items()}),
        local=lambda count, dtype: _Array(np.zeros(count, np.int32)),
        warp=SimpleNamespace(lane=lambda: tc.thread_idx.x % 32),
    )
    names: dict[str, Any] = {"tc": tc, "float32": float, "float64": float, "int64": int}
    names |= {"int32": lambda x: wrap(int(x)), "int16": lambda x: wrap(int(x), 16)}
    names |= {"uint32": lambda x: int(x) % 2**32, "uint8": lambda x: int(x) % 256}
    exec("\n" * HEADER.count("\n") + program.function, names)
    arguments = [_Array(x) if isinstance(x, np.ndarray) else x for x in arguments]
    faults: set[Fault] = set()
    for block, thread in itertools.product(np.ndindex(grid), np.ndindex(program.block)):
        tc.block_idx, tc.thread_idx = triple(block), triple(thread)
        tc.global_idx = triple(
            b * n + t for b, n, t in zip(block, program.block, thread, strict=True)
        )
        try:
            names["generated"](*arguments)
        except (IndexError, ZeroDivisionError) as error:
            frames = traceback.walk_tb(error.__traceback__)
            line = next(line for frame, line in frames if frame.f_code.co_name == "generated")
            faults.add((line, block, thread))
    return faults


def indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def small_numbers(seed: int, shape: tuple[int, ...], dtype: str, padding: int = 0) -> Any:
    """From 0 to 63. With `padding` it is a view, whose rows start anywhere in a cache line."""
    padded = (*shape[:-1], shape[-1] + padding)
    whole = np.random.default_rng(seed).integers(0, 64, padded).astype(dtype)
    return whole[..., padding:] if padding else whole
