"""`treadle run` and `treadle emit`, on files as users save them."""

import io
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import treadle as td
from treadle import cli

CUDA = """__constant__ float shift;
#define I threadIdx.x
__global__ void axpy(float a, const float* x, float* y) { y[I] += a * x[I] + shift; }
__global__ void bump(int* x) { x[I] += 1; }
__global__ void halve(float2* z) { z[I].x /= 2; }
template <class T, int N> __global__ void fill(T* x) { x[I] = N + EXTRA; }
"""
PYTHON = """import treadle as td
@td.kernel
def fill(x, value):
    x[td.thread_idx.x] = value
@td.kernel
def scale(total, by):
    total[()] *= by
if __name__ == "__main__":
    raise SystemExit("this is not to be run")
"""


@pytest.fixture
def treadle(tmp_path, monkeypatch, capsys):
    """Runs a command line, in one block of one thread unless it says otherwise."""
    monkeypatch.chdir(tmp_path)
    Path("a.cu").write_text(CUDA)
    Path("a.py").write_text(PYTHON)
    np.save("x.npy", np.float32([1, 2]))
    np.save("y.npy", np.float32([10, 10]))

    def call(line, status=0):
        command, *words = shlex.split(line)
        shape = ["--grid=1", "--block=1"] if command == "run" else []
        code, said = cli.main([command, *shape, *words]), capsys.readouterr()
        assert code == status, said.err
        return said.err if status else said.out

    return call


def held(path, name=None):
    if name is None:
        return np.load(path).dtype.name, np.load(path).tolist()
    with np.load(path, allow_pickle=True) as archive:
        return archive[name].dtype.name, archive[name].tolist()


def test_emit(treadle):
    assert "define" in treadle("emit a.cu fill<int,12345> -DEXTRA=0 --target cpu")
    assert "12346" in treadle("emit a.cu fill<int,12345> -DEXTRA")
    assert "float" in treadle("emit a.py fill x.npy 1.5")


def test_run_saves_what_changed_beside_the_input(treadle):
    printed = treadle("run a.cu axpy --block 2 --set shift=100 -2e0 x.npy y.npy")
    assert printed == "saved y.out.npy: float32[2]\n"
    assert (held("y.out.npy")[1], held("y.npy")[1]) == ([108, 106], [10, 10])
    os.chmod("x.npy", 0o600)
    mode = os.stat("x.npy").st_mode
    treadle("run a.cu axpy 1 x.npy ./x.npy --block 2 --in-place")
    assert (held("x.npy")[1], os.stat("x.npy").st_mode) == ([2, 4], mode)


def test_a_read_only_file_on_windows_is_refused_and_nothing_is_left(treadle, monkeypatch):
    def as_on_windows(function):
        def call(*paths):
            if not os.stat(paths[-1]).st_mode & 0o200:
                raise PermissionError(13, "Access is denied")
            function(*paths)

        return call

    os.chmod("x.npy", 0o444)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", as_on_windows(os.replace))
        patch.setattr(os, "unlink", as_on_windows(os.unlink))
        refusal = treadle("run a.py fill x.npy 5 --in-place", 1)
    assert "x.npy: Access is denied. Make it and its folder writable" in refusal
    assert held("x.npy")[1] == [1, 2] and not list(Path().glob("*.partial"))


def test_run_makes_new_arrays_and_takes_python(treadle):
    treadle("run a.py fill --block 2,1 new.npy=int16:3 7")
    assert held("new.npy") == ("int16", [7, 7, 0])


def test_run_reads_the_bfloat16_that_it_saved(treadle):
    treadle("run a.py fill --block 2 new.npy=bfloat16:2 1.5")
    treadle("run a.py fill new.npy 3")
    assert np.load("new.out.npy").view(td.bfloat16).tolist() == [3, 1.5]


