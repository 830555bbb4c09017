from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from treadle.compiler import ir
from treadle.compiler.passes.lowering.narrow_floats import lower_narrow_floats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NARROW = [ir.F16, ir.BF16, ir.F8E4M3, ir.F8E5M2]
each_type = pytest.mark.parametrize("type", NARROW, ids=str)


def dtype_of(type):
    return np.dtype(getattr(ml_dtypes, type.name, type.name))


def storage(type):
    return ir.integer_type(type.bits, False)


def every_code(type):
    return np.arange(1 << type.bits).astype(storage(type).name)


def narrowed(type):
    return lambda x: ir.bitcast(ir.cast(x, type), storage(type))


def magnitudes(type):
    """Each finite magnitude by code, and then the one that the first overflowing code would be."""
    values = every_code(type)[: 1 << type.bits - 1].view(dtype_of(type)).astype(np.float64)
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def nearest_codes(type, numbers):
    """Rounds with exact arithmetic, since ml_dtypes goes through float32."""
    table, codes = magnitudes(type), []
    for number in numbers:
        size = abs(Fraction(number))
        above = min(max(int(np.searchsorted(table, float(size))), 1), len(table) - 1)
        code = min(above - 1, above, key=lambda c: (abs(Fraction(table[c]) - size), c % 2))
        codes.append(code | (number < 0) << type.bits - 1)
    return np.array(codes, storage(type).name)


@each_type
@pytest.mark.parametrize("native", [(), (ir.F16,)], ids=["integers", "native-float16"])
def test_every_code_widens_exactly(through, type, native):
    codes = every_code(type)
    lower = partial(lower_narrow_floats, native=frozenset(native))
    got, kernel = through(lower, lambda x: ir.cast(ir.bitcast(x, type), ir.F32), codes, flush=True)
    expected = codes.view(dtype_of(type)).astype(np.float32)
    number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(got), ~number)
    np.testing.assert_array_equal(got[number].view("u4"), expected[number].view("u4"))
    assert {e.type for e in ir.expressions(kernel.body)} & set(NARROW) <= set(native)


@each_type
@pytest.mark.parametrize("flush", [False, True])
def test_float32_narrows_as_ml_dtypes_does(through, type, flush):
    tops = np.arange(0, 1 << 32, 1 << 15, dtype=np.int64)
    tops = np.concatenate([tops, tops + (1 << 12), tops + (3 << 12)])
    values = np.concatenate([tops - 1, tops, tops + 1]).astype(np.uint32).view(np.float32)
    got, _ = through(lower_narrow_floats, narrowed(type), values, flush=flush)
    expected = values.astype(dtype_of(type)).view(got.dtype)
    if type is ir.F16:  # NumPy keeps a payload
        expected = np.where(np.isnan(values), expected & 0x8000 | 0x7E00, expected)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("type", NARROW[1:], ids=str)
def test_every_float16_narrows_as_ml_dtypes_does(through, type):
    codes = every_code(ir.F16)
    got, _ = through(lower_narrow_floats, lambda x: narrowed(type)(ir.bitcast(x, ir.F16)), codes)
    np.testing.assert_array_equal(got, codes.view("f2").astype(dtype_of(type)).view(got.dtype))


@each_type
def test_float64_rounds_once(through, type):
    table = magnitudes(type)
    ties = (table[1:] + table[:-1]) / 2
    ties = np.concatenate([ties[:130], ties[130:-9:97], ties[-9:]])
    values = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    values = np.append(values, [1e-300, 1e300, -1e39])
    got, _ = through(lower_narrow_floats, narrowed(type), values, flush=True)
    np.testing.assert_array_equal(got, nearest_codes(type, values.tolist()))
    specials = np.array([0.0, -0.0, np.inf, -np.inf, np.nan])
    got, _ = through(lower_narrow_floats, narrowed(type), specials)
    np.testing.assert_array_equal(got, specials.astype(dtype_of(type)).view(got.dtype))


@each_type
@pytest.mark.parametrize("source", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_round_once(through, type, source):
    limits = np.iinfo(source)
    near_ties = [
        (top << n) + d for top in (256, 257, 259, 511) for n in range(56) for d in (-1, 0, 1)
    ]
    numbers = [0, 1, limits.min, limits.max, *near_ties, *(-n for n in near_ties)]
    numbers = [n for n in numbers if limits.min <= n <= limits.max]
    got, _ = through(lower_narrow_floats, narrowed(type), np.array(numbers, source))
    np.testing.assert_array_equal(got, nearest_codes(type, numbers))


@each_type
def test_only_zeros_are_false(through, type):
    codes = every_code(type)
    truth = lambda x: ir.cast(ir.bitcast(x, type), ir.BOOL)  # noqa: E731
    got, _ = through(lower_narrow_floats, truth, codes, flush=True)
    assert np.flatnonzero(~got).tolist() == [0, 1 << type.bits - 1]


@each_type
@pytest.mark.parametrize("name", ["add", "min", "max", "exchange", "cas"])
def test_atomics_move_to_the_storage_type(type, name):
    buffer = ir.Buffer("x", "global", type, arg=0)
    address, b = ir.Address(buffer, ir.const(ir.I32, 0), type.size), ir.Builder()
    value = b.load(type, address)
    b.store(address, b.atomic(name, address, value, value if name == "cas" else None))
    kernel = lower_narrow_floats(ir.Kernel("k", (1, 1, 1), (buffer,), (), b.body()))
    ir.verify(kernel)
    assert kernel.buffers == (buffer,)
    assert not {v.type for v in ir.variables(kernel.body)} & set(NARROW)
    atomics = {(s.op, s.var.type) for s in ir.walk(kernel.body) if isinstance(s, ir.Atomic)}
    assert atomics == {("exchange" if name == "exchange" else "cas", storage(type))}
