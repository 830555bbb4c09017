"""Queues a call into a vendor's library as if it were a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from treadle.cupy.driver import CupyDriver
from treadle.runtime import Array, Event, engine
from treadle.runtime.driver import Launch
from treadle.runtime.programs import Binary
from treadle.runtime.scheduler import Run

Call = Callable[[int, list[int]], object]


class _LibraryCall:
    def __init__(
        self, driver: CupyDriver, name: str, call: Call, reads: int, writes: int, capturable: bool
    ) -> None:
        self.name, self.capturable = name, capturable
        self._driver, self._call = driver, call
        self._reads, self._writes = range(reads), range(reads, reads + writes)
        self._spoiler = driver.spoiler

    def enqueue(self, stream: int, launch: Launch) -> None:
        self._call(stream, [memory + offset for memory, offset, _ in launch.buffers[:-1]])
        self._driver.pass_on_failures(stream, launch, self._reads, self._writes)


def submit(
    name: str,
    call: Call,
    reads: Sequence[Array],
    writes: Sequence[Array],
    scratch: Sequence[Array] = (),
    capturable: bool = True,
) -> Event:
    """Has `call(stream, addresses)` queue work on the current stream, with the device current.

    It gets the lowest address of each array, in order. The runtime orders the work against other
    streams, keeps the arrays alive, and passes failures on. In a graph it calls `call` later:
    once under the driver's capture, or unless `capturable`, at each replay.
    """
    arrays = [*reads, *writes, *scratch]
    stream = engine.choose_stream(name, arrays)
    driver = stream.runtime.driver
    assert isinstance(driver, CupyDriver)
    program = _LibraryCall(driver, name, call, len(reads), len(writes), capturable)
    binary = Binary(name, program, range(len(reads)), range(len(reads), len(arrays)))
    return stream._run(Run(binary, (1, 1, 1), 0, arrays, ()))
