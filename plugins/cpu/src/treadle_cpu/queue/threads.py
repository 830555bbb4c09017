"""Loads the native queue, and keeps its streams. There is one pool in a process."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from treadle.runtime.extend import cached, make_key, source_stamp
from treadle_cpu import jit
from treadle_cpu.pages import Pages
from treadle_cpu.queue import records as r
from treadle_cpu.target import Target, host_target

EXPORTS = (
    *("initialize", "reset", "attach", "submit_bytes", "wait", "resume", "stop"),
    *("load_word", "store_word", "fill", "copy"),
)

_WORD = ctypes.c_int64
_METH_NOARGS, _METH_O = 4, 8  # a built-in function of no argument, or of one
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


def _built_in(definition: _MethodDefinition, bound: object = None) -> Callable[..., int]:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, _WORD)
    create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., int] = create(ctypes.addressof(definition), bound, 0)
    return function


def queue_modules(target: Target) -> list[ModuleType]:
    names = ["native", "native_waiting", "native_threads", "native_jobs", "native_python"]
    if target.is_windows:
        names += ["systems.windows"]
    else:
        names += ["systems.posix", "systems.macos" if "apple" in target.triple else "systems.linux"]
    return [import_module(f"treadle_cpu.queue.{name}") for name in names]


def queue_text(target: Target) -> str:
    from treadle_cpu.queue.translate import translate

    return jit.UNOPTIMISED + translate(queue_modules(target), EXPORTS, target.triple)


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
        self._load = _MethodDefinition(b"load", self.addresses["load_word"], _METH_NOARGS)
        self.store = self._function("store_word", 2)
        self.wait = self._function("wait", 4)
        self.resume = self._function("resume", 1)
        self.stop = self._function("stop", 1)
        self.words = words_at(self._function("initialize", 0)(), r.POOL_BYTES)
        self.words[r.THREADS // 8] = threads
        for field, name in _PYTHON_FUNCTIONS.items():
            function = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p)
            self.words[field // 8] = function.value or 0
        self.spare_streams: list[int] = []
        self._process = os.getpid()
        self._mappings: list[Pages] = []
        # The threads outlive the interpreter's objects, so their code and streams must too.
        kept = (library, definition, self._load, self._mappings)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))

    def loader(self, address: int) -> Callable[[], int]:
        """Reads a word. All that its writer did before is then seen, which Arm does not promise."""
        return _built_in(self._load, address.to_bytes(8, sys.byteorder))

    def take_stream(self) -> int:
        """The address of an idle stream. Positions go on from where its last owner left them."""
        with suppress(IndexError):
            return self.spare_streams.pop()
        self._mappings.append(pages := Pages(r.STREAM_BYTES))
        self._function("attach", 1)(pages.address)
        return pages.address

    def forget_threads(self) -> None:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._function("reset", 0)()

    def _function(self, name: str, arguments: int) -> Any:
        return ctypes.CFUNCTYPE(_WORD, *[_WORD] * arguments)(self.addresses[name])
