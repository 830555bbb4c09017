"""Compiled kernels: from a front end's IR, through the disk cache, to what a driver has loaded."""

from __future__ import annotations

import json
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from treadle.compiler import ir
from treadle.compiler.ir.folding import round_to
from treadle.compiler.source import KernelSource, Lowered, Signature, VerbatimSource
from treadle.core import ArgumentError, CompileError, Device, UnsupportedError
from treadle.runtime import cache
from treadle.runtime.driver import Code, CodeGenerator, Driver, Interface, Limits
from treadle.runtime.execution import tracing
from treadle.runtime.execution.memory import BufferView
from treadle.runtime.execution.scheduler import BoundLaunch
from treadle.runtime.limits import check_kernel

# Threads that need one kernel compile it once, and a fork never splits a compile.
compiling = threading.RLock()

# Where a launch finds each field of a Param in an array's layout.
LAYOUT_FIELDS = {
    "shape": "shape",
    "stride": "strides",
    "size": "size",
    "offset": "first",
    "span": "span",
}
BY_AXIS = ("shape", "stride")
ALIGNMENT = 256

_CACHE_KIND = "kernel"
_STARTED = time.time_ns()
_FEATURES = {
    "float64": "float64 values",
    "int64": "64-bit integers",
    "atomics64": "64-bit atomics",
}


class Binary:
    """What a driver has loaded. `reads` and `writes` number its buffers."""

    kind = "kernel"
    block = (1, 1, 1)
    prints = False
    fallible = False
    kernel: ir.Kernel | None = None
    params: Sequence[ir.Param] = ()

    def __init__(self, name: str, loaded: Any, reads: Sequence[int], writes: Sequence[int]) -> None:
        self.name = name
        self.loaded = loaded
        self.reads = reads
        self.writes = writes
        self.pick_reads, self.pick_writes = picker(reads), picker(writes)


def picker(numbers: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(numbers) > 1:
        return itemgetter(*numbers)
    return itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))


class Program(Binary):
    """One specialisation of a kernel, on one device."""

    kernel: ir.Kernel

    def __init__(
        self, lowered: Lowered, key: str, entry: bytes, driver: Driver, aliases: tuple[int, ...]
    ) -> None:
        header, _, binary = entry.partition(b"\n")
        facts = json.loads(header)
        self.key = key
        self.driver = driver
        self.aliases = aliases
        self.kernel = kernel = lowered.kernel
        self.block = kernel.block
        self.notes = "".join(f"\n  {note}" for note in facts["notes"])
        self.info: dict[str, Any] = facts["info"]
        self.shared_bytes: int = facts["shared_bytes"]
        self.prints = facts["prints"]
        self.fallible = facts["fallible"]
        self.buffer_arguments = list(map(_argument, facts["buffers"]))
        written = (self.buffer_arguments[n] for n in facts["writes"])
        self.own_writes = [argument for argument in written if isinstance(argument, int)]
        self.phases = lowered.relaunch.phases if lowered.relaunch else None
        self.whole = self.phases.whole if self.phases else kernel  # with its grid syncs
        lent = lowered.relaunch.lent if lowered.relaunch else ()  # a child may write to these
        self.written_arguments = list(dict.fromkeys((*self.own_writes, *lent)))
        self.params = [
            ir.Param("", ir.TYPES[name], _argument(arg), *rest)
            for name, arg, *rest in facts["params"]
        ]
        interface = Interface(
            kernel.name,
            kernel.block,
            tuple(facts["written"]),
            tuple(ir.TYPES[name] for name in facts["types"]),
            tuple(facts["aliases"]),
            self.info,
            lowered.debug_info,
        )
        loaded = driver.load(binary, interface)
        super().__init__(kernel.name, loaded, facts["reads"], facts["writes"])

    def run(
        self, grid: tuple[int, int, int], shared_bytes: int, values: Mapping[ir.Argument, Any]
    ) -> BoundLaunch:
        """A launch with these arguments, by number."""
        buffers = [values[number] for number in self.buffer_arguments]
        params = [param_value(p, values[p.arg]) for p in self.params]
        return BoundLaunch(self, grid, shared_bytes, buffers, params, arguments=values)


