"""The register tile: a few rows of `a`, broadcast one element at a time, times vectors of `b`."""

from typing import Any, NamedTuple

from treadle.blas.kernels.operands import Decoder, element
from treadle.compiler import fma, func, local, prefetch, thread_idx
from treadle_cpu.blas.tuning import HEIGHT_RANGES, PREFETCHES_PER_STEP, TILE_ROWS, Tile


class Product(NamedTuple):
    tile: Tile
    decoder: Decoder  # of b, which is (K, tile.width)
    a_transposed: bool = False


@func
def multiply(
    sums: Any,
    rows: Any,
    a: Any,
    b: Any,
    depth: Any,
    product: Any,
    keep: Any = False,
    factors: Any = None,
    ahead: Any = None,
) -> None:
    """sums[:rows] = a @ b, plus what `sums` held (times its column's `factors`) if `keep`.

    `a` is (matrix, first row, first k), `b` is ((values, scales, zero points), first k). At most
    TILE_ROWS rows are made; `sums` must have room for that many. `ahead` is (array, start, step):
    what to prefetch, step after step.
    """
    for shorter, height in reversed(HEIGHT_RANGES):
        if rows > shorter:
            _multiply(sums, rows, a, b, depth, product, keep, factors, ahead, shorter, height)
            return


@func
def multiply_tallest(
    sums: Any, rows: Any, a: Any, b: Any, depth: Any, product: Any, keep: Any
) -> None:
    """`multiply` in less code, for where it is seldom run: any rows take as long as the most."""
    _multiply(sums, rows, a, b, depth, product, keep, None, None, 0, TILE_ROWS)


@func
def _multiply(
    sums: Any,
    rows: Any,
    a: Any,
    b: Any,
    depth: Any,
    product: Any,
    keep: Any,
    factors: Any,
    ahead: Any,
    shorter: Any,
    height: Any,
) -> None:
    dtype, lanes, vectors = product.tile
    # One row has too few sums to hide the latency of a multiply-add, so odd steps get their own.
    chains = 2 if height == 1 else 1
    tile = local((chains, height, vectors), dtype)
    for chain in range(chains):
        for i in range(height):
            for v in range(vectors):
                tile[chain, i, v] = 0
    if keep:
        for i in range(height):
            for v in range(vectors):
                old = sums[i, v * lanes + thread_idx.x]
                tile[0, i, v] = old if factors is None else old * factors[v * lanes + thread_idx.x]

    for step in range(depth // chains):
        for chain in range(chains):
            _step(tile[chain], rows, a, b, step * chains + chain, product, shorter, height)
            if ahead is not None:
                array, start, stride = ahead
                for line in range(PREFETCHES_PER_STEP):
                    prefetch(
                        array,
                        start + ((step * chains + chain) * PREFETCHES_PER_STEP + line) * stride,
                    )
    if chains == 2 and depth % 2 == 1:
        _step(tile[0], rows, a, b, depth - 1, product, shorter, height)

    for i in range(height):
        for v in range(vectors):
            total = tile[0, i, v] + tile[1, i, v] if chains == 2 else tile[0, i, v]
            sums[i, v * lanes + thread_idx.x] = total


@func
def _step(
    tile: Any, rows: Any, a: Any, b: Any, k: Any, product: Any, shorter: Any, height: Any
) -> None:
    dtype, lanes, vectors = product.tile
    matrix, top, left = a
    b_row = local(vectors, dtype)
    for v in range(vectors):
        b_row[v] = element(b[0], b[1] + k, v * lanes + thread_idx.x, product.decoder)
    for i in range(height):
        row = top + (i if i <= shorter else min(i, rows - 1))  # a missing row repeats the last
        value = dtype(matrix[left + k, row] if product.a_transposed else matrix[row, left + k])
        for v in range(vectors):
            tile[i, v] = fma(value, b_row[v], tile[i, v])
