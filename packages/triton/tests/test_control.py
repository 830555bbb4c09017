"""Control flow, functions, constants, and what is refused."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle.triton.language as tl
from treadle import triton
from treadle.core import CompileError, KernelError, LaunchError

GAIN = tl.constexpr(2)


class Span(NamedTuple):
    low: object
    high: object


@triton.jit
def clipped(x, span, *more):
    if span.low > span.high:
        return x * 0, 0
    for extra in more:
        x += extra
    return tl.clamp(x, span.low, span.high), 1


@pytest.mark.parametrize("span", [Span(2, 9), Span(9, 2)])
def test_a_function_may_return_early(on, span):
    @triton.jit
    def f(out, span):
        if tl.program_id(0) > 0:
            return
        values, flag = clipped(tl.arange(0, 64), span, 1, -2)
        tl.store(out + tl.arange(0, 64), values * GAIN + flag)

    f[(2,)](out := np.ones(64, "i4"), span)
    assert_array_equal(out, np.r_[-1:63].clip(2, 9) * 2 + 1 if span.low == 2 else 0)


def test_loops(on):
    @triton.jit
    def f(out, n):
        at, a, b = tl.arange(0, 256), tl.full((256,), 1, tl.int32), tl.arange(0, 256)
        for i in range(n, 0, -3):
            a, b = b, a + b * i
        while tl.max(a) > 99:
            a = a // 2 if n > 0 else a
        for k in tl.static_range(3):
            b += tl.sum(tl.arange(0, 2 << k))
        tl.store(out + at, a + b)

    a, b = 1, np.arange(256)
    for i in (7, 4, 1):
        a, b = b, a + b * i
    f[(1,)](out := np.zeros(256, "i4"), 7)
    assert_array_equal(out, a // 128 + b + 1 + 6 + 28)


@triton.jit
def attend(Q, K, V, out, length, D: tl.constexpr, B: tl.constexpr):
    rows, keys, d = tl.program_id(0) * B + tl.arange(0, B), tl.arange(0, B), tl.arange(0, D)
    q = tl.load(Q + rows[:, None] * D + d[None, :], rows[:, None] < length)
    k_at, v_at = K + keys[None, :] * D + d[:, None], V + keys[:, None] * D + d[None, :]
    top, total = tl.full([B], -float("inf"), tl.float32), tl.zeros([B], tl.float32)
    result = tl.zeros([B, D], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * B, B):
        scores = tl.dot(q, tl.load(k_at, start + keys[None, :] < length))
        scores = tl.where(rows[:, None] >= start + keys[None, :], scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        v = tl.load(v_at, start + keys[:, None] < length)
        result = result * decay[:, None] + tl.dot(weights.to(v.dtype), v)
        top, total = new_top, total * decay + tl.sum(weights, 1)
        k_at, v_at = k_at + B * D, v_at + B * D
    tl.store(out + rows[:, None] * D + d[None, :], result / total[:, None], rows[:, None] < length)


@pytest.mark.parametrize(("dtype", "warps"), [("f2", 2), ("f4", 4)])
def test_flash_attention(on, dtype, warps):
    q, k, v, out = (on.standard_normal((75, 16)).astype(dtype) for _ in range(4))
    attend[(3,)](q, k, v, out, 75, D=16, B=32, num_warps=warps)
    weights = np.tril(np.exp(q.astype("f8") @ k.T))
    tolerance = 4e-3 if dtype == "f2" else 1e-5
    assert_allclose(out, weights @ v / weights.sum(1, keepdims=True), tolerance, tolerance)


def test_a_changed_global_is_noticed(cpu, monkeypatch):
    @triton.jit
    def f(out):
        tl.store(out, GAIN.value)

    for value in (2, 2, 3):
        monkeypatch.setitem(globals(), "GAIN", tl.constexpr(value))
        f[(1,)](out := np.zeros(1, "i4"))
        assert out[0] == value


def test_a_change_inside_a_list_or_a_dict_compiles_again(cpu):
    nested, table, settings = [[1]], {"row": {"gain": 10}}, SimpleNamespace(sizes=[100])

    @triton.jit
    def f(out):
        tl.store(out, nested[0][0] + table["row"]["gain"] + settings.sizes[0])

    out = np.zeros(1, "i4")
    f[(1,)](out)
    for container, key in ((nested[0], 0), (table["row"], "gain"), (settings.sizes, 0)):
        wanted = out[0] + container[key]
        container[key] *= 2
        f[(1,)](out)
        assert out[0] == wanted


def test_constants_keep_pythons_meaning(cpu):
    @triton.jit
    def f(out, n):
        tl.store(out, max(-3, 2, key=abs) + min(4, 5, propagate_nan=tl.PropagateNan.ALL))
        tl.store(out + 1, 0.0 if n > 5 else -0.0)

    f[(1,)](out := np.zeros(2, "f4"), 2)
    assert (out[0], np.signbit(out[1])) == (1, True)


def test_asserts_and_prints_cover_each_element_once(on, capfd):
    @triton.jit
    def f(x):
        limit = tl.load(x)
        at = tl.arange(0, 4)
        tl.device_print("{twice}", 2 * at)
        assert at < limit, "too {large}"

    f[(1,)](np.int32([4]))
    lines = sorted(capfd.readouterr().out.splitlines())
    assert lines == [f"pid (0, 0, 0) idx ({n}) {{twice}}: {2 * n}" for n in range(4)]
    with pytest.raises(KernelError, match=r"too \{large\}"):
        f[(1,)](np.int32([3]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tl.gather(at, at + n, 0)", "out of bounds for a gather from 8"),
        ("tl.load((x.to(tl.pointer_type(tl.int8)) + n).to(x.dtype))", "not aligned"),
    ],
)
def test_faults(cpu, made, line, message):
    kernel = made(f"@jit\ndef f(x, n):\n    at = tl.arange(0, 8)\n    tl.store(x + at, {line})\n")
    with pytest.raises(KernelError, match=message):
        kernel[(1,)](np.zeros(8, "i4"), 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tl.arange(0, 6)", "power of 2"),
        ("tl.arange(0, n)", "must be a tl.constexpr"),
        ("tl.zeros((2048, 1024), tl.int8)", "1,048,576 elements"),
        ("at + tl.arange(0, 4)", "cannot be broadcast"),
        ("tl.store(x, at)", "cannot be broadcast"),
        ("at[1]", "unsupported tensor index"),
        ("at // at.to(tl.uint32)", "different signedness"),
        ("at.to(tl.int8) + 300", "out of range"),
        ("tl.exp(at)", "takes floats"),
        ("tl.load(x).to(x.dtype)", "Pass the tensors"),
        ("tl.inline_asm_elementwise('', '', [])", "no inline assembly"),
        (
            "tl.extra.libdevice.add_rz(1.0, n)",
            "Treadle has no triton.language.extra.libdevice.add_rz",
        ),
        ("at.to(tl.float8e4b15)", "float8e4nv and float8e5"),
        ("tl.static_assert(at.numel == 4, 'eight')", "static_assert failed: eight"),
        ("plain(at)", "needs @triton.jit"),
        ("if at > 0: pass", "ambiguous"),
        ("while n > 0: break", "`break` is not part"),
        ("for i in range(n): at = at * 0.5", r"at, which this loop carries, is int32\[8\] .* fp32"),
        ("f(x, n)", "recursion"),
        ("missing", "missing is not defined"),
    ],
)
def test_refusals_name_the_line(cpu, made, line, message):
    kernel = made(f"@jit\ndef f(x, n):\n    at = tl.arange(0, 8)\n    {line}\n", plain=lambda x: x)
    with pytest.raises(CompileError, match=message) as caught:
        kernel[(1,)](np.zeros(8, "i4"), 3)
    assert caught.value.line in (3, 4) if "recursion" in message else caught.value.line == 4


def test_a_value_from_one_path_only_is_refused_where_it_is_used(cpu, made):
    text = "@jit\ndef f(x, n):\n    if n > 2:\n        y = 1\n    {}\n"
    made(text.format("pass"))[(1,)](np.zeros(1, "i4"), 3)
    with pytest.raises(CompileError, match="y is not defined on every path"):
        made(text.format("tl.store(x, y)"))[(1,)](np.zeros(1, "i4"), 3)


def test_a_kernel_needs_a_grid():
    with pytest.raises(LaunchError, match=r"kernel\[grid\]"):
        attend(1)
