"""What `native` may call. `translate` turns each into an instruction or a call to the C library."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from treadle_cpu.queue.systems import System


def _primitive(*arguments: Any) -> int:
    raise NotImplementedError("this runs only as native code")


Primitive = Callable[..., int]

# All accesses are atomic, and of int64 unless the name says 32. These are sequentially consistent:
load: Primitive = _primitive  # (address)
store: Primitive = _primitive  # (address, value)
add: Primitive = _primitive  # (address, value) -> the new value
swap_if: Primitive = _primitive  # (address, expected, value) -> whether it did

publish: Primitive = _primitive  # a store that only releases, which costs nothing on x86

# These are relaxed:
get: Primitive = _primitive
put: Primitive = _primitive
get32: Primitive = _primitive
put32: Primitive = _primitive

pause: Primitive = _primitive  # a hint inside a spin loop
refetch: Primitive = _primitive  # must come before code that another thread has written
pool: Primitive = _primitive  # the address of the pool
invoke: Primitive = _primitive  # (function, *arguments) -> its result
address: Primitive = _primitive  # (function)


class _Library(Protocol):
    def __getattr__(self, name: str) -> Primitive: ...


# `libc.name(...)` calls any function of the system's libraries, less a last "_". It takes and
# returns words, and an int result has a dirty high half.
libc = cast(_Library, None)
system = cast("System", None)  # the one that the queue is compiled for
