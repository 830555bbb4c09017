"""Where running a kernel's own tree could part from compiling it. The rest is conformance."""

import runpy

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle.core import KernelError
from treadle.runtime import asarray, capture, kernel, zeros
from treadle.testing.backend import assert_same


@pytest.fixture(autouse=True)
def on_sim():
    with core.use_device("sim"):
        yield


@tc.func
def tenth_or(value, flag):
    if flag:
        return 0.1
    return value


@kernel
def merges(narrow, wide, yes, out):
    v = 0.1
    if not yes:
        v = narrow[0]
    if not yes:
        v = wide[0]
    out[0] = v
    out[1], out[2] = tenth_or(narrow[0], yes), tenth_or(wide[0], yes)
    out[3] = wide[0] or (not yes) or 0.1 or narrow[0]  # noqa: SIM222
    w = wide[0]
    for _ in range(2):
        w = 0.1
        if yes:
            continue
        w = narrow[0]
    out[4] = w
    for row, x in enumerate((narrow, wide)):
        out[5 + row] = 0.1 if yes else x[0]
    out[7], out[8] = (tenth_or(x[0], yes) for x in (narrow, wide))
    n = -1 if yes else np.uint32(wide[0])
    out[9] = n


def test_a_value_takes_the_type_of_each_meeting_of_paths_in_turn():
    out, single = np.zeros(10), float(np.float32(0.1))
    merges[1, 1](np.zeros(1, np.float32), np.zeros(1), True, out)
    assert_same(out, [single, single, 0.1, 0.1, single, single, 0.1, single, 0.1, -1])


@tc.func
def bumped(x):
    x[0] += 1
    return x[0]


@tc.func
def board():
    return tc.shared(1, np.int32)


@kernel
def effects(x, out):
    out[0] = x[0] * 10 + bumped(x) + x[0] * 100
    x[0] += bumped(x)
    out[1] = x[0]
    out[2] = 0 < bumped(x) < 5 < bumped(x) + 1
    out[3] = x[0]
    first, *rest = (board() for _ in range(3))
    first[0], rest[0][0], rest[1][0] = 1, 2, 3
    out[4] = 100 * first[0] + 10 * rest[0][0] + rest[-1][0]


def test_effects_come_once_and_in_order_and_each_call_has_its_own_arrays():
    out = np.zeros(5, np.int32)
    effects[1, 1](np.zeros(1, np.int32), out)
    assert_same(out, [101, 3, 1, 5, 123])


@kernel
def leaves_in_turn(out):
    t = tc.thread_idx.x
    for _ in range(t // 2):
        pass
    else:
        out[0, t] = tc.warp.sum(1)
    out[1, t] = sum(tc.warp.sum(n) for n in (1, 2))


def test_lanes_meet_in_a_loops_else_by_iteration():
    out = np.zeros((2, 5), np.int32)
    leaves_in_turn[1, 5](out)
    assert_same(out, [[2, 2, 2, 2, 1], [15] * 5])


def test_a_replay_keeps_the_constants_that_were_compiled_in():
    factor = 2

    @kernel
    def scale(x):
        x[0] *= factor

    x = asarray(np.ones(1, np.int32))
    with capture() as graph:
        scale[1, 1](x)
    factor = 3
    graph.replay()
    assert x.item() == 2


@kernel(checked=False)
def unchecked(x):
    x[tc.thread_idx.x] = 1


def test_an_unchecked_access_beyond_its_array_is_still_a_fault():
    with pytest.raises(KernelError, match=r"unchecked access.*\n.*thread \(2, 0, 0\)\n.*= 1"):
        unchecked[1, 3](zeros(2, np.int32)).wait()


@kernel
def with_dropped_syntax(x, flag: tc.Const):
    if flag:
        with open([lambda: print(1)]) as file:
            x.name = {file: [abs(n) for n in x]}
        x.name = [abs(n) for n in x]
        raise ValueError
    x[0] = 1


def test_a_dropped_branch_may_hold_any_python():
    with_dropped_syntax[1, 1](x := np.zeros(1), False)
    assert x[0] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out[0] = " + " + ".join(f"n * {i}" for i in range(900)), 97 * 899 * 450),
        (
            "out[0] = " + " + ".join(f"abs(n - {i})" for i in range(600)),
            sum(abs(97 - i) for i in range(600)),
        ),
        (
            "if n < 0: v = 0"
            + "".join(f"\n elif n == {i}: v = -{i}" for i in range(98))
            + "\n out[0] = v",
            -97,
        ),
    ],
    ids=["terms", "calls", "branches"],
)
def test_long_code_that_compiles_runs(body, expected, tmp_path):
    (file := tmp_path / "long.py").write_text(f"def work(out, n):\n {body}\n")
    kernel(runpy.run_path(str(file))["work"])[1, 1](out := np.zeros(1, np.int32), 97)
    assert out[0] == expected
