"""Draws a token from each row of logits, with one block for each row and no sort.

Tokens rank by falling logit, and then by rising index. A *cut* is a (logit, index), and keeps the
tokens that rank before it. Bisection finds top-k's cut. Top-p is met by rejection: a token is
drawn, and if those before it already weigh enough, it becomes the cut of the next draw.

A draw picks one of `_COLUMNS` columns by its weight, and then a token in it. That keeps the sums
short, and in the same order for any number of threads.
"""

import math
from typing import Any

from numpy import float32, int32, int64, uint32

from treadle.blas.kernels.activations import exp_of_negative
from treadle.blas.kernels.blocks import WARP, block_max, block_sum
from treadle.blas.kernels.launching import library_kernel
from treadle.blas.problems import Run
from treadle.compiler import (
    Const,
    bitcast,
    block_dim,
    block_idx,
    func,
    random,
    shared,
    sync_threads,
    thread_idx,
)
from treadle.compiler.language import ops

_COLUMNS = 256
_UNROLLED = 4  # logits that a thread reads side by side


def plan_sampling(rows: int, accumulator: type[Any]) -> Run:
    def run(logits: Any, steps: Any, out: Any, *numbers: Any) -> None:
        threads = WARP if logits.runtime.capabilities.register_bytes else _COLUMNS
        if numbers:
            _draw[rows, threads](logits, steps, out, *numbers, accumulator)
        else:
            _greedy[rows, threads](logits, out, accumulator)

    return run


