"""`triton.testing`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treadle.core import ArgumentError
from treadle.runtime import synchronize
from treadle.runtime.internal import is_tensor

__all__ = ["Benchmark", "assert_close", "do_bench", "perf_report"]

_SUMMARIES: dict[str, Callable[[Any], Any]] = {"min": np.min, "max": np.max, "mean": np.mean}
_SUMMARIES |= {"median": np.median, "all": np.asarray}


def assert_close(
    x: Any, y: Any, atol: float | None = None, rtol: float | None = None, err_msg: str = ""
) -> None:
    """Raises AssertionError unless `x` is within `atol + rtol * abs(y)` of `y`, or both are NaN.

    Each is a number, a list, an array or a tensor. By default `atol` is 1e-2 and `rtol` is 0.
    """
    np.testing.assert_allclose(
        _widened(x), _widened(y), rtol or 0, 1e-2 if atol is None else atol, err_msg=err_msg
    )


def _widened(value: Any) -> np.ndarray[Any, Any]:
    """On the host, with floats so wide that neither a difference nor a tolerance is rounded."""
    if is_tensor(value):
        value = value.detach().cpu()
        value = (value.double() if value.is_floating_point() else value).numpy(force=True)
    array = np.asarray(value)
    return array if array.dtype.kind in "iuc" else array.astype(np.float64)


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds of a call, until the devices have finished it. It clears no cache.

    It warms up for `warmup` milliseconds, and measures for `rep`.
    """
    if return_mode not in _SUMMARIES:
        raise ArgumentError(f"return_mode is {return_mode!r}, but must be one of {[*_SUMMARIES]}.")

    def times(duration: float) -> list[float]:
        found, end = list[float](), time.perf_counter() + duration / 1000
        while not found or time.perf_counter() < end:
            for tensor in grad_to_none or ():
                tensor.grad = None
            start = time.perf_counter()
            fn()
            synchronize()
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                torch.cuda.synchronize()
            found.append(1000 * (time.perf_counter() - start))
        return found

    times(0)  # this one may compile
    times(warmup)
    if quantiles is None:
        return _SUMMARIES[return_mode](times(rep)).tolist()
    found = np.quantile(times(rep), quantiles).tolist()
    return found if len(found) > 1 else found[0]


@dataclass
class Benchmark:
    """A table for `perf_report`: a row for each of `x_vals`, a column for each of `line_vals`."""

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any] = field(default_factory=dict)
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


@dataclass
class Report:
    fn: Callable[..., Any]
    benchmarks: Sequence[Benchmark]

    def run(
        self, show_plots: bool = False, print_data: bool = False, save_path: str = "", **named: Any
    ) -> None:
        """Prints each table. It draws no plot, and saves nothing."""
        for table in self.benchmarks:
            print(f"{table.plot_name}:", "\t".join([*table.x_names, *table.line_names]), sep="\n")
            for x in table.x_vals:
                xs = x if isinstance(x, list | tuple) else [x] * len(table.x_names)
                given = dict(zip(table.x_names, xs, strict=True)) | table.args | named
                ys = (self.fn(**given, **{table.line_arg: line}) for line in table.line_vals)
                print(*xs, *(f"{np.ravel(y)[0]:.6g}" for y in ys), sep="\t")


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[..., Report]:
    return lambda fn: Report(fn, [benchmarks] if isinstance(benchmarks, Benchmark) else benchmarks)
