"""The built-ins of the kernel language. The front end recognises these objects by identity."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from treadle.compiler.decorated import Decorated, join_autoreload
from treadle.compiler.host_thread import host
from treadle.compiler.texts import texts_of
from treadle.core.errors import ArgumentError

if TYPE_CHECKING:
    Const: TypeAlias = Any
else:

    class Const:
        """Annotates a parameter whose value is fixed when the kernel is compiled."""

        def __class_getitem__(cls, item):
            return cls


class Func(Decorated):
    """A Python function that kernels may call. Elsewhere it runs as plain Python."""

    __name__: str
    backward: Func | None = None

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not isinstance(fn, types.FunctionType):
            raise ArgumentError(f"expected a function made by def or lambda, got {fn!r}.")
        functools.update_wrapper(self, fn, updated=())
        self.fn = fn
        self._read_source()
        join_autoreload()

    def _read_source(self) -> None:
        self.code = self.fn.__code__
        self.texts = texts_of(self.fn)
        self.syntax: Any = None  # the front end's parse of it

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def __get__(self, owner: object, model: type | None = None) -> Any:
        """A function that is merely kept in a class takes no `self`, and stays as it is."""
        takes_self = self.code.co_argcount and self.code.co_varnames[0] == "self"
        return types.MethodType(self, owner) if takes_self and owner is not None else self

    def __getstate__(self) -> tuple[Any, ...]:
        return self.fn, self.texts, self.backward

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        fn, texts, self.backward = state
        Func.__init__(self, fn)
        self.texts += texts

    def _reload(self, new: Func) -> None:
        self.fn.__annotations__, self.backward = new.fn.__annotations__, new.backward
        self._read_source()

    def __repr__(self) -> str:
        return f"<td.func {self.fn.__qualname__}>"


@overload
def func(fn: Callable[..., Any]) -> Func: ...
@overload
def func(*, backward: Callable[..., Any]) -> Callable[[Callable[..., Any]], Func]: ...
def func(fn: Any = ..., *, backward: Callable[..., Any] | None = None) -> Any:
    """Let kernels call `fn`. Each call is compiled in place, for its arguments' types.

    `backward(*arguments, gradient)` gives the gradient of each argument from that of the result.
    """
    if fn is ...:
        return functools.partial(func, backward=backward)
    if backward is None:
        return fn if isinstance(fn, Func) else Func(fn)
    result = Func(fn.fn if isinstance(fn, Func) else fn)
    result.backward = func(backward)
    return result


class _BuiltIn:
    """There is one of each, in every process."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _built_in, (self.name,)

    def __repr__(self) -> str:
        return f"td.{self.name}"


def _built_in(name: str) -> Any:
    first, *rest = name.split(".")
    return functools.reduce(getattr, rest, globals()[first])


class Intrinsic(_BuiltIn):
    """A function of the kernel language."""

    def __init__(self, name: str, doc: str = "") -> None:
        self.name = name
        self.__doc__ = doc

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return host.get().call(self.name, *args, **kwargs)


class Coordinates(_BuiltIn):
    """A position or an extent of the launch, with the parts `x`, `y` and `z`."""

    def __init__(self, name: str, doc: str) -> None:
        self.name = name
        self.__doc__ = f"{doc} It has `x`, `y` and `z`."

    @property
    def x(self) -> Any:
        return host.get().coordinate(self.name, 0)

    @property
    def y(self) -> Any:
        return host.get().coordinate(self.name, 1)

    @property
    def z(self) -> Any:
        return host.get().coordinate(self.name, 2)


class Namespace(_BuiltIn):
    """A family of intrinsics."""

    def __init__(self, name: str, doc: str, members: str) -> None:
        self.name = name
        self.members = members.split()
        self.__doc__ = f"{doc} It has {', '.join(f'`{member}`' for member in self.members)}."
        vars(self).update({member: Intrinsic(f"{name}.{member}") for member in self.members})

    if TYPE_CHECKING:

        def __getattr__(self, member: str) -> Intrinsic: ...


class _Operations:
    """Treadle's own libraries call the IR's operations through this, as `ops.mulhi(a, b)`."""

    def __getattr__(self, name: str) -> Intrinsic:
        if name.startswith("_"):
            raise AttributeError(name)
        return Intrinsic(f"ops.{name}")


thread_idx = Coordinates("thread_idx", "The thread's place in its block.")
block_idx = Coordinates("block_idx", "The block's place in the grid.")
block_dim = Coordinates("block_dim", "The threads in a block, as constants.")
grid_dim = Coordinates("grid_dim", "The blocks in the grid.")
global_idx = Coordinates("global_idx", "The thread's place in the launch.")
global_size = Coordinates("global_size", "The threads in the launch.")

sync_threads = Intrinsic("sync_threads", "sync_threads(): wait for every thread of the block.")
sync_grid = Intrinsic("sync_grid", "sync_grid(): wait for every thread of the grid.")
fence = Intrinsic("fence", "fence(): order this thread's accesses as the whole device sees them.")
shared = Intrinsic("shared", "shared(shape, dtype): an array that the block's threads share.")
dynamic_shared = Intrinsic("dynamic_shared", "dynamic_shared(dtype): the launch's shared_bytes.")
local = Intrinsic("local", "local(shape, dtype): an array of the thread's own.")
prefetch = Intrinsic("prefetch", "prefetch(array, index): hint at a read; any index is safe.")
bitcast = Intrinsic("bitcast", "bitcast(value, dtype): the same bits as another type.")
fma = Intrinsic("fma", "fma(a, b, c): a * b + c, rounded once where the device can.")
rsqrt = Intrinsic("rsqrt", "rsqrt(x): 1 / sqrt(x).")
popcount = Intrinsic("popcount", "popcount(x): the number of set bits.")
clz = Intrinsic("clz", "clz(x): the number of leading zero bits.")
ffs = Intrinsic("ffs", "ffs(x): the place of the lowest set bit, counted from 1; 0 if none is.")
bit_reverse = Intrinsic("bit_reverse", "bit_reverse(x): the bits in the opposite order.")
tile = Intrinsic("tile", "tile(size): this thread's group of 2, 4, 8, 16 or 32 adjacent lanes.")

atomic = Namespace(
    "atomic",
    "Indivisible updates, such as `add(array, index, value)`, which return the old value.",
    "add sub min max and_ or_ xor exchange cas",
)
matrix = Namespace("matrix", "Matrix tiles that a warp multiplies together.", "load fill mma store")
warp = Namespace(
    "warp",
    "Operations across the 32 lanes of a warp, which cover the lanes that reach them.",
    "lane rank sync shuffle shuffle_up shuffle_down shuffle_xor ballot any all sum min max scan "
    "active_mask match_any match_all lanemask_lt lanemask_le lanemask_eq lanemask_ge lanemask_gt",
)
block = Namespace(
    "block",
    "Reductions, scans and votes over the threads of a block, which wait as `sync_threads` does.",
    "sum min max scan any all",
)
random = Namespace("random", "Random numbers in a kernel.", "generator")
random.generator.__doc__ = """generator(seed, stream=0): a source of random numbers, in a kernel.

It has `bits()`, `uniform(dtype)`, `normal(dtype)` and `integers(low, high)`.
"""
pointwise = Namespace("pointwise", "What the kernel of `blas.fuse` is made of.", "elements outputs")
ops = _Operations()
