"""Chooses a kernel's block shape and constants by trying them, and remembers the choice."""

from __future__ import annotations

import itertools
import pickle
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Integral, Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle import core
from treadle.compiler.limits import ARGUMENTS
from treadle.compiler.structs import constant_key, fields_of, is_struct
from treadle.core import ArgumentError
from treadle.core.protocols import is_dlpack_array
from treadle.runtime.arrays.array import Array
from treadle.runtime.launch.kernels import Kernel, require_kernel
from treadle.runtime.launch.methods import as_method
from treadle.runtime.tools.tuning_runs import Candidate, Config, TuningRun

if TYPE_CHECKING:
    from treadle.runtime.execution.events import Event

_LAUNCH_KEYS = ("block", "grid", "shared_bytes")


class _Choice(NamedTuple):
    config: Config
    changed: Callable[[], str | None] | None  # whether what it was compiled from has changed


class TunedKernel:
    """What `td.autotune` returns. Call it with the arguments that the configs do not set."""

    def __init__(
        self, kernel: Kernel, configs: list[Config], grid: Any, check: bool | float
    ) -> None:
        self._kernel = kernel
        self._configs = configs
        self._grid = grid
        self._check = check
        self._parameters = kernel._definition.parameters
        tuned = {name for config in configs for name in config if name not in _LAUNCH_KEYS}
        self._tuned = [(n, p) for n, p in enumerate(self._parameters) if p.name in tuned]
        self._free = [p for p in self._parameters if p.name not in tuned]
        self._choices: dict[Hashable, _Choice] = {}
        self._lock = threading.RLock()  # two runs at once would disturb each other's times

    def __call__(self, *args: Any, **named: Any) -> Event:
        """Launches the best config for these arguments, on the current stream."""
        chosen = self._candidate(self.choose(*args, **named), args, named)
        return chosen.configured(self._kernel)(*chosen.arguments)

    def choose(self, *args: Any, **named: Any) -> Config:
        """The best config for these arguments. It tunes if it must, but changes no argument."""
        values = self._bind(args, named)
        pairs = list(zip(self._free, values, strict=True))
        sizes = tuple(_bucket(value) for parameter, value in pairs if not parameter.is_const)
        constants = tuple(constant_key(value) for parameter, value in pairs if parameter.is_const)
        key = (_place(values), sizes, constants)
        choice = self._choices.get(key)
        if choice is None or (choice.changed and choice.changed()):
            with self._lock:
                if self._choices.get(key) is choice:  # else another thread has just tuned
                    self._choices[key] = self._tune(args, named, sizes)
                choice = self._choices[key]
        return choice.config

    def __get__(self, owner: object, model: type | None = None) -> Any:
        return as_method(self, self._free, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # type: ignore[import-untyped]

        # A grid is usually a lambda.
        configs = [dict(config) for config in self._configs]
        return _unpickle, (self._kernel, cloudpickle.dumps((configs, self._grid)), self._check)

    def __repr__(self) -> str:
        return f"<TunedKernel {self._kernel.name} over {len(self._configs)} configs>"

    def _tune(self, args: tuple[Any, ...], named: dict[str, Any], sizes: Hashable) -> _Choice:
        candidates = [self._candidate(config, args, named) for config in self._configs]
        winner = candidates[TuningRun(self._kernel, candidates, self._check).decide(repr(sizes))]
        return _Choice(winner.config, winner.compiled.changed if winner.compiled else None)

    def _bind(self, args: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        rest, unused = self._free[len(args) :], dict(named)
        values = [*args]
        values += [unused.pop(p.name) if p.name in unused else _default(p) for p in rest]
        if unused or len(values) > len(self._free) or any(value is _MISSING for value in values):
            raise ArgumentError(
                f"The tuned {self._kernel.name} takes ({', '.join(p.name for p in self._free)}), "
                f"but got {len(args)} by position and {sorted(named)} by name. "
                "Leave out the constants that the configs set."
            )
        return values

    def _candidate(self, config: Config, args: tuple[Any, ...], named: dict[str, Any]) -> Candidate:
        arguments = self._bind(args, named)
        for position, parameter in self._tuned:
            arguments.insert(position, config.get(parameter.name, _default(parameter)))
        grid = config.get("grid", self._grid)
        return Candidate(
            config, grid(config, *args, **named) if callable(grid) else grid, arguments
        )


def autotune(
    kernel: Kernel,
    configs: Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Any]],
    grid: Callable[..., Any] | int | tuple[int, ...] | None = None,
    *,
    check: bool | float = False,
) -> TunedKernel:
    """A callable that launches `kernel` with the fastest of `configs` for its arguments.

    A config has `block`, values for `td.Const` parameters, and perhaps `shared_bytes` or its own
    `grid`. A dictionary of lists stands for every combination. `grid(config, *args)` gives the
    grid. With `check`, candidates must agree: to a tolerance for their dtype, or to the one given.
    """
    require_kernel(kernel, "autotune")
    if not isinstance(check, Real) or not check >= 0:
        raise ArgumentError(f"check is {check!r}, but must be True, False or a tolerance.")
    listed = _listed(configs)
    for config in listed:
        _check_config(kernel, config, {name for other in listed for name in other})
        if grid is None and "grid" not in config:
            raise ArgumentError("autotune needs grid=, such as lambda config, *args: blocks.")
    return TunedKernel(kernel, listed, grid, check)


