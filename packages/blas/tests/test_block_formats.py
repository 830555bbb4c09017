"""q4_0 and q8_0, and parts of quantised weights."""

import pickle

import numpy as np
import pytest

from treadle import blas
from treadle.blas.unpacking import unpack
from treadle.core import ArgumentError, KernelError


def through_gguf(weight, format):
    quants = pytest.importorskip("gguf.quants")
    kind = quants.GGMLQuantizationType[format.upper()]
    return quants.dequantize(quants.quantize(weight, kind), kind)


def block_errors(restored, weight):
    return np.square(restored.astype(np.float64) - weight).reshape(-1, 32).sum(axis=1)


@pytest.mark.parametrize(("format", "bits"), [("q4_0", 4.5), ("q8_0", 8.5)])
def test_no_block_has_more_error_than_in_gguf(on, format, bits):
    normal = on.normal(64, 256)
    tails, positive = on.random.standard_t(3, (16, 256)), on.random.uniform(size=(16, 256))
    parts = [normal, tails, positive, normal[:8] * 1e-3, normal[:1] * 0, normal[:8] * 1e4]
    weight = np.concatenate([*parts, through_gguf(normal[:8], format)], dtype=np.float32)
    q = blas.quantize(weight, format)
    assert 8 * q.nbytes == bits * weight.size and q.scales.dtype == np.float16
    ours = block_errors(blas.dequantize(q).numpy(), weight)
    theirs = block_errors(through_gguf(weight, format), weight)
    assert (ours <= theirs * (1 + 1e-4)).all()
    assert ours[:512].sum() < 0.91 * theirs[:512].sum()
    assert q.error.rms == pytest.approx(np.sqrt(ours.sum() / weight.size), rel=1e-3)


@pytest.mark.parametrize("format", ["q4_0", pytest.param("q8_0", marks=pytest.mark.slow)])
def test_linear_takes_them(on, format):
    q = blas.quantize(on.normal(70, 291), format)
    values, packed = blas.dequantize(q).numpy().astype(np.float64), blas.pack(q)
    for m, weight in ((1, q), (40, q), (1, packed), (7, packed), (40, packed)):
        x = on.normal(m, 291)
        on.check(blas.linear(x, weight), x @ values.T, "float32")


def test_what_they_cannot_hold_is_refused(cpu):
    weight = cpu.normal(3, 40)
    for scale, word in ((1e6, "large"), (1e-9, "small")):
        with pytest.raises(ArgumentError, match=f"too {word} .* 'int4' with group_size=32"):
            blas.quantize(weight * np.float32(scale), "q4_0")
        assert blas.quantize(weight * np.float32(scale), "int4", group_size=32).error.snr_db > 18
    for options in ({"group_size": 64}, {"symmetric": False}, {"per": "tensor"}):
        with pytest.raises(ArgumentError, match="always symmetric"):
            blas.quantize(weight, "q8_0", **options)
    weight[2, 39] = np.nan
    with pytest.raises(ArgumentError, match="channel 2"):
        blas.quantize(weight, "q4_0")
    for shape in ((0, 4), (4, 0), (2, 3, 5)):
        restored = blas.dequantize(blas.quantize(np.zeros(shape, np.float32), "q4_0"))
        assert restored.shape == shape and not restored.numpy().any()


def test_scales_are_float32_unless_asked(cpu):
    codes, scales = np.int8([[1, -2, 3, 4]]), np.float16([[0.5, -2]])
    assert blas.Quantized(codes, scales, group_size=2).scales.dtype == np.float32
    q = blas.Quantized(codes, scales, group_size=2, scale_dtype=np.float16)
    q = pickle.loads(pickle.dumps(q))
    assert q.nbytes == 8 and blas.dequantize(q).tolist() == [[0.5, -1, -6, -8]]
    with pytest.raises(ArgumentError, match="scale_dtype is float64"):
        blas.Quantized(codes, 1.0, scale_dtype=np.float64)


SCHEMES = [
    ("q4_0", {}),
    ("int8", {"per": "tensor", "symmetric": False}),
    pytest.param("int4", {"group_size": 16, "symmetric": False}, marks=pytest.mark.slow),
    pytest.param("fp8", {}, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("format", "options"), SCHEMES)
def test_slices(cpu, format, options):
    q = blas.quantize(cpu.normal(9, 101), format, **options)
    values = blas.dequantize(q).numpy()
    for key in (np.s_[2:7], np.s_[-1:], np.s_[4:4], np.s_[::-2], np.s_[:, 32:], np.s_[1:, 64:75]):
        np.testing.assert_array_equal(blas.dequantize(q[key]).numpy(), values[key])
    x = cpu.normal(1, 43)
    for part in (q[1:, 32:75], blas.pack(q[1:, 32:75])):
        cpu.check(blas.linear(x, part), x.astype(np.float64) @ values[1:, 32:75].T)


def test_bad_slices(cpu):
    q = blas.quantize(cpu.normal(9, 101), "q4_0")
    for key in (np.s_[:, 16:], np.s_[:, ::2], np.s_[:, 32:32]):
        with pytest.raises(ArgumentError, match="multiple of 32"):
            q[key]
    for key in (3, [1, 2], np.s_[:, 3]):
        with pytest.raises(ArgumentError, match="takes slices"):
            q[key]


@pytest.mark.parametrize(("format", "options"), SCHEMES)
def test_gather_decodes_rows(on, format, options):
    q, indices = blas.quantize(on.normal(70, 141), format, **options), np.int32([[69, 0], [33, 33]])
    for table in (q, blas.pack(q)):
        on.check(blas.gather(table, indices), blas.dequantize(q).numpy()[indices], "float32")


def test_gather_from_packed_floats_and_bad_indices(cpu):
    weight = cpu.normal(70, 9, dtype="float16")
    packed, indices = blas.pack(weight), cpu.random.integers(0, 70, (4, 3, 4))[::2, :2, ::3]
    for _ in range(4):  # later calls are replayed
        result = blas.gather(packed, indices)
        assert result.dtype == np.float16 and (result.numpy() == weight[indices]).all()
    for index in (70, -1, 2**32):  # the first lies in the last panel's padding
        with pytest.raises(KernelError, match="outside the table"):
            blas.gather(packed, np.int64([index]))


@pytest.mark.parametrize(("format", "options"), SCHEMES)
def test_packing_can_be_undone(on, format, options):
    weight = on.normal(70, 101)
    q = blas.quantize(weight, format, **options)
    for activations in (None, "int8")[: 1 + (format in ("q4_0", "int8"))]:
        codes, found = unpack(blas.pack(q, activations=activations))
        assert found == activations and codes.format == q.format
        np.testing.assert_array_equal(blas.dequantize(codes), blas.dequantize(q))
    np.testing.assert_array_equal(unpack(blas.pack(weight))[0], weight)
