"""Repeats a library function's launches without running its Python code again.

What such a function launches depends only on the layouts of its arrays and on its options. Once it
has been called often enough with the same ones, a dry run finds the launches, and a function is
written that just allocates and submits. That gives up, before it has done anything, whenever
something is unusual. It checks its own arguments too, so a call tries the latest few that suit its
first argument before it makes a key of them all.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from treadle.runtime.arrays.array import Array
from treadle.runtime.arrays.dry_runs import DryRun, Variable
from treadle.runtime.arrays.replay_keys import PLAIN, Composite, key_of
from treadle.runtime.execution import context
from treadle.runtime.execution.runtime import Runtime

F = TypeVar("F", bound=Callable[..., Any])
Replay = Callable[[Sequence[Any], dict[str, Any]], Any]

_CALLS_BEFORE_REPLAY = 2  # a dry run costs about as much as a few calls
_KEPT = 4096
_TRIED = 4
_VARIABLE = frozenset({int, float, np.float32, np.float64})
_tools = context.tools_in_use


def replayed(function: F, *, numbers: bool = False, bounded: bool = True) -> F:
    """Makes repeated calls cheap. Arguments are arrays, `Composite`s, a `Runtime`, plain values.

    `function` gets its memory from `temporary`, reads none on the host, and returns an array or a
    tuple of them. With `numbers`, Python's numbers are operands, which it reads by `as_scalar`.
    `bounded` says that its kernels end soon if the arrays are small.
    """
    variable = _VARIABLE if numbers else frozenset()

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if _tools:
            if (tape := context.current_tape()) and tape.follows(call):
                return context.tell_tape("call", call, args, named)
            return function(*args, **named)
        first = args[0] if args else None
        if type(first) is Array:
            latest = first._allocation.runtime._replays.get((first._layout, call), ())
        else:
            latest = first._replays.get(call, ()) if type(first) is Runtime else ()
        for replay in latest:
            result = replay(args, named)
            if result is not None and result is not NotImplemented:
                return result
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
            elif kind in PLAIN:
                key.append((kind, value))
            elif kind is Runtime:
                runtime = value
            elif isinstance(value, Composite):
                key.append(kind)
                for part in value._parts:
                    if type(part) is Array:
                        runtime, part = part._allocation.runtime, part._layout
                    key.append(part)
            elif (part := key_of(value)) is not None:
                key.append(part)
            else:
                return function(*args, **named)
        if runtime is None:
            return function(*args, **named)
        replay = runtime._replays.get(tuple(key), 0)
        if type(replay) is not int:
            result = replay and replay(args, named)
            if result is not None and result is not NotImplemented:
                if type(first) is Array:
                    _put_first(replay, runtime, (first._layout, call))
                elif type(first) is Runtime:
                    _put_first(replay, first, call)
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


def _put_first(replay: Replay, runtime: Runtime, place: Hashable) -> None:
    others = [other for other in runtime._replays.get(place, ()) if other is not replay]
    runtime._replays[place] = (replay, *others[: _TRIED - 1])


def _stand_in(recorder: DryRun, value: Any) -> Any:
    if type(value) is Array:
        return recorder.stand_in(value._layout)
    if not isinstance(value, Composite):
        return value
    composite = object.__new__(type(value))
    composite._parts = value._parts._make(_stand_in(recorder, part) for part in value._parts)
    return composite


def _replay_of(
    function: Callable[..., Any],
    values: Sequence[Any],
    names: list[str],
    runtime: Runtime,
    variable: frozenset[type],
    bounded: bool,
) -> Replay | None:
    from treadle.runtime.arrays.replay_writer import write_replay  # no first call needs it

    if runtime.driver.generator.specializes_on_aliases:
        return None
    count = len(values) - len(names)
    recorder = DryRun(runtime)
    try:
        given = [
            Variable(position, value) if type(value) in variable else _stand_in(recorder, value)
            for position, value in enumerate(values)
        ]
        if "out" in names and type(values[at := count + names.index("out")]) is Array:
            given = [
                given[at] if v is values[at] else g for v, g in zip(values, given, strict=True)
            ]
        named = dict(zip(names, given[count:], strict=True))
        result = recorder.run(lambda: function(*given[:count], **named))
        return write_replay(recorder, given, names, result, bounded)
    except Exception:  # the call itself has just succeeded, so it needs real arrays or numbers
        return None
