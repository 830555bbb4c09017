"""The guard in front of the reads of clang's private memory."""

import os
import subprocess
import sys

import pytest

from treadle.core import UnsupportedError
from treadle.cudacpp.parsing import clang18


@pytest.mark.parametrize("version", ["clang version 17.0.6", "Debian clang version 19.1.18"])
def test_another_version_is_refused_before_any_read(monkeypatch, version):
    monkeypatch.setattr(clang18, "_version", lambda: version)
    monkeypatch.setattr(clang18, "_reads_right", lambda: pytest.fail("memory was read"))
    with pytest.raises(UnsupportedError, match=f"needs libclang 18.* is {version}"):
        clang18.load()


@pytest.mark.parametrize(("name", "value"), [("_CLASS_BITS", 9), ("_EXPRESSION_CLASSES", {})])
def test_the_probe_notices_another_layout(monkeypatch, name, value):
    clang18.load()
    monkeypatch.setattr(clang18, name, value)
    with pytest.raises(UnsupportedError, match="another layout"):
        clang18.load()


@pytest.mark.slow
def test_a_library_that_cannot_be_loaded_and_the_remedy(tmp_path):
    for name in ("libclang.so", "libclang.dylib", "libclang.dll"):
        (tmp_path / name).write_text("not a library")
    script = "import treadle.cudacpp as c; print(c.CudaModule('__global__ void k() {}').kernels)"

    def run(**variables):
        environment = os.environ | {"TREADLE_CACHE_DIR": str(tmp_path / "cache"), **variables}
        command = [sys.executable, "-c", script]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    said = run(LIBCLANG_LIBRARY_PATH=str(tmp_path)).stderr.splitlines()[-1]
    assert "UnsupportedError" in said and "Unset LIBCLANG_LIBRARY_PATH" in said
    assert run().stdout == "('k',)\n"
