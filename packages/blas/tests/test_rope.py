import numpy as np
import pytest

from treadle import blas
from treadle.core import ArgumentError
from treadle.runtime import asarray

ON_OPENCL_TOO = True


def reference(x, positions, base=10000.0, interleaved=False):
    width = x.shape[-1]
    angles = positions[..., None] * base ** (-np.arange(0, width, 2) / width)
    turns = np.exp(1j * (angles[:, None] if positions.ndim == 2 else angles))
    halves = np.s_[..., : width // 2], np.s_[..., width // 2 :]
    first, second = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else halves
    result = x.astype(np.float64)
    turned = (result[first] + 1j * result[second]) * turns
    result[first], result[second] = turned.real, turned.imag
    return result


@pytest.mark.parametrize("interleaved", [False, True])
def test_late_positions_are_as_accurate_as_early_ones(on, interleaved):
    x = on.normal(2, 19, 7, 80)
    positions = np.int32([[0, 1, 2, 100_000, 131_071, 2**24 + 1, 2**28], np.arange(-3, 4) * 99_991])
    for each in (positions, positions[0]):
        result = blas.rope(x, each, 500000.0, interleaved)
        on.check(result, reference(x, each, 500000.0, interleaved), "float32", slack=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_dtypes_and_any_number_of_axes(on, dtype):
    positions = np.uint8([3, 0, 200])
    for x in (on.normal(3, 6, dtype=dtype), on.normal(3, 4, 5, 3, 6, dtype=dtype)[::2, ::3, ::2]):
        on.check(blas.rope(asarray(x), positions), reference(x, positions), dtype)
    assert blas.rope(x[:0], positions).shape == (0, 2, 3, 3, 6)


def test_in_place_on_a_view_again_and_again(on):
    qkv, positions = on.normal(2, 3, 5, 16), np.int32([5, 70_000, 9])
    on_device, steps = asarray(qkv, copy=True), asarray(positions)
    view = on_device[:, :, :4].swapaxes(1, 2)
    for _ in range(5):
        assert blas.rope(view, steps, out=view) is view
    qkv[:, :, :4] = reference(qkv[:, :, :4].swapaxes(1, 2), 5 * positions).swapaxes(1, 2)
    on.check(on_device, qkv)


@pytest.mark.parametrize(
    ("shape", "positions", "base", "message"),
    [
        ((2, 5), [0, 1], 10, "even D"),
        ((4,), [0], 10, "even D"),
        ((2, 4), [0], 10, r"must be \(2,\)"),
        ((3, 2, 4), [[0, 1]] * 3, 10, r"must be \(2,\) for"),
        ((2, 4), [0.0, 1.0], 10, "must hold integers"),
        ((2, 4), [0, 1], 0.5, "at least 1"),
        ((2, 4), [0, 1], np.nan, "finite"),
    ],
)
def test_bad_arguments(cpu, shape, positions, base, message):
    with pytest.raises(ArgumentError, match=message):
        blas.rope(cpu.normal(*shape), np.array(positions), base)
