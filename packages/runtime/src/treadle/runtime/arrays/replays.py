"""Repeats a library function's launches without running its Python code again.

What such a function launches depends only on the layouts of its arrays and on its options. Once it
has been called often enough with the same ones, a dry run finds the launches, and a function is
written that just allocates and submits. That gives up, before it has done anything, whenever
something is unusual.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from treadle.runtime.arrays.array import Array
from treadle.runtime.arrays.dry_runs import Variable, dry_run
from treadle.runtime.execution import context
from treadle.runtime.execution.runtime import Runtime

F = TypeVar("F", bound=Callable[..., Any])

_CALLS_BEFORE_REPLAY = 2  # a dry run costs about as much as a few calls
_KEPT = 4096
_VARIABLE = frozenset({int, float, np.float32, np.float64})
_PLAIN = frozenset({int, bool, str, type(None), type, *(type(np.dtype(c)) for c in "?ilqfd")})
_tools = context.tools_in_use


def replayed(function: F, *, numbers: bool = False, bounded: bool = True) -> F:
    """Makes repeated calls cheap. Arguments are arrays, a `Runtime` and plain values.

    `function` gets its memory from `temporary`, reads none on the host, and returns an array or a
    tuple of them. With `numbers`, Python's numbers are operands, which it reads by `as_scalar`.
    `bounded` says that its kernels end soon if the arrays are small.
    """
    variable = _VARIABLE if numbers else frozenset()

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if len(args) == 2 and not (named or _tools):  # an operator, for which the loop is too slow
            a, b = args
            if type(a) is Array is type(b):
                replay = a._allocation.runtime._replays.get((call, a._layout, b._layout))
                result = replay(a, b) if callable(replay) else None
                if result is not None and result is not NotImplemented:
                    return result
        if _tools:
            if (tape := context.current_tape()) and tape.follows(call):
                return context.tell_tape("call", call, args, named)
            return function(*args, **named)
        values = args
        key: list[Any] = [call]
        if named:
            values += (*named.values(),)
            key += named
            if "out" in named:  # which may be one of the operands
                key += map(operator.is_, values, itertools.repeat(named["out"]))
        runtime = None
        for value in values:
            kind = type(value)
            if kind is Array:
                runtime = value._allocation.runtime
                key.append(value._layout)
            elif kind in variable:
                key.append(kind)
            elif kind in _PLAIN:
                key.append((kind, value))
            elif kind is Runtime:
                runtime = value
            elif (part := _key_of(value)) is not None:
                key.append(part)
            else:
                return function(*args, **named)
        if runtime is None:
            return function(*args, **named)
        replay = runtime._replays.get(tuple(key), 0)
        if type(replay) is not int:
            result = replay and replay(*values)
            if result is not None and result is not NotImplemented:
                return result
            if result is None:
                return function(*args, **named)
            replay = 0  # it is out of date
        result = function(*args, **named)
        if len(runtime._replays) >= _KEPT:
            runtime._replays.clear()
        runtime._replays[tuple(key)] = (
            replay + 1
            if replay < _CALLS_BEFORE_REPLAY
            else _replay_of(function, values, [*named], runtime, variable, bounded)
        )
        return result

    return cast(F, call)


def _key_of(value: Any) -> tuple[Any, ...] | None:
    """Tells apart what Python calls equal. None is for a value that may change unseen."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, np.dtype):
        return kind, value
    if isinstance(value, tuple):
        parts = tuple(map(_key_of, value))
        return None if None in parts else (kind, parts)
    if isinstance(value, float | complex | np.number | np.bool_):
        return kind, value if value and isinstance(value, float) else repr(value)
    return None


def _replay_of(
    function: Callable[..., Any],
    values: Sequence[Any],
    names: list[str],
    runtime: Runtime,
    variable: frozenset[type],
    bounded: bool,
) -> Callable[..., Any] | None:
    from treadle.runtime.arrays.replay_writer import write_replay  # no first call needs it

    if runtime.driver.generator.specializes_on_aliases:
        return None
    count = len(values) - len(names)
    try:
        with dry_run(runtime) as recorder:
            given = [
                recorder.stand_in(value._layout)
                if type(value) is Array
                else Variable(position, value)
                if type(value) in variable
                else value
                for position, value in enumerate(values)
            ]
            if "out" in names and type(values[at := count + names.index("out")]) is Array:
                given = [
                    given[at] if v is values[at] else g for v, g in zip(values, given, strict=True)
                ]
            result = function(*given[:count], **dict(zip(names, given[count:], strict=True)))
        return write_replay(recorder, given, result, bounded)
    except Exception:  # the call itself has just succeeded, so it needs real arrays or numbers
        return None
