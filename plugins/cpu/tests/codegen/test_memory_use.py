"""Local arrays whose copies fill gigabytes, and what a compile leaves behind."""

import ctypes
import sys

import numpy as np
import pytest

from treadle.compiler import ir
from treadle.compiler.ir import I32, cast, const, op
from treadle_cpu import jit
from treadle_cpu.target import host_target


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("second", [ir.I8, ir.I16], ids=["one size", "two sizes"])
def test_a_warps_local_arrays_may_pass_two_gibibytes(second, varying, launch):
    count, out = 2**27 + 72, ir.Buffer("out", "global", I32, arg=0)
    mine, last = ir.Buffer("mine", "local", ir.I8, count), ir.Param("last", I32, 1)
    thread, b = ir.Special("thread_idx"), ir.Builder()
    far = ir.Address(mine, op("sub", last, thread) if varying else last, 1)
    b.store(far, cast(thread, ir.I8))
    b.store(ir.Address(mine, const(I32, 0), 1), const(second, -1))
    b.store(ir.Address(out, thread, 4), cast(b.load(ir.I8, far, volatile=True), I32))
    result = np.zeros(32, np.int32)
    launch(ir.Kernel("k", (32, 1, 1), (out,), (last,), b.body()), (1, 1, 1), [result, count - 1])
    assert result.tolist() == list(range(32))


def test_a_compile_frees_what_it_allocates():
    class Usage(ctypes.Structure):
        _fields_ = (("before", ctypes.c_size_t * 7), ("used", ctypes.c_size_t * 3))

    if sys.platform != "linux" or not (usage := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("only glibc tells how much is allocated")
    usage.restype, used = Usage, []
    for number in range(25):
        jit.compile_object(f"define i32 @f() {{ ret i32 {number} }}", host_target())
        used.append(usage().used[0])
    assert (used[-1] - used[4]) / 20 < 16 << 10


def test_loaded_code_outlives_its_linkers_turn():
    data = jit.compile_object("define i32 @f() { ret i32 7 }", host_target())
    first = jit.load_object(data, ["f"])
    for _ in range(200):
        jit.load_object(data, ["f"])
    assert ctypes.CFUNCTYPE(ctypes.c_int)(first.addresses["f"])() == 7
