"""Whole programs, which run on the default device. Set TREADLE_DEVICE to try another."""

import argparse
import os
import re
import shutil
import signal
import subprocess
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from treadle.core import ArgumentError, CompileError, KernelError, UnsupportedError
from treadle.cudacpp import CudaModule
from treadle.cudacpp.cc import build, flags, units
from treadle.cudacpp.commands import cc as command

PROGRAMS = Path(__file__).parent / "programs"
pytestmark = pytest.mark.skipif(
    os.name == "nt" or not shutil.which("c++"), reason="needs a C++ compiler, on Linux or macOS"
)


def cc(*words):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args(map(str, words)))


def run(program, *arguments, **options):
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 120} | options
    return subprocess.run([program, *arguments], **options)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def files(**texts):
        for name, text in texts.items():
            Path(".".join(name.rsplit("_", 1))).write_text(text)

    return files


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    program = tmp_path_factory.mktemp("cc") / "faults"
    assert cc(PROGRAMS / "faults.cu", "-o", program) == 0
    return program


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"), [("spellings", "-O3 -std=c++11"), ("runtime_api", "-g"), ("libraries", "")]
)
def test_programs_that_check_themselves(name, words, tmp_path):
    assert cc(PROGRAMS / f"{name}.cu", *words.split(), "-lcublas", "-o", tmp_path / name) == 0
    result = run(tmp_path / name)
    assert (result.stdout, result.returncode) == ("passed\n", 0), result.stderr


def test_arguments_streams_order_and_status_are_the_programs_own(faults):
    result = run(faults, "streams", "-h é", input="typed\n", env=os.environ | {"LC_ALL": "C"})
    assert result.stdout == "typed-h é\ndevice 0 é\nafter\ndevice 0 é\nfreed: 0\n"
    assert (result.returncode, result.stderr) == (42, "")


@pytest.mark.parametrize(
    ("what", "code", "words"),
    [
        ("overrun", 700, r"faults.cu:6: index 4 .*\n.*poke, block \(0, 0, 0\), thread \(1, 0, 0\)"),
        pytest.param(
            "freed", 700, r"(?s)faults.cu:6: .*thread .*has been freed", marks=pytest.mark.slow
        ),
        pytest.param(
            "host", 700, r"(?s)faults.cu:6: .*thread .*target is .*host's", marks=pytest.mark.slow
        ),
        pytest.param("null", 700, r"faults.cu:6: ", marks=pytest.mark.slow),
        pytest.param("misaligned", 716, r"(?s)faults.cu:6: .*misaligned", marks=pytest.mark.slow),
        pytest.param(
            "assert", 710, r"faults.cu:8: assertion failed: n > 0", marks=pytest.mark.slow
        ),
    ],
)
def test_a_fault_is_printed_once_and_sticks_until_a_reset(faults, what, code, words):
    result = run(faults, what)
    assert result.stdout.splitlines()[0] == f"0 {code} {code} {code} 0"
    assert len(re.findall(words, result.stderr)) == result.stderr.count("treadle:") == 1
    assert result.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "status", "words"),
    [
        ("unwaited", 0, "faults.cu:6: index 4 is out of bounds"),
        ("interrupt", -signal.SIGINT, ""),
        ("dereference", -signal.SIGSEGV, "host code touched device memory"),
        ("device_only", -signal.SIGABRT, "faults.cu:11: host code called a __device__ function"),
    ],
)
def test_mistakes_that_no_call_returns_are_printed(faults, what, status, words):
    result = run(faults, what)
    assert result.returncode == status and words in result.stderr


@pytest.mark.slow
def test_sanitize_finds_a_race(faults, tmp_path):
    assert run(faults, "race").stdout.startswith("0 0 0 0 0")
    assert cc("--sanitize", PROGRAMS / "faults.cu", "-o", tmp_path / "checked") == 0
    result = run(tmp_path / "checked", "race")
    assert result.stdout.startswith("0 719 719") and re.search(
        "faults.cu:10: .*race", result.stderr
    )


