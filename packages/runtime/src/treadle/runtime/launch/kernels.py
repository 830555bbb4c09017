"""Kernels, and the way from `kernel[grid, block](*args)` to a stream."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import MethodType
from typing import Any, cast, overload
from weakref import WeakValueDictionary

from treadle import core
from treadle.compiler.decorated import Decorated
from treadle.compiler.ir import WIDE, Argument
from treadle.compiler.limits import room_to_recurse
from treadle.compiler.source import KernelSource, Launchable, Signature
from treadle.core import ArgumentError, CompileError, Device, Dim3, DomainError, LaunchError
from treadle.runtime import limits
from treadle.runtime.arrays import transfers
from treadle.runtime.arrays.array import Array
from treadle.runtime.execution import context, programs
from treadle.runtime.execution.events import Event, check_event
from treadle.runtime.execution.packets import SHAPE
from treadle.runtime.execution.programs import Program, Specialization, prefers_verbatim
from treadle.runtime.execution.progress import announced
from treadle.runtime.execution.runtime import current_stream, defaults
from treadle.runtime.execution.streams import Stream
from treadle.runtime.formats import torch_interop
from treadle.runtime.formats.torch_interop import graph_break, hide_from_compiler
from treadle.runtime.hookspecs import backend_named
from treadle.runtime.launch import borrowing, printing
from treadle.runtime.launch.arguments import Arguments, StagedArguments, bind
from treadle.runtime.launch.launcher import Launcher, launcher_for
from treadle.runtime.launch.methods import as_method
from treadle.runtime.launch.pending import PendingLaunch

_KEPT_CONFIGURATIONS = 512
_KEPT_LAUNCHERS = 24
_RECOMPILES_TO_WARN = 3


class Kernel(Launchable, Decorated):
    """A function that a grid of threads runs: `kernel[grid, block](*args)`.

    `@td.kernel` and `CudaModule.kernel` make one.
    """

    backward: Kernel | None = None
    """What a `Tape` launches in the place of a derived kernel."""

    def __init__(self, definition: KernelSource) -> None:
        if not isinstance(definition, KernelSource):
            raise ArgumentError(f"{definition!r} is no KernelSource. Decorate it with @td.kernel.")
        self._definition = definition
        self._configurations: dict[Any, Configuration] = {}
        self._launchers: dict[tuple[Dim3, bool], list[Launcher]] = {}
        self._specializations: dict[Hashable, Specialization] = {}
        self._extents: dict[Hashable, set[tuple[int, int]]] = {}  # compiled in, for each kind
        self._programs: WeakValueDictionary[Hashable, Program] = WeakValueDictionary()
        self._recompiles: Counter[Hashable] = Counter()

    @property
    def name(self) -> str:
        return self._definition.name

    def __get__(self, owner: object, model: type | None = None) -> Any:
        return as_method(self, self._definition.parameters, owner)

    @graph_break
    def __getitem__(self, key: Any) -> Configuration:
        """Takes `grid, block`, and then optionally `stream` and `shared_bytes`."""
        try:
            configuration = self._configurations.get(key) or key[2]._configurations[self, key]
            # 4.0 and True are no extents, though they equal some that are.
            grid, block = key[0], key[1]
            if (
                (type(grid) is int or grid is configuration.given[0])
                and (type(block) is int or block is configuration.given[1])
                and len(key) < 4
            ) or _is_plain(key):
                return configuration
        except (AttributeError, LookupError, TypeError):
            pass
        if type(key) is not tuple or not 2 <= len(key) <= 4:
            raise LaunchError(
                f"{self.name}[{key!r}] is no launch. Write {self.name}[grid, block](...), or "
                f"{self.name}[grid, block, stream, shared_bytes](...)."
            )
        if context.skipping_launches.get():  # the grid may be symbolic
            return cast(Configuration, _skipped)
        configuration = Configuration(self, *key)
        # A stream keeps those that name it, so that a kernel keeps no runtime alive.
        stream = configuration.stream
        kept = self._configurations if stream is None else stream._configurations
        if len(kept) >= _KEPT_CONFIGURATIONS:
            kept.clear()
        with suppress(TypeError):  # a list is a shape too
            kept[key if stream is None else (self, key)] = configuration
        return configuration

    def __call__(self, /, *args: Any, **named: Any) -> Event:
        raise LaunchError(f"A launch needs a grid and a block: {self.name}[grid, block](...).")

    @graph_break
    def launch(
        self,
        *args: Any,
        grid: Any,
        block: Any,
        stream: Stream | None = None,
        shared_bytes: int = 0,
        after: Iterable[Event] | Event = (),
        **named: Any,
    ) -> Event:
        """Launches once the events in `after` are done."""
        configuration = self[grid, block, stream, shared_bytes]
        events = tuple(after) if isinstance(after, Iterable) else (after,)
        if not events or context.skipping_launches.get():
            return configuration(*args, **named)
        return self._launch(configuration, configuration._converted(args, named), events)

    def source(self, *args: Any, target: Any = None, block: Any = 256, **named: Any) -> str:
        """The code that a backend generates for these arguments. It needs no such device.

        `target` is a backend, as in "cuda", or that and an architecture, as in "cuda:sm_90".
        """
        target = core.device() if target is None else target
        if not isinstance(target, Device | str):
            raise ArgumentError(f"target is {target!r}, but must be a name such as 'cuda'.")
        name = target.backend if isinstance(target, Device) else target.lower()
        backend, _, architecture = name.partition(":")
        generator = backend_named(backend).generator(architecture or None)
        arguments = Arguments(self._definition, self._converted(args, named))
        arguments.assume_staged()
        shape = self[1, block]
        with self._compiling(name):
            signature, source = arguments.signature(shape.block, shape.wide), self._definition
            as_written = prefers_verbatim(source, generator)
            lowered = programs.lower(source, signature, generator, as_written)
            kernel = programs.prepared(lowered, generator.takes_fragments)
            return programs.generate(lowered, kernel, generator, ())[2].text

    def _compile(
        self, *args: Any, block: Any, grid: Any = 1, device: Any = None, **named: Any
    ) -> Program:
        """Compiles the kernel as a launch would, and runs nothing."""
        stream = None if device is None else current_stream(device)
        arguments = Arguments(self._definition, self._converted(args, named))
        return self._prepare(self[grid, block], arguments, arguments.stream(stream)).program

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        if "__wrapped__" in vars(self):
            return super().__reduce__()
        return _remade, (self._definition, self.backward)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._definition, self.__wrapped__, self.backward

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        definition, fn, self.backward = state
        Kernel.__init__(self, definition)
        functools.update_wrapper(self, fn, updated=())

    def _reload(self, new: Kernel) -> None:
        self.__setstate__(new.__getstate__())

    def _converted(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        source = self._definition
        if named or len(args) != len(source.parameters):
            args = bind(source, args, named)
        return source.convert(args) if source.convert else args

    def _launch(
        self, configuration: Configuration, args: tuple[Any, ...], after: tuple[Event, ...] = ()
    ) -> Event:
        """The way that handles everything. It leaves a launcher for the next launch of its kind."""
        try:
            if isinstance(args, StagedArguments):
                submit = functools.partial(self._check_and_submit, configuration, after)
                return args.launch(
                    configuration.stream,
                    lambda real: submit(Arguments(self._definition, real), repeats=False),
                )
            if context.current_tape():
                pending = functools.partial(self._pending, configuration, args, after)
                event: Event = context.tell_tape("launch", pending)
                return event
            return self._check_and_submit(configuration, after, Arguments(self._definition, args))
        except Exception:
            _drain_after_refusal((*args, configuration.stream))
            raise

    def _pending(
        self, configuration: Configuration, args: tuple[Any, ...], after: tuple[Event, ...]
    ) -> PendingLaunch:
        arguments = Arguments(self._definition, args)
        found = self._prepare(configuration, arguments, arguments.stream(configuration.stream))
        submit = functools.partial(self._check_and_submit, configuration, after)
        launch = functools.partial(self._launch, configuration, after=after)
        return PendingLaunch(arguments, found, configuration, submit, launch, self.backward)

    def _check_and_submit(
        self,
        configuration: Configuration,
        after: tuple[Event, ...],
        arguments: Arguments,
        repeats: bool = True,
    ) -> Event:
        stream = arguments.stream(configuration.stream)
        for event in after:
            check_event(event, stream.runtime, f"launch of {self.name}")
        specialization = self._prepare(configuration, arguments, stream)
        program = specialization.program
        arguments.check_writable(program.own_writes)
        for event in after:
            stream.wait(event)
        if specialization.relaunch:
            from treadle.runtime.launch import relaunch

            return relaunch.launch(specialization, configuration, arguments, stream)
        if not configuration.grid.size:
            return transfers.nothing(stream)
        values: dict[Argument, Any] = dict(enumerate(arguments.values))
        run = program.run(configuration.grid, configuration.shared_bytes, values)
        if arguments.borrowed:
            for number in program.written_arguments:
                torch_interop.note_write(arguments.given[number])
        tool = context.active_tool()
        event = tool(run, stream) if tool else printing.submit(stream, run)
        if arguments.borrowed and context.recording.get() is None:
            foreign_stream = None if tool else arguments.foreign_stream(stream)
            if foreign_stream is None:
                event.wait()
                arguments.copy_back(program.written_arguments)
            else:
                poisoned = any(
                    arguments.values[n]._allocation.poison_word for n in arguments.borrowed
                )
                may_fail = program.fallible or poisoned or event._failures
                borrowing.hand_back(event, foreign_stream, may_fail)
        if not repeats:
            return event
        if context.tools_in_use and prefers_verbatim(self._definition, program.driver.generator):
            return event  # later launches run as written
        launcher = launcher_for(
            specialization, arguments.count, arguments, stream.runtime, Configuration._search
        )
        if launcher is not None:
            configuration.remember(launcher)
        return event

    def _prepare(
        self, configuration: Configuration, arguments: Arguments, stream: Stream
    ) -> Specialization:
        driver, device = stream.runtime.driver, stream.device
        limits.check_launch(configuration.grid, configuration.block, driver.limits, device)
        arguments.stage(stream)
        aliases = programs.aliases_of(arguments.values, driver)
        # A tape derives from the translation.
        as_written = (
            prefers_verbatim(self._definition, driver.generator) and not context.tools_in_use
        )
        kind = (
            driver,
            configuration.block,
            configuration.wide,
            aliases,
            as_written,
            *arguments.keys,
        )
        found = self._specializations.get(self._key(kind, arguments))
        if found is None or (found.changed and found.changed()):
            with self._compiling(device):
                specialize = functools.partial(
                    self._specialize, kind, arguments, configuration, stream, aliases
                )
                try:
                    found = specialize(as_written)
                except CompileError:
                    if not as_written:
                        raise
                    found = specialize(False)  # such as for host code in the same file
        program = found.program
        shared_bytes = program.shared_bytes + configuration.shared_bytes
        limits.check_shared(self.name, shared_bytes, driver.limits, device)
        if driver.limits.argument_bytes is not None:
            for number in (n for n in program.buffer_arguments if isinstance(n, int)):
                span = arguments.values[number]._layout.span
                limits.check_span(arguments.label(number), span, driver.limits, device)
        return found

    def _key(self, kind: Hashable, arguments: Arguments) -> Hashable:
        """Adds the extents that kernels for this kind of arguments have been specialised on."""
        axes = self._extents.get(kind) if self._extents else None
        if not axes:
            return kind
        return kind, frozenset((n, axis, arguments.values[n].shape[axis]) for n, axis in axes)

    @contextmanager
    def _compiling(self, target: object) -> Iterator[None]:
        notice = announced(f"compiling {self.name} for {target} ...")
        with programs.compiling, room_to_recurse(), notice:
            yield

    def _specialize(
        self,
        kind: Hashable,
        arguments: Arguments,
        configuration: Configuration,
        stream: Stream,
        aliases: tuple[int, ...],
        as_written: bool,
    ) -> Specialization:
        old = self._specializations.get(self._key(kind, arguments))
        culprit = old.changed() if old and old.changed else None
        if old and not culprit:
            return old  # another thread has just made it
        driver = stream.runtime.driver
        signature = arguments.signature(configuration.block, configuration.wide)
        lowered = programs.lower(self._definition, signature, driver.generator, as_written)
        if lowered.extents:
            self._extents[kind] = {*self._extents.get(kind, ()), *lowered.extents}
        key = self._key(kind, arguments)
        digest = programs.program_key(lowered, driver, aliases)
        # Messages name lines, which the digest leaves out.
        identity = (driver, digest, lowered.debug_info or lowered.kernel.messages)
        program = self._programs.get(identity)
        if program is None:
            program = programs.load_program(lowered, digest, driver, stream.device, aliases)
            self._programs[identity] = program
        found = self._specializations[key] = Specialization(program, lowered)
        if old and old.program is not program:
            self._recompiles[key, culprit] += 1
            if self._recompiles[key, culprit] == _RECOMPILES_TO_WARN:
                warnings.warn(
                    f"{self.name} was compiled again {_RECOMPILES_TO_WARN} times because {culprit} "
                    "keeps changing. Pass it as an argument instead.",
                    RuntimeWarning,
                    stacklevel=_depth_of_caller(),
                )
        return found


class Configuration:
    """A kernel with a grid and a block. Each call of it launches."""

    __slots__ = (
        *("_is_direct", "_kernel", "_launchers", "__call__"),
        *("block", "extents", "given", "grid", "packed", "shared_bytes", "stream", "wide"),
    )

    def __init__(
        self, kernel: Kernel, grid: Any, block: Any, stream: Any = None, shared_bytes: Any = 0
    ) -> None:
        hide_from_compiler()
        self.given = grid, block
        self.grid, self.block = Dim3.of(grid, "grid"), Dim3.of(block, "block")
        if not isinstance(shared_bytes, bool) and hasattr(shared_bytes, "__index__"):
            shared_bytes = operator.index(shared_bytes)
        limits.check_shape(self.grid, self.block, shared_bytes)
        if stream is not None and not issubclass(type(stream), Stream):
            remedy = "The order is kernel[grid, block, stream, shared_bytes]; stream may be None."
            if isinstance(stream, int):
                raise LaunchError(f"The stream is {stream}, but must be a td.Stream. {remedy}")
            actual = f"a {type(stream).__qualname__}"
            raise DomainError(f"launch of {kernel.name}", "a td.Stream", actual, remedy)
        self.stream: Stream | None = stream
        self.shared_bytes: int = shared_bytes
        self.wide = self.grid.size * self.block.size >= WIDE
        self.extents = tuple(self.grid)  # a plain tuple unpacks faster
        self.packed = SHAPE.pack(*self.grid, shared_bytes, 0)
        self._kernel = kernel
        self._is_direct = kernel._definition.convert is None
        # As a slot, it can be the last launcher itself, which saves each launch a Python frame.
        self.__call__: Callable[..., Event] = self._call
        shared = kernel._launchers.setdefault((self.block, self.wide), [])
        self._launchers = shared if self.grid.size else []

    def remember(self, launcher: Launcher) -> None:
        self._prefer(launcher)
        if launcher not in self._launchers:
            self._launchers[:] = launcher, *self._launchers[: _KEPT_LAUNCHERS - 1]

    @graph_break
    def _converted(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            return self._kernel._converted(args, named)
        except Exception:
            _drain_after_refusal((*args, *named.values(), self.stream))
            raise

    def _prefer(self, launcher: Launcher) -> None:
        if self._is_direct:
            self.__call__ = MethodType(launcher.launch, self)

    @graph_break
    def _call(self, /, *args: Any, **named: Any) -> Event:
        return self._search(args, named)

    @graph_break
    def _search(self, args: tuple[Any, ...], named: dict[str, Any]) -> Event:
        hide_from_compiler()
        if context.tools_in_use and context.skipping_launches.get():
            return cast(Event, None)
        return self._launch_converted(self._converted(args, named))

    @graph_break
    def _launch_converted(self, args: tuple[Any, ...]) -> Event:
        for launcher in self._launchers:
            if event := launcher.attempt(self, *args):
                self._prefer(launcher)
                return event
        return self._kernel._launch(self, args)


@overload
def kernel(fn: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *,
    checked: bool = True,
    strict: bool = False,
    fast_math: bool = False,
    numbers: str = "gpu",
    backward: Kernel | None = None,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    checked: bool = True,
    strict: bool = False,
    fast_math: bool = False,
    numbers: str = "gpu",
    backward: Kernel | None = None,
) -> Any:
    """Makes a Python function a kernel.

    `checked=False` drops the bounds checks. `strict=True` keeps a driver that reassociates floats
    from doing so. `fast_math=True` allows reassociation, and approximate division and functions.
    `numbers="python"` makes indices, literals and Python's own numbers int64 and float64.
    `backward` is a kernel that gives a `Tape` the gradients, which it would otherwise derive.
    """
    if not isinstance(backward, Kernel | None):
        raise ArgumentError(
            f"backward is {backward!r}, but must be a kernel. Add @td.kernel to it."
        )
    if fn is None:
        return functools.partial(
            kernel,
            checked=checked,
            strict=strict,
            fast_math=fast_math,
            numbers=numbers,
            backward=backward,
        )
    from treadle.compiler.frontend import PythonSource

    result = Kernel(PythonSource(fn, checked, strict, fast_math, numbers))
    functools.update_wrapper(result, fn, updated=())
    result.backward = backward
    return result


def require_kernel(value: object, user: str) -> None:
    if not isinstance(value, Kernel):
        remedy = "Decorate it with @td.kernel."
        if isinstance(value, Decorated):
            remedy = "Launch it by itself, or write it again with @td.kernel."
        raise ArgumentError(
            f"{user} takes a td.Kernel, but {value!r} is no kernel of @td.kernel or CudaModule. "
            + remedy
        )


def _remade(definition: KernelSource, backward: Kernel | None) -> Kernel:
    kernel = Kernel(definition)
    kernel.backward = backward
    return kernel


def _skipped(*args: Any, **named: Any) -> Any:
    return None


def _drain_after_refusal(values: Sequence[Any]) -> None:
    """Retires the work of the runtimes that a refused launch on these values concerned."""
    owners = [
        v for v in (*values, context.stream.get()) if v is not None and type(v) in (Array, Stream)
    ]
    for runtime in {owner.runtime for owner in owners} or list(defaults.values()):
        runtime._drain_after_error()


def _depth_of_caller() -> int:
    depth = 1
    while sys._getframe(depth).f_globals.get("__name__", "").startswith("treadle.runtime."):
        depth += 1
    return depth


def _is_plain(key: tuple[Any, ...]) -> bool:
    for part in (key[0], key[1], *key[3:]):
        for extent in part if type(part) is tuple else (part,):
            if type(extent) is not int:
                return False
    return True


def signature_of(kernel: Kernel, *args: Any) -> tuple[Signature, Hashable]:
    """How a launch of one thread would describe these arguments, and a key for that."""
    arguments = Arguments(kernel._definition, args)
    arguments.assume_staged()
    return arguments.signature(Dim3(1, 1, 1), False), tuple(arguments.keys)
