"""Matmul with integer codes in words, whose lanes are columns. A scale is applied once a group.

A block copies its rows of `a` to scratch memory, as floats or rounded to bytes, and multiplies
them by a run of panels.
"""

from typing import Any, NamedTuple

from numpy import float32, int8, int32, uint32

from treadle.blas.kernels.epilogue import Epilogue, batch_terms, finish
from treadle.blas.kernels.launching import wide_kernel, with_constants
from treadle.blas.kernels.operands import batch_item, code_in, panel_of
from treadle.blas.problems import BLOCK
from treadle.blas.provider import Encoding, Matmul, Run
from treadle.compiler import (
    Const,
    bitcast,
    block_idx,
    fma,
    func,
    local,
    prefetch,
    shared,
    thread_idx,
    warp,
)
from treadle.compiler.language import ops
from treadle.core import ceil_div
from treadle_cpu.blas import tuning
from treadle_cpu.blas.tuning import LINE_BYTES, WORD_DEPTH, WORD_TILE_ROWS, Tile
from treadle_cpu.target import Target

_RUN = 16  # bytes of a that share a scale. With 32, a language model loses twice the perplexity.
# A record holds a block of a row: its floats, or for each run the sum of its bytes, that times
# -offset, their scale, and the bytes.
_SUM, _START, _SCALE, _BYTES = range(4)
_RUN_WORDS = _BYTES + _RUN // 4
_ROUNDER = 3.0 * 2**22  # adding it leaves the nearest integer in a float32's low bits
_LEAST_PEAK = 2.0**-119  # 127 over it is finite


