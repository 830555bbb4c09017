"""Every size that the CPU provider's speed depends on. Results depend on them only in rounding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from treadle_cpu.target import Target

LINE_BYTES = 64

# A register tile has one of these numbers of rows; it uses the first that covers what is left.
TILE_HEIGHTS = (1, 2, 4, 6)
TILE_ROWS = TILE_HEIGHTS[-1]
SUMS_IN_FLIGHT = 8  # independent multiply-adds that keep the processor busy
NEAR_PREFETCH_BYTES = 4096  # how far ahead a block of one tile asks; others ask a slice ahead

# Matmul. A block owns one panel of columns and some rows, and goes through K in slices.
PANEL_BYTES = 256  # of a row of sums; narrower tiles take turns, and share the staging of a
DIRECT_DEPTH = 512  # a slice of packed weights that are read in place
STAGED_DEPTH = 256  # a slice that is first converted or transposed into scratch memory
MAX_BLOCK_ROWS = 384  # half of it is a multiple of TILE_ROWS and of the lanes
MIN_BLOCK_ROWS = 96
BLOCK_BYTES_OF_A = 384 * 1024  # stays in L2 from one panel to the next
BLOCKS_PER_CORE = 4  # rows are cut finer until there are this many
CONVERT_IN_REGISTERS_ROWS = 18  # up to here, each tile converts narrow packed weights itself
EDGE_WASTE = 0.03  # a ragged last panel that wastes this share of the work gets a narrower tile
STAGING_AHEAD = 8  # rows of b
DOT_ROWS = 24  # up to here, unpacked (N, K) weights are used as they lie
DOT_COLUMNS = 8  # and so is a b this narrow, for any M
ONE_ROW_COLUMNS = 4  # at least, of such weights
SWEEP_ROWS = 24  # up to here, (K, N) weights are used as they lie; a multiple of TILE_ROWS
SWEEP_COLUMNS = 1024
SWEEP_DEPTH = 8  # rows of b that are read side by side

# Matmul with codes in words.
WORD_DEPTH = 32768  # the longest K, whose rows of a fit scratch memory and need no compensation
WORD_FLOAT_ROWS = 16  # with more rows of floats, it pays to decode a slice once for all
WORD_TILE_ROWS = 4
WORD_STAGED_BYTES = 256 * 1024  # of a block's rows of a, unless one tile of rows takes more
WORD_AHEAD_BYTES = 4096
WORD_BLOCK_PRODUCTS = 1 << 22  # a core gets a further block only for so many multiply-adds

# Compensated sums, and the number of terms from one carry to the next.
COMPENSATED_DEPTH = 16384  # beyond this K, gemm carries after each slice
DOT_PERIOD = 256  # for each lane
VECTOR_DOT_PERIOD = 32  # NumPy spreads one dot product over many more lanes
SWEEP_PERIOD = 512
FLASH_PERIOD = 1024

# Attention.
KEY_TILE = 128
QUERY_VECTORS = 4  # of a block, which reads every key and value once
MAX_HEAD_BYTES = 4352  # of a key and a value together; more would overflow the scratch memory
MANY_KEYS = 256  # with room for fewer, keys are never split among blocks
DECODING_SHARES = 1 / 3, 3 / 4  # the most queries for each lane, over few keys and over many
DECODING_KEYS = 64  # of a tile, and so the period of its compensated sums
DECODING_ROWS = 4  # pairs of a query and a head, in registers together
DECODING_SETS = 4  # of such rows in a block, which read a tile in turn while it is in L1
COMBINED_ROWS = 32  # of a block that combines the results of split keys

# Softmax and the norms.
ROW_LANES = 32
SOFTMAX_KEPT = 32768

TRANSPOSE_BLOCK = 64


class Tile(NamedTuple):
    """The columns of a register tile."""

    dtype: type[Any]
    lanes: int
    vectors: int

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def panel(self) -> int:
        return PANEL_BYTES // np.dtype(self.dtype).itemsize

    def narrowed(self, columns: int) -> Tile:
        """The tile with the fewest vectors, by halves, that still covers `columns`."""
        vectors = self.vectors
        while vectors > 1 and vectors // 2 * self.lanes >= columns:
            vectors //= 2
        return self._replace(vectors=vectors)


def tile_for(target: Target, dtype: type[Any]) -> Tile:
    """TILE_ROWS rows of sums, one row of b and one element of a must fit the registers."""
    lanes = target.vector_bytes // max(np.dtype(dtype).itemsize, 4)
    return Tile(dtype, lanes, 4 if target.vector_registers >= 32 else 2)


HEIGHT_RANGES = tuple(zip((0, *TILE_HEIGHTS), TILE_HEIGHTS, strict=False))
