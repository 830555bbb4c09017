"""Runs arithmetic IR on NumPy arrays, one element per thread, as different drivers would."""

import numpy as np
import pytest

from treadle.compiler import ir

UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "rem": np.fmod,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "trunc": np.trunc,
    "rint": np.rint,
    "isnan": np.isnan,
    "copysign": np.copysign,
    "select": np.where,
    "fma": lambda a, b, c: a * b + c,
}


class Machine:
    """Never fuses. With `flush`, float32 arithmetic takes and gives zero for a denormal."""

    def __init__(self, values, flush):
        self.values, self.flush = values, flush

    def flushed(self, x):
        if not self.flush or x.dtype != np.float32:
            return x
        return np.where(np.abs(x) < np.finfo(np.float32).tiny, np.copysign(0 * x, x), x)

    def value(self, expr):
        dtype = np.dtype(expr.type.name)
        if isinstance(expr, ir.Const):
            return np.array([expr.value], dtype)
        if isinstance(expr, ir.Var):
            return self.values.get(expr, np.zeros(1, dtype))
        args = [self.value(arg) for arg in expr.args]
        if expr.op == "bitcast":
            return args[0].view(dtype)
        if expr.op == "select":
            return np.where(*args)
        return self.flushed(self.apply(expr.op, dtype, *map(self.flushed, args)))

    def apply(self, name, dtype, a, *rest):
        if name == "cast":
            if a.dtype.kind == "f" and dtype.kind in "iu":
                limits = np.iinfo(dtype)
                inside = np.clip(np.nan_to_num(a, nan=0), limits.min, None).astype(dtype)
                return np.where(a >= float(limits.max + 1), dtype.type(limits.max), inside)
            return a.astype(dtype)
        if name == "div":
            return a / rest[0] if dtype.kind == "f" else (a - np.fmod(a, *rest)) // rest[0]
        if name == "mulhi":
            return (a.astype(object) * rest[0].astype(object) >> 8 * a.itemsize).astype(dtype)
        if name == "clz":
            return np.array([8 * a.itemsize - int(v).bit_length() for v in a], dtype)
        return UFUNCS[name](a, *rest)

    def run(self, body, active, left):
        """Returns the threads that reach the end. `left` gathers those that break, by label."""
        for stmt in body:
            if not active.any():
                break
            match stmt:
                case ir.Assign():
                    old = self.value(stmt.var)
                    self.values[stmt.var] = np.where(active, self.value(stmt.value), old)
                case ir.If():
                    cond = self.value(stmt.cond)
                    taken = self.run(stmt.then, active & cond, left)
                    active = taken | self.run(stmt.otherwise, active & ~cond, left)
                case ir.Loop():
                    left[stmt.label] = np.zeros_like(active)
                    while active.any():
                        active = self.run(stmt.body, active, left)
                    active = left[stmt.label]
                case ir.Break():
                    left[stmt.label] = left[stmt.label] | active
                    active = np.zeros_like(active)
                case _:
                    raise AssertionError(f"{type(stmt).__name__} is not arithmetic")
        return active


def run_through(change, build, *arrays, flush=False):
    """Evaluate `build(*inputs)` after the pass `change`. Returns the result and the new kernel."""
    inputs = [ir.Var("input", ir.type_named(array.dtype.name)) for array in arrays]
    value = build(*inputs)
    result = ir.Var("result", value.type)
    out = ir.Buffer("out", "global", value.type, arg=0)
    body = (
        *(ir.Load(var, ir.Address(out, ir.const(ir.I32, 0), 8)) for var in inputs),
        ir.Assign(result, value),
        ir.Store(ir.Address(out, ir.const(ir.I32, 0), 8), result),
    )
    kernel = change(ir.Kernel("test", (1, 1, 1), (out,), (), body))
    ir.verify(kernel)
    loads, middle, store = (
        kernel.body[: len(arrays)],
        kernel.body[len(arrays) : -1],
        kernel.body[-1],
    )
    machine = Machine({s.var: a for s, a in zip(loads, arrays, strict=True)}, flush)
    with np.errstate(all="ignore"):
        machine.run(middle, np.ones(len(arrays[0]), bool), {})
        return machine.value(store.value), kernel


@pytest.fixture
def through():
    return run_through
