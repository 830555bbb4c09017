"""The types that the front end chooses, and that its IR holds nothing needless."""

from collections import Counter

import pytest

from treadle.compiler import ir
from treadle.compiler.source import ArrayArg, ScalarArg

TYPED = {
    name: ScalarArg(type)
    for name, type in {
        "b": ir.BOOL,
        "u8": ir.U8,
        "i32": ir.I32,
        "u32": ir.U32,
        "i64": ir.I64,
        "u64": ir.U64,
        "f16": ir.F16,
        "f32": ir.F32,
    }.items()
} | {"big": ScalarArg(ir.I64, weak=True)}


@pytest.fixture
def body(module, lower):
    def run(text, **options):
        names = ", ".join(["x", "m", "n", "a", *TYPED])
        return lower(module(f"def k({names}):\n {text}")["k"], **TYPED | options).kernel

    return run


@pytest.mark.parametrize(
    ("expression", "plain", "wide_and_double"),
    [
        ("b + b", "int32", "int32"),
        ("b & b", "bool", "bool"),
        ("u8 + 300", "int32", "int32"),
        ("f16 * f16", "float32", "float32"),
        ("i64 * f16", "float32", "float32"),
        ("i32 + u32", "uint32", "uint32"),
        ("u32 + i64", "int64", "int64"),
        ("u64 - 1", "uint64", "uint64"),
        ("u32 * 2654435761 + n", "uint32", "uint32"),
        ("i32 + n", "int32", "int32"),
        ("i32 + 2**31", "int64", "int64"),
        ("i32 + big", "int64", "int64"),
        ("n * 2**31 + i32", "int64", "int64"),
        ("i32 << i64", "int32", "int32"),
        ("1 << u64", "uint64", "uint64"),
        ("n + 1", "int32", "int64"),
        ("x.size + i32", "int32", "int64"),
        ("td.thread_idx.x", "int32", "int64"),
        ("int(f32)", "int32", "int64"),
        ("f32 * a + 0.1", "float32", "float32"),
        ("f32 * 1e39", "float64", "float64"),
        ("a * 2", "float32", "float64"),
        ("i64 / i32", "float32", "float64"),
        ("i32 / 2 * f32", "float32", "float32"),
        ("math.sqrt(i32)", "float32", "float64"),
        ("i32 ** -1", "float32", "float64"),
        ("u8 if b else 0", "uint8", "uint8"),
        ("u8 if b else -1", "int32", "int32"),
        ("f16 if b else 0.1", "float32", "float32"),
        ("td.warp.shuffle(f16, 0)", "float16", "float16"),
        ("td.warp.sum(b)", "int32", "int32"),
    ],
)
def test_result_types(body, expression, plain, wide_and_double):
    text = f"print(({expression}).dtype)"
    assert body(text).messages[-1].template == plain + "\n"
    other = body(text, wide=True, x=ArrayArg(ir.F64, 1))
    assert other.messages[-1].template == wide_and_double + "\n"


def operations(kernel):
    found = [expr.op for expr in ir.expressions(kernel.body) if isinstance(expr, ir.Op)]
    return Counter(found + [type(stmt).__name__ for stmt in ir.walk(kernel.body)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("m[n, i32] += 1", {"Check": 2, "in_range": 2, "mul": 1, "Load": 1}),
        ("x[n] = 1", {"Check": 1, "mul": 0, "add": 0}),
        ("x[0] = n // 8 + n % 8", {"shr": 1, "and": 1, "div": 0, "rem": 0, "Check": 1}),
        ("x[0] = n // 3", {"div": 1, "Check": 1}),
        ("x[0] = a if 0 < n < 9 or b else -a", {"If": 0, "select": 1}),
        ("x[0] = a**2", {"mul": 1, "pow": 0}),
        ("for i in range(n): x[i] = 0", {"Loop": 1, "If": 1, "Check": 1, "Assign": 2}),
    ],
)
def test_nothing_needless_is_emitted(body, text, expected):
    found = operations(body(text))
    assert {name: found[name] for name in expected} == expected


def test_unit_strides_are_folded_by_layout(body):
    def fields(layout):
        kernel = body("m[n, n] = 0", m=ArrayArg(ir.I32, 2, layout), checked=False)
        assert operations(kernel)["Check"] == 0
        return sorted(param.field for param in kernel.params if param.field != "value")

    assert fields("contiguous") == ["shape"]
    assert fields("rows") == ["stride"]
    assert fields("strided") == ["offset", "stride", "stride"]


def test_32_bit_kernels_use_no_64_bit_type(body):
    kernel = body(
        "x[n] = a * 0.1 + n / 3 + math.floor(a) + a % 2 + np.float16(0.1) + math.ldexp(a, n)"
        " + round(a, 2) + math.isinf(a) + sum(x[2:n:3].view(np.int8).shape) + math.log(a, 3)"
    )
    assert max(expr.type.bits for expr in ir.expressions(kernel.body)) == 32
