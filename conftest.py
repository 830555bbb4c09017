"""Keeps the tests away from the user's cache, verifies their IR, and sanitizes them on request."""

import os
import shutil
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--sanitize", action="store_true", help="run each test in td.sanitize()")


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
