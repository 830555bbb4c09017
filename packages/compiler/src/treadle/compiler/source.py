"""The contract between a front end and the runtime that launches its kernels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

from treadle.compiler import ir
from treadle.core.errors import ArgumentError

if TYPE_CHECKING:
    import numpy as np

    from treadle.compiler.abi.relaunch import Relaunch

Layout = Literal["contiguous", "rows", "strided"]


class ArrayArg(NamedTuple):
    """An array, aligned for its type and with strides of whole elements.

    contiguous: C order. rows: the last stride is 1 and none is negative. strided: anything else.
    `fields` is the last extent of a contiguous table of short records, such as pixels or points,
    and otherwise 0. Knowing it turns the accesses to one field into vector ones.
    A `composite` element is complex or a record, and spans a whole number of `type`.
    """

    type: ir.Type
    ndim: int
    layout: Layout = "contiguous"
    fields: int = 0
    composite: np.dtype[Any] | None = None


class ScalarArg(NamedTuple):
    """A number. Python's own are weak: bool, the first of int32, int64, uint64 to fit, float64.

    A float that is `beyond_float32` widens what it meets, as the same literal does.
    """

    type: ir.Type
    weak: bool = False
    beyond_float32: bool = False


class ConstArg(NamedTuple):
    """The value of a `Const` parameter, or a None given for any parameter."""

    value: Any


class StructArg(NamedTuple):
    """A tuple, dataclass, record or complex number. Its fields are the arguments `numbers`.

    Those follow the parameters' own. A plain tuple has no `names`.
    """

    model: type
    names: tuple[str, ...] | None
    numbers: range


Arg = ArrayArg | ScalarArg | ConstArg | StructArg


class Signature(NamedTuple):
    """All that a kernel is specialised on.

    `wide` is set when an array spans, or the grid holds, 2**30 elements or more.
    """

    args: tuple[Arg, ...]
    block: tuple[int, int, int]
    wide: bool = False
    debug: bool = False  # asks for `Lowered.debug_info`, which a front end need not give
    shapes: tuple[tuple[int, ...], ...] = ()  # of the arrays among `args`; see `Lowered.extents`


class Parameter(NamedTuple):
    """A parameter as the user declared it. `default` is empty, or holds the default value."""

    name: str
    is_const: bool = False
    default: tuple[Any, ...] = ()


class Lowered(NamedTuple):
    """A kernel's IR, before `pipeline.prepare`, and all else that the runtime must know of it."""

    kernel: ir.Kernel

    changed: Callable[[], str | None] | None = None
    """Names a global, closure variable or helper that is no longer the object that was compiled
    in, or returns None. It is called at each launch, so it must be quick."""

    relaunch: Relaunch | None = None

    debug_info: Hashable | None = None
    """For a backend that runs the kernel from its source, where any launch may then fail."""

    keep: bool = False
    """Whether each buffer and param is bound, even if the body does not use it."""

    reads: tuple[ir.Buffer, ...] = ()
    writes: tuple[ir.Buffer, ...] = ()
    """Beyond those that the body shows."""

    digest: str = ""
    """All that decides the binary and is not in the IR, for the cache's key."""

    extents: tuple[tuple[int, int], ...] = ()
    """The arguments and axes whose extents in `Signature.shapes` were compiled in."""

    known_key: tuple[ir.Kernel, str] | None = None
    """A kernel and the cache's key for its text, which count only while it is `kernel`."""


@runtime_checkable
class KernelSource(Protocol):
    """A kernel in some language, which a `treadle.runtime.Kernel` launches.

    It is given a `StructArg` or a composite array only if it has a true attribute `takes_structs`.
    """

    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> tuple[Parameter, ...]: ...

    @property
    def convert(self) -> Callable[[tuple[Any, ...]], tuple[Any, ...]] | None:
        """Turns the user's arguments into those that the IR numbers, or raises ArgumentError.

        It may flatten a struct or append a module's variables. None leaves them as they are.
        """

    def lower(self, signature: Signature) -> Lowered:
        """Raises CompileError for a fault in the kernel, ArgumentError for one in `signature`."""


@runtime_checkable
class VerbatimSource(KernelSource, Protocol):
    """A kernel that a backend with a CUDA compiler can also run as it was written."""

    @property
    def prefers_verbatim(self) -> bool:
        """Whether to do that even though it can be lowered."""

    def lower_verbatim(self, signature: Signature) -> Lowered:
        """Gives an `abi.verbatim.VerbatimKernel`."""


def float_rules(strict: object, fast_math: object) -> tuple[bool, bool]:
    """A front end's two options of these names."""
    if strict and fast_math:
        raise ArgumentError("strict=True forbids what fast_math=True allows. Drop one of them.")
    return bool(strict), bool(fast_math)


class Launchable:
    """The base of `treadle.runtime.Kernel`, by which a front end knows a child launch."""

    _definition: KernelSource


def source_of(kernel: Launchable) -> KernelSource:
    return kernel._definition
