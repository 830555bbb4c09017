"""pdb, coverage.py and print see a kernel's own files, lines and variables."""

import json
import linecache
import os
import re
import runpy
import subprocess
import sys
import threading

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import core
from treadle.runtime import kernel

HELPER = """\
from treadle import compiler as td
@td.func
def halved(v, by=2):
    if v > 1000:
        return 0
    td.sync_threads()
    return v / by
"""

STEPPED = """\
import numpy as np
from helper import halved
from treadle import compiler as td
from treadle.runtime import kernel

def made(bias):
    @kernel
    def work(x, out, scale):
        i, j = td.thread_idx.y, td.thread_idx.x
        row, pair = x[i, ::-1], (i, j)
        board = td.shared((2, 3), np.int16)
        value, offset, bits = x[i, j] * scale, 100, np.uint8(j)
        board[i, j] = 10 * i + j
        if pair == (1, 2) and scale > 1:
            breakpoint()
        half = halved(value)
        out[i, j] = half + offset + bias + td.clz(bits) + 1000 * (row[0] < 0)
    return work

x, out = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((2, 3), np.float32)
made(0.25)[1, (3, 2)](x, out, SCALE)
print("result", out[1].tolist())
"""

COVERED = """\
import numpy as np
from helper import halved
from treadle import compiler as td
from treadle.runtime import kernel

@kernel
def work(out, n, twice: td.Const):
    t, total = td.thread_idx.x, 0
    for k in range(n):
        if k == 1:
            continue
        total += k
        if total > 100:
            break
    else:
        total += 0.5
    while total < 0:
        total += 1
    if t < 2:
        total = halved(total)
    if twice:
        total *= 2
    out[t] = total + sum(t * m for m in (1, 2))

work[1, 2](np.zeros(2, np.float32), 4, False)
"""


@pytest.fixture(autouse=True)
def on_sim():
    with core.use_device("sim"):
        yield


def python(folder, *arguments, typed=""):
    (folder / "helper.py").write_text(HELPER)
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"TREADLE_DEVICE": "sim", "HOME": str(folder)},
        input=typed,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def test_the_simulator_is_never_the_default(tmp_path):
    script = (
        "import os; del os.environ['TREADLE_DEVICE']\n"
        "from treadle import core\n"
        "try: print(core.device().backend)\n"
        "except core.DeviceNotFoundError: print('none')\n"
        "print(core.device('sim').backend)"
    )
    default, chosen = python(tmp_path, "-c", script).split()
    assert default != "sim" == chosen


def test_pdb_shows_real_variables_and_assignments_take_effect(tmp_path):
    session = {
        "p x.shape, x[i, j], x[-1, :2].tolist(), board[1].tolist()": (
            "((2, 3), 5.0, [3.0, 4.0], [10, 11, 12])"
        ),
        "p row, pair, value, scale, bias": (
            "(array([5., 4., 3.], dtype=float32), (1, 2), 15.0, 3, 0.25)"
        ),
        "p td.thread_idx.x, td.global_idx.y, td.block_dim.x, td.grid_dim.x": "(2, 1, 3, 1)",
        "!value = value + 35": "",
        "!offset = 200": "",  # it was a constant
        "!bits = 16": "",  # it stays a uint8, which has 3 leading zeros
        "!row[0] = -1": "",  # x[1, 2], which the whole row of threads reads
        "c": "result [1112.75, 1113.25, 1228.25]",
    }
    (tmp_path / "stepped.py").write_text(STEPPED.replace("SCALE", "3"))
    stop, *answers = python(tmp_path, "stepped.py", typed="\n".join(session) + "\n").split("(Pdb)")
    assert re.match(r"> .*stepped\.py\(1[56]\)work\(\)", stop)
    assert [answer.strip() for answer in answers] == list(session.values())


STRUCTS = """\
import dataclasses, numpy as np
from treadle import compiler as td
from treadle.runtime import kernel

@dataclasses.dataclass
class Body:
    mass: float
    v: td.vec
    def momentum(self, z):
        breakpoint()
        return self.mass * self.v

@kernel
def work(p, z):
    body = Body(2.0, p[0] + 1)
    p[0] = body.momentum(z[0]) + body.mass

work[1, 1](p := np.float32([[1, 2]]), np.complex64([3j]))
print(p.tolist())
"""


