"""`td.Tape`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from treadle.core import ArgumentError, UnsupportedError
from treadle.core.protocols import own_array
from treadle.grad.recorder import Recorder
from treadle.grad.steps import Saved, Step, Unknown
from treadle.grad.storage import Storage, is_float
from treadle.runtime import Array, asarray, full
from treadle.runtime.internal import (
    AllocationMark,
    current_tape,
    is_foreign,
    memory_of,
    refuse_in_capture,
    taping,
    unwatch,
    watch,
    whole_of,
)

_REMEDIES = {
    "inputs": " List arrays, not the structs that hold them. For a number's gradient, put it in a "
    "td.Array before the tape, and index that in the kernel.",
    "outputs": " NumPy's functions, and operators with its operands, compute on the host: "
    "use td.xp, and upload data with td.asarray before the tape.",
}


class Tape:
    """Records the launches, copies and array functions of a `with` block, for `grad`.

    A loop whose trips must be remembered to be differentiated may make `max_trips` in each thread.
    """

    def __init__(self, *, max_trips: int = 1024) -> None:
        if type(max_trips) is not int or max_trips < 1:
            raise ArgumentError(f"max_trips is {max_trips!r}, but must be a positive integer.")
        self._recorder = Recorder(max_trips, _differentiate)
        self._began: AllocationMark | None = None
        self._scope: AbstractContextManager[None] | None = None

    def __enter__(self) -> Tape:
        if self._began is not None or current_tape() is not None:
            raise UnsupportedError(
                "A tape records once, and not within another. Make a new td.Tape."
            )
        refuse_in_capture("record a tape")
        self._began, self._scope = AllocationMark(), taping(self._recorder)
        self._scope.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._scope is not None
        self._scope.__exit__(None, None, None)
        self._scope = None
        for memory, (array, _, _) in list(self._recorder.needed.items()):
            if is_foreign(array):  # whose owner may change it unseen
                self._recorder.save_memory(memory)
        self._watch(watch)

    def _watch(self, action: Callable[[Array, Any], None]) -> None:
        """What is overwritten after the block is saved too."""
        for array, _, _ in self._recorder.needed.values() if self._scope is None else ():
            action(array, self._recorder.save_memory)

    @property
    def saved_bytes(self) -> int:
        """How much has been copied because it was overwritten."""
        return sum(step.contents.nbytes for step in self._recorder.steps if type(step) is Saved)

    def grad(
        self,
        outputs: Array | Sequence[Array],
        inputs: Array | Sequence[Array],
        grad_outputs: Any = None,
        *,
        allow_unused: bool = False,
    ) -> tuple[Array, ...]:
        """The gradient of the outputs for each input, by its contents when the tape began.

        `grad_outputs` weighs the outputs' elements, and is all ones by default. An input that the
        outputs do not depend on is an error, or with `allow_unused` gets zeros.
        """
        if self._began is None or current_tape() not in (None, self._recorder):
            raise UnsupportedError("Call grad after `with tape:`, and outside any other tape.")
        is_one = type(own_array(outputs)) is Array and not isinstance(grad_outputs, list | tuple)
        results, wanted = _arrays("outputs", outputs), _arrays("inputs", inputs)
        seeds = (
            [None] * len(results)
            if grad_outputs is None
            else [grad_outputs]
            if is_one
            else grad_outputs
        )
        if not isinstance(seeds, list | tuple) or len(seeds) != len(results):
            raise ArgumentError(
                f"grad_outputs must be a list of {len(results)}, one for each output."
            )
        for number, array in enumerate(wanted):
            if self._began.is_before(array):
                raise ArgumentError(
                    f"Input {number} was made within the tape, so it had no contents when that "
                    "began. Make it before `with td.Tape()`."
                )
        with taping(None):
            for event in self._recorder.events:
                event.wait()  # backward kernels count on the checks of the forward ones
            self._watch(unwatch)
            try:
                storage = self._swept(results, wanted, seeds)
                return tuple(
                    _gradient(storage, n, x, wanted, allow_unused) for n, x in enumerate(wanted)
                )
            finally:
                self._watch(watch)

    def _swept(self, outputs: list[Array], inputs: list[Array], seeds: Sequence[Any]) -> Storage:
        steps = self._recorder.steps
        touched = (
            a for step in steps if type(step) is not Unknown for a in (*step.reads, *step.writes)
        )
        storage = Storage((*outputs, *inputs, *touched))
        for output, seed in zip(outputs, seeds, strict=True):
            storage.seed(output, _seed(output, seed))
        for step, varying in reversed(_varying_before(steps, inputs)):
            if type(step) is Saved:
                step.restore(storage)
            elif varying and any(map(storage.has_shadow, step.writes)):
                step.backward(storage, varying)
            for memory in set(map(memory_of, step.writes)) - varying:
                storage.forget(memory)
        return storage


def _varying_before(steps: list[Step], inputs: list[Array]) -> list[tuple[Step, set[Hashable]]]:
    """For each step, those of its memories that depend on an input when it begins."""
    varying, found = set(map(memory_of, inputs)), []
    for step in steps:
        sources = varying.intersection(map(memory_of, step.reads))
        found.append((step, sources | varying.intersection(map(memory_of, step.writes))))
        if sources:
            varying.update(memory_of(array) for array in step.writes if is_float(array.dtype))
    return found


def _arrays(name: str, given: Any) -> list[Array]:
    arrays = list(map(own_array, given if isinstance(given, list | tuple) else [given]))
    for array in arrays:
        if type(array) is not Array or not is_float(array.dtype):
            what, remedy = repr(array), ""
            if type(array) is not Array:
                what, remedy = f"of type {type(array).__name__}", _REMEDIES[name]
            raise ArgumentError(f"{name} must be td.Arrays of floats, but one is {what}.{remedy}")
    return arrays


def _seed(output: Array, seed: Any) -> Array:
    if seed is None:
        return full(output.shape, 1, output.dtype, output.runtime)
    array = asarray(seed, output.runtime, dtype=output.dtype)
    if array.shape not in (output.shape, ()):
        raise ArgumentError(
            f"grad_outputs has shape {array.shape} for an output of {output.shape}."
        )
    return array


def _gradient(
    storage: Storage, number: int, array: Array, inputs: list[Array], allow_unused: bool
) -> Array:
    if not (storage.has_shadow(array) or allow_unused):
        raise ArgumentError(
            f"The outputs do not depend on input {number} through anything on the tape. "
            "Use it within `with td.Tape()`, or pass allow_unused=True for zeros."
        )
    shadow = storage.shadow(array)
    is_alone = [memory_of(each) for each in inputs].count(memory_of(array)) == 1
    is_whole = shadow.is_contiguous and shadow.nbytes == whole_of(shadow).size
    return shadow.astype(array.dtype, copy=not (is_alone and is_whole))


def _differentiate(
    function: Callable[[], Array], inputs: list[Array], gradient: Array
) -> tuple[Array, ...]:
    with Tape() as tape:
        result = function()
    return tape.grad(result, inputs, gradient, allow_unused=True)
