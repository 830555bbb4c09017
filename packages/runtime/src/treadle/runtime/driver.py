"""What a backend implements: a code generator, a driver and the driver's queues.

The plugin's `treadle_backend` hook returns a `Backend`. Only abstract methods are required; the
runtime has a portable fallback for each of the others. The runtime also checks every argument and
limit, orders work across queues, pools memory, caches binaries and tracks failures, so a driver
does none of that. Sizes are never 0, and neither is any extent of a grid.

The runtime makes one call at a time on the queues of a `Runtime`. `Marker` methods, `Queue.read`,
`compile` and `load` may run beside those calls, in any thread, and so may other runtimes' calls.

A method that is marked "Not stable" cannot be written without Treadle's internals, and may change
with them. Each has a default, so no backend needs one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from treadle.compiler import ir
from treadle.core import Device
from treadle.core.errors import LocalMemoryError
from treadle.core.tuples import released_with

__all__ = [
    "Backend",
    "Capabilities",
    "Code",
    "CodeGenerator",
    "Driver",
    "Interface",
    "Launch",
    "Limits",
    "LocalMemoryError",
    "Marker",
    "Queue",
    "Region",
]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a device can do beyond the base language. The runtime refuses kernels that need more."""

    float64: bool = False
    int64: bool = False
    atomics64: bool = False  # atomic operations on 64-bit types
    native_float16: bool = False  # a hint: every device stores and converts float16
    native_warps: bool = False  # a hint: warp operations need no shared memory
    grid_sync: bool = False  # these two need only that a driver runs generated code
    child_launches: bool = False
    native_matrices: tuple[str, ...] = ()  # a hint: the dtypes that its matrix hardware multiplies
    register_bytes: int = 0  # a hint: if threads are vector lanes, the bytes in all such registers
    host_memory: bool = False  # `Driver.address` gives addresses that the host can use


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What the runtime refuses before a driver sees it. None is no limit beyond Treadle's own."""

    threads_per_block: int | None = None
    block: tuple[int, int, int] | None = None
    grid: tuple[int, int, int] | None = None
    shared_bytes: int | None = None  # of one block, static and dynamic together
    allocation_bytes: int | None = None
    argument_bytes: int | None = None  # the span of one array argument
    array_arguments: int | None = None  # not counting the status and output buffers


class Region(NamedTuple):
    """Bytes of what `Driver.allocate` returned. `offset` is aligned only for the element type."""

    memory: Any
    offset: int
    size: int


@released_with(3)
class Code(NamedTuple):
    """Generated source, and whatever the driver must know to run it, in values that JSON holds.

    The runtime caches both. `shared_bytes` is the static shared memory, if passes added some.
    For each array argument in `spans`, a launch appends an int64 param: the bytes that it spans.
    `notes` are lines for the log `treadle.compile`, such as why the code is as it is.
    """

    text: str
    info: Mapping[str, Any] = MappingProxyType({})
    shared_bytes: int | None = None
    spans: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()


class Interface(NamedTuple):
    """How to call a compiled kernel. On a cache hit this is all that there is of it.

    `written` has a flag for each buffer, and `params` a type for each param, in the kernel's order.
    """

    name: str
    block: tuple[int, int, int]
    written: tuple[bool, ...]
    params: tuple[ir.Type, ...]
    aliases: tuple[int, ...]
    info: Mapping[str, Any]
    script: Any = None  # see `CodeGenerator.debugs`; it is never cached


class Launch(NamedTuple):
    """One run of what `Driver.load` returned, in the order of its `Interface`.

    Each region starts at its array's lowest address, and regions may overlap. Each param is a
    Python number that its type holds. `shared_bytes` is the dynamic shared memory.
    """

    program: Any
    grid: tuple[int, int, int]
    shared_bytes: int
    buffers: Sequence[Region]
    params: Sequence[int | float]


class ExternalCall(NamedTuple):
    """What `extend.submit_external` was given. `reads` and `writes` number buffers."""

    name: str
    function: Callable[[Any, list[int]], object]
    reads: Sequence[int]
    writes: Sequence[int]
    capturable: bool


