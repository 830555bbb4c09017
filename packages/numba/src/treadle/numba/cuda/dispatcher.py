"""`cuda.jit`. A function has one of Treadle's kernels for each set of Numba's argument types."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np

from treadle import runtime
from treadle.compiler.decorated import Decorated
from treadle.compiler.frontend import PythonSource
from treadle.compiler.frontend.rows import UNKNOWN_LENGTH
from treadle.compiler.language import Func
from treadle.compiler.source import Lowered, Parameter, Signature
from treadle.core import ArgumentError, KernelError, ceil_div
from treadle.numba import errors, types
from treadle.numba.cuda import arguments
from treadle.numba.cuda.arrays import beside_owners
from treadle.numba.cuda.devices import get_current_device
from treadle.numba.cuda.streams import native
from treadle.numba.rules.callees import DeviceFunction, best_of
from treadle.numba.rules.dialect import NotCapturedError, Numba
from treadle.numba.rules.overlaps import CopiesArgumentsError
from treadle.runtime.internal import current_tape, is_tensor, signature_of, source_of

_BLOCK = 256
_NOTHING = nullcontext()
_ANY_BLOCK = 1024, 1024, 64  # for finding errors early: no index is 0 in it, and no quotient
# These steer Numba's own compiler, and change no result.
_HINTS = frozenset(
    [
        "inline",
        "forceinline",
        "opt",
        "lineinfo",
        "cache",
        "launch_bounds",
        "lto",
        "shared_memory_carveout",
        "max_registers",
        "boundscheck",
        "nopython",
        "nogil",
    ]
)


class _Source(PythonSource):
    def lower(self, signature: Signature) -> Lowered:
        """No change of a global compiles it again."""
        try:
            return super().lower(signature)._replace(changed=None)
        except errors.TypingError as error:
            errors.reword(error)
            raise


class _Overload:
    """A function for one set of types."""

    def __init__(self, func: Func, args: tuple[types.Type, ...], options: dict[str, Any]) -> None:
        fast_math = bool(options.get("fastmath"))
        self.dialect = Numba(args, bool(options.get("debug")), fast_math)
        self.converters = [arguments.converter(each) for each in args]
        self.source = partial(_Source, func, fast_math=fast_math, numbers=self.dialect.rules)
        self._make_kernels()

    def _make_kernels(self) -> None:
        source = self.source()
        source.parameters += (Parameter("a global array"),) * len(self.dialect.captured)
        self.kernel = runtime.Kernel(source)
        if self.dialect.copies_arguments:
            placed = self.source()
            placed.parameters = (*source.parameters, Parameter("the arrays' places"))
            self.kernel_for_overlaps = runtime.Kernel(placed)

    def apply(self, use: Callable[..., Any], args: Sequence[Any]) -> Any:
        """`use(kernel, *arguments)`. Only the lowering shows what else the kernel needs."""
        values = list(map(operator.call, self.converters, args))
        while True:
            given = (*values, *map(arguments.of_global, self.dialect.captured))
            try:
                if self.dialect.copies_arguments and (places := arguments.places_of(given)):
                    return use(self.kernel_for_overlaps, *given, places)
                return use(self.kernel, *given)
            except NotCapturedError as error:
                self.dialect.captured.append(error.array)
            except CopiesArgumentsError:
                self.dialect.copies_arguments = True
            self._make_kernels()


class CUDADispatcher(DeviceFunction, Decorated):
    """A kernel or a device function: `kernel[blocks, threads, stream, shared_bytes](*args)`."""

    def __init__(
        self, fn: Any, signatures: Sequence[types.Signature], options: dict[str, Any]
    ) -> None:
        super().__init__(fn, signatures)
        self.targetoptions = options
        self.specializations: dict[tuple[types.Type, ...], CUDADispatcher] = {}
        self._overloads: dict[tuple[types.Type, ...], _Overload] = {}
        self._by_kinds: dict[tuple[Any, ...], _Overload] = {}

    @property
    def signatures(self) -> list[tuple[types.Type, ...]]:
        """The types of the arguments for which it has been compiled."""
        return list(self._versions)

    @property
    def specialized(self) -> bool:
        return len(self._declared) == 1

    def __getitem__(self, configuration: Any) -> Callable[..., None]:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise ArgumentError(
                "A launch must specify at least the griddim and blockdim: write "
                f"{self.py_func.__name__}[blocks, threads](...), then a stream and shared bytes."
            )
        return self.configure(*configuration)

    def configure(self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> Launch:
        """The same as `kernel[griddim, blockdim, stream, sharedmem]`."""
        return Launch(self, griddim, blockdim, stream, sharedmem)

    def forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> Callable[..., None]:
        """A launch with at least `ntasks` threads."""
        if ntasks < 0:
            raise ArgumentError(f"forall got a negative task count: {ntasks}. Pass 0 or more.")
        threads = tpb or min(_BLOCK, get_current_device().MAX_THREADS_PER_BLOCK)
        return self.configure(ceil_div(ntasks, threads), threads, stream, sharedmem)

    def __call__(self, *args: Any, **named: Any) -> Any:
        name = self.py_func.__name__
        raise ArgumentError(
            f"Kernel launch configuration was not specified. Write {name}[blocks, threads](...), "
            f"or call {name}.py_func to run it as plain Python."
        )

    def specialize(self, *args: Any) -> CUDADispatcher:
        """The same kernel, for the types of these arguments alone."""
        if self.specialized:
            raise errors.StateError("Dispatcher already specialized: it has one signature.")
        found = tuple(
            types.as_type(arg) if types.is_type(arg) else arguments.type_of(arguments.plain(arg))
            for arg in args
        )
        if found not in self.specializations:
            signatures = [types.Signature(None, found)]
            self.specializations[found] = _made(self.py_func, signatures, self.targetoptions)
        return self.specializations[found]

    def source(self, *args: Any, target: Any = None, block: Any = _BLOCK) -> str:
        """The code that a backend generates for these arguments, as `td.Kernel.source` gives."""
        overload, values = self._chosen(args)
        return str(
            overload.apply(partial(runtime.Kernel.source, target=target, block=block), values)
        )

    def _chosen(self, args: Sequence[Any]) -> tuple[_Overload, list[Any]]:
        code, values = self._func.code, list(map(arguments.plain, args))
        if 0 < (absent := code.co_argcount - len(values)) <= len(self.py_func.__defaults__ or ()):
            values += map(arguments.plain, (self.py_func.__defaults__ or ())[-absent:])
        kinds = tuple(map(arguments.kind_of, values))
        if kinds not in self._by_kinds:
            if len(values) != code.co_argcount:
                raise ArgumentError(
                    f"{code.co_name} takes {code.co_argcount} arguments, but got {len(values)}."
                )
            if self.targetoptions["device"]:
                raise errors.StateError(
                    f"Cannot compile a device function as a kernel. Call {code.co_name} from one."
                )
            found = tuple(map(arguments.type_of, values))
            self._by_kinds[kinds] = self._overload(self._taken(found) if self._declared else found)
        return self._by_kinds[kinds], values

    def _taken(self, found: tuple[types.Type, ...]) -> tuple[types.Type, ...]:
        """The declared types that arguments of these are converted to."""
        if not (best := best_of(self._declared, found)):
            raise ArgumentError(self._mismatch(found))
        if len({tuple(t for t in b.args if not isinstance(t, types.Array)) for b in best}) > 1:
            raise ArgumentError(f"{found} suit each of {best} equally well. Convert the arguments.")
        return best[0].args

    def _overload(self, args: tuple[types.Type, ...]) -> _Overload:
        if args not in self._overloads:
            made = _Overload(self._version(args, None), args, self.targetoptions)
            self._overloads.setdefault(args, made)
        return self._overloads[args]

    def _run_with(self, key: tuple[Any, ...], args: Sequence[Any]) -> None:
        # The backward pass of `td.torch.op` must see the tensors themselves.
        tensors = {n: x for n, x in enumerate(args) if is_tensor(x)} if current_tape() else {}
        if tensors:
            args = [x.detach() if n in tensors else x for n, x in enumerate(args)]

        def launch(kernel: runtime.Kernel, *given: Any) -> runtime.Event:
            return kernel[key](*(map(tensors.get, count(), given) if tensors else given))

        overload, values = self._chosen(args)
        views = list(arguments.borrowed((*values, *overload.dialect.captured)))
        try:
            with beside_owners(views, key[2]) if views else _NOTHING:
                event = overload.apply(launch, values)
            if overload.dialect.debug:
                event.wait()
        except errors.TypingError:
            self._forget(overload)
            raise
        except KernelError as fault:
            for known, exception in overload.dialect.exceptions.items():
                if overload.dialect.debug and f"{known}: " in fault.message:
                    name = overload.dialect.functions.get(
                        (fault.file, fault.line), self.py_func.__name__
                    )
                    place = (
                        f"In function {name!r}, file {fault.file}, line {fault.line}, "
                        f"tid={list(fault.thread or ())} ctaid={list(fault.block or ())}"
                    )
                    message = fault.message.partition(f"{known}: ")[2].partition("\n")[0]
                    raise exception(f"{place}: {message}" if message else place) from fault
            raise

    def _forget(self, overload: _Overload) -> None:
        """A global that was missing or wrong may be right at the next launch."""
        self._by_kinds.clear()
        self._overloads.pop(overload.dialect.args, None)
        self._versions.pop(overload.dialect.args, None)
        for function, args in overload.dialect.frozen:
            function._versions.pop(args, None)

    def _declare(self, signature: types.Signature) -> None:
        """Freezes the globals and finds errors now, as Numba does for a signature."""
        if len(signature.args) != self._func.code.co_argcount:
            raise ArgumentError(
                f"{self.py_func.__name__} takes {self._func.code.co_argcount} arguments, but its "
                f"signature has {len(signature.args)}."
            )
        if self.targetoptions.get("device"):
            code = self._func.code
            if code.co_name not in (*code.co_names, *code.co_freevars):  # which is not bound yet
                self._version(signature.args, signature.return_type)
            return
        if signature.return_type not in (None, types.void):
            raise ArgumentError(
                "CUDA kernel must have void return type. Add device=True to call it."
            )

        def lower(kernel: runtime.Kernel, *values: Any) -> None:
            source_of(kernel).lower(
                signature_of(kernel, *values)[0]._replace(block=_ANY_BLOCK, shapes=())
            )

        try:
            self._overload(signature.args).apply(lower, list(map(_example, signature.args)))
        except errors.TypingError as error:
            if UNKNOWN_LENGTH not in error.message:  # which a launch will know
                raise

    def __getstate__(self) -> tuple[Any, ...]:
        return self._func, self._declared, self.targetoptions

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        func, *rest = state
        CUDADispatcher.__init__(self, func.fn, *rest)
        self._func = func

    def _reload(self, new: CUDADispatcher) -> None:
        self.__setstate__(new.__getstate__())

    def __repr__(self) -> str:
        return f"CUDADispatcher({self.py_func!r})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("inspect_", "get_regs_", "get_sass")) or name in ("overloads", "ptx"):
            raise errors.missing(name, errors.PTX)
        raise AttributeError(f"A kernel of Treadle's has no attribute {name!r}.")


class Launch:
    """A kernel with a grid and a block. Each call of it launches."""

    def __init__(
        self, dispatcher: CUDADispatcher, griddim: Any, blockdim: Any, stream: Any, sharedmem: int
    ) -> None:
        self.dispatcher, self.stream, self.sharedmem = dispatcher, stream, sharedmem
        self.griddim, self.blockdim = _extents(griddim, "griddim"), _extents(blockdim, "blockdim")

    def __call__(self, *args: Any) -> None:
        key = self.griddim, self.blockdim, native(self.stream), self.sharedmem
        self.dispatcher._run_with(key, args)


def _extents(given: Any, name: str) -> tuple[int, ...]:
    if type(given) is int:
        return given, 1, 1
    extents = list(given) if isinstance(given, tuple | list) else [given]
    wanted = "1, 2 or 3 integers"
    if 1 <= len(extents) <= 3:
        with suppress(TypeError):
            return (*map(operator.index, extents), 1, 1)[:3]
        wanted = "integers"
    raise ArgumentError(f"{name} must be a sequence of {wanted}, got {extents}")


def _example(type: types.Type) -> Any:
    if isinstance(type, types.Array):
        return np.zeros((1,) * type.ndim, types.to_dtype(type))
    if isinstance(type, types.Tuple):
        return tuple(map(_example, type.types))
    return np.zeros((), type.dtype)[()] if isinstance(type, types.Scalar) else None


def _made(fn: Any, signatures: list[types.Signature], options: dict[str, Any]) -> CUDADispatcher:
    dispatcher = CUDADispatcher(getattr(fn, "py_func", fn), signatures, options)
    for signature in signatures:
        dispatcher._declare(signature)
    return dispatcher


def _check_hints(bounds: Any, carveout: Any) -> None:
    """They are ignored, but a mistake in them would stop the program under Numba."""
    counts = bounds if isinstance(bounds, tuple) else (bounds,)
    are_counts = all(isinstance(each, Integral) and int(each) >= 0 for each in counts)
    if bounds is not None and not (are_counts and 1 <= len(counts) <= 3):
        raise ArgumentError(f"launch_bounds is {bounds!r}, but must be one to three counts.")
    if isinstance(carveout, str):
        is_valid = carveout.lower() in ("default", "maxl1", "maxshared")
    else:
        is_valid = carveout is None or (
            isinstance(carveout, Integral) and -1 <= int(carveout) <= 100
        )
    if not is_valid:
        raise ArgumentError(
            f"shared_memory_carveout is {carveout!r}, but must be a percentage, -1, "
            '"default", "MaxL1" or "MaxShared".'
        )


def jit(func_or_sig: Any = None, device: bool = False, **options: Any) -> Any:
    """Makes a function a kernel, or with `device` a function that kernels call.

    It takes a signature or a list of them, `debug` and `fastmath`. Numba's hints are ignored.
    """
    for name, part in (("link", errors.LINKING), ("extensions", errors.EXTENDING)):
        if options.pop(name, None):
            raise errors.missing(f"{name}=", part)
    if unknown := options.keys() - _HINTS - {"debug", "fastmath"}:
        raise ArgumentError(f"cuda.jit has no option {min(unknown)}. Leave it out.")
    if options.get("nopython") is False:
        raise ArgumentError("A kernel has no object mode. Leave nopython out.")
    _check_hints(options.get("launch_bounds"), options.get("shared_memory_carveout"))
    options["device"] = device
    if inspect.isfunction(func_or_sig) or hasattr(func_or_sig, "py_func"):
        return _made(func_or_sig, [], options)
    return partial(_made, signatures=types.as_signatures(func_or_sig), options=options)
