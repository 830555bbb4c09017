"""Each function takes x (5, 8) and y (8,)."""

import numpy as np
import pytest

from treadle import blas, xp
from treadle.compiler import func
from treadle.core import UnsupportedError
from treadle.grad import Tape


def assigned(x, y):
    x[[0, 3, 0]] = xp.stack([y, y * y, y**3])
    x[x > 0.7] = y[0]
    x[[1, 1], [2, 2]] = y[:2]
    return x


def attending(x, y, **options):
    q, k = x[:4].reshape(1, 2, 2, 8), (x * y)[None, None]
    return blas.attention(q, k, k[..., :3], **options)


def with_extensions(x, y):
    result, lse = attending(x, y, window=2, softcap=0.7, return_lse=True)
    return result * lse[..., None]


def rotated_and_cached(x, y):
    k = (x * y)[None, None]
    caches = xp.zeros((2, 1, 1, 6, 8), dtype=x.dtype)
    positions = xp.asarray([4, 0, 1, 2, 5])
    blas.append_kv(blas.rope(k, positions, out=k), x[None, None], caches[0], caches[1], positions)
    return caches[0] * caches[1]


cubed = func(lambda value: value**3)
ARRAYS = {
    "operators": lambda x, y: xp.where(x > 0.5, x / y, -(x**y)) + xp.clip(x, 0.3, y) + x[1, 2],
    "reductions": lambda x, y: xp.std(x, axis=0) * x.max(0) + x.prod(1).sum() * y.mean(),
    "scans": lambda x, y: xp.cumulative_sum(x, axis=0) + xp.cumulative_prod(y),
    "sorts": lambda x, y: (
        xp.sort(xp.tile(x * y, (1, 40)) + xp.sin(xp.arange(320.0)))[:, :9] + xp.top_k(x, 1).values
    ),
    "selections": lambda x, y: xp.concat([x[x > 0.5], y[[1, 1, -2]], xp.unique_values(y)]),
    "assignments": assigned,
    "complex": lambda x, y: abs(xp.exp(x + 1j * y) + 1) * xp.imag((x * 1j + y).sum()),
    "fuse": blas.fuse(lambda x, y: x * y if x > y else x + y),
}
BLAS = {
    "products": lambda x, y: (
        (x @ y)[:, None] * (y @ x.T @ x) + (x[None] @ x.T.broadcast_to((2, 8, 5)) @ x)
    ),
    "linear": lambda x, y: blas.linear(x, x, y[:5], activation="gelu", alpha=0.3),
    "in place": lambda x, y: blas.matmul(
        x[:, :5].copy(), x * y, c=x, beta=2, activation=cubed, out=x
    ),
    "swiglu": lambda x, y: blas.matmul(x.T, x, bias=y, activation="swiglu"),
    "norms": lambda x, y: blas.layer_norm(x, y, y) * blas.rms_norm(x, y) + blas.softmax(x, 0),
    "movement": lambda x, y: blas.gather(blas.transpose(x), np.int32([1, 1, 7])) * blas.sum(y),
    "attention": lambda x, y: attending(x, y, causal=True, mask=y[:5], lengths=np.int32([4])),
    "extended attention": with_extensions,
    "rope and append_kv": rotated_and_cached,
    "masked attention": lambda x, y: attending(x, y, mask=np.arange(10).reshape(2, 5) > 5),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_array_functions(cpu, name):
    cpu.check(ARRAYS[name], cpu.values(5, 8), cpu.values(8))


@pytest.mark.parametrize(
    "name",
    [n if n in ("linear", "attention") else pytest.param(n, marks=pytest.mark.slow) for n in BLAS],
)
def test_blas(cpu, name):
    cpu.check(BLAS[name], cpu.values(5, 8), cpu.values(8))


def test_on_every_device(on):
    on.check(lambda x, y: xp.exp(x * y).sum(1) + x @ y, on.values(5, 8), on.values(8))


def test_long_lines(cpu):
    cpu.check(
        lambda x: xp.cumulative_sum(x[x > 0.3] - 0.6)[::999] * x.max() + xp.sort(x)[0],
        cpu.values(70_000),
        tolerance=1e-4,
    )


def test_stored_weights_are_constants(cpu):
    x, weight = xp.ones((2, 8)), xp.reshape(xp.arange(24.0), (3, 8))
    packed = blas.pack(weight)
    with Tape() as tape:
        y, z = blas.linear(x, packed), blas.linear(x, blas.pack(weight))
    assert tape.grad(y, x)[0].tolist() == [weight.sum(0).tolist()] * 2
    with pytest.raises(UnsupportedError, match="packed or quantised"):
        tape.grad(z, weight)


@pytest.mark.parametrize("form", ["float16", "int8", "q4_0"])
def test_a_deep_stored_weight_needs_no_square_matrix(cpu, form):
    depth = 2**19  # whose square is a terabyte of floats
    weight = np.random.default_rng(0).standard_normal((3, depth), np.float32)
    if form == "float16":
        stored, weight = blas.pack(weight.astype(form)), weight.astype(form)
    else:
        stored = blas.quantize(weight, form)
        weight = blas.dequantize(stored).numpy()
        stored = blas.pack(stored, activations="int8") if form == "q4_0" else stored
    x = xp.ones((1, depth))
    with Tape() as tape:
        y = blas.linear(x, stored)
    found = tape.grad(y, x)[0].numpy()[0]
    np.testing.assert_allclose(found, weight.sum(0, np.float64), atol=1e-5)


@pytest.mark.parametrize(("depth", "columns"), [(0, 4), (4, 0)])
def test_a_product_with_an_empty_factor(cpu, depth, columns):
    a, b = xp.ones((3, depth)), xp.ones((depth, columns))
    with Tape() as tape:
        y = blas.matmul(a, b)
    d_a, d_b = tape.grad(y, [a, b], allow_unused=True)
    assert (d_a.tolist(), d_b.shape) == ([[0] * depth] * 3, b.shape)