@func
def _row(array: Any, index: Any) -> Any:
    """Counts the rows in C order."""
    if array.ndim == 2:
        return array[index]
    else:
        inner = math.prod(array.shape[1:-1])
        return _row(array[index // inner], index % inner)


@func
def _fold(row: Any, visit: Any, given: Any, initial: Any, width: Any, dtype: Any) -> Any:
    """`width` states for each thread, which `visit(state, logit, index, given)` has updated."""
    places = tuple(j * block_dim.x + thread_idx.x for j in range(width))
    states, step = (initial,) * width, width * block_dim.x
    whole = row.size // step * step
    for start in range(0, whole, step):
        states = tuple(
            visit(state, dtype(row[start + i]), int32(start + i), given)
            for state, i in zip(states, places)  # noqa: B905
        )
    if whole < row.size:
        states = tuple(
            visit(state, _padded(row, whole + i, dtype), int32(whole + i), given)
            for state, i in zip(states, places)  # noqa: B905
        )
    return states


@func
def _padded(row: Any, index: Any, dtype: Any) -> Any:
    return dtype(row[index]) if index < row.size else dtype(-math.inf)


@func
def _keep_best(state: Any, logit: Any, index: Any, given: Any) -> Any:
    top, place, has_nan = state
    is_better = logit > top
    return (
        ops.select(is_better, logit, top),
        ops.select(is_better, index, place),
        ops.select(math.isnan(logit), int32(1), has_nan),
    )


@func
def _best(row: Any, dtype: Any) -> Any:
    """The largest logit, and its first index."""
    states = _fold(row, _keep_best, None, (dtype(-math.inf), int32(0), int32(0)), 2, dtype)
    top = block_max(max(state[0] for state in states), block_dim.x)
    first = min(state[1] if state[0] == top else int32(row.size) for state in states)
    first = -block_max(-first, block_dim.x)
    nans = block_sum(sum(state[2] for state in states), block_dim.x)
    assert nans == 0, "sample: a logit is NaN"
    assert top > -math.inf, "sample: every logit of a row is -inf"
    return top, first


@func
def _is_kept(logit: Any, index: Any, cut: Any) -> Any:
    return (
        logit > cut[0]
        if cut[1] is None
        else (logit > cut[0]) | (logit == cut[0]) & (index < cut[1])
    )


@func
def _add_one(count: Any, logit: Any, index: Any, cut: Any) -> Any:
    return ops.select(_is_kept(logit, index, cut), count + 1, count)


@func
def _count(row: Any, cut: Any) -> Any:
    return block_sum(sum(_fold(row, _add_one, cut, int32(0), _UNROLLED, cut[0].dtype)), block_dim.x)


@func
def _in_order(bits: Any) -> Any:
    """Turns the bits of floats into integers in the same order, and back."""
    return ops.select(bits < 0, bits ^ ((1 << 8 * bits.dtype.itemsize - 1) - 1), bits)


@func
def _top_k(row: Any, top: Any, k: Any) -> Any:
    """The cut that keeps k tokens."""
    dtype = top.dtype
    integer = int32 if dtype == float32 else int64
    low, high = _in_order(bitcast(dtype(-math.inf), integer)), _in_order(bitcast(top, integer))
    count = int32(0)
    while count != k and low + 1 < high:
        middle = (low & high) + ((low ^ high) >> 1)
        count = _count(row, (bitcast(_in_order(middle), dtype), None))
        low, high = (middle, high) if count > k else (low, middle)
    logit = bitcast(_in_order(high), dtype)
    first, end = int32(0), int32(0) if count == k else int32(row.size)
    while count != k and first + 1 < end:  # among equal logits
        index = first + (end - first) // 2
        count = _count(row, (logit, index))
        first, end = (index, end) if count < k else (first, index)
    return logit, end


@func
def _add_weight(total: Any, logit: Any, index: Any, given: Any) -> Any:
    top, sharpness, cut = given
    below = ops.select(logit == top, top.dtype(0), logit - top)  # the top may be infinite
    weight = exp_of_negative(below * sharpness, top.dtype)
    return total + ops.select(_is_kept(logit, index, cut), weight, top.dtype(0))


@func
def _weigh(row: Any, given: Any, columns: Any) -> Any:
    """Fills in the weight of each column, and returns their sum."""
    dtype = columns.dtype
    sums = _fold(row, _add_weight, given, dtype(0), _COLUMNS // block_dim.x, dtype)
    sync_threads()
    for j, each in enumerate(sums):
        columns[j * block_dim.x + thread_idx.x] = each
    sync_threads()
    total = dtype(0)
    for each in columns:
        total += each
    return total


@func
def _fraction(bits: Any, dtype: Any) -> Any:
    """Never 0 or 1, which would favour the first token or the last, however unlikely."""
    return (dtype(int32(bits >> 9)) + 0.5) * 2.0**-23


@func
def _pick(row: Any, given: Any, columns: Any, total: Any, generator: Any) -> Any:
    """Only a token with some weight can be picked, however the sums are rounded."""
    dtype = columns.dtype
    target, passed, column = _fraction(generator.bits(), dtype) * total, dtype(0), int32(0)
    for j in range(_COLUMNS):
        column = ops.select((columns[j] > 0) & (passed <= target), int32(j), column)
        passed += columns[j]
    target, passed, token = _fraction(generator.bits(), dtype) * columns[column], dtype(0), column
    for i in range(column, row.size, _COLUMNS):
        weight = _add_weight(dtype(0), dtype(row[i]), i, given)
        token = ops.select((weight > 0) & (passed <= target), int32(i), token)
        passed += weight
    return token


@library_kernel
def _greedy(logits: Any, out: Any, dtype: Const) -> None:
    token = _best(_row(logits, block_idx.x), dtype)[1]
    if thread_idx.x == 0:
        _row(out, block_idx.x)[0] = token


@library_kernel
def _draw(
    logits: Any,
    steps: Any,
    out: Any,
    temperature: Any,
    top_k: Any,
    top_p: Any,
    seed_low: Any,
    seed_high: Any,
    step: Any,
    dtype: Const,
) -> None:
    row, columns = _row(logits, block_idx.x), shared(_COLUMNS, dtype)
    stream = uint32(block_idx.x), step if steps is None else step + uint32(steps[0])
    generator = random.generator((seed_low, seed_high), stream)
    top, sharpness = _best(row, dtype)[0], 1 / dtype(temperature)
    cut = dtype(-math.inf), int32(0)
    if top_k < row.size:
        cut = _top_k(row, top, top_k)

    token, enough = int32(-1), dtype(0)
    while True:
        total = _weigh(row, (top, sharpness, cut), columns)
        if token < 0:
            enough = total * top_p
        elif total < enough or total == 0:
            break
        token = _pick(row, (top, sharpness, cut), columns, total, generator)
        if top_p >= 1:
            break
        cut = dtype(row[token]), token
    if thread_idx.x == 0:
        _row(out, block_idx.x)[0] = token