class _Words(NamedTuple):
    lanes: int
    height: int  # of a register tile
    vectors: int
    encoding: Encoding
    offset: int  # added to each code, for an instruction that takes them unsigned
    together: int  # the words of one dot product
    a_transposed: bool
    epilogue: Epilogue

    @property
    def bits(self) -> int:
        return 4 if self.encoding.nibbles else 8

    @property
    def ahead(self) -> int:
        """In blocks of k."""
        return tuning.WORD_AHEAD_BYTES // (4 * self.bits * self.encoding.panel)

    @property
    def record(self) -> int:
        """The words of scratch memory for a block of a row."""
        return BLOCK // _RUN * _RUN_WORDS if self.encoding.int8_activations else BLOCK

    @property
    def room(self) -> int:
        """The records that scratch memory holds."""
        return max(tuning.WORD_STAGED_BYTES // 4 // self.record, self.height * WORD_DEPTH // BLOCK)


def suits(problem: Matmul) -> bool:
    encoding = problem.encoding
    is_quick = encoding.int8_activations or problem.m <= tuning.WORD_FLOAT_ROWS
    fits = problem.accumulator is float32 and 0 < problem.k <= WORD_DEPTH
    return encoding.words and is_quick and fits


def plan_words(problem: Matmul, tile: Tile, target: Target, cores: int) -> Run:
    encoding, height = problem.encoding, 1 if problem.m == 1 else WORD_TILE_ROWS
    offset = 8 if encoding.nibbles else 128 * target.has_vnni
    vectors = encoding.panel // tile.lanes if height == 1 else tile.vectors // 2
    # Without VNNI, the products of a whole run of nibbles add up in 16 bits.
    together = 2 if encoding.nibbles and target.is_x86 and not target.has_vnni else 1
    config = _Words(
        tile.lanes,
        height,
        vectors,
        encoding,
        offset,
        together,
        problem.a_transposed,
        Epilogue.of(problem),
    )
    tiles, panels = ceil_div(problem.m, height), ceil_div(problem.out.shape[-1], encoding.panel)
    # Cutting the rows repeats the reading of b, and cutting the columns the copying of a.
    work = tiles * height * problem.n * problem.k // cores
    each = min(ceil_div(work, tuning.WORD_BLOCK_PRODUCTS), tuning.BLOCKS_PER_CORE)
    wanted = ceil_div(cores * max(each, 1), problem.batches)
    most_tiles = config.room // ceil_div(problem.k, BLOCK) // height
    down = max(min(wanted, tiles // 4), ceil_div(tiles, most_tiles))
    rows = ceil_div(tiles, down) * height
    grid = (min(ceil_div(wanted, down), panels), ceil_div(problem.m, rows), problem.batches)
    return with_constants(_words[grid, tile.lanes], grid[0], rows, config)


@func
def _read(a: Any, row: Any, k: Any, is_whole: Any, config: Any) -> Any:
    if is_whole or k < a.shape[0 if config.a_transposed else 1]:
        return float32(a[k, row] if config.a_transposed else a[row, k])
    return float32(0)


@func
def _stage(record: Any, a: Any, row: Any, first: Any, is_whole: Any, config: Any) -> None:
    if config.encoding.int8_activations:
        for run in tuple(range(BLOCK // _RUN)):
            _round(record[run * _RUN_WORDS :], a, row, first + run * _RUN, is_whole, config)
    else:
        for start in tuple(range(0, BLOCK, config.lanes)):
            place = start + thread_idx.x
            record[place] = bitcast(_read(a, row, first + place, is_whole, config), int32)


@func
def _round(record: Any, a: Any, row: Any, first: Any, is_whole: Any, config: Any) -> None:
    lanes, lane = config.lanes, thread_idx.x
    values, peak = local(_RUN // lanes, float32), int32(0)
    for i in tuple(range(_RUN // lanes)):
        # The low nibbles of a word meet four even k, and the high ones four odd.
        if not config.encoding.nibbles:
            values[i] = _read(a, row, first + i * lanes + lane, is_whole, config)
        elif lanes == 4:
            values[i] = _read(a, row, first + i // 2 * 8 + i % 2 + 2 * lane, is_whole, config)
        else:
            value = _read(a, row, first + i * lanes + lane, is_whole, config)
            values[i] = warp.shuffle(value, lane // 8 * 8 + lane % 4 * 2 + lane // 4 % 2)
        peak = max(peak, bitcast(values[i], int32) & 0x7FFFFFFF)  # as bits, so that a NaN wins
    peak = warp.max(peak)
    size = bitcast(max(peak, bitcast(float32(_LEAST_PEAK), int32)), float32)
    inverse, total = 127 / size, int32(0)
    for i in tuple(range(_RUN // lanes)):
        code = bitcast(fma(values[i], inverse, float32(_ROUNDER)), int32)
        code -= bitcast(float32(_ROUNDER), int32)
        record.view(int8)[4 * _BYTES + i * lanes + lane] = int8(code)
        total += code
    total = warp.sum(total)
    scale = size * float32(1 / 127) + (size - size)  # NaN for an infinity, which has no code
    record[_SCALE] = bitcast(scale, int32) if peak else int32(0)
    record[_SUM], record[_START] = bitcast(float32(total), int32), total * -config.offset


@func
def _operands(words: Any, config: Any) -> Any:
    """Codes as the dot product takes them: a byte each, plus the offset."""
    flips = 0x88888888 if config.encoding.nibbles else config.offset * 0x01010101
    words = tuple(word ^ bitcast(uint32(flips), int32) for word in words)
    if config.encoding.nibbles:
        return tuple(word >> shift & 0x0F0F0F0F for word in words for shift in (0, 4))
    else:
        return words


@func
def _word(record: Any, place: Any, lanes: Any) -> Any:
    """NEON multiplies by one lane of a register, so four words take only one of those."""
    if lanes != 4:
        return record[place]
    within = place % 4
    return warp.shuffle(record[place - within + thread_idx.x], within)


@func
def _dot(total: Any, codes: Any, record: Any, first: Any, config: Any) -> Any:
    """Adds the products of `codes` with the words of `record` from `first` on."""
    pairs = tuple(x for i, code in enumerate(codes) for x in (code, record[first + i]))
    if config.encoding.nibbles:
        return ops.native_dot_nibbles(total, *pairs)
    elif config.offset:
        return ops.native_dot_unsigned(total, *pairs)
    else:
        return ops.native_dot_signed(total, *pairs)


@func
def _integer_dots(dots: Any, rows: Any, b: Any, columns: Any, config: Any) -> None:
    """All the sums advance together, so that each operand is needed only briefly."""
    values, first, zeros = b
    totals, count = local(dots.shape, int32), _RUN * config.bits // 32
    for run in tuple(range(BLOCK // _RUN)):
        at = run * _RUN_WORDS
        for word in tuple(range(0, count, config.together)):
            span = tuple(first + run * count + word + i for i in range(config.together))
            codes = tuple(_operands(tuple(values[k, n] for k in span), config) for n in columns)
            for i, record in enumerate(rows):
                for v, some in enumerate(codes):
                    total = totals[i, v] if word else record[at + _START]
                    place = at + _BYTES + word * 8 // config.bits
                    totals[i, v] = _dot(total, some, record, place, config)
        for i, record in enumerate(rows):
            scale = bitcast(record[at + _SCALE], float32)
            for v, column in enumerate(columns):
                dot = float32(totals[i, v])
                if zeros is not None:
                    dot -= zeros[column] * bitcast(record[at + _SUM], float32)
                dots[i, v] = fma(dot, scale, dots[i, v]) if run else dot * scale


@func
def _float_dots(dots: Any, rows: Any, b: Any, columns: Any, config: Any) -> None:
    values, first, zeros = b
    per_word = 32 // config.bits
    # With too few sums to hide the latency of a multiply-add, odd steps get their own.
    chains = 2 if config.height == 1 and config.vectors < tuning.SUMS_IN_FLIGHT else 1
    totals = local((chains, *dots.shape), float32)
    for k in tuple(range(BLOCK)):
        words = tuple(values[first + k // per_word, n] for n in columns)
        codes = tuple(float32(code_in(word, k, config.bits)) for word in words)
        if zeros is not None:
            codes = tuple(codes[v] - zeros[column] for v, column in enumerate(columns))
        for i, record in enumerate(rows):
            for v, code in enumerate(codes):
                x, at = bitcast(_word(record, k, config.lanes), float32), (k % chains, i, v)
                totals[at] = code * x if k < chains else fma(code, x, totals[at])
    for i in range(len(rows)):
        for v in range(len(columns)):
            dots[i, v] = totals[0, i, v] + totals[1, i, v] if chains == 2 else totals[0, i, v]


@func
def _add_block(tile: Any, rows: Any, b: Any, block: Any, columns: Any, config: Any) -> None:
    """Adds the products of one block of k. `rows` are its records."""
    values, scales, zero_points = b
    encoding, dots = config.encoding, local(tile.shape, float32)
    group = block // (encoding.group // BLOCK) if encoding.group else 0
    codes = (values, block * config.bits, None if zero_points is None else zero_points[group])
    if encoding.int8_activations:
        _integer_dots(dots, rows, codes, columns, config)
    else:
        _float_dots(dots, rows, codes, columns, config)
    for i in range(len(rows)):
        for v, column in enumerate(columns):
            scale = float32(1) if scales is None else float32(scales[group, column])
            tile[i, v] = fma(dots[i, v], scale, tile[i, v])


@func
def _prefetch(b: Any, block: Any, config: Any) -> None:
    """A block of k of a panel, or past its end of the next one."""
    values, scales, _ = b
    width, group = config.encoding.panel, config.encoding.group
    for line in range(0, config.bits * width, LINE_BYTES // 4):
        prefetch(values[0], block * config.bits * width + line)
    if scales is not None:
        prefetch(scales[0], block // (group // BLOCK) * width)


@func
def _multiply(sums: Any, a: Any, matrix: Any, panel: Any, blocks: Any, config: Any) -> None:
    """sums[:height] = a tile of rows times one panel. `a` is (records, the tile's first)."""
    lanes, height, vectors = config.lanes, config.height, config.vectors
    b = panel_of(matrix, panel)
    for left in range(0, config.encoding.panel, vectors * lanes):
        columns = tuple(left + v * lanes + thread_idx.x for v in range(vectors))
        tile = local((height, vectors), float32)
        for i in range(height):
            for v in range(vectors):
                tile[i, v] = 0
        for block in range(blocks):
            if height == 1 or a[1] == 0:  # later tiles find the panel in the cache
                _prefetch(b, block + config.ahead, config)
            rows = tuple(a[0][a[1] + block * height + i] for i in range(height))
            _add_block(tile, rows, b, block, columns, config)
        for i in range(height):
            for v, column in enumerate(columns):
                sums[i, column] = tile[i, v]


@wide_kernel
def _words(
    all_a: Any,
    b: Any,
    group_scales: Any,
    zero_points: Any,
    bias: Any,
    c: Any,
    scale_a: Any,
    scale_b: Any,
    scale_out: Any,
    all_out: Any,
    alpha: Any,
    beta: Any,
    gain: Any,
    across: Any,
    block_rows: Any,
    config: Const,
) -> None:
    lanes, height, width = config.lanes, config.height, config.encoding.panel
    halves = config.epilogue.halves
    a, out = batch_item(all_a, block_idx.z), batch_item(all_out, block_idx.z)
    terms = batch_terms(bias, c, scale_a, scale_b, block_idx.z)
    depth, columns = a.shape[0 if config.a_transposed else 1], out.shape[1]
    top, blocks = block_idx.y * block_rows, ceil_div(depth, BLOCK)
    rows = min(block_rows, out.shape[0] - top)
    matrix, panels = (b, group_scales, zero_points), ceil_div(columns, width)
    start, end = panels * block_idx.x // across, panels * (block_idx.x + 1) // across
    for block in range(config.ahead):  # these arrive while a is copied
        _prefetch(panel_of(matrix, start), block, config)

    records = shared((config.room, config.record), int32)  # by tile, block of k and row
    for row in range(ceil_div(rows, height) * height):
        source = top + min(row, rows - 1)
        first = row // height * blocks * height + row % height
        for block in range(depth // BLOCK):
            _stage(records[first + block * height], a, source, block * BLOCK, True, config)
        if depth % BLOCK:
            last = blocks - 1
            _stage(records[first + last * height], a, source, last * BLOCK, False, config)
    warp.sync()

    # The second half of gated columns may start within a panel, and then takes two.
    sums = shared((height, (2 * halves - 1) * width), float32)
    for panel in range(start, end):
        left = panel * width
        gate, skew = divmod(left + columns, width)
        parts = 1 if halves == 1 else 2 if skew == 0 or gate + 1 == b.shape[0] else 3
        for row in range(0, rows, height):
            for part in range(parts):
                which = gate + part - 1 if part else panel
                target = sums[:, part * width :]
                _multiply(target, (records, row * blocks), matrix, which, blocks, config)
            warp.sync()
            for place in range(min(height, rows - row) * (width // lanes)):
                i, column = place // (width // lanes), place % (width // lanes) * lanes
                column += thread_idx.x
                if left + column < columns:
                    other = sums[i, width + skew + column] if halves == 2 else float32(0)
                    factors = (alpha, beta, gain, scale_out)
                    m, n = top + row + i, left + column
                    finish(out, m, n, sums[i, column], other, terms, factors, config.epilogue)
            warp.sync()
