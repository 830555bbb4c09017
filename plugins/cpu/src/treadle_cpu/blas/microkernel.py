"""The register tile: a few rows of `a`, broadcast one element at a time, times vectors of `b`."""

from typing import Any, NamedTuple

from treadle.blas.kernels.operands import Decoder, element
from treadle.compiler import fma, func, local, prefetch, thread_idx
from treadle_cpu.blas.tuning import HEIGHT_RANGES, LINE_BYTES, SUMS_IN_FLIGHT, TILE_ROWS, Tile


class Product(NamedTuple):
    tile: Tile
    decoder: Decoder  # of b, which is (K, width)
    width: int  # that of the tile, times a power of two
    a_transposed: bool = False
    repeats: bool = False  # whether a product may have several times `width` columns


@func
def multiply(
    sums: Any,
    extents: Any,
    a: Any,
    b: Any,
    product: Any,
    keep: Any = False,
    factors: Any = None,
    ahead: Any = None,
) -> None:
    """sums[:rows, :columns] = a @ b, plus what `sums` held (times its column's factor) if `keep`.

    `extents` is (rows, columns, depth), `a` is (matrix, first row, first k), and `b` is ((values,
    scales, zero points), first k). At most TILE_ROWS rows are made, and `sums` must have room for
    that many. `ahead` is (array, start, stride, bytes): what to prefetch. Each vector of `b` that
    is read moves it on by `stride` elements, which are at most `bytes`.
    """
    rows, columns, depth = extents
    lanes = product.tile.lanes
    for shorter, height in reversed(HEIGHT_RANGES):
        if rows > shorter:
            # Fewer rows leave registers for more columns.
            times = 4 if height == 1 else 2 if height == 2 else 1
            vectors = min(product.tile.vectors * times, product.width // lanes)
            shape = (shorter, height, vectors)
            once = not product.repeats and vectors * lanes == product.width
            for left in range(0, 1 if once else columns, vectors * lanes):
                _multiply(sums, rows, left, a, b, depth, product, keep, factors, ahead, shape)
            return


@func
def multiply_edge(
    sums: Any, extents: Any, a: Any, b: Any, product: Any, keep: Any, vectors: Any
) -> None:
    """The `vectors` after these extents, in little code: any rows take as long as the most."""
    rows, left, depth = extents
    _multiply(sums, rows, left, a, b, depth, product, keep, None, None, (0, TILE_ROWS, vectors))


@func
def _multiply(
    sums: Any,
    rows: Any,
    left: Any,
    a: Any,
    b: Any,
    depth: Any,
    product: Any,
    keep: Any,
    factors: Any,
    ahead: Any,
    shape: Any,
) -> None:
    dtype, lanes, _ = product.tile
    _, height, vectors = shape
    # With too few sums to hide the latency of a multiply-add, odd steps get their own.
    chains = 2 if height == 1 and vectors < SUMS_IN_FLIGHT else 1
    tile = local((chains, height, vectors), dtype)
    for chain in range(chains):
        for i in range(height):
            for v in range(vectors):
                tile[chain, i, v] = 0

    together = 2 if product.decoder.encoding.nibbles else chains  # two steps read the same bytes
    for step in range(depth // together):
        for odd in range(together):
            k = step * together + odd
            _step(tile[odd % chains], rows, left, a, b, k, product, shape)
            if ahead is not None:
                _prefetch(ahead, left // lanes * depth + k * vectors, vectors)
    if together == 2 and depth % 2 == 1:
        _step(tile[0], rows, left, a, b, depth - 1, product, shape)

    if chains == 2:
        for v in range(vectors):
            tile[0, 0, v] += tile[1, 0, v]
    if keep:  # only now, since each small product would be rounded to the old sum's last digit
        for i in range(height):
            for v in range(vectors):
                column = left + v * lanes + thread_idx.x
                old, new = sums[i, column], tile[0, i, v]
                tile[0, i, v] = old + new if factors is None else fma(old, factors[column], new)
    for i in range(height):
        for v in range(vectors):
            sums[i, left + v * lanes + thread_idx.x] = tile[0, i, v]


@func
def _prefetch(ahead: Any, done: Any, vectors: Any) -> None:
    array, start, stride, nbytes = ahead
    for v in range(0, vectors, max(LINE_BYTES // nbytes, 1)):
        prefetch(array, start + (done + v) * stride)


@func
def _step(
    tile: Any, rows: Any, left: Any, a: Any, b: Any, k: Any, product: Any, shape: Any
) -> None:
    dtype, lanes, _ = product.tile
    shorter, height, vectors = shape
    matrix, top, first = a
    b_row = local(vectors, dtype)
    for v in range(vectors):
        b_row[v] = element(b[0], b[1] + k, left + v * lanes + thread_idx.x, product.decoder)
    for i in range(height):
        row = top + (i if i <= shorter else min(i, rows - 1))  # a missing row repeats the last
        value = dtype(matrix[first + k, row] if product.a_transposed else matrix[row, first + k])
        for v in range(vectors):
            tile[i, v] = fma(value, b_row[v], tile[i, v])
