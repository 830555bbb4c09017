"""The machine, as Windows describes it."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

from treadle.core import PluginError

assert sys.platform == "win32"

_SPANS_PROCESSOR_GROUPS = 20348  # the first build that runs a process on more than 64 CPUs
_PROCESSOR = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
_kernel32 = ctypes.WinDLL("kernel32")

if "AMD64" not in sys.version:
    raise PluginError("on Windows it needs x86-64", "Use a Python for x86-64, or Linux under WSL.")


def cpu_count() -> int:
    """Those that the process's affinity allows."""
    allowed, present, this_process = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_void_p(-1)
    _kernel32.GetProcessAffinityMask(this_process, ctypes.byref(allowed), ctypes.byref(present))
    if allowed.value == present.value and sys.getwindowsversion().build >= _SPANS_PROCESSOR_GROUPS:
        return os.cpu_count() or 1
    return allowed.value.bit_count() or os.cpu_count() or 1


def memory_bytes() -> int:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its size
    _kernel32.GlobalMemoryStatusEx(status)
    return int(status[1])


def processor_name() -> str:
    import winreg

    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _PROCESSOR) as key:
        return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    return "CPU"