@pytest.mark.slow
def test_unchecked_lets_an_unused_overrun_pass(write):
    write(
        a_cu="__global__ void k(int* x) { __shared__ int s[2]; int t = threadIdx.x; s[t] = 7;\n"
        "__syncthreads(); int next = s[t + 1]; if (t == 0) *x = next; }\n"
        "int main() { int* x; cudaMallocManaged(&x, 4); k<<<1, 2>>>(x);\n"
        "return cudaDeviceSynchronize() ? 1 : *x; }"
    )
    Path("a.cu").write_text(Path("a.cu").read_text(), "utf-8-sig", newline="\r\n")  # as on Windows
    assert (cc("a.cu", "-run"), cc("a.cu", "-run", "--unchecked")) == (1, 7)


@pytest.mark.slow
def test_host_code_can_include_the_headers_of_device_code(write):
    folder = Path(flags.__file__).parents[1] / "include"
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    names = [name for name in sorted(names) if not name.name.startswith("treadle_")]
    write(
        a_cu="".join(f"#include <{name}>\n" for name in names)
        + "using Z = thrust::complex<float>;\n"
        "__global__ void k(Z* z, thrust::pair<int, __nv_fp8_e4m3> p) {\n"
        "*z *= p.first + float(p.second); }\n"
        "int main() { Z* z; cudaMallocManaged(&z, 8); *z = Z(1, 2) * Z(0, 1);\n"
        "k<<<1, 1>>>(z, {1, __nv_fp8_e4m3(2.1f)}); cudaDeviceSynchronize(); return -z->real(); }"
    )
    assert cc("a.cu", "-run") == 6


@pytest.mark.slow
def test_separate_compilation_and_a_program_that_outlives_its_sources(write, tmp_path):
    folder = tmp_path / 'my "códe" $x'.replace('"', "'")
    folder.mkdir()
    os.chdir(folder)
    write(
        api_h="#pragma once\nextern __device__ int calls;\n__device__ int scaled(int);\n",
        lib_cu='#include "api.h"\n__device__ int calls = 2;\n'
        "__device__ int scaled(int x) { ++calls; return x * GAIN; }\n"
        "int count() { int n; cudaMemcpyFromSymbol(&n, calls, 4); return n; }\n",
        launch_cu='#include "api.h"\n#ifndef GAIN\n#define GAIN 1\n#endif\n'
        '__global__ void k() { printf("%d\\n", scaled(7) + GAIN); }\n'
        "void launch() { k<<<1, 1>>>(); cudaDeviceSynchronize(); }\n",
        main_cpp='#include <cstdio>\nextern "C" int seven();\nint count(); void launch();\n'
        'int main() { launch(); fprintf(stdout, "%d %d\\n", count(), seven()); }\n',
        plain_c="int seven(void) { int class = 7; return class; }\n",
    )
    subprocess.run(["c++", "-c", "main.cpp"], check=True)
    assert cc("-dc", "-DGAIN=3", "-MMD", "lib.cu") == cc("-rdc=true", "-c", "launch.cu") == 0
    assert Path("lib.d").read_text().split() == ["lib.o:", "lib.cu", "api.h"]
    assert cc("-lib", "lib.o", "-o", "libmine.a") == cc("-dlink", "lib.o", "launch.o") == 0
    with pytest.raises(CompileError, match="scaled"):
        cc("-shared", "-Xcompiler", "-fPIC", "-rdc=true", "launch.cu")
    words = "main.o launch.o plain.c a_dlink.o -L. -lmine -L/no/cuda/lib64 -lcudart -o ../program"
    assert cc(*words.split()) == 0
    os.chdir(tmp_path)
    shutil.rmtree(folder)
    assert run("./program").stdout == "22\n3 7\n"


