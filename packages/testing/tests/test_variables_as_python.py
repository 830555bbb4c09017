"""Random functions whose variables are rebound, swapped and left unbound on nested paths."""

import random
import runpy

import numpy as np
import pytest

from treadle import compiler as tc
from treadle.core import KernelError, use_device
from treadle.runtime import kernel

NUMBERS = ("a", "b", "c", "d")
DATA = np.arange(24, dtype=np.int32) * 7 % 11


class Writer:
    """`pair` always holds two numbers and `view` an array. `late` may be unbound."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def number(self, depth=2):
        if not depth:
            return self.pick([*NUMBERS, *NUMBERS, "2", "-1", "pair[0]", "pair[1]", "len(view)"])
        x, y = self.number(depth - 1), self.number(self.random.randrange(depth))
        forms = [f"({x} + {y})", f"({x} - {y})", f"({x} or {y})", f"min({x}, {y})", x, x]
        return self.pick(
            [*forms, f"({x} if {self.test()} else {y})", f"view[int({x}) % len(view)]"]
        )

    def test(self):
        return f"{self.pick(NUMBERS)} {self.pick(['<', '>', '!='])} {self.number(0)}"

    def simple(self):
        x, y = self.random.sample(NUMBERS, 2)
        return self.pick(
            [
                f"{x} = {self.number()} % 13",
                f"{x} = {self.pick([0, 3, 0.5])}",
                f"{x} += {self.pick([1, 0.25])}",
                f"{x} = {y}",
                f"{x}, {y} = {y}, {x}",
                f"pair = pair[1], {x}",
                f"pair = {x}, 1",
                f"{x}, {y} = pair",
                "view = view[1:] if len(view) > 1 else data",
                "view = data[::-2]",
                f"late = {x}",
                f"{x} = late if {self.test()} and {self.test()} else {x}",
            ]
        )

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 4)):
            lines += (
                self.compound(depth - 1, in_loop)
                if depth and self.pick([0, 1])
                else [self.simple()]
            )
        return ["  " + line for line in lines]

    def compound(self, depth, in_loop):
        exits = ["return a, b, c, pair[0]", *["break", "continue"] * 2 * in_loop]
        name, counter = self.pick(NUMBERS), f"rounds{depth}"
        header = self.pick(
            [
                [f"if {self.test()}:"],
                [f"if {self.test()}:"],
                [f"for {name} in range(int({self.number(0)}) % 4):"],
                [f"for {name} in (1, {self.number(0)}):"],
                [f"{counter} = 0", f"while {counter} < 3 and {self.test()}:", f"  {counter} += 1"],
                None,
            ]
        )
        if header is None:
            return [f"if {self.test()}:", "  " + self.simple(), "  " + self.pick(exits)]
        body = self.block(depth, in_loop or not header[0].startswith("if"))
        return header + body + self.pick([[], ["else:", *self.block(depth, in_loop)]])

    def function(self):
        start = [
            "def f(a, b, data):",
            "  c, d, pair, view = 1, b, (0, a), data",
            "  if b != 2: late = 4",
        ]
        body = [line for _ in range(3) for line in self.block(3, False)]
        return "\n".join([*start, *body, "  return a + d, b + pair[1], c, view[0]\n"])


@kernel
def tabulate(f: tc.Const, inputs, data, out):
    t = tc.thread_idx.x
    out[t, 0], out[t, 1], out[t, 2], out[t, 3] = f(inputs[t, 0], inputs[t, 1], data)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(s, marks=pytest.mark.slow) for s in range(8, 40))]
)
def test_kernel_agrees_with_python(seed, tmp_path):
    path = tmp_path / "generated.py"
    path.write_text(Writer(seed).function())
    f = runpy.run_path(str(path))["f"]
    sound, expected, unbound = [], [], []
    for pair in [(a, b) for a in range(-1, 7) for b in range(-1, 7)]:
        try:
            expected.append(f(*pair, DATA.tolist()))
            sound.append(pair)
        except UnboundLocalError:
            unbound.append(pair)
    out, helper = np.zeros((64, 4), np.float32), tc.func(f)
    with use_device("cpu"):
        tabulate[1, 64](helper, np.int32((sound * 64)[:64]), DATA, out)
        np.testing.assert_array_equal(out[: len(sound)], expected, path.read_text())
        if unbound:
            with pytest.raises(KernelError, match="late is used before it has a value"):
                tabulate[1, 64](helper, np.int32(unbound[:1] * 64), DATA, out)
