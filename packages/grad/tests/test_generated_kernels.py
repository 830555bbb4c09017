"""Random kernels. TREADLE_GRAD_TEST_KERNELS says how many."""

import importlib.util
import os
import random
from types import SimpleNamespace

import numpy as np
import pytest

from treadle import xp
from treadle.runtime import kernel

THREADS, NAMES = 40, "abc"
PRESENT = "td.ffs(td.warp.active_mask() & (td.warp.lanemask_eq() | 37 << i % 5)) - 1"  # some lane
SEEDS = range(int(os.environ.get("TREADLE_GRAD_TEST_KERNELS", 6)))


class Writer:
    """Values stay within about 2. Without `together`, threads share only what they read."""

    def __init__(self, seed, together):
        self.random, self.together = random.Random(seed), together
        self.lines = ["def generated(x, w, y):", "    i = td.thread_idx.x"]
        self.lines += ["    own, tile = td.local(3, x.dtype), td.shared(40, x.dtype)"]
        self.lines += [
            "    a, b, c = x[i, 0], x[i, 1], w[0]",
            "    own[0], own[1], own[2] = a, b, c",
        ]
        self.lines += ["    tile[i] = a"] * together  # for a thread that returns early
        self.block(1, ["i"], is_uniform=True)
        self.lines.append("    y[i, 0] = y[i, 0] + a * b + c + own[i % 3]")

    def index(self, counters, extent):
        return f"({self.random.choice(counters)} + {self.random.randrange(5)}) % {extent}"

    def value(self, counters, depth=2):
        pick, near = self.random.choice, self.index(counters, 3)
        if not depth or self.random.random() < 0.2:
            return pick(
                [
                    *NAMES,
                    f"x[i, {near}]",
                    f"w[{self.index(counters, 7)}]",
                    f"own[{near}]",
                    f"y[i, {near}]",
                ]
            )
        a, b = self.value(counters, depth - 1), self.value(counters, depth - 1)
        forms = [f"math.sin({a} * {b})", f"({a} + {b}) / 2", f"math.tanh({a} - 0.7 * {b})"]
        forms += [f"({a} / (2 + {b} ** 2))", f"({a} if {self.test(counters)} else {b})"]
        if self.together:
            forms += [f"td.warp.sum({a}) / 32", f"td.warp.shuffle({a}, {PRESENT})"]
        return f"({pick(forms)})"

    def test(self, counters):
        return self.random.choice(
            [f"{self.index(counters, 3)} == 0", f"{self.random.choice(NAMES)} > 0.4321"]
        )

    def block(self, depth, counters, is_uniform):
        pick, indent = self.random.choice, "    " * depth
        for _ in range(self.random.randint(2, 5 - depth // 2)):
            kind = pick(
                ["assign", "assign", "add", "store", "leave", "share"]
                + ["if", "for", "for"] * (depth < 3)
            )
            value = self.value(counters)
            if kind == "if":
                for head in (f"if {self.test(counters)}:", "else:")[: pick([1, 2])]:
                    self.lines.append(indent + head)
                    self.block(depth + 1, counters, False)
            elif kind == "for":
                bound = pick(["3", "len(w) - 4", self.index(counters, 4)])
                self.lines.append(f"{indent}for k{depth} in range({bound}):")
                self.block(depth + 1, [*counters, f"k{depth}"], is_uniform and "%" not in bound)
            elif kind == "leave" and len(counters) > 1 and not is_uniform:
                self.lines.append(
                    f"{indent}if {self.test(counters)}: {pick(['break', 'continue', 'return'])}"
                )
            elif kind == "share" and is_uniform and self.together:
                other = f"tile[({self.index(counters, 40)} + i) % 40]"
                self.lines.append(f"{indent}tile[i] = {value}; td.sync_threads()")
                self.lines.append(f"{indent}{pick(NAMES)} = {other}; td.sync_threads()")
            elif kind == "store":
                place = pick(["x[i, ", "y[i, ", "own["]) + self.index(counters, 3)
                self.lines.append(f"{indent}{place}] = {value}")
            elif kind == "add":
                self.lines.append(f"{indent}{(name := pick(NAMES))} = {name} + 0.1 * {value}")
            else:
                self.lines.append(f"{indent}{pick(NAMES)} = {value}")

    def load(self, folder):
        file = folder / "generated.py"
        file.write_text(
            "\n".join(["import math", "from treadle import compiler as td", *self.lines, ""])
        )
        spec = importlib.util.spec_from_file_location("generated", file)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module


def launching(module):
    launch = kernel(module.generated)[1, THREADS]

    def run(x, w):
        y = xp.sin(x)
        launch(x, w, y)
        return xp.concat([x, y])

    return run


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_against_finite_differences(on, seed, together, tmp_path):
    on.check(launching(Writer(seed, together).load(tmp_path)), on.values(THREADS, 3), on.values(7))


class Cells(dict):
    """An array whose elements are tensors of their own, so that autograd follows each store."""

    dtype = None


@pytest.mark.parametrize("seed", SEEDS)
def test_against_pytorch(cpu, seed, tmp_path):
    torch = pytest.importorskip("torch", reason="needs PyTorch: hatch run install-torch")
    module, inputs = Writer(seed, False).load(tmp_path), (cpu.values(THREADS, 3), cpu.values(7))
    weights, gradients = cpu.gradients(launching(module), *inputs)

    x, w = (torch.tensor(each, requires_grad=True) for each in inputs)
    cells = [Cells({at: each[at] for at in np.ndindex(x.shape)}) for each in (x, x.sin())]
    module.math = torch
    for i in range(THREADS):
        module.td = SimpleNamespace(
            thread_idx=SimpleNamespace(x=i), local=lambda *_: {}, shared=lambda *_: None
        )
        module.generated(cells[0], w, cells[1])
    result = torch.stack([cell for each in cells for cell in each.values()])
    wanted = torch.autograd.grad(
        result, (x, w), torch.tensor(weights.ravel()), materialize_grads=True
    )
    for got, each in zip(gradients, wanted, strict=True):
        np.testing.assert_allclose(got, each, atol=1e-11)
