"""The suite's own machinery: its command, its skips, and that its comparisons can fail."""

import subprocess
import sys

import numpy as np
import pytest

from treadle import core
from treadle.runtime.driver import Capabilities
from treadle.testing import conformance_suite
from treadle.testing.backend import Backend, assert_same
from treadle.testing.generated import checking, program
from treadle.testing.generated.generator import generate
from treadle.testing.generated.program import Call, Program, Statement
from treadle.testing.generated.reference import Fault, interpret


def command(*arguments):
    return subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)


def test_the_command_runs_the_suite():
    done = command("treadle.testing", "cpu", "-k", "tail_of_a_reduction")
    assert done.returncode == 0 and "1 passed" in done.stdout


def test_the_command_refuses_an_unknown_device():
    done = command("treadle.testing", "abacus")
    assert done.returncode == 2 and "abacus" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 error")])
def test_a_missing_device_skips_except_in_ci(tmp_path, monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    (tmp_path / "test_it.py").write_text(
        "from treadle.testing import conformance_suite\nTestIt = conformance_suite('abacus')\n"
    )
    done = command("pytest", "-ra", "-k", "tail_of_a_reduction", str(tmp_path))
    assert outcome in done.stdout and "abacus" in done.stdout


def test_an_undeclared_capability_skips_with_its_name():
    backend = Backend(core.device("cpu"))
    backend.capabilities = Capabilities(int64=True)
    backend.require_dtype(np.uint64)
    with pytest.raises(pytest.skip.Exception, match="float64"):
        backend.require_dtype(np.float64)


def test_an_observer_sees_each_launch():
    sources = []

    def observe(kernel, args, block):
        sources.append(kernel.source(*args, target="cpu", block=block))

    with core.use_device("cpu"):
        test = conformance_suite("cpu").test_warps_sync_orders_the_tail_of_a_reduction
        test(Backend(core.device("cpu"), observe))
    assert len(sources) == 1 and "define" in sources[0]


@pytest.mark.parametrize(
    "expected", [[-0.0, np.nan], [0.0, 1.0], [0.0], np.array([0.0, np.nan], np.float64)], ids=str
)
def test_assert_same_tells_apart(expected):
    actual = np.array([0.0, np.nan], np.float32)
    assert_same(actual, [0.0, -np.nan])
    with pytest.raises(AssertionError):
        assert_same(actual, expected)


def small(*body):
    return Program(0, (1, 1, 1), (40, 1, 1), ((0, 0),), body)


def test_the_reference_groups_lanes_by_iteration():
    count = Statement("sum", "v0", (1,)), Statement("store", 0, ("v0",))
    out = interpret(small(Statement("for", 1, (0, Call("%", ("t", 4))), (count,))), (0, 0)).out
    assert out[0, :4].tolist() == [0, 24, 24 + 16, 24 + 16 + 8]
    assert out[0, 32:36].tolist() == [0, 6, 6 + 4, 6 + 4 + 2]


def test_a_fault_is_expected_of_the_device_too():
    faulty = small(Statement("assign", "v0", (Call("input", (Call("-", ("t", 1)),)),)))
    with pytest.raises(Fault):
        interpret(faulty, (0, 0))
    with core.use_device("cpu"):
        checking.check(Backend(core.device("cpu")), faulty)


def test_a_difference_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(program.OPERATIONS, "max", ("min({}, {})", max))
    extra = Statement("store", 1, (Call("+", ("g", 3)),))
    wrong = Statement("store", 0, (Call("*", (Call("max", ("t", 5)), 3)),))
    start = small(extra, Statement("if", 0, ("t",), ((wrong,), ())))

    def fails(candidate):
        try:
            checking.check(Backend(core.device("cpu")), candidate)
        except AssertionError:
            return True
        return False

    with core.use_device("cpu"):
        assert fails(start)
        (left,) = checking.shrink(start, fails).body
    assert left.operands == (Call("max", ("t", 5)),)


def test_the_seeds_of_the_suite_draw_every_kind_of_statement():
    def kinds(body):
        return {s.kind for s in body}.union(*(kinds(b) for s in body for b in s.bodies))

    assert generate(7) == generate(7)
    assert set().union(*(kinds(generate(seed).body) for seed in range(20))) == set(
        program.STATEMENTS
    )
