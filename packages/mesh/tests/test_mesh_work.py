import threading

import numpy as np
import pytest

from treadle import blas, core
from treadle.compiler import global_idx
from treadle.core import ArgumentError, KernelError
from treadle.mesh import (
    SHARD_START,
    ColumnParallelLinear,
    DeviceMesh,
    RowParallelLinear,
    Split,
    pipeline,
    spawn,
)
from treadle.runtime import asarray, kernel


@kernel
def label(x, table, y, start):
    i = global_idx.x
    if i < x.size:
        y[1, i] += table[x[i]] + 100 * (start + i)


def labelled(mesh, length, place, table=(5.0, 7.0)):
    x, y = np.arange(length) % 2, place(np.ones((2, length)))
    mesh.launch(label, Split(x), np.array(table), Split(y, 1), SHARD_START, block=32)
    assert np.asarray(y).tolist() == [[1] * length, (6 + 2 * x + 100 * np.arange(length)).tolist()]


@pytest.mark.parametrize("place", [np.asarray, asarray])
@pytest.mark.parametrize("length", [0, 2, 100])
def test_a_split_launch(length, place):
    labelled(DeviceMesh([core.device("cpu")] * 3), length, place)
    spawn(lambda mesh: labelled(mesh, length, place), 3)


def test_a_split_launch_that_fails_stores_nothing():
    x, y = np.array([0, 0, 0, 9]), np.zeros((2, 4))

    def run(mesh):
        mesh.launch(label, Split(x), np.ones(2), Split(y, 1), SHARD_START, block=32)

    with pytest.raises(KernelError):
        run(DeviceMesh([core.device("cpu")] * 2))
    with pytest.raises(KernelError, match="out of bounds"):
        spawn(run, 2)
    assert not y.any()


def test_bad_split_launches():
    mesh, x, y = DeviceMesh([core.device("cpu")] * 2), np.zeros(4, int), np.zeros((2, 4))
    with pytest.raises(ArgumentError, match="writes argument 2"):
        mesh.launch(label, Split(x), y[0], y, 0, block=32)
    with pytest.raises(ArgumentError, match=r"lengths are \[2, 4\]"):
        mesh.launch(label, Split(x), y[0], Split(y), 0, block=32)


@pytest.mark.parametrize(("ranks", "hidden", "unit"), [(1, 8, 1), (3, 20, 4), (3, 2, 1)])
def test_column_then_row_is_the_whole_perceptron(ranks, hidden, unit):
    random = np.random.default_rng(0)
    shapes = (5, 6), (hidden, 6), hidden, (7, hidden), 7
    x, up, up_bias, down, down_bias = (random.standard_normal(s, np.float32) for s in shapes)

    def run(mesh):
        first = ColumnParallelLinear(mesh.group(), up, up_bias, unit=unit)
        second = RowParallelLinear(mesh.group(), down, down_bias, unit=unit)
        return first(x, gather=True).numpy(), second(first(x, activation="relu")).numpy()

    middle = x.astype(float) @ up.T + up_bias
    for gathered, result in spawn(run, ranks):
        np.testing.assert_allclose(gathered, middle, atol=1e-5)
        np.testing.assert_allclose(result, middle.clip(0) @ down.T + down_bias, atol=1e-4)


def with_codes(random, rows, depth):
    """A 4-bit weight in groups of 32, and its values."""
    codes = random.integers(-8, 8, (rows, depth))
    scales = random.uniform(0.01, 0.03, (rows, depth // 32)).astype(np.float16)
    pairs = (codes[:, ::2] & 15 | (codes[:, 1::2] & 15) << 4).astype(np.uint8)
    weight = blas.Quantized(pairs, scales, group_size=32, scale_dtype=np.float16)
    return weight, codes * scales.astype(float).repeat(32, 1)


@pytest.mark.parametrize(
    ("form", "dtype", "ranks"),
    [
        ("quantized", "float32", 2),
        ("sharded", "float32", 2),
        pytest.param("quantized", "float16", 4, marks=pytest.mark.slow),
        pytest.param("packed", "float32", 4, marks=pytest.mark.slow),
        pytest.param("packed", "float16", 2, marks=pytest.mark.slow),
    ],
)
def test_parallel_layers_on_quantised_weights(form, dtype, ranks):
    """The shards have 64 and 32 of the hidden values, or 32, 32, 32 and none."""
    random = np.random.default_rng(0)
    x, up_bias, down_bias = (random.standard_normal(s).astype(dtype) for s in ((2, 64), 96, 8))
    (up, up_values), (down, down_values) = with_codes(random, 96, 64), with_codes(random, 8, 96)

    def run(mesh):
        group, weights, bias = mesh.group(), (up, down), up_bias
        if form == "sharded":
            own = slice(0, 64) if mesh.rank == 0 else slice(64, 96)
            weights = [blas.pack(q, activations="int8") for q in (up[own], down[:, own])]
            bias = bias[own]
        elif form == "packed":
            weights = [blas.pack(q) for q in weights]
        options = {"unit": 32, "sharded": form == "sharded"}
        first = ColumnParallelLinear(group, weights[0], bias, **options)
        second = RowParallelLinear(group, weights[1], down_bias, **options)
        assert second._weight.nbytes <= blas.pack(down).nbytes * 0.9
        return first(x, gather=True).numpy(), second(first(x, activation="relu")).numpy()

    middle = x.astype(float) @ up_values.T + up_bias
    expected = middle.clip(0) @ down_values.T + down_bias
    error = 0.05 if form == "sharded" else 0.01 if dtype == "float16" else 1e-5
    for gathered, result in spawn(run, ranks):
        assert gathered.dtype == result.dtype == dtype
        np.testing.assert_allclose(gathered, middle, atol=error)
        np.testing.assert_allclose(result, expected, atol=error)


def test_every_member_refuses_to_cut_within_a_group_of_codes():
    weight, _ = with_codes(np.random.default_rng(0), 8, 96)

    def run(mesh):
        with pytest.raises(ArgumentError, match="Pass unit=32"):
            RowParallelLinear(mesh.group(), weight)

    spawn(run, 2)


@pytest.mark.parametrize("place", [np.asarray, asarray])
@pytest.mark.parametrize(("ranks", "rows", "parts"), [(1, 4, 2), (3, 7, 3), (2, 2, 5), (2, 0, 2)])
def test_pipeline(ranks, rows, parts, place):
    x = np.arange(rows * 2.0).reshape(rows, 2)

    def run(mesh):
        def stage(part):
            return place(np.asarray(part) * 10 + mesh.rank)

        return pipeline(mesh.group(), stage, None if mesh.rank else place(x), parts)

    *others, last = spawn(run, ranks)
    assert others == [None] * (ranks - 1) and type(last) is type(place(x))
    assert np.array_equal(last, x * 10**ranks + int("012"[:ranks]))


def test_stages_work_at_once():
    both = threading.Barrier(2, timeout=60)

    def run(mesh):
        def stage(part):
            if part[0] == 1 - mesh.rank:  # the second part on stage 0, the first on stage 1
                both.wait()
            return part

        return pipeline(mesh.group(), stage, np.arange(2), 2)

    assert spawn(run, 2)[1].tolist() == [0, 1]
