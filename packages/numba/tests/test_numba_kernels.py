"""Kernels as they are written for Numba, against NumPy and plain Python."""

import ast
import enum
import math
import types
from pathlib import Path

import numpy as np
import pytest

from treadle.compiler import frontend
from treadle.core import ArgumentError, CompileError, KernelError
from treadle.numba import cuda, errors, float32, int32, njit
from treadle.runtime import sanitize

FULL = 0xFFFFFFFF
SETTINGS = types.ModuleType("settings")


def as_in_python(function, *args):
    """Runs one thread, and then the function itself on copies."""
    copies = [np.copy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    cuda.jit(function)[1, 1](*args)
    function(*copies)
    for ours, wanted in zip(args, copies, strict=True):
        np.testing.assert_array_equal(ours, wanted)


@cuda.jit
def tiled_product(a, b, out):
    left = cuda.shared.array((4, 4), float32)
    right = cuda.shared.array(shape=(4, 4), dtype=np.float32)
    x, y = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    total = 0.0
    for tile in range(cuda.gridDim.x):
        left[ty, tx] = a[y, tx + tile * cuda.blockDim.x]
        right[ty, tx] = b[ty + tile * cuda.blockDim.y, x]
        cuda.syncthreads()
        for k in range(4):
            total += left[ty, k] * right[k, tx]
        cuda.syncthreads()
    out[y, x] = total


def test_a_literal_makes_the_sum_float64(on):
    a, b = on.normal(size=(2, 8, 8)).astype(np.float32)
    out = cuda.device_array((8, 8))
    tiled_product[(2, 2), (4, 4)](cuda.to_device(a), b, out)
    wanted = (a[:, :, None] * b).sum(1, np.float64)
    np.testing.assert_allclose(out.copy_to_host(), wanted, rtol=1e-13)


def test_indices_and_slices_count_from_the_end(on):
    def function(x, bounds, out):
        for n, (start, stop, step) in enumerate(bounds):
            out[n, 0] = x[start % 17 - 9] + (1, 2, 3)[step % 3 - 3]
            out[n, 1:] = 0
            part = x[start:stop:step]
            out[n, 1 : 1 + len(part)] = part
            out[n, -2] = x[start:stop].sum() + 100 * len(x[stop:start:-2]) + x[:stop:step].size
            out[n, -1] = len(x[start::step])

    bounds = on.integers(-12, 12, (40, 3))
    bounds[:, 2] = on.choice([-3, -1, 1, 2, 20], 40)
    as_in_python(function, np.arange(9) ** 2, bounds, np.zeros((40, 12), np.int64))


def test_a_slice_may_be_set_to_one_that_overlaps_it(on):
    def function(x, grid):
        x[1:] = x[:-1]
        x[:-3] = x[3:]
        x[-2::-1] = x[:0:-1]
        x[:2] = x[:-5:-2]
        grid[1:, :-1] = grid[:-1, 1:]
        grid[:, 0] = grid[:, 2]

    for order in "CF":
        as_in_python(function, np.arange(20), np.arange(20).reshape(4, 5).copy(order))

    @cuda.jit
    def reverse(x):
        x[:] = x[::-1]

    with pytest.raises(KernelError, match=r"overlaps .* cuda.local.array"):
        reverse[1, 1](np.arange(20))


@pytest.mark.parametrize("place", [np.asarray, cuda.to_device])
def test_a_slice_may_be_set_to_an_argument_that_overlaps_it(on, place):
    @cuda.jit
    def copy(target, source):
        target[:] = source

    @cuda.jit
    def copy_either(pair, _time, _record, n):
        source = pair[1] if n else pair[2]
        pair[0][:] = source

    others = np.timedelta64(1, "s"), np.zeros(1, "i4,f4")[0]
    for to, start in [np.s_[:5, 5:], np.s_[1:, :-1], np.s_[:-3, 3:], np.s_[2::2, :-2:2]]:
        wanted, x, y = np.arange(10), place(np.arange(10)), place(np.arange(10))
        wanted[to] = wanted[start]
        copy[1, 1](x[to], x[start])
        copy_either[1, 1]((y[to], y[start], place(np.arange(10))[start]), *others, 1)
        assert np.asarray(x).tolist() == np.asarray(y).tolist() == wanted.tolist()
    with pytest.raises(KernelError, match=r"overlaps .* cuda.local.array"):
        copy[1, 1](x[::2], x[:5])
        cuda.synchronize()


def test_loops_over_arrays_of_any_length(on):
    def function(x, y, n, out):
        for i, (a, b) in enumerate(zip(x, y), 3):  # noqa: B905
            out[0] += i * a * b
        for i, k in enumerate(range(n, -5, -3)):
            out[1] += i * k
        for i in range(n):
            if i > 100:
                break
        else:
            out[2] = i
        out[3] = x.max() - y.min() + x.reshape(-1, 4)[2, 1] + x.strides[0] + sum(y)
        np.subtract(x[:2], 7, out[4:])

    as_in_python(function, on.integers(0, 99, 40), on.integers(0, 99, 30), 20, np.zeros(6, int))


def test_inner_functions_and_none(on):
    @njit
    def first_above(values, limit, key):
        for value in values:
            if key(value) > limit:
                return value

    def function(x, out):
        scale = 1

        def scaled(value, shift=1):
            return value * scale + shift

        scale = 3
        least = None
        for limit in range(4):
            found = first_above(x, 10 * limit, lambda value: scaled(value) - 1)
            out[limit] = -1 if found is None else scaled(found, shift=2)
            if least is None or out[limit] < least:
                least = out[limit]
        out[4] = least

    as_in_python(function, np.array([1, 4, 9]), np.zeros(5, int))


def test_signatures_convert(on):
    @cuda.jit("int8(float32, int64)", device=True)
    def narrow(x, n):
        return int(x) + n

    @cuda.jit(["void(float64[:], float32, int32)", "void(int64[:], float64, int64)"])
    def kernel(out, x, n):
        out[0], out[1], out[2] = x, n, narrow(2**24 + 1, n=200.9)

    reals, integers = np.zeros(3), np.zeros(3, int)
    kernel[1, 1](reals, 0.1, 2**32 - 5)
    kernel[1, 1](integers, 2**24 + 1, 2**40)
    assert reals.tolist() == [np.float32(0.1), -5, -56]
    assert integers.tolist() == [2**24 + 1, 2**40, -56]
    with pytest.raises(TypeError, match="No matching definition"):
        kernel[1, 1](np.zeros(3, np.float32), 1, 1)
    either = cuda.jit(["(float32, float64)", "(float64, float32)"])(lambda x, y: None)
    with pytest.raises(TypeError, match="equally well"):
        either[1, 1](1.0, 1.0)


def test_integer_arguments_of_any_size(cpu):
    @cuda.jit
    def kernel(out, n):
        out[0] = n * 3

    out = np.zeros(1, int)
    for n in (0, 2**30 - 1, 2**30, -1, 2**40, np.int32(2**31 - 1), np.int64(5), True):
        kernel[1, 1](out, n)
        assert out[0] == int(n) * 3


def test_globals_are_frozen_but_for_device_arrays(on):
    scale, table, SETTINGS.shift = 2, np.array([10, 20]), 1
    live = cuda.to_device(np.array([100]))

    @cuda.jit
    def kernel(out):
        out[0] = scale + cuda.const.array_like(table)[-1] + SETTINGS.shift + live[0]

    out, reals = np.zeros(1, int), np.zeros(1)
    kernel[1, 1](out)
    scale, table[1], SETTINGS.shift, live[0] = 3, 30, 5, 200
    kernel[1, 2 - 1, 0, 8](out)
    assert out[0] == 223
    kernel[1, (1, 1, 2)](out)  # Treadle compiles again for a new block, and Numba does not
    assert out[0] == 223
    kernel[1, 1](reals)
    assert reals[0] == 238


def test_large_tables_rows_and_a_global_that_comes_late(cpu, monkeypatch):
    table = np.arange(20_000.0)

    @cuda.jit("void(float64[:, :])")
    def kernel(rows):
        first, second = rows[0]
        rows[1] += rows[0] * 2
        rows[0, 0] = table[int(first - second)]

    table[-1] = 0
    kernel[1, 1](rows := np.array([[1.0, 2], [3, 4]]))
    assert rows.tolist() == [[19_999, 2], [5, 8]]

    helper = cuda.jit(device=True)(lambda: LATE)  # noqa: F821
    late = cuda.jit(lambda out: out.fill(helper()))
    with pytest.raises(CompileError, match="LATE is not defined"):
        late[1, 1](rows)
    monkeypatch.setitem(globals(), "LATE", 6)
    late[1, 1](rows)
    assert (rows == 6).all()


def test_a_device_function_has_one_shared_array(on):
    def counter():
        @cuda.jit(device=True)
        def count(restarts):
            total = cuda.shared.array(1, int32)
            total[0] = 1 if restarts else total[0] + 1
            return total[0]

        return count

    first, second = counter(), counter()

    @cuda.jit
    def kernel(out):
        out[:] = first(True), first(False), second(True), first(False)

    kernel[1, 1](out := np.zeros(4))
    assert out.tolist() == [1, 2, 1, 3]


def test_atomics(on):
    @cuda.jit
    def kernel(counts, peaks, slots, values):
        i = cuda.grid(1)
        cuda.atomic.inc(counts, 0, 9)
        cuda.atomic.dec(counts, -2, 6)
        cuda.atomic.sub(counts, 2, 1)
        for row in range(2):
            cuda.atomic.max(peaks, (row, 0), values[i])
            cuda.atomic.nanmin(peaks, (row, 1), values[i])
        if cuda.atomic.compare_and_swap(slots, 0, 7) == 0:
            cuda.atomic.add(slots, 1, 1)

    values = on.normal(size=64).astype(np.float32)
    values[5] = np.nan
    counts, slots = np.uint32([0, 0, 100]), np.zeros(2, np.int32)
    peaks = np.float32([[0, 0], [np.nan, np.nan]])
    kernel[2, 32](counts, peaks, slots, values)
    low, high = np.nanmin(values), np.nanmax(values)
    assert (counts.tolist(), slots.tolist()) == ([64 % 10, -64 % 7, 36], [7, 1])
    np.testing.assert_array_equal(peaks, [[high, low], [np.nan, low]])


def test_warps_and_barriers(on):
    @cuda.jit
    def kernel(out):
        lane = cuda.laneid
        row, half = out[lane], 0xFFFF << (lane & 16)
        row[0] = cuda.shfl_sync(FULL, lane, 35)
        row[1] = cuda.shfl_up_sync(FULL, lane, 2) + 100 * cuda.shfl_down_sync(FULL, lane, 30)
        row[2] = cuda.shfl_xor_sync(FULL, lane * 2**33, 5)
        row[3] = cuda.ballot_sync(half, lane % 3 == 0)
        row[4] = cuda.all_sync(half, lane < 20) + 2 * cuda.any_sync(half, lane > 20)
        row[5] = cuda.match_any_sync(half, lane // 12) & FULL
        row[6] = cuda.match_all_sync(half, lane // 20)[1] + 2 * cuda.eq_sync(half, lane > 20)
        row[7] = cuda.syncthreads_count(lane < 9) + cuda.syncthreads_and(lane) + cuda.warpsize
        row[8] = cuda.popc(cuda.lanemask_lt()) + cuda.clz(lane) + cuda.ffs(lane)

    out, lanes = np.zeros((32, 9), int), range(32)
    kernel[1, 32](out)
    for n in lanes:
        half = [k for k in lanes if k // 16 == n // 16]
        assert out[n].tolist() == [
            3,
            (n - 2 if n >= 2 else n) + 100 * (n + 30 if n < 2 else n),
            (n ^ 5) * 2**33,
            sum(1 << k for k in half if k % 3 == 0),
            1 if n < 16 else 2,
            sum(1 << k for k in half if k // 12 == n // 12),
            3 * (n < 16),
            9 + 32,
            n + 32 - n.bit_length() + (n & -n).bit_length(),
        ]


def test_grid_groups_and_dynamic_shared_memory(on):
    @cuda.jit
    def kernel(rows):
        i, group = cuda.grid(1), cuda.cg.this_grid()
        kept = cuda.shared.array(0, int32)
        for row in range(1, len(rows)):
            kept[cuda.threadIdx.x] = rows[row - 1, -1 - i]
            rows[row, i] = kept[cuda.threadIdx.x] + len(kept)
            group.sync()

    rows = np.zeros((3, 8), np.int32)
    rows[0] = range(8)
    kernel[2, 4, 0, 16](rows)
    np.testing.assert_array_equal(rows[1:], [rows[0, ::-1] + 4, rows[0] + 8])


def test_records_complex_numbers_and_enums(on):
    class Phase(enum.IntEnum):
        SOLID, LIQUID = 4, 9

    def function(one, many, z, phase):
        many[1] = many[0]
        many[1]["z"] = z * many[0]["z"] + 1j
        one["n"] = phase + Phase["SOLID"] + many[-1]["n"]

    records = np.array([(1, 2 + 1j), (0, 0), (0, 0)], np.dtype("i8,c16", align=True))
    records.dtype.names = "n", "z"
    cuda.jit(function)[1, 1](records[2], records[:2], 3 - 1j, Phase.LIQUID)
    assert records.tolist() == [(1, 2 + 1j), (1, 7 + 2j), (14, 0j)]


def test_libdevice_and_narrow_floats(on):
    lib, bf16 = cuda.libdevice, cuda.bf16

    @cuda.jit
    def kernel(x, out):
        i = cuda.grid(1)
        a, row = x[i], out[i]
        row[0], row[1] = lib.sincospi(a)
        row[2], row[3], row[4] = lib.roundf(a), lib.normcdf(a), lib.double2int_rd(a)
        row[5], row[6] = lib.powi(a, -3), lib.ilogb(a)
        row[7] = (math.nextafter(a, 0) - a) * 2**53
        row[8] = cuda.fp16.hmul(a, 0.1)
        row[9] = bf16.float32_to_bfloat16_rd(a + 0.001)
        row[10] = cuda.float32x2(a, 1).x + round(a, 1 - i % 2)

    x, out = np.array([-2.5, 0.25, 1.5, 2.75]), np.zeros((4, 11))
    kernel[1, 4](x, out)
    wanted = [
        *(np.sin(np.pi * x), np.cos(np.pi * x), [-3, 0, 2, 3]),
        *([math.erfc(-a / 2**0.5) / 2 for a in x], np.floor(x), x**-3, [1, -2, 0, 1]),
        *((np.nextafter(x, 0) - x) * 2**53, np.float16(x) * np.float16(0.1), x),
        x + np.array([-2.5, 0, 1.5, 3]),
    ]
    np.testing.assert_allclose(out.T, wanted, 1e-12, 1e-15)


def test_libdevice_on_integers(on):
    lib = cuda.libdevice

    @cuda.jit
    def kernel(a, b, out):
        out[:4] = lib.clz(b), lib.ffs(b), lib.mulhi(a, b), lib.umulhi(a, b)
        out[4:8] = lib.hadd(a, b), lib.urhadd(a, b), lib.mul24(a, 3), lib.umin(a, b)
        out[8:] = lib.byte_perm(b, a, 0x7102), lib.sad(a, b, 1), lib.float2uint_ru(2.5)

    a, b, out = -5, 0x123450, np.zeros(11, int)
    kernel[1, 1](a, b, out)
    assert out.tolist() == [
        *(11, 5, a * b >> 32, (a + 2**32) * b >> 32),
        *((a + b) >> 1, ((a + 2**32 + b + 1) >> 1) - 2**32, -15, b),
        *(0xFF345012 - 2**32, b - a + 1, 3),
    ]


def test_raise_ends_the_thread_unless_debugging(on):
    @cuda.jit(device=True)
    def checked(i):
        if i == 1:
            raise LookupError("no ones")
        assert i != 2
        return i

    def kernel(out, first):
        i = first + cuda.threadIdx.x
        out[i] = 5 + 6 // (checked(i) - 3)

    out = np.zeros(4, int)
    cuda.jit(kernel)[1, 4](out, 0)
    assert out.tolist() == [3, 0, 0, 5]
    debugged = cuda.jit(debug=True, opt=False)(kernel)
    with pytest.raises(LookupError, match=r"tid=\[0, 0, 0\] .*: no ones$"):
        debugged[1, 1](out, 1)
    for first, error in ((2, AssertionError), (3, ZeroDivisionError)):
        with pytest.raises(error):
            debugged[1, 1](out, first)


def test_accesses_are_checked(on):
    @cuda.jit
    def kernel(x, i):
        x[i] = 1

    for i in (-4, 3):
        with pytest.raises(KernelError, match=f"index {i} is out of bounds for x"):
            kernel[1, 1](np.zeros(3), i)


def test_a_variable_may_be_read_where_it_has_no_value_but_not_where_it_is_none(cpu):
    @cuda.jit
    def kernel(out, is_set):
        found = None
        if cuda.threadIdx.x == 0:
            spare = 3
        if is_set:
            found = 4
        out[cuda.threadIdx.x] = spare + found

    kernel[1, 2](out := np.zeros(2), True)
    assert out[0] == 7
    with pytest.raises(KernelError, match="found is used where it is None"):
        kernel[1, 2](out, False)


def test_the_sanitizer_sees_a_race(cpu):
    @cuda.jit
    def kernel(out):
        kept = cuda.shared.array(64, float32)
        kept[cuda.threadIdx.x] = 1
        out[cuda.threadIdx.x] = kept[-1 - cuda.threadIdx.x]

    with pytest.raises(KernelError, match="race"), sanitize():
        kernel[1, 64](np.zeros(64))


def test_print_writes_floats_as_c_does(cpu, capsys):
    @cuda.jit
    def kernel(x):
        print("at", cuda.threadIdx, x, x > 1, (2, x))

    kernel[1, 1](1.5)
    cuda.synchronize()
    assert capsys.readouterr().out == "at (0, 0, 0) 1.500000 True (2, 1.500000)\n"


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("plain(x)", "plain Python function"),
        ("cuda.shared.array(len(x), np.float32)", "known at compile time"),
        ("cuda.libdevice.j0(x[0])", "no attribute 'j0'"),
        ("cuda.grid(4)", "1, 2 or 3"),
        ("x[0] << 1", r"does not take \(float64, int64\)"),
        ("cuda.atomic.inc(x, 0, 1)", "uint32 or uint64"),
        ("g = lambda: x", "with def"),
    ],
)
def test_refusals_name_the_line(cpu, defined, statement, reason):
    function = defined(f"def f(x):\n    {statement}", cuda=cuda, np=np, plain=lambda x: x)
    with pytest.raises(CompileError, match=reason) as caught:
        cuda.jit("void(float64[:])")(function)
    assert caught.value.line == 2


def test_is_on_the_members_of_one_int_enum(cpu):
    Side, Size = enum.IntEnum("Side", "LEFT RIGHT"), enum.IntEnum("Size", "SMALL")

    def function(side, out):
        other = Side.LEFT if out[0] else Side.RIGHT
        out[0], out[1], out[2] = side is other, side is not Side.LEFT, side is Side.LEFT

    as_in_python(function, Side.RIGHT, np.zeros(3, bool))
    with pytest.raises(CompileError, match="with one IntEnum"):
        cuda.jit(function)[1, 1](Size.SMALL, np.zeros(3, bool))


def test_an_exception_names_its_function_and_line(cpu, defined):
    inner = cuda.jit(defined("def f(n):\n    return 1 // n"), device=True)

    @cuda.jit(debug=True)
    def outer(out):
        out[0] = inner(out[0])
        raise KeyError

    with pytest.raises(ZeroDivisionError, match=r"'f', file .*kernel0.py, line 2,"):
        outer[1, 1](np.zeros(1, int))
    with pytest.raises(KeyError, match=r"'outer', file .*test_numba_kernels.py"):
        outer[1, 1](np.ones(1, int))


def test_each_reworded_phrase_is_one_of_the_front_ends():
    """Else a change of a message would silently show Treadle's names again."""
    trees = (ast.parse(file.read_bytes()) for file in Path(frontend.__file__).parent.glob("*.py"))
    constants = (node for tree in trees for node in ast.walk(tree) if type(node) is ast.Constant)
    texts = "\n".join(str(node.value) for node in constants)
    assert [phrase for phrase in errors._REMEDIES if phrase not in texts] == []


@pytest.mark.parametrize(
    ("statement", "error", "remedy"),
    [
        ("cuda.grid(n)", errors.RequireLiteralValue, "Use a literal or a global."),
        ("cuda.local.array(2, np.int8).astype", errors.TypingError, "np.int32(a[i])"),
        ("np.empty(3)", errors.TypingError, "cuda.local.array"),
        ("float.hex(1.0)", errors.TypingError, "@cuda.jit(device=True)"),
    ],
)
def test_remedies_are_in_numbas_terms(cpu, defined, statement, error, remedy):
    with pytest.raises(error) as caught:
        cuda.jit("void(int64)")(defined(f"def f(n): {statement}", cuda=cuda, np=np))
    assert remedy in str(caught.value)


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("launch_bounds", [64, (64, 2, 1)], [(1, 2, 3, 4), "64", -1]),
        ("shared_memory_carveout", [-1, 100, "MaxL1"], [101, -2, "most", 0.5]),
    ],
)
def test_hints_are_checked(name, valid, invalid):
    for value in valid:
        assert cuda.jit(**{name: value})(lambda: None).targetoptions[name] == value
    for value in invalid:
        with pytest.raises(ArgumentError, match=name):
            cuda.jit(**{name: value})


@pytest.mark.slow
def test_overloads_of_a_real_numba(cpu):
    numba = pytest.importorskip("numba", reason="Numba, which registers them, is not installed")

    def size(x, scale=1): ...

    @numba.extending.register_jitable
    def twice(x):
        return 2 * x

    @numba.extending.overload(size)
    def of_any(x, scale=1):
        if isinstance(x, numba.types.Array):
            return lambda x, scale=1: twice(x.size) * scale
        return (lambda x, scale=1: -1) if isinstance(x, numba.types.Number) else None

    @numba.extending.overload(size, target="cuda")
    def of_floats(x, scale=1):
        return (lambda x, scale=1: x) if isinstance(x, numba.types.Float) else None

    @numba.extending.overload(size, target="cpu")
    def of_tuples(x, scale=1):
        return lambda x, scale=1: 0

    @cuda.jit
    def kernel(x, out):
        out[0], out[1], out[2] = size(out, scale=10), size(x), size(1.5)

    kernel[1, 1](7, out := np.zeros(3))
    assert out.tolist() == [60, -1, 1.5]
    with pytest.raises(CompileError, match="no overload of size takes"):
        kernel[1, 1]((7,), out)


def test_a_float_made_an_index_counts_from_the_end_and_is_checked():
    @cuda.jit
    def pick(x, out):
        table = cuda.local.array(4, np.int32)
        for k in range(4):
            table[k] = 10 * k
        out[cuda.grid(1)] = table[int(x[cuda.grid(1)])]

    out = np.zeros(3, np.int32)
    pick[1, 3](np.float32([2.9, -1.5, -0.5]), out)
    assert out.tolist() == [20, 30, 0]
    for wild in (2**32, -(2**32)):
        with pytest.raises(KernelError, match=f"index {wild} is out of bounds"):
            pick[1, 1](np.float32([wild]), out)