@pytest.mark.slow
def test_files_that_read_a_header_differently_are_not_linked(write):
    write(
        size_h="#pragma once\nstatic __device__ int size() { return N; }\n",
        a_cu='#define N 1\n#include "size.h"\n__device__ int f() { return size(); }\n',
        b_cu='#define N 2\n#include "size.h"\n__device__ int f();\n'
        "__global__ void k(int* x) { *x = f() + size(); }\nint main() {}\n",
    )
    with pytest.raises(CompileError, match=r"N, in .*size.h, does not mean the same"):
        cc("-rdc=true", "a.cu", "b.cu")
    assert not Path("a.out").exists()


def test_a_chosen_compiler_a_forced_header_an_output_folder_and_dependencies(write, capfd):
    write(gain_h="#define GAIN 3\n", a_cu="__global__ void k(int* x) { *x = GAIN; }\n")
    for folder in ("bin", "objects"):
        Path(folder).mkdir()
    Path("bin/g++").write_text('#!/bin/sh\ntouch used\nexec c++ "$@"\n')
    Path("bin/g++").chmod(0o755)
    assert cc("-MM", "-include", "gain.h", "-ccbin", "bin/g++", "a.cu") == 0
    assert capfd.readouterr().out.split() == ["a.o:", "a.cu", "gain.h"]
    Path("used").unlink()
    assert cc("-c", "-include", "gain.h", "-ccbin", "bin", "-odir", "objects", "a.cu") == 0
    assert Path("used").exists() and not Path("a.o").exists()
    (unit,) = units.units_in(Path("objects/a.o").read_bytes())
    unit.module.kernel("k")[1, 1](x := np.zeros(1, np.int32))
    assert x[0] == 3


@pytest.mark.parametrize("is_first_checked", [False, True])
def test_linked_files_are_checked_if_any_of_them_is(write, is_first_checked):
    write(
        a_cu="__device__ int next(int*);\n__global__ void k(int* x) { *x = next(x); }",
        b_cu="__device__ int next(int* x) { return x[1]; }",
    )
    first = CudaModule.from_file("a.cu", checked=is_first_checked)
    second = CudaModule.from_file("b.cu", checked=not is_first_checked)
    joined, _ = units.linked(
        [units.Unit(first, ["k(int*)"], True, False), units.Unit(second, [], True, False)]
    )
    with pytest.raises(KernelError, match=r"b.cu:1: index 1 is out of bounds"):
        joined.kernel("k")[1, 1](np.zeros(2, np.int32)[:1]).wait()


@pytest.mark.slow
def test_halves_on_the_host_round_as_numpy_does(write):
    write(
        half_cu="#include <cuda_bf16.h>\n#include <cuda_fp16.h>\nint main() {\n"
        "for (float x; fread(&x, 4, 1, stdin);) {\n"
        "float both[] = {__half2float(__float2half(x)), float(__nv_bfloat16(x))};\n"
        "fwrite(both, 4, 2, stdout); } }"
    )
    assert cc("half.cu") == 0
    bits = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32)
    x = np.concatenate([bits, bits >> 12 << 12, np.uint32([0, 2**31, 0x7F800000])]).view("f4")
    result = np.frombuffer(run("./a.out", input=x.tobytes(), encoding=None).stdout, "f4")
    with np.errstate(over="ignore", invalid="ignore"):
        wanted = [x.astype(narrow).astype("f4") for narrow in (np.float16, ml_dtypes.bfloat16)]
    np.testing.assert_array_equal(result.reshape(-1, 2).T, wanted)


def test_errors_name_the_users_file_and_line(write, capsys):
    kernel = "__global__ void k(int* x) {\n*x = %s;\n}\n"
    write(
        host_cu=kernel % 1 + "int main() { k<<<1,\n1>>>(0);\ncudaIpcOpenMemHandle(0); }",
        device_cu=kernel % "missing" + "int main() {}",
    )
    assert cc("host.cu") == 1
    text = capsys.readouterr().err
    assert "host.cu:6:" in text and "runtime lacks cudaIpcOpenMemHandle." in text
    with pytest.raises(CompileError, match=r"device.cu:2:6: .*missing"):
        cc("device.cu", "-c", "-O3")
    assert sorted(os.listdir()) == ["device.cu", "host.cu"]