class Specialization:
    """A program, and the test of whether the globals that went into it have changed since."""

    def __init__(self, program: Program, lowered: Lowered) -> None:
        self.program = program
        self.changed = lowered.changed
        self.extents = lowered.extents
        self.relaunch = lowered.relaunch  # kernels with other children may share the program
        self.launchers: dict[object, Any] = {}


def convert(type: ir.Type, value: Any) -> int | float:
    """A number as a kernel's cast to `type` gives it."""
    number = value.item() if hasattr(value, "item") else value
    if type.is_float:
        return round_to(type, number)
    if isinstance(number, float):
        return int(min(max(number, type.min), type.max)) if number == number else 0
    return type.wrap(int(number))


def _argument(stored: int | str) -> ir.Argument:
    return ir.Hidden(stored) if isinstance(stored, str) else stored


def param_value(param: ir.Param, argument: Any) -> int | float:
    return convert(param.type, _field(param, argument))


def _field(param: ir.Param, value: Any) -> Any:
    if param.field == "value":
        return value
    if param.field == "item":
        return value[param.axis]
    if param.field == "alignment":
        return value._address % ALIGNMENT
    found = getattr(value._layout, LAYOUT_FIELDS[param.field])
    return found[param.axis] if param.field in BY_AXIS else found


def aliases_of(values: Sequence[Any], driver: Driver) -> tuple[int, ...]:
    """For each argument, the first that lies in the same memory object, if the driver cares."""
    if not driver.generator.specializes_on_aliases:
        return ()
    pages = [v._allocation.page if isinstance(v, BufferView) else object() for v in values]
    return tuple(map(pages.index, pages))


def lower(
    source: KernelSource, signature: Signature, generator: CodeGenerator, as_written: bool
) -> Lowered:
    """What cannot be lowered runs as written too, if it can."""
    signature = signature._replace(debug=generator.debugs)
    if not (generator.compiles_verbatim and isinstance(source, VerbatimSource)):
        return source.lower(signature)
    if not as_written:
        with suppress(CompileError):
            return source.lower(signature)
    return source.lower_verbatim(signature)


def prefers_verbatim(source: KernelSource, generator: CodeGenerator) -> bool:
    return generator.compiles_verbatim and getattr(source, "prefers_verbatim", False)


def program_key(lowered: Lowered, driver: Driver, aliases: tuple[int, ...]) -> str:
    generator = driver.generator
    unseen = [[buffer.arg for buffer in each] for each in (lowered.reads, lowered.writes)]
    kernel, key = lowered.known_key or (None, "")
    return cache.make_key(
        key if kernel is lowered.kernel else cache.make_key(ir.dump(lowered.kernel)),
        lowered.digest,
        repr((unseen, lowered.keep, aliases, driver.capabilities, driver.limits)),
        generator.key,
        cache.source_stamp("treadle.compiler", __name__),
        stamp_of(type(generator)),
    )


def stamp_of(owner: type) -> str:
    """A key part that changes with the source of the package that defines a class."""
    module = owner.__module__
    package = ".".join(module.split(".")[: 2 if module.startswith("treadle.") else 1])
    try:
        return module + cache.source_stamp(package)
    except (ArgumentError, ImportError, ValueError):  # a script or a notebook, which may change
        return module + str(_STARTED)


def load_program(
    lowered: Lowered,
    key: str,
    driver: Driver,
    device: Device,
    aliases: tuple[int, ...],
    limits: Limits | None = None,
) -> Program:
    """From the disk cache, or else compiled. `limits` stand in for the driver's own."""
    entry = cache.load(_CACHE_KIND, key)
    if entry is not None:
        try:
            with tracing.host_span("load", lowered.kernel.name):
                program = Program(lowered, key, entry, driver, aliases)
        except Exception as error:
            _log("cannot load %s from the cache: %r", lowered.kernel.name, error)
        else:
            _log("loaded %s for %s from the cache%s", lowered.kernel.name, device, program.notes)
            return program
    start = time.perf_counter()
    with tracing.host_span("compile", lowered.kernel.name):
        entry = _compile(lowered, driver, device, aliases, limits or driver.limits)
        program = Program(lowered, key, entry, driver, aliases)
    cache.store(_CACHE_KIND, key, entry)
    _log(
        "compiled %s for %s in %.0f ms%s",
        lowered.kernel.name,
        device,
        1e3 * (time.perf_counter() - start),
        program.notes,
    )
    return program


