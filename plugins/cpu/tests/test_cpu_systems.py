"""What differs between systems: the queue's interface, linking, calls and stacks."""

import ctypes
import inspect
import math
import re
import threading

import numpy as np
import pytest

from treadle import compiler as tc
from treadle import runtime as td
from treadle_cpu import jit
from treadle_cpu.pages import Pages
from treadle_cpu.queue.systems import System
from treadle_cpu.queue.threads import queue_modules, queue_text
from treadle_cpu.target import TARGETS, host_target

TRIPLES = ["x86_64-unknown-linux-gnu", "x86_64-apple-darwin23", "x86_64-pc-windows-msvc"]
WINDOWS = TARGETS["avx2"]._replace(triple=TRIPLES[2])


@pytest.mark.parametrize("triple", TRIPLES)
def test_each_system_has_the_whole_interface(triple):
    target = TARGETS["sse4"]._replace(triple=triple)
    modules = [vars(module) for module in queue_modules(target) if ".systems." in module.__name__]
    for name, wanted in vars(System).items():
        if not name.startswith("_"):
            (given,) = [module[name] for module in modules if name in module]
            assert ["self", *inspect.signature(given).parameters] == [
                *inspect.signature(wanted).parameters
            ]
    assert ("pthread" in jit.assembly(queue_text(target), target)) != target.is_windows


def test_a_large_frame_on_windows_touches_each_page():
    text = """declare void @use(ptr)
        define void @f() { %a = alloca [9000 x i8]  call void @use(ptr %a)  ret void }"""
    assert "__chkstk" in jit.assembly(text, WINDOWS)


def test_linked_code_reaches_its_constants_the_c_library_and_a_deep_stack():
    text = """declare ptr @malloc(i64)
        declare void @free(ptr)
        declare double @fma(double, double, double) nobuiltin
        define double @f(i64 %size, double %x) nounwind {
          %stack = alloca [300000 x i8]
          %heap = call ptr @malloc(i64 %size)
          call void @llvm.memset.p0.i64(ptr %stack, i8 7, i64 %size, i1 true)
          call void @llvm.memmove.p0.p0.i64(ptr %heap, ptr %stack, i64 %size, i1 true)
          %byte = load volatile i8, ptr %heap
          call void @free(ptr %heap)
          %seven = uitofp i8 %byte to double
          %result = call double @fma(double %x, double 1.5, double %seven)
          ret double %result
        }"""
    library = jit.load_object(jit.compile_object(text, host_target()), ["f"])
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_double)
    assert signature(library.addresses["f"])(300_000, 2.0) == 10.0


@td.kernel
def many_calls(x):
    v = x[tc.global_idx.x]
    v = math.sin(math.sin(math.sin(math.sin(math.sin(math.sin(v))))))
    v = math.sin(math.sin(math.sin(math.sin(math.sin(math.sin(v))))))
    x[tc.global_idx.x] = math.sin(math.sin(math.sin(math.sin(math.sin(math.sin(v))))))


def test_shared_functions_take_vectors_in_registers_on_windows(monkeypatch):
    monkeypatch.setitem(TARGETS, "windows", WINDOWS)
    x = expected = np.linspace(-2, 2, 64, dtype=np.float32)
    text = many_calls.source(x, block=32, target="cpu:windows")
    assert re.search(r"define private x86_64_sysvcc <\d+ x float> @shared.* noredzone", text)
    kernel = re.search(r"(?ms)^kernel:.*?^\.Lfunc_end", jit.assembly(text, WINDOWS))[0]
    assert all(f"%xmm{number}, " in kernel for number in range(6, 16))  # its caller keeps these
    for _ in range(18):
        expected = np.sin(expected)
    with td.Runtime("cpu"):
        many_calls[2, 32](x)
    np.testing.assert_allclose(x, expected, rtol=1e-5)


def test_threads_that_have_run_blocks_end_cleanly():
    arrays = np.zeros((20, 1 << 16), np.float32)
    arrays[:, 0] = 1
    threads = [threading.Thread(target=many_calls[1 << 11, 32], args=(x,)) for x in arrays]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert 0 < arrays[0, 0] < 1 and (arrays == arrays[0]).all()


def test_pages_are_zeroed_and_too_many_are_refused():
    pages = Pages(5000)
    assert pages.address % 4096 == 0 and ctypes.string_at(pages.address, 5000) == bytes(5000)
    pages.close()
    pages.close()
    for nbytes in (2**62, 2**64 + 4096):
        with pytest.raises((OSError, OverflowError)):
            Pages(nbytes)
