"""Random numbers from Philox4x32-10 (Salmon and others, "Parallel random numbers", 2011)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.compiler.language import Const, ops
from treadle.core.errors import ArgumentError

WEAK_LITERALS = True
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def philox(counter: Any, key: Any) -> Any:
    """Four uint32 words, from a counter of four and a key of two."""
    (a, b, c, d), (k0, k1), (m0, m1) = counter, key, _MULTIPLIERS
    for _ in tuple(range(10)):
        a, b, c, d = ops.mulhi(c, m1) ^ b ^ k0, c * m1, ops.mulhi(a, m0) ^ d ^ k1, a * m0
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return a, b, c, d


def _integer(value: Any, what: Const) -> Any:
    if not isinstance(value, int):
        raise ArgumentError(f"{what} must be an integer. Convert it with int().")
    return value


def _words(value: Any, what: Const) -> Any:
    """The low and the high word of an integer modulo 2**64, whatever its type."""
    if isinstance(value, tuple) and len(value) == 2:
        return [np.uint32(_integer(word, what)) for word in value]
    return np.uint32(_integer(value, what)), np.uint32(value >> 32)


def generator(seed: Any, stream: Any = 0) -> Generator:
    zero = np.uint32(0)
    counter = zero, zero, *_words(stream, "a stream")
    return Generator(_words(seed, "a seed"), counter, (zero,) * 4, 0)


@dataclass
class Generator:
    """The key is the seed. The counter's high half is the stream, and its low half counts."""

    _key: Any
    _counter: Any
    _unused: Any  # of which the first `_left` have not been drawn
    _left: Any

    def bits(self) -> Any:
        if self._left == 0:
            self._unused, self._left = philox(self._counter, self._key), 4
            low, high = self._counter[0] + 1, self._counter[1]
            self._counter = low, high + (low == 0), *self._counter[2:]
        first = self._unused[0]
        self._unused, self._left = (*self._unused[1:], first), self._left - 1
        return first

    def uniform(self, dtype: Const = np.float32) -> Any:
        """A multiple of the type's smallest step below 1, so that no rounding gives 1."""
        digits = _float_type(dtype)[1]
        if digits > 32:
            high, low = self.bits() >> 5, self.bits() >> 6
            return (np.float64(high) * 2.0**26 + np.float64(low)) * 2.0**-53
        return _float_type(dtype)[0](
            np.float32(np.int32(self.bits() >> 32 - digits)) * 2.0**-digits
        )

    def normal(self, dtype: Const = np.float32) -> Any:
        """By the Box-Muller transform."""
        type, digits = _float_type(dtype)
        if digits > 32:
            size, turn = 1 - self.uniform(type), self.uniform(type)
        else:  # all 32 bits, for a tail that reaches 6.7 standard deviations
            size, turn = (np.float32(self.bits()) + 0.5) * 2.0**-32, self.uniform()
        return type(math.sqrt(max(-2 * math.log(size), 0)) * math.cos(math.tau * turn))

    def integers(self, low: Any, high: Any = None) -> Any:
        if high is None:
            low, high = 0, low
        assert _integer(low, "low") < _integer(high, "high"), (
            f"integers({low}, {high}) has nothing to choose from"
        )
        type = (low.dtype(0) + high.dtype(0)).dtype
        assert type.kind != "u" or low >= 0, f"integers from {low} need a signed upper bound"
        if type.itemsize < 8:
            return type(np.uint32(low) + self._below(np.uint32(high) - np.uint32(low)))
        count = np.uint64(high) - np.uint64(low)
        # The numbers depend on the bounds alone, and not on their types.
        drawn = self._below(count) if count >> 32 else np.uint64(self._below(np.uint32(count)))
        return type(np.uint64(low) + drawn)

    def _below(self, count: Any) -> Any:
        """Lemire's method: a draw is dropped if it would favour some numbers."""
        while True:
            word = count.dtype(self.bits())
            if count.dtype.itemsize == 8:
                word = word << 32 | self.bits()
            rest = word * count
            if rest >= count or rest >= ops.rem(0 - count, count):
                return ops.mulhi(word, count)


def _float_type(dtype: Const) -> Any:
    """The type, and the number of digits that it has."""
    type: Any = np.dtype(dtype).type
    if type.kind != "f":
        raise ArgumentError(f"expected a float dtype, got {type}. Use integers() or bits().")
    return type, np.finfo(type).nmant + 1
