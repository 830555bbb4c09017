"""Each size that a program controls, on both sides of its limit."""

import os
import subprocess
import sys

import numpy as np
import pytest

from treadle.core import CompileError
from treadle.cudacpp import CudaModule
from treadle.cudacpp.parsing import risks, trial_parse
from treadle.cudacpp.program import Program


def kernel(body, before="", parameters=""):
    return f"{before}\n__global__ void k(int* o{parameters}) {{ int x = o[0]; {body}; o[0] = x; }}"


def chain(first, step, n):
    """`first`, and then `step` n times, with {0} as its number and {1} as the one before."""
    return first + "".join(step.format(i + 1, i) for i in range(n))


def array(qualifier, n, initial=""):
    if qualifier == "__device__":
        return kernel("x = a[x]", f"{qualifier} char a[{n}]{initial};")
    return kernel(f"{qualifier} char a[{n}]{initial}; x = a[x]")


def doubling_calls(n):
    step = "__device__ int f{0}(int x) {{ return f{1}(f{1}(x)); }}"
    return kernel(f"x = f{n}(x)", chain("__device__ int f0(int x) { return x + 1; }", step, n))


def structs(n, members):
    types = chain("struct S1 { int a; };", f"struct S{{0}}1 {{{{ S{{1}}1 {members}; }}}};", n - 1)
    return kernel(f"x = *(int*)&((S{n - 1}1*)o)->a", types.replace("S1 {", "S01 {", 1))


def arguments(n):
    return kernel("", f"struct S {{ int* p[{n - 1}]; }};", ", S s")


def refusal(text):
    """Why the front end refuses the kernel. Nothing is compiled further, or allocated."""
    try:
        return str(CudaModule(text).kernel("k")._definition.error or "")
    except CompileError as error:
        return str(error)


def slow(*row):
    return pytest.param(*row, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("make", "within", "beyond", "limit"),
    [
        (lambda n: array("", n, " = {1}"), 2**30, 2**30 + 1, "bytes of local"),
        (lambda n: array("__shared__", n), 2**30, 2**30 + 1, "bytes of shared"),
        (lambda n: array("static const", n, " = {}"), 2**16, 2**26 + 1, "bytes of constant"),
        (lambda n: array("__device__", n, " = {1}"), 2**16, 2**30 + 1, "initial value"),
        (lambda n: kernel(f"char a[{n}], b[{n}]; x = a[x] + b[x]"), 2**29, 2**29 + 1, "of local"),
        (lambda n: structs(n, "a"), 256, 257, "levels of structs"),
        slow(lambda n: structs(n, "a, b"), 16, 17, "members in a struct"),
        slow(arguments, 4096, 4097, "4,096 arguments"),
        slow(lambda n: kernel("if (x) " * n + "x = 1"), 256, 257, "levels of branches"),
        slow(lambda n: kernel("x = x" + " + 1" * n), 8180, 8192, "levels of expressions"),
        slow(doubling_calls, 10, 16, "statements after inlining"),
    ],
)
def test_both_sides(make, within, beyond, limit):
    assert refusal(make(within)) == ""
    assert limit in refusal(make(beyond))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (array("", 2**20, ' = "abc"').replace("a[x]", "a[x] + a[99999 * x]"), ord("b")),
        (kernel("int a[16][16][16][16] = {{{{0, 7}}}}; x = a[0][0][0][x] + a[x][x][x][x]"), 7),
        (kernel("union U { int a[1 << 18]; } u, v; u.a[x] = 7; v = u; x = v.a[x]"), 7),
        (array("__device__", 2**24, " = {0, 7}").replace("a[x]", "a[x] + a[x << 23]"), 7),
    ],
    ids=["string", "axes", "union", "variable"],
)
def test_large_objects_are_filled_by_loops(launch, text, expected):
    launch(text, out := np.ones(1, np.int32))
    assert out[0] == expected


def test_a_variable_of_two_gibibytes_gets_64_bit_offsets(monkeypatch):
    monkeypatch.setattr("treadle.cudacpp.source._LARGE_BYTES", 64)
    sources = [CudaModule(array("__device__", n)).kernel("k")._definition for n in (63, 64)]
    assert [each.convert((np.zeros(1, np.int32),))[-1] is None for each in sources] == [False, True]


RUNAWAYS = {
    "unary": kernel("x = " + "~" * 20_000 + "x"),
    "sum": kernel("x = x" + " + x" * 100_000),
    "else": kernel("if (x) x = 1; else " * 20_000 + "x = 2"),
    "macro": kernel("x = A17", chain("#define A0 x\n", "#define A{0} A{1} + A{1}\n", 17)),
    "macro call": kernel(
        "x = D4(x)", chain("#define D0(v) v + v\n", "#define D{0}(v) D{1}(D{1}(v))\n", 4)
    ),
    "template": kernel(
        "x = f<1>()", "template <long N> __device__ int f() { return f<2 * N>() + f<2 * N + 1>(); }"
    ),
}
CAPPED = f"""import sys
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import {trial_parse.__name__} as trial_parse
from treadle.cudacpp import CudaModule
trial_parse.SECONDS = 2
CudaModule('#include "deep.h"').kernel("k")
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNAWAYS)
def test_what_would_crash_or_hang_clang_is_refused(tmp_path, name):
    (tmp_path / "deep.h").write_text(RUNAWAYS[name])
    options = {"cwd": tmp_path, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
    done = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, **options)
    assert done.returncode == 1
    assert "CompileError" in done.stderr and "clang runs out of" in done.stderr


@pytest.mark.parametrize(
    ("text", "is_risky"),
    [
        ("template <int N> int f() { return f<N - 1>(); }", False),
        (
            "template <int N> int g() { return N; } template <int N> int f() { g<1>() + g<2>(); }",
            False,
        ),
        ("template <class T> int f(T) { return f(A<T>()) + f(B<T>()); }", True),
        ("template <long N> struct S : S<2 * N>, S<2 * N + 1> {};", True),
        (
            "template <int N> int g() { f<N>(); } template <int N> int f() { g<2*N>(), g<3*N>(); }",
            True,
        ),
    ],
)
def test_templates_that_may_multiply_get_a_trial(text, is_risky):
    assert risks.may_exhaust_clang(Program(text.encode(), "k.cu", (), (), {})) == is_risky


def test_a_false_alarm_still_runs_and_ordinary_code_raises_none(launch):
    table = kernel("x = t[x]", f"__device__ int t[] = {{{', '.join(map(str, range(5, 600)))}}};")
    texts = table, doubling_calls(3)
    alarms = [risks.may_exhaust_clang(Program(text.encode(), "k.cu", (), (), {})) for text in texts]
    assert alarms == [True, False]
    launch(table, out := np.ones(1, np.int32))
    assert out[0] == 6