def test_pdb_shows_structs_and_changes_their_fields(tmp_path):
    (tmp_path / "structs.py").write_text(STRUCTS)
    answers = python(tmp_path, "structs.py", typed="p self, z\n!self.mass = 10.0\nc\n")
    assert [answer.strip() for answer in answers.split("(Pdb)")[1:]] == [
        "(Body(mass=2.0, v=vec(2.0, 3.0)), complex(0.0, 3.0))",
        "",
        "[[30.0, 40.0]]",
    ]


def test_pdb_steps_through_the_kernels_own_frames_only(tmp_path):
    (tmp_path / "stepped.py").write_text(STEPPED.replace("SCALE", "1"))
    typed = [
        "b 16, (i, j) == (0, 1)",
        "c",
        "s",
        "s",
        "a",
        "up",
        "p pair",
        "down",
        *"nnnn",
        "c",
        "q",
    ]
    shown = python(tmp_path, "-m", "pdb", "stepped.py", typed="\n".join(typed) + "\n")
    stops = re.findall(r"> .*?(\w+)\.py\((\d+)\)(\w+)\(\)", shown)
    assert [(file, int(line), name) for file, line, name in stops] == [
        ("stepped", 16, "work"),
        ("helper", 2, "halved"),
        ("helper", 4, "halved"),
        ("stepped", 16, "work"),
        ("helper", 4, "halved"),
        ("helper", 6, "halved"),
        ("helper", 7, "halved"),  # the other threads have come to the barrier
        ("helper", 7, "halved"),  # it returns
        ("stepped", 17, "work"),
    ]
    assert "v = 1.0\nby = 2\n" in shown and "(0, 1)\n" in shown and "->0.5" in shown


def test_coverage_measures_lines_and_branches(tmp_path):
    (tmp_path / "covered.py").write_text(COVERED)
    python(tmp_path, "-m", "coverage", "run", "--branch", "--source=.", "covered.py")
    python(tmp_path, "-m", "coverage", "json", "-q")
    files = json.loads((tmp_path / "coverage.json").read_text())["files"]
    missed = {name: (f["missing_lines"], f["missing_branches"]) for name, f in files.items()}
    assert missed == {
        "covered.py": ([14, 18, 22], [[13, 14], [17, 18], [19, 21], [21, 22]]),
        "helper.py": ([5], [[4, 5]]),
    }


@kernel
def chatter(x):
    print("before", tc.thread_idx.x, f"{x[tc.thread_idx.x]:.2f}", x.shape)
    tc.sync_threads()
    print("after", tc.thread_idx.x)


def test_print_writes_at_once_in_the_threads_own_context(monkeypatch):
    written = []

    class Output:
        def write(self, text):
            if text:
                written.append((text, tc.thread_idx.x, tc.block_idx.x, tc.block_dim.x))

    with monkeypatch.context() as patch, tc.kernel_context(thread_idx=9):
        patch.setattr(sys, "stdout", Output())
        chatter[2, 2](np.array([0.5, 2]))
        assert tc.thread_idx.x == 9
    lines = ["before 0 0.50 (2,)\n", "before 1 2.00 (2,)\n", "after 0\n", "after 1\n"]
    assert written == [(line, n % 2, b, 2) for b in (0, 1) for n, line in enumerate(lines)]


def test_other_python_threads_do_not_see_a_launchs_context(monkeypatch):
    seen = []

    class Output:
        def write(self, text):
            other = threading.Thread(target=lambda: seen.append(tc.block_dim.x))
            other.start()
            other.join()

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Output())
        chatter[1, 1](np.zeros(1))
    assert set(seen) == {256}


def test_moved_code_is_not_served_from_the_cache(tmp_path):
    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_name == "work":
            seen.append(linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip())
        return trace

    text = "from treadle.runtime import kernel\n{}@kernel\ndef work(x):\n    x[0] = 1\n"
    for gap in ("", "\n\n\n"):
        (file := tmp_path / "moved.py").write_text(text.format(gap))
        seen, before, work = [], sys.gettrace(), runpy.run_path(str(file))["work"]
        sys.settrace(trace)
        try:
            work[1, 1](np.zeros(1))
        finally:
            sys.settrace(before)
        assert seen == ["x[0] = 1"]
