"""Kernels that meet WebGPU's own limits and gaps."""

import linecache
import re
from dataclasses import replace

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle.runtime import asarray, capture, empty, kernel, synchronize, zeros
from treadle_webgpu.generator import Generator


@pytest.fixture(autouse=True)
def current(device):
    with core.use_device(device):
        yield


@pytest.fixture
def live():
    """The driver that the launches go to."""
    return empty(1, np.int32).runtime.driver


def written(parameters, *lines):
    """A kernel that would be too long to type."""
    text = f"def long({parameters}):\n" + "".join(f"    {line}\n" for line in lines)
    name, scope = f"<long {hash(text)}>", {"tc": tc}
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    exec(compile(text, name, "exec"), scope)
    return kernel(scope["long"])


@kernel
def increment(x):
    i = tc.global_idx.x
    if i < x.size:
        x[i] += 1


@kernel
def add(a, b, out):
    i = tc.global_idx.x
    out[i] = a[i] + b[i]


def test_launches_are_batched(live):
    x = zeros(64, np.int32)
    increment[1, 64](x).wait()
    before = live.batches.submitted
    for _ in range(500):
        increment[1, 64](x)
    assert (x.numpy() == 501).all()
    assert live.batches.submitted - before < 50


def test_long_loops_run_to_their_end():
    @kernel
    def spin(out, n):
        for i in range(n):
            out[0] ^= i * i

    out = np.zeros(1, np.int32)
    spin[1, 1](out, 200_000)
    assert out[0] == np.bitwise_xor.reduce(np.arange(200_000, dtype=np.int32) ** 2)


def test_more_scalars_than_immediates_hold():
    names = [f"s{n}" for n in range(80)]
    weigh = written(
        ", ".join(["out", "row", *names]),
        *(f"out[row] += {n} * {name}" for n, name in enumerate(names)),
    )
    out = zeros(100, np.int32)
    with capture() as graph:
        weigh[1, 1](out, 0, *range(80))
    for row in range(1, 100):  # more than one batch
        weigh[1, 1](out, row, *range(row, row + 80))
    graph.replay()
    expected = [np.arange(80) @ np.arange(row, row + 80) for row in range(100)]
    np.testing.assert_array_equal(out.numpy(), expected)


def test_too_many_arrays(live):
    names = [f"a{n}" for n in range(live.limits.array_arguments + 1)]
    if len(names) > 200:
        pytest.skip("the device has no limit within reach")
    touch = written(", ".join(names), *(f"{name}[0] = 1" for name in names))
    with pytest.raises((core.UnsupportedError, core.LaunchError), match="arrays"):
        touch[1, 1](*(empty(1, np.int32) for _ in names))


def test_many_early_returns():
    """Drivers turn each return into one more level of nesting."""
    lines = [f"if x[i] == {n}: x[i] = {3 * n + 1000}; return" for n in range(120)]
    x = np.arange(128, dtype=np.int32)
    written("x", "i = tc.thread_idx.x", *lines)[1, 128](x)
    np.testing.assert_array_equal(x, [*range(1000, 1360, 3), *range(120, 128)])


def test_many_breaks():
    lines = [f"    if x[i] == {n}: x[i] = {3 * n + 1000}; break" for n in range(120)]
    x = np.arange(128, dtype=np.int32)
    written("x", "i = tc.thread_idx.x", "while True:", *lines, "    x[i] -= 8")[1, 128](x)
    np.testing.assert_array_equal(x, [*range(1000, 1360, 3), *range(1336, 1360, 3)])


def test_a_long_chain_of_elifs():
    lines = [f"elif v == {n}: x[i] = {3 * n}" for n in range(1, 95)]
    chain = written("x", "i = tc.thread_idx.x", "v = x[i]", "if v == 0: x[i] = 0", *lines)
    x = np.arange(160, dtype=np.int32)
    chain[1, 160](x)
    np.testing.assert_array_equal(x, [*range(0, 285, 3), *range(95, 160)])


@pytest.mark.slow
def test_local_arrays_up_to_their_limit():
    @kernel
    def reverse(x, size: tc.Const):
        kept = tc.local(size, np.int32)
        for i in range(x.size):
            kept[i] = x[i]
        for i in range(x.size):
            x[i] = kept[x.size - 1 - i]

    x = np.arange(4096, dtype=np.int32)
    reverse[1, 1](x, 4096)
    np.testing.assert_array_equal(x, np.arange(4096)[::-1])
    with pytest.raises(core.UnsupportedError, match="16,388 bytes of local arrays"):
        reverse[1, 1](x, 4097)


