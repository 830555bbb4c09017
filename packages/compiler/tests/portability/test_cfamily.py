"""Prints a dialect for the host, and runs that under g++'s undefined-behaviour sanitiser."""

import ctypes
import math
import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from treadle.compiler import ir
from treadle.compiler.abi import status
from treadle.compiler.cfamily import Dialect, print_kernel
from treadle.compiler.ir import I32, const, op
from treadle.core import UnsupportedError

OUT = ir.Buffer("out", "global", I32, arg=0)
CAS = "__sync_val_compare_and_swap({pointer}, {expected}, {value})"
INCLUDES = "#include <algorithm>\n#include <bit>\n#include <cmath>\n#include <cstdint>\n"


class Host(Dialect):
    """A call runs one thread, so kernels may have no barriers."""

    barrier = fence = ""

    def __init__(self):
        self.types = {t: f"{t.name}_t" for t in ir.TYPES.values() if t.is_integer}
        self.types |= {ir.BOOL: "bool", ir.F32: "float", ir.F64: "double"}
        self.storage = {"shared": "static", "constant": "static const"}
        self.spaces = {"constant": "const"}
        self.specials = {"thread_idx": "thread[{axis}]", "block_idx": "0"}
        self.functions = {"min": "std::min", "max": "std::max"}
        self.atomics = {("cas", ir.U32): CAS}

    def bitcast(self, operand, source, result):
        return f"std::bit_cast<{self.types[result]}>({operand})"

    def header(self, entry):
        arguments = ["const int *thread", *(f"{t} {n}" for n, t in entry.buffers + entry.params)]
        return f'extern "C" void {entry.name}({", ".join(arguments)}) {{'


@pytest.fixture
def build(tmp_path):
    """Compiles kernels into functions of (arrays, scalar), which give the claim word."""
    if os.name == "nt" or not shutil.which("g++"):
        pytest.skip("needs g++, on Linux or macOS")

    def build(*kernels):
        kernels = [status.attach(replace(k, name=f"k{n}")) for n, k in enumerate(kernels)]
        sources = [print_kernel(kernel, Host()) for kernel in kernels]
        text = "".join(f"namespace k{n} {{\n{s.text}}}\n" for n, s in enumerate(sources))
        (tmp_path / "k.cpp").write_text(f"{INCLUDES}using std::ptrdiff_t;\n{text}")
        flags = "-std=c++20 -shared -fPIC -fsanitize=undefined,float-cast-overflow -static-libubsan"
        subprocess.run(["g++", *flags.split(), "k.cpp", "-o", "k.so"], cwd=tmp_path, check=True)
        library = ctypes.CDLL(str(tmp_path / "k.so"))
        return [caller(k, library[s.entry.name]) for k, s in zip(kernels, sources, strict=True)]

    return build


def caller(kernel, function):
    def call(arrays, scalar=0):
        words = np.zeros(64, np.uint32)
        pointers = [
            (words if isinstance(b.arg, ir.Hidden) else arrays[b.arg]).ctypes
            for b in kernel.buffers
        ]
        given = {"tag": 7, "record": 2, "poison": 63, "size": arrays[0].size, "n": scalar}
        for thread in range(kernel.threads):
            function((ctypes.c_int * 3)(thread), *pointers, *(given[p.name] for p in kernel.params))
        return words[2 + status.CLAIM]

    return call


def kernel_of(b):
    return ir.Kernel("k", (1, 1, 1), (OUT,), (), b.body())


def opaque(b, type, value):
    """`value`, by way of a local array, where no pass can see it."""
    address = ir.Address(ir.Buffer("cell", "local", type, 1), const(I32, 0), type.size)
    b.store(address, const(type, value))
    return b.load(type, address)


def test_random_kernels_run_without_undefined_behaviour(build, run, random_case, capfd):
    cases = [random_case(seed) for seed in range(150)]
    cases = [c for c in cases if all(b.space != "shared" for b in ir.buffers(c[0].body))]
    assert len(cases) > 30
    for call, (kernel, arrays, scalar) in zip(build(*(c[0] for c in cases)), cases, strict=True):
        expected, actual = run(kernel, arrays, scalar), [np.array(a, np.int32) for a in arrays]
        assert call(actual, scalar) == bool(expected.faults)
        assert expected.faults or actual[1].tobytes() == expected.arrays[1]
    assert capfd.readouterr().err == ""


