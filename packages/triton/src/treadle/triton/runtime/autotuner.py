"""`triton.autotune` and `triton.heuristics`. The timing is that of `td.autotune`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle import core
from treadle.core import ArgumentError
from treadle.runtime.internal import graph_break, source_of, tuned
from treadle.triton.errors import OutOfResources
from treadle.triton.runtime.jit import CompiledKernel, KernelInterface

__all__ = ["Autotuner", "Config", "Heuristics", "OutOfResources", "autotune", "heuristics"]


@dataclass
class Config:
    """Values for parameters, and a launch's options. `pre_hook` is given all arguments."""

    kwargs: dict[str, Any]
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    pre_hook: Callable[[dict[str, Any]], object] | None = None
    ir_override: str | None = None
    num_cpu_threads: int = 0  # a hint for Triton's CPU port

    def all_kwargs(self) -> dict[str, Any]:
        names = ("num_warps", "num_stages", "num_ctas", "maxnreg")
        return self.kwargs | {n: getattr(self, n) for n in names if getattr(self, n) is not None}

    def __hash__(self) -> int:
        return hash(frozenset(self.all_kwargs()))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())


class Heuristics(KernelInterface):
    def __init__(
        self, fn: Any, arg_names: list[str], values: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def _completed(self, args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        named, given = dict(named), dict(zip(self.arg_names, args, strict=False))
        for name, rule in self.values.items():
            named[name] = rule(given | named)
        return named

    def _prepare(self, grid: Any, args: tuple[Any, ...], named: dict[str, Any]) -> CompiledKernel:
        launch: CompiledKernel = self.fn._prepare(grid, args, self._completed(args, named))
        return launch

    @graph_break
    def run(self, /, *args: Any, grid: Any, warmup: bool = False, **named: Any) -> CompiledKernel:
        # A library's own kind of tuner does its work in `run`.
        launch: CompiledKernel = self.fn.run(
            *args, grid=grid, warmup=warmup, **self._completed(args, named)
        )
        return launch


class Autotuner(KernelInterface):
    """Candidates run on copies of the arrays, so nothing needs to be reset or restored."""

    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Any = None,
        restore_value: Any = None,
        pre_hook: Any = None,
        post_hook: Any = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        *timing: Any,
        **more_timing: Any,
    ) -> None:
        self.fn = self.base_fn = fn
        while hasattr(self.base_fn, "fn"):
            self.base_fn = self.base_fn.fn
        self.arg_names, self.configs, self.keys = arg_names, list(configs) or [Config({})], key
        self.cache: dict[tuple[Any, ...], Config] = {}
        # Libraries' subclasses read these.
        self.reset_to_zero, self.restore_value = reset_to_zero or [], restore_value or []
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self._pruning = prune_configs_by or {}
        self._lock = threading.RLock()  # two runs at once would disturb each other's times

    def _prepare(self, grid: Any, args: tuple[Any, ...], named: dict[str, Any]) -> CompiledKernel:
        given = dict(zip(self.arg_names, args, strict=False)) | named
        config = self.configs[0]
        if len(self.configs) > 1:
            types = (
                (x.dtype, getattr(x, "device", 0)) for x in given.values() if hasattr(x, "dtype")
            )
            key = (*(given[name] for name in self.keys if name in given), *types, core.device())
            with self._lock:
                if key not in self.cache:
                    self.cache[key] = self._tune(key, grid, args, named)
                config = self.cache[key]
        self.best_config = config
        return self._with(config, grid, args, named)

    def _with(
        self, config: Config, grid: Any, args: tuple[Any, ...], named: dict[str, Any]
    ) -> CompiledKernel:
        if clash := named.keys() & config.kwargs.keys():
            raise ArgumentError(
                f"The configs set {', '.join(sorted(clash))}. Leave that out of the call."
            )
        named = config.all_kwargs() | named
        if config.pre_hook:
            config.pre_hook(dict(zip(self.arg_names, args, strict=False)) | named)
        launch: CompiledKernel = self.fn._prepare(grid, args, named)
        return launch

    def _tune(self, key: object, grid: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Config:
        rivals: dict[Any, tuple[Config, CompiledKernel]] = {}
        for config in self._pruned(dict(zip(self.arg_names, args, strict=False)), named):
            launch = self._with(config, grid, args, named)
            source: Any = source_of(launch._kernel)
            numbers = (value for value in launch._values if isinstance(value, int | float))
            # Those that differ only in hints are one.
            rivals.setdefault((source.kinds, source.machine, *numbers), (config, launch))
        configs, launches = zip(*rivals.values(), strict=True)
        if len(configs) == 1:
            return configs[0]  # type: ignore[no-any-return]
        candidates = [
            (
                config.kwargs | {"block": each._threads, "grid": each._grid},
                each._grid,
                each._values,
                each._kernel,
            )
            for config, each in zip(configs, launches, strict=True)
        ]
        return configs[tuned(candidates, repr(key))]  # type: ignore[no-any-return]

    def _pruned(self, given: dict[str, Any], named: dict[str, Any]) -> list[Config]:
        configs = self.configs
        if prune := self._pruning.get("early_config_prune"):
            configs = list(prune(configs, given, **named))
        if model := self._pruning.get("perf_model"):
            top = self._pruning.get("top_k", 1.0)
            count = max(int(top * len(self.configs)), 1) if isinstance(top, float) else top
            configs = sorted(configs, key=lambda c: model(**given | named | c.all_kwargs()))[:count]
        if not configs:
            raise ArgumentError("early_config_prune left no config. It must keep at least one.")
        return configs


def autotune(
    configs: Sequence[Config], key: Sequence[str], prune_configs_by: Any = None, **options: Any
) -> Any:
    """Launches the fastest of `configs`, which it finds anew for each value of those in `key`."""
    options["prune_configs_by"] = prune_configs_by
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, **options)


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Any:
    """Gives each of these parameters what its function makes of the other arguments."""
    return lambda fn: Heuristics(fn, fn.arg_names, values)