class CodeGenerator(ABC):
    """Turns IR into source text. It needs no device.

    Import passes and printers inside `generate`, so that a cache hit does not pay for them.
    """

    key: str = ""
    """Names all that decides the binary but the kernel: target, features, compiler version. The
    runtime adds a stamp of the source files of the compiler and of the generator's package."""

    specializes_on_aliases: bool = False
    """Whether to generate a variant for each way in which buffers share memory objects."""

    compiles_verbatim: bool = False
    """Whether it takes a `VerbatimKernel`: CUDA C++ that could not be lowered."""

    takes_fragments: bool = False
    """Whether matrix fragments reach it. Otherwise they are ordinary arithmetic by then."""

    debugs: bool = False
    """Whether it runs a Python kernel from its source, and so asks for `Interface.script`."""

    reports_natively: bool = False
    """Whether the driver's own `Scheduler` deals with faults, so that no status is attached."""

    @abstractmethod
    def generate(self, kernel: ir.Kernel, aliases: tuple[int, ...]) -> Code:
        """The source for a kernel that `prepare` and `abi.status.attach` have seen.

        `aliases[n]` is the first buffer in the same memory object as buffer `n`: always `n`,
        unless `specializes_on_aliases`. Raises UnsupportedError for what the target lacks, and
        its subclass LocalMemoryError if the local arrays are too large.
        """

    def generate_script(self, kernel: ir.Kernel, aliases: tuple[int, ...], script: Any) -> Code:
        """Not stable. Stands in for `generate` where the kernel has an `Interface.script`."""
        return self.generate(kernel, aliases)


class Marker(ABC):
    """A point in a queue."""

    @abstractmethod
    def done(self) -> bool:
        """Whether all the work before it has finished. Must come true without further calls."""

    @abstractmethod
    def wait(self) -> None:
        """Blocks until `done`. It may be called again, and by several threads at once."""

    def seconds_since(self, earlier: Marker) -> float:
        """The device's time between two timed markers, both done. See `Driver.has_clock`."""
        raise NotImplementedError


class Alarm(ABC):
    """A word of host memory that a kernel sets when it faults, so that no copy need ask."""

    address: int
    """As the device sees it. Generated code finds it at `abi.status.ALARM`."""

    @abstractmethod
    def has_rung(self) -> bool:
        """True if a kernel before a marker that is done has faulted."""

    @abstractmethod
    def reset(self) -> None: ...


class Queue(ABC):
    """Runs work in the order given. Several queues may be one and the same underneath.

    A queue may hold work back until `mark`, `read` or `flush`. A method that raises must have
    queued nothing; the error reaches the caller, and the queue stays in use.
    """

    native_handle: int | None = None
    """The stream's number under DLPack's rules, where foreign libraries share the device."""

    @abstractmethod
    def launch(self, launch: Launch) -> None:
        """Queues a kernel."""

    @abstractmethod
    def write(self, target: Region, data: memoryview) -> None:
        """Queues a copy from the host, at any alignment. `data` may change once this returns."""

    @abstractmethod
    def read(self, source: Region, into: memoryview) -> None:
        """Copies to the host, at any alignment, after the queued work, and waits for that."""

    @abstractmethod
    def mark(self, timed: bool) -> Marker:
        """A marker after all the queued work. Only a `timed` one is asked for its time."""

    def wait_for(self, marker: Marker) -> None:
        """Holds later work back until a marker of another queue of this device is done."""
        marker.wait()

    def follow_foreign(self, native_stream: int | None) -> None:  # noqa: B027
        """Holds later work back until another library's stream, or with None all, has caught up."""

    def lead_foreign(self, native_stream: int) -> None:
        """Holds that stream's later work back until this queue's work so far is done."""
        self.mark(False).wait()

    def flush(self) -> None:  # noqa: B027
        """Starts work that was held back."""

    def copy(self, target: Region, source: Region) -> bool:
        """Queues a copy between disjoint regions, or returns False to have a kernel do it."""
        return False

    def copy_from_peer(self, target: Region, peer: Driver, source: Region) -> bool:
        """Queues a copy of finished data on another device, or returns False to go by the host."""
        return False

    def close(self) -> None:  # noqa: B027
        """Releases the queue, which is idle."""


