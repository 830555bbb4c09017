"""`td.random.generator`."""

import itertools
import math

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.compiler.prelude.random import philox
from treadle.core import KernelError
from treadle.runtime import kernel
from treadle.testing.generated.values import philox_words

# Counter, key and result, from the known-answer tests of Random123 (D. E. Shaw Research).
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


@kernel
def rounds(given, out):
    i = tc.global_idx.x
    out[i] = philox(tuple(given[i, :4]), tuple(given[i, 4:]))


def test_philox_gives_its_known_answers(backend):
    rows = np.uint32([[int(word, 16) for word in line.split()] for line in KNOWN_ANSWERS])
    out = np.zeros((3, 4), np.uint32)
    backend.launch(rounds, 1, 3, rows[:, :6], out)
    assert out.tolist() == rows[:, 6:].tolist()
    assert list(itertools.islice(philox_words(0, 0), 4)) == rows[0, 6:].tolist()


@tc.func
def drop(rng, count):
    for _ in range(count):
        rng.bits()


@kernel
def draws(seed, first, out):
    i = tc.global_idx.x
    rng = tc.random.generator(seed, first + i)
    out[i, 0] = rng.bits()
    drop(rng, i % 7)
    out[i, 1] = rng.bits() if i % 2 else 0
    out[i, 2:] = rng.bits(), rng.bits()


@pytest.mark.parametrize(
    ("seed", "first", "block"), [(0, 0, 40), (-5, -3, 8), (2**64 - 2**40 + 9, 2**33, 20)]
)
def test_bits_depend_on_the_seed_and_the_stream_alone(backend, seed, first, block):
    backend.require(*["int64"] * (seed > 2**31))
    out, expected = np.zeros((40, 4), np.uint32), []
    backend.launch(draws, 40 // block, block, seed, first, out)
    for i in range(40):
        head, *rest = itertools.islice(philox_words(seed, first + i), 10)
        expected.append([head, *([] if i % 2 else [0]), *rest[i % 7 :]][:4])
    assert out.tolist() == expected


@kernel
def floats(out):
    rng = tc.random.generator(7, tc.global_idx.x)
    out[tc.global_idx.x] = rng.uniform(out.dtype), rng.normal(dtype=out.dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_come_from_the_bits(backend, dtype):
    backend.require_dtype(dtype)
    out, digits = np.zeros((32, 2), dtype), np.finfo(dtype).nmant + 1
    backend.launch(floats, 1, 32, out)
    for i, (uniform, normal) in enumerate(out.tolist()):
        w = list(itertools.islice(philox_words(7, i), 6))
        if dtype is np.float64:
            first, size, turn = (((w[k] >> 5 << 26) + (w[k + 1] >> 6)) / 2**53 for k in (0, 2, 4))
            size = 1 - size
        else:
            first, size, turn = (
                (w[0] >> 32 - digits) / 2**digits,
                (w[1] + 0.5) / 2**32,
                (w[2] >> 8) / 2**24,
            )
        assert uniform == first
        expected = math.sqrt(-2 * math.log(size)) * math.cos(math.tau * turn)
        assert normal == pytest.approx(expected, abs=2.0 ** (6 - digits))


@kernel
def whole_numbers(low, high, out):
    rng = tc.random.generator(3, tc.global_idx.x)
    for k in range(out.shape[1]):
        out[tc.global_idx.x, k] = rng.integers(low, high)


def reference_integer(words, low, high):
    count, bits = high - low, 32 if high - low < 2**32 else 64
    while True:
        word = next(words) if bits == 32 else next(words) << 32 | next(words)
        if word * count % 2**bits >= 2**bits % count:
            return low + (word * count >> bits)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 4, "i4"), (-(2**31), 2**30, "i4"), (5, 2**31 + 9, "i8"), (-(2**63), 2**62, "i8")],
)
def test_integers_drop_the_draws_that_would_bias_them(backend, low, high, dtype):
    backend.require_dtype(dtype)
    out = np.zeros((16, 5), dtype)
    backend.launch(whole_numbers, 1, 16, low, high, out)
    streams = [philox_words(3, i) for i in range(16)]
    assert out.tolist() == [[reference_integer(s, low, high) for _ in range(5)] for s in streams]


def test_an_empty_range_is_a_fault(backend):
    with pytest.raises(KernelError, match=r"integers\(4, 4\) has nothing"):
        whole_numbers[1, 1](4, 4, np.zeros((1, 1), np.int32))
