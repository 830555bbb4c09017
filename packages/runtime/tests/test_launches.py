"""Each case launches more than once, since later launches take a generated short cut."""

import gc
import logging
import weakref

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import runtime as td
from treadle.core import ArgumentError, KernelError, LaunchError, UnsupportedError
from treadle.runtime.driver import Limits
from treadle.runtime.launch.kernels import Kernel

SCALE = 2


@td.kernel
def put(out, value=7):
    out[0] = value


@td.kernel
def gather(x, out):
    """Copies a table."""
    row, column = tc.block_idx.x, tc.thread_idx.x
    out[row, column] = x[row, column]


@td.kernel
def increment(x):
    i = tc.global_idx.x
    if i < x.size:
        x[i] += 1


@td.kernel
def write_then_read(first, second, out):
    first[1] = 5
    out[0] = second[0]


def unaligned(values):
    shifted = np.empty(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    shifted[...] = values
    return shifted


def field_of_records(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = [
    np.array,
    np.asfortranarray,
    unaligned,
    field_of_records,
    lambda values: np.array(values[::-1, ::-1])[::-1, ::-1],
    lambda values: np.repeat(values, 2, 0)[::2],
    lambda values: np.repeat(values, 3, 1)[:, 1::3],
]


def test_host_layouts_are_read_and_written_in_any_order(runtime):
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    for layout in LAYOUTS * 2:
        out = layout(values * 0)
        gather[3, 4](layout(values), out)
        np.testing.assert_array_equal(out, values)
    gather[3, 4](np.broadcast_to(values[1], (3, 4)), out)
    np.testing.assert_array_equal(out, [values[1]] * 3)


@pytest.mark.parametrize("place", [np.array, unaligned])
def test_overlapping_host_arrays_are_one_memory(runtime, place):
    for _ in range(2):
        whole, out = place(np.zeros(4, np.int32)), np.zeros(1, np.int32)
        write_then_read[1, 1](whole[:2], whole[1:], out)
        assert (whole.tolist(), out[0]) == ([0, 5, 0, 0], 5)


def test_a_host_array_that_changes_in_place_is_looked_at_again(cpu):
    x = np.zeros(8, np.int32)
    for _ in range(3):
        increment[1, 32](x)
    increment[1, 32](x[:4])
    assert x.tolist() == [4] * 4 + [3] * 4
    increment[1, 32](x)
    x.flags.writeable = False
    with pytest.raises(ArgumentError, match="read-only"):
        increment[1, 32](x)
    x.flags.writeable = True
    increment[1, 32](floats := x.view(np.float32))
    assert floats.tolist() == [1] * 8


def test_a_broadcast_host_array_is_not_expanded(queued):
    out = np.zeros((2, 2), np.float32)
    gather[2, 2](np.broadcast_to(np.float32(3), (2**20, 2**20)), out)
    assert (out == 3).all() and td.memory_stats().peak < 2**20


def test_overlaps_that_no_copy_can_keep_are_refused(runtime):
    memory = np.zeros(16, np.uint8)
    with pytest.raises(ArgumentError, match="aligned differently"):
        write_then_read[1, 1](memory[:8].view("i4"), memory[5:13].view("i4"), np.zeros(1, "i4"))


def test_scalars_keep_their_values_from_launch_to_launch(runtime):
    out = td.zeros(1, np.int64)
    for value in [1, 2, 2**31, -(2**31), 3, True, -(2**63), np.uint8(200), np.int64(-5)] * 2:
        put[1, 1](out, value)
        assert out.item() == value
    out = td.zeros(1, np.float32)
    for value, expected in [(0.1, np.float32(0.1)), (1e300, np.inf), (np.float16(0.5), 0.5)] * 2:
        put[1, 1](out, value)
        assert out.item() == expected


def test_defaults_and_keywords(runtime):
    out = td.zeros(1, np.int32)
    for _ in range(2):
        put[1, 1](out)
        assert out.item() == 7
        put[[1], np.int64(1)](value=3, out=out)
        assert out.item() == 3
        put.launch(out, value=4, grid=(1, 1), block=1)
        assert out.item() == 4


@pytest.mark.unsanitized("sanitized launches take the long way")
def test_later_launches_skip_the_long_way(runtime, monkeypatch):
    arrays = [td.zeros(5, np.int32), td.zeros(9, np.float32)]
    for array in arrays:
        increment[1, 32](array)
    monkeypatch.setattr(Kernel, "_launch", None)
    for grid in (1, 2, 3):
        for array in arrays:
            increment[grid, 32](array)
    assert [array.numpy().max() for array in arrays] == [4, 4]


def test_nothing_to_do(runtime):
    array = td.zeros(3, np.int32)
    for _ in range(2):
        increment[1, 32](array)
        increment[(4, 0), 32](array).wait()
        increment[1, 32](array[:0])
        increment[1, 32](np.zeros(0, np.int32))
    assert array.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "key",
    [
        *[1, (1,), (1, 1, None, 0, 0), (1.0, 32), (1, 32.0), (True, 32), ((1.0,), 32), (-1, 32)],
        *[(1, 0), (1, 1025), (1, (32, 33)), ((1, 1, 1, 1), 32), (2**31, 32), ("1", 32)],
        *[(1, 32, 0), (1, 32, None, -1), (1, 32, None, 0.0), (1, 32, None, 2**21)],
    ],
    ids=repr,
)
def test_a_bad_shape_is_refused_even_if_it_equals_a_good_one(cpu, key):
    array = td.zeros(1, np.int32)
    for good in [(1, 32), ((1,), 32), (1, 32, None, 0)]:
        increment[good](array)
    with pytest.raises(LaunchError):
        increment[key](array)
    assert array.item() == 3


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((), {}, "none was given for out"),
        ((np.zeros(1), 1, 2), {}, "but got 3"),
        ((np.zeros(1),), {"out": 1}, "repeated argument out"),
        (([1.0], 1), {}, "Argument out of put: a list .* td.asarray"),
        ((np.zeros(1), "a"), {}, "Argument value of put: a str .* td.Const"),
        ((np.zeros(1), (1, (2, "a"))), {}, r"Argument value\[1\]\[1\] of put: a str"),
        ((np.zeros(1), 2**64), {}, "does not fit in 64 bits"),
        ((np.zeros(1, ">f8"), 1), {}, "byte order"),
        ((np.zeros(1, "i4,S2"), 1), {}, "not supported"),
        ((np.broadcast_to(np.zeros(1), (1,)), 1), {}, "out of put is read-only"),
    ],
)
def test_bad_arguments_are_refused(cpu, args, named, message):
    for _ in range(2):
        put[1, 1](np.zeros(1), 1)
    with pytest.raises(ArgumentError, match=message):
        put[1, 1](*args, **named)


