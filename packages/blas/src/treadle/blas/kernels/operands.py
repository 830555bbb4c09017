"""Reads the operands of a problem, however they are stored."""

from typing import Any, NamedTuple

from numpy import float16, float32, int8, int32, uint16

from treadle.blas.problems import Encoding
from treadle.compiler import bitcast, func


class Decoder(NamedTuple):
    """Reads a triple (values, scales, zero points) as `dtype`, but for a constant `factor`.

    Finite e4m3 values are read as the float16 with the same exponent and mantissa bits, which
    is 256 times smaller and takes half the instructions. The caller scales its sums instead.
    """

    dtype: type[Any]
    encoding: Encoding = Encoding()
    factor: int = 1

    @staticmethod
    def of(dtype: type[Any], stored: type[Any], encoding: Encoding) -> "Decoder":
        as_float16 = encoding.finite and stored.__name__ == "float8_e4m3fn"
        return Decoder(dtype, encoding, 256 if as_float16 else 1)


@func
def batch_item(array: Any, batch: Any) -> Any:
    """One matrix of a 4-D operand. Any other serves the whole batch."""
    if array is None:
        return None
    elif array.ndim == 4:
        return array[batch // array.shape[1], batch % array.shape[1]]
    else:
        return array


@func
def panel_of(matrix: Any, index: Any) -> Any:
    """One panel of a packed triple."""
    return tuple(None if array is None else array[index] for array in matrix)


@func
def stored(array: Any, k: Any, n: Any, encoding: Any) -> Any:
    if encoding.panel:
        return array[n // encoding.panel, k, n % encoding.panel]
    elif encoding.transposed:
        return array[n, k]
    else:
        return array[k, n]


@func
def code_in(word: Any, k: Any, bits: Any) -> Any:
    """The signed code that a word holds for `k`."""
    return (word << int32(32 - bits - (k * bits & 31))) >> (32 - bits)


@func
def decode(code: Any, matrix: Any, k: Any, k_of_group: Any, n: Any, decoder: Any) -> Any:
    """The value of `code`, found at (k, n). `k_of_group` is any k of the same group."""
    _, scales, zero_points = matrix
    encoding = decoder.encoding
    if encoding.words:
        value = decoder.dtype(code_in(code, k, 4 if encoding.nibbles else 8))
    elif encoding.nibbles:
        value = decoder.dtype((int32(code) << (28 - 4 * (k & 1))) >> 28)
    elif decoder.factor != 1:
        bits = uint16((int32(bitcast(code, int8)) << 7) & 0xBFFF)
        value = decoder.dtype(float32(bitcast(bits, float16)))
    else:
        value = decoder.dtype(code)
    group = k_of_group // encoding.group if encoding.group else 0
    if zero_points is not None:
        value -= stored(zero_points, group, n, encoding) * (1 / decoder.factor)
    if scales is not None:
        value *= stored(scales, group, n, encoding)
    return value


@func
def element(matrix: Any, k: Any, n: Any, decoder: Any) -> Any:
    encoding = decoder.encoding
    shift = encoding.nibbles + 2 * encoding.words
    code = stored(matrix[0], k >> shift if shift else k, n, encoding)
    return decode(code, matrix, k, k, n, decoder)


@func
def key_count(k: Any, page_table: Any, lengths: Any, batch: Any) -> Any:
    """How many keys a sequence of an attention problem has."""
    room = k.shape[2] if page_table is None else k.shape[2] * page_table.shape[1]
    if lengths is None:
        return room
    else:
        length = lengths[batch]
        assert 0 <= length <= room, "lengths must lie between 0 and the number of keys"
        return int32(length)


@func
def cached_row(
    cache: Any, page_table: Any, batch: Any, head: Any, position: Any, page_size: Any = None
) -> Any:
    """The key, value or scale at one position of a sequence. A constant `page_size` is quicker."""
    if page_table is None:
        return cache[batch, head, position]
    else:
        size = cache.shape[2] if page_size is None else page_size
        page = page_table[batch, position // size]
        assert 0 <= page < cache.shape[0], "page_table names a page that k and v do not have"
        return cache[int32(page), head, position % size]
