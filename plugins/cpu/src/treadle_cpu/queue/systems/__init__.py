"""What the queue needs from an operating system. Each has a file of native code that gives it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

Function = Callable[[int], int]


class System(Protocol):
    """There is one mutex, the pool's. A `condition` is the offset of a condition variable in it."""

    def set_up(self, free_local: Function) -> int:
        """Comes first. A thread that ends calls `free_local` with its word, if that is set."""

    def get_local(self) -> int:
        """The calling thread's own word, which is 0 at first."""

    def set_local(self, value: int) -> int: ...

    def start_thread(self, function: Function, stack_bytes: int) -> int:
        """It is never joined. A failure is not reported."""

    def yield_core(self) -> int:
        """Lets a thread run that this one cannot go on without."""

    def share_core(self) -> int:
        """Lets other threads run during a short spin, where that is cheap."""

    def now(self, me: int) -> int:
        """Positive nanoseconds of a monotonic clock. It may use the context's TIMESPEC."""

    def reset_mutex(self) -> int: ...

    def lock(self) -> int: ...

    def unlock(self) -> int: ...

    def reset_condition(self, condition: int) -> int: ...

    def sleep(self, condition: int) -> int:
        """Gives up the mutex until it is woken, which may be for no reason."""

    def sleep_for(self, me: int, condition: int, nanoseconds: int) -> int: ...

    def wake_one(self, condition: int) -> int: ...

    def wake_all(self, condition: int) -> int: ...

    def catch_sigint(self, handler: Function) -> int:
        """Unless it is the handler already: keeps the old one, installs it and sets ARMED."""

    def pass_sigint_on(self) -> int:
        """From the handler: puts the old one back, and sends it the signal."""
