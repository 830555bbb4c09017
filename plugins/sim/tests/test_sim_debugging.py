"""Tracers and pdb see a kernel's own files, lines and variables."""

import io
import linecache
import pdb
import runpy
import sys

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle.runtime import kernel

HELPER = """\
from treadle import compiler as tc
@tc.func
def halved(t):
    if t > 1000:
        return 0
    tc.sync_threads()
    return t // 2
"""


@pytest.fixture(autouse=True)
def on_sim():
    with core.use_device("sim"):
        yield


def traced(launch, *args):
    """Each line that ran, with its function's name and variables."""
    seen, before = [], sys.gettrace()

    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_name in ("work", "halved"):
            text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
            seen.append((text, frame.f_code.co_name, dict(frame.f_locals)))
        return trace

    sys.settrace(trace)
    try:
        launch(*args)
    finally:
        sys.settrace(before)
    return seen


def test_a_tracer_sees_the_lines_that_run(tmp_path):
    (tmp_path / "helper.py").write_text(HELPER)
    halved = runpy.run_path(str(tmp_path / "helper.py"))["halved"]

    @kernel
    def work(out):
        t = tc.thread_idx.x
        step = 10
        if t > 50:
            step = 20
        half = halved(t + step)
        out[t] = half

    seen = traced(work[1, 2], out := np.zeros(2, np.int32))
    lines = {text for text, _, _ in seen}
    assert {"t = tc.thread_idx.x", "step = 10", "if t > 1000:", "return t // 2"} <= lines
    assert not lines & {"step = 20", "return 0"}
    assert {(name, v["t"]) for text, name, v in seen if text == "return t // 2"} == {
        ("halved", 10),
        ("halved", 11),
    }
    assert {(v["t"], v["half"]) for text, _, v in seen if text == "out[t] = half"} == {
        (0, 5),
        (1, 5),
    }
    assert out.tolist() == [5, 5]


@kernel
def stop(x, scale):
    i = tc.global_idx.x
    value = x[i] * scale
    if i == 5:
        breakpoint()
    x[i] = value


def test_pdb_stops_at_a_breakpoint(monkeypatch):
    shown = io.StringIO()
    typed = io.StringIO("p i, value, scale, thread_idx.x, block_idx.x, x.tolist()\nc\n")
    debugger = pdb.Pdb(stdin=typed, stdout=shown, nosigint=True, readrc=False)
    monkeypatch.setattr(sys, "breakpointhook", lambda: debugger.set_trace(sys._getframe(1)))
    stop[2, 4](np.arange(8, dtype=np.int32), 3)
    assert __file__ in shown.getvalue()
    assert "(5, 15, 3, 1, 1, [0, 3, 6, 9, 12, 5, 6, 7])" in shown.getvalue()


def test_moved_code_is_not_served_from_the_cache(tmp_path):
    text = "from treadle.runtime import kernel\n{}@kernel\ndef work(x):\n    x[0] = 1\n"
    for gap in ("", "\n\n\n"):
        (file := tmp_path / "moved.py").write_text(text.format(gap))
        seen = traced(runpy.run_path(str(file))["work"][1, 1], np.zeros(1))
        assert seen[-1][0] == "x[0] = 1"
