"""Keeps the tests away from the user's cache."""

import os
import shutil
import tempfile


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the folder, and so share it
        folder = os.environ.get("TREADLE_TEST_CACHE_DIR")
        if not folder:
            folder = tempfile.mkdtemp(prefix="treadle-test-cache-")
            config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        os.environ["TREADLE_CACHE_DIR"] = folder
        os.environ.pop("TREADLE_CACHE_SIZE_MB", None)
