"""The memory pool: slices of shared pages for small requests, whole pages for large ones."""

from __future__ import annotations

import itertools
import os
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.core import OutOfMemoryError
from treadle.core.scopes import needs_with
from treadle.core.text import format_bytes
from treadle.runtime.driver import Driver, Region
from treadle.runtime.execution import context, tracing
from treadle.runtime.formats.layout import Layout

if TYPE_CHECKING:
    from treadle.runtime.execution.events import Event
    from treadle.runtime.execution.failures import Failure
    from treadle.runtime.execution.runtime import Runtime
    from treadle.runtime.execution.streams import Stream

PAGE_BYTES = 2 << 20
LARGEST_SLICE = PAGE_BYTES // 4
_CACHE_FLOOR = 64 << 20  # the cache may always hold this much, however little is in use
_BUSY_BYTES = 16 << 20  # of one size, dropped but still in use, before the host waits for it
_SEARCH_DEPTH = 8

_ref = weakref.ref
_persistent: ContextVar[bool] = ContextVar("treadle_persistent", default=False)


class MemoryStats(NamedTuple):
    """Bytes that live arrays hold, that the pool has from the driver, and the most ever in use."""

    in_use: int
    reserved: int
    peak: int


@needs_with("td.persistent")
@contextmanager
def persistent() -> Iterator[None]:
    """Arrays made in here, such as weights, get memory of their own that is never cached."""
    token = _persistent.set(True)
    try:
        yield
    finally:
        _persistent.reset(token)


class Page:
    """One of the driver's memory objects. `carved` bytes are cut up, into `live` slices in use."""

    def __init__(self, driver: Driver, memory: Any, size: int, keeps: object = None) -> None:
        self.memory = memory
        self.size = size
        self.address = driver.address(memory)
        self.keeps = keeps  # the owner of foreign memory
        self.carved = self.live = 0
        self.reusable = keeps is None
        self._free = driver.free if keeps is None else None
        self._process = None if driver.survives_fork else os.getpid()

    def release(self) -> None:
        free, self._free = self._free, None
        if free and self._process in (None, os.getpid()):
            free(self.memory)
        self.memory = None

    def __del__(self) -> None:
        with suppress(Exception):  # the driver, or Python itself, may be shutting down
            self.release()


class Loan(NamedTuple):
    """Another library may work on the memory in `stream`, or if None in any, while `holder` lives.

    Its work may still be queued when it lets go, so one later use of Treadle's waits for it too.
    """

    stream: int | None
    holder: weakref.ref[Any]


class Allocation:
    """The bytes behind an array and its views, and the work that last touched them.

    If `stream` is set, that stream may use them at once: it is ordered after all their uses, and
    no failure poisons them. `use` is the latest use, and `readers` has unfinished reads of other
    streams. `poison_word` is the scheduler's. The array takes `nbytes` of the `size`.
    """

    id = nbytes = 0
    readers: dict[Stream, Event] | None = None
    failures: tuple[Failure, ...] = ()
    watchers: tuple[weakref.WeakMethod[Any], ...] = ()  # while it has any, `stream` is None
    loans: tuple[Loan, ...] = ()  # likewise
    owner_stream: Callable[[], int] | None = None  # likewise: PyTorch's or CuPy's current one

    def __init__(
        self, runtime: Runtime, page: Page, offset: int, size: int, stream: Stream | None
    ) -> None:
        self.runtime = runtime
        self.page = page
        self.offset = offset
        self.size = size
        self.stream = stream
        self.id = next(runtime._pool.ids)
        # Each launch sets these, which a default in the class would make slower.
        self.use: Event | None = None
        self.write: Event | None = None
        self.poison_word: Any = None

    def tell_watchers(self) -> None:
        """It is about to be written."""
        watchers, self.watchers = self.watchers, ()
        token = context.tape.set(None)  # what they save is no part of another tape's work
        try:
            for method in filter(None, (watcher() for watcher in watchers)):
                method(self)
        finally:
            context.tape.reset(token)

    def is_watched(self) -> bool:
        if self.watchers:
            self.watchers = tuple(watcher for watcher in self.watchers if watcher())
        return bool(self.watchers)

    def unfinished_uses(self) -> list[Event]:
        readers = self.readers
        uses = (self.use, *readers.values()) if readers else (self.use,)
        return [use for use in uses if use and use._position > use._stream._retired]


