"""Every operation and cast of the IR, on awkward values, against the IR's evaluator and NumPy."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.ir.folding import round_to
from treadle.compiler.ir.ops import RULES
from treadle.compiler.passes.pipeline import prepare
from treadle.runtime.driver import Interface, Launch, Region
from treadle_webgpu.generator import Generator

TYPES = [t for t in ir.TYPES.values() if not (t.is_float and t.is_narrow)]


def run(driver, type, columns, expressions, generator=None, strict=False):
    """The value of each of `expressions(*operands)` for each row of `columns`."""
    b, row = ir.Builder(), ir.Special("block_idx")
    inputs = [ir.Buffer("in", "global", type, arg=n) for n in range(len(columns))]
    values = expressions(*(b.load(type, ir.Address(x, row, type.size)) for x in inputs))
    out = ir.Buffer("out", "global", ir.U64, arg=len(inputs))
    for n, value in enumerate(values):
        b.store(ir.Address(out, row, 8 * len(values), 8 * n), value)
    kernel = ir.Kernel("test", (1, 1, 1), (*inputs, out), (), b.body(), strict=strict)
    kernel = status.attach(prepare(kernel))
    aliases = tuple(range(len(kernel.buffers)))
    code = (generator or driver.generator).generate(kernel, aliases)
    program = driver.load(driver.compile(code), Interface("test", (1, 1, 1), (), (), (), code.info))

    rows, queue = len(columns[0]), driver.create_queue()
    result = np.zeros((rows, len(values)), np.uint64)
    arrays = [*(np.array(column, type.name) for column in columns), result, np.zeros(64)]
    regions = [Region(driver.allocate(a.nbytes), 0, a.nbytes) for a in arrays]
    for region, array in zip(regions, arrays, strict=True):
        queue.write(region, array.data)
    queue.launch(Launch(program, (rows, 1, 1), 0, regions, [1] * len(kernel.params)))
    queue.read(regions[-2], result.data)
    return {
        value: [ir.from_bits(value.type, int(bits)) for bits in result[:, n]]
        for n, value in enumerate(values)
    }


def awkward(type):
    if type is ir.BOOL:
        return [False, True]
    if type.is_float:
        sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 255.9, 2**23 + 1, 2**31, 2**32, 2**52 + 1, 2**63, 2**64]
        sizes += [1 + 2**-24 + 2**-50, 0.49999999999999994, 2**24 + 1.5, 2**51 + 0.5, math.inf]
        return [round_to(type, s * float(x)) for x in sizes for s in (1, -1)] + [math.nan]
    picks = [0, 1, 2, 7, 31, -1, -7, type.min, type.max, 2**24 + 1, 2**62 + 2**38 + 1, 2**53 + 1]
    return sorted({type.wrap(x) for x in (*picks, 2**63 + 2**39 + 1, 0x123456789ABCDEF)})


def has(driver, type):
    lacks = not (driver.capabilities.float64 if type.is_float else driver.capabilities.int64)
    return type.bits < 64 or not lacks


def reference(expr, values):
    """None where the IR leaves the result open, or WGSL lets it be inexact."""
    name, type = expr.op, expr.args[0].type
    if type.is_float and name in ("floor", "ceil", "trunc", "rint", "copysign", "min", "max"):
        return float(getattr(np, {"min": "fmin", "max": "fmax"}.get(name, name))(*values))
    if type.is_integer:
        bits = format(ir.to_bits(type, values[0]), f"0{type.bits}b")
        unfolded = {
            "popcount": bits.count("1"),
            "clz": type.bits - len(bits.lstrip("0")),
            "ctz": type.bits - len(bits.rstrip("0")),
            "bit_reverse": type.wrap(int(bits[::-1], 2)),
            "mulhi": values[0] * values[-1] >> type.bits,
        }
        if name in unfolded:
            return unfolded[name]
    return ir.evaluate(name, expr.type, type, values)


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_operations(driver, type):
    if not has(driver, type):
        pytest.skip(f"the device has no {type}")

    def expressions(x, y):
        names = [
            (name, arity)
            for name, (arity, kinds) in RULES.items()
            if type.kind in kinds and arity < 3 and name not in ir.MATH and not type.is_narrow
        ]
        casts = [ir.cast(x, other) for other in TYPES if other is not type and has(driver, other)]
        return (
            [ir.op(name, *(x, y)[:arity]) for name, arity in names]
            + casts
            + [ir.select(ir.cast(y, ir.BOOL), x, y)]
        )

    pairs = list(itertools.product(awkward(type), repeat=2))
    wrong = []
    for expr, found in run(driver, type, list(zip(*pairs, strict=True)), expressions).items():
        for (x, y), value in zip(pairs, found, strict=True):
            if expr.op == "select":
                expected = x if y else y
            elif (expr.op == "in_range" and y < 0) or (expr.op in ("min", "max") and x == y == 0):
                continue
            else:
                expected = reference(expr, [x, y][: len(expr.args)])
            if expected is not None and repr(expected) != repr(value):
                wrong.append(f"{expr.op}({x}, {y}) as {expr.type} is {value}, not {expected}")
    assert not wrong, "\n".join(dict.fromkeys(wrong))


@pytest.mark.parametrize("emulated", [False, True])
@pytest.mark.parametrize("type", [ir.F32, ir.F64], ids=str)
def test_fma_rounds_once(driver, type, emulated):
    if not has(driver, type):
        pytest.skip(f"the device has no {type}")
    rng, eps = np.random.default_rng(0), float(np.finfo(type.name).eps)
    x, y, z = (rng.normal(size=(3, 2000)) * 2.0 ** rng.integers(-9, 9, (3, 2000))).astype(type.name)
    z[:500] = -x[:500] * y[:500]
    # Just short of a tie, which rounding twice would break the wrong way.
    x[-1], y[-1], z[-1] = 1 + eps, (1 - eps) * eps / 2, 1 + eps
    features = driver.generator.features
    generator = Generator(replace(features, fused_fma=features.fused_fma and not emulated))
    (found,) = run(driver, type, [x, y, z], lambda *xs: [ir.op("fma", *xs)], generator).values()
    for value, *operands in zip(found, x.tolist(), y.tolist(), z.tolist(), strict=True):
        a, b, c = map(Fraction, operands)
        exact = a * b + c
        assert value == round_to(type, exact.numerator) / exact.denominator, operands