def prepared(lowered: Lowered, keep_fragments: bool = False) -> ir.Kernel:
    from treadle.compiler.passes.pipeline import prepare

    return prepare(lowered.kernel, keep_fragments, lowered.keep)


def generate(
    lowered: Lowered, kernel: ir.Kernel, generator: CodeGenerator, aliases: tuple[int, ...]
) -> tuple[ir.Kernel, tuple[int, ...], Code]:
    """The prepared `kernel` as the generator saw it, its buffers' aliases, and its code."""
    from treadle.compiler.abi import status

    kernel = kernel if generator.reports_natively else status.attach(kernel)
    groups = [aliases[b.arg] if aliases and isinstance(b.arg, int) else b for b in kernel.buffers]
    shared = tuple(map(groups.index, groups))
    if lowered.debug_info is not None:
        return kernel, shared, generator.generate_script(kernel, shared, lowered.debug_info)
    return kernel, shared, generator.generate(kernel, shared)


def _compile(
    lowered: Lowered, driver: Driver, device: Device, aliases: tuple[int, ...], limits: Limits
) -> bytes:
    kernel = prepared(lowered, driver.generator.takes_fragments)
    statements = list(ir.walk(kernel.body))
    for feature in _features(kernel, statements):
        if not getattr(driver.capabilities, feature):
            raise UnsupportedError(
                f"{kernel.name} uses {_FEATURES[feature]}, which {device} lacks. "
                "Use 32-bit types, or another device."
            )
    shared_bytes = sum(b.nbytes for b in ir.buffers(kernel.body) if b.space == "shared")
    check_kernel(kernel, shared_bytes, limits, device)
    attached, shared, code = generate(lowered, kernel, driver.generator, aliases)
    shared_bytes = shared_bytes if code.shared_bytes is None else code.shared_bytes
    check_kernel(kernel, shared_bytes, limits, device)
    read = ir.read_buffers(kernel.body).union(lowered.reads)
    written = ir.written_buffers(kernel.body).union(lowered.writes)
    spans = tuple(ir.Param("span", ir.I64, argument, "span") for argument in code.spans)
    facts = {
        "info": dict(code.info),
        "notes": code.notes,
        "shared_bytes": shared_bytes,
        "prints": any(isinstance(stmt, ir.Print) for stmt in statements),
        "fallible": lowered.debug_info is not None or ir.holds(kernel.body, ir.Check),
        "buffers": [buffer.arg for buffer in kernel.buffers],
        "reads": [n for n, buffer in enumerate(kernel.buffers) if buffer in read],
        "writes": [n for n, buffer in enumerate(kernel.buffers) if buffer in written],
        "params": [(p.type.name, p.arg, p.field, p.axis) for p in kernel.params + spans],
        "written": [
            buffer in written or isinstance(buffer.arg, ir.Hidden) for buffer in attached.buffers
        ],
        "types": [param.type.name for param in attached.params + spans],
        "aliases": shared,
    }
    return json.dumps(facts).encode() + b"\n" + driver.compile(code)


def _features(kernel: ir.Kernel, statements: list[ir.Stmt]) -> list[str]:
    targets = [var for stmt in statements if (var := ir.target(stmt))]
    types = {value.type for value in (*ir.expressions(kernel.body), *targets)}
    atomics = [stmt.value.type.bits for stmt in statements if isinstance(stmt, ir.Atomic)]
    uses = {
        "float64": ir.F64 in types,
        "int64": ir.I64 in types or ir.U64 in types,
        "atomics64": 64 in atomics,
    }
    return [feature for feature, is_used in uses.items() if is_used]


def _log(message: str, *arguments: object) -> None:
    if logging := sys.modules.get("logging"):  # otherwise nobody is listening
        logging.getLogger("treadle.compile").info(message, *arguments)
