"""Loads the native queue, and keeps its streams. There is one pool in a process."""

from __future__ import annotations

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from treadle.runtime.extend import cached, make_key, source_stamp
from treadle_cpu import jit
from treadle_cpu.queue import records as r
from treadle_cpu.target import Target, host_target

EXPORTS = (
    *("initialize", "reset", "attach", "submit_bytes", "wait", "resume", "stop"),
    *("fill", "copy"),
)

_WORD = ctypes.c_int64
_METH_O = 8  # a built-in function of one argument
_PYTHON_FUNCTIONS = {
    r.AS_STRING: "PyBytes_AsString",
    r.FROM_LONG: "PyLong_FromLongLong",
    r.GET_HANDLER: "PyOS_getsig",
    r.SET_HANDLER: "PyOS_setsig",
    r.SET_INTERRUPT: "PyErr_SetInterrupt",
}


def words_at(address: int, nbytes: int) -> memoryview:
    """Indexed by a field's offset over 8."""
    return memoryview((ctypes.c_char * nbytes).from_address(address)).cast("B").cast("q")


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _built_in(definition: _MethodDefinition) -> Callable[[bytes], int]:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[[bytes], int] = create(ctypes.addressof(definition), None, None)
    return function


def queue_text(target: Target) -> str:
    from treadle_cpu.queue import native, native_jobs, native_system, native_waiting
    from treadle_cpu.queue.translate import translate

    return translate([native, native_waiting, native_system, native_jobs], EXPORTS, target.triple)


class ThreadPool:
    def __init__(self, threads: int) -> None:
        target = host_target()
        key = make_key(target.key, source_stamp("treadle_cpu"))
        code = cached("queue", key, lambda: jit.compile_object(queue_text(target), target))
        library = jit.load_object(code, [f"queue_{name}" for name in EXPORTS])
        self.addresses = {name: library.addresses[f"queue_{name}"] for name in EXPORTS}
        # It keeps the GIL, which is quicker than to give it up for so short a call.
        definition = _MethodDefinition(b"submit", self.addresses["submit_bytes"], _METH_O)
        self.submit = _built_in(definition)
        self.wait = self._function("wait", 4)
        self.resume = self._function("resume", 1)
        self.stop = self._function("stop", 1)
        self.words = words_at(self._function("initialize", 0)(), r.POOL_BYTES)
        self.words[r.THREADS // 8] = threads
        self.words[r.CLOCK // 8] = time.CLOCK_MONOTONIC
        for field, name in _PYTHON_FUNCTIONS.items():
            function = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p)
            self.words[field // 8] = function.value or 0
        self.spare_streams: list[int] = []
        self._process = os.getpid()
        self._mappings: list[mmap.mmap] = []
        # The threads outlive the interpreter's objects, so their code and streams must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, definition, self._mappings)))

    def take_stream(self) -> int:
        """The address of an idle stream. Positions go on from where its last owner left them."""
        with suppress(IndexError):
            return self.spare_streams.pop()
        self._mappings.append(mapping := mmap.mmap(-1, r.STREAM_BYTES, mmap.MAP_PRIVATE))
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        self._function("attach", 1)(address)
        return address

    def forget_threads(self) -> None:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._function("reset", 0)()

    def _function(self, name: str, arguments: int) -> Any:
        return ctypes.CFUNCTYPE(_WORD, *[_WORD] * arguments)(self.addresses[name])