def test_bad_commands_say_what_to_do(write, monkeypatch):
    write(a_cu="int main() {}", a_txt="")
    Path("wide.cu").write_text("int main() {}", "utf-16")
    for words, message in {
        "wide.cu": "is in UTF-16",
        "": "Name a file",
        "a.cu -o a.cu": "would overwrite",
        "a.txt": "add -x cu",
        "a.cu -ptx": "no flag -ptx",
        "a.cu -o": "needs a value",
        "a.cu -rdc=yes": "true, false",
    }.items():
        with pytest.raises(ArgumentError, match=message):
            cc(*words.split())
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UnsupportedError, match="apt install g"):
        cc("a.cu")


def test_nvccs_flags():
    options = flags.parse(
        [
            "-O3",
            "-std=c++14",
            "-gencode",
            "arch=compute_80,code=sm_80",
            "-arch=native",
            "-Xptxas",
            "-v",
            "-lineinfo",
            "-Xcompiler",
            "-Wall,-fopenmp",
            "-Iinc",
            "-I=a,b",
            "-DA",
            "-D",
            "B=x=y",
            "-DC",
            "-UC",
            "a.cu",
            "-lm",
            "-lcudart_static",
            "--use_fast_math",
            "-Xlinker",
            "-rpath,lib",
            "-oout",
        ]
    )
    assert (options.output, options.standard) == ("out", "c++14")
    assert (options.defines, options.include_dirs) == ({"A": "1", "B": "x=y"}, ["inc", "a", "b"])
    assert options.host[:3] == ["-O3", "-Wall", "-fopenmp"]
    assert options.inputs == ["a.cu", "-lm", "-Wl,-rpath,lib"]


@pytest.mark.parametrize(
    ("words", "defines"),
    [
        (["-DA=1,B=2,C"], {"A": "1", "B": "2", "C": "1"}),
        (["--define-macro", "A,B,C=", "-UA,B"], {"C": ""}),
        ([r"-DA=1\,2,B=','"], {"A": "1,2", "B": "','"}),
        (['-DF(a,b)=g(a,b),S="a,(b",V={1,2}'], {"F(a,b)": "g(a,b)", "S": '"a,(b"', "V": "{1,2}"}),
    ],
)
def test_lists_of_macros(words, defines):
    assert flags.parse(words).defines == defines


def test_a_comma_before_what_is_no_macro():
    with pytest.raises(ArgumentError, match="For a comma within a value"):
        flags.parse(["-DBLOCK=16,16"])


def test_flags_that_change_what_device_code_computes(write):
    write(a_cu="__global__ void k(float* x) { *x = *x * *x + TERM; }")
    words = ["-fmad=false", "-Xcompiler", "-Wall,-DTERM=-16785408.f", "-Xcompiler=-I inc"]
    options = flags.parse(words)
    assert options.host == ["-Wall", "-I", "inc"]
    x = np.float32([4097])  # its square is 1 more than it rounds to
    build._Build(options, Path()).device_code("a.cu").kernel("k")[1, 1](x).wait()
    assert x[0] == 0


@pytest.mark.slow
def test_enumerators_have_nvidias_values(write):
    spec = find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else []
    headers = [path for folder in folders for path in Path(folder).glob("*/include/driver_types.h")]
    if not headers:
        pytest.skip("NVIDIA's headers, the reference, are not installed")
    theirs = dict(re.findall(r"^\s*(cuda\w+)\s*=\s*(-?\w+),?\s*/\*", headers[0].read_text(), re.M))
    ours = "".join(
        path.read_text() for path in (Path(flags.__file__).parent / "include").glob("*.h")
    )
    names = {
        *re.findall(r"\w+", ours),
        *(f"cudaDevAttr{word}" for word in re.findall(r", (\w+), \d", ours)),
    }
    checks = [f"static_assert({name} == {theirs[name]});" for name in sorted(names & theirs.keys())]
    write(values_cu="\n".join(checks))
    assert len(checks) > 100 and cc("-c", "values.cu") == 0