class BufferView:
    """Elements within an allocation: all that a scheduler sees of an `Array`."""

    __slots__ = ("_address", "_allocation", "_layout", "_lease", "_offset")

    _layout: Layout
    _allocation: Allocation
    _lease: object
    _offset: int  # of the lowest element, in bytes from the start of the driver's memory object
    _address: int

    def _region(self) -> Region:
        span = self._layout.span or self._layout.dtype.itemsize
        return Region(self._allocation.page.memory, self._offset, span)


class Lease:
    """Held by an array and its views. Unfinished work holds only the allocation."""

    __slots__ = ("__weakref__",)


class Pool:
    """A runtime's memory. The caller holds the runtime's lock."""

    def __init__(self, runtime: Runtime) -> None:
        self.limit: int | None = None
        self.ids = itertools.count(1)
        self._leased: dict[weakref.ref[Lease], Allocation] = {}
        # An array may be dropped in the middle of anything, so that only appends. It runs no
        # Python code either, in which a KeyboardInterrupt would be swallowed.
        self._dropped: list[weakref.ref[Lease]] = []
        self._drop = self._dropped.append
        self._runtime = runtime
        self._driver = runtime.driver
        self._free: defaultdict[int, list[Allocation]] = defaultdict(list)
        self._retiring: list[Allocation] = []  # persistent ones, until their last use ends
        self._open_page: Page | None = None
        self._in_use = self._reserved = self._peak = 0

    def stats(self) -> MemoryStats:
        self._collect()
        return MemoryStats(self._in_use, self._reserved, self._peak)

    def allocate(self, nbytes: int, lease: Lease, stream: Stream, idle: bool) -> Allocation:
        """Memory that `stream` may use next, or with `idle`, that the host wants to write now."""
        # Eight sizes between one power of two and the next.
        step = max(1 << nbytes.bit_length() >> 4, self._driver.alignment)
        size = (-(-nbytes // step) or 1) * step
        if self._retiring or (self._dropped and not self._may_leave_dropped(size)):
            self._collect()
        try:
            if _persistent.get():
                allocation = self._own_page(nbytes, stream)
            else:
                allocation = self._take(size, stream, idle)
        except MemoryError:
            allocation = self._take_after_reclaiming(nbytes, stream)
        allocation.nbytes = nbytes
        allocation.page.live += 1
        self._leased[_ref(lease, self._drop)] = allocation
        self._in_use += allocation.size
        if self._in_use > self._peak:
            self._peak = self._in_use
        if tracing.observers:
            self._report()
        return allocation

    def pass_on(self, nbytes: int, lease: Lease, stream: Stream) -> Allocation | None:
        """Memory of this size that was just dropped, and that no queued work has ever touched.

        It is as good as new, and still counts as in use. Loops of small calls live on this.
        """
        dropped, leased = self._dropped, self._leased
        if len(dropped) > _SEARCH_DEPTH or _persistent.get():
            return None
        for tenant in dropped:
            old = leased[tenant]
            fits = old.nbytes == nbytes or nbytes <= old.size == self._driver.alignment
            if fits and old.use is None and old.stream is stream and old.page.reusable:
                dropped.remove(tenant)
                del leased[tenant]
                leased[_ref(lease, self._drop)] = old
                old.id, old.nbytes = next(self.ids), nbytes
                return old
        return None

    def release(self) -> None:
        """Gives the driver back each page that no array and no unfinished work uses."""
        self._collect()
        cached = [old for olds in self._free.values() for old in olds]
        busy = {old.page for old in cached if old.page.live or old.unfinished_uses()}
        for olds in self._free.values():
            olds[:] = [old for old in olds if old.page in busy]
        for page in {old.page for old in cached} - busy:
            self._release_page(page)
        self._report()

    def _may_leave_dropped(self, size: int) -> bool:
        """For `pass_on` to find. They count as in use meanwhile, which no figure may show."""
        is_unseen = self._in_use + size <= self._peak and not tracing.observers
        is_small = size <= LARGEST_SLICE and len(self._dropped) < _SEARCH_DEPTH
        return is_unseen and is_small and bool(self._free[size]) and not _persistent.get()

    def _take(self, size: int, stream: Stream, idle: bool) -> Allocation:
        olds = self._free[size]
        if olds and olds[-1].stream is stream and not idle:
            old: Allocation | None = olds.pop()
        else:
            old = self._reusable(olds, stream, idle) if olds else None
        if old is None:
            return self._carve(size, stream)
        allocation = Allocation(self._runtime, old.page, old.offset, size, stream)
        if old.stream is stream and old.unfinished_uses():
            allocation.use = old.use
        if old.loans:
            allocation.loans, allocation.stream = old.loans, None
        return allocation

    def _reusable(self, olds: list[Allocation], stream: Stream, idle: bool) -> Allocation | None:
        """Removes a cached allocation that is out of use, or in use by `stream` alone."""
        newest = olds[-1]
        if not newest.unfinished_uses():
            return olds.pop()
        self._runtime._poll()
        for position, old in enumerate(olds[:_SEARCH_DEPTH]):
            if (old.stream is stream and not idle) or not old.unfinished_uses():
                return olds.pop(position)
        if len(olds) > 2 and len(olds) * newest.size > _BUSY_BYTES:
            old = olds.pop(0)  # the host is far ahead of the device
            for use in old.unfinished_uses():
                use._finish()
            return old
        return None

    def _carve(self, size: int, stream: Stream) -> Allocation:
        page = self._open_page
        if size > LARGEST_SLICE or self._driver.exclusive_pages:
            page = self._new_page(size)
        elif page is None or page.carved + size > page.size:
            shared = min(PAGE_BYTES, self._driver.limits.allocation_bytes or PAGE_BYTES)
            shared = shared if self.limit is None else min(shared, self.limit // 16)
            page = self._open_page = self._new_page(max(shared - shared % size, size))
        page.carved += size
        return Allocation(self._runtime, page, page.carved - size, size, stream)

    def _take_after_reclaiming(self, nbytes: int, stream: Stream) -> Allocation:
        import gc

        gc.collect()  # arrays may be waiting in reference cycles
        self._runtime._drain()
        self.release()
        try:
            cached = min((n for n, olds in self._free.items() if olds and n >= nbytes), default=0)
            if cached and not _persistent.get():
                return self._take(cached, stream, True)
            return self._own_page(nbytes, stream)
        except MemoryError as error:
            raise OutOfMemoryError(
                f"Cannot allocate {format_bytes(nbytes)} ({nbytes} bytes) on "
                f"{self._runtime.device}: {str(error).rstrip('.') or 'the device is full'}. "
                f"Arrays hold {format_bytes(self._in_use)}, and the pool has reserved "
                f"{format_bytes(self._reserved)}. Drop arrays, or work in smaller batches."
            ) from None

    def _own_page(self, nbytes: int, stream: Stream) -> Allocation:
        """A page of just this size, which is never cached."""
        size = max(-(-nbytes // self._driver.alignment), 1) * self._driver.alignment
        page = self._new_page(size)
        page.reusable = False
        return Allocation(self._runtime, page, 0, size, stream)

    def _new_page(self, size: int) -> Page:
        largest = self._driver.limits.allocation_bytes
        if largest is not None and size > largest:
            raise MemoryError(f"one allocation holds at most {format_bytes(largest)}")
        if self._reserved - self._in_use > max(self._peak, _CACHE_FLOOR):
            self.release()  # the sizes in demand have moved on
        if self.limit is not None and self._reserved + size > self.limit:
            raise MemoryError(f"the runtime's memory limit is {format_bytes(self.limit)}")
        page = Page(self._driver, self._driver.allocate(size), size)
        self._reserved += size
        return page

    def _release_page(self, page: Page) -> None:
        if page is self._open_page:
            self._open_page = None
        self._reserved -= page.size
        page.release()

    def _collect(self) -> None:
        while self._dropped:
            old = self._leased.pop(self._dropped.pop())
            old.page.live -= 1
            self._in_use -= old.size
            (self._free[old.size] if old.page.reusable else self._retiring).append(old)
        if self._retiring:
            for old in [old for old in self._retiring if not old.unfinished_uses()]:
                self._retiring.remove(old)
                self._release_page(old.page)

    def _report(self) -> None:
        for observer in tuple(tracing.observers):
            observer.memory(self._runtime, MemoryStats(self._in_use, self._reserved, self._peak))
