"""The IR: what one thread does, as structured statements over pure expressions.

Expressions have no effects and never trap, so they may be evaluated early or for idle lanes. They
are trees: name a value with `Builder.let` rather than use a large expression twice. Front ends
inline every call and emit their own bounds and division checks. Nodes are immutable and compare
by identity. A statement object may stand in several places.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum, auto
from typing import Any, Literal, NamedTuple, TypeVar, dataclass_transform

from treadle.compiler.ir.types import I32, REF, Type

WARP_SIZE = 32
WIDE = 2**30  # from this many elements or threads on, a kernel is `wide`
MAX_CHECK_VALUES = 16

T = TypeVar("T")


def _repr(node: Any) -> str:
    shown = ", ".join(f"{each.name}={getattr(node, each.name)!r}" for each in fields(node))
    return f"{type(node).__qualname__}({shown})"


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def _node(cls: type[T]) -> type[T]:
    """A frozen dataclass. All share one repr, since compiling one for each delays start-up."""
    cls.__repr__ = _repr  # type: ignore[method-assign]
    return dataclass(frozen=True, eq=False, repr=False, slots=True)(cls)


class Position(NamedTuple):
    """A place in the user's source. Lines count from 1, columns from 0."""

    file: str
    line: int
    column: int = 0


class Hidden(StrEnum):
    """In place of an argument's number: what the runtime binds by itself. `abi` describes each."""

    STATUS = auto()
    OUTPUT = auto()
    STATE = auto()
    PHASE = auto()
    CARRIED = auto()
    CHILDREN = auto()
    DEPTH = auto()
    ROOM = auto()
    RECORD_WORDS = auto()
    UNBOUND = auto()  # no launch gives it: memory that is not global, or a backend's own number


Argument = int | Hidden
HazardKind = Literal["overflow", "narrowing", "digits"]
ParamField = Literal["value", "item", "shape", "stride", "size", "offset", "span", "alignment"]


@_node
class Const:
    """A bool, a wrapped integer, or a float32 or float64 that `value` holds exactly."""

    type: Type
    value: bool | int | float


@_node
class Var:
    """A thread's mutable variable. It has kernel scope and starts as zero (a null ref).

    `name` is only a hint: it may repeat, and may be any text.
    """

    name: str
    type: Type


@_node
class Param:
    """A number that the launch derives from its argument `arg` and converts to `type`.

    value: the scalar itself. item: number `axis` of a hidden list.
    shape, stride: of `axis`, in elements. size: the element count.
    span: bytes from the array's lowest address to the end of its highest element.
    offset: elements from the array's lowest address to its first element; 0 unless a stride is
    negative. alignment: the lowest address modulo 256, taking an allocation's start as 0 where
    the device has no addresses. Its type is never narrow or bool.
    """

    name: str
    type: Type
    arg: Argument
    field: ParamField = "value"
    axis: int = 0


@_node
class Special:
    """A coordinate of the launch. The block's shape is not one: it is `Kernel.block`.

    `lane` is the x-fastest thread index modulo 32; `shared_bytes` is the launch's dynamic size.
    """

    name: Literal["thread_idx", "block_idx", "grid_dim", "lane", "shared_bytes"]
    axis: int = 0
    type: Type = I32


Space = Literal["global", "constant", "shared", "dynamic_shared", "local", "null"]


@_node
class Buffer:
    """An allocation, and as an expression a ref to it.

    global: the array argument `arg`, from its lowest address; these may overlap each other.
    constant: the read-only bytes `data`. shared, local: `count` elements per block or thread, with
    unspecified contents at first. dynamic_shared: the launch's `shared_bytes`; at most one.
    `element` is how it was declared; an access may use any type, at an address aligned for it.
    """

    name: str
    space: Space
    element: Type
    count: int = 0
    arg: Argument = Hidden.UNBOUND
    data: bytes = b""
    type: Type = REF

    @property
    def nbytes(self) -> int:
        return self.count * self.element.size

    @property
    def number(self) -> int:
        """That of the argument, for a buffer that is the caller's."""
        assert isinstance(self.arg, int), f"{self.name} is no argument"
        return self.arg


class Hazard(NamedTuple):
    """How an operation may give another number than the user expects, for the sanitizer to watch.

    overflow: an integer add, sub, mul, div, neg, abs or shl wraps, or a select puts 0 in the place
    of a shl whose count is too large. narrowing: a cast between integers changes the value.
    digits: a cast of an integer to a float rounds it. Generated code does not depend on it.
    """

    kind: HazardKind
    pos: Position


@_node
class Op:
    """An operation of `ops.py`, with result type `type`."""

    op: str
    type: Type
    args: tuple[Expr, ...]
    hazard: Hazard | None = None


Expr = Const | Var | Param | Special | Buffer | Op
NULL = Buffer("null", "null", I32)


class Address(NamedTuple):
    """Byte `index * scale + offset` of an allocation, computed without wrapping.

    `index` is int32 or int64. `base` is any ref until `resolve_buffers`, and a Buffer after it.
    """

    base: Expr
    index: Expr  # type: ignore[assignment]  # hides tuple.index
    scale: int
    offset: int = 0

    @property
    def buffer(self) -> Buffer:
        assert isinstance(self.base, Buffer), "run resolve_buffers first"
        return self.base


class Label:
    """What a Break names."""

    __slots__ = ()


@_node
class Node:
    """A statement."""

    pos: Position | None = field(default=None, kw_only=True)


@_node
class Assign(Node):
    """Give `var` a value of its own type."""

    var: Var
    value: Expr


