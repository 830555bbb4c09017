"""Runs each portable kernel of treadle.blas, so that the real compilers are given them all."""

import gc

import numpy as np

import treadle as td
from treadle import blas

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def close(result, expected, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(result).astype("f8"), expected, tolerance, tolerance)


@blas.fuse
def blend(x, y):
    return 2 * x + y


def test_every_kernel_of_the_library():
    x, w, bias, q = normal(50, 64), normal(49, 64), normal(49), normal(1, 2, 9, 16)
    centred = x - x.mean(1, keepdims=True)
    with blas.inhibit_vendor_providers():
        for rows in (1, 8, 50):
            got = blas.linear(x[:rows], w, bias, activation="relu")
            close(got, np.maximum(x[:rows] @ w.T + bias, 0))
        for dtype in (td.float16, td.bfloat16, td.float8_e4m3fn):
            a, b = x[:8].astype(dtype), w.astype(dtype)
            close(blas.linear(a, b, out_dtype=td.float32), a.astype("f8") @ b.astype("f8").T)
        for format in ("int8", "int4", "q4_0"):
            weight = blas.quantize(w, format)
            restored = blas.dequantize(weight).numpy()
            close(restored, w, 0.3)
            close(blas.linear(x[:8], weight), x[:8] @ restored.T)
        close(blas.gather(weight, np.int32([48, 0])), restored[[48, 0]])
        close(blas.linear(x[:8], blas.pack(w)), x[:8] @ w.T)
    scores = np.where(np.tri(9, dtype=bool), q @ q.swapaxes(2, 3) / 4, -np.inf)
    close(blas.attention(q, q, q, causal=True), softmax(scores) @ q)
    close(blas.softmax(x), softmax(x))
    close(blas.layer_norm(x, w[0], w[1]), centred / x.std(1, keepdims=True) * w[0] + w[1])
    close(blas.rms_norm(x), x / np.sqrt((x * x).mean(1, keepdims=True)))
    close(blas.sum(x, 1), x.sum(1))
    close(blas.max(x, 0), x.max(0))
    close(blas.transpose(x), x.T)
    close(blas.gather(x, np.array([3, 1], np.int32)), x[[3, 1]])
    close(blend(x, w[0]), 2 * x + w[0])

    places = np.arange(9, dtype=np.int32)
    close(
        blas.rope(q[..., :2].copy(), places)[..., 0],
        q[..., 0] * np.cos(places) - q[..., 1] * np.sin(places),
    )
    codes, scales = td.zeros((2, *q.shape), td.int8), td.zeros((2, *q.shape[:3]), td.float32)
    options = {"k_scales": scales[0], "v_scales": scales[1]}
    caches = blas.append_kv(q, q, *codes, places, **options)
    close(blas.attention(q, *caches, window=1, softcap=9, return_lse=True, **options)[0], q, 0.02)
    close(blas.sample(x, temperature=0), x.argmax(1))
    close(blas.sample(x, top_k=5, top_p=1e-6), x.argmax(1))

    long = np.full((1, 1, 2100, 4), 0.1, np.float32)  # sums of so many are compensated
    column = long[0, 0, :, 0]
    with blas.inhibit_vendor_providers():
        close(blas.matmul(column, column), 21, 1e-6)
    close(blas.attention(long[:, :, :1], long, long), 0.1, 1e-6)
    close(blas.sum(column), 210, 1e-6)
    close(blas.rms_norm(long.reshape(-1), eps=0), 1, 1e-6)

    kernels = [each for each in gc.get_objects() if type(each) is td.Kernel]
    ours = [
        k for k in kernels if getattr(k._definition, "fn", k).__module__.startswith("treadle.blas")
    ]
    assert len(ours) > 10
    # `_finish` serves vendor providers, and the rest devices with matrix hardware.
    # Other checks run them.
    elsewhere = {"_finish", "_by_fragments", "_flash_by_fragments", "_check_sequences", "_by_warps"}
    assert {k.name for k in ours if not k._specializations} <= elsewhere