def test_emulated_warps_count_against_shared_memory(live):
    @kernel
    def crowded(x, size: tc.Const):
        tile, t = tc.shared(size, np.int32), tc.thread_idx.x
        tile[t] = x[t]
        x[t] = tc.warp.shuffle_xor(tile[t], 1)

    with pytest.raises(core.LaunchError, match="shared"):
        crowded[1, 48](np.zeros(48, np.int32), live.limits.shared_bytes // 4)


def test_the_code_for_native_warps(live, monkeypatch):
    """lavapipe has no 32-lane subgroups, so each of its own plays the first lanes of a warp."""
    lanes = live.generator.features.subgroup_size
    if not lanes:
        pytest.skip("the device has no subgroups of a fixed size")
    generator = Generator(replace(live.generator.features, subgroup_size=32))
    monkeypatch.setattr(live, "generator", generator)

    @kernel(checked=False)
    def exchange(out):
        t = tc.thread_idx.x
        other, votes = tc.warp.shuffle_xor(t * 10, 3), tc.warp.ballot(t % 3 == 0)
        tc.warp.sync()
        if t < 4:
            out[0, t], out[1, t] = other, votes & 15

    out = np.zeros((2, 4), np.int32)
    exchange[1, 32](out)
    assert "subgroupShuffle" in exchange.source(out, target="webgpu", block=32)
    np.testing.assert_array_equal(out, [[30, 20, 10, 0], [9, 9, 9, 9]])


def test_an_array_larger_than_a_binding(live):
    limit = live.limits.argument_bytes
    if limit > 2**28:
        pytest.skip("the device's bindings are too large to outgrow in a test")
    x = zeros(limit // 4 + 1000, np.int32)
    with pytest.raises((core.LaunchError, core.UnsupportedError), match="bytes"):
        increment[1, 64](x)
    increment[1, 64](x[-7:])
    np.testing.assert_array_equal(x[-9:].numpy(), [0, 0, 1, 1, 1, 1, 1, 1, 1])

    out = empty(4, np.int32)
    add[1, 4](x[:4], x[-4:], out)  # views that are only read may lie far apart
    np.testing.assert_array_equal(out.numpy(), [1, 1, 1, 1])
    with pytest.raises(core.LaunchError, match="Views of one array span"):
        add[1, 4](out, x[-4:], x[:4])
    x[:4] = x[-4:]
    np.testing.assert_array_equal(x[:5].numpy(), [1, 1, 1, 1, 0])


def test_an_allocation_beyond_the_limit(live):
    with pytest.raises((core.OutOfMemoryError, core.UnsupportedError)):
        empty(live.limits.allocation_bytes + 1, np.uint8)
    synchronize()


def test_views_of_one_array_with_different_types():
    @kernel
    def pun(floats, pairs, raw):
        floats[1] = 1.0
        pairs[0] = raw[7]
        raw[2] = pairs[3] >> 7

    data = asarray(np.zeros(8, np.uint8))
    pun[1, 1](data.view(np.float32), data.view(np.uint16), data)
    np.testing.assert_array_equal(data.numpy(), [0x3F, 0, 0x7F, 0, 0, 0, 0x80, 0x3F])


def test_only_a_barrier_between_conflicting_uses_orders_global_memory():
    @kernel
    def mirror(x):
        t = tc.thread_idx.x
        tc.sync_threads()
        value = x[63 - t]
        tc.sync_threads()
        x[t] = value
        tc.sync_threads()

    x = np.arange(64, dtype=np.int32)
    text = mirror.source(x, target="webgpu", block=64)
    order = re.findall(r"(workgroup|storage)Barrier", text)
    assert order == ["workgroup", "workgroup", "storage", "workgroup"] * 2  # interior, and not
    mirror[1, 64](x)
    np.testing.assert_array_equal(x, np.arange(64)[::-1])


def test_source_for_standard_webgpu(live):
    x = np.zeros(4, np.float32)
    text = add.source(x, x.copy(), x.copy(), target="webgpu:core", block=4)
    assert "var<uniform>" in text and "var<immediate>" not in text
    with pytest.raises(core.UnsupportedError, match="float64"):
        add.source(x.astype(float), x, x, target="webgpu:core", block=4)
    with pytest.raises(core.ArgumentError, match="webgpu:core"):
        add.source(x, x, x, target="webgpu:sm_80", block=4)
