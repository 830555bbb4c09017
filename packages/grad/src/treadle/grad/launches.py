"""A launch on a tape, and the backward kernels that are derived for it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence, Set
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from treadle.compiler import ir
from treadle.compiler.limits import room_to_recurse
from treadle.compiler.source import Lowered, Parameter, Signature
from treadle.core import CompileError
from treadle.core.errors import LocalMemoryError
from treadle.grad.adjoint.accesses import Accesses, Extents, analyse, steering_params
from treadle.grad.adjoint.normal_form import normalise
from treadle.grad.adjoint.reverse import Backward, backward_kernels
from treadle.grad.adjoint.shadows import Request, doubled
from treadle.grad.steps import Saved, Step
from treadle.grad.storage import Storage, is_float
from treadle.runtime import Array, Kernel
from treadle.runtime.extend import overlaps
from treadle.runtime.internal import PendingLaunch, memory_of, param_value

_KEPT_ANALYSES = 4096


class _Source:
    """A kernel that is IR already."""

    convert = None
    takes_structs = True

    def __init__(self, kernel: ir.Kernel, count: int) -> None:
        self.kernel, self.name = kernel, kernel.name
        self.parameters = tuple(Parameter(f"argument{n}") for n in range(count))

    def lower(self, signature: Signature) -> Lowered:
        return Lowered(self.kernel)


class _Derived:
    """A backward kernel, with the arguments that it uses, and those that it writes."""

    def __init__(self, backward: Backward, count: int) -> None:
        body, self.extra_blocks = backward.kernel.body, backward.extra_blocks
        self.kernel = Kernel(_Source(backward.kernel, count))
        used = {each.arg for each in ir.expressions(body) if isinstance(each, ir.Buffer | ir.Param)}
        written = {buffer.arg for buffer in ir.written_buffers(body)}
        self.used, self.changed = ({n for n in x if isinstance(n, int)} for x in (used, written))


class Derivatives:
    """All that is worked out once for a compiled kernel."""

    _known: ClassVar[WeakKeyDictionary[object, Derivatives]] = WeakKeyDictionary()

    @classmethod
    def of(cls, launch: PendingLaunch) -> Derivatives:
        if launch.program not in cls._known:
            with room_to_recurse():
                cls._known[launch.program] = cls(normalise(launch.program.kernel))
        return cls._known[launch.program]

    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel, self.steering = kernel, steering_params(kernel)
        self.analysed = functools.lru_cache(_KEPT_ANALYSES)(self._analysed)
        self.fitted: dict[Request, Request] = {}  # to the device's limit on local arrays
        self.backward = functools.cache(self._backward)

    def _analysed(self, grid: Sequence[int], *values: int) -> tuple[Accesses, Extents]:
        with room_to_recurse():
            return analyse(self.kernel, grid, dict(zip(self.steering, values, strict=True)))

    def _backward(self, request: Request) -> list[_Derived]:
        with room_to_recurse():
            kernels = backward_kernels(self.kernel, request)
        return [_Derived(each, 2 * request.arguments) for each in kernels]


class Launch(Step):
    def __init__(self, launch: PendingLaunch, values: list[Any], max_trips: int) -> None:
        self.values, self.max_trips = values, max_trips
        self.saved: Sequence[Saved] = ()
        self.shape = launch.grid, launch.block, launch.shared_bytes
        self.derivatives = derivatives = Derivatives.of(launch)
        steering = (param_value(param, values[param.arg]) for param in derivatives.steering)  # type: ignore[index]
        self.accesses, self.extents = derivatives.analysed(launch.grid, *steering)
        super().__init__(*([values[n] for n in each] for each in self.extents))

    def backward(self, storage: Storage, varying: Set[Hashable]) -> None:
        self.launch_derived(storage, varying, {*self.extents.loaded, *self.extents.written})

    def launch_derived(self, storage: Storage, varying: Set[Hashable], numbers: Set[int]) -> None:
        values, (loaded, written) = self.values, self.extents
        floats = [n for n in numbers if is_float(values[n].dtype)]
        sources = frozenset(n for n in floats if memory_of(values[n]) in varying)
        changing = {memory_of(values[n]) for n in written}
        shadowed = frozenset(
            n
            for n in floats
            if (n in loaded and (n in sources or memory_of(values[n]) in changing))
            or (n in written and storage.has_shadow(values[n]))
        )
        # What is loaded after it was stored carries a gradient, even if nothing later reads it.
        passing = {memory_of(values[n]) for n in shadowed}
        shadowed |= {n for n in floats if memory_of(values[n]) in passing}
        request = Request(
            len(values),
            sources,
            shadowed,
            frozenset(n for n in shadowed if storage.is_widened(values[n])),
            frozenset(n for n in floats if values[n].dtype.names),
            self.groups(),
            self.accesses,
            self.shape[2],
            self.max_trips,
        )
        asked, request = request, self.derivatives.fitted.get(request, request)
        while True:
            try:
                for derived in self.derivatives.backward(request):
                    self.run(storage, derived)
                return
            except LocalMemoryError:
                if request.max_trips == 1:
                    raise
                request = request._replace(max_trips=request.max_trips // 2, fits_no_more=True)
                self.derivatives.fitted[asked] = request

    def run(self, storage: Storage, derived: _Derived) -> None:
        values, changed = self.values, derived.changed
        arguments: list[Any] = [None] * (2 * len(values))
        for n in sorted(derived.used, key=lambda n: n not in changed):  # a write may move memory
            value = values[n % len(values)]
            if n >= len(values):
                arguments[n] = storage.shadow(value, n in changed)
            else:
                arguments[n] = (
                    storage.contents(value, n in changed) if type(value) is Array else value
                )
        grid, block, shared_bytes = self.shape
        grid = tuple(map(operator.add, grid, derived.extra_blocks))
        derived.kernel[grid, tuple(block), None, doubled(shared_bytes)](*arguments)
        for saved in self.saved if min(changed, default=len(values)) < len(values) else ():
            saved.restore(storage)  # since the forward stores have been made again

    def groups(self) -> tuple[int, ...]:
        groups = list(range(len(self.values)))
        arrays = sorted({*self.extents.loaded, *self.extents.written})
        for at, n in enumerate(arrays):
            for m in arrays[:at]:
                if overlaps(self.values[n], self.values[m]):
                    old, new = max(groups[n], groups[m]), min(groups[n], groups[m])
                    groups = [new if group == old else group for group in groups]
        return tuple(groups)


class GivenLaunch(Step):
    """A launch of a kernel that has a `backward` of the user's."""

    def __init__(
        self, launch: PendingLaunch, values: list[Any], derived: Launch | CompileError
    ) -> None:
        self.launch, self.derived = launch, derived
        self.arrays = {n: value for n, value in enumerate(values) if type(value) is Array}
        self.results: dict[int, Array] = {}
        super().__init__(*([values[n] for n in each] for each in (launch.read, launch.written)))

    def keep_results(self) -> None:
        self.results = {
            n: self.arrays[n].copy() for n in self.launch.written if n not in self.launch.read
        }

    def backward(self, storage: Storage, varying: Set[Hashable]) -> None:
        launch = self.launch
        contents = {n: storage.contents(array) for n, array in self.arrays.items()} | self.results
        gradients = [
            storage.shadow(self.arrays[n])
            for n in launch.in_order
            if n in self.arrays and is_float(self.arrays[n].dtype)
        ]
        configuration = launch.backward[launch.grid, launch.block, None, launch.shared_bytes]
        configuration(*launch.replacing(contents), *gradients)
        if replaced := {n for n in self.results if memory_of(self.arrays[n]) in varying}:
            if isinstance(self.derived, CompileError):
                raise self.derived
            self.derived.launch_derived(storage, varying, replaced)  # which only clears


def is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)
