"""Takes a call to a provider. All that depends only on the operands' layouts is done once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treadle.blas.geometry import Axis
from treadle.blas.problems import Operand, Run
from treadle.blas.provider import plugins
from treadle.blas.scalars import has_extreme, solve_extreme
from treadle.blas.selection import Library, last, library_of, policy
from treadle.core import ArgumentError, as_dtype, dtype_name
from treadle.core.dtypes import scalar_type
from treadle.core.protocols import own_array
from treadle.runtime import Array, current_stream
from treadle.runtime.extend import address_of, overlaps, temporary
from treadle.runtime.internal import (
    Layout,
    current_dry_run,
    imported,
    layout_of,
    note_write,
    operands,
    refuse_replay,
    share,
    strided,
    unchecked_view,
)

_MAX_PLANS = 4096


class CallSpec(NamedTuple):
    """What an operation makes of its operands, the last of which is the result.

    `operands` are the views that the work needs, each from its array's first element. `work` is a
    provider's problem, or the function itself. It runs once for each step along `loops`.
    """

    result: Operand
    operands: Sequence[Operand | None]
    work: Any
    loops: Sequence[Axis] = ()
    in_place: Sequence[int] = ()  # the operands that may be the same view as the result
    numbers: tuple[float, ...] = ()  # for a call that gives none
    changed: Callable[[], object] | None = None  # true once this spec is out of date


class _Plan:
    __slots__ = ("changed", "fresh", "is_repeatable", "provider", "run", "spec", "views")

    def __init__(
        self, spec: CallSpec, library: Library, arrays: Sequence[Any], is_extreme: bool
    ) -> None:
        self.spec, self.changed = spec, spec.changed
        shape, _, dtype = spec.result
        self.fresh = (shape, as_dtype(dtype))
        self.provider, self.is_repeatable = "portable", True
        self.run: Run = _nothing
        self.views: list[tuple[int, Layout | None]] = []
        if not math.prod(shape):
            return
        if callable(spec.work):
            library.allowed()  # a forced provider must exist, whichever operation comes first
            self.run = spec.work
        elif is_extreme:
            self.provider, self.run = solve_extreme(library, spec.work)
        else:
            self.provider, self.run = library.solve(spec.work)
        self.is_repeatable = all(p.repeatable for p in library.providers if p.name == self.provider)
        if spec.loops:
            self.run = _looped(self.run, spec.loops)
        layouts = [None if array is None else layout_of(array) for array in arrays[:-1]]
        layouts.append(_layout(spec.result))
        for i, (operand, given) in enumerate(zip(spec.operands, layouts, strict=True)):
            wanted = operand and _layout(operand)
            if (wanted and (wanted.shape, wanted.strides)) != (
                given and (given.shape, given.strides)
            ):
                self.views.append((i, wanted))


def call(
    describe: Callable[..., CallSpec],
    options: tuple[Any, ...],
    arrays: Sequence[Any],
    numbers: tuple[Any, ...] | None,
) -> Array:
    """Runs `describe(*options, *operands)`. The first option names the operation.

    The last of `arrays` is the caller's `out`, or None.
    """
    runtime = None
    is_extreme = has_extreme(numbers or ())
    key: list[Any] = [options, policy.get(), is_extreme]
    for array in arrays:
        if array is None:
            key.append(None)
        elif type(array) is Array and runtime in (None, own := array.runtime):
            runtime = own
            key.append(layout_of(array))
        else:
            return _call_with_foreign(describe, options, arrays, numbers)
    if runtime is None:
        raise ArgumentError(f"{options[0]} needs arrays, but was given none.")
    library = library_of(runtime)
    try:
        plan: _Plan | None = library.plans.get(tuple(key))
    except TypeError:
        raise ArgumentError(
            f"{options[0]}: one of the options {options[1:]} is a list or an array, where a "
            "name, number, dtype, tuple or @td.func belongs."
        ) from None
    if plan is None or (plan.changed and plan.changed()):
        plan = _Plan(describe(*options, *map(operand_of, arrays)), library, arrays, is_extreme)
        if len(library.plans) >= _MAX_PLANS:
            library.plans.clear()
        library.plans[tuple(key)] = plan

    arguments = list(arrays)
    out: Array | None = arguments[-1]
    if out is None:
        out = arguments[-1] = temporary(runtime, *plan.fresh)
    elif not out.writable:
        raise ArgumentError(f"{options[0]}: out is read-only. Pass a writable array, or none.")
    elif _clobbers(out, arrays, plan.spec.in_place):
        apart = temporary(runtime, *plan.fresh)
        out.copy_from(call(describe, options, (*arrays[:-1], apart), numbers))
        return out
    for i, layout in plan.views:
        arguments[i] = layout and unchecked_view(arguments[i], layout)
    plan.run(*arguments, *(plan.spec.numbers if numbers is None else numbers))
    last.set(plan.provider)
    if dry_run := current_dry_run():
        if not plan.is_repeatable:
            refuse_replay()
        dry_run.depend_on(policy.get, partial(getattr, plugins, "generation"))
        dry_run.depend_on(*filter(None, [plan.changed]))
        dry_run.effects.append(partial(last.set, plan.provider))
    return out


def _call_with_foreign(
    describe: Callable[..., CallSpec],
    options: tuple[Any, ...],
    arrays: Sequence[Any],
    numbers: tuple[Any, ...] | None,
) -> Array:
    """Returns once the work has ended, since it may be using the caller's own memory."""
    if any(own_array(each) is not each for each in arrays):
        return call(describe, options, list(map(own_array, arrays)), numbers)
    out = imported(arrays[-1])
    on_host = isinstance(out, np.ndarray)
    if not (out is None or isinstance(out, Array) or (on_host and out.flags.writeable)):
        raise ArgumentError(
            f"{options[0]}: out must be a writable array. Pass one that is, or leave it out and "
            "use the result."
        )
    note_write(arrays[-1])
    result = call(describe, options, operands(*arrays[:-1], out), numbers)
    if on_host and share(out, result.runtime) is None:
        out[...] = result.numpy()
    else:
        current_stream(result.runtime).record().wait()
    return result


def _clobbers(out: Array, arrays: Sequence[Any], in_place: Sequence[int]) -> bool:
    for i, array in enumerate(arrays[:-1]):
        if array is not None and overlaps(out, array):
            same = address_of(array) == address_of(out) and operand_of(array) == operand_of(out)
            if not (same and i in in_place):
                return True
    return False


def operand_of(array: Array | None) -> Operand | None:
    if array is None:
        return None
    # By name, since NumPy has two scalar types for some integers.
    return Operand(array.shape, layout_of(array).strides, scalar_type(dtype_name(array.dtype)))


def _layout(operand: Operand) -> Layout:
    return strided(np.dtype(operand.dtype), operand.shape, operand.strides)


def _nothing(*arguments: object) -> None:
    pass


def _looped(run: Run, loops: Sequence[Axis]) -> Run:
    count = len(loops[0].strides)
    steps = np.array([axis.strides for axis in loops])

    def run_each(*arguments: Any) -> None:
        for index in itertools.product(*(range(axis.extent) for axis in loops)):
            shifts = np.dot(index, steps).tolist()
            views = [
                None if array is None else unchecked_view(array, layout_of(array), shift)
                for array, shift in zip(arguments[:count], shifts, strict=True)
            ]
            run(*views, *arguments[count:])

    return run_each
