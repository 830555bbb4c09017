"""Index arithmetic, which the generator keeps in scalars and guesses about, near every edge."""

import os
import random

import numpy as np
import pytest

from treadle.compiler import ir
from treadle.compiler.ir import I32, I64, U32, U64, cast, const, op, select

SEEDS = range(int(os.environ.get("TREADLE_TEST_SEEDS", 12)))
BLOCKS = [
    (64, 1, 1), (40, 1, 1), (16, 4, 1), (8, 5, 1), (4, 4, 3), (12, 3, 2), (32, 2, 1), (16, 1, 1),
    (1, 1, 1), (3, 1, 1), (1, 34, 1), (48, 2, 1), (16, 3, 2),
]  # fmt: skip
SMALL = [0, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 96, 100, 127, -1, -2, -16, -33]
EDGES = [2**31 - 1, 2**31 - 20, 2**31 - 64, -(2**31), 2**30, 2**32 - 9, 2**63 - 20, 2**27]
GRID = (2, 1, 1)
ROWS = 10


class Maker:
    def __init__(self, seed):
        self.random, self.b = random.Random(seed), ir.Builder()
        self.pick = self.random.choice
        self.block = BLOCKS[seed % len(BLOCKS)]
        self.threads = int(np.prod(self.block))
        self.out = ir.Buffer("out", "global", I64, arg=0)
        self.params = [ir.Param("n", I64, 2 + n) for n in range(3)]
        self.scalars = [self.constant() for _ in self.params]
        x, y, z = (ir.Special("thread_idx", axis) for axis in range(3))
        flat = op("add", op("mul", op("add", op("mul", z, self.block[1]), y), self.block[0]), x)
        self.thread = self.b.let(op("add", op("mul", ir.Special("block_idx"), self.threads), flat))
        self.leaves = [x, x, y, self.thread, self.thread]

    def constant(self):
        return self.pick(EDGES if self.random.random() < 0.2 else SMALL)

    def uniform(self, type):
        if self.pick([0, 1]):
            return const(type, self.constant())
        return cast(self.pick([*self.params, ir.Special("block_idx")]), type)

    def number(self, type, depth):
        if depth == 0:
            return cast(self.pick(self.leaves), type)
        a = self.number(type, depth - 1)
        b = self.uniform(type) if self.random.random() < 0.75 else self.number(type, depth - 1)
        match self.pick(range(12)):
            case 0:
                return op(self.pick(["shl", "shr"]), a, self.pick([1, 2, 3, 4, 5, 6, 31]))
            case 1:
                return op(self.pick(["div", "rem"]), a, select(op("eq", b, 0), const(type, 3), b))
            case 2:
                return op(self.pick(["neg", "not", "abs"]), a)
            case 3:
                return cast(self.number(self.pick([I32, U32, I64, U64]), depth - 1), type)
            case 4:
                return select(self.condition(depth - 1), a, b)
            case 5 | 6 | 7:
                return op(self.pick(["and", "or", "xor", "min", "max"]), *self.shuffled(a, b))
        return op(self.pick(["add", "add", "sub", "mul"]), *self.shuffled(a, b))

    def shuffled(self, *operands):
        return self.random.sample(operands, len(operands))

    def condition(self, depth):
        if depth and self.random.random() < 0.25:
            first, second = self.condition(depth - 1), self.condition(depth - 1)
            return op(self.pick(["and", "or"]), first, self.pick([second, op("not", second)]))
        type = self.pick([I32, I32, U32, I64])
        a = self.number(type, depth)
        if self.random.random() < 0.2:
            return op("in_range", a, op("max", self.uniform(type), 0))
        b = self.uniform(type) if self.random.random() < 0.7 else self.number(type, 1)
        return op(self.pick(["lt", "le", "eq", "ne"]), *self.shuffled(a, b))

    def record(self, row, value):
        index = op("add", self.thread, row * self.threads * GRID[0])
        self.b.store(ir.Address(self.out, index, 8), cast(value, I64))

    def case(self, data):
        buffers = self.out, ir.Buffer("data", "global", I32, arg=1)
        for row in range(ROWS):
            self.row(row, buffers[1], data.size)
        out = np.full((ROWS, self.threads * GRID[0]), -77, np.int64)
        params, wide = tuple(self.params), self.pick([False, True])
        kernel = ir.Kernel("k", self.block, buffers, params, self.b.body(), wide=wide)
        return kernel, GRID, [out, data, *(I64.wrap(n) for n in self.scalars)]

    def row(self, row, data, size):
        b, type = self.b, self.pick([I32, I32, I32, U32, I64])
        value = b.var(self.number(type, self.pick([1, 2, 3])))
        match self.pick(range(5)):
            case 0:
                with b.if_(self.condition(1)):
                    self.record(row, value)
                    b.assign(value, op("add", value, self.uniform(type)))
            case 1:
                limit, trips = b.let(self.uniform(type)), b.var(const(I32, 0))
                with b.loop() as label:
                    going = op("and", op("lt", value, limit), op("lt", trips, 5))
                    b.break_unless(going, label)
                    self.record(row, value)
                    b.assign(value, op("add", value, self.uniform(type)))
                    b.assign(trips, op("add", trips, 1))
            case 2:
                self.record(row, value)
            case _:
                index = cast(value, I32) if type is U32 else value
                with b.if_(op("in_range", index, size)):
                    self.record(row, b.load(I32, ir.Address(data, index, 4)))
        self.leaves.append(value)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_index_arithmetic(seed, agrees, fenced):
    for variant in (seed, seed + 100_003):
        data = fenced(np.arange(1000, 1200, dtype=np.int32), at_end=variant % 2)
        agrees(*Maker(variant).case(data))
