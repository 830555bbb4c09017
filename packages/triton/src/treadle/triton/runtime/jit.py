"""`triton.jit`, and the way from `kernel[grid](*args)` to a Treadle kernel's launch."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from treadle import core
from treadle.compiler.decorated import Decorated
from treadle.core import ArgumentError, LaunchError
from treadle.runtime import Kernel, current_stream
from treadle.runtime.driver import Capabilities, Limits
from treadle.runtime.internal import (
    backend_named,
    compile_kernel,
    driver_for,
    graph_break,
    skipping_launches,
)
from treadle.triton.definitions import Definition
from treadle.triton.language import dtypes
from treadle.triton.language.values import constexpr
from treadle.triton.lowering.machine import Machine
from treadle.triton.runtime.arguments import Arguments, TensorWrapper, constant, reinterpret
from treadle.triton.runtime.source import TileSource

__all__ = ["JITFunction", "KernelInterface", "TensorWrapper", "jit", "reinterpret"]

# Triton's own compilers take these. None changes what a kernel means.
_HINTS = {
    *("num_warps", "num_stages", "num_ctas", "maxnreg", "debug", "enable_fp_fusion", "extern_libs"),
    *("sanitize_overflow", "launch_cooperative_grid", "launch_pdl", "waves_per_eu", "kpack"),
    *(
        "matrix_instr_nonkdim",
        "num_threads",
        "num_cpu_threads",
        "ir_override",
        "instrumentation_mode",
    ),
}
_ANNOTATIONS = {"float": "fp32", "bool": "int1", "i1": "int1", "u1": "int1", "bfloat16": "bf16"}
_ANNOTATIONS |= {f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)}
_ANNOTATIONS |= {f"{s[0]}{bits}": f"{s}{bits}" for s in ("int", "uint") for bits in (8, 16, 32, 64)}
_SCALAR_TYPES = {each.name: each for each in dtypes.BY_NUMPY_NAME.values()}


@dataclass(slots=True, eq=False, repr=False)
class CompiledKernel:
    """What a launch returns. Indexed by a grid, it launches the same kernel again."""

    _function: JITFunction
    _kernel: Kernel
    _grid: Any
    _threads: int
    _values: list[Any]
    _options: dict[str, Any]

    @property
    def metadata(self) -> SimpleNamespace:
        return SimpleNamespace(name=self._kernel.name, **{"num_warps": 4, **self._options})

    def __getitem__(self, grid: Any) -> Callable[..., CompiledKernel]:
        return partial(self._function[grid], **self._options)


class KernelInterface:
    """What `kernel[grid](*args)` launches."""

    arg_names: list[str]

    def __getitem__(self, grid: Any) -> Callable[..., CompiledKernel]:
        return partial(self.run, grid=grid, warmup=False)

    def _prepare(self, grid: Any, args: tuple[Any, ...], named: dict[str, Any]) -> CompiledKernel:
        raise NotImplementedError

    @graph_break
    def run(self, /, *args: Any, grid: Any, warmup: bool = False, **named: Any) -> CompiledKernel:
        if skipping_launches.get():  # PyTorch's compiler wants only shapes, which may be symbolic
            return cast(CompiledKernel, None)
        launch = self._prepare(grid, args, named)
        if warmup:
            compile_kernel(launch._kernel, *launch._values, block=launch._threads)
        else:
            launch._kernel[launch._grid, launch._threads](*launch._values)
        return launch

    def warmup(self, /, *args: Any, grid: Any, **named: Any) -> CompiledKernel:
        """Compiles as a launch would, and runs nothing."""
        return self.run(*args, grid=grid, warmup=True, **named)


class KernelParam(NamedTuple):
    name: str
    is_constexpr: bool
    declared: dtypes.dtype | None
    specializes: bool


def _param(number: int, parameter: inspect.Parameter, general: Iterable[int | str]) -> KernelParam:
    given = parameter.annotation
    text = given if isinstance(given, str) else getattr(given, "__name__", str(given))
    word = text.rpartition(".")[2]
    is_constant = given is constexpr or "constexpr" in text
    declared = _SCALAR_TYPES.get(_ANNOTATIONS.get(word, word))
    return KernelParam(
        parameter.name, is_constant, declared, not {number, parameter.name} & {*general}
    )


class JITFunction(Definition, KernelInterface, Decorated):
    """A function in Triton's language: a kernel, or one that kernels call."""

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        checked: bool = True,
        do_not_specialize: Iterable[int | str] | None = None,
        **hints: Any,
    ) -> None:
        super().__init__(fn)
        self._checked, self._general = checked, tuple(do_not_specialize or ())
        parameters = self.signature.parameters.values()
        self.params = [_param(n, each, self._general) for n, each in enumerate(parameters)]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._kernels: dict[Any, tuple[Kernel, int]] = {}

    def __getstate__(self) -> tuple[Any, ...]:
        return self.fn, self._checked, self._general, self._texts

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        JITFunction.__init__(self, state[0], checked=state[1], do_not_specialize=state[2])
        self._texts = state[3]

    def _reload(self, new: JITFunction) -> None:
        JITFunction.__init__(self, self.fn, checked=new._checked, do_not_specialize=new._general)

    def __repr__(self) -> str:
        return f"<JITFunction {self.fn.__name__}>"

    def _prepare(self, grid: Any, args: tuple[Any, ...], named: dict[str, Any]) -> CompiledKernel:
        values, options = self._bound(args, named)
        arguments = Arguments()
        kinds = self._kinds(values, arguments)
        driver = (arguments.runtime or current_stream().runtime).driver
        warps = 4 if driver.capabilities.register_bytes else options.get("num_warps", 4)
        if (found := self._kernels.get(key := (driver, warps, kinds))) is None:
            machine = Machine.of(driver.capabilities, driver.limits, _checked_warps(warps))
            source = TileSource(self, kinds, machine, self._checked)
            found = self._kernels[key] = Kernel(source), machine.threads
        if callable(grid):
            grid = grid(dict(zip(self.arg_names, values, strict=True)) | options)
        return CompiledKernel(self, found[0], grid, found[1], arguments.values, options)

    def source(self, /, *args: Any, target: Any = None, **named: Any) -> str:
        """The code that a backend generates for these arguments, as `td.Kernel.source` gives it."""
        values, options = self._bound(args, named)
        backend, _, architecture = str(target or core.device().backend).partition(":")
        if present := [device for device in core.devices() if device.backend == backend]:
            driver = driver_for(present[0])
            capabilities, limits = driver.capabilities, driver.limits
        else:
            has_matrices = backend_named(backend).generator(architecture or None).takes_fragments
            matrices = ("float16", "bfloat16", "int8") * has_matrices
            capabilities, limits = Capabilities(native_matrices=matrices), Limits()
        machine = Machine.of(capabilities, limits, _checked_warps(options.get("num_warps", 4)))
        source = TileSource(
            self, self._kinds(values, arguments := Arguments()), machine, self._checked
        )
        return Kernel(source).source(*arguments.values, target=target, block=machine.threads)

    def _bound(
        self, args: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """A value for each parameter, and the launch's options."""
        options, names, problem = dict(named), self.arg_names, ""
        try:
            rest = [
                options.pop(n) if n in options else self._defaults[n] for n in names[len(args) :]
            ]
        except KeyError as error:
            problem = f"none was given for {error.args[0]}"
        else:
            if len(args) > len(names):
                problem = f"got {len(args)}"
            elif not _HINTS.issuperset(options):
                problem = f"got an unexpected or repeated argument {min(options.keys() - _HINTS)}"
        if problem:
            raise ArgumentError(
                f"{self.fn.__name__} takes {len(names)} arguments ({', '.join(names)}), "
                f"but {problem}."
            )
        return [*args, *rest], options

    def _kinds(self, values: list[Any], arguments: Arguments) -> tuple[Any, ...]:
        kinds = []
        for value, (name, is_constant, declared, specializes) in zip(
            values, self.params, strict=True
        ):
            try:
                kinds.append(
                    constant(value) if is_constant else arguments.add(value, declared, specializes)
                )
            except ArgumentError as error:
                raise ArgumentError(f"Argument {name} of {self.fn.__name__}: {error}") from None
        return tuple(kinds)


def _checked_warps(count: Any) -> int:
    if not isinstance(count, int) or count < 1 or count & count - 1:
        raise LaunchError(f"num_warps is {count!r}, but must be a power of 2.")
    return count


def jit(fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a function one of Triton's language. Treadle's `checked=False` drops its checks."""
    return partial(jit, **options) if fn is None else JITFunction(fn, **options)
