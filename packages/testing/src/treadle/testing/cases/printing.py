"""`print` in a kernel writes whole lines, as Python would, by the time the launch is waited for."""

import numpy as np

from treadle import compiler as tc
from treadle.runtime import kernel
from treadle.testing.backend import assert_same


@kernel
def report(x):
    i = tc.global_idx.x
    if i % 7 == 0:
        print("thread", i, x[i], i > 20, np.uint32(-i), "{100%}")
        print("again", i)
    x[i] += 1


def test_each_thread_prints_its_own_lines_in_order(backend, capsys):
    x = np.arange(120, dtype=np.float32) / -4
    backend.launch(report, 3, 40, x)
    lines = capsys.readouterr().out.splitlines()
    pairs = [
        (f"thread {i} {i / -4} {i > 20} {-i % 2**32} {{100%}}", f"again {i}")
        for i in range(0, 120, 7)
    ]
    assert sorted(lines) == sorted(line for pair in pairs for line in pair)
    assert all(lines.index(first) < lines.index(second) for first, second in pairs)
    assert_same(x, np.arange(120, dtype=np.float32) / -4 + 1)


@kernel
def report_wide(integers, floats):
    for k in range(integers.size):
        print(integers[k], floats[k])


def test_64_bit_values_print_in_full_and_only_once(backend, capsys):
    backend.require("int64", "float64")
    for _ in range(2):
        backend.launch(report_wide, 1, 1, np.array([-(2**63), 2**40 + 1]), np.array([0.1, np.inf]))
        assert capsys.readouterr().out == f"{-(2**63)} 0.1\n{2**40 + 1} inf\n"
