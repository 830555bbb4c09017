import numpy as np
import pytest

from treadle import blas
from treadle.core import ArgumentError, KernelError, as_dtype
from treadle.runtime import asarray, capture, zeros

ON_OPENCL_TOO = True


def test_a_graph_appends_where_the_device_says(on):
    k, v = on.normal(2, 9, 1, 40), on.normal(2, 9, 1, 7)
    k_cache, v_cache = zeros((2, 9, 6, 40), "float16"), zeros((2, 9, 6, 7), "float8_e4m3fn")
    v[0, 0, 0, :2] = 1000, -1000
    positions = zeros(1, "int32")
    arguments = asarray(k), asarray(v), k_cache, v_cache, positions
    with capture() as graph:
        blas.append_kv(*arguments)
    for position in range(1, 6):
        positions.fill(position)
        graph.replay() if position == 1 else blas.append_kv(*arguments)
    for cache, new in ((k_cache, k), (v_cache, v.clip(-448, 448))):
        expected = np.zeros(cache.shape, cache.dtype)
        expected[:, :, 1:] = new.astype(cache.dtype)
        assert cache.numpy().tobytes() == expected.tobytes()
    for position in (6, -1):
        positions.fill(position)
        with pytest.raises(KernelError, match="outside the cache"):
            blas.append_kv(*arguments)[0].numpy()


def test_paged_int8_caches_in_one_array(on):
    k, v = on.normal(2, 3, 4, 40), on.normal(2, 3, 4, 40, scale=1e-20)
    k[0, 0, 0], k[1, 1, 1, 39], v[1, 2, 3, 0] = 0, np.nan, np.inf
    codes, scales = zeros((5, 2, 3, 3, 40), "int8"), zeros((2, 5, 3, 3), "float32")
    table, positions = np.int32([[4, 0, -1], [-1, 2, 1]]), np.int32([[0, 1, 2, 3], [8, 5, 6, 7]])
    options = {"page_table": table, "k_scales": scales[0], "v_scales": scales[1]}
    blas.append_kv(k, v, codes[:, 0], codes[:, 1], positions, **options)
    place = np.take_along_axis(table, positions // 3, 1), slice(None), positions % 3
    for i, new in enumerate((k.swapaxes(1, 2), v.swapaxes(1, 2))):
        scale, largest = scales.numpy()[i][place][..., None], np.abs(new).max(-1, keepdims=True)
        is_finite = np.isfinite(largest[..., 0])
        assert (np.isnan(scale[..., 0]) == ~is_finite).all()
        error = np.abs(codes.numpy()[:, i][place] * scale - new)
        assert (error <= largest / 253.9)[is_finite].all()
    assert np.count_nonzero(scales.numpy()) == 2 * 2 * 3 * 4
    with pytest.raises(KernelError, match="page_table"):
        blas.append_kv(k, v, codes[:, 0], codes[:, 1], positions[::-1], **options)[0].numpy()


def test_host_caches_and_keys_that_come_from_the_cache(cpu):
    caches = cpu.normal(2, 1, 2, 5, 8)
    expected = caches[..., [0, 0, 1, 2, 3], :]
    blas.append_kv(*caches[..., :4, :], *caches, np.arange(1, 5))
    assert (caches == expected).all()


def test_caches_may_interleave_but_share_no_element(on):
    new, both, positions = on.normal(1, 2, 1, 4), zeros((1, 2, 6, 8)), asarray(np.int32([0]))
    for _ in range(4):  # so that it is replayed too
        blas.append_kv(asarray(new), asarray(-new), both[..., :4], both[..., 4:], positions)
    assert (both.numpy()[:, :, :1] == np.concatenate([new, -new], -1)).all()
    for k_cache, v_cache in [
        (both[..., :4], both[..., 3:7]),
        (both[:, :, 1:, :4], both[:, :, :-1, :4]),
        (both[..., :4], both[..., 6:2:-1]),
        (both[..., :4], both.view("float16")[..., 7:11]),
    ]:
        with pytest.raises(ArgumentError, match="its own memory"):
            blas.append_kv(asarray(new), asarray(new), k_cache, v_cache, positions)


def test_bad_arguments(cpu):
    new, cache = cpu.normal(1, 2, 3, 8), np.zeros((1, 2, 5, 8), np.float32)
    good = {"k": new, "v": new, "k_cache": cache, "v_cache": cache.copy(), "positions": [0, 1, 2]}
    for change, message in [
        ({"k": new[0]}, r"\(B, H, S, D\)"),
        ({"v": new[:, :, :2]}, "must agree"),
        ({"v": new[..., :2]}, "H and D"),
        ({"v_cache": cache}, "its own memory"),
        ({"v_cache": cache.tolist()}, "v_cache must be a writable array"),
        ({"v_cache": np.broadcast_to(cache[0, 0], cache.shape)}, "v_cache is a broadcast view"),
        (
            {"k_cache": cache.astype(np.int8)},
            r"k_scales must be a float32 array of shape \(1, 2, 5",
        ),
        ({"k_cache": cache.astype(as_dtype("int16"))}, "k_cache is int16"),
        ({"v_scales": cache[..., 0]}, "only int8 takes v_scales"),
        ({"positions": [0]}, r"must be \(3,\) or \(1, 3\)"),
        ({"page_table": [0]}, r"must be \(1, pages\)"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            blas.append_kv(**good | change)