def test_a_kernel_needs_a_launch_shape():
    with pytest.raises(LaunchError, match=r"gather\[grid, block\]"):
        gather(1, 2)
    assert (gather.name, gather.__doc__) == ("gather", "Copies a table.")


def test_the_limits_of_a_device_hold_on_every_launch(stand_in):
    limits = Limits(threads_per_block=64, grid=(9, 9, 9), shared_bytes=64, argument_bytes=400)
    array = td.asarray(np.zeros(101, np.int32), stand_in(limits=limits))
    increment[1, 64](array[:1])
    for key, argument, message in [
        ((1, 65), array[:1], "at most 64"),
        ((10, 64), array[:1], r"at most \(9, 9, 9\)"),
        ((1, 64, None, 65), array[:1], "65 bytes of shared memory"),
        ((1, 64), array, "spans 404 bytes"),
    ]:
        with pytest.raises(LaunchError, match=message):
            increment[key](argument)
    with pytest.raises(UnsupportedError, match="float64"):
        increment[1, 64](array[:2].view(np.float64))
    assert array[0].item() == 1


def test_a_changed_global_is_compiled_in_and_then_warned_of(cpu, monkeypatch):
    @td.kernel
    def scaled(out):
        out[0] = SCALE

    out = td.zeros(1, np.int32)
    for value in (2, 2, 3, 3, 4):
        monkeypatch.setitem(globals(), "SCALE", value)
        scaled[1, 1](out)
        assert out.item() == value
    monkeypatch.setitem(globals(), "SCALE", 5)
    with pytest.warns(RuntimeWarning, match="SCALE") as caught:
        scaled[1, 1](out)
    assert out.item() == 5 and caught[0].filename == __file__


@pytest.mark.unsanitized("it counts compilations")
def test_a_second_kernel_of_the_same_code_comes_from_the_disk(cpu, caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    with caplog.at_level(logging.INFO, "treadle.compile"):
        for _ in range(2):
            td.kernel(put.__wrapped__)[1, 1](np.zeros(1), 1)
    assert [message.split()[0] for message in caplog.messages] == ["compiled", "loaded"]


def test_a_kernel_may_be_dropped_while_it_runs(runtime):
    array, temporary = td.zeros(1 << 20, np.int32), td.kernel(increment.__wrapped__)
    for _ in range(20):
        temporary[1 << 12, 256](array)
    dropped = weakref.ref(temporary)
    del temporary
    gc.collect()
    assert dropped() is None and (array.numpy() == 20).all()


def test_source_needs_no_device_and_runs_nothing():
    out = np.zeros(1, np.float32)
    assert "define" in put.source(out, 1.0, target="cpu:neon", block=64) and not out[0]
    with pytest.raises(UnsupportedError, match="avx2"):
        put.source(out, target="cpu:z80")
    with pytest.raises(UnsupportedError, match="No plugin named 'abacus'"):
        put.source(out, target="abacus")


@pytest.mark.unsanitized("it expects a fault after the launch has returned")
def test_a_kernel_may_print_where_there_is_no_standard_output(runtime, monkeypatch):
    @td.kernel
    def chatty(x):
        print("size", x.size)
        x[0] = 7

    monkeypatch.setattr("sys.stdout", None)  # as under pythonw
    chatty[1, 1](x := td.zeros(1))
    assert x.item() == 7


def test_what_a_kernel_printed_before_its_fault_is_shown(runtime, capsys):
    @td.kernel
    def chatty(x):
        print("size", x.size)
        x[x.size] = 0

    event = chatty[1, 1](td.zeros(3))
    assert capsys.readouterr().out == "size 3\n"
    with pytest.raises(KernelError, match="index 3"):
        event.wait()
