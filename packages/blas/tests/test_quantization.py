import numpy as np
import pytest

from treadle import blas
from treadle.core import ArgumentError, as_dtype
from treadle.runtime import asarray, memory_stats, synchronize

SCHEMES = [
    ("int8", {}),
    ("int8", {"per": "tensor", "symmetric": False}),
    ("int4", {"group_size": 32}),
    ("int4", {"group_size": 7, "symmetric": False}),
    ("float8_e4m3fn", {}),
    ("float8_e4m3fn", {"group_size": 16, "symmetric": False}),
    ("float8_e5m2", {"per": "tensor"}),
]


def expanded(q):
    """The documented meaning of the stored arrays, in NumPy."""
    codes, depth = q.values.numpy(), q.shape[-1]
    if q.format == "int4":
        pairs = np.stack([codes & 15, codes >> 4], axis=-1).astype(int)
        codes = ((pairs ^ 8) - 8).reshape(len(codes), -1)[:, :depth]

    def spread(array):
        return np.repeat(array.numpy(), q.group_size or depth, axis=1)[:, :depth]

    zero = 0 if q.zero_points is None else spread(q.zero_points)
    return (codes.astype(np.float64) - zero) * spread(q.scales), spread(q.scales)


@pytest.mark.parametrize(("format", "options"), SCHEMES)
def test_round_trip_and_statistics(on, format, options):
    weight = on.normal(9, 77) + 0.5
    weight[3] = 0
    q = blas.quantize(weight, format, **options)
    values, scales = expanded(q)
    on.check(blas.dequantize(q), values, "float32")
    error = np.abs(values - weight)
    half_step = {"float8_e4m3fn": 16, "float8_e5m2": 4096}.get(format, 0.5)
    assert (error <= scales * half_step * 1.001).all()
    assert q.error.max_abs == pytest.approx(error.max(), rel=1e-3)
    assert q.error.rms == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-3)
    snr_db = 10 * np.log10(np.sum(weight**2) / np.sum(error**2))
    assert q.error.snr_db == pytest.approx(snr_db, rel=1e-3)
    assert snr_db > {"int8": 38, "int4": 18}.get(format, 24)


@pytest.mark.parametrize(("format", "options"), [SCHEMES[i] for i in (1, 2, 3, 5)])
def test_linear_takes_quantised_weights(on, format, options):
    q = blas.quantize(on.normal(70, 291), format, **options)
    values, packed = expanded(q)[0], blas.pack(q)
    for m, weight in ((1, q), (27, q), (1, packed), (27, packed)):
        x = on.normal(m, 291)
        on.check(blas.linear(x, weight), x @ values.T, "float32")


def test_swiglu_whose_second_half_starts_inside_a_panel(on):
    q, x = blas.quantize(on.normal(202, 40), "int4", group_size=16), on.normal(7, 40)
    first, second = np.split(x @ expanded(q)[0].T, 2, axis=1)
    result = blas.linear(x, blas.pack(q), activation="swiglu")
    on.check(result, first / (1 + np.exp(-first)) * second)


def test_every_finite_e4m3_code_multiplies_exactly(on):
    codes = np.arange(256, dtype=np.uint8).view(as_dtype("float8_e4m3fn")).astype(np.float32)
    weight = np.stack([np.nan_to_num(codes), np.full(256, 448, np.float32)], axis=1)
    result = blas.linear(np.float32([[1, 0]]), blas.pack(blas.quantize(weight, "fp8")))
    np.testing.assert_array_equal(result.numpy()[0], weight[:, 0])


def test_weights_are_never_expanded(on):
    q, x = blas.quantize(on.normal(512, 512), "int8"), asarray(on.normal(1, 512))
    synchronize()
    with type(x.runtime)(x.device) as runtime:
        q = blas.Quantized(q.values.to(runtime), q.scales.to(runtime))
        blas.linear(x.to(runtime), q).numpy()
        assert memory_stats(runtime).peak < 1.2 * q.nbytes


def test_codes_from_elsewhere(cpu):
    q = blas.Quantized(np.int8([[1, -2], [3, 4]]), [0.5, 2.0], [1, 0])
    assert q.error is None
    assert blas.dequantize(q).tolist() == [[0, -1.5], [6, 8]]


def test_other_shapes(cpu):
    cube = cpu.normal(2, 3, 5)
    assert np.abs(blas.dequantize(blas.quantize(cube)).numpy() - cube).max() < 0.02
    for shape in ((0, 4), (4, 0)):
        assert blas.dequantize(blas.quantize(np.zeros(shape, np.float32), "int4")).shape == shape


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_refused(on, bad):
    with pytest.raises(ArgumentError, match="channel 1"):
        blas.quantize(np.float32([[1, 2], [3, bad]]))
