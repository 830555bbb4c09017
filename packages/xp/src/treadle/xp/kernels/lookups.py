"""Functions that read and write a `Table` at places that depend on the data."""

from __future__ import annotations

import math
from typing import Any

from treadle.blas.kernels.launching import struct_kernel
from treadle.compiler import atomic, func


@func
def place(base: Any, *terms: Any) -> Any:
    """`terms` has an index, its axis's extent and its stride, for each indexed axis in turn."""
    for index, extent, stride in zip(terms[::3], terms[1::3], terms[2::3], strict=True):
        assert -extent <= index < extent, f"index {index} is out of range for an axis of {extent}"
        own = extent.dtype(index)
        base += (own + extent if own < 0 else own) * stride
    return base


@func
def gather(table: Any, base: Any, *terms: Any) -> Any:
    return table[place(base, *terms)]


@func
def scatter(table: Any, value: Any, base: Any, *terms: Any) -> None:
    table[place(base, *terms)] = value


@func
def clear_writer(last_writers: Any, cell: Any) -> None:
    last_writers[cell] = 0


@func
def mark_last_writer(last_writers: Any, cell: Any, writer: Any) -> None:
    atomic.max(last_writers, cell, writer)


@func
def scatter_if_last(last_writers: Any, cell: Any, writer: Any, *rest: Any) -> None:
    if last_writers[cell] == writer:
        scatter(*rest)


@func
def _precedes(a: Any, b: Any) -> Any:
    """In the order of a sort, which puts NaN last."""
    return (a < b) | (math.isnan(b) & ~math.isnan(a)) if isinstance(a, float) else a < b


@func
def search(table: Any, value: Any, dtype: Any, is_right: Any) -> Any:
    """Every thread takes as many steps, so none waits for another."""

    low, left = 0, table.size + 1
    while left > 1:
        half = left >> 1
        entry = table[low + half - 1] if dtype is None else dtype(table[low + half - 1])
        is_before = ~_precedes(value, entry) if is_right else _precedes(entry, value)
        low += half if is_before else 0
        left -= half
    return low


@func
def starts_run(table: Any, i: Any) -> Any:
    return i == 0 or table[i] != table[i - 1]


@func
def of_run(table: Any, starts: Any, runs: Any, i: Any) -> Any:
    """`starts` may have room for more than `runs[0]`."""
    return table[starts[min(i, runs[0] - 1)]]


@func
def run_length(size: Any, starts: Any, runs: Any, i: Any) -> Any:
    return (starts[i + 1] if i + 1 < runs[0] else size) - starts[min(i, runs[0] - 1)]


@func
def coordinate(position: Any, stride: Any, extent: Any) -> Any:
    return position // stride % extent


@func
def number_run(out: Any, origin: Any, runs_so_far: Any) -> None:
    out[origin] = runs_so_far - 1


def _store_in_turn(table: Any, places: Any, values: Any) -> None:
    for i in range(places.size):
        table[places[i]] = values[i]


scatter_in_order = struct_kernel(_store_in_turn, "scatter_in_order")
