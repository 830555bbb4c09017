"""How run.py runs its steps. Small scripts and test files stand for the real steps."""

import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from argparse import Namespace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

import treadle as td

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

# Each waits for the other to begin, so one after the other they never end.
MEETS = """
import pathlib, time
def test_meets():
    here = pathlib.Path(__file__)
    here.with_suffix(".began").touch()
    while len(list(here.parent.glob("*.began"))) < 2:
        time.sleep(0.01)
"""
# As a thread that waits for a hung kernel, it heeds no Ctrl-C.
HANGS = """
import os, pathlib, signal, time
def test_hangs():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
    time.sleep(200)
"""
# It waits until the bundle catches SIGHUP, which is the last signal that it asks for.
SIGNALS_THE_BUNDLE = """
import os, signal, sys, time
number, bundle = int(sys.argv[1]), os.getppid()
signal.signal(number, lambda *_: sys.exit(7))
for _ in range(3000):
    if int(open(f"/proc/{bundle}/status").read().split("SigCgt:")[1].split()[0], 16) & 1:
        break
    time.sleep(0.01)
os.kill(bundle, number)
time.sleep(30)
"""
ROWS = """
import json, sys
rows = [{"speedup": 1.5}, {"speedup": None}]
open(sys.argv[1].removeprefix("--json="), "w").write(json.dumps({"rows": rows}))
"""


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    module = import_module("run")
    monkeypatch.setattr(module, "interrupted", threading.Event())
    monkeypatch.setattr(module, "GRACE_SECONDS", 0.2)
    monkeypatch.setattr(module, "usable_cores", lambda: 4)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others are slow to import
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p xdist.plugin")
    return module


@pytest.fixture
def report(run, tmp_path):
    """Runs texts as steps, which are timed unless they hold a test. Gives each one's result."""

    (tmp_path / "pytest.ini").touch()  # or pytest lists the folders above, which others change

    def results(only=(), **texts):
        steps = {}
        for name, text in texts.items():
            (file := tmp_path / f"{name}.py").write_text(text)
            steps[name] = run.Step("cpu:0", [str(file)], "def test_" not in text)
        options = Namespace(report=tmp_path, seconds=200, only=only, quick=False, rounds=None)
        failed = run.run_all(steps, "heading", options)
        rows = [line.split(" | ") for line in (tmp_path / "report.md").read_text().splitlines()[4:]]
        return failed, [row[2] for row in rows]

    return results


def wait_until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.slow
def test_tests_run_side_by_side_and_benchmarks_after_them(report):
    after = "import pathlib\nlogs = pathlib.Path(__file__).parent.glob('[bc].log')\n"
    after += "assert sum('1 passed' in log.read_text() for log in logs) == 2"
    failed, results = report(a=after + ROWS, b=MEETS, c=MEETS)
    assert not failed and results[0] == "passed: 1 of 2 rows were compared"
    assert [text[:16] for text in results[1:]] == ["passed: 1 passed"] * 2


@pytest.mark.slow
def test_the_time_limit_ends_every_worker_and_the_next_step_runs(
    run, report, tmp_path, monkeypatch
):
    def clock():
        """The limit passes once the worker hangs, however busy this machine is."""
        return time.monotonic() + 1000 * any(tmp_path.glob("*.pid"))

    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=clock, sleep=time.sleep))
    failed, (first, second) = report(a=HANGS, b=ROWS)
    assert failed and first.startswith("STOPPED at the time limit") and second.startswith("passed")
    (pid,) = (int(file.stem) for file in tmp_path.glob("*.pid"))
    try:
        wait_until(lambda: not is_alive(pid))
    except AssertionError:
        os.kill(pid, signal.SIGKILL)
        raise


def test_an_interrupt_stops_this_step_and_the_rest(run, report, tmp_path):
    seen = []

    def interrupt():
        wait_until((tmp_path / "b.log").exists)
        seen.append((tmp_path / "report.md").read_text())
        run.interrupted.set()

    threading.Thread(target=interrupt).start()
    failed, results = report(a=ROWS, b="import time; time.sleep(200)", c=ROWS)
    assert failed and results[1:] == ["STOPPED by an interrupt", "NOT RUN: interrupted"]
    assert seen[0].count("| passed") == 1 and seen[0].count("NOT FINISHED") == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_bundle_passes_a_signal_on_and_waits(run, tmp_path, number):
    main = runpy.run_path(str(run.ROOT / "scripts/gpu_bundle.py"))["MAIN"]
    (tmp_path / "__main__.py").write_text(main.format(python="{}.{}".format(*sys.version_info)))
    (folder := tmp_path / "tree/tests/gpu").mkdir(parents=True)
    (folder / "run.py").write_text(SIGNALS_THE_BUNDLE)
    assert subprocess.call([sys.executable, tmp_path, str(int(number))]) == 7


def test_a_failure_is_not_reported_with_an_earlier_runs_rows(report):
    report(a=ROWS)
    assert report(a="raise SystemExit('no driver')") == (True, ["FAILED: no driver"])


def test_a_benchmark_with_no_chosen_row_is_skipped(run, report):
    text = f"import sys; sys.path.append({str(run.ROOT / 'benchmarks')!r}); import harness\n"
    text += "harness.main(lambda options: [harness.Row('saxpy', {})])"
    assert report(a=text, only=["attention"]) == (False, ["skipped: --only matches no row"])


def test_a_software_device_runs_only_when_it_is_chosen(run, monkeypatch):
    cuda, software, opencl = devices = [
        SimpleNamespace(backend=backend, id=0, kind=kind)
        for backend, kind in (("cuda", "discrete"), ("webgpu", "software"), ("opencl", "discrete"))
    ]
    monkeypatch.setattr(td, "devices", lambda: devices)
    monkeypatch.setattr(td, "device", {"webgpu:0": software}.get)
    assert run.portable_device("webgpu", 0) is software
    steps = run.steps_for(cuda, *(run.portable_device(b, None) for b in ("webgpu", "opencl")))
    assert steps["webgpu"].device is None and steps["opencl"].device is opencl
    assert steps["portable-benchmarks"].arguments[1:] == ["--opencl=0", "--backends", "opencl"]
