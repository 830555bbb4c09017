"""The machine, as sysctl describes it."""

from __future__ import annotations

import ctypes
import os


def cpu_count() -> int:
    """Efficiency cores are left out: every launch would wait for their last blocks."""
    levels = [f"hw.perflevel{level}" for level in range(_number("hw.nperflevels"))]
    fast = [level for level in levels if _text(f"{level}.name") != "Efficiency"]
    return sum(_number(f"{level}.logicalcpu") for level in fast) or os.cpu_count() or 1


def memory_bytes() -> int:
    return _number("hw.memsize")


def processor_name() -> str:
    return _text("machdep.cpu.brand_string") or "CPU"


def _number(name: str) -> int:
    return int.from_bytes(_sysctl(name), "little")


def _text(name: str) -> str:
    return _sysctl(name).rstrip(b"\0").decode(errors="replace")


def _sysctl(name: str) -> bytes:
    """Empty if there is no such name, as for the levels before macOS 12."""
    value = ctypes.create_string_buffer(256)
    size, none = ctypes.c_size_t(len(value)), ctypes.c_size_t(0)
    failed = ctypes.CDLL(None).sysctlbyname(name.encode(), value, ctypes.byref(size), None, none)
    return b"" if failed else value.raw[: size.value]
