"""What one language of the C family spells differently from the others."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.compiler import ir

if TYPE_CHECKING:  # a cache hit needs no passes
    from treadle.compiler.passes.common.fragments import Arithmetic
    from treadle.compiler.passes.portability import Target

_NOTHING: Mapping[Any, Any] = MappingProxyType({})

# C leaves these undefined for some operands, so the printer never prints them bare.
_UNDEFINED = ("saturate", "safe_div", "shift", "integer_abs")
_OF_FLOATS = ("copysign", "isnan")
_OPTIONAL = ("mulhi", "bit_reverse", "popcount", "clz", "ctz", *_OF_FLOATS)


class Variable(NamedTuple):
    """A name that the kernel's body uses, and its type as C text."""

    name: str
    type: str


class Entry(NamedTuple):
    """What the function must bring into scope. Buffers and params are in the launch's order."""

    name: str
    block: tuple[int, int, int]
    buffers: tuple[Variable, ...]  # pointers
    params: tuple[Variable, ...]
    dynamic_shared: Variable | None  # a pointer, to be aligned to 16 bytes
    uses: frozenset[str]  # the names of its Specials, and "fence" and "warp" if it has those
    body: ir.Body  # as it is printed


class Dialect(ABC):
    """Tables of `str.format` templates. What a table lacks, a portability pass supplies.

    An operand that is filled in needs no brackets, and a template must need none either.
    """

    types: Mapping[ir.Type, str]
    """Every type but the narrow floats, which travel as unsigned integers."""

    long_suffix: str = "L"

    spaces: Mapping[str, str] = _NOTHING
    """By "global", "constant", "shared", "dynamic_shared" or "local": a pointer's qualifier."""

    storage: Mapping[str, str]
    """The qualifier that declares a "shared" or a "constant" array."""

    aligned: str = "__attribute__((aligned(16)))"

    may_alias: str = "__attribute__((may_alias))"
    """In a typedef, exempts accesses from type-based alias analysis."""

    address: str = "(size_t){0}"
    """A pointer as an integer."""

    specials: Mapping[str, str]
    """"thread_idx", "block_idx", "grid_dim" and "shared_bytes", of any integer type, with {axis}
    as 0, 1, 2 or {xyz} as a letter.

    "global_idx", if given, stands for `block_idx * block + thread_idx`. "lane" is optional too.
    """

    functions: Mapping[str, str]
    """By "operation.type", "operation.kind" or "operation": a function's name, or a template.

    Required: min, max, and for floats abs, sqrt, floor, ceil, trunc, rint and fma.
    "native:" and the name of an `ir.Hint` is a statement, which takes its count; that of
    copy_async takes the {size} in bytes, pointers to the {target} and {source}, and {is_aligned}.
    """

    atomics: Mapping[tuple[str, ir.Type], str]
    """By (operation, type), with {pointer}, {value} and {expected}. "cas" on uint32 is required."""

    conversions: Mapping[ir.Type, tuple[str, str]] = _NOTHING
    """For a narrow float: from its bits to float32, and from float32 to its bits."""

    barrier: str
    fence: str
    end_thread: str = "return"

    vote: str = ""
    """A barrier that counts the threads for which {0} holds."""

    lenient_barriers: bool = False
    """Whether a barrier counts returned threads as arrived, and may stand in divergent code."""

    warp: Mapping[str, str] = _NOTHING
    """For all 32 lanes: "sync", "ballot" of {0}, and "shuffle" of the uint32 {0} from lane {1}."""

    matrix_unit: Arithmetic | None = None
    """Not stable. Turns fragments into native operations, whose types `types` has. It needs `warp`.

    Their templates take the operands, and {pointer} to the first element of their view.
    """

    zeros: Mapping[ir.Type, str] = _NOTHING
    """Not stable. For each of those types, what a variable starts as."""

    vectorizes_threads: bool = False
    """Whether the compiler runs threads as vector lanes, and so must see consecutive addresses."""

    independent_warps: bool = False
    """Whether one warp may go round a loop of `warp` operations more often than another."""

    wide_load: str = ""
    wide_store: str = ""
    """Not stable. If `wide_load` and `wide_store` are given, neighbouring accesses are merged.

    They take the {pointer}, the {size} in bytes, the {unit} type to go by if that is misaligned,
    {is_aligned}, and for a store the {value}.

    `types` and `functions` must then have what `wide_accesses.WORDS` names.
    """

    aligned_arguments: str = "false"
    """Not stable. {is_aligned} for an argument: whether it starts at a multiple of {size}."""

    @abstractmethod
    def bitcast(self, operand: str, source: ir.Type, result: ir.Type) -> str:
        """The bits of a float as an integer, or of an integer as a float."""

    @abstractmethod
    def header(self, entry: Entry) -> str:
        """The function's signature, its opening brace, and any first statements."""

    def preamble(self, entry: Entry) -> str:
        """Includes, pragmas and helper functions."""
        return ""

    def footer(self, entry: Entry) -> str:
        """What follows the function."""
        return ""

    def finish(self, kernel: ir.Kernel) -> ir.Kernel:
        """Not stable. The dialect's own last pass, after the portability passes."""
        return kernel

    def function(self, name: str, type: ir.Type) -> str | None:
        keys = (f"{name}.{type.name}", f"{name}.{type.kind}", name)
        return next((self.functions[key] for key in keys if key in self.functions), None)

    def atomic(self, name: ir.AtomicOp, type: ir.Type, space: str) -> str | None:
        return self.atomics.get((name, type))

    def target(self, kernel: ir.Kernel) -> Target:
        """Not stable. What the portability passes may leave in `kernel`."""
        from treadle.compiler.passes.portability import Target

        missing = set(_UNDEFINED)
        for name in _OPTIONAL:
            for type in (ir.I32, ir.U32, ir.F32, ir.I64, ir.U64, ir.F64):
                if type.is_float == (name in _OF_FLOATS) and not self.function(name, type):
                    missing.add(f"{name}{type.bits}")
        return Target(
            native_atomic=lambda name, type, space: self.atomic(name, type, space) is not None,
            missing=frozenset(missing),
            missing_math=lambda name, type: not self.function(name, type),
            native_floats=frozenset(self.conversions),
            warps="converged" if self.warp else "emulated",
            native_votes=bool(self.vote),
            independent_warps=self.independent_warps,
            natives=self.functions,
            matrix_unit=self.matrix_unit,
            lenient_barriers=self.lenient_barriers,
        )
