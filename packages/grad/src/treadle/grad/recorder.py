"""Turns what the runtime is asked to do into steps, and saves what those would lose."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from treadle.compiler.abi.verbatim import VerbatimKernel
from treadle.core import ArgumentError, CompileError, UnsupportedError, as_dtype
from treadle.core.protocols import is_dlpack_array, own_array
from treadle.grad.calls import Call, Differentiate
from treadle.grad.composites import COMPOSITES, attention_lse
from treadle.grad.launches import GivenLaunch, Launch, is_number
from treadle.grad.steps import Copy, NumpyOperand, Saved, Step, Unknown, Upload
from treadle.grad.storage import is_float
from treadle.runtime import Array, Event, asarray
from treadle.runtime.internal import (
    PendingLaunch,
    bytes_of,
    is_foreign,
    layout_of,
    memory_of,
    start_of,
    whole_of,
)

_WHOLE = (0.0, math.inf)


class Recorder:
    """The runtime calls these methods with the tape paused. Each does the work by its `action`."""

    def __init__(self, max_trips: int, differentiate: Differentiate) -> None:
        self.max_trips, self.differentiate = max_trips, differentiate
        self.steps: list[Step] = []
        self.events: list[Event] = []
        self.needed: dict[Hashable, tuple[Array, int, int]] = {}  # the bytes that steps have read
        self.fetched: list[Array] = []

    def need(self, array: Array, extent: tuple[float, float] = _WHOLE) -> None:
        start, end = _bytes(array, extent)
        _, low, high = self.needed.get(memory_of(array), (array, start, end))
        self.needed[memory_of(array)] = array, min(low, start), max(high, end)

    def save(self, array: Array, extent: tuple[float, float] = _WHOLE) -> list[Saved]:
        """Call it before a write. The result goes after the step, so it is restored before."""
        if (memory := memory_of(array)) not in self.needed:
            return []
        (_, low, high), (start, end) = self.needed[memory], _bytes(array, extent)
        if start <= low and high <= end:
            del self.needed[memory]
        start, end = max(start, low), min(end, high)
        return [Saved(array, start, whole_of(array)[start:end].copy())] if start < end else []

    def save_memory(self, memory: Hashable) -> None:
        if memory in self.needed:
            self.steps += self.save(whole_of(self.needed[memory][0]))

    def launch(self, prepare: Callable[[], PendingLaunch]) -> Event:
        launch = prepare()
        values = [self._value(launch, n) for n in range(len(launch.values))]
        reads, writes = ([values[n] for n in each] for each in (launch.read, launch.written))
        step: Step
        loaded: dict[int, tuple[float, float]]
        derived: Launch | CompileError
        if launch.relaunches or isinstance(launch.program.kernel, VerbatimKernel):
            derived = _without_ir(launch)
            step, loaded, written = (
                Unknown(reads, writes, derived),
                {},
                dict.fromkeys(launch.written, _WHOLE),
            )
        else:
            step = derived = Launch(launch, values, self.max_trips)
            loaded, written = derived.extents
        if launch.backward:
            step, loaded = GivenLaunch(launch, values, derived), dict.fromkeys(launch.read, _WHOLE)
        for n, extent in loaded.items():
            self.need(values[n], extent)
        saved = [each for n, extent in written.items() for each in self.save(values[n], extent)]
        if isinstance(derived, Launch):
            derived.saved = saved
        event = launch.submit()
        if isinstance(step, GivenLaunch):
            step.keep_results()
        self.steps += [step, *saved] if launch.grid.size else []
        self.events.append(event)
        return event

    def _value(self, launch: PendingLaunch, number: int) -> Any:
        value = launch.values[number]
        if type(value) is not Array:
            return value if is_number(value) else None
        is_ours = type(launch.given[number]) is Array
        if not is_ours and number in launch.written and is_float(value.dtype):
            raise ArgumentError(
                f"{launch.label(number)} is written, but a tape cannot follow another library's "
                "array. Make it a td.Array with td.asarray."
            )
        # Its owner may change it unseen, and a backward kernel trusts its indices.
        if not is_ours or (is_foreign(value) and not is_float(value.dtype)):
            return launch.snapshot(number)
        return value

    def write(
        self, target: Array, source: Array | None, is_from_host: bool, action: Callable[[], Event]
    ) -> Event:
        """A copy, a fill or an upload."""
        saved = self.save(target)
        event = action()
        if is_from_host and is_float(target.dtype):
            self.steps += [Upload(list(self.fetched), [target]), *saved]
        else:
            self.steps += [Copy([] if source is None else [source], [target]), *saved]
        return event

    def fetch(self, array: Array, may_write: bool) -> None:
        self.fetched.append(array)
        if may_write:
            error = UnsupportedError(
                f"{array!r} was shared with another library within the tape, which cannot see "
                "what that wrote. Read it with a.numpy(), or share it after the tape."
            )
            self.steps += [Unknown(list(self.fetched), [array], error), *self.save(array)]

    def numpy_operand(self, result: Array) -> None:
        if self.fetched and is_float(result.dtype):
            self.steps.append(NumpyOperand(list(self.fetched), [result]))

    def collective(self, name: str, x: Any, out: Any, action: Callable[[], Any]) -> Any:
        """Its result may depend on all that has left this rank."""
        x, out = own_array(x), own_array(out)
        self.fetched += [x] if type(x) is Array else []
        saved = self.save(out) if type(out) is Array else []
        result = action()
        if type(written := own_array(result)) is Array:
            error = UnsupportedError(
                f"A gradient must pass through {name}, which a tape cannot follow. Take each "
                "rank's own gradients, and combine those after the tape."
            )
            self.steps += [Unknown(list(self.fetched), [written], error), *saved]
        return result

    def other_work(self, name: str, reads: Sequence[Any], writes: Sequence[Any]) -> None:
        """On these memories. It is about to be submitted."""
        error = UnsupportedError(
            f"A gradient must pass through {name}, which a tape cannot follow. "
            "Launch the kernels themselves within the tape."
        )
        step = Unknown([*map(_as_floats, reads)], [*map(_as_floats, writes)], error)
        self.steps += [step, *(saved for array in step.writes for saved in self.save(array))]

    def follows(self, function: object) -> bool:
        """Whether to record a library's function as one step, rather than as its launches."""
        return function in COMPOSITES

    def call(self, function: Callable[..., Any], args: Sequence[Any], named: dict[str, Any]) -> Any:
        given = inspect.signature(function).bind(*args, **named).arguments
        given |= given.pop("options", {})
        given = {name: own_array(value) for name, value in given.items()}
        out = given.pop("out", None)
        given.pop("out_dtype", None)
        has_lse = given.pop("return_lse", False)
        if out is not None and type(out) is not Array:
            raise ArgumentError("Within a tape, out must be a td.Array. Make one with td.asarray.")
        for array in Call.reads_of(given):
            self.need(array)
        saved = [] if out is None else self.save(out)
        returned = function(*args, **named)
        result = returned[0] if has_lse else returned
        for name, value in given.items():
            if type(value) is not Array and (
                is_dlpack_array(value) or isinstance(value, list | tuple)
            ):
                given[name] = asarray(value, result.runtime, copy=True)
        given = {name: value for name, value in given.items() if value is not None}
        if has_lse:
            self.steps.append(Call(attention_lse, given, returned[1], self.differentiate))
        self.steps += [Call(function, given, result, self.differentiate), *saved]
        return returned


def _bytes(array: Array, extent: tuple[float, float]) -> tuple[int, int]:
    """From bytes of an array's span to those of its memory."""
    start, span = start_of(array), layout_of(array).span
    return start + int(min(max(extent[0], 0), span)), start + int(max(min(extent[1], span), 0))


def _as_floats(memory: Any) -> Array:
    """What its elements are is not known."""
    return bytes_of(memory).view(np.dtype([("unknown", as_dtype("float8_e5m2"))]))


def _without_ir(launch: PendingLaunch) -> CompileError:
    what = "syncs its grid or launches children" if launch.relaunches else "runs as CUDA C++ alone"
    pos = launch.relaunch_position
    return CompileError(
        f"{launch.program.name} cannot be differentiated: it {what}. Split it into plain launches, "
        "or give the derivative by hand with backward=.",
        *(pos[:2] if pos else ()),
    )
