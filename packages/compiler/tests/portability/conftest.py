"""A lock-step interpreter of the IR for one block, and random kernels to feed it."""

import random

import pytest

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.ir import I32, U32, cast, const, op
from treadle.compiler.passes.pipeline import prepare

RECORD, MARKS, TAG = 8, 64, 7


def extra_value(name, type, values):
    """What `ir.evaluate` leaves to the device."""
    bits = format(values[0] % 2**type.bits, f"0{type.bits}b") if type.is_integer else ""
    match name:
        case "popcount":
            return bits.count("1")
        case "clz":
            return len(bits) - len(bits.lstrip("0"))
        case "ctz":
            return len(bits) - len(bits.rstrip("0"))
        case "bit_reverse":
            return type.wrap(int(bits[::-1], 2))
        case "mulhi":
            return values[0] * values[1] >> type.bits
    raise AssertionError(f"{name}{values} is unspecified")


class Block:
    """Runs a kernel. With `converged`, every thread must reach each barrier and warp operation."""

    def __init__(self, kernel, arrays, scalar=0, converged=False, marks=(), observe=None):
        self.converged, self.observe, self.scalar = converged, observe, scalar
        self.threads = list(range(kernel.threads))
        self.variables = [{} for _ in self.threads]
        self.faults = []  # (message, thread), the earliest first
        self.memory = {buffer: bytearray(buffer.nbytes) for buffer in ir.buffers(kernel.body)}
        self.memory[status.STATUS] = bytearray(4 * (MARKS + len(kernel.buffers)))
        self.sizes = {n: len(array) for n, array in enumerate(arrays)}
        self.arrays = [bytearray(b"".join(self.encode(I32, v) for v in a)) for a in arrays]
        self.memory.update(
            {b: self.arrays[b.arg] for b in kernel.buffers if isinstance(b.arg, int)}
        )
        for number, mark in enumerate(marks):
            self.memory[status.STATUS][4 * (MARKS + number)] = mark
        self.run(kernel.body, self.threads, {})

    def words(self, data):
        return [int.from_bytes(data[n : n + 4], "little") for n in range(0, len(data), 4)]

    @property
    def record(self):
        return self.words(self.memory[status.STATUS])[RECORD:MARKS]

    @property
    def marks(self):
        return self.words(self.memory[status.STATUS])[MARKS:]

    def encode(self, type, value):
        return ir.to_bits(type, value).to_bytes(type.size, "little")

    def value(self, expr, t):
        match expr:
            case ir.Const():
                return expr.value
            case ir.Var():
                return self.variables[t].get(expr, 0)
            case ir.Special():
                along_x = {"thread_idx": t * (expr.axis == 0), "lane": t % 32, "grid_dim": 1}
                return along_x.get(expr.name, 0)
            case ir.Param(arg=ir.Hidden.STATUS):
                return (TAG, RECORD, MARKS + expr.axis - 2)[min(expr.axis, 2)]
            case ir.Param():
                return {"value": self.scalar, "size": self.sizes.get(expr.arg)}.get(expr.field, 0)
        values, type = [self.value(arg, t) for arg in expr.args], expr.args[0].type
        if expr.op == "select":
            result = values[2 - bool(values[0])]
        elif (result := ir.evaluate(expr.op, expr.type, type, values)) is None:
            result = extra_value(expr.op, type, values)
        if self.observe:
            self.observe(expr, values, result)
        return result

    def access(self, address, type, t, new=None):
        memory = self.memory[address.buffer]
        at = self.value(address.index, t) * address.scale + address.offset
        assert 0 <= at <= len(memory) - type.size, f"byte {at} of {address.buffer.name}"
        old = ir.from_bits(type, int.from_bytes(memory[at : at + type.size], "little"))
        if new:
            memory[at : at + type.size] = self.encode(type, new(old))
        return old

    def atomic(self, stmt, t):
        type, value = stmt.var.type, self.value(stmt.value, t)

        def change(old):
            if stmt.op == "cas":
                return value if old == self.value(stmt.expected, t) else old
            return (
                value if stmt.op == "exchange" else ir.evaluate(stmt.op, type, type, [old, value])
            )

        return self.access(stmt.address, type, t, change)

    def warp(self, stmt, t, active):
        values = {o % 32: self.value(stmt.args[0], o) for o in active if o // 32 == t // 32}
        if stmt.op == "shuffle":
            return values.get(self.value(stmt.args[1], t), values[t % 32])
        if stmt.op == "ballot":
            return sum(vote << lane for lane, vote in values.items())
        return stmt.var.type.wrap({"sum": sum, "min": min, "max": max}[stmt.op](values.values()))

    def result(self, stmt, t, active):
        match stmt:
            case ir.Assign():
                return self.value(stmt.value, t)
            case ir.Load():
                return self.access(stmt.address, stmt.var.type, t)
            case ir.Store():
                self.access(stmt.address, stmt.value.type, t, lambda _: self.value(stmt.value, t))
            case ir.Atomic():
                return self.atomic(stmt, t)
            case ir.Warp() if stmt.var:
                return self.warp(stmt, t, active)
            case ir.Barrier() if stmt.vote:
                return sum(self.value(stmt.vote, other) for other in active)

    def run(self, body, active, left):
        """Gives the threads that reach the end. `left` gathers those that break, by label."""
        for stmt in body:
            if not active:
                break
            if isinstance(stmt, ir.If | ir.Check):
                taken = [t for t in active if self.value(stmt.cond, t)]
                others = sorted({*active} - {*taken})
                if isinstance(stmt, ir.If):
                    taken = self.run(stmt.then, taken, left) + self.run(
                        stmt.otherwise, others, left
                    )
                else:
                    self.faults += [(stmt.message, t) for t in others]
                active = sorted(taken)
            elif isinstance(stmt, ir.Loop):
                left[stmt.label], rounds = [], 0
                while active := self.run(stmt.body, active, left):
                    assert (rounds := rounds + 1) < 300, "the loop does not end"
                active = sorted(left[stmt.label])
            elif isinstance(stmt, ir.Break | ir.Return):
                left.setdefault(getattr(stmt, "label", None), []).extend(active)
                active = []
            else:
                if self.converged and isinstance(stmt, ir.Barrier | ir.Warp):
                    assert active == self.threads, "not all threads meet"
                results = [self.result(stmt, t, active) for t in active]
                if var := ir.target(stmt):
                    for t, result in zip(active, results, strict=True):
                        self.variables[t][var] = result
        return active


class RandomKernel:
    """Integer code with every kind of control flow, on `data`, `out` and one scalar."""

    def __init__(self, seed, threads, meets):
        self.random, self.b = random.Random(seed), ir.Builder()
        self.threads, self.meets = threads, meets
        self.data = ir.Buffer("data", "global", I32, arg=0)
        self.out = ir.Buffer("out", "global", I32, arg=1)
        self.shared = ir.Buffer("shared", "shared", I32, threads)
        self.size, self.scalar = ir.Param("size", I32, 0, "size"), ir.Param("n", I32, 2)
        self.thread = ir.Special("thread_idx")
        self.variables = [self.b.var(e) for e in (self.thread, self.scalar, const(I32, 3))]
        self.counters = []
        self.body(3, None, 7)
        total = self.variables[0]
        for var in self.variables[1:]:
            total = op("add", op("mul", total, 31), var)
        self.b.store(ir.Address(self.out, self.thread, 4), total)

    def kernel(self):
        buffers, params = (self.data, self.out), (self.size, self.scalar)
        body, messages = self.b.body(), tuple(self.b.messages)
        block = (self.threads, 1, 1)
        return prepare(ir.Kernel("random", block, buffers, params, body, messages, wide=False))

    def number(self, depth=2):
        pick = self.random.choice
        if depth == 0 or self.random.random() < 0.25:
            fixed = const(I32, pick([0, 1, 2, 5, -1, -7, 31, 2**30, I32.max, I32.min]))
            return pick([fixed, fixed, self.thread, self.size, *self.variables, *self.counters])
        a, b = self.number(depth - 1), self.number(depth - 1)
        match pick(range(10)):
            case 0:
                return op(pick(["div", "rem", "shl", "shr"]), a, pick([1, 2, 3, 16]))
            case 1:
                return op(pick(["neg", "abs", "not", "clz", "ctz", "popcount", "bit_reverse"]), a)
            case 2:
                return ir.select(self.condition(depth - 1), a, b)
            case 3:
                return cast(cast(a, pick([ir.I8, ir.U8, U32, ir.I64, ir.BOOL])), I32)
            case 4 | 5:
                return op(pick(["and", "or", "xor", "min", "max", "mulhi"]), a, b)
        return op(pick(["add", "add", "sub", "mul"]), a, b)

    def condition(self, depth=1):
        pick = self.random.choice
        match pick(range(8)):
            case 0 if depth:
                return op(pick(["and", "or", "xor"]), self.condition(0), self.condition(0))
            case 1:
                return cast(op("and", self.number(depth), 1), ir.BOOL)
            case 2:
                return op("in_range", self.number(depth), self.size)
        name = pick(["lt", "le", "gt", "ge", "eq", "ne"])
        return op(name, self.number(depth), self.number(0))

    def index(self, size):
        index = self.random.choice([self.thread, op("add", self.thread, self.number(0))])
        if self.random.random() < 0.8:
            index = self.random.choice([self.thread, op("and", self.number(1), 7)])
        index = self.b.let(index)
        self.b.check(op("in_range", index, size), "index {}", [index])
        return index

    def body(self, depth, loop, length=3):
        for _ in range(self.random.randint(1, length)):
            self.statement(depth, loop)

    def statement(self, depth, loop):
        b, pick = self.b, self.random.choice
        var = pick(self.variables)
        match pick(range(13)):
            case 0 | 1 if depth:
                with b.if_(self.condition()):
                    self.body(depth - 1, loop)
                with b.else_():
                    self.body(depth - 1, loop, pick([1, 2]))
            case 2 | 3 if depth:
                stop = b.let(op("and", self.number(1), 3))
                counter = b.var(const(I32, 0))
                self.counters.append(counter)
                with b.loop() as label:
                    b.break_unless(op("lt", counter, stop), label)
                    self.body(depth - 1, label)
                    b.assign(counter, op("add", counter, 1))
            case 4:
                with b.if_(self.condition()):
                    b.emit(ir.Break(loop) if loop and pick([0, 1, 1]) else ir.Return())
            case 5:
                b.assign(var, b.load(I32, ir.Address(self.data, self.index(self.size), 4)))
            case 6:
                address = ir.Address(self.shared, self.index(const(I32, self.threads)), 4)
                b.store(address, self.number())
            case 7:
                address = ir.Address(self.shared, self.index(const(I32, self.threads)), 4)
                b.assign(var, b.load(I32, address))
            case 8 if self.meets:
                b.emit(pick([ir.Barrier(), ir.Barrier(var, self.condition())]))
            case 9 if self.meets:
                name = pick(["shuffle", "ballot", "sum", "min", "max"])
                if name == "ballot":
                    b.assign(var, cast(b.warp(name, U32, self.condition()), I32))
                else:
                    lane = [op("rem", self.number(1), 35)] if name == "shuffle" else []
                    b.assign(var, b.warp(name, I32, self.number(1), *lane))
            case _:
                b.assign(var, self.number())


@pytest.fixture
def run():
    return Block


@pytest.fixture
def random_case():
    """Gives a prepared kernel, its arrays and its scalar."""

    def make(seed, threads=8, meets=False):
        made = RandomKernel(seed, threads, meets)
        size = made.random.choice([threads, threads, threads + 8, threads - 1])
        data = [made.random.choice([0, 1, 4, -3, 77, I32.max]) for _ in range(size)]
        return made.kernel(), [data, [0] * threads], made.random.choice([0, 2, 9, -1, I32.min])

    return make
