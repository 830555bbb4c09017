"""td.sanitize warns where an integer that was given no type loses its value."""

import importlib.util
import itertools
import linecache
import operator
import warnings

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.compiler import ir
from treadle.core import KernelError, use_device
from treadle.runtime import asarray, capture, kernel, sanitize

pytestmark = pytest.mark.unsanitized("they compare sanitized launches with ordinary ones")


def warned(launch, *args):
    """The line and the text of each warning."""
    with warnings.catch_warnings(record=True) as caught, sanitize():
        warnings.simplefilter("always")
        launch(*args)
        launch(*args)
    assert all(each.category is RuntimeWarning for each in caught)
    return [(linecache.getline(w.filename, w.lineno).strip(), str(w.message)) for w in caught]


@pytest.fixture
def kernel_of(tmp_path):
    numbers = itertools.count()

    def make(lines):
        path = tmp_path / f"user{next(numbers)}.py"
        header = "import numpy as np, treadle.compiler as tc\ndef k(out, small, n, m):\n"
        path.write_text(header + "".join(f"    {line}\n" for line in lines))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return kernel(module.k)

    return make


N, M = 100_000, -(2**31)
# What warns, a part of the warning, and the remedy that it gives, which makes the result Python's.
CASES = [
    ("n * n", "overflows int32", "np.int64(n) * n"),
    ("m + -n", "td.int64()", "np.int64(m) + -n"),
    ("n - m", "overflows", "np.int64(n) - m"),
    ("-m", "overflows", "-np.int64(m)"),
    ("abs(m)", "overflows", "abs(np.int64(m))"),
    ("m // (n - 100_001)", "overflows", "np.int64(m) // (n - 100_001)"),
    ("n**3", "overflows", "np.int64(n) ** 3"),
    ("3 ** (n // 5000)", "overflows", "np.int64(3) ** (n // 5000)"),
    ("n << 15", "overflows", "np.int64(n) << 15"),
    ("n << 40", "overflows", "np.int64(n) << 40"),
    ("1 << n // 2500", "overflows", "np.int64(1) << n // 2500"),
    ("len(out) * 2**30", "overflows", "np.int64(len(out)) * 2**30"),
    ("(tc.thread_idx.x + 50_000) ** 2", "overflows", "np.int64(tc.thread_idx.x + 50_000) ** 2"),
    ("n * 2**40 * 2**20 // 2**60", "td.float64()", "np.float64(n) * 2**40 * 2**20 // 2**60"),
    ("(m + 1) / 1", "loses digits", "np.float64(m + 1) / 1"),
    ("-(m + 1) / 1.0", "td.float64(a) / b", "-(m + 1) // 1"),
]
QUIET = [
    "np.int32(n) * n",
    "np.uint32(n) << 20",
    "np.float32(m + 1) / 1",
    "np.int8(n)",
    "n * n if n < 1000 else 0",
    "n < 1000 and n * n > 5",
    "n > 1000 or n**4 > 5",
    "(-2) ** (n // 3200)",
    "2 ** (n // 3300)",
    "m / 2 + n / 3",
    "(n - n) << n",
    "-1 << 31 + n - n",
]


def stores(expressions):
    return [f"out[{at}] = {text}" for at, text in enumerate(expressions)]


def arguments(count):
    return np.zeros(count, np.int64), np.zeros(4, np.uint8), N, M


@pytest.mark.slow
def test_each_place_warns_once_and_the_results_stay(kernel_of):
    lines = stores([case[0] for case in CASES] * 3)  # more places than one word of marks holds
    k, args, plain = kernel_of(lines)[1, 1], arguments(len(lines)), arguments(len(lines))
    found = warned(k, *args)
    assert [line for line, _ in found] == lines
    for (_, text), (_, part, _) in zip(found, CASES, strict=False):
        assert part in text
    k(*plain)
    assert args[0].tolist() == plain[0].tolist()


def test_the_remedies_give_python_s_answers(kernel_of):
    args = arguments(len(CASES))
    assert warned(kernel_of(stores(case[2] for case in CASES))[1, 1], *args) == []
    scope = {"n": N, "m": M, "out": args[0]}
    answers = [eval(case[0].replace("tc.thread_idx.x", "0"), scope) for case in CASES]
    assert args[0].tolist() == answers


def test_typed_integers_and_paths_not_taken_are_quiet(kernel_of):
    assert warned(kernel_of(stores(QUIET))[1, 1], *arguments(len(QUIET))) == []


def test_a_store_that_cuts_an_integer_warns(kernel_of):
    cut = [
        "small[0] = n",
        "small[1] = -1",
        "tc.atomic.add(small, 2, n)",
        "out[0] = m % np.uint32(7)",
    ]
    whole = ["small[3] = n % 256", "small[3] = np.uint8(n)", "small[3] = np.int32(n)"]
    found = warned(kernel_of(cut + whole)[1, 1], *arguments(1))
    assert [line for line, _ in found] == cut
    assert "does not fit in uint8" in found[0][1]


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_a_warning_comes_exactly_when_python_s_result_does_not_fit(name):
    @kernel
    def apply(out, a, b, name: tc.Const):
        out[0] = a + b if name == "add" else a - b if name == "sub" else a * b

    out = np.zeros(1, np.int32)
    for a, b in itertools.product([0, 1, -1, 46340, 46341, -65536, 32768, M, -M - 1], repeat=2):
        fits = ir.I32.min <= getattr(operator, name)(a, b) <= ir.I32.max
        assert len(warned(apply[1, 1], out, a, b, name)) == (not fits), (a, b)


@tc.func
def factorial(n):
    product = 1
    for factor in range(1, n + 1):
        product *= factor
    return product


@kernel
def factorials(out, n):
    out[tc.thread_idx.x] = factorial(n)
    tc.sync_grid()
    out[tc.thread_idx.x] += 1


def test_a_helper_s_line_is_named_in_launches_and_replays():
    out = asarray(np.zeros(2, np.int64), device="cpu")
    assert warned(factorials[1, 2], out, 12) == []
    assert warned(factorials[1, 2], out, np.int32(13)) == []
    assert [line for line, _ in warned(factorials[1, 2], out, 13)] == ["product *= factor"]
    with use_device("cpu"), capture() as graph:
        factorials[1, 2](out, 13)
    assert [line for line, _ in warned(graph.replay)] == ["product *= factor"]


def test_a_fault_names_the_overflow_before_it(kernel_of):
    with pytest.raises(KernelError, match="out of bounds") as caught, sanitize():
        kernel_of(["out[n * n] = 1"])[1, 1](*arguments(1))
    assert "overflows int32" in caught.value.__notes__[0]