def test_what_c_leaves_undefined(build, capfd):
    b, cases = ir.Builder(), []
    for type in (I32, ir.I64):
        low, minus_one = opaque(b, type, type.min), opaque(b, type, -1)
        cases += [
            (op("div", low, minus_one), type.min),
            (op("rem", low, minus_one), 0),
            (op("neg", low), type.min),
            (op("abs", low), type.min),
            (op("add", low, minus_one), type.max),
            (op("shl", minus_one, 4), -16),
            (op("eq", low, type.min), 1),
            (ir.cast(opaque(b, ir.F32, 1e30), type), type.max),
            (ir.cast(opaque(b, ir.F64, -math.inf), type), type.min),
            (ir.cast(opaque(b, ir.F32, math.nan), type), 0),
            (op("div", low, opaque(b, type, 0)), None),
            (op("shr", low, opaque(b, type, 99)), None),
        ]
    cases += [(ir.cast(opaque(b, ir.F32, 300), ir.U8), 255), (ir.Var("never set", I32), 0)]
    deep = step = opaque(b, I32, 1)
    for _ in range(100):
        deep = op("xor", op("add", deep, step), 0x40000000)
    cases.append((deep, 101))
    for at, (value, _) in enumerate(cases):
        b.store(ir.Address(OUT, const(I32, at), 8), ir.cast(value, ir.I64))
    out = np.zeros(len(cases), np.int64)
    build(kernel_of(b))[0]([out])
    assert [want is None or got == want for got, (_, want) in zip(out, cases, strict=True)] == [
        True
    ] * len(cases)
    assert capfd.readouterr().err == ""


def test_constant_bytes_punned_arrays_and_awkward_names(build):
    b, zero = ir.Builder(), const(I32, 0)
    table = ir.Buffer("größe", "constant", ir.U8, 5, data=bytes([1, 2, 3, 4, 5]))
    cell = ir.Buffer("__int", "local", ir.F32, 2)
    b.store(ir.Address(cell, zero, 4, 4), const(ir.F32, 0.1))
    values = [
        b.load(I32, ir.Address(cell, opaque(b, I32, 2), 2)),
        b.load(ir.U8, ir.Address(table, opaque(b, I32, 4), 1)),
        b.load(ir.U16, ir.Address(table, zero, 8, 2)),
    ]
    for at, (name, value) in enumerate(zip(("while", "1", "while"), values, strict=True)):
        b.store(ir.Address(OUT, const(I32, at), 4), b.var(op("add", ir.cast(value, I32), 1), name))
    out = np.zeros(3, np.int32)
    build(kernel_of(b))[0]([out])
    assert list(out - 1) == [np.float32(0.1).view(np.int32), 5, 0x0403]


def test_a_compiler_names_the_users_line(tmp_path):
    if os.name == "nt" or not shutil.which("g++"):
        pytest.skip("needs g++, on Linux or macOS")
    b, dialect = ir.Builder(ir.Position('a "b"\\??/é.py', 41)), Host()
    for _ in range(2):
        b.emit(ir.Fence(pos=b.pos))
    dialect.fence = "undeclared"
    text = print_kernel(status.attach(kernel_of(b)), dialect).text
    command = ["g++", "-fsyntax-only", "-x", "c++", "-"]
    errors = subprocess.run(command, input=INCLUDES + text, capture_output=True, text=True).stderr
    assert 'a "b"\\??/é.py:41:' in errors
    assert text.count("#line 41") == 2


def test_an_atomic_wider_than_the_dialects_is_refused():
    b = ir.Builder()
    b.atomic("add", ir.Address(OUT, const(I32, 0), 8), const(ir.I64, 1))
    with pytest.raises(UnsupportedError, match="needs 64-bit atomics"):
        print_kernel(status.attach(kernel_of(b)), Host())