def _unpickle(kernel: Kernel, options: bytes, check: bool | float) -> TunedKernel:
    return autotune(kernel, *pickle.loads(options), check=check)


def _listed(configs: Any) -> list[Config]:
    if isinstance(configs, Mapping):
        # A tuple would be ambiguous: (16, 16) is one block shape, or two sizes.
        if not all(isinstance(options, list | range) for options in configs.values()):
            raise ArgumentError(
                f"configs is {configs!r}, but each value must be a list of those to try, "
                "as in {'block': [128, (16, 16)]}."
            )
        products = itertools.product(*configs.values())
        configs = [dict(zip(configs, values, strict=True)) for values in products]
    listed = list(configs) if isinstance(configs, Iterable) else []
    if not listed or not all(isinstance(config, Mapping) for config in listed):
        raise ArgumentError(
            f"configs is {configs!r}, but must be a list of at least one dictionary, "
            "as in [{'block': 128}, {'block': 256}]."
        )
    return [MappingProxyType(dict(config)) for config in listed]


def _check_config(kernel: Kernel, config: Config, tuned: set[str]) -> None:
    constants = {p.name: p for p in kernel._definition.parameters if p.is_const}
    allowed = [*_LAUNCH_KEYS, *constants]
    needed = ["block", *(name for name, p in constants.items() if name in tuned and not p.default)]
    problems = [f"sets {name!r}" for name in config if name not in allowed]
    problems += [f"lacks {name!r}" for name in needed if name not in config]
    if problems:
        raise ArgumentError(
            f"The config {dict(config)} {' and '.join(problems)}. A config of {kernel.name} may "
            f"set {', '.join(allowed)}; annotate a parameter with td.Const to tune it."
        )


_MISSING = object()


def _default(parameter: Any) -> Any:
    return parameter.default[0] if parameter.default else _MISSING


def _place(values: list[Any]) -> Hashable:
    values = list(values)
    for value in values:  # which grows
        if isinstance(value, Array):
            return value.device
        if is_struct(value) and len(values) < ARGUMENTS.most:
            values += fields_of(value)[1]
    foreign = (v for v in values if is_dlpack_array(v) and not isinstance(v, np.ndarray))
    return core.device(), *(value.__dlpack_device__() for value in foreign)


def _bucket(value: Any) -> Hashable:
    """Extents and integers count as the next power of two."""
    if isinstance(value, Integral):
        return _exponent(abs(int(value)))
    if is_dlpack_array(value) and hasattr(value, "shape"):
        return value.dtype, *map(_exponent, value.shape)
    if is_struct(value):
        return type(value).__name__, *map(_bucket, fields_of(value)[1])
    return type(value).__name__


def _exponent(size: int) -> int:
    return (size - 1).bit_length() if size else -1