def test_a_python_kernel_needs_no_cudacpp(treadle):
    """Nor does an entry point that an older cudacpp has left behind get in the way."""
    Path("old-1.dist-info").mkdir()
    Path("old-1.dist-info/entry_points.txt").write_text("[treadle.commands]\nrun = gone.run\n")
    script = """import sys
sys.modules["treadle.cudacpp"] = sys.modules["clang"] = None
from treadle.cli import main
lines = "run a.py fill x.npy 5 --grid 1 --block 1", "emit a.py fill x.npy 5", "emit a.cu bump"
print([main(line.split()) for line in lines])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 1]\n") and "treadle[cudacpp]" in done.stderr
    assert held("x.out.npy")[1] == [5, 2]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_keeps_its_other_arrays_and_its_compression(treadle, save):
    save("one.npz", np.float32([1, 2]))
    save("all.npz", y=np.float32([10, 10]), notes=np.array([{"by": "me"}]))
    for _ in range(2):
        treadle("run a.cu axpy 3 one.npz all.npz:y --block 2 --in-place")
    treadle("run a.cu axpy 1 all.npz:y all.npz:z=float32:1")
    assert [held("all.npz", name)[1] for name in ("y", "z", "notes")] == [
        *([16, 22], [16], [{"by": "me"}])
    ]
    with zipfile.ZipFile("all.npz") as archive:
        assert {each.compress_type > 0 for each in archive.infolist()} == {save is not np.savez}
    assert treadle("run a.py fill one.npz 7") == "saved one.out.npz:arr_0: float32[2]\n"
    assert (held("one.out.npz", "arr_0")[1], held("one.npz", "arr_0")[1]) == ([7, 2], [1, 2])


def test_suffixes_in_either_case_and_odd_paths(treadle):
    (folder := Path("my data=1 é")).mkdir()
    np.savez("x.npz", np.float32([1, 2]))
    for name in ("a.cu", "a.py", "x.npz", "y.npy"):
        os.rename(name, folder / name.upper())
    treadle(f"run '{folder}/A.CU' axpy 2 '{folder}/X.NPZ' '{folder}/Y.NPY'")
    treadle(f"run '{folder}/A.PY' fill N.NPY=int8:1 4")
    treadle(f"run '{folder}/A.PY' fill N.NPZ=int8:1 5")
    assert held(folder / "Y.out.NPY")[1] == [12, 10]
    assert (held("N.NPY")[1], held("N.NPZ", "arr_0")[1]) == ([4], [5])


def test_fortran_order_and_big_endian(treadle):
    np.save("m.npy", np.asfortranarray([[1, 2, 3], [4, 5, 6]], ">i4"))
    treadle("run a.cu bump m.npy --block 2")
    assert held("m.out.npy") == ("int32", [[2, 3, 3], [4, 5, 6]])


def test_a_0d_array_is_a_number_where_the_kernel_takes_one(treadle):
    np.save("two.npy", 2.0)
    np.save("total.npy", np.int32(4))
    treadle("run a.cu axpy two.npy x.npy y.npy --set shift=two.npy")
    treadle("run a.py fill x.npy two.npy")
    treadle("run a.cu bump total.npy=int32 --in-place")
    np.save("three.npy", 3)
    treadle("run a.py scale total.npy three.npy --in-place")
    assert [held(f"{name}.npy")[1] for name in ("y.out", "x.out", "total")] == [
        [14, 10],
        [2, 2],
        15,
    ]


@pytest.mark.parametrize(
    ("kernel", "data", "expected"),
    [
        ("axpy 1 x.npy", [0.5, 0.1], [1.5, 0.1]),  # the element that is left keeps its digits
        ("axpy 1 x.npy", [np.inf, np.nan], [np.inf, np.nan]),
        ("axpy 1 x.npy", [5, 6], [6, 6]),
        ("axpy 0.5 x.npy", [5, 6], np.float32([5.5, 6])),  # int64 cannot hold the result
        ("bump", [-(2**31), 2**31 - 1], [1 - 2**31, 2**31 - 1]),
        ("bump", [1.0, 2.0], [2.0, 2.0]),
        ("bump", 7, 8),
        ("bump", np.uint8([255, 1]), np.int32([256, 1])),
        ("halve", [1 + 2j, 0.1j], [0.5 + 2j, 0.1j]),
    ],
)
def test_the_conversion_that_the_error_names_works(treadle, kernel, data, expected):
    np.save("my v.npy", data)
    word = treadle(f"run a.cu {kernel} 'my v.npy'", 1).partition("To convert it, write ")[2]
    treadle(f"run a.cu {kernel} {word} --in-place")
    np.testing.assert_array_equal(np.load("my v.npy"), np.asarray(expected), strict=True)
    treadle(f"run a.cu {kernel} {word} --in-place")


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *((2**31, "int32"), (-1, "uint64"), (1.5, "int32"), (np.nan, "int32"), (2, "bool")),
        *((2**24 + 1, "float32"), (2**53 + 1, "float64"), (1e39, "float32"), (257, "bfloat16")),
    ],
)
def test_a_lossy_conversion_is_refused(treadle, value, dtype):
    np.save("v.npy", [0, value])
    said = treadle(f"run a.py fill v.npy={dtype} 1", 1)
    assert f"v.npy has {value} at [1], which {dtype} cannot hold" in said


# A command line, its error, the line with the remedy followed, and the first number that it saves.
ADVICE = [
    ("axpy 3 x.npy two.npz", "as in two.npz:p", "axpy 3 x.npy two.npz:p", 23),
    ("axpy 3 x.npy two.npz:r", "holds p, q", "axpy 3 x.npy two.npz:q", 33),
    ("bump n.npy=int32", "as in n.npy=int32:256", "bump n.npy=int32:256", 1),
    ("bump n.npy=int8:2,3", "write n.npy=int32:2x3", "bump n.npy=int32:2x3", 1),
    (f"bump n.npy=int32:{2**62}", "smaller shape", "bump n.npy=int32:2", 1),
    ("bump long.npy", "Use a kernel that takes int64", "fill<long,4> -DEXTRA=0 long.npy", 4),
    ("axpy one x.npy y.npy", "Cannot read the argument 'one'", "axpy 1 x.npy y.npy", 11),
    ("axpy 1 y.npy y.npy=float32:2", "rename one", "axpy 1 y.npy n.npy=float32:2", 10),
    ("axpy 1 x.npy=int8 x.npy", "Write both alike", "axpy 1 x.npy x.npy", 2),
    ("axpy 1 x.npy y.npy --set shift", "NAME=ARG", "axpy 1 x.npy y.npy --set shift=5", 16),
    ("axpy 1 x.npy y.npy --report r", "--analyze", "axpy 1 x.npy y.npy --report r --analyze", 11),
]


@pytest.mark.parametrize(("line", "message", "mended", "expected"), ADVICE)
def test_advice_works(treadle, line, message, mended, expected):
    np.savez("two.npz", p=np.float32([20]), q=np.float32([30]))
    np.save("long.npy", [2**40])
    assert message in treadle(f"run a.cu {line}", 1)
    path, _, name = treadle(f"run a.cu {mended}").split("saved ")[1].split(": ")[0].partition(":")
    assert np.ravel(held(path, name or None)[1])[0] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.cu axpy 1 x.npy y.npy --block 3", "a.cu:3"),
        ("a.cu axpy 1 x.npy", "none was given for y"),
        ("a.cu axpy 1 x.npy no/y.npy=float32:2", "no folder"),
        ("a.cu axpy 1 x.npy y.npy --analyze --report no/r.json", "no folder"),
        ("a.cu axpy 1 a.npy y.npy", "not a NumPy array file"),
        ("a.cu axpy 1 a.npz y.npy", "not a NumPy array file"),
        ("a.cu axpy 1 x.npy a.npz=float32:1", "not a NumPy array file"),
        ("a.py absent", "It has fill"),
    ],
)
def test_a_failed_run_saves_nothing(treadle, line, message):
    Path("a.npy").write_text("1, 2")
    Path("a.npz").write_text("")
    before = {path: path.read_bytes() for path in Path().glob("*.np*")}
    assert message in treadle(f"run {line} --in-place", 1)
    assert {path: path.read_bytes() for path in Path().glob("*.np*")} == before


def test_two_results_are_not_saved_as_one_file(treadle):
    Path("b.cu").write_text("__global__ void k(float* a, float* b) { *a = 3, *b = 4; }")
    assert "Rename one" in treadle("run b.cu k x.npy x.out.npy=float32:1", 1)
    treadle("run b.cu k x.npy z.npy=float32:1")
    assert (held("x.out.npy")[1], held("z.npy")[1]) == ([3, 2], [4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"x = 1\ndef f(:\n", "line 2"),
        (b"x = '\xe9'\n", "SyntaxError"),
        (b"x = 1\0", "null bytes"),
        (b"import sys\nsys.exit(0)\n", "b.py:2: the file called sys.exit(0)"),
        (b"import absent_module\n", "b.py:1:\nModuleNotFoundError"),
        (b"def f():\n    1 / 0\nf()\n", "b.py:2:\nZeroDivisionError"),
        (b"raise GeneratorExit\n", "GeneratorExit"),
    ],
)
@pytest.mark.parametrize("command", ["run", "emit"])
def test_a_python_file_that_fails_gets_a_plain_message(treadle, command, text, message):
    Path("b.py").write_bytes(text)
    said = treadle(f"{command} b.py k", 1)
    assert message in said and "Traceback" not in said


def test_advice_on_a_python_file(treadle):
    Path("b.py").write_text(PYTHON.replace('if __name__ == "__main__":', "if True:"))
    assert 'under `if __name__ == "__main__":`' in treadle("run b.py fill x.npy 7", 1)
    treadle("run a.py fill x.npy 7")
    assert held("x.out.npy")[1] == [7, 2]


def test_structs_that_are_only_read_are_not_saved(treadle):
    text = "struct S { char c; int n; }; __global__ void k(S* s, float* x) { *x = s[1].n; }"
    Path("b.cu").write_text(text)
    records = np.full(16, 0x55, np.uint8).view(np.dtype("i1,i4", align=True))
    records["f1"] = 7
    np.save("s.npy", records)
    assert treadle("run b.cu k s.npy x.npy") == "saved x.out.npy: float32[2]\n"
    assert held("x.out.npy")[1] == [7, 2]


def test_a_pipe_as_windows_opens_it_takes_any_name(treadle, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", "surrogateescape")
    monkeypatch.setattr(sys, "stdout", pipe)
    treadle("run a.py fill é数.npy=int32:1 7")
    assert b"saved \xe9\\u6570.npy" in pipe.buffer.getvalue()


@pytest.mark.parametrize(("platform", "quote"), [("win32", '"'), ("linux", "'")])
def test_a_remedy_is_quoted_for_the_systems_shell(treadle, monkeypatch, platform, quote):
    monkeypatch.setattr("treadle.cli.inputs.sys", SimpleNamespace(platform=platform))
    np.save("my v.npy", [1.0])
    assert f"write {quote}my v.npy=int32{quote}" in treadle("run a.cu bump 'my v.npy'", 1)
