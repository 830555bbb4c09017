"""The types and values of expressions, against those that Numba's `njit` gives on the host."""

import itertools
import math
import os

import numpy as np
import pytest

from treadle.numba import cuda

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
REALS = ["bool", *INTEGERS, "float32", "float64"]
TYPES = [*REALS, "complex64", "complex128"]
CODES = {name: code for code, name in enumerate(TYPES)}


@cuda.jit(device=True)
def note(row, value):
    row["type"] = CODES[value.dtype.name]
    row["number"] = value
    if isinstance(value, int):
        row["bits"] = value


def results(defined, expressions, a, b):
    """For each pair of `a` and `b`, the type and value of each expression."""
    lines = "".join(f"\n    note(out[i, {n}], {text})" for n, text in enumerate(expressions))
    text = f"def f(x, y, out):\n    i = cuda.blockIdx.x\n    a, b = x[i], y[i]{lines}"
    fields = [("type", "i8"), ("bits", "i8"), ("number", "c16")]
    out = np.zeros((len(a), len(expressions)), fields)
    cuda.jit(defined(text, cuda=cuda, note=note, math=math, np=np))[len(a), 1](a, b, out)
    return [[value_in(each) for each in row] for row in out]


def value_in(row):
    dtype = np.dtype(TYPES[row["type"]])
    number = {"f": row["number"].real, "c": row["number"]}.get(dtype.kind, row["bits"])
    return np.asarray(number).astype(dtype)[()]


def same(ours, theirs, exactly=True):
    if ours.dtype != theirs.dtype:
        return False
    if exactly or ours.dtype.kind not in "fc":
        return np.array_equal(ours, theirs, equal_nan=True)
    return np.isclose(ours, theirs, 64 * np.finfo(ours.dtype).eps, 0, equal_nan=True)


# As Numba 0.68 gives them, for a = int32(-7) and b = float32(0.1).
RECORDED = {
    "a * 2**30": np.int64(-7 * 2**30),
    "a / 2": np.float64(-3.5),
    "(a // 2, a % 2)[0]": np.int64(-4),
    "a // (a + 7) + a % (a + 7)": np.int64(0),
    "1 / (a + 7)": np.float64(np.inf),
    "a ** (a + 5)": np.int64(0),
    "b * 3": np.float64(np.float32(0.1)) * 3,
    "b + a": np.float64(np.float32(0.1)) - 7,
    "b + np.int16(a)": np.float32(0.1) - np.float32(7),
    "b**2": np.float32(0.1) * np.float32(0.1),
    "b == 0.1": np.False_,
    "b if a < 0 else 0": np.float64(np.float32(0.1)),
    "np.uint32(a) + np.uint32(7)": np.uint64(2**32),
    "np.uint64(a) + 1": np.int64(-6),
    "np.uint64(1) if a < 0 else a": np.float64(1),
    "-np.uint8(a)": np.uint64(7),
    "np.int8(a) << 40": np.int64(-7 << 40),
    "max(a, b)": np.float64(np.float32(0.1)),
    "int(b * 1e12)": np.int64(100000001490),
    "int(a)": np.int32(-7),
    "round(a / 2)": np.int64(-4),
    "math.sqrt(-a)": np.sqrt(np.float64(7)),
    "np.complex64(b) * 2": np.complex128(np.float32(0.1)) * 2,
    "(a < 0) + (b > 0)": np.int64(2),
}


def test_recorded_results(on, defined):
    (found,) = results(defined, RECORDED, np.int32([-7]), np.float32([0.1]))
    pairs = zip(RECORDED.items(), found, strict=True)
    assert {text: ours for (text, wanted), ours in pairs if not same(ours, wanted, False)} == {}


def test_rounding_functions_give_floats_as_in_cuda(cpu, defined):
    texts = ["math.floor(a)", "math.ceil(b)", "math.trunc(b * 1e30)"]
    (found,) = results(defined, texts, np.float32([-1.5]), np.float64([2.5]))
    assert all(map(same, found, [np.float32(-2), np.float64(3), np.float64(2.5 * 1e30)]))


def samples(name, rng):
    dtype = np.dtype(name)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        edges = np.array([0, 1, 2, 7, info.max, info.min, -1 if info.min else 3], dtype)
        return np.concatenate([edges, rng.integers(info.min, info.max, 2, dtype)])
    if dtype.kind == "c":
        return (rng.normal(size=3) + 1j * rng.normal(size=3)).astype(dtype)
    return np.array([0, 1, -2.5, 0.1, 7, 1e10, np.inf][: 2 if name == "bool" else None], dtype)


