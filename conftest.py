"""Keeps the tests away from the user's cache, verifies their IR, and adds options and a summary."""

import os
import re
import shutil
import tempfile
import textwrap
from collections import defaultdict
from pathlib import Path

import pytest

# The suites share their cases, so a mark on one would hold for the CPU too.
SLOW_ON_SOFTWARE_DRIVERS = re.compile(
    r"test_(webgpu|opencl)_conformance.py::TestConformance::"
    r"test_(warps_operations|tiles|generated|dtypes|matrices|maths|processes)"
)

# qemu aborts when a forked child starts a thread, even in a program without Treadle.
FORKS_AND_STARTS_THREADS = re.compile(r"a_forked_child|other_processes.*\[fork\]")


def pytest_addoption(parser):
    parser.addoption("--sanitize", action="store_true", help="run each test in td.sanitize()")
    parser.addoption("--save-passed", type=Path, metavar="FILE", help="add passed tests to FILE")
    parser.addoption("--omit-passed", type=Path, metavar="FILE", help="deselect the tests in FILE")


def pytest_configure(config):
    config.addinivalue_line("markers", "unsanitized(reason): --sanitize skips it, for this reason")
    os.environ.setdefault("TREADLE_VERIFY_IR", "1")
    if config.getoption("--sanitize"):
        config.pluginmanager.register(Sanitizing())
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the folder, and so share it
        folder = os.environ.get("TREADLE_TEST_CACHE_DIR")
        if not folder:
            folder = tempfile.mkdtemp(prefix="treadle-test-cache-")
            config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        os.environ["TREADLE_CACHE_DIR"] = folder
        os.environ.pop("TREADLE_CACHE_SIZE_MB", None)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SLOW_ON_SOFTWARE_DRIVERS.search(item.nodeid):
            item.add_marker(pytest.mark.slow)
        if "TREADLE_TEST_QEMU" in os.environ and FORKS_AND_STARTS_THREADS.search(item.nodeid):
            item.add_marker(pytest.mark.skip(reason="qemu aborts if a forked child starts threads"))
    if file := config.getoption("--omit-passed"):
        passed = set(file.read_text(encoding="utf-8").splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if not hasattr(config, "workerinput"):
        list_skips(terminalreporter)
        if file := config.getoption("--save-passed"):
            with file.open("a", encoding="utf-8") as names:
                names.writelines(f"{r.nodeid}\n" for r in terminalreporter.stats.get("passed", ()))


def list_skips(terminal):
    """One entry for each reason. pytest's own -rs has one for each reason and line."""
    files = defaultdict(list)
    for report in terminal.stats.get("skipped", ()):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        files[reason].append(report.nodeid.partition("::")[0])
    if files:
        terminal.section("skipped, by reason (-rs lists the lines)", yellow=True)
    for reason, names in sorted(files.items(), key=lambda entry: (-len(entry[1]), entry[0])):
        count = len(set(names))
        text = f"{len(names):5}  {reason} [{names[0] if count == 1 else f'{count} files'}]"
        terminal.line(textwrap.fill(text, 100, subsequent_indent=" " * 7, break_on_hyphens=False))


class Sanitizing:
    @pytest.fixture(autouse=True)
    def sanitized(self, request):
        from treadle.runtime import sanitize

        if mark := request.node.get_closest_marker("unsanitized"):
            (reason,) = mark.args
            pytest.skip(reason)
        with sanitize():
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        from treadle.core import UnsupportedError

        try:
            return (yield)
        except UnsupportedError as error:
            if "td.sanitize runs kernels on the CPU" not in str(error):
                raise
        pytest.skip("it launches on another device than the CPU")