@_node
class Load(Node):
    """Read a `var.type`. A volatile access is never cached, merged or dropped."""

    var: Var
    address: Address
    volatile: bool = False


@_node
class Store(Node):
    """Write a `value.type`."""

    address: Address
    value: Expr
    volatile: bool = False


AtomicOp = Literal[
    "add", "min", "max", "and", "or", "xor", "exchange", "cas", "add_float16", "add_bfloat16"
]


@_node
class Atomic(Node):
    """A relaxed read-modify-write of any type but bool; `var` gets the old value.

    cas stores `value` if the old bits are those of `expected`. Float min and max ignore a NaN.
    `lower_narrow_floats` makes the two that name a type, on its bits, for a target that has them.
    """

    var: Var
    op: AtomicOp
    address: Address
    value: Expr
    expected: Expr | None = None


@_node
class Prefetch(Node):
    """A hint that any backend may drop. The address may be out of bounds."""

    address: Address


@_node
class If(Node):
    """Run one of two bodies."""

    cond: Expr
    then: Body
    otherwise: Body = ()


@_node
class Loop(Node):
    """Repeat `body` until a Break. Write a counted loop as test, work, step, in that order."""

    label: Label
    body: Body


@_node
class Scope(Node):
    """Run `body` once. Breaking out of one expresses `continue` and an inlined `return`."""

    label: Label
    body: Body


@_node
class Break(Node):
    """Go on after the enclosing Loop or Scope that has this label."""

    label: Label


@_node
class Return(Node):
    """End the thread. It counts as having reached every later barrier."""


@_node
class Barrier(Node):
    """Wait for the block, and order its shared and global accesses.

    With `vote`, the int32 `var` gets the number of arriving threads for which it is true.
    """

    var: Var | None = None
    vote: Expr | None = None


@_node
class GridSync(Node):
    """Wait for the grid. Front ends remove it with `with_relaunch`, so no backend sees it."""


@_node
class Fence(Node):
    """Order this thread's accesses as the whole device sees them."""


@_node
class Hint(Fence):
    """For a target whose copies to shared memory can run behind the thread. Others never see one.

    copy_async: the `count` words just loaded and stored may arrive as late as a wait asks.
    With `is_aligned`, both addresses are promised to be multiples of the copy's size.
    commit: ends a group of such copies. wait: for all but the latest `count` groups.
    """

    name: str
    count: int = 0
    is_aligned: bool = False


WarpOp = Literal[
    "sync", "shuffle", "ballot", "sum", "min", "max", "pack", "unpack", "mma", "mma_tf32", "native"
]


class SharedView(NamedTuple):
    """A matrix in a shared array. Its strides count elements, and its start is an operand."""

    buffer: Buffer
    row_stride: int
    column_stride: int


@_node
class Warp(Node):
    """An operation over the lanes of the warp that reach it in the same iteration.

    sync(): orders their memory accesses; no `var`. ballot(bool): uint32.
    shuffle(value, int32 lane): that lane's value, or the caller's own if the lane is absent or
    outside 0..31. sum, min, max(value): in no fixed order. Values are 32 or 64 bits wide.

    `fragments` has the operations on matrices. A pack with a `view` has just loaded its elements
    from there. native is a target's own instruction for all 32 lanes, spelt as the template `text`.
    With a `view`, the last operand is the index of the view's first element.
    """

    var: Var | None
    op: WarpOp
    args: tuple[Expr, ...] = ()
    view: SharedView | None = None
    text: str = ""


@_node
class Check(Node):
    """Unless `cond` holds, fail the launch with `Kernel.messages[message]` and end the thread.

    One failure is reported. Other threads may stop anywhere after it, or run on.
    """

    cond: Expr
    message: int
    values: tuple[Expr, ...] = ()


@_node
class Print(Node):
    """Have the host write `Kernel.messages[message]`."""

    message: int
    values: tuple[Expr, ...] = ()


# Matches over these end in `assert_never`, so mypy lists where a new statement must be added.
Simple = (
    Assign
    | Load
    | Store
    | Check
    | Break
    | Return
    | Atomic
    | Prefetch
    | Barrier
    | GridSync
    | Fence
    | Warp
    | Print
)
Stmt = Simple | If | Loop | Scope
Body = tuple[Stmt, ...]


class Message(NamedTuple):
    """The text of a Check or Print, which the host fills in from the values' raw bits.

    `template` is for `str.format`, or for `%` if `printf`; a Print's holds its own newline.
    `types` are the values' types, none of them narrow.
    """

    template: str
    types: tuple[Type, ...]
    pos: Position | None
    printf: bool = False


@_node
class Kernel:
    """One kernel, specialised for a block shape and its arguments' types.

    A launch binds `buffers` (the global ones) and `params` in order. `prepare` drops unused ones;
    later passes keep both as they are, and `messages` too. `strict` asks a backend whose driver
    reassociates floats to shield each operation, and `fast_math` allows it to reassociate them and
    to approximate. Unless `wide`, the grid has fewer than 2**30 threads and each array spans fewer
    than 2**30 elements.
    """

    name: str
    block: tuple[int, int, int]
    buffers: tuple[Buffer, ...]
    params: tuple[Param, ...]
    body: Body
    messages: Sequence[Message] = ()
    strict: bool = False
    wide: bool = True
    fast_math: bool = False
    has_hints: bool = False  # a Hint or an `either:` operation; see `resolve_hints`
    is_unrolled: bool = False  # as far as it pays, so the CPU's generator need not try

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]
