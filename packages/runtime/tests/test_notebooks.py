"""Kernels in IPython: defined under magics, and updated by autoreload."""

import os
import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("IPython", reason="needs IPython")
pytestmark = pytest.mark.slow

START = """
import os, pathlib, pickle
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
def cell(text):
    shell.run_cell(text).raise_error()
cell('''
import numpy as np
from treadle.compiler import Const, func
from treadle.runtime import kernel
def show(k, *args):
    out = np.zeros(1, int)
    k[1, 1](out, *args)
    print("got", out[0], file=log)
log = open("log", "w", buffering=1)
''')
"""


def results_of(script, folder):
    (folder / "session.py").write_text(START + textwrap.dedent(script))
    environment = os.environ | {"IPYTHONDIR": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, "session.py"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [int(line.split()[1]) for line in (folder / "log").read_text().splitlines()]


def test_definitions_under_magics(tmp_path):
    script = r"""
        body = "\nimport math\nh = func(lambda: {0})\n@kernel\ndef k(o):\n"
        body += "    o[0] = h() + math.floor({0}.5)\nshow(k)"
        magics = ["", "%%time", "%%timeit -n1 -r1", "%%prun -q", "%%capture", "%%capture\n%%time"]
        for number, magic in enumerate(magics, 1):
            cell(magic + body.format(number))
        cell("%%time\ndef make():\n    @kernel\n    def k(o):\n        o[0] = 50\n    return k")
        cell("%%time\ndef other():\n    @kernel\n    def k(o):\n        o[0] = 60\n    return k")
        cell("show(make())\nimport pickle\nshow(pickle.loads(pickle.dumps(other())))")
        cell("%time h = func(lambda: 70)\n@kernel\ndef k(o): o[0] = h()\nshow(k)")
    """
    assert results_of(script, tmp_path) == [2, 4, 6, 8, 10, 12, 50, 60, 70]


@pytest.mark.parametrize("mode", ["2", "2 --full"])
def test_autoreload_updates_what_was_imported_by_name(mode, tmp_path):
    if "full" in mode:
        pytest.importorskip("IPython.extensions.deduperreload", reason="needs IPython 9")
    script = rf"""
        def save(helper, value, extra="", factory=5, added=""):
            path = pathlib.Path("edited.py")
            later = path.stat().st_mtime + 5 if path.exists() else 1e9
            path.write_text(
                "from treadle.compiler import Const, func\nfrom treadle.runtime import kernel\n"
                f"@func\ndef h():\n    return {{helper}}\n"
                f"@kernel\ndef k(o{{extra}}):\n    o[0] = {{value}}\n"
                f"def make():\n    @kernel\n    def made(o):\n        o[0] = (\n{{factory}})\n"
                f"    return made\n{{added}}"
            )
            os.utime(path, (later, later))
        save(1, 10)
        cell("%load_ext autoreload\n%autoreload {mode}")
        cell("import edited\nfrom edited import h, k, make\n@kernel\ndef user(o): o[0] = h()")
        cell("show(k), show(user), show(make())")
        save(2, 20)
        cell("show(k), show(user)")
        save(2, "sum(range(n))", ", n: Const")
        cell("show(k, 4)")
        save(2, "sum(range(n))", ", n: Const", 6)
        cell("show(edited.make())")
        save(2, "sum(range(n))", ", n: Const", 6, "@kernel\ndef new(o):\n    o[0] = 7\n")
        cell("show(edited.new)")
    """
    assert results_of(script, tmp_path) == [10, 1, 5, 20, 2, 6, 6, 7]
