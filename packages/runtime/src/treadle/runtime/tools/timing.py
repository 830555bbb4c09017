"""Times a function together with the device work that it starts."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

from treadle.core import ArgumentError
from treadle.core.text import format_seconds
from treadle.runtime.execution.runtime import synchronize

_MIN_CALLS = 5
_MAX_CALLS = 100_000


@dataclass(frozen=True, repr=False)
class Timing:
    """The seconds that each call took, and the work that one call does, if that was given."""

    times: tuple[float, ...]
    nbytes: float | None = None
    flops: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    @property
    def spread(self) -> float:
        """The interquartile range, in seconds."""
        if len(self.times) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.times, method="inclusive")
        return high - low

    @property
    def calls_per_second(self) -> float:
        return 1 / self.median if self.median else float("inf")

    @property
    def bytes_per_second(self) -> float | None:
        return None if self.nbytes is None else self.nbytes * self.calls_per_second

    @property
    def flops_per_second(self) -> float | None:
        return None if self.flops is None else self.flops * self.calls_per_second

    def __repr__(self) -> str:
        rates = {"GB/s": self.bytes_per_second, "GFLOP/s": self.flops_per_second}
        known = [f"{rate / 1e9:.4g} {unit}" for unit, rate in rates.items() if rate is not None]
        throughput = ", ".join(known) or f"{self.calls_per_second:,.1f} calls/s"
        return (
            f"{format_seconds(self.median)} (spread {format_seconds(self.spread)}, "
            f"{len(self.times)} calls), {throughput}"
        )


def benchmark(
    fn: Callable[[], object],
    *,
    warmup: int = 2,
    repeat: int | None = None,
    seconds: float = 0.25,
    nbytes: float | None = None,
    flops: float | None = None,
) -> Timing:
    """Times `fn()`, each call until the devices have finished its work.

    After `warmup` untimed calls it makes `repeat` calls, or else as many as fit in `seconds`, and
    at least five. `nbytes` and `flops` are the work of one call, for its throughput.
    """
    if not callable(fn):
        raise ArgumentError(
            f"benchmark takes a function, but got a {type(fn).__name__}. "
            "Wrap the call: td.benchmark(lambda: kernel[grid, block](x))."
        )
    _check("warmup", warmup, Integral, 0)
    _check("seconds", seconds, Real, 0)
    for name, value, kind, least in (
        ("repeat", repeat, Integral, 1),
        ("nbytes", nbytes, Real, 0),
        ("flops", flops, Real, 0),
    ):
        if value is not None:
            _check(name, value, kind, least)
    for _ in range(warmup):
        fn()
    synchronize()
    times: list[float] = []
    clock = time.perf_counter
    deadline = clock() + seconds
    while len(times) < (repeat or _MIN_CALLS) or (
        repeat is None and clock() < deadline and len(times) < _MAX_CALLS
    ):
        start = clock()
        fn()
        synchronize()
        times.append(clock() - start)
    return Timing(tuple(times), nbytes, flops)


def _check(name: str, value: float, kind: type, least: int) -> None:
    if not isinstance(value, kind) or not value >= least:
        noun = "an integer" if kind is Integral else "a number"
        raise ArgumentError(f"{name} is {value!r}, but must be {noun} of at least {least}.")
