"""How much of the machine this process may use."""

from __future__ import annotations

import os
import sys

from treadle.core import PluginError

if sys.platform == "win32":
    from treadle_cpu.machine.windows import cpu_count, memory_bytes, processor_name
elif sys.platform == "darwin":
    from treadle_cpu.machine.macos import cpu_count, memory_bytes, processor_name
elif sys.platform == "linux":
    from treadle_cpu.machine.linux import cpu_count, memory_bytes, processor_name
else:
    raise PluginError(f"it has no threads for {sys.platform}", "Use Linux, macOS or Windows.")

__all__ = ["memory_bytes", "processor_name", "thread_count"]

MAX_THREADS = 1024


def thread_count() -> int:
    """TREADLE_NUM_THREADS, or else the CPUs that the system allows."""
    text = os.environ.get("TREADLE_NUM_THREADS", "").strip()
    if text:
        if not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
            remedy = f"Set it to a number from 1 to {MAX_THREADS}, or unset it."
            raise PluginError(f"TREADLE_NUM_THREADS is {text!r}", remedy)
        return int(text)
    return min(cpu_count(), MAX_THREADS)