class Driver(ABC):
    """One device. It is opened once in a process, and every `Runtime` on the device shares it."""

    generator: CodeGenerator
    capabilities: Capabilities = Capabilities()
    limits: Limits = Limits()

    alignment: int = 256
    """Allocations start at multiples of this within a page, and their sizes are rounded to it."""

    exclusive_pages: bool = False
    """Whether each allocation needs a memory object of its own, not a slice of a page."""

    has_clock: bool = False
    """Whether markers have `seconds_since`. Otherwise the host's clock times them."""

    survives_fork: bool = False

    dlpack_device: tuple[int, int] | None = None
    """DLPack's (type, id), if arrays can be shared. That needs `address` and `adopt`."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A memory object with any contents. Raises MemoryError if there is no room."""

    @abstractmethod
    def free(self, memory: Any) -> None:
        """Releases a memory object, which no unfinished work uses."""

    def compile(self, code: Code) -> bytes:
        """What the disk cache keeps of `code`. Raises CompileError with the compiler's log."""
        return code.text.encode()

    @abstractmethod
    def load(self, binary: bytes, interface: Interface) -> Any:
        """A program for `Launch`. If a cached binary makes this raise, it is compiled afresh."""

    def create_queue(self) -> Queue:
        """A new queue. Required, unless the driver has its own scheduler."""
        raise NotImplementedError(f"{type(self).__name__} must implement create_queue")

    def create_scheduler(self) -> Any:
        """A `Scheduler` for one `Runtime`, to replace queues and status words, or None."""
        return None

    def create_alarm(self) -> Alarm | None:
        """Not stable. A new alarm, if the generator's code rings one."""
        return None

    def made_current(self) -> AbstractContextManager[None]:
        """Within it, other libraries take this for the thread's current device."""
        return nullcontext()

    def runs_all_phases(self, program: Any, grid: tuple[int, int, int], shared_bytes: int) -> bool:
        """Not stable. Whether one such launch can pass every grid sync: see `abi.relaunch`."""
        return False

    def direct_launch(self, program: Any) -> Callable[..., bool] | None:
        """Not stable. A quicker `Queue.launch` of this program, where memory objects are addresses.

        It takes the queue's `native_handle`, the grid's three extents, the shared bytes, each
        array's address and size, the status buffer's address, the kernel's own params as one
        sequence, and then each param of `abi.status`. A param may be any number in its type's
        range. It starts the launch at once and gives True, or False to leave it to the queue.
        """
        return None

    def load_external(self, call: ExternalCall) -> Any:
        """Not stable. A program for `Launch` that makes the call, or None if there is no way to.

        Such a launch has the status buffer and params of a kernel, and must pass failures on.
        """
        return None

    def build_graph(self, launches: Sequence[Launch]) -> Callable[[Queue], None] | None:
        """A function that queues these launches in order, faster than one by one, or None."""
        return None

    def address(self, memory: Any) -> int:
        """Where a memory object starts, on a device that has addresses."""
        return 0

    def adopt(self, address: int, nbytes: int) -> Any:
        """A memory object for another library's memory on this device. It is never freed."""
        raise NotImplementedError

    def claim(self, address: int, stream: int | None) -> bool:
        """Whether another library's address is on this device. If so, waits for its `stream`."""
        return False


class Backend(ABC):
    """What the `treadle_backend` hook returns. Making one must not touch the hardware."""

    @abstractmethod
    def generator(self, architecture: str | None) -> CodeGenerator:
        """For `kernel.source(target="name")` or `"name:architecture"`, with no device at hand."""

    @abstractmethod
    def open(self, device: Device) -> Driver:
        """The driver for one of the devices that the plugin listed."""
