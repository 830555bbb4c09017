"""Calls generated code directly, and says thread by thread what it should have done."""

import ctypes
import itertools
import mmap
import struct
import sys

import numpy as np
import pytest

from treadle.compiler import ir
from treadle.compiler.passes.pipeline import prepare
from treadle_cpu import abi, jit
from treadle_cpu.codegen import generate
from treadle_cpu.target import TARGETS, host_target


def call(kernel, grid, args, target):
    """Runs every block, and gives the fault record."""
    kernel = prepare(kernel)
    generated = generate(kernel, target)
    library = jit.load_object(jit.compile_object(generated.text, target), [abi.ENTRY])
    fault = np.zeros(abi.FAULT_WORDS, np.uint64)
    words = [args[buffer.arg].ctypes.data for buffer in kernel.buffers]
    words += [ir.to_bits(param.type, args[param.arg]) for param in kernel.params]
    words += [args[number].nbytes for number in generated.spans]
    launch = struct.pack(f"6i{2 + len(words)}Q", *grid, 0, 0, 0, fault.ctypes.data, 0, *words)
    room = abi.HEADER + generated.scratch_bytes + 64
    scratch = np.frombuffer(mmap.mmap(-1, room, access=mmap.ACCESS_COPY), np.uint8)
    scratch[abi.HEADER : 1 << 24] = 0xA5  # the pages of a larger one stay untouched
    entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    launch = ctypes.create_string_buffer(launch)
    for blocks in (np.prod(grid), 0):
        entry(library.addresses[abi.ENTRY])(launch, scratch.ctypes.data + abi.HEADER, 0, blocks)
    assert not scratch[: abi.HEADER].any()
    return fault.tolist()


class Thread:
    """One thread of a kernel without barriers or warp operations."""

    def __init__(self, kernel, grid, block_idx, thread_idx, args):
        self.args, self.variables, self.locals = args, {}, {}
        self.specials = {"grid_dim": grid, "block_idx": block_idx, "thread_idx": thread_idx}
        self.run(kernel.body)

    def value(self, expr):
        match expr:
            case ir.Const():
                return expr.value
            case ir.Var():
                return self.variables.get(expr, 0)
            case ir.Param():
                return self.args[expr.arg]
            case ir.Special():
                return self.specials[expr.name][expr.axis]
        values = [self.value(arg) for arg in expr.args]
        if expr.op == "select":
            return values[1] if values[0] else values[2]
        result = ir.evaluate(expr.op, expr.type, expr.args[0].type, values)
        assert result is not None, f"{expr.op}{values} is unspecified"
        return result

    def element(self, address, type):
        buffer = address.buffer
        if buffer.space == "local":
            memory = self.locals.setdefault(buffer, np.zeros(buffer.nbytes, np.uint8))
        else:
            memory = self.args[buffer.arg].reshape(-1).view(np.uint8)
        start = self.value(address.index) * address.scale + address.offset
        assert 0 <= start <= memory.size - type.size
        return memory[start : start + type.size].view(type.name)

    def run(self, body):
        """Gives the Break or Return that ended `body`, if one did."""
        for stmt in body:
            left = None
            match stmt:
                case ir.Assign():
                    self.variables[stmt.var] = self.value(stmt.value)
                case ir.Load():
                    self.variables[stmt.var] = self.element(stmt.address, stmt.var.type).item()
                case ir.Store():
                    self.element(stmt.address, stmt.value.type)[0] = self.value(stmt.value)
                case ir.If():
                    left = self.run(stmt.then if self.value(stmt.cond) else stmt.otherwise)
                case ir.Loop():
                    while not (left := self.run(stmt.body)):
                        pass
                    left = None if getattr(left, "label", None) is stmt.label else left
                case ir.Break() | ir.Return():
                    left = stmt
            if left:
                return left
        return None


def _points(shape):
    return [point[::-1] for point in itertools.product(*map(range, shape[::-1]))]


@pytest.fixture(params=["native", "avx2", "sse4"])
def target(request, monkeypatch):
    if request.param != "native":
        monkeypatch.delenv("TREADLE_CPU_TARGET", raising=False)
    host = host_target()
    if request.param == "native":
        return host
    wanted = TARGETS[request.param]
    if not all(host.has(feature[1:]) for feature in wanted.features.split(",")):
        pytest.skip(f"this processor cannot run {request.param} code")
    return wanted._replace(triple=host.triple)


@pytest.fixture
def launch(target):
    return lambda kernel, grid, args: call(kernel, grid, args, target)


@pytest.fixture
def agrees(launch):
    """Asserts that a kernel leaves its arrays as its threads would, run one after another."""

    def check(kernel, grid, args):
        expected = [a.copy() if isinstance(a, np.ndarray) else a for a in args]
        for block_idx, thread_idx in itertools.product(_points(grid), _points(kernel.block)):
            Thread(kernel, grid, block_idx, thread_idx, expected)
        assert not any(launch(kernel, grid, args))
        for got, wanted in zip(args, expected, strict=True):
            np.testing.assert_array_equal(got, wanted, ir.dump(kernel))

    return check


def forbid(address, nbytes):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(nbytes)
    if sys.platform == "win32":
        no_access, old = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*pages, no_access, ctypes.byref(old))
    else:
        assert ctypes.CDLL(None).mprotect(*pages, 0) == 0


@pytest.fixture
def fenced():
    """Copies an array to the very start or end of memory that may be touched."""

    def place(array, at_end):
        page = mmap.PAGESIZE
        room = -(-array.nbytes // page) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for offset in (0, page + room):
            forbid(memory.ctypes.data + offset, page)
        start = page + (room - array.nbytes if at_end else 0)
        copy = memory[start : start + array.nbytes].view(array.dtype)
        copy[:] = array
        return copy

    return place
