"""NVRTC and hiprtc, which have one interface. Neither needs a GPU.

CuPy's own compile functions flush subnormal floats to zero, and keep a second disk cache.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from treadle.core import CompileError, TreadleError


class Compiled(NamedTuple):
    """`symbol` is the linker's name for the expression that was asked for, if any."""

    image: bytes
    log: str
    symbol: str = ""
    assembly: str = ""


class Compiler:
    """`prefix` starts the library's function names, and `product` names what it makes."""

    def __init__(self, path: str, prefix: str, product: str, options: Sequence[str]) -> None:
        self.path = path
        self.prefix = prefix
        self.product = product
        self.options = tuple(options)
        self._library = ctypes.CDLL(path)

    def version(self) -> tuple[int, int]:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._check("Version", ctypes.byref(major), ctypes.byref(minor))
        return major.value, minor.value

    def architectures(self) -> list[int]:
        """NVRTC's, as in 90 for sm_90."""
        count = ctypes.c_int()
        self._check("GetNumSupportedArchs", ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        self._check("GetSupportedArchs", numbers)
        return list(numbers)

    def compile(
        self,
        text: bytes,
        file: str = "kernel.cu",
        options: Sequence[str] = (),
        expression: str = "",
    ) -> Compiled:
        """With `expression`, which names a kernel, the result has its symbol and NVRTC's PTX."""
        program, name = ctypes.c_void_p(), expression.encode()
        self._check("CreateProgram", ctypes.byref(program), text, file.encode(), 0, None, None)
        try:
            if name:
                self._check("AddNameExpression", program, name)
            flags = [option.encode() for option in (*self.options, *options)]
            listed = (ctypes.c_char_p * len(flags))(*flags)
            status = self._call("CompileProgram", program, len(flags), listed)
            log = _text(self._output(program, "ProgramLog"))
            if status:
                raise CompileError(f"{self.prefix} refused the kernel (status {status}):\n{log}")
            image = self._output(program, self.product)
            if not name:
                return Compiled(image, log)
            symbol = ctypes.c_char_p()
            self._check("GetLoweredName", program, name, ctypes.byref(symbol))
            assembly = _text(self._output(program, "PTX"))
            return Compiled(image, log, _text(symbol.value or b""), assembly)
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _output(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._check(f"Get{what}Size", program, ctypes.byref(size))
        if not size.value:
            return b""
        data = ctypes.create_string_buffer(size.value + 1)
        self._check(f"Get{what}", program, data)
        return data.raw[: size.value]

    def _call(self, name: str, *arguments: object) -> int:
        return int(getattr(self._library, self.prefix + name)(*arguments))

    def _check(self, name: str, *arguments: object) -> None:
        if status := self._call(name, *arguments):
            raise TreadleError(f"{self.prefix}{name} in {self.path} failed with status {status}.")


def _text(raw: bytes) -> str:
    return raw.rstrip(b"\0").decode(errors="replace")