def expressions_for(a, b):
    texts = [f"a {sign} b" for sign in ("+", "-", "*", "==", "!=")]
    texts += ["-a", "+a", "abs(a)", "a + 1", "a * 0.5", "a if a != b else b"]
    if "complex" in a + b:
        return [*texts, "a / (b + 9)"]
    texts += [f"a {sign} b" for sign in ("/", "//", "%", "<", ">=")]
    texts += ["a ** 3", "a ** -2 if a else a ** 2", "a // 3", "a % -3", "a < 1", "math.sqrt(a)"]
    if "bool" not in (a, b):
        texts += [
            "complex(a, b)",
            "min(a, b)",
            "max(a, b, 1)",
            "float(a)",
            "divmod(a, b)[1]",
            "np.add(a, b)",
        ]
        texts += ["a ** np.int8(b % 5 - 1) if a and abs(b) < 9 else a ** 0", "np.maximum(a, b)"]
    if "float" not in a + b:
        texts += ["a & b", "a | b", "a ^ b", "~a", "a << (b & 7)", "a >> (b & 7)", "int(a)"]
    return texts


def pairs_of_types():
    """All of them take several minutes."""
    pairs = list(itertools.product(TYPES, TYPES))
    return pairs if os.environ.get("TREADLE_NUMBA_TEST_ALL_TYPES") else pairs[4::17]


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), pairs_of_types())
def test_against_njit(cpu, defined, first, second):
    numba = pytest.importorskip("numba", reason="Numba, the reference, is not installed")
    texts = expressions_for(first, second)
    a, b = (each.ravel() for each in np.meshgrid(samples(first, cpu), samples(second, cpu)))
    halves = (", ".join(texts[start::2]) for start in (0, 1))  # Numba takes no longer tuple
    text, texts = "def f(a, b): return ({}) + ({})".format(*halves), texts[::2] + texts[1::2]
    reference = numba.njit(error_model="numpy")(defined(text, math=math, np=np))
    wrong = {}
    for x, y, found in zip(a, b, results(defined, texts, a, b), strict=True):
        values = reference(x, y)
        types = reference.nopython_signatures[0].return_type
        for text, ours, value, type in zip(texts, found, values, types, strict=True):
            theirs = np.dtype(str(numba.types.unliteral(type))).type(value)
            if not same(ours, theirs, exactly="complex" not in first + second):
                wrong[text] = x, y, ours, theirs
    assert not wrong, wrong


def test_integers_are_narrowed_only_where_they_fit(on):
    """Small arguments and indices are computed as int32, which no result may show."""

    def function(out, n, m):
        for i in range(n - 3, n + m, m // 2):
            row = out[(i - n + 3) // (m // 2)]
            row[0], row[1], row[2] = i * 2 + 1, i * 4 // 3 % (m + 1), -i * 3 >> 1
            row[3], row[4], row[5] = (i << 2) > m, min(i * i, n + m + 2), (i & 255) << 30
            row[6] = out[0, i * 2**32 - i * 2**32 + 1] + (n - m) // (i % 7 - 9)

    kernel = cuda.jit(function)
    for n, m in [(2**30 - 1, 2**30 - 1), (5, 2**30 - 2), *on.integers(2, 2**30, (4, 2)).tolist()]:
        ours, wanted = np.zeros((2, 4, 7), np.int64)
        kernel[1, 1](ours, n, m)
        function(wanted, n, m)
        np.testing.assert_array_equal(ours, wanted)


@cuda.jit
def rounded_twice(x, out):
    i = cuda.grid(1)
    a, large = np.float32(x[i]), np.float32(2**24)
    out[0, i] = cuda.libdevice.fmul_rn(a, a) - large
    out[1, i] = cuda.libdevice.fadd_rn(a * a, -large)
    out[2, i] = cuda.libdevice.fsub_rn(a * a, large)


def test_libdevices_rounded_operations_never_fuse(on):
    x, out = np.arange(4097, 4097 + 64, dtype=np.int32), np.zeros((3, 64), np.float32)
    rounded_twice[1, 64](x, out)
    expected = np.float32(x) ** 2 - np.float32(2**24)
    assert (expected != np.float32(x**2 - 2**24)).any()
    np.testing.assert_array_equal(out, [expected] * 3)
