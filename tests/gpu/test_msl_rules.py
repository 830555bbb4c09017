"""The check that the stand-in makes of every MSL text finds what it is meant to."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import treadle as td

faults = runpy.run_path(str(Path(__file__).parents[1] / "stand_in/msl_rules.py"))["faults"]
TABLE = np.arange(4, dtype=np.float32)
TABLE.flags.writeable = False


@td.kernel
def every_space(x):
    board, own = td.shared(32, td.int32), td.local(4, td.float32)
    t = td.thread_idx.x
    own[t % 4] = TABLE[t % 4] * 1.5
    td.atomic.add(board, 0, own.view(td.int32)[t // 8])
    x[t] = td.warp.sum(board[t])


@pytest.fixture(scope="module")
def text():
    return every_space.source(np.zeros(32, np.int32), target="metal", block=32)


def test_generated_text_keeps_the_rules(text):
    assert faults(text) == []
    assert faults(text, apple=False)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("1.5f", "1.5"),
        ("float ", "double "),
        ("device uchar *", "uchar *"),
        ("(thread any_int32 *)", "(any_int32 *)"),
        ("(thread any_int32 *)", "(device any_int32 *)"),
        ("(threadgroup atomic_int *)", "(device atomic_int *)"),
        ("(device atomic_uint *)", "(threadgroup atomic_uint *)"),
        ("constant uint ", "uint "),
        ("threadgroups_per_grid", "threadgroups_in_grid"),
        (" [[threadgroups_per_grid]]", ""),
        ("buffer(2)", "buffer(31)"),
    ],
)
def test_a_broken_rule_is_found(text, right, wrong):
    assert right in text
    assert faults(text.replace(right, wrong))
