"""What the conformance suite leaves out, for any of the three back ends."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as td


@td.kernel
def add(x, amount):
    x[td.global_idx.x] += amount


@td.kernel
def convert(x, out):
    if td.global_idx.x < x.size:
        out[td.global_idx.x] = x[td.global_idx.x]


@td.kernel
def count_in_warps(lengths, out):
    total = 0
    for _ in range(lengths[td.global_idx.x]):
        total += td.warp.sum(1)
    out[td.global_idx.x] = total


@td.kernel
def reverse(x, count: td.Const):
    declared, given = td.shared(count, td.int32), td.dynamic_shared(td.int32)
    for i in range(td.thread_idx.x, x.size, 64):
        declared[i % count] = i % count
        given[i] = x[i]
    td.sync_threads()
    for i in range(td.thread_idx.x, x.size, 64):
        x[i] = given[given.size - 1 - i] + declared[i % count]


@pytest.mark.parametrize("size", [1, 65537, (9 << 20) + 3, 41 << 20])
def test_copies_survive_a_change_to_their_source(size):
    host = np.arange(size + 1, dtype=np.uint32).view(np.uint8)[1 : size + 1]
    expected, array = host.copy(), td.asarray(host)
    host[:] = 0
    assert np.array_equal(array.copy().numpy(), expected)
    assert np.array_equal(array[1:].copy().numpy(), expected[1:])


def test_many_small_uploads_keep_their_values():
    arrays = [td.asarray(np.full(3, n, np.int32)) for n in range(300)]
    assert [array.numpy()[2] for array in arrays] == list(range(300))


def test_streams_wait_for_each_other_and_are_timed():
    x, streams = td.zeros(32, td.int32), (td.Stream(), td.Stream())
    start = streams[0].record()
    for stream in itertools.islice(itertools.cycle(streams), 151):
        add[1, 32, stream](x, 1)
    assert streams[0].record().elapsed_since(start) > 0
    assert_array_equal(x.numpy(), 151)


def test_a_graph_replays():
    x = td.zeros(32, td.int32)
    with td.capture() as graph:
        add[1, 32](x, 1)
        add[1, 32](x, 10)
    for _ in range(3):
        graph.replay()
    del graph
    assert_array_equal(x.numpy(), 33)


def test_two_devices(second):
    x = td.asarray(np.arange(32, dtype=np.int32))
    add[1, 32](x, 1)
    y = x.to(second)
    add[1, 32](y, 2)
    assert_array_equal(y.to(x.device).numpy(), np.arange(32) + 3)


def loop_in_warps(device):
    lengths = np.arange(128, dtype=np.int32) ** 2 % 7 * (np.arange(128, dtype=np.int32) // 32)
    out, warps = td.zeros(128, td.int32, device), lengths.reshape(4, 32)
    count_in_warps[1, 128](td.asarray(lengths, device), out)
    assert_array_equal(out.numpy(), np.minimum(warps[:, None], warps[..., None]).sum(2).ravel())


def test_warps_leave_a_loop_at_different_times():
    loop_in_warps(td.device())


def test_so_do_those_of_the_other_device(second):
    loop_in_warps(second)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_round_at_every_tie(name):
    dtype = np.dtype(getattr(td, name))
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    codes = codes[:: 1 if dtype.itemsize == 1 else 61]
    with np.errstate(all="ignore"):
        exact = codes.astype(np.float32)
        half_step = np.uint32(
            1 << 22 - {"float16": 10, "bfloat16": 7, "float8_e5m2": 2}.get(name, 3)
        )
        near = [exact.view(np.uint32) + half_step + n - 1 for n in range(3)]
        values = np.concatenate([exact, exact * 1.5, exact * 1e6, *(n.view("f4") for n in near)])
        for source, expected in ((codes, exact), (values, values.astype(dtype))):
            out = np.zeros_like(expected)
            convert[td.ceil_div(source.size, 64), 64](source, out)
            assert_array_equal(out.astype("f4"), expected.astype("f4"))


@pytest.mark.parametrize("share", [0.1, 0.45])
def test_all_the_shared_memory_can_be_used(share):
    x = td.zeros(1, td.int32)
    limit = x.runtime.driver.limits.shared_bytes
    count = int(limit * share) // 16 * 4
    size = limit // 4 - count
    x = td.asarray(np.arange(size, dtype=np.int32))
    reverse[1, 64, None, 4 * size](x, count)
    assert_array_equal(x.numpy(), np.arange(size)[::-1] + np.arange(size) % count)
    with pytest.raises(td.LaunchError, match="shared memory"):
        reverse[1, 64, None, 4 * size + 16](x, count)


def test_too_much_memory_is_refused_and_nothing_is_lost():
    x = td.full(4, 7, td.int32)
    with pytest.raises(td.OutOfMemoryError):
        td.empty(x.runtime.driver.limits.allocation_bytes + 1, td.uint8)
    assert_array_equal(x.numpy(), 7)


@td.kernel
def keep(out, value):
    out[td.thread_idx.x] = value


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("i4", [1, -1, -(2**31), 2**31 - 1]),
        ("i8", [2**40, -(2**63), 2**63 - 1, -1]),
        ("u4", np.array([1, 2**31, 2**32 - 1], "u4")),
        ("u8", np.array([1, 2**63, 2**64 - 1], "u8")),
        ("i1", np.array([1, -128, -1], "i1")),
        ("f4", [0.1, -0.0, np.inf, 1e-3, np.nan, 3, True]),
        ("f4", np.array([1, 0.1, -np.inf], "f4")),
        ("f2", np.array([1, 0.1, -65504], "f2")),
        ("?", [True, False, True]),
    ],
    ids=str,
)
def test_repeated_launches_pass_their_own_numbers(dtype, values):
    outs = [td.zeros(1, np.dtype(dtype)) for _ in range(3 * len(values))]
    for out, value in zip(outs, itertools.cycle(values)):
        keep[1, 1](out, value)
    assert b"".join(out.numpy().tobytes() for out in outs) == 3 * np.array(values, dtype).tobytes()


@pytest.mark.parametrize("before", [3, 127, 128, 3100])
def test_a_fault_among_many_launches_is_that_launchs_alone(before):
    x, y = td.zeros(4, td.int32), td.zeros(4, td.int32)
    good = [add[1, 4](x, 1) for _ in range(before)]
    bad, other = add[2, 4](y, 1), add[1, 4](x, 1)
    with pytest.raises(td.KernelError, match="out of bounds"):
        bad.wait()
    for event in (*good, other):
        event.wait()
    assert_array_equal(x.numpy(), before + 1)


def test_threads_with_runtimes_of_their_own_share_a_kernel():
    device, interval = td.device(), sys.getswitchinterval()

    def total(amount):
        with td.Runtime(device):
            x = td.zeros(4, td.int32)
            for _ in range(500):
                add[1, 4](x, amount)
            return x.numpy().tolist()

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(total, (1, 2, 3))) == [[500 * n] * 4 for n in (1, 2, 3)]
    finally:
        sys.setswitchinterval(interval)


def test_a_repeated_launch_refuses_an_array_of_another_runtime():
    x, out = td.zeros(4, td.int32), td.zeros(4, td.int32)
    for _ in range(3):
        convert[1, 4](x, out)
    with td.Runtime(td.device()):
        foreign = td.zeros(4, td.int32)
        with pytest.raises(td.DomainError, match="allocation domain"):
            convert[1, 4](x, foreign)
