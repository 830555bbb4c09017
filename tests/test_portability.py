"""What is apt to go wrong on Windows: names, encodings, open files, `long` and new processes."""

import os
import subprocess
import sys

import numpy as np
import pytest

import treadle as td
from treadle.cli import main
from treadle.cudacpp import CudaModule
from treadle.runtime import cache

C_TYPES = [np.intc, np.uintc, np.long, np.ulong, np.longlong, np.ulonglong]


@pytest.fixture
def folder(tmp_path):
    """With letters both inside and outside the usual code page."""
    (folder := tmp_path / "Zoë's données 数据").mkdir()
    return folder


def python(*arguments, **environment):
    environment = os.environ | {"TREADLE_DEVICE": "cpu"} | environment
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@td.kernel
def add(x, step):
    x[td.thread_idx.x] += step


@pytest.mark.parametrize("kind", C_TYPES)
def test_each_c_integer_is_the_type_of_its_size(kind):
    """Two of them are alike but for their class, and which two depends on the system."""
    top = np.iinfo(kind).max
    x = np.array([0, top - 3], kind)
    add[1, 2](x, kind(3))
    assert x.tolist() == [3, top]
    on_device = td.asarray(x)
    assert on_device[1].item() == top and on_device.max().item() == top
    assert (on_device - kind(3)).astype(kind).tolist() == [0, top - 3]


def test_cuda_types_are_those_of_linux_and_headers_are_found(folder):
    (folder / "é ü").mkdir()
    header = folder / "é ü" / "größe.h"
    header.write_bytes(b"#define SHIFT 40\r\n")
    (folder / "k.cu").write_bytes(
        """#include "é ü/größe.h"
        struct Bits { char a : 3; int b : 5; };  // Microsoft's layout has 8 bytes
        __global__ void k(long* out, long one) {
            out[0] = one << SHIFT; out[1] = sizeof(long); out[2] = sizeof(wchar_t);
            out[3] = sizeof(Bits); out[4] = (char)200;
        }""".replace("\n", "\r\n").encode()
    )
    out = np.zeros(5, np.int64)
    CudaModule.from_file(folder / "k.cu").kernel("k")[1, 1](out, 1)
    assert out.tolist() == [2**40, 8, 4, 4, -56]
    header.write_bytes(b"#define SHIFT 41\r\n")
    CudaModule.from_file(folder / "k.cu").kernel("k")[1, 1](out, np.long(2))
    assert out[0] == 2**42


def test_an_entry_of_the_cache_that_is_open_is_replaced_or_kept_whole(folder, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(folder))
    cache.store("test", "key", b"old")
    (entry,) = folder.glob("*/*/*")
    with entry.open("rb"):
        cache.store("test", "key", b"new")
        assert cache.load("test", "key") in (b"old", b"new")
        assert list(folder.glob("*/*/*")) == [entry]
    cache.store("test", "key", b"newer")
    assert cache.load("test", "key") == b"newer"


def test_the_command_takes_such_names_and_prints_to_a_narrow_pipe(folder):
    source = '__global__ void k(int* x) { *x += 1; printf("é数\\n"); }'
    (folder / "k.cu").write_text(source, encoding="utf-8")
    np.savez(folder / "x.npz", x=np.int32([6]))
    words = ["run", folder / "k.cu", "k", "--grid=1", "--block=1", f"{folder / 'x.npz'}:x"]
    output = python("-m", "treadle", *words, "--in-place", PYTHONIOENCODING="cp1252")
    assert b"\xe9\\u6570" in output
    with np.load(folder / "x.npz") as saved:
        assert saved["x"] == 7


def test_a_spawned_process_runs_a_kernel_from_such_a_folder(folder):
    script = """
import multiprocessing
import numpy as np
import treadle as td

@td.kernel
def größe(x):  # 数据
    x[td.global_idx.x] = td.global_idx.x

def total(kernel):
    kernel[256, 256](x := np.zeros(1 << 16, np.int32))
    return int(x.sum())

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(total(größe), pool.apply(total, [größe]))
"""
    (folder / "main.py").write_text(script, encoding="utf-8")
    output = python(folder / "main.py", TREADLE_CACHE_DIR=str(folder))
    assert [*map(int, output.split())] == [sum(range(1 << 16))] * 2
    assert list(folder.glob("entries-*/*/kernel-*"))


@pytest.mark.skipif(os.name != "nt", reason="it is about Windows")
def test_treadle_cc_says_what_it_needs(folder, capsys):
    (folder / "a.cu").write_text("int main() {}")
    assert main(["cc", str(folder / "a.cu")]) == 1
    assert "Run it in WSL" in capsys.readouterr().err
